"""Tells event files apart and hands each to its decoder."""

import os
import re
import warnings
from pathlib import Path, PurePath

import numpy as np

from tfpipe.errors import DataWarning
from tfpipe.formats import aedat2, aedat3, atis, npz
from tfpipe.formats.limits import MAX_RECORDING_BYTES, Malformed, blaming, check_size
from tfpipe.formats.recording import COLUMNS, Events, check_columns, sort_by_time, widen

_VERSION_LINE = re.compile(rb"#!AER-DAT(\d+\.\d+)[ \t]*\r?\n")
_FOREIGN = {
    b"\x1f\x8b\x08": "a gzip archive",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a single .npy array",
    b"%PDF-": "a PDF document",
    b"#ROSBAG": "a ROS bag",
}
_PROPHESEE_HEADER = re.compile(rb"% [ -~]{8,}\r?\n")
_KNOWN = "Known formats are AEDAT 3.1, AEDAT 1 and 2 from a DVS128, ATIS .bin, and .npz with t, x, y and p"
_ZERO_RUN = 256
_RESET_US = 1_000_000


def read(path: str | os.PathLike[str]) -> Events:
    """Reads one event recording.

    AEDAT files and `.npz` are known by their first bytes. Two formats have no signature and go by name:
    `.bin` is ATIS, and `.aedat` or `.dat` without a version line is AEDAT 1.

    Returns:
        `Events` with `t` in microseconds, origin top left, stably sorted by time. Invalid, sync and
        non-polarity records are dropped.

    Raises:
        DataError: the file is empty, truncated, damaged, too large or in another format.
        OSError: it cannot be opened.
    """
    path = Path(path).expanduser()
    with blaming(path):
        check_size(path.stat().st_size, MAX_RECORDING_BYTES, "the file")
    return decode(np.fromfile(path, np.uint8).data, str(path))


def decode(content: bytes | memoryview, path: str) -> Events:
    """Does what `read` does for a file's content. `path` gives the suffix and goes into messages."""
    with blaming(path):
        events = _decode(memoryview(content).toreadonly(), path)
    in_order = sort_by_time(events)
    if in_order is not events and (fall := -int(np.diff(events.t).min())) > _RESET_US:
        _warn(path, f"the clock falls back by {fall:,} us, as after a reset; sorting by time mixes the parts")
    return in_order


def _decode(data: memoryview, path: str) -> Events:
    start = bytes(data[:4096])
    if not start:
        raise Malformed("the file is empty")
    if version := _VERSION_LINE.match(start):
        return _decode_aedat(data, version[1].decode(), path)
    if b"#!aer" in start[:16].lower():
        raise Malformed(f"its AEDAT version line is truncated or altered: it starts with {start[:16]!r}")
    suffix = PurePath(path).suffix.lower()
    if start.startswith(b"PK\x03\x04") or suffix == ".npz":
        columns = check_columns(npz.decode(data, COLUMNS))
        return widen(columns.t, columns.x, columns.y, columns.p)
    if foreign := _foreign_kind(start, whole=len(start) == len(data)):
        raise Malformed(f"this is {foreign}. {_KNOWN}")
    if suffix == ".bin":
        return atis.decode(_finished(data))
    if suffix in (".aedat", ".dat"):
        return _decode_records(data, 1, path)
    raise Malformed(f"neither its first bytes nor its suffix name an event format. {_KNOWN}")


def _decode_aedat(data: memoryview, version: str, path: str) -> Events:
    if version in ("1.0", "2.0"):
        return _decode_records(data, int(version[0]), path)
    if version != "3.1":
        raise Malformed(f"AEDAT {version} cannot be read. {_KNOWN}")
    events, cameras = aedat3.decode(data)
    if cameras > 1:
        _warn(path, f"the events of {cameras} cameras are merged into one recording")
    return events


def _decode_records(data: memoryview, version: int, path: str) -> Events:
    events = aedat2.decode(_finished(data), version)
    if not len(events):
        _warn(path, "it holds no events; it may be cut off in its header, whose end this format does not mark")
    return events


def _finished(data: memoryview) -> memoryview:
    """Zeros are valid records in the formats without packets, but no camera ends on a run of them."""
    if len(data) >= _ZERO_RUN and not any(data[-_ZERO_RUN:]):
        raise Malformed("it ends in nothing but zeros, as an unfinished copy does")
    return data


def _foreign_kind(start: bytes, whole: bool) -> str | None:
    """Names content that would otherwise pass for one of the formats without a signature."""
    for signature, kind in _FOREIGN.items():
        if start.startswith(signature):
            return kind
    if _PROPHESEE_HEADER.match(start):
        return "a Prophesee recording"
    if len(start) >= _ZERO_RUN and not any(start):
        return "a file that starts with nothing but zeros, as an unfinished copy does"
    # Records are never text: a few of them already hold a byte that is not ASCII, and more a control character.
    text = re.fullmatch(rb"(\xef\xbb\xbf)?[\t\r\n -~]+|[\t\r\n -\xff]{100,}", start)
    if text and (whole or not start.startswith(b"#")):
        return "text, such as a table or a saved web page"
    return None


def _warn(path: str, message: str) -> None:
    warnings.warn(f"{path}: {message}.", DataWarning, stacklevel=4)
