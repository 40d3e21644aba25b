"""The cache that gives every loader zero-copy access to any example. It is whole or absent, and disposable."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

import filelock
import lmdb
from tqdm.auto import tqdm

from tfpipe.core import store_file
from tfpipe.core.store_file import Example, Store

Folder = str | os.PathLike[str] | None

_FORMAT = 2
_DATA, _MANIFEST = "data.mdb", "manifest.json"

# LMDB allows one environment for each file and process.
_opened: dict[Path, tuple[tuple[int, ...], Store]] = {}


def _cache_root(cache_dir: Folder) -> Path:
    """Creates and returns `cache_dir`, else `$TFPIPE_CACHE_DIR`, else `tfpipe` in the user's cache folder."""
    default = os.environ.get("TFPIPE_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tfpipe")
    root = Path(cache_dir or default).expanduser().resolve()
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(root, error) from None
    return root


def open_store(
    cache_dir: Folder,
    name: str,
    *,
    key: Any,
    source: Any,
    examples: Callable[[], Iterable[Example]],
    count: int | None,
    rebuild: bool = False,
) -> Store:
    """Returns a cache of `examples()`, which is called only if the cache is missing, stale or damaged.

    Args:
        name: starts the folder's name, for people.
        key: JSON for the source's identity and every option that changes the contents. Each key has a folder.
            With None, the store has no name on disk, and goes when its arrays do.
        source: JSON for the source's present state. When it changes, the folder's contents are replaced.
        count: the number of examples, for the progress bar.
        rebuild: build it even if it looks current.
    """

    def write(path: Path) -> None:
        # Closed at once, so that a source is not left open for as long as someone keeps an error's traceback.
        with contextlib.closing(_with_progress(examples, name, count)) as watched:
            store_file.write(path, watched, durable=key is not None)

    if key is None:
        return _nameless(_cache_root(cache_dir), write)
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]
    folder = _cache_root(cache_dir) / f"{re.sub(r'[^A-Za-z0-9_]', '_', name)[:64]}-{digest}"
    wanted = json.loads(json.dumps({"format": _FORMAT, "key": key, "source": source}))
    # The lock keeps other threads and processes out, and dies with its holder.
    with filelock.FileLock(folder.with_name(f"{folder.name}.lock")):
        store = None if rebuild else _open(folder, wanted)
        if store is None:
            _build(folder, wanted, write)
            store = _open(folder, wanted)
    if store is None:
        raise OSError(f"{folder}: the cache changed as soon as it was written. Choose another cache_dir.")
    return store


def _with_progress(
    examples: Callable[[], Iterable[Example]], name: str, count: int | None
) -> Generator[Example, None, None]:
    with tqdm(None, f"Caching {name}", count, leave=False, unit=" examples", delay=1) as progress:
        for example in examples():
            yield example
            progress.update()


def _nameless(root: Path, write: Callable[[Path], None]) -> Store:
    with tempfile.TemporaryDirectory(".partial", "nameless-", root, ignore_cleanup_errors=True) as folder:
        try:
            write(Path(folder, _DATA))
        except lmdb.Error as error:
            raise _unwritable(root, error) from None
        return store_file.read(Path(folder, _DATA))


def _open(folder: Path, wanted: dict[str, Any]) -> Store | None:
    # LMDB trusts its file, and reading past the end of a cut one kills the process. So the file must have
    # the size and time that it was finished with before it is mapped at all.
    try:
        status = (folder / _DATA).stat()
        if json.loads((folder / _MANIFEST).read_bytes()) != wanted | _seal(status):
            return None
        identity = status.st_dev, status.st_ino
        if folder not in _opened or _opened[folder][0] != identity:
            _opened[folder] = identity, store_file.read(folder / _DATA)
        return _opened[folder][1]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, lmdb.Error):
        return None


def _build(folder: Path, wanted: dict[str, Any], write: Callable[[Path], None]) -> None:
    # The lock is held, so whatever has this name was left by a builder that died.
    partial = folder.with_name(f"{folder.name}.partial")
    for old in (partial, folder):
        shutil.rmtree(old, ignore_errors=True)
    _opened.pop(folder, None)
    try:
        partial.mkdir()
        write(partial / _DATA)
        # Backdated, so that even a write within the same tick of the file system's clock changes it.
        sealed = int((partial / _DATA).stat().st_mtime) - 4
        os.utime(partial / _DATA, (sealed, sealed))
        (partial / _MANIFEST).write_text(json.dumps(wanted | _seal((partial / _DATA).stat()), indent=1))
        partial.rename(folder)
    except lmdb.Error as error:
        raise _unwritable(folder.parent, error) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _seal(status: os.stat_result) -> dict[str, int]:
    return {"bytes": status.st_size, "modified_ns": status.st_mtime_ns}


def _unwritable(root: Path, error: Exception) -> OSError:
    return OSError(f"{root}: the cache cannot be written ({error}). Free some space or choose another cache_dir.")
