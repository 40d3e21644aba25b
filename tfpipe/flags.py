"""absl flags for the options of the Python API. Importing this defines nothing, and nothing here parses.

tfpipe.flags.define()

def main(_):
    model.fit(tfpipe.flags.dataset(flags.FLAGS, "train"), epochs=10)
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from absl import flags

from tfpipe import _options

if TYPE_CHECKING:
    import tensorflow as tf

    from tfpipe.core.buckets import Buckets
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


def _switch(default: bool, help: str) -> _Definition:
    return _Definition(flags.BooleanParser(), default, help)


def _list(help: str) -> _Definition:
    return _Definition(flags.WhitespaceSeparatedListParser(comma_compat=True), None, help)


def _one_of(choices: list[str], help: str) -> _Definition:
    """The first choice is the default."""
    return _Definition(flags.EnumParser(choices, case_sensitive=False), choices[0], help)


SOURCE_FLAGS = {
    "dataset": _text(None, "dvs128_gesture, cifar10_dvs, n_caltech101 or n_mnist."),
    "manual_dir": _text(None, "Folder with the publisher's archives or their extracted folders. Unset: download."),
    "data_dir": _text(None, "Folder for prepared TFDS data. Unset: ~/tensorflow_datasets."),
    "cache_dir": _text(None, "Folder for the disposable cache. Unset: $TFPIPE_CACHE_DIR or ~/.cache/tfpipe."),
}
FRAMING_FLAGS = {
    "frames_number": _integer(16, 1, "Frames in an example."),
    "split_by": _one_of(["number", "time"], "Give each frame an equal number of events, or equal time."),
    "duration": _integer(None, 1, "Microseconds in a frame, instead of the two flags above. Lengths then vary."),
    "dtype": _text("float32", "Type of the frames. Integer types saturate."),
    "data_format": _one_of(["channels_last", "channels_first"], "[T, H, W, 2] or [T, 2, H, W]."),
    "backend": _one_of(["auto", "numba", "cupy"], "Where events are framed."),
}
BATCH_FLAGS = {
    "batch_size": _integer(32, 1, "Examples in a global training batch."),
    "remainder": _one_of(["keep", "drop", "pad"], "What becomes of a short last training batch."),
    "shuffle": _switch(True, "Shuffle the training data. Other phases never are."),
    "seed": _integer(1, 0, "Seed of the order."),
    "workers": _integer(None, 1, "Batches built at once. Unset: one a core, up to 8."),
    "max_unconsumed": _integer(None, 1, "Most examples built ahead. Unset: workers + 2 batches."),
    "train_on": _text("train", "Split for training; TFDS slices such as train[:90%] work."),
}
LENGTH_FLAGS = {
    "buckets": _list("The buckets' inclusive length limits, such as 100,150,400."),
    "bucket_count": _integer(None, 1, "Choose this many limits from the data. --buckets may hold one, as a cap."),
    "tokens": _integer(None, 1, "Steps in a batch, padding included. Decides the rows instead of --batch_size."),
    "rows_multiple": _integer(1, 1, "Round the rows that --tokens gives down to a multiple of this."),
    "pad_to": _one_of(["longest", "bucket"], "Pad to the batch's longest row, or to its bucket's limit."),
    "too_long": _one_of(["error", "truncate", "drop"], "What becomes of an example past its limit."),
    "longest_first": _switch(False, "Go from the longest example to the shortest, instead of shuffling."),
    "balance": _switch(False, "Weight each training batch by its rows over --batch_size."),
    "keep_steps": _integer(None, 1, "In training, keep this many random steps of each example, in order."),
}
SEQUENCE_FLAGS = {
    "length_of": _list("The field that decides an example's bucket."),
    "max_lengths": _list("Fixed widths of other fields, such as question:30."),
    "pad_values": _list("What to pad numeric fields with instead of 0, such as tags:-1."),
    "one_hot_spans": _switch(False, "Give span targets as one-hot rows instead of indices."),
    "joined_spans": _text(None, "Join the span targets into one field of this name."),
    "cut_off": _one_of(["error", "drop", "mask"], "What becomes of an example whose span is truncated away."),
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
# What describes an event dataset's training batches.
EVENT_FLAGS = SOURCE_FLAGS | FRAMING_FLAGS | BATCH_FLAGS | LENGTH_FLAGS
ALL_FLAGS = EVENT_FLAGS | SEQUENCE_FLAGS | EVALUATION_FLAGS | STREAM_FLAGS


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
            listed = isinstance(parser, flags.BaseListParser)
            serializer: Any = flags.ListSerializer(",") if listed else flags.ArgumentSerializer()
            flag = flags.Flag(parser, serializer, prefix + name, default, help, boolean=boolean)
            flag.tfpipe_prefix = prefix  # type: ignore[attr-defined]
            flags.DEFINE_flag(flag, flag_values, module_name=__name__)


def dataset(
    flag_values: flags.FlagValues, phase: str, *, prefix: str | None = None, as_supervised: bool = True
) -> "tf.data.Dataset":
    """Returns the batches that parsed flags describe, for `phase` `"train"`, `"valid"` or `"test"`.

    Only training is shuffled, streamed, resumed, thinned or balanced. The other phases drop no remainder.

    Args:
        prefix: as given to `define`. Needed only where that was called with several.
        as_supervised: yield tuples for Keras instead of dicts.
    """
    from tfpipe import events

    _options.choice("phase", phase, _SPLIT_FLAGS)
    value = _values(flag_values, prefix)
    _refuse(value, SEQUENCE_FLAGS, "is for tfpipe.flags.sequence_dataset, not for event datasets")
    if not _has_buckets(value):
        _refuse(value, ["too_long"], "needs a limit from --buckets")
    framing: Any = (events.ByCount if value["split_by"] == "number" else events.ByTime)(value["frames_number"])
    if value["duration"] is not None:
        _refuse(value, ["frames_number", "split_by"], "cannot be used with --duration, in a flagfile either")
        framing = events.ByDuration(value["duration"])
    else:
        _refuse(value, ["buckets", "bucket_count", "longest_first"], "needs examples of varying length: set --duration")
    return events.load(
        split=value[_SPLIT_FLAGS[phase]] or value["test_on" if phase == "valid" else _SPLIT_FLAGS[phase]],
        framing=framing,
        schedule=_schedule(value, phase),
        as_supervised=as_supervised,
        **source(flag_values, prefix),
        **{name: value[name] for name in ("dtype", "data_format", "backend")},
        **_training_options(value, phase),
    )


def sequence_dataset(
    flag_values: flags.FlagValues,
    phase: str,
    fields: Mapping[str, Any],
    *,
    span_fields: Sequence[str] = (),
    prefix: str | None = None,
    **options: Any,
) -> "tf.data.Dataset":
    """Returns `sequences.load` of `fields` with the batches, buckets, widths and spans that parsed flags describe.

    Args:
        phase, prefix: as in `dataset`.
        span_fields: the fields that are positions in `length_of`.
        options: go to `sequences.load`, for what no flag sets or has been set.
    """
    from tfpipe import sequences

    _options.choice("phase", phase, _SPLIT_FLAGS)
    value = _values(flag_values, prefix)
    _refuse(value, [*FRAMING_FLAGS, "dataset"], "is for event datasets, not for these fields")
    if span_fields:
        form = {"one_hot": value["one_hot_spans"], "joined": value["joined_spans"], "cut_off": value["cut_off"]}
        options["spans"] = sequences.Spans(span_fields, **form)
    else:
        _refuse(value, ["one_hot_spans", "joined_spans", "cut_off"], "needs spans, and these fields have none")
    options |= {name: _pairs(name, value[name]) for name in ("max_lengths", "pad_values") if value[name]}
    options |= {name: value[name] for name in ("length_of", "too_long") if value[name] != ALL_FLAGS[name].default}
    return sequences.load(fields, _schedule(value, phase), **options | _training_options(value, phase))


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


def _refuse(value: dict[str, Any], names: Iterable[str], why: str) -> None:
    """Raises for a flag that was changed but would have no effect."""
    for name in names:
        if value[name] != ALL_FLAGS[name].default:
            raise ValueError(f"--{name} {why}.")


def _number(flag: str, text: str, form: str) -> Any:
    try:
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise ValueError(f"--{flag} holds {text!r} where a number belongs: write it as {form}.") from None


def _pairs(flag: str, entries: list[str]) -> dict[str, Any]:
    pairs = (entry.replace("=", ":").rpartition(":") for entry in entries)
    return {name: _number(flag, number if name else f"{number}:", "name:30,other:5") for name, _, number in pairs}


def _has_buckets(value: dict[str, Any]) -> bool:
    return bool(value["buckets"] or value["bucket_count"] or value["longest_first"])


def _buckets(value: dict[str, Any]) -> "Buckets | None":
    from tfpipe.core.buckets import Buckets

    if not _has_buckets(value):
        _refuse(value, ["tokens", "rows_multiple", "pad_to"], "needs --buckets, --bucket_count or --longest_first")
        return None
    return Buckets(
        [_number("buckets", limit, "100,150,400") for limit in value["buckets"] or ()],
        multiple=value["rows_multiple"],
        count=value["bucket_count"],
        **{name: value[name] for name in ("tokens", "pad_to", "too_long", "longest_first")},
    )


def _training_options(value: dict[str, Any], phase: str) -> dict[str, Any]:
    return {name: value[name] for name in ("balance", "keep_steps") if phase == "train" and value[name]}


def _schedule(value: dict[str, Any], phase: str) -> "Schedule":
    from tfpipe.core.schedule import Schedule

    options = {name: value[name] for name in ("seed", "workers", "max_unconsumed")}
    options["buckets"] = buckets = _buckets(value)
    if value["tokens"]:
        _refuse(value, ["batch_size_test"], "cannot be used with --tokens, which decides the rows")
    if phase != "train" and value["keep_steps"] and buckets and buckets.max_lengths:
        # The limits are for thinned examples, and evaluation sees whole ones.
        options["buckets"] = dataclasses.replace(
            buckets, max_lengths=(), count=buckets.count or len(buckets.max_lengths)
        )
    options["shard"] = value["shard_index"], value["shard_count"]
    if phase == "train":
        options |= {name: value[name] for name in ("epochs", "start_step", "remainder")}
        options["shuffle"] = value["shuffle"] and not value["longest_first"]
        return Schedule(value["batch_size"], **options)
    padded = value["shard_count"] > 1 or value["remainder"] == "pad"
    return Schedule(value["batch_size_test"] or value["batch_size"], remainder="pad" if padded else "keep", **options)
