"""Rows and joints that were chosen from large mapped arrays, and stay there until they are needed."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfpipe.core.cache import store_file

# A smaller choice is copied at once.
_COPIED_BYTES = 16 << 20
_CHUNK = 1 << 14


class Selection:
    """Stands for `np.concatenate(parts)[rows][:, joints]`, and can be indexed by rows."""

    def __init__(self, parts: Sequence[Any], rows: np.ndarray, joints: np.ndarray | None) -> None:
        self._parts, self._rows, self._joints = parts, rows, joints
        self._starts = np.cumsum([0, *map(len, parts)])
        _, count, axes = parts[0].shape
        self.shape = len(rows), count if joints is None else len(joints), axes
        self.dtype = np.result_type(*(part.dtype for part in parts))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, which: Any) -> np.ndarray:
        chosen = self._rows[which]
        rows, result = chosen.ravel(), np.empty((chosen.size, *self.shape[1:]), self.dtype)
        for start in range(0, len(rows), _CHUNK):
            some = rows[start : start + _CHUNK]
            owners = self._starts.searchsorted(some, "right") - 1
            for owner in np.flatnonzero(np.bincount(owners)).tolist():
                places = np.flatnonzero(owners == owner)
                found = self._parts[owner][some[places] - self._starts[owner]]
                result[start + places] = found if self._joints is None else found[:, self._joints]
        return result.reshape(*chosen.shape, *self.shape[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self[:],)


def select(parts: Sequence[Any], rows: np.ndarray | None = None, joints: np.ndarray | None = None) -> Any:
    """Takes arrays `[N, J, axes]` or selections. Returns an array if it is small or the parts could change."""
    chosen = Selection(parts, np.arange(sum(map(len, parts))) if rows is None else rows, joints)
    is_large = math.prod(chosen.shape) * chosen.dtype.itemsize > _COPIED_BYTES
    return chosen if is_large and not all(array.flags.writeable for array in arrays_of(chosen)) else chosen[:]


def arrays_of(value: Any) -> Iterator[Any]:
    """Yields the arrays that a selection reads, and anything else as it is."""
    if isinstance(value, Selection):
        for part in value._parts:
            yield from arrays_of(part)
    else:
        yield value


def intact(value: Any) -> Any:
    """Returns an array or a selection, unless it lies in a cache that was damaged, where a read can kill."""
    store_file.check(*arrays_of(value))
    return value


class Column:
    """An attribute that is read as an intact array or None. `vars` shows it as it is kept, perhaps as a selection."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if isinstance(value := intact(vars(instance).get(self._name)), Selection):
            value = vars(instance)[self._name] = value[:]
        return value

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self._name] = value
