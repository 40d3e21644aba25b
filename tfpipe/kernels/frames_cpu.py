"""The Numba framing kernel: one call a batch, without the GIL.

Events are counted in one frame of bytes, which stays in the first-level cache (32 KiB at 128x128), and
that frame is then streamed to the output. So each output byte is written once and never read. A byte that
wraps is noted, and its 256 are added afterwards.
"""

import numpy as np

from tfpipe._jit import jit
from tfpipe.kernels.framing import EventBatch, Layout, frame_edges
from tfpipe.kernels.simd import LINE_BYTES, drain_line, fence, prefetch

_BLOCK = 1024
_PREFETCH_AHEAD = 2 * _BLOCK


def count_events(batch: EventBatch, rule: tuple[int, int], layout: Layout, limit: int, out: np.ndarray) -> bool:
    """Overwrites `out`, `[B, T, cells]`, with counts up to `limit`. False if an event is off the sensor."""
    # Plain tuples, because Numba types named ones in Python on every call.
    return _count_batch(*batch, rule, tuple(layout), limit, out)


@jit
def _count_batch(
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    rule: tuple[int, int],
    layout: tuple[int, ...],
    limit: int,
    out: np.ndarray,
) -> bool:
    rows, frames, size = out.shape
    edges = frame_edges(t, starts, counts, rule, frames)
    tally = np.zeros(size, np.uint8)
    cells = np.empty(_BLOCK, np.uint32)
    wrapped = np.empty(counts.max() // 256 + 1, np.uint32)
    for row in range(rows):
        xs, ys, ps = x[starts[row, 1] :], y[starts[row, 2] :], p[starts[row, 3] :]
        for frame in range(frames):
            wraps, end = 0, edges[row, frame + 1]
            for low in range(edges[row, frame], end, _BLOCK):
                high = min(low + _BLOCK, end)
                if not _locate(xs[low:high], ys[low:high], ps[low:high], layout, cells):
                    return False
                whole = (high - low) // LINE_BYTES * LINE_BYTES
                for line in range(0, whole, LINE_BYTES):
                    # Counting reads no input, so the memory bus is free to fetch the next events.
                    prefetch(xs, low + line + _PREFETCH_AHEAD)
                    prefetch(ys, low + line + _PREFETCH_AHEAD)
                    prefetch(ps, low + line + _PREFETCH_AHEAD)
                    for i in range(LINE_BYTES):
                        cell = cells[np.uint64(line + i)]
                        count = np.uint8(tally[cell] + 1)
                        tally[cell] = count
                        if count == 0:
                            wrapped[np.uint64(wraps)] = cell
                            wraps += 1
                for cell in cells[whole : high - low]:
                    tally[cell] += 1
                    if tally[cell] == 0:
                        wrapped[wraps] = cell
                        wraps += 1
            target = out[row, frame]
            _drain(tally, target, limit)
            for cell in wrapped[:wraps]:
                target[cell] = min(np.int64(target[cell]) + 256, limit)
    fence()
    return True


@jit
def _locate(x: np.ndarray, y: np.ndarray, p: np.ndarray, layout: tuple[int, ...], cells: np.ndarray) -> bool:
    """Writes each event's cell. No branches and 32-bit arithmetic, so that the loop vectorises."""
    height, width = np.uint32(layout[0]), np.uint32(layout[1])
    y_step, x_step, p_step = np.uint32(layout[2]), np.uint32(layout[3]), np.uint32(layout[4])
    outside = np.False_
    for i in range(len(x)):
        # As unsigned numbers, negative coordinates are too large as well.
        column, row = np.uint32(x[i]), np.uint32(y[i])
        outside |= (column >= width) | (row >= height)
        cells[i] = row * y_step + column * x_step + (p_step if p[i] else np.uint32(0))
    return not outside


@jit
def _drain(tally: np.ndarray, out: np.ndarray, limit: int) -> None:
    """Moves `tally` into `out`, leaving it zero."""
    lanes = LINE_BYTES // out.itemsize
    first = min(-np.int64(out.ctypes.data) % LINE_BYTES // out.itemsize, len(out))
    last = first + (len(out) - first) // lanes * lanes
    for i in range(first, last, lanes):
        drain_line(out, tally, i)
    for low, high in ((0, first), (last, len(out))):
        for i in range(low, high):
            out[i] = min(tally[i], limit)
            tally[i] = 0
