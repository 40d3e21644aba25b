"""Fills windows of 2D keypoints, and their 3D targets.

The kernels share these arguments:

    places: int64 `[R]`, the rows of the batch to fill.
    flipped: bool, which rows are mirrored.
    columns: int64 `[2, K]`: the stored joint behind each of the batch's, or -1, without and with a flip.
"""

import numpy as np

from tfpipe._jit import inlined, jit
from tfpipe.kernels.buffers import read_only
from tfpipe.kernels.simd import LINE_BYTES, copy, fence, line_cells, prefetch, stream_line

# A point's two float32 move as one word, in which this is the sign of x.
_SIGN_OF_X = np.array([-0.0, 0.0], np.float32).view(np.uint64)[0]
_index = np.uint64


def gather_points(
    points: np.ndarray,
    windows: np.ndarray,
    spacing: int,
    flipped: np.ndarray,
    mirror: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """Copies windows of float32 `[N, K, 2]` into `[B, T, K, 2]`. A flip negates x and reorders the joints.

    Args:
        windows: int64 `[R, 3]`: a window's first frame, and the first frame and the end that it is clamped to.
    """
    words, out = (each.view(np.uint64)[..., 0] for each in (points, out))
    _gather(read_only(words), windows, spacing, flipped, mirror.astype(np.uint64), _SIGN_OF_X, places, out)


def gather_masks(masks: np.ndarray, windows: np.ndarray, spacing: int, places: np.ndarray, out: np.ndarray) -> None:
    """Like `gather_points`, for bool `[N, K]` and without flips."""
    none, order = np.zeros(len(places), np.bool_), np.arange(masks.shape[1], dtype=np.uint64)
    _gather(read_only(masks.view(np.uint8)), windows, spacing, none, order, np.uint8(0), places, out.view(np.uint8))


@jit
def _gather(
    values: np.ndarray,
    windows: np.ndarray,
    spacing: int,
    flipped: np.ndarray,
    mirror: np.ndarray,
    sign: np.unsignedinteger,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    rows, width, size = out.shape
    if values.shape[1] != size or len(mirror) != size or mirror.max() >= size:
        raise IndexError("The joints do not fit the batch.")
    for row in range(len(places)):
        if not (0 <= windows[row, 1] < windows[row, 2] <= len(values) and 0 <= places[row] < rows):
            raise IndexError("A window lies outside its store.")
    source, target, scratch = values.reshape(-1), out.reshape(-1), np.empty(width * size, out.dtype)
    for row in range(len(places)):
        start, first, end = windows[row, 0], windows[row, 1], windows[row, 2]
        following = windows[min(row + 1, len(places) - 1), 0] * size
        if not flipped[row] and spacing == 1 and first <= start <= end - width:
            _stream(target, places[row] * width * size, source, start * size, width * size, source, following)
            continue
        for step in range(width):
            frame = min(max(start + step * spacing, first), end - 1) * size
            if flipped[row]:
                for joint in range(size):
                    scratch[_index(step * size + joint)] = source[_index(frame) + mirror[joint]] ^ sign
            else:
                copy(scratch, step * size, source, frame, size)
        _stream(target, places[row] * width * size, scratch, 0, width * size, source, following)
    fence()


@inlined
def _stream(
    out: np.ndarray, at: int, values: np.ndarray, start: int, count: int, later: np.ndarray, ahead: int
) -> None:
    """Copies past the cache, which a batch would only flush. Meanwhile it fetches as much from `later[ahead]` on."""
    line = line_cells(out)
    head = min(np.int64(-(out.ctypes.data + at * out.itemsize) % LINE_BYTES) // out.itemsize, count)
    tail = count - (count - head) % line
    copy(out, at, values, start, head)
    for offset in range(head, tail, line):
        prefetch(later, ahead + offset)
        stream_line(out, at + offset, values, start + offset)
    copy(out, at + tail, values, start + tail, count - tail)


@jit
def extents(values: np.ndarray, offsets: np.ndarray, size: int) -> np.ndarray:
    """Returns float32 `[R, 2, size]`: each column's least and greatest value in a window, leaving out NaN.

    Args:
        values, offsets: frames of `size` float32, and int64 `[R, T]`, where each window's begin.
    """
    _check_frames(values, offsets, size)
    found = np.empty((len(offsets), 2, size), np.float32)
    for row in range(len(offsets)):
        low, high = found[row, 0], found[row, 1]
        low[:], high[:] = np.inf, -np.inf
        for offset in offsets[row]:
            frame = values[offset : offset + size]
            for i in range(size):
                low[i] = frame[i] if frame[i] < low[i] else low[i]
                high[i] = frame[i] if frame[i] > high[i] else high[i]
    return found


@jit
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
    """Fills `[B, T, K, 2]` and `[B, T, K]` with windows of 3D points, given as in `extents`.

    Args:
        cameras: float32 `[R, 4, 3]`: a position, and the matrix that takes a point from there to (u z, v z, z).
    """
    _check_frames(values, offsets, size)
    if out.shape[1:] != (offsets.shape[1], columns.shape[1], 2) or mask.shape != out.shape[:3]:
        raise IndexError("The windows do not fit the batch.")
    if 3 * columns.max() >= size or places.min() < 0 or places.max() >= len(out):
        raise IndexError("A joint or a row does not exist.")
    zero, sign = np.float32(0), np.array([1, -1], np.float32)
    for row in range(len(places)):
        side, points, known = int(flipped[row]), out[places[row]], mask[places[row]]
        (px, py, pz), (ax, ay, az), (bx, by, bz), (cx, cy, cz) = cameras[row]
        ax, ay, az = ax * sign[side], ay * sign[side], az * sign[side]
        for step in range(offsets.shape[1]):
            for joint in range(columns.shape[1]):
                at = offsets[row, step] + 3 * max(columns[side, joint], 0)
                x, y, z = values[_index(at)] - px, values[_index(at + 1)] - py, values[_index(at + 2)] - pz
                depth = cx * x + cy * y + cz * z
                u, v = (ax * x + ay * y + az * z) / depth, (bx * x + by * y + bz * z) / depth
                is_known = (columns[side, joint] >= 0) & np.isfinite(u + v)
                points[step, joint, 0], points[step, joint, 1] = (u, v) if is_known else (zero, zero)
                known[step, joint] = is_known


@jit
def _check_frames(values: np.ndarray, offsets: np.ndarray, size: int) -> None:
    if offsets.min() < 0 or offsets.max() + size > len(values):
        raise IndexError("A frame lies outside its store.")


@jit
def relative(
    world: np.ndarray,
    roots: np.ndarray,
    rotations: np.ndarray,
    flipped: np.ndarray,
    columns: np.ndarray,
    unit: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns float32 `[N, K, 3]` along the cameras' axes, about the roots and divided by `unit`, and bool `[N, K]`.

    Args:
        world, roots: float64 `[N, J, 3]` and `[N, 3]`, with NaN where unknown. Unknown joints become 0.
        rotations: `[N, 3, 3]`, from the world to the cameras.
    """
    if not len(world) == len(roots) == len(rotations) == len(flipped) or columns.max() >= world.shape[1]:
        raise IndexError("The poses do not fit their cameras or their joints.")
    out = np.zeros((len(world), columns.shape[1], 3), np.float32)
    mask = np.zeros((len(world), columns.shape[1]), np.bool_)
    for row in range(len(world)):
        turn, side = rotations[row], int(flipped[row])
        for joint in range(columns.shape[1]):
            own = columns[side, joint]
            x, y = world[row, own, 0] - roots[row, 0], world[row, own, 1] - roots[row, 1]
            z = world[row, own, 2] - roots[row, 2]
            if own >= 0 and np.isfinite(x + y + z):
                mask[row, joint] = True
                for axis in range(3):
                    scale = -unit if side and axis == 0 else unit
                    out[row, joint, axis] = (turn[axis, 0] * x + turn[axis, 1] * y + turn[axis, 2] * z) / scale
    return out, mask
