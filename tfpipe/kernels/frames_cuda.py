"""The CuPy framing kernel: one copy in, one launch of `frames.cu`, and the frames copied back."""

import itertools
from typing import Any

import numpy as np

from tfpipe.kernels import cuda
from tfpipe.kernels.framing import EventBatch, Layout, frame_windows

# 32 KiB of shared memory, which every CUDA GPU has.
TILE = 8192
_THREADS = 512
_SECTION_ALIGNMENT = 256


def macros(coordinates: np.dtype, out: np.dtype) -> dict[str, object]:
    return {"COORD": cuda.C_TYPES[coordinates.name], "OUT": cuda.C_TYPES[out.name], "TILE": TILE}


def count_events(
    cupy: Any,
    device: int,
    batch: EventBatch,
    steps: np.ndarray,
    rule: tuple[int, int],
    layout: Layout,
    limit: int,
    out: np.ndarray,
) -> bool:
    """Does what `frames_cpu.count_events` does. `out` is host memory, pinned for full speed."""
    rows, frames, cells = out.shape
    # The host finds the windows by bisection, so the times, over half of the bytes, are never copied.
    windows = frame_windows(batch.t, batch.starts, batch.counts, rule, steps, frames)
    windows += (np.cumsum(batch.counts) - batch.counts)[:, None, None]
    events = int(batch.counts.sum())
    sizes = [4, windows.nbytes, events * batch.x.itemsize, events * batch.y.itemsize, events, out.nbytes]
    starts = [0, *itertools.accumulate(size + -size % _SECTION_ALIGNMENT for size in sizes)]
    flag, window, x, y, p, result = (slice(start, start + size) for start, size in zip(starts, sizes, strict=False))
    function = cuda.kernel(cupy, "frames.cu", "count_events", **macros(batch.x.dtype, out.dtype))

    with cuda.lane(cupy, device) as lane:
        host, gpu = lane.staging(result.start), lane.device(result.stop)
        host[flag] = 0
        host[window].view(np.int64)[:] = windows.ravel()
        for number, section in enumerate((x, y, p), 1):
            columns = [batch.column(number, row) for row in range(rows)]
            np.concatenate(columns, out=host[section].view(columns[0].dtype))
        gpu[: result.start].set(host, stream=lane.stream)
        numbers = map(np.uint32, (*layout, min(limit, 2**32 - 1)))
        arguments = (gpu[x], gpu[y], gpu[p], gpu[window], *numbers, gpu[result], gpu[flag])
        function((rows * frames, -(-cells // TILE)), (_THREADS,), arguments)
        gpu[result].get(stream=lane.stream, out=out.reshape(-1).view(np.uint8), blocking=False)
        gpu[flag].get(stream=lane.stream, out=host[flag], blocking=False)
        lane.stream.synchronize()
        return not host[flag].any()
