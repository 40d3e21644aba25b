"""absl flags for the options of the Python API. Importing this defines nothing, and nothing here parses.

tfpipe.flags.define()

def main(_):
    model.fit(tfpipe.flags.dataset(flags.FLAGS, "train"), epochs=10)
"""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from tfpipe import _options
from tfpipe.flags import values
from tfpipe.flags.definitions import (
    ALL_FLAGS,
    BATCH_FLAGS,
    DATASET_FLAGS,
    EVALUATION_FLAGS,
    EVENT_FLAGS,
    EVENT_ONLY_FLAGS,
    FRAMING_FLAGS,
    LENGTH_FLAGS,
    MOTION_FLAGS,
    POSE_FLAGS,
    SEQUENCE_FLAGS,
    SOURCE_FLAGS,
    STREAM_FLAGS,
    YIELDING_NAMES,
)

if TYPE_CHECKING:
    import tensorflow as tf

    from tfpipe import Dataset, Loader
    from tfpipe.motion.data.sources import Source

__all__ = [
    "ALL_FLAGS",
    "BATCH_FLAGS",
    "DATASET_FLAGS",
    "EVALUATION_FLAGS",
    "EVENT_FLAGS",
    "FRAMING_FLAGS",
    "LENGTH_FLAGS",
    "MOTION_FLAGS",
    "POSE_FLAGS",
    "SEQUENCE_FLAGS",
    "SOURCE_FLAGS",
    "STREAM_FLAGS",
    "dataset",
    "define",
    "family",
    "flagfiles",
    "loader",
    "motion_source",
    "pose_dataset",
    "pose_examples",
    "sequence_dataset",
    "source",
]


def define(flag_values: flags.FlagValues = flags.FLAGS, prefix: str = "", only: Iterable[str] | None = None) -> None:
    """Defines tfpipe's flags. Calling it again changes nothing, so a notebook cell can be rerun.

    Args:
        prefix: goes before every name, as in `prefix="data_"`, to keep clear of the caller's own flags.
        only: the names to define, by default all. The others keep their defaults.
    """
    names = list(ALL_FLAGS if only is None else only)
    for name in names:
        _options.choice("only", name, ALL_FLAGS)
    taken = [name for name in names if prefix + name in flag_values]
    foreign = [name for name in taken if values.prefix_of(flag_values[prefix + name]) != prefix]
    if clashes := [name for name in foreign if name not in YIELDING_NAMES]:
        raise flags.DuplicateFlagError(
            f"tfpipe needs {', '.join(f'--{prefix}{name}' for name in clashes)}, which the program already defines. "
            'Drop your own, or call tfpipe.flags.define(prefix="data_").'
        )
    for name in names:
        if name not in taken:
            parser, default, help = ALL_FLAGS[name]
            boolean = isinstance(parser, flags.BooleanParser)
            listed = isinstance(parser, flags.BaseListParser)
            serializer: Any = flags.ListSerializer(",") if listed else flags.ArgumentSerializer()
            flag = flags.Flag(
                parser, serializer, prefix + name, default, help, boolean=boolean, allow_override=name in YIELDING_NAMES
            )
            flag.tfpipe_prefix = prefix  # type: ignore[attr-defined]
            flags.DEFINE_flag(flag, flag_values, module_name=__name__)


def dataset(
    flag_values: flags.FlagValues, phase: str, *, prefix: str | None = None, as_supervised: bool = True
) -> "Dataset":
    """Returns the batches that parsed flags describe, for `phase` `"train"`, `"valid"` or `"test"`.

    The flags for shuffling, augmentation, `--epochs`, resuming, `--keep_steps`, `--balance`, `--weighted_by` and
    `--views` apply only to training. The other phases never drop a short last batch. For windows of long recordings,
    they are an unshuffled stream unless `--step_order` is `random`.

    Args:
        prefix: as given to `define`. Needed only where that was called with several.
        as_supervised: yield tuples for Keras instead of dicts.
    """
    return loader(flag_values, phase, prefix=prefix, as_supervised=as_supervised).dataset()


def loader(
    flag_values: flags.FlagValues, phase: str, *, prefix: str | None = None, as_supervised: bool = True
) -> "Loader":
    """Returns the `Loader` behind `dataset`, for PyTorch, JAX or NumPy. It takes the same arguments."""
    from tfpipe.flags import batching

    _options.choice("phase", phase, values.SPLIT_FLAGS)
    value = values.read(flag_values, prefix)
    values.refuse(value, SEQUENCE_FLAGS, "is for tfpipe.flags.sequence_dataset, not for --dataset")
    if not batching.has_buckets(value):
        values.refuse(value, ["too_long"], "needs a limit from --buckets")
    if (pipeline := values.family(value)) != "pose":
        foreign = [name for name in POSE_FLAGS if pipeline != "events" or name not in EVENT_FLAGS]
        values.refuse_given(value, foreign, f"is for pose datasets, not for {value['dataset']}")
    return importlib.import_module(f"{__name__}.for_{pipeline}").loader(value, phase, as_supervised)


def pose_dataset(
    flag_values: flags.FlagValues,
    phase: str,
    examples3d: Any,
    examples2d: Any = None,
    *,
    prefix: str | None = None,
    as_supervised: bool = True,
) -> "Dataset":
    """Returns `pose.load` of your own examples, with the batches, crops and augmentation that parsed flags describe.

    With `--lifting` it is `pose.load_windows`. `examples2d` is used only in training. The other arguments are those of
    `dataset`.
    """
    from tfpipe.flags import for_pose

    _options.choice("phase", phase, values.SPLIT_FLAGS)
    value = values.read(flag_values, prefix)
    return for_pose.of_examples(value, phase, examples3d, examples2d, as_supervised).dataset()


def pose_examples(flag_values: flags.FlagValues, phase: str, prefix: str | None = None) -> tuple[Any, Any]:
    """Returns the 3D and the 2D stream that `dataset` would load. `pose.joint_set` gives each one's joints."""
    from tfpipe.flags import pose_sources

    _options.choice("phase", phase, values.SPLIT_FLAGS)
    return pose_sources.examples(values.read(flag_values, prefix), phase)


def sequence_dataset(
    flag_values: flags.FlagValues,
    phase: str,
    fields: "Mapping[str, Any] | tf.data.Dataset",
    *,
    span_fields: Sequence[str] = (),
    prefix: str | None = None,
    **options: Any,
) -> "Dataset":
    """Returns `sequences.load` of `fields` with the batches, buckets, widths and spans that parsed flags describe.

    Args:
        phase, prefix: as in `dataset`.
        span_fields: the fields that are positions in `length_of`.
        options: go to `sequences.load`, for the options that have no flag or whose flag is unset.
    """
    from tfpipe import sequences
    from tfpipe.flags import batching

    _options.choice("phase", phase, values.SPLIT_FLAGS)
    value = values.read(flag_values, prefix)
    values.refuse(value, [*EVENT_ONLY_FLAGS, "dataset"], "is for event datasets, not for these fields")
    values.refuse(value, MOTION_FLAGS.keys() - {"rebuild_cache"}, "is for motion datasets, not for these fields")
    values.refuse_given(value, POSE_FLAGS, "is for pose datasets, not for these fields")
    if span_fields:
        form = {"one_hot": value["one_hot_spans"], "joined": value["joined_spans"], "cut_off": value["cut_off"]}
        options["spans"] = sequences.Spans(span_fields, **form)
    else:
        values.refuse(value, ["one_hot_spans", "joined_spans", "cut_off"], "needs spans, and these fields have none")
    options |= {name: values.pairs(name, value[name]) for name in ("max_lengths", "pad_values") if value[name]}
    options |= values.changed(value, ["length_of", "too_long", "pad_side", "cache_dir"])
    options |= {"rebuild": True} if value["rebuild_cache"] else {}
    if value["cache_key"]:
        # The phases' data may differ only where a cache cannot see it.
        options["cache_key"] = f"{value['cache_key']}-{phase}"
    options |= batching.training_options(value, phase)
    made = sequences.Loader(fields, batching.schedule(value, phase), **options)
    return batching.sampled(made, value, phase).dataset()


def source(flag_values: flags.FlagValues, prefix: str | None = None) -> dict[str, Any]:
    """Returns the dataset's name and folders, as keyword arguments for `events.prepare`."""
    return values.source(values.read(flag_values, prefix))


def family(flag_values: flags.FlagValues, prefix: str | None = None) -> str:
    """Returns which pipeline serves `--dataset`: `"events"`, `"windows"`, `"motion"` or `"pose"`."""
    return values.family(values.read(flag_values, prefix))


def motion_source(flag_values: flags.FlagValues, prefix: str | None = None) -> "Source":
    """Returns the source that the flags describe, for `motion.load`, `motion.clips` or `motion.statistics`."""
    from tfpipe.flags import for_motion

    return for_motion.source(values.read(flag_values, prefix))


def flagfiles() -> dict[str, Path]:
    """Returns the path of each ready recipe in the package, by name, for absl's `--flagfile`."""
    files = (Path(str(file)) for file in resources.files("tfpipe.flagfiles").iterdir())
    return {file.stem: file for file in sorted(files) if file.suffix == ".cfg"}
