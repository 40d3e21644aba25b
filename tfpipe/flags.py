"""absl flags for the options of the Python API. Importing this defines nothing, and nothing here parses.

tfpipe.flags.define()

def main(_):
    model.fit(tfpipe.flags.dataset(flags.FLAGS, "train"), epochs=10)
"""

from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from absl import flags

from tfpipe import _options

if TYPE_CHECKING:
    import tensorflow as tf

    from tfpipe.core.schedule import Schedule

_SPLIT_FLAGS = {"train": "train_on", "valid": "validate_on", "test": "test_on"}


class _Definition(NamedTuple):
    parser: flags.ArgumentParser
    default: Any
    help: str


def _text(default: str | None, help: str) -> _Definition:
    return _Definition(flags.ArgumentParser(), default, help)


def _integer(default: int | None, minimum: int, help: str) -> _Definition:
    return _Definition(flags.IntegerParser(minimum), default, help)


def _one_of(choices: list[str], help: str) -> _Definition:
    """The first choice is the default."""
    return _Definition(flags.EnumParser(choices, case_sensitive=False), choices[0], help)


SOURCE_FLAGS = {
    "dataset": _text(None, "dvs128_gesture, cifar10_dvs, n_caltech101 or n_mnist."),
    "manual_dir": _text(None, "Folder with the publisher's archives or their extracted folders. Unset: download."),
    "data_dir": _text(None, "Folder for prepared TFDS data. Unset: ~/tensorflow_datasets."),
    "cache_dir": _text(None, "Folder for the disposable cache. Unset: $TFPIPE_CACHE_DIR or ~/.cache/tfpipe."),
}
BATCH_FLAGS = {
    "frames_number": _integer(16, 1, "Frames in an example."),
    "split_by": _one_of(["number", "time"], "Give each frame an equal number of events, or equal time."),
    "dtype": _text("float32", "Type of the frames. Integer types saturate."),
    "data_format": _one_of(["channels_last", "channels_first"], "[T, H, W, 2] or [T, 2, H, W]."),
    "backend": _one_of(["auto", "numba", "cupy"], "Where events are framed."),
    "batch_size": _integer(32, 1, "Examples in a global training batch."),
    "remainder": _one_of(["keep", "drop", "pad"], "What becomes of a short last training batch."),
    "shuffle": _Definition(flags.BooleanParser(), True, "Shuffle the training data. Other phases never are."),
    "seed": _integer(1, 0, "Seed of the order."),
    "workers": _integer(None, 1, "Batches built at once. Unset: one a core, up to 8."),
    "max_unconsumed": _integer(None, 1, "Most examples built ahead. Unset: workers + 2 batches."),
    "train_on": _text("train", "Split for training; TFDS slices such as train[:90%] work."),
}
EVALUATION_FLAGS = {
    "validate_on": _text(None, "Split for validation. Unset: the valid phase reads --test_on."),
    "test_on": _text("test", "Split for testing."),
    "batch_size_test": _integer(None, 1, "Examples in a validation or test batch. Unset: --batch_size."),
}
STREAM_FLAGS = {
    "epochs": _integer(None, 1, "Make training one stream of this many passes. Unset: a pass each iteration."),
    "start_step": _integer(0, 0, "Resume the training stream at this batch. Needs --epochs."),
    "shard_index": _integer(0, 0, "This worker's slice of every global batch."),
    "shard_count": _integer(1, 1, "Number of such workers."),
}
ALL_FLAGS = SOURCE_FLAGS | BATCH_FLAGS | EVALUATION_FLAGS | STREAM_FLAGS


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
    if clashes := [name for name in taken if _prefix_of(flag_values[prefix + name]) != prefix]:
        raise flags.DuplicateFlagError(
            f"tfpipe needs {', '.join(f'--{prefix}{name}' for name in clashes)}, which the program already defines. "
            'Drop your own, or call tfpipe.flags.define(prefix="data_").'
        )
    for name in names:
        if name not in taken:
            parser, default, help = ALL_FLAGS[name]
            boolean = isinstance(parser, flags.BooleanParser)
            flag = flags.Flag(parser, flags.ArgumentSerializer(), prefix + name, default, help, boolean=boolean)
            flag.tfpipe_prefix = prefix  # type: ignore[attr-defined]
            flags.DEFINE_flag(flag, flag_values, module_name=__name__)


def dataset(
    flag_values: flags.FlagValues, phase: str, *, prefix: str | None = None, as_supervised: bool = True
) -> "tf.data.Dataset":
    """Returns the batches that parsed flags describe, for `phase` `"train"`, `"valid"` or `"test"`.

    Only training is shuffled, streamed or resumed. The other phases always hold every example once.

    Args:
        prefix: as given to `define`. Needed only where that was called with several.
        as_supervised: yield tuples for Keras instead of dicts.
    """
    from tfpipe import events

    _options.choice("phase", phase, _SPLIT_FLAGS)
    value = _values(flag_values, prefix)
    rule = events.ByCount if value["split_by"] == "number" else events.ByTime
    return events.load(
        split=value[_SPLIT_FLAGS[phase]] or value["test_on" if phase == "valid" else _SPLIT_FLAGS[phase]],
        framing=rule(value["frames_number"]),
        schedule=_schedule(value, phase),
        as_supervised=as_supervised,
        **source(flag_values, prefix),
        **{name: value[name] for name in ("dtype", "data_format", "backend")},
    )


def source(flag_values: flags.FlagValues, prefix: str | None = None) -> dict[str, Any]:
    """Returns the dataset's name and folders, as keyword arguments for `events.prepare`."""
    value = _values(flag_values, prefix)
    if not value["dataset"]:
        raise ValueError(f"--dataset is not set: use {SOURCE_FLAGS['dataset'].help}")
    return {
        "name": value["dataset"],
        **{name: value[name] for name in ("data_dir", "manual_dir", "cache_dir")},
    }


def flagfiles() -> dict[str, Path]:
    """Returns the path of each ready recipe in the package, by name, for absl's `--flagfile`."""
    files = (Path(str(file)) for file in resources.files("tfpipe.flagfiles").iterdir())
    return {file.stem: file for file in sorted(files) if file.suffix == ".cfg"}


def _prefix_of(flag: flags.Flag) -> str | None:
    return getattr(flag, "tfpipe_prefix", None)


def _values(flag_values: flags.FlagValues, prefix: str | None) -> dict[str, Any]:
    """Reads the flags once. Nothing past this point sees them."""
    defined = {_prefix_of(flag_values[name]) for name in flag_values} - {None}
    if prefix is None and len(defined) == 1:
        (prefix,) = defined
    if not defined:
        raise ValueError("tfpipe's flags are not defined on these FlagValues: call tfpipe.flags.define() first.")
    _options.choice("prefix", prefix, sorted(defined, key=str))
    if not flag_values.is_parsed():
        raise flags.UnparsedFlagAccessError(
            "The flags are not parsed yet: build datasets inside absl's app.run(main), or call FLAGS(argv) first."
        )
    values = {name: definition.default for name, definition in ALL_FLAGS.items()}
    for name in values:
        if (full := f"{prefix}{name}") in flag_values and _prefix_of(flag_values[full]) == prefix:
            values[name] = flag_values[full].value
    return values


def _schedule(value: dict[str, Any], phase: str) -> "Schedule":
    from tfpipe.core.schedule import Schedule

    options = {name: value[name] for name in ("seed", "workers", "max_unconsumed")}
    options["shard"] = value["shard_index"], value["shard_count"]
    if phase == "train":
        options |= {name: value[name] for name in ("shuffle", "epochs", "start_step", "remainder")}
        return Schedule(value["batch_size"], **options)
    padded = value["shard_count"] > 1 or value["remainder"] == "pad"
    return Schedule(value["batch_size_test"] or value["batch_size"], remainder="pad" if padded else "keep", **options)
