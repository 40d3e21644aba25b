"""Fills windows of 2D keypoints, and their 3D targets.

The kernels share these arguments:

    flipped: bool, which rows are mirrored.
    columns: int64 `[2, K]`: the stored joint behind each of the batch's, or -1, without and with a flip.
    places: int64 `[R]`, the rows of the batch to fill.
    out, mask: the batch's keypoints, float32 `[B, T, K, 2]`, and bool `[B, T, K]`, which of them are known.
"""

import numpy as np

from tfpipe._jit import inlined, jit
from tfpipe.kernels.buffers import read_only
from tfpipe.kernels.pose.cameras import distort
from tfpipe.kernels.simd import LINE_BYTES, copy, fence, prefetch, rarely, stream_line, stream_word

# A point's two float32 move as one word, in which this is the sign of x.
_SIGN_OF_X = np.array([-0.0, 0.0], np.float32).view(np.uint64)[0]
_LINE = LINE_BYTES // 8
_index = np.uint64


def gather(
    points: np.ndarray,
    known: np.ndarray | None,
    windows: np.ndarray,
    spacing: int,
    flipped: np.ndarray,
    mirror: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Copies windows of float32 `[N, K, 2]`. A flip negates x, and puts the joints in the order `mirror`.

    Args:
        known: bool `[2, N, K]`, the mask without and with a flip, or None if all points are known.
        windows: int64 `[R, 3]`: a window's first frame, and the first frame and the end that it is clamped to.
    """
    _check(places, out, mask, len(mirror), len(windows), len(flipped))
    if points.shape[1:] != out.shape[2:] or not (known is None or known.shape == (2, *points.shape[:2])):
        raise IndexError("The stored points do not fit the batch.")
    orders = np.arange(len(mirror), dtype=np.uint64)[np.stack([np.arange(len(mirror)), mirror])]
    words, flags = points.view(np.uint64).ravel(), np.zeros(0, np.bool_) if known is None else known.ravel()
    outputs = out.view(np.uint64).reshape(mask.shape), mask.view(np.uint8)
    _gather(read_only(words), read_only(flags.view(np.uint8)), windows, spacing, flipped, orders, places, *outputs)


@jit
def _gather(
    points: np.ndarray,
    known: np.ndarray,
    windows: np.ndarray,
    spacing: int,
    flipped: np.ndarray,
    orders: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Memory is the limit, so each word goes straight past the cache, while the next window is fetched."""
    _, width, size = out.shape
    ones = np.empty(width * size, np.uint8)
    for i in range(len(ones)):
        ones[i] = 1
    for row in range(len(places)):
        start, first, end, side = windows[row, 0], windows[row, 1], windows[row, 2], np.int64(flipped[row])
        if not 0 <= first < end <= len(points) // size:
            raise IndexError("A window lies outside its store.")
        following, at = windows[min(row + 1, len(places) - 1), 0], places[row] * width * size
        order, sign = orders[side], _SIGN_OF_X * np.uint64(side)
        for step in range(width):
            frame = min(max(start + step * spacing, first), end - 1) * size
            for word in range(0, size, _LINE):
                prefetch(points, (following + step * spacing) * size + word)
            for joint in range(size):
                stream_word(out, at + step * size + joint, points[_index(frame) + order[joint]] ^ sign)
        if not len(known):
            _stream_bytes(mask, at, ones, 0, width * size)
        elif spacing == 1 and first <= start <= end - width:
            _stream_bytes(mask, at, known, side * len(points) + start * size, width * size)
        else:
            for step in range(width):
                frame = min(max(start + step * spacing, first), end - 1) * size
                copy(mask, at + step * size, known, side * len(points) + frame, size)
    fence()


@inlined
def _stream_bytes(out: np.ndarray, at: int, values: np.ndarray, start: int, count: int) -> None:
    """Like `copy`, with the whole cache lines going past the cache."""
    head = min(-(int(np.int64(out.ctypes.data)) + at) % LINE_BYTES, count)
    tail = count - (count - head) % LINE_BYTES
    copy(out, at, values, start, head)
    for offset in range(head, tail, LINE_BYTES):
        stream_line(out, at + offset, values, start + offset)
    copy(out, at + tail, values, start + tail, count - tail)


def extents(values: np.ndarray, offsets: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each column's least and greatest value in each window, as float32 `[R, size]`. NaN is left out.

    Args:
        values, offsets: frames of `size` float32, and int64 `[R, T]`, where each window's frames begin.
    """
    _check_frames(values, offsets, size)
    lows, highs = (np.full((len(offsets), size), each, np.float32) for each in (np.inf, -np.inf))
    _extents(read_only(values), offsets, lows, highs)
    return lows, highs


@jit
def _extents(values: np.ndarray, offsets: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> None:
    size = lows.shape[1]
    for row in range(len(offsets)):
        low, high = lows[row], highs[row]
        for step in range(offsets.shape[1]):
            _fetch_next(values, offsets, row, step, size)
            frame = _index(offsets[row, step])
            for i in range(size):
                low[i] = np.fmin(low[i], values[frame + _index(i)])
            for i in range(size):
                high[i] = np.fmax(high[i], values[frame + _index(i)])


@inlined
def _fetch_next(values: np.ndarray, offsets: np.ndarray, row: int, step: int, size: int) -> None:
    """Asks for this step of the next window, whose place the processor cannot guess."""
    for value in range(0, size, LINE_BYTES // 4):
        prefetch(values, offsets[min(row + 1, len(offsets) - 1), step] + value)


def project(
    values: np.ndarray,
    offsets: np.ndarray,
    size: int,
    cameras: np.ndarray,
    flipped: np.ndarray,
    columns: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Projects windows of 3D points, which are given as in `extents`. A point that is not in front is unknown.

    Args:
        cameras: `[R, 23]`: each window's position, rotation and lens, and the top two rows of its intrinsics.
    """
    _check(places, out, mask, columns.shape[1], len(offsets), len(cameras), len(flipped))
    _check_frames(values, offsets, size)
    if offsets.shape[1] != out.shape[1] or cameras.shape[1] != 23 or 3 * columns.max() + 3 > size:
        raise IndexError("The windows or their cameras do not fit the batch.")
    cameras, outputs = cameras.astype(np.float32, order="C"), (out.reshape(len(out), -1), mask.reshape(len(out), -1))
    _project(read_only(values), offsets, size, cameras, flipped, columns, places, *outputs)


@jit
def _project(
    values: np.ndarray,
    offsets: np.ndarray,
    stored: int,
    cameras: np.ndarray,
    flipped: np.ndarray,
    columns: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
    mask: np.ndarray,
) -> None:
    """A window's points are first put in columns of x, y and z, so that the arithmetic runs on vectors."""
    width, size = offsets.shape[1], columns.shape[1]
    count, zero, unknown = width * size, np.float32(0), np.float32(np.nan)
    xs, ys, zs = np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count, np.float32)
    for row in range(len(places)):
        side, c, points, known = np.int64(flipped[row]), cameras[row], out[places[row]], mask[places[row]]
        order = columns[side]
        for step in range(width):
            _fetch_next(values, offsets, row, step, stored)
            frame = offsets[row, step]
            for joint in range(size):
                at, i = frame + 3 * order[joint], _index(step * size + joint)
                if rarely(at < frame):
                    xs[i] = unknown
                else:
                    xs[i], ys[i], zs[i] = values[_index(at)], values[_index(at + 1)], values[_index(at + 2)]
        sign = np.float32(1 - 2 * side)
        px, py, pz, ax, ay, az, bx, by, bz = c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7], c[8]
        cx, cy, cz, k1, k2, p1, p2, k3 = c[9], c[10], c[11], c[12], c[13], c[14], c[15], c[16]
        ua, ub, uc, va, vb, vc = sign * c[17], sign * c[18], sign * c[19], c[20], c[21], c[22]
        for k in range(count):
            x, y, z = xs[k] - px, ys[k] - py, zs[k] - pz
            depth = cx * x + cy * y + cz * z
            a, b = (ax * x + ay * y + az * z) / depth, (bx * x + by * y + bz * z) / depth
            a, b = distort(a, b, k1, k2, p1, p2, k3)
            u, v = ua * a + ub * b + uc, va * a + vb * b + vc
            is_known = (depth > zero) & (abs(u + v) < np.float32(np.inf))
            points[_index(2 * k)] = u if is_known else zero
            points[_index(2 * k + 1)] = v if is_known else zero
            known[k] = is_known


def _check(places: np.ndarray, out: np.ndarray, mask: np.ndarray, joints: int, *rows: int) -> None:
    fits = out.shape == (*mask.shape[:2], joints, 2) == (*mask.shape, 2) and set(rows) == {len(places)}
    if not (
        fits and out.flags.c_contiguous and mask.flags.c_contiguous and places.min() >= 0 and places.max() < len(out)
    ):
        raise IndexError("The windows do not fit the batch.")


def _check_frames(values: np.ndarray, offsets: np.ndarray, size: int) -> None:
    if offsets.min() < 0 or offsets.max() + size > len(values):
        raise IndexError("A frame lies outside its store.")


def relative(
    world: np.ndarray, root: np.ndarray, rotations: np.ndarray, flipped: np.ndarray, columns: np.ndarray, unit: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turns poses to their cameras' axes, subtracts their roots, and divides them by `unit`.

    Args:
        world: `[N, J, 3]`, with NaN where unknown.
        root: the joints whose mean is the root.
        rotations: `[N, 3, 3]`, from the world to the cameras.

    Returns:
        float32 `[N, K, 3]` with 0 where unknown; bool `[N, K]`; and the roots in the world, float64 `[N, 3]`.
    """
    joints, shape = [*root.tolist(), *columns.ravel().tolist()], (len(world), columns.shape[1])
    if not len(world) == len(rotations) == len(flipped) or max(joints) >= world.shape[1]:
        raise IndexError("The poses do not fit their cameras or their joints.")
    results = np.empty((*shape, 3), np.float32), np.empty(shape, np.bool_), np.empty((len(world), 3))
    world, rotations = np.ascontiguousarray(world, np.float64), np.ascontiguousarray(rotations)
    _relative(world, root, rotations, flipped, columns, unit, *results)
    return results


@jit
def _relative(
    world: np.ndarray,
    root: np.ndarray,
    rotations: np.ndarray,
    flipped: np.ndarray,
    columns: np.ndarray,
    unit: float,
    out: np.ndarray,
    mask: np.ndarray,
    roots: np.ndarray,
) -> None:
    for row in range(len(world)):
        side = np.int64(flipped[row])
        for axis in range(3):
            total = 0.0
            for i in range(len(root)):
                total += world[row, root[i], axis]
            roots[row, axis] = total / len(root)
        for joint in range(columns.shape[1]):
            own = columns[side, joint]
            x, y = world[row, own, 0] - roots[row, 0], world[row, own, 1] - roots[row, 1]
            z = world[row, own, 2] - roots[row, 2]
            mask[row, joint] = is_known = own >= 0 and abs(x + y + z) < np.inf
            for axis in range(3):
                value = rotations[row, axis, 0] * x + rotations[row, axis, 1] * y + rotations[row, axis, 2] * z
                out[row, joint, axis] = value * ((-1 if side and axis == 0 else 1) / unit) if is_known else 0
