"""The layout of a store's LMDB file, with its writer and its reader.

Examples are packed into large values, which LMDB keeps in one piece and never moves. The `index` value says
where each array lies relative to the `origin` value. A reader can therefore see the whole map as one array,
and a kernel reaches any example without a look-up or a call into Python.
"""

import io
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import lmdb
import numpy as np

from tfpipe.core.cache.integrity import WatchedFile
from tfpipe.kernels.ragged import Ragged

_CHUNK_BYTES = 8 << 20
# Values under half a page (at most 32 KiB) live inside the tree's pages, which do move.
_MIN_CHUNK_BYTES = 32 << 10
_ALIGNMENT = 8

Example = Mapping[str, Any]
# A file's device, inode and digest.
_Identity = tuple[int, int, str | None]

# LMDB allows one map a file and process, so stores share them. A finalizer may run while its thread holds the lock.
_maps: dict[_Identity, tuple[lmdb.Environment, "weakref.ref[_Map]"]] = {}
_mapping = threading.RLock()


class Store(NamedTuple):
    """Read-only examples. `scalars` has an `[N]` array for each field without axes, `arrays` the others.

    The cache is in use while `owner` or one of `arrays` is alive. The scalars are copies.
    """

    scalars: dict[str, np.ndarray]
    arrays: dict[str, Ragged]
    owner: object

    def columns(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Returns copies `[N, ...]` of fields whose shape is the same in all examples."""

        def stacked(rows: Ragged) -> np.ndarray:
            return np.stack([rows.get(row) for row in range(len(rows.lengths))])

        return {name: self.scalars[name] if name in self.scalars else stacked(self.arrays[name]) for name in names}


def write(path: Path, examples: Iterable[Example], durable: bool = True) -> None:
    """Writes examples that agree in their fields, types and all axes but the first. Holds one chunk."""
    with lmdb.open(str(path), map_size=4 * _CHUNK_BYTES, subdir=False, lock=False, sync=False) as env:
        packer = _Packer(env)
        for example in examples:
            packer.add(example)
        index = io.BytesIO()
        np.savez(index, **packer.finish())
        put(env, {b"index": index.getvalue()})
        if durable:
            env.sync(True)


def read(path: Path, watched: WatchedFile | None = None) -> Store:
    """Maps a file that `write` finished. The map stays open for exactly as long as any array of it is alive."""
    status = watched.opened if watched else path.stat()
    identity = status.st_dev, status.st_ino, watched.state.digest if watched else None
    with _mapping:
        mapped = _maps[identity][1]() if identity in _maps else None
        if mapped is None:
            _close(identity)
            mapped = _Map(path, watched)
            # Another process may have rebuilt it since it was checked.
            if not os.path.samestat(path.stat(), status):
                mapped.env.close()
                raise OSError(f"{path}: it was replaced while it was being opened.")
            _maps[identity] = mapped.env, weakref.ref(mapped)
            # Not at exit, when batches may still be under way.
            weakref.finalize(mapped, _close, identity).atexit = False
    data, store = np.asarray(mapped), Store({}, {}, mapped)
    for key, value in mapped.index.items():
        kind, _, name = key.partition("/")
        if kind == "scalar":
            store.scalars[name] = value
        elif kind == "empty":
            starts = (mapped.index[f"offsets/{name}"] - mapped.index["extent"][0]) // value.itemsize
            lengths = mapped.index[f"lengths/{name}"]
            store.arrays[name] = Ragged(data.view(value.dtype), starts, lengths, value.shape[1:])
    return store


def check(*arrays: Any) -> None:
    """Raises if any of these is a view of a cache that was damaged since it was opened. Call it for each batch."""
    for owner in arrays:
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if watched := getattr(owner, "watched", None):
            watched.check()


class _Map:
    """Shows the examples' span of LMDB's map to NumPy."""

    def __init__(self, path: Path, watched: WatchedFile | None) -> None:
        self.watched, self.env = watched, lmdb.open(str(path), subdir=False, readonly=True, lock=False)
        try:
            self._transaction = self.env.begin(buffers=True)
            # The index is a zip archive, so its checksums are verified here.
            with np.load(io.BytesIO(_get(self._transaction, b"index")), allow_pickle=False) as archive:
                self.index = dict(archive)
            low, high = self.index["extent"].tolist()
            start = _address(self._transaction, b"origin") + low
        except BaseException:
            self.env.close()
            raise
        self.__array_interface__ = {"version": 3, "data": (start, True), "shape": (high - low,), "typestr": "|u1"}


def _close(identity: _Identity) -> None:
    """Closes a map that has no arrays left. Its finalizer calls this, or a thread that needs the file before that."""
    with _mapping:
        if identity in _maps and _maps[identity][1]() is None:
            _maps.pop(identity)[0].close()


class _Packer:
    def __init__(self, env: lmdb.Environment) -> None:
        self._env = env
        self._chunk = bytearray()
        self._chunk_offsets: list[int] = []
        self._extent = [0, _MIN_CHUNK_BYTES]
        self._scalars: dict[str, list[Any]] = {}
        # For each array field: an array of no rows that has its type and shape, and where each example lies.
        self._arrays: dict[str, tuple[np.ndarray, list[tuple[int, int, int]]]] = {}
        put(env, {b"origin": bytes(_MIN_CHUNK_BYTES)})

    def add(self, example: Example) -> None:
        for name, value in example.items():
            if np.ndim(value) == 0:
                self._scalars.setdefault(name, []).append(value)
                continue
            if name not in self._arrays:
                self._arrays[name] = value[:0].copy(), []
            empty, places = self._arrays[name]
            if (value.dtype, value.shape[1:]) != (empty.dtype, empty.shape[1:]):
                raise ValueError(
                    f"Field {name!r} of example {len(places)} is {value.dtype} of shape {value.shape}, but earlier "
                    f"ones are {empty.dtype} with rows of shape {empty.shape[1:]}. Only the first axis may vary."
                )
            places.append((len(self._chunk_offsets), len(self._chunk), len(value)))
            self._chunk += value.tobytes()
            self._chunk += bytes(-len(self._chunk) % _ALIGNMENT)
        if len(self._chunk) >= _CHUNK_BYTES:
            self._flush()

    def finish(self) -> dict[str, Any]:
        self._flush()
        index = {f"scalar/{name}": np.array(values) for name, values in self._scalars.items()}
        for name, (empty, places) in self._arrays.items():
            chunks, offsets, lengths = np.array(places, np.int64).T
            index[f"empty/{name}"] = empty
            index[f"offsets/{name}"] = np.array(self._chunk_offsets, np.int64)[chunks] + offsets
            index[f"lengths/{name}"] = lengths
        return index | {"extent": np.array(self._extent, np.int64)}

    def _flush(self) -> None:
        self._chunk += bytes(max(_MIN_CHUNK_BYTES - len(self._chunk), 0))
        key = b"chunk/%012d" % len(self._chunk_offsets)
        put(self._env, {key: self._chunk})
        with self._env.begin(buffers=True) as transaction:
            offset = _address(transaction, key) - _address(transaction, b"origin")
        self._chunk_offsets.append(offset)
        self._extent = [min(self._extent[0], offset), max(self._extent[1], offset + len(self._chunk))]
        self._chunk.clear()


def put(env: lmdb.Environment, values: Mapping[bytes, bytes | bytearray]) -> None:
    """Writes in one transaction, which is repeated on a larger map until it fits."""
    while True:
        try:
            with env.begin(write=True) as transaction:
                for key, value in values.items():
                    transaction.put(key, value)
            return
        except lmdb.MapFullError:
            env.set_mapsize(2 * env.info()["map_size"])


def _get(transaction: Any, key: bytes) -> memoryview:
    value = transaction.get(key)
    if value is None:
        raise KeyError(key)
    return value


def _address(transaction: Any, key: bytes) -> int:
    return np.frombuffer(_get(transaction, key), np.uint8).ctypes.data
