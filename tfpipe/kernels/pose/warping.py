"""Resamples and blends pictures. A picture is uint32 `[H, W]`, with red in the lowest byte and alpha in the highest.

A `view` is float64 `[VIEW]`, and says where each output pixel lies in the source: a 3x3 matrix from (u, v, 1) to a ray,
the five distortion coefficients, and the first two rows of the source's intrinsics.
"""

from typing import NamedTuple

import numpy as np

from tfpipe._jit import inlined, jit, jit_with_gil
from tfpipe.kernels.pose.cameras import distort
from tfpipe.kernels.simd import load_pair, multiply_add, prefetch

VIEW = 20
_ROWS_AHEAD = 4
_FAR = np.float32(-1e6)
_LANES = np.uint64(0x00FF00FF00FF00FF)
# Indices are unsigned, which spares each access the test for a negative one.
_u, _u32, _f = np.uint64, np.uint32, np.float32


class Place(NamedTuple):
    """Where a decoded picture lies in the image that a view looks at.

    Attributes:
        shrunk: how many of the image's pixels go to one of the picture's, along either axis.
        left, top: the picture's corner once it is turned, in the image's pixels.
        turn: whether to reverse the picture's rows, whether its columns, and whether the two then change places.
    """

    shrunk: int
    left: int
    top: int
    turn: tuple[bool, bool, bool]


WHOLE = Place(1, 0, 0, (False, False, False))


def views(rays: np.ndarray, lens: np.ndarray | None = None, intrinsics: np.ndarray | None = None) -> np.ndarray:
    """Returns `[B, VIEW]`. Without intrinsics, `rays` `[B, 3, 3]` lead straight to the source's pixels."""
    packed = np.zeros((len(rays), VIEW))
    packed[:, :9], packed[:, 9:14] = rays.reshape(-1, 9), 0 if lens is None else lens
    packed[:, 14:] = (1, 0, 0, 0, 1, 0) if intrinsics is None else intrinsics[:, :2].reshape(-1, 6)
    return packed


@jit
def _lens_limit(view: np.ndarray) -> float:
    """Returns the squared radius at which the lens's polynomial turns back. Past it, the picture would repeat."""
    square = 0.01
    while square < 100 and 1 + square * (3 * view[9] + square * (5 * view[10] + square * 7 * view[13])) > 0:
        square *= 1.05
    return square if square < 100 else np.inf


@jit
def _locate(
    view: np.ndarray, widest: float, line: tuple[float, float, float, float], xs: np.ndarray, ys: np.ndarray
) -> None:
    """Finds the sources of the output pixels (u + i du, v + i dv). What the camera cannot see goes far outside."""
    u, v, du, dv = line
    x0, y0, z0 = (
        _f(view[0] * u + view[1] * v + view[2]),
        _f(view[3] * u + view[4] * v + view[5]),
        _f(view[6] * u + view[7] * v + view[8]),
    )
    dx, dy, dz = _f(view[0] * du + view[1] * dv), _f(view[3] * du + view[4] * dv), _f(view[6] * du + view[7] * dv)
    k1, k2, p1, p2, k3 = _f(view[9]), _f(view[10]), _f(view[11]), _f(view[12]), _f(view[13])
    m0, m1, m2, m3, m4, m5 = _f(view[14]), _f(view[15]), _f(view[16]), _f(view[17]), _f(view[18]), _f(view[19])
    limit = _f(widest)
    for i in range(len(xs)):
        step = _f(np.int32(i))
        z = z0 + step * dz
        inverse = _f(1) / z
        a, b = (x0 + step * dx) * inverse, (y0 + step * dy) * inverse
        seen = (z > 0) & (a * a + b * b < limit)
        a, b = distort(a, b, k1, k2, p1, p2, k3)  # type: ignore[arg-type, assignment]
        xs[i], ys[i] = m0 * a + m1 * b + m2 if seen else _FAR, m3 * a + m4 * b + m5 if seen else _FAR


@jit_with_gil
def footprint(
    view: np.ndarray, size: tuple[int, int], margin: int, cell: tuple[int, int], grid: tuple[int, int]
) -> tuple[np.ndarray, tuple[int, int, int, int], float]:
    """Finds the cells of a grid over the source that an output needs. Outer cells also stand for all beyond them.

    Args:
        size: the output's height and width.
        margin: the pixels to add on every side.
        cell, grid: a cell's width and height in pixels, and the grid's in cells.

    Returns:
        int64 `[R, 2]`, the first cell and the end in each row; the left, top, right and bottom of them all; and the
        output's finest step, in the source's pixels.
    """
    (height, width), (across, down), widest, finest = size, grid, _lens_limit(view), np.inf
    spans, left, top, right, bottom = np.empty((down, 2), np.int64), across, down, 0, 0
    for row in range(down):
        spans[row, 0], spans[row, 1] = across, 0
    # The map is continuous and one to one, so its bounds are on the border. Its finest step may be in the middle.
    for at in (0.0, 0.5, 1.0):
        for line, count in (((0.0, at * (height - 1), 1.0, 0.0), width), ((at * (width - 1), 0.0, 0.0, 1.0), height)):
            xs, ys = np.empty(count, np.float32), np.empty(count, np.float32)
            _locate(view, widest, line, xs, ys)
            for i in range(1, count):
                x0, x1, y0, y1 = xs[i - 1], xs[i], ys[i - 1], ys[i]
                if y0 > _FAR and y1 > _FAR:
                    finest = min(finest, (x1 - x0) ** 2 + (y1 - y0) ** 2)
                    first, end = _covered(x0, x1, margin, cell[0], across)
                    upper, lower = _covered(y0, y1, margin, cell[1], down)
                else:
                    finest, first, end, upper, lower = 0.0, 0, across, 0, down
                left, top, right, bottom = min(left, first), min(top, upper), max(right, end), max(bottom, lower)
                for row in range(upper, lower):
                    spans[row, 0], spans[row, 1] = min(spans[row, 0], first), max(spans[row, 1], end)
    return spans, (left, top, right, bottom), np.sqrt(finest)


@inlined
def _covered(a: float, b: float, margin: int, cell: int, count: int) -> tuple[int, int]:
    """Returns the first cell and the end along one axis. The comparisons keep NaN inside the grid too."""
    low, high, last = (min(a, b) - margin) * (1 / cell), (max(a, b) + margin) * (1 / cell), count - 1.0
    return int(min(low, last) if low > 0 else 0), int(max(high, 0.0) if high < last else last) + 1


@inlined
def _spread(pixel: np.uint32) -> np.uint64:
    """Gives each channel 16 bits, so that one multiplication weighs all four."""
    return (_u(pixel) | _u(pixel) << _u(24)) & _LANES


@inlined
def _packed(lanes: np.uint64) -> np.uint32:
    return np.uint32(lanes | lanes >> _u(24))


@inlined
def _between(a: np.uint64, b: np.uint64, share: np.uint64) -> np.uint64:
    """`share` is b's, in 256ths."""
    return (a * (_u(256) - share) + b * share + _u(0x0080008000800080)) >> _u(8) & _LANES


@inlined
def _pixel(source: np.ndarray, y: int, x: int) -> np.uint32:
    inside = _u(y) < _u(source.shape[0]) and _u(x) < _u(source.shape[1])
    return source[_u(y), _u(x)] if inside else np.uint32(0)


@jit
def warp(source: np.ndarray, place: Place, view: np.ndarray, linear: bool, out: np.ndarray) -> None:
    """Fills `out` in one resampling. Outside the source it is black and transparent.

    A turn changes only which pixels are fetched, so the result is that of the turned picture, to the bit.
    """
    (height, width), (shrunk, left, top, (rows_reversed, columns_reversed, swap)) = source.shape, place
    count, widest = out.shape[1], _lens_limit(view)
    xs, ys = np.empty(count, np.float32), np.empty(count, np.float32)
    columns, rows = np.empty(count, np.int32), np.empty(count, np.int32)
    across, down = np.empty(count, np.int32), np.empty(count, np.int32)
    upper, lower = np.empty(count, np.uint64), np.empty(count, np.uint64)
    upper_pixels, lower_pixels = upper.view(np.uint32), lower.view(np.uint32)
    starts, middle = np.empty(count, np.int32), 0
    # Blends round, so their order is that of the turned picture.
    first, second = (down, across) if swap else (across, down)
    for v in range(len(out)):
        _locate(view, widest, (0.0, float(v), 1.0, 0.0), xs, ys)
        _cells(ys if swap else xs, shrunk, top if swap else left, width, columns_reversed, linear, columns, across)
        _cells(xs if swap else ys, shrunk, left if swap else top, height, rows_reversed, linear, rows, down)
        line = out[v]
        if not linear:
            for i in range(count):
                line[i] = _pixel(source, rows[i], columns[i])
            continue
        before, middle = middle, rows[count // 2] * width + columns[count // 2]
        _fetch(source, rows, columns, _ROWS_AHEAD * (middle - before), starts, upper, lower)
        _interpolate(upper_pixels, lower_pixels, swap, first, second, line)


@inlined
def _fetch(
    source: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    ahead: int,
    starts: np.ndarray,
    upper: np.ndarray,
    lower: np.ndarray,
) -> None:
    """Puts each pixel and its right neighbour into a word of `upper`, and the two below into one of `lower`.

    Args:
        ahead: how much further on in `source` a later line will read. Waiting for memory would double the warp's time.
        starts: int32 scratch space.
    """
    (height, width), all_inside = source.shape, True
    for i in range(len(starts)):
        inside = (_u32(columns[i]) < _u32(width - 1)) & (_u32(rows[i]) < _u32(height - 1))
        starts[i] = multiply_add(rows[i], np.int32(width), columns[i]) if inside else -1
        all_inside &= bool(inside)
    for i in range(len(starts)):
        at = starts[i]
        if at >= 0:
            prefetch(source, at + ahead)
            upper[i], lower[i] = _word(*load_pair(source, at)), _word(*load_pair(source, at + width))
    for i in range(0 if all_inside else len(starts)):
        if starts[i] < 0:
            column, row = columns[i], rows[i]
            upper[i] = _word(_pixel(source, row, column), _pixel(source, row, column + 1))
            lower[i] = _word(_pixel(source, row + 1, column), _pixel(source, row + 1, column + 1))


@inlined
def _interpolate(
    upper: np.ndarray, lower: np.ndarray, swap: bool, first: np.ndarray, second: np.ndarray, line: np.ndarray
) -> None:
    """Blends across by the shares `first`, and then down by `second`. With `swap` it goes down first."""
    for i in range(len(line)):
        a, b, c, d = upper[_u(2 * i)], upper[_u(2 * i + 1)], lower[_u(2 * i)], lower[_u(2 * i + 1)]
        b, c = (c, b) if swap else (b, c)
        even = _blend(_blend(a, b, first[i]), _blend(c, d, first[i]), second[i])
        odd = _blend(_blend(a >> 8, b >> 8, first[i]), _blend(c >> 8, d >> 8, first[i]), second[i])
        line[i] = even | odd << 8


@inlined
def _cells(
    positions: np.ndarray,
    shrunk: int,
    start: int,
    size: int,
    reverse: bool,
    linear: bool,
    indices: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Finds along one axis of a picture the first pixel to fetch for each position, and the next one's 256ths."""
    # In 256ths of a pixel, and 2 pixels on, so that truncation rounds down.
    scale = _f(256 / shrunk)
    offset = _f(256 * ((0.5 - start % shrunk) / shrunk - 0.5 + 2) + (0.5 if linear else 128))
    first, end = start // shrunk + 2, _f(256 * (start // shrunk + size + 3))
    for i in range(len(positions)):
        position = positions[i] * scale + offset
        position = position if position > 0 else _f(0)
        fixed = np.int32(position if position < end else end)
        index, share = (fixed >> 8) - first, fixed & 255
        indices[i], shares[i] = (size - 1 - linear - index, 256 - share) if reverse else (index, share)


@inlined
def _word(low: np.uint32, high: np.uint32) -> np.uint64:
    return _u(low) | _u(high) << _u(32)


@inlined
def _blend(a: np.uint32, b: np.uint32, share: np.int32) -> np.uint32:
    """Takes the first and the third channel. `share` is b's, in 256ths. In 32 bits, a vector holds more of them."""
    a, b = _u32(a & 0x00FF00FF), _u32(b & 0x00FF00FF)
    return _u32(multiply_add(_u32(b - a), _u32(share), _u32((a << 8) + 0x00800080)) >> 8 & 0x00FF00FF)


@jit
def average(large: np.ndarray, out: np.ndarray) -> None:
    """Fills `out` with the means of square blocks of up to 16 by 16."""
    factor = min(len(large) // len(out), large.shape[1] // out.shape[1])
    sums = np.empty(out.shape[1], np.uint64)
    channels, count = sums.view(np.uint16), factor * factor
    for v in range(len(out)):
        sums[:] = 0
        for line in large[v * factor : (v + 1) * factor]:
            for part in range(factor):
                for i in range(len(sums)):
                    sums[i] += _spread(line[_u(i * factor + part)])
        for i in range(len(channels)):
            channels[i] = np.uint16((_f(channels[i]) + _f(count / 2)) / _f(count))
        for i in range(len(sums)):
            out[v, i] = _packed(sums[i])


@jit
def paste(canvas: np.ndarray, cutout: np.ndarray, u: float, v: float, scale: float) -> None:
    """Lays a picture with premultiplied alpha over `canvas`, scaled and centred at (u, v)."""
    height, width = cutout.shape
    left, top = max(int(u - scale * (width + 1) / 2), 0), max(int(v - scale * (height + 1) / 2), 0)
    right, bottom = (
        min(int(u + scale * (width + 1) / 2) + 1, canvas.shape[1]),
        min(int(v + scale * (height + 1) / 2) + 1, len(canvas)),
    )
    if right <= left or bottom <= top:
        return
    view, patch = np.zeros(VIEW), np.empty((bottom - top, right - left), np.uint32)
    view[0] = view[4] = 1 / scale
    view[2], view[5] = (left - u) / scale + (width - 1) / 2, (top - v) / scale + (height - 1) / 2
    view[8] = view[14] = view[18] = 1
    warp(cutout, WHOLE, view, np.bool_(True), patch)  # type: ignore[arg-type]
    for row in range(len(patch)):
        line, over = canvas[top + row, left:right], patch[row]
        for i in range(len(line)):
            lanes = _between(_spread(line[i]), _u(0), _opacity(over[i])) + _spread(over[i])
            # Rounding can carry a channel to 256.
            line[i] = _packed((lanes - (lanes >> _u(8) & _LANES)) & _LANES)


@jit
def put_behind(canvas: np.ndarray, mask: np.ndarray, background: np.ndarray) -> None:
    """Keeps `canvas` where `mask`'s alpha is set, and shows `background` elsewhere. All have one shape."""
    if mask.shape != canvas.shape or background.shape != canvas.shape:
        raise IndexError("The pictures differ in size.")
    for v in range(len(canvas)):
        for i in range(canvas.shape[1]):
            canvas[v, i] = _packed(_between(_spread(background[v, i]), _spread(canvas[v, i]), _opacity(mask[v, i])))


@inlined
def _opacity(pixel: np.uint32) -> np.uint64:
    """Returns alpha in 256ths."""
    return (_u(pixel) >> _u(24)) + (_u(pixel) >> _u(31))
