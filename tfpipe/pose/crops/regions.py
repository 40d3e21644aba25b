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
# Nearly all files have the standard's tables.
_huffman_tables = functools.lru_cache(8)(jpeg_region.huffman_tables)


def read(
    path: bytes,
    view: np.ndarray,
    size: tuple[int, int],
    reduce: bool,
    policy: exif.Policy | None = None,
    annotated: Sequence[int] = exif.UNKNOWN_SIZE,
) -> tuple[np.ndarray, tuple[int, int, int]]:
    """Returns a picture for `warping.warp`, with its shrinking and its left and top in the whole.

    The region's pixels are those of a whole decode, to the bit. Only `reduce` changes any.
    """
    data = images.content(path)
    header = jpeg.read_header(data) if data.startswith(images.JPEG) else None
    if header is None or exif.orientation(io.BytesIO(data)) != 1:
        return images.read(path, policy, annotated), warping.WHOLE
    bounds, finest = warping.source_bounds(view, size)
    shrunk = next((factor for factor in (8, 4, 2) if reduce and factor <= min(finest, min(header.size) / 16)), 1)
    # Interpolation reads one pixel further, and upsampled colour another two.
    spans = [_span(bounds[axis], bounds[axis + 2], 4 * shrunk, header.unit[axis], header.size[axis]) for axis in (0, 1)]
    (left, right), (top, bottom) = spans
    width, height = (
        min(end * unit, size) - start * unit
        for (start, end), unit, size in zip(spans, header.unit, header.size, strict=True)
    )
    if width * height < _MOST_OF_THE_AREA * math.prod(header.size) and (tables := _huffman_tables(header.tables)):
        across, scan = -(-header.size[0] // header.unit[0]), np.frombuffer(data, np.uint8)[header.scan_at :]
        if len(part := jpeg_region.cut(scan, tables, header.blocks, across, (left, top, right, bottom))):
            picture = images.decode(jpeg.with_scan(data, header, (width, height), part), path, shrunk)
            return picture, (shrunk, left * header.unit[0] // shrunk, top * header.unit[1] // shrunk)
    # Whatever was wrong with the file, the decoder will say.
    return images.decode(data, path, shrunk), (shrunk, 0, 0)


def _span(low: float, high: float, margin: int, unit: int, size: int) -> tuple[int, int]:
    """Returns the first unit and the end along one axis. It takes at least three: decoders treat narrow ones apart."""
    count = -(-size // unit)
    start = max(min(int(min(max(low - margin, 0), size)) // unit, count - 3), 0)
    return start, min(max(int(min(max(high + margin, 0), size)) // unit + 1, start + 3), count)
