"""NumPy `.npz` and `.npy` files, read without pickle and without trusting the shapes that they declare."""

import functools
import io
import math
import shutil
import sys
import tokenize
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any, NamedTuple

import numpy as np

from tfpipe.formats.containers import zips
from tfpipe.formats.limits import (
    MAX_HEADER_BYTES,
    MAX_RECORDING_BYTES,
    Malformed,
    as_malformed,
    check_inflation,
    check_shape,
    check_size,
)

SIGNATURE = b"\x93NUMPY"
ERRORS = (*zips.ERRORS, SyntaxError, TypeError, tokenize.TokenError)
_DAMAGED = "the .npz file is truncated or damaged ({})"


class StoredArray(NamedTuple):
    """An array that is still in its file, which must stay open."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    open: Callable[[], AbstractContextManager[IO[bytes]]]

    def pieces(self, rows: int) -> Iterator[np.ndarray]:
        """Yields that many rows at a time."""
        starts, row_bytes = range(0, self.shape[0], rows), math.prod(self.shape[1:]) * self.dtype.itemsize
        with as_malformed(ERRORS, _DAMAGED), self.open() as stream:
            if self.fortran_order:
                whole = _read(stream, self.name)
                yield from (whole[start : start + rows] for start in starts)
                return
            read_header(stream)
            for count in (min(rows, self.shape[0] - start) for start in starts):
                yield _values(stream, self.name, (count, *self.shape[1:]), self.dtype, count * row_bytes, "C")


def decode(data: bytes | memoryview, names: Sequence[str], optional: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """Returns the named arrays, and the optional ones that exist, whatever their letter case in the file."""
    with as_malformed(ERRORS, _DAMAGED), zipfile.ZipFile(io.BytesIO(data)) as file:
        return {name: _array(file, member) for name, member in _members(file, len(data), names, optional).items()}


def open_arrays(file: IO[bytes], names: Sequence[str]) -> dict[str, StoredArray]:
    """Like `decode`, for arrays that are too large to be read at once."""
    with as_malformed(ERRORS, _DAMAGED):
        size, archive = file.seek(0, io.SEEK_END), zipfile.ZipFile(file)
        return {
            name: _stored(member.filename, functools.partial(zips.open_member, archive, member), member.file_size)
            for name, member in _members(archive, size, names).items()
        }


def open_array(file: IO[bytes]) -> StoredArray:
    """The same for a `.npy` file."""

    def rewound() -> AbstractContextManager[IO[bytes]]:
        file.seek(0)
        return nullcontext(file)

    with as_malformed(ERRORS, _DAMAGED):
        return _stored("it", rewound, file.seek(0, io.SEEK_END))


def read_pickle(file: IO[bytes], name: str) -> bytes:
    """Returns the pickle of an array of objects, for `pickles.decode`."""
    with as_malformed(ERRORS, _DAMAGED):
        size, archive = file.seek(0, io.SEEK_END), zipfile.ZipFile(file)
        with zips.open_member(archive, _members(archive, size, [name])[name]) as stream:
            if not read_header(stream)[2].hasobject:
                raise Malformed(f"{name} must be a dict, not an array of numbers")
            content = io.BytesIO()
            shutil.copyfileobj(stream, content)
            return content.getvalue()


def read_header(stream: IO[bytes], start: bytes = b"") -> tuple[tuple[int, ...], bool, np.dtype]:
    """Returns the shape, whether the order is Fortran's, and the dtype. Raises one of `ERRORS`.

    `start` is what was already read of the signature.
    """
    magic = start + stream.read(np.lib.format.MAGIC_LEN - len(start))
    if np.lib.format.read_magic(io.BytesIO(magic)) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    # NumPy would read up to 4 GiB of header before it checks the length.
    return np.lib.format.read_array_header_2_0(io.BytesIO(_long_header(stream)))


def check_array(name: str, shape: tuple[int, ...], dtype: np.dtype, size: int) -> None:
    """Refuses an array that is not `size` bytes of plain values."""
    if dtype.hasobject:
        raise Malformed(f"{name} holds pickled objects, which are never loaded. Save numbers")
    if math.prod(shape) * dtype.itemsize != size or min(shape, default=0) < 0:
        raise Malformed(f"{name} declares the shape {shape} but has {size:,} bytes of {dtype}: it may be truncated")
    check_shape(shape)


def check_text(name: str, content: bytes | bytearray, dtype: np.dtype) -> None:
    # NumPy makes a string of any numbers, and Python fails on it later.
    if dtype.kind == "U" and np.frombuffer(content, f"{dtype.str[0]}u4").max(initial=0) > sys.maxunicode:
        raise Malformed(f"{name} holds text that is not Unicode: it is damaged")


def _long_header(stream: IO[bytes]) -> bytes:
    length = stream.read(4)
    return length + stream.read(min(int.from_bytes(length, "little"), MAX_HEADER_BYTES))


def _members(
    archive: zipfile.ZipFile, packed_bytes: int, names: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, zipfile.ZipInfo]:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    folded = {name.lower(): member for name, member in members.items()} | members
    if not all(name in folded for name in names):
        raise Malformed(f"it must hold the arrays {list(names)}, but it holds {list(members)[:10]}")
    found = {name: folded[name] for name in (*names, *optional) if name in folded}
    size = sum(member.file_size for member in found.values())
    check_size(size, MAX_RECORDING_BYTES, "unpacked, it")
    check_inflation(size, packed_bytes)
    return found


def _stored(name: str, opener: Callable[[], AbstractContextManager[IO[bytes]]], size: int) -> StoredArray:
    with opener() as stream:
        shape, fortran_order, dtype = read_header(stream)
        check_array(name, shape, dtype, size - stream.tell())
    return StoredArray(name, shape, dtype, fortran_order, opener)


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with zips.open_member(archive, member) as stream:
        return _read(stream, member.filename)


def _read(stream: IO[bytes], name: str) -> np.ndarray:
    shape, fortran_order, dtype = read_header(stream)
    return _values(stream, name, shape, dtype, sys.maxsize, "F" if fortran_order else "C")


def _values(stream: IO[bytes], name: str, shape: tuple[int, ...], dtype: np.dtype, most: int, order: Any) -> np.ndarray:
    # np.load would allocate the declared shape first. This buffer grows only with bytes that exist.
    content = bytearray()
    while block := stream.read(min(1 << 22, most - len(content))):
        content += block
    check_array(name, shape, dtype, len(content))
    check_text(name, content, dtype)
    return np.frombuffer(content, dtype).reshape(shape, order=order)
