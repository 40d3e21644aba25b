"""Reads parsed flags into a plain dict, and checks its entries."""

import os
from collections.abc import Collection, Iterable
from typing import Any

from absl import flags

from tfpipe import _options
from tfpipe.core.cache import size_limit
from tfpipe.flags.definitions import (
    ALL_FLAGS,
    MOTION_DATASETS,
    POSE_DATASETS,
    READING_FLAGS,
    SOURCE_FLAGS,
    TIMED_LABEL_FLAGS,
    WINDOW_DATASETS,
    YIELDING_NAMES,
)

_DATA_FORMATS = {"NHWC": "channels_last", "NCHW": "channels_first"}
SPLIT_FLAGS = {"train": "train_on", "valid": "validate_on", "test": "test_on"}


class Values(dict[str, Any]):
    """Every flag's value. `given` names those that the user set, even if to the default."""

    given: Collection[str] = ()
    # Those that were set more than once, as by several flagfiles.
    repeated: Collection[str] = ()
    # Those that were set, but whose name the program has taken for a flag of its own.
    yielded: Collection[str] = ()


def prefix_of(flag: flags.Flag) -> str | None:
    return getattr(flag, "tfpipe_prefix", None)


def read(flag_values: flags.FlagValues, prefix: str | None = None) -> Values:
    """Reads the flags once. Nothing past this point sees them."""
    defined = {prefix_of(flag_values[name]) for name in flag_values} - {None}
    if prefix is None and len(defined) == 1:
        (prefix,) = defined
    if not defined:
        raise ValueError("tfpipe's flags are not defined on these FlagValues: call tfpipe.flags.define() first.")
    _options.choice("prefix", prefix, sorted(defined, key=str))
    if not flag_values.is_parsed():
        raise flags.UnparsedFlagAccessError(
            "The flags are not parsed yet: build datasets inside absl's app.run(main), or call FLAGS(argv) first."
        )
    named = {name: flag_values[full] for name in ALL_FLAGS if (full := f"{prefix}{name}") in flag_values}
    ours = {name: flag for name, flag in named.items() if prefix_of(flag) == prefix}
    values = Values({name: ours[name].value if name in ours else each.default for name, each in ALL_FLAGS.items()})
    values["data_format"] = _DATA_FORMATS.get(values["data_format"], values["data_format"])
    values.given = [name for name, flag in ours.items() if not flag.using_default_value]
    values.repeated = [name for name, flag in ours.items() if flag.present > 1]
    values.yielded = [name for name, flag in named.items() if flag.present and name not in ours]
    # A file from `append_flags_into_file` sets every flag that has a value, and so says nothing by setting one.
    # An earlier release's lacks the newer flags.
    if all(flag.present or flag.value is None or name in YIELDING_NAMES for name, flag in ours.items()):
        values.given = changed(values, values.given)
    if values["cache_limit"]:
        size_limit.parse(values["cache_limit"], "--cache_limit")
        # No loader takes it as an argument: it holds for the whole process, and for the workers that it starts.
        os.environ[size_limit.VARIABLE] = values["cache_limit"]
    return values


def refuse(value: dict[str, Any], names: Iterable[str], why: str) -> None:
    """Raises for a flag that was changed but would have no effect."""
    for name in changed(value, names):
        raise ValueError(f"--{name} {why}.")


def refuse_given(value: Values, names: Iterable[str], why: str) -> None:
    """Raises for a flag that cannot apply to the dataset, whatever it was set to."""
    for name in names:
        if name in value.given:
            raise ValueError(f"--{name} {why}.")


def family(value: dict[str, Any]) -> str:
    """Returns which pipeline serves `--dataset`: `"events"`, `"windows"`, `"motion"` or `"pose"`."""
    name = _dataset(value)
    if name.lower() in WINDOW_DATASETS:
        return "windows"
    if name in MOTION_DATASETS:
        return "pose" if value["keypoints_only"] or value["lifting"] else "motion"
    return "pose" if next(iter(datasets(name, "dataset"))) in POSE_DATASETS else "events"


def datasets(text: str, flag: str) -> dict[str, int | None]:
    """Returns the names in `h36m,3dpw` or `h36m:24,3dpw:8`, each with its rows."""
    entries = [entry.replace("=", ":").partition(":") for entry in text.split(",")]
    names = [name.strip().lower().replace("-", "_") for name, _, _ in entries]
    counts = [number(flag, rows.strip(), "h36m:24,3dpw:8") if colon else None for _, colon, rows in entries]
    if len(set(names)) < len(names) or 0 < counts.count(None) < len(counts):
        raise ValueError(f"--{flag}={text} must name each dataset once, and give rows for all or for none.")
    return dict(zip(["mpi_inf_3dhp" if name == "3dhp" else name for name in names], counts, strict=True))


def changed(value: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: value[name] for name in names if value[name] != ALL_FLAGS[name].default}


def without_prefix(prefix: str, given: dict[str, Any]) -> dict[str, Any]:
    """Names each flag's value by its option. An emptied list counts as unset."""
    return {flag.removeprefix(prefix): each for flag, each in given.items() if each != []}


def number(flag: str, text: str, form: str) -> Any:
    try:
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise ValueError(f"--{flag} holds {text!r} where a number belongs: write it as {form}.") from None


def pairs(flag: str, entries: list[str]) -> dict[str, Any]:
    pairs = (entry.replace("=", ":").rpartition(":") for entry in entries)
    return {name: number(flag, text if name else f"{text}:", "name:30,other:5") for name, _, text in pairs}


def split(value: dict[str, Any], phase: str) -> str:
    return value["validate_on"] or value["test_on"] if phase == "valid" else value[SPLIT_FLAGS[phase]]


def _dataset(value: dict[str, Any]) -> str:
    if not value["dataset"]:
        raise ValueError(f"--dataset is not set: use {SOURCE_FLAGS['dataset'].help}")
    return value["dataset"]


def source(value: dict[str, Any]) -> dict[str, Any]:
    folders = {name: value[name] for name in ("data_dir", "manual_dir", "cache_dir")}
    if _dataset(value).lower() == "recordings":
        return {"name": _recordings(value), **folders}
    refuse(value, TIMED_LABEL_FLAGS, "is for --dataset=recordings")
    if value["dataset"] != "folder":
        refuse(value, [*READING_FLAGS, "file_suffixes"], "is for --dataset=folder or --dataset=recordings")
        refuse(value, ["targets_table"], "is for --dataset=folder")
        return {"name": value["dataset"], **folders}
    if not value["manual_dir"]:
        raise ValueError("--dataset=folder needs --manual_dir, the folder of recordings.")
    from tfpipe.events import Folder

    options = {"suffixes": value["file_suffixes"] or None, "targets": value["targets_table"] or None}
    return {"name": Folder(value["manual_dir"], **read_options(value), **options), **folders}


def _recordings(value: dict[str, Any]) -> Any:
    refuse(value, ["targets_table"], "is for --dataset=folder: here, each recording has its own table beside it")
    if not value["manual_dir"]:
        raise ValueError("--dataset=recordings needs --manual_dir, the folder of recordings.")
    if not value["sensor_size"]:
        raise ValueError("--dataset=recordings needs --sensor_size, the sensor's height and width, such as 240,304.")
    if not value["read_labels"]:
        refuse(value, ["label_time_unit", "class_names", "point_columns"], "cannot be used with --noread_labels")
    from tfpipe.events import Recordings

    return Recordings(
        value["manual_dir"],
        **read_options(value),
        suffixes=value["file_suffixes"] or None,
        label_time_unit=value["label_time_unit"],
        class_names=value["class_names"] or None,
        points=_points(value["point_columns"]),
        labels=value["read_labels"],
    )


def _points(entries: list[str] | None) -> list[tuple[str, str]] | None:
    if not entries:
        return None
    if [entry.lower() for entry in entries] == ["none"]:
        return []
    if any(entry.count(":") != 1 for entry in entries):
        raise ValueError(f"--point_columns={','.join(entries)} is not allowed: write it as a_x:a_y,b_x:b_y, or none.")
    return [entry.partition(":")[::2] for entry in entries]


def read_options(value: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that `events.read`, `events.Folder` and `events.Recordings` share."""
    height, width = sides(value, "sensor_size") or (None, None)
    options = {"columns": value["event_columns"], "time_unit": value["time_unit"], "stream": value["event_stream"]}
    return options | {"height": height, "width": width}


def numbers(value: dict[str, Any], flag: str, form: str) -> list[Any]:
    return [number(flag, text, form) for text in value[flag] or ()]


def sides(value: dict[str, Any], flag: str) -> tuple[int, int] | None:
    """Reads a height and a width from `48`, `180,240` or `180x240`."""
    given = [number(flag, text, "48,48") for entry in value[flag] or () for text in entry.lower().split("x") if text]
    if len(given) > 2:
        raise ValueError(f"--{flag} has {len(given)} numbers: write it as height,width.")
    return (given[0], given[-1]) if given else None
