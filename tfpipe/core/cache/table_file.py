"""A cache of a few large arrays. They are written a piece at a time, so none has to fit in memory, and are mapped.

The file holds the arrays, then JSON that says where they lie, then the length of that JSON.
"""

import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe import _files
from tfpipe._files import FilePath
from tfpipe.core.cache import cached_file, file_state, size_limit
from tfpipe.core.cache.cached_file import CachedFile
from tfpipe.core.cache.file_map import FileMap
from tfpipe.core.cache.file_state import FileState
from tfpipe.core.cache.integrity import WatchedFile

Pieces = Iterable[Mapping[str, np.ndarray]]

_ALIGNMENT = 64
_LENGTH_BYTES = 8


def open_table(
    cache_dir: FilePath | None, name: str, *, key: Any, source: Any, pieces: Pieces
) -> dict[str, np.ndarray]:
    """Returns read-only arrays by name, for which `store_file.check` works. See `store.open_store`.

    Args:
        pieces: are read only if the cache is missing, stale or damaged. An array that has the name of the one just
            before it continues that one's first axis.
    """

    def build(path: Path) -> list[FileState]:
        # The process that held the lock may have been killed.
        _files.sweep(root)
        sources = list(map(file_state.state_of, cache.files))
        _write(path, pieces)
        return sources

    root = cached_file.open_root(cache_dir)
    cache = CachedFile(root, name, key, source, _read)
    table = cache.open(build)
    if cache.was_built:
        size_limit.trim_caches(cache_dir=root)
    return table


def _write(path: Path, pieces: Pieces) -> None:
    layout: dict[str, tuple[int, str, list[int]]] = {}
    with path.open("wb") as file:
        for name, array in (item for piece in pieces for item in piece.items()):
            if name not in layout:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                layout[name] = file.tell(), array.dtype.str, [0, *array.shape[1:]]
            _, dtype, shape = layout[name]
            if (name, array.dtype.str, list(array.shape[1:])) != (next(reversed(layout)), dtype, shape[1:]):
                raise ValueError(f"A piece of {name!r} does not continue the array before it.")
            shape[0] += len(array)
            file.write(array.ravel().view(np.uint8).data)
        text = json.dumps(layout).encode()
        file.write(text + len(text).to_bytes(_LENGTH_BYTES, "little"))
        file.flush()
        os.fsync(file.fileno())


class _Map(FileMap):
    def __init__(self, watched: WatchedFile) -> None:
        super().__init__(watched.file.fileno())
        self.watched = watched


def _read(data: WatchedFile, sources: list[FileState]) -> dict[str, np.ndarray]:
    content = np.asarray(_Map(data))
    length = int.from_bytes(content[-_LENGTH_BYTES:].tobytes(), "little")
    layout = json.loads(content[-_LENGTH_BYTES - length : -_LENGTH_BYTES].tobytes())
    return {
        name: content[start:][: math.prod(shape) * np.dtype(dtype).itemsize].view(dtype).reshape(shape)
        for name, (start, dtype, shape) in layout.items()
    }
