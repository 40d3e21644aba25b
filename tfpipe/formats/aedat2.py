"""AEDAT 2.0 (the format of CIFAR10-DVS) and 1.0 from a DVS128: a text header, then big-endian records."""

import re

import numpy as np

from tfpipe.formats.limits import MAX_HEADER_BYTES, Malformed
from tfpipe.formats.recording import Events, widen

_RECORDS = {1: np.dtype([("address", ">u2"), ("t", ">u4")]), 2: np.dtype([("address", ">u4"), ("t", ">u4")])}

# A version 2 record of a DVS128 never starts with "#". A version 1 record does when its raw y is 35, so
# there a header line must also be free of control characters.
_HEADER_LINE = {1: re.compile(rb"#[^\x00-\x08\x0a-\x0c\x0e-\x1f]*\n"), 2: re.compile(rb"#[^\n]*\n")}
_CUT_LINE = {1: re.compile(rb"#[ -~]{5,}\r?\Z"), 2: re.compile(rb"#")}
_LAST_LINE = re.compile(rb"#\s*End Of ASCII Header", re.IGNORECASE)
_CHIP = re.compile(rb"#\s*AEChip:\s*(\S+)")

_SYNC, _SPECIAL = 1 << 15, 1 << 31
_UNUSED_BITS = 0x7FFF_0000
_SECOND = 1_000_000


def decode(data: memoryview, version: int) -> Events:
    """Returns the pixel events in file order: x = 127 - raw x, y = 127 - raw y, p = 1 - raw p."""
    record = _RECORDS[version]
    start = _header_length(data, version)
    if (len(data) - start) % record.itemsize:
        raise Malformed(
            f"the {len(data) - start:,} bytes after the header are not a whole number of AEDAT {version} "
            f"records of {record.itemsize} bytes: the file is truncated or in another format"
        )
    records = np.frombuffer(data, record, offset=start)
    address = records["address"].astype(np.uint32)
    t = records["t"].astype(np.uint32)
    if (((address & _UNUSED_BITS) != 0) & (address < _SPECIAL)).any():
        raise Malformed("its addresses are not a DVS128's: it is from another sensor, such as a DAVIS, or damaged")
    pixel = address < _SYNC
    if not pixel.all():
        address, t = address[pixel], t[pixel]
    flipped = ~address.view(np.int32)
    return widen(_unwrap(t, version), flipped >> 1 & 127, flipped >> 8 & 127, flipped & 1)


def _header_length(data: memoryview, version: int) -> int:
    position, last = 0, b""
    while line := _HEADER_LINE[version].match(data, position, MAX_HEADER_BYTES):
        position, last = line.end(), line[0]
        if _LAST_LINE.match(last):
            return position
        chip = _CHIP.match(last)
        if chip and b"128" not in chip[1]:
            raise Malformed(f"it was recorded by {chip[1].decode('latin-1')}; only a DVS128's addresses are known")
    if _CUT_LINE[version].match(data, position):
        raise Malformed(f"the header is truncated, or longer than the limit of {MAX_HEADER_BYTES:,} bytes")
    size = _RECORDS[version].itemsize
    left = len(data) - position
    if version == 1 and left % size and not (left + len(last)) % size and not last.endswith(b"\r\n"):
        # The last "line" was the start of the first record after all.
        return position - len(last)
    return position


def _unwrap(raw: np.ndarray, version: int) -> np.ndarray:
    """Returns int64 times from an unsigned 32-bit counter, which wraps every 71.6 minutes."""
    t = raw.astype(np.int64)
    if not (raw[1:] < raw[:-1]).any():
        return t
    steps = np.diff(t)
    # Bytes that are not times at all leap backwards at every second step.
    if np.count_nonzero(steps < -60 * _SECOND) > max(4, len(steps) // 4):
        raise Malformed(f"its times jump at random, so it is not AEDAT {version} from a DVS128, or is damaged")
    # A leap from the counter's very bottom to its very top is an event slightly out of order at the wrap.
    wraps = (steps < -(2**31)).astype(np.int64) - (steps > 2**32 - _SECOND)
    t[1:] += np.cumsum(wraps) << 32
    return t
