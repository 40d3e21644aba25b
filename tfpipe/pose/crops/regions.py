"""Decodes only as much of an image as a crop needs."""

import functools
import io
import math
from collections.abc import Sequence

import numpy as np

from tfpipe.formats.pose import exif, images, jpeg
from tfpipe.kernels.pose import jpeg_region, warping

# Stepping over the rest costs more than it saves where nearly all is needed.
_MOST_OF_THE_AREA = 0.8
# Interpolation reads one pixel further, and upsampled colour another two.
_MARGIN = 4
# Nearly all files have the standard's tables.
_huffman_tables = functools.lru_cache(8)(jpeg_region.huffman_tables)
_Turn = tuple[bool, bool, bool]


def read(
    path: bytes,
    view: np.ndarray,
    size: tuple[int, int],
    reduce: bool,
    policy: exif.Policy = exif.AS_STORED,
    annotated: Sequence[int] = exif.UNKNOWN_SIZE,
) -> tuple[np.ndarray, warping.Place]:
    """Returns a picture and its place, for `warping.warp` to fill an output of `size` (height, width) through `view`.

    The pixels that the output needs are those of a whole decode, to the bit. Only `reduce` changes any. They stay as
    stored: if `policy` turns the image for its `annotated` size, the place says so.
    """
    data = images.content(path)
    header = jpeg.read_header(data) if data.startswith(images.JPEG) else None
    tag = exif.orientation(io.BytesIO(data)) if header is None or header.may_have_exif else 1
    if header is None:
        picture = images.decode(data, path)
        return picture, warping.Place(1, 0, 0, exif.STEPS[policy.decide(path, tag, picture.shape, annotated)])
    turn, (across, down) = exif.STEPS[policy.decide(path, tag, header.size[::-1], annotated)], header.units
    view, shrunk = _as_stored(view, turn, header.size), 1
    needed, bounds, finest = warping.footprint(view, size, _MARGIN, header.unit, (across, down))
    if reduce:
        shrunk = next((factor for factor in (8, 4, 2) if factor <= min(finest, min(header.size) / 16)), 1)
        needed, bounds, _ = warping.footprint(view, size, _MARGIN * shrunk, header.unit, (across, down))
    (left, right), (top, bottom) = _at_least_three(*bounds[::2], across), _at_least_three(*bounds[1::2], down)
    x, y = left * header.unit[0], top * header.unit[1]
    width, height = min(right * header.unit[0], header.size[0]) - x, min(bottom * header.unit[1], header.size[1]) - y
    if width * height < _MOST_OF_THE_AREA * math.prod(header.size) and (tables := _huffman_tables(header.tables)):
        scan = np.frombuffer(data, np.uint8)[header.scan_at :]
        if len(part := jpeg_region.cut(scan, tables, header.blocks, across, (left, top, right, bottom), needed)):
            picture = images.decode(jpeg.with_scan(data, header, (width, height), part), path, shrunk)
            return picture, _place(picture, shrunk, x, y, turn, header.size)
    # Whatever was wrong with the file, the decoder will say.
    picture = images.decode(data, path, shrunk)
    return picture, _place(picture, shrunk, 0, 0, turn, header.size)


def _at_least_three(start: int, end: int, count: int) -> tuple[int, int]:
    """Widens a range of units, because decoders treat narrow pictures apart."""
    start = max(min(start, count - 3), 0)
    return start, min(max(end, start + 3), count)


def _as_stored(view: np.ndarray, turn: _Turn, size: tuple[int, int]) -> np.ndarray:
    """Takes a view of the turned image, and returns that of the stored one, whose `size` is (width, height)."""
    if not any(turn):
        return view
    x, y = view[14:].reshape(2, 3)[:: -1 if turn[2] else 1]
    return np.concatenate(
        [view[:14], (0, 0, size[0] - 1) - x if turn[1] else x, (0, 0, size[1] - 1) - y if turn[0] else y]
    )


def _place(picture: np.ndarray, shrunk: int, x: int, y: int, turn: _Turn, size: tuple[int, int]) -> warping.Place:
    """The picture starts at (x, y) in the stored image, whose `size` is (width, height)."""
    x = size[0] - x - shrunk * picture.shape[1] if turn[1] else x
    y = size[1] - y - shrunk * picture.shape[0] if turn[0] else y
    return warping.Place(shrunk, y, x, turn) if turn[2] else warping.Place(shrunk, x, y, turn)
