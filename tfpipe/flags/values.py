"""Reads parsed flags into a plain dict, and checks its entries."""

from collections.abc import Iterable
from typing import Any

from absl import flags

from tfpipe import _options
from tfpipe.flags.definitions import ALL_FLAGS, SOURCE_FLAGS

SPLIT_FLAGS = {"train": "train_on", "valid": "validate_on", "test": "test_on"}


def prefix_of(flag: flags.Flag) -> str | None:
    return getattr(flag, "tfpipe_prefix", None)


def read(flag_values: flags.FlagValues, prefix: str | None) -> dict[str, Any]:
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
    values = {name: definition.default for name, definition in ALL_FLAGS.items()}
    for name in values:
        if (full := f"{prefix}{name}") in flag_values and prefix_of(flag_values[full]) == prefix:
            values[name] = flag_values[full].value
    return values


def refuse(value: dict[str, Any], names: Iterable[str], why: str) -> None:
    """Raises for a flag that was changed but would have no effect."""
    for name in changed(value, names):
        raise ValueError(f"--{name} {why}.")


def changed(value: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: value[name] for name in names if value[name] != ALL_FLAGS[name].default}


def number(flag: str, text: str, form: str) -> Any:
    try:
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise ValueError(f"--{flag} holds {text!r} where a number belongs: write it as {form}.") from None


def pairs(flag: str, entries: list[str]) -> dict[str, Any]:
    pairs = (entry.replace("=", ":").rpartition(":") for entry in entries)
    return {name: number(flag, text if name else f"{text}:", "name:30,other:5") for name, _, text in pairs}


def split(value: dict[str, Any], phase: str) -> str:
    return value[SPLIT_FLAGS[phase]] or value["test_on" if phase == "valid" else SPLIT_FLAGS[phase]]


def source(value: dict[str, Any]) -> dict[str, Any]:
    if not value["dataset"]:
        raise ValueError(f"--dataset is not set: use {SOURCE_FLAGS['dataset'].help}")
    return {
        "name": value["dataset"],
        **{name: value[name] for name in ("data_dir", "manual_dir", "cache_dir")},
    }
