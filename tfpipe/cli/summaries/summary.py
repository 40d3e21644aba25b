"""A summary of examples' columns, whichever they are, and its text."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfpipe import _text

Columns = Mapping[str, np.ndarray]

# Their numbers are names, however many there are.
_NAMING = ("label", "subject", "speaker")
_MOST_CLASSES, _MOST_VALUES, _MOST_WHOLE_NUMBERS, _MOST_PARTS = 200, 50, 12, 8
_NAME_WIDTH = 40
_QUANTILES = {"least": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "most": 1}


class Counts(NamedTuple):
    """`table` is `[V, splits]`: how often each of `names` occurs. `distinct` also counts the values not listed."""

    names: list[str]
    table: np.ndarray
    distinct: int


class Series(NamedTuple):
    """Values in equal steps from `start` to `end`."""

    values: np.ndarray
    start: float
    end: float


@dataclasses.dataclass
class Summary:
    """`facts` are printed as they are. `series` and `images` are only drawn."""

    title: str
    facts: dict[str, str]
    splits: list[str] = dataclasses.field(default_factory=list)
    spreads: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    counts: dict[str, Counts] = dataclasses.field(default_factory=dict)
    series: dict[str, Series] = dataclasses.field(default_factory=dict)
    images: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def add_examples(
        self, splits: Mapping[str, Columns], quantities: Sequence[str], classes: Sequence[str] | None = None
    ) -> None:
        """Counts the columns that name things, and takes the spread of the others.

        Args:
            splits: each one's columns, with a row for each example.
            quantities: the columns that are measurements even if they have only a few values.
            classes: the name of each `label`.
        """
        sizes = [len(next(iter(columns.values()))) for columns in splits.values()]
        self.splits, places = list(splits), np.repeat(range(len(splits)), sizes)
        if self.splits != ["all"]:
            self.facts["splits"] = ", ".join(f"{size:,} {name}" for name, size in zip(splits, sizes, strict=True))
        for name in next(iter(splits.values())):
            column = np.concatenate([columns[name] for columns in splits.values()])
            if name not in quantities and _names_things(name, column):
                self.counts[name] = _counted(column, places, classes if name == "label" else None)
            elif 1 < column[0].size <= _MOST_PARTS:
                self.spreads |= {f"{name}[{i}]": part for i, part in enumerate(column.reshape(len(column), -1).T)}
            else:
                self.spreads[name if column.ndim == 1 else f"{name}, all {column[0].size:,} values"] = column.ravel()

    def text(self) -> str:
        blocks = ["\n".join([self.title, *(f"{name}: {fact}" for name, fact in self.facts.items())])]
        if self.spreads:
            blocks.append(_text.table([["", *_QUANTILES, "mean"], *(_spread(*each) for each in self.spreads.items())]))
        for name, (names, table, distinct) in self.counts.items():
            heads = self.splits
            if len(heads) > 1:
                heads, table = [*heads, "all"], np.column_stack([table, table.sum(axis=1)])
            rows = [[f"  {each}", *(f"{count:,}" for count in row)] for each, row in zip(names, table, strict=True)]
            shown = f", the {len(names)} most common" if len(names) < distinct else ""
            blocks.append(_text.table([[f"{name} ({distinct:,}{shown})", *heads], *rows]))
        return "\n\n".join(blocks)


def number(value: float) -> str:
    """Returns four digits, or all those before the point."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e18 else f"{value:.4g}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _names_things(name: str, column: np.ndarray) -> bool:
    if column.ndim > 1 or column.dtype.kind == "f":
        return False
    return column.dtype.kind not in "iu" or name in _NAMING or len(np.unique(column)) <= _MOST_WHOLE_NUMBERS


def _counted(column: np.ndarray, places: np.ndarray, classes: Sequence[str] | None) -> Counts:
    if classes:
        names, numbers = np.array(classes), column
    else:
        names, numbers = np.unique(column, return_inverse=True)
    table = np.zeros((len(names), places[-1] + 1), np.int64)
    np.add.at(table, (numbers, places), 1)
    return counts_of(names, table, bool(classes))


def counts_of(names: np.ndarray, table: np.ndarray, are_classes: bool) -> Counts:
    """Keeps only the most common of many names."""
    shown = np.arange(len(names))
    if len(names) > (_MOST_CLASSES if are_classes else _MOST_VALUES):
        shown = np.argsort(-table.sum(axis=1), kind="stable")[:10]
    return Counts([_name(each) for each in names[shown].tolist()], table[shown], len(names))


def _name(value: object) -> str:
    text = " ".join((value.decode(errors="replace") if isinstance(value, bytes) else str(value)).split()) or "(none)"
    return text if len(text) <= _NAME_WIDTH else f"{text[: _NAME_WIDTH - 3]}..."


def _spread(name: str, column: np.ndarray) -> list[str]:
    known = column[np.isfinite(column)].astype(np.float64)
    if len(known) < len(column):
        name += f" ({len(column) - len(known):,} unknown)"
    if not len(known):
        return [name, *"-" * (len(_QUANTILES) + 1)]
    return [name, *map(number, [*np.quantile(known, list(_QUANTILES.values())), known.mean()])]
