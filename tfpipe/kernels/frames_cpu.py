"""The Numba framing kernel: one call a batch, without the GIL.

Events are counted in a frame of bytes, which is small enough to stay in the cache (32 KiB at 128x128). A byte
that wraps is noted, and its 256 are added afterwards. Counting needs no memory traffic of its own, so the same
loop also streams the previous frame to the output and fetches the next events. Each output byte is written once
and never read.
"""

import numpy as np

from tfpipe._jit import inlined, jit
from tfpipe.kernels.framing import EventBatch, Layout, frame_windows
from tfpipe.kernels.simd import LINE_BYTES, drain_line, fence, multiply_add, prefetch, rarely

# Events whose cells are computed together, and those counted between two turns at the memory bus.
_BLOCK, _GROUP = 512, LINE_BYTES
_PREFETCH_AHEAD = 2048


def count_events(
    batch: EventBatch, steps: np.ndarray, rule: tuple[int, int], layout: Layout, limit: int, out: np.ndarray
) -> bool:
    """Overwrites `out`, `[B, T, cells]`, with counts up to `limit`. False if an event is off the sensor."""
    # With 16 bits, a vector instruction computes twice as many cells.
    cells = np.empty(_BLOCK, np.uint16 if out.shape[2] <= 1 << 16 else np.uint32)
    # Plain tuples, because Numba types named ones in Python on every call.
    return _count_batch(*batch, steps, rule, tuple(layout), limit, cells, out)


@jit
def _count_batch(
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    steps: np.ndarray,
    rule: tuple[int, int],
    layout: tuple[int, ...],
    limit: int,
    cells: np.ndarray,
    out: np.ndarray,
) -> bool:
    rows, frames, size = out.shape
    lanes = LINE_BYTES // out.itemsize
    windows = frame_windows(t, starts, counts, rule, steps, frames)
    tally, last_tally = np.zeros(size, np.uint8), np.zeros(size, np.uint8)
    wrapped, last_wrapped = np.empty((2, counts.max() // 256 + 1), np.uint32)
    last_frame, last_wraps = out[0, 0, :0], 0
    for row in range(rows):
        xs, ys, ps = x[starts[row, 1] :], y[starts[row, 2] :], p[starts[row, 3] :]
        for frame in range(frames):
            begin, end = windows[row, frame, 0], windows[row, frame, 1]
            drained, stop = _whole_lines(last_frame)
            share = ((stop - drained) // lanes // ((end - begin) // _GROUP + 1) + 1) * lanes
            wraps = 0
            for low in range(begin, end, _BLOCK):
                count = min(_BLOCK, end - low)
                if not _locate(xs, ys, ps, low, count, layout, cells):
                    return False
                for group in range(0, count - _GROUP + 1, _GROUP):
                    prefetch(xs, low + group + _PREFETCH_AHEAD)
                    prefetch(ys, low + group + _PREFETCH_AHEAD)
                    prefetch(ps, low + group + _PREFETCH_AHEAD)
                    until = min(drained + share, stop)
                    while drained < until:
                        drain_line(last_frame, last_tally, drained)
                        drained += lanes
                    wraps = _count(cells, group, _GROUP, tally, wrapped, wraps)
                wraps = _count(cells, count // _GROUP * _GROUP, count % _GROUP, tally, wrapped, wraps)
            _finish(last_frame, last_tally, drained, last_wrapped[:last_wraps], limit)
            tally, last_tally, wrapped, last_wrapped = last_tally, tally, last_wrapped, wrapped
            last_frame, last_wraps = out[row, frame], wraps
    _finish(last_frame, last_tally, _whole_lines(last_frame)[0], last_wrapped[:last_wraps], limit)
    fence()
    return True


@inlined
def _locate(
    x: np.ndarray, y: np.ndarray, p: np.ndarray, first: int, count: int, layout: tuple[int, ...], cells: np.ndarray
) -> bool:
    """Writes the cells of `count` events. Without branches or negative indices, so that the loop vectorises."""
    height, width, y_step, x_step, p_step = layout
    narrow = cells.dtype.type
    least = right = bottom = x.dtype.type(0)
    for i in range(count):
        event = np.uint64(first + i)
        column, row = x[event], y[event]
        least, right, bottom = min(least, column, row), max(right, column), max(bottom, row)
        cell = multiply_add(narrow(column), narrow(x_step), narrow(p_step) if p[event] else narrow(0))
        cells[np.uint64(i)] = multiply_add(narrow(row), narrow(y_step), cell)
    return least >= 0 and right < width and bottom < height


@inlined
def _count(cells: np.ndarray, first: int, count: int, tally: np.ndarray, wrapped: np.ndarray, wraps: int) -> int:
    for i in range(count):
        cell = cells[np.uint64(first + i)]
        total = np.uint8(tally[cell] + 1)
        tally[cell] = total
        if rarely(total == 0):
            wrapped[np.uint64(wraps)] = cell
            wraps += 1
    return wraps


@inlined
def _whole_lines(frame: np.ndarray) -> tuple[int, int]:
    """Returns the cells at which a frame's whole cache lines begin and end."""
    lanes = LINE_BYTES // frame.itemsize
    first = min((LINE_BYTES - np.int64(frame.ctypes.data).item() % LINE_BYTES) // frame.itemsize % lanes, len(frame))
    return first, first + (len(frame) - first) // lanes * lanes


@jit
def _finish(frame: np.ndarray, tally: np.ndarray, drained: int, wrapped: np.ndarray, limit: int) -> None:
    """Moves what is left of `tally` into `frame`, leaving it zero."""
    first, stop = _whole_lines(frame)
    for i in range(drained, stop, LINE_BYTES // frame.itemsize):
        drain_line(frame, tally, i)
    for low, high in ((0, first), (stop, len(frame))):
        for i in range(low, high):
            frame[i] = min(tally[i], limit)
            tally[i] = 0
    for cell in wrapped:
        frame[cell] = min(np.int64(frame[cell]) + 256, limit)
