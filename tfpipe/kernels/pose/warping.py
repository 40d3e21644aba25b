"""Resamples and blends pictures. A picture is uint32 `[H, W]`, with red in the lowest byte and alpha in the highest.

A `view` is float64 `[VIEW]`, and says where each output pixel lies in the source: a 3x3 matrix from (u, v, 1) to a ray,
the five distortion coefficients, and the first two rows of the source's intrinsics.
"""

import numpy as np

from tfpipe._jit import inlined, jit
from tfpipe.kernels.pose.cameras import distort

VIEW = 20
WHOLE = 1, 0, 0
_FAR = np.float32(-1e6)
_LANES = np.uint64(0x00FF00FF00FF00FF)
# Indices are unsigned, which spares each access the test for a negative one.
_u, _f = np.uint64, np.float32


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


@jit
def source_bounds(view: np.ndarray, size: tuple[int, int]) -> tuple[tuple[float, float, float, float], float]:
    """Returns the left, top, right and bottom that an output of `size` needs, and its finest step in source pixels."""
    (height, width), widest = size, _lens_limit(view)
    left, top, right, bottom, finest = np.inf, np.inf, -np.inf, -np.inf, np.inf
    # The map is continuous and one to one, so its bounds are on the border. Its finest step may be in the middle.
    for at in (0.0, 0.5, 1.0):
        for line, count in (((0.0, at * (height - 1), 1.0, 0.0), width), ((at * (width - 1), 0.0, 0.0, 1.0), height)):
            xs, ys = np.empty(count, np.float32), np.empty(count, np.float32)
            _locate(view, widest, line, xs, ys)
            if not ys.min() > _FAR:
                return (-np.inf, -np.inf, np.inf, np.inf), 0.0
            left, top, right, bottom = (
                min(left, xs.min()),
                min(top, ys.min()),
                max(right, xs.max()),
                max(bottom, ys.max()),
            )
            for i in range(1, count):
                finest = min(finest, (xs[i] - xs[i - 1]) ** 2 + (ys[i] - ys[i - 1]) ** 2)
    return (left, top, right, bottom), np.sqrt(finest)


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
def warp(source: np.ndarray, place: tuple[int, int, int], view: np.ndarray, linear: bool, out: np.ndarray) -> None:
    """Fills `out` in one resampling. Outside the source it is black and transparent.

    Args:
        place: how many of the view's pixels go to one of `source`, and where that starts, in its own pixels.
    """
    (height, width), (shrunk, left, top), count = source.shape, place, out.shape[1]
    xs, ys, widest = np.empty(count, np.float32), np.empty(count, np.float32), _lens_limit(view)
    columns, rows = np.empty(count, np.int32), np.empty(count, np.int32)
    corners, across, down = np.empty((6, count), np.uint32), np.empty(count, np.uint32), np.empty(count, np.uint32)
    # In 256ths of a pixel, and 2 pixels on, so that truncation rounds down.
    scale, offset = _f(256 / shrunk), _f(256 * (0.5 / shrunk - 0.5 + 2) + (0.5 if linear else 128))
    right, bottom = _f(256 * (left + width + 3)), _f(256 * (top + height + 3))
    for v in range(len(out)):
        _locate(view, widest, (0.0, float(v), 1.0, 0.0), xs, ys)
        for i in range(count):
            x, y = xs[i] * scale + offset, ys[i] * scale + offset
            x, y = x if x > 0 else _f(0), y if y > 0 else _f(0)
            column, row = np.int32(x if x < right else right), np.int32(y if y < bottom else bottom)
            columns[i], rows[i] = (column >> 8) - 2 - left, (row >> 8) - 2 - top
            # One weight for each channel.
            across[i], down[i] = (column & 255) * 0x01010101, (row & 255) * 0x01010101
        line = out[v]
        if not linear:
            for i in range(count):
                line[i] = _pixel(source, rows[i], columns[i])
            continue
        for i in range(count):
            column, row = columns[i], rows[i]
            if _u(column) < _u(width - 1) and _u(row) < _u(height - 1):
                corners[0, i], corners[1, i] = source[_u(row), _u(column)], source[_u(row), _u(column + 1)]
                corners[2, i], corners[3, i] = source[_u(row + 1), _u(column)], source[_u(row + 1), _u(column + 1)]
            else:
                for corner in range(4):
                    corners[corner, i] = _pixel(source, row + corner // 2, column + corner % 2)
        _blend(corners[0], corners[1], across, corners[4])
        _blend(corners[2], corners[3], across, corners[5])
        _blend(corners[4], corners[5], down, line)


@jit
def _blend(first: np.ndarray, second: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    """Channel by channel, with `second`'s shares in 256ths. Apart from the gathering, this runs on many at once."""
    a, b, share, result = first.view(np.uint8), second.view(np.uint8), shares.view(np.uint8), out.view(np.uint8)
    for i in range(len(result)):
        result[i] = np.uint16(a[i] * (256 - share[i]) + b[i] * share[i] + 128) >> 8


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
    warp(cutout, WHOLE, view, True, patch)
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
