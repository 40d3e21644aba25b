"""The header of a JPEG of the usual kind: baseline, in one scan, without restart markers."""

import functools
import struct
from typing import NamedTuple

import numpy as np

_BASELINE, _HUFFMAN, _SCAN, _RESTARTS, _APP1 = 0xC0, 0xC4, 0xDA, 0xDD, 0xE1


class JpegHeader(NamedTuple):
    """Sizes are (width, height) in pixels.

    Attributes:
        unit: the size of a group of blocks.
        blocks: int64 `[K, 3]`: the component, the DC table and the AC table (from 4) of each block in a unit.
        tables: the contents of the DHT segments.
        size_at, scan_at: where the size is declared, and where the entropy code starts.
        may_have_exif: whether it has the kind of segment that holds EXIF.
    """

    size: tuple[int, int]
    unit: tuple[int, int]
    blocks: np.ndarray
    tables: bytes
    size_at: int
    scan_at: int
    may_have_exif: bool

    @property
    def units(self) -> tuple[int, int]:
        """How many there are across and down."""
        return -(-self.size[0] // self.unit[0]), -(-self.size[1] // self.unit[1])


def read_header(data: bytes) -> JpegHeader | None:
    """Returns None for any other kind."""
    at, frame, frame_at, tables, may_have_exif = 2, b"", 0, b"", False
    while at + 4 < len(data) and data[at] == 0xFF and data[at + 1] not in (_RESTARTS, 0xFF):
        marker, start = data[at + 1], at + 4
        at += 2 + (data[at + 2] << 8 | data[at + 3])
        if marker == _HUFFMAN:
            tables += data[start:at]
        elif marker == _BASELINE:
            frame, frame_at = data[start:at], start
        elif marker == _APP1:
            may_have_exif = True
        elif marker == _SCAN:
            if not (layout := _layout(frame[5:], data[start:at])):
                return None
            height, width = struct.unpack_from(">HH", frame, 1)
            return (
                JpegHeader((width, height), *layout, tables, frame_at + 1, at, may_have_exif)
                if height and width
                else None
            )
    return None


@functools.lru_cache(8)
def _layout(components: bytes, scan: bytes) -> tuple[tuple[int, int], np.ndarray] | None:
    """Returns the unit and its blocks, which most files of a dataset share."""
    count = (len(components) - 1) // 3
    if count not in (1, 3) or len(scan) != 4 + 2 * count or components[1::3] != scan[1:-3:2]:
        return None
    # A single component is never interleaved, whatever its sampling factors say.
    factors = [divmod(byte, 16) for byte in components[2::3]] if count > 1 else [(1, 1)]
    blocks = [
        (component, chosen >> 4 & 3, 4 + (chosen & 3))
        for component, ((across, down), chosen) in enumerate(zip(factors, scan[2:-3:2], strict=True))
        for _ in range(across * down)
    ]
    across, down = map(max, zip(*factors, strict=True))
    return ((8 * across, 8 * down), np.array(blocks, np.int64)) if all(map(min, factors)) else None


def with_scan(data: bytes, header: JpegHeader, size: tuple[int, int], scan: np.ndarray) -> bytes:
    """Returns a file with the same tables, and this size and entropy code."""
    head = data[: header.size_at], struct.pack(">HH", *size[::-1]), data[header.size_at + 4 : header.scan_at]
    return b"".join([*head, scan.data, b"\xff\xd9"])
