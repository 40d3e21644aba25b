"""What one row of a batch's field looks like."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfpipe import _options

Batch = dict[str, np.ndarray]
PAD_SIDES = ("right", "left")


@dataclasses.dataclass(frozen=True)
class Field:
    """The shape and type of one example's value. `Field((28, 28), "uint8")` gives batches of `[B, 28, 28]`.

    Attributes:
        shape: with `None` for an axis whose size varies from batch to batch.
        dtype: a NumPy type, or `bytes` for text. Batches hold text as bytes, in arrays of objects.
        pad_value: what fills a row past its length, if not zero or the empty string.
        time_major: a batch has its rows along the second axis.
        pad_side: `"left"` if a row's padding comes before its steps.
        is_packed: a row holds several sequences, as `Packing` gives them.
    """

    shape: tuple[int | None, ...]
    dtype: Any = np.float32
    pad_value: Any = dataclasses.field(default=None, compare=False)
    time_major: bool = False
    pad_side: str = "right"
    is_packed: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.shape, Iterable):
            raise TypeError(f"shape={self.shape!r} is not allowed: use a tuple such as (3,), or () for one value.")
        _options.choice("pad_side", self.pad_side, PAD_SIDES)
        dtype = np.dtype(self.dtype)
        _options.set_fields(self, shape=tuple(self.shape), dtype=np.dtype(object) if dtype.kind in "SUT" else dtype)

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "O"

    @property
    def has_pad_value(self) -> bool:
        return self.pad_value is not None and bool(self.pad_value)

    def batch_shape(self, rows: int | None) -> tuple[int | None, ...]:
        return (self.shape[0], rows, *self.shape[1:]) if self.time_major else (rows, *self.shape)

    def fits(self, shape: Sequence[int]) -> bool:
        """Says whether a row of this shape is allowed."""
        return len(shape) == len(self.shape) and all(a in (None, b) for a, b in zip(self.shape, shape, strict=True))

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Returns a view of a batch's values with the rows first."""
        return values.swapaxes(0, 1) if self.time_major else values

    def steps(self, length: int, width: int) -> slice:
        """Returns where a padded row of this width has its `length` steps."""
        return slice(width - length, width) if self.pad_side == "left" else slice(length)

    def padding(self, shape: Sequence[int]) -> np.ndarray:
        """Returns an array that holds only padding."""
        return np.full(shape, (b"" if self.is_text else 0) if self.pad_value is None else self.pad_value, self.dtype)


TEXT, INDEX = Field((), bytes), Field((), np.int64)


def padded(name: str, field: Field) -> dict[str, Field]:
    """Returns a padded field with its length and its mask."""
    mask = Field(field.shape[:1], np.bool_, time_major=field.time_major, pad_side=field.pad_side)
    return {name: field, f"{name}_length": Field((), np.int32), f"{name}_mask": mask}


def packed(name: str, field: Field) -> dict[str, Field]:
    """Returns a packed field with its segments and its positions."""
    numbers = Field(field.shape[:1], np.int32)
    return {name: dataclasses.replace(field, is_packed=True), f"{name}_segment": numbers, f"{name}_position": numbers}


def is_packed(name: str, fields: Collection[str]) -> bool:
    """The names alone do not tell, since a user's own fields may have them."""
    return isinstance(fields, Mapping) and name in fields and fields[name].is_packed


def is_padded(name: str, fields: Collection[str]) -> bool:
    return all(name + suffix in fields for suffix in ("", "_length", "_mask"))


def is_companion(name: str, fields: Collection[str]) -> bool:
    """Says whether this is a padded field's length or mask, or a packed field's segments or positions."""
    field, _, suffix = name.rpartition("_")
    if suffix in ("segment", "position"):
        return is_packed(field, fields)
    return suffix in ("length", "mask") and is_padded(field, fields)


def check_free(taken: Collection[str], added: Collection[str]) -> None:
    if clashes := [name for name in added if name in taken]:
        raise ValueError(f"Batches get a field {clashes[0]!r}, which the data already has: rename yours.")


def text_as_bytes(arrays: Mapping[str, np.ndarray]) -> Batch:
    """Gives text the one form that TensorFlow gives it too."""
    return {name: _as_bytes(values) if values.dtype.kind in "SUT" else values for name, values in arrays.items()}


def _as_bytes(values: np.ndarray) -> np.ndarray:
    return (values if values.dtype.kind == "S" else np.strings.encode(values, "utf-8")).astype(object)


def to_numpy(value: Any) -> np.ndarray:
    """Takes an array of NumPy, TensorFlow, PyTorch or JAX."""
    # PyTorch's tensors may have gradients, lie on a GPU, or be of bfloat16, which NumPy lacks.
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)
