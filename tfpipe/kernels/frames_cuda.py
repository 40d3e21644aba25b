"""The CuPy framing kernel: one copy in, one launch of `frames.cu`, and the frames copied back."""

import itertools
from typing import Any

import numpy as np

from tfpipe.kernels import cuda
from tfpipe.kernels.framing import EventBatch, Layout, frame_edges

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
    rule: tuple[int, int],
    layout: Layout,
    limit: int,
    out: np.ndarray,
) -> bool:
    """Does what `frames_cpu.count_events` does. `out` is host memory, pinned for full speed."""
    rows, frames, cells = out.shape
    # The host finds the edges by bisection, so the times, over half of the bytes, are never copied.
    edges = frame_edges(batch.t, batch.starts, batch.counts, rule, frames)
    edges += (np.cumsum(batch.counts) - batch.counts)[:, None]
    events = int(batch.counts.sum())
    sizes = [4, edges.nbytes, events * batch.x.itemsize, events * batch.y.itemsize, events, out.nbytes]
    starts = [0, *itertools.accumulate(size + -size % _SECTION_ALIGNMENT for size in sizes)]
    flag, edge, x, y, p, result = (slice(start, start + size) for start, size in zip(starts, sizes, strict=False))
    function = cuda.kernel(cupy, "frames.cu", "count_events", **macros(batch.x.dtype, out.dtype))

    with cuda.lane(cupy, device) as lane:
        host, gpu = lane.staging(result.start), lane.device(result.stop)
        host[flag] = 0
        host[edge].view(np.int64)[:] = edges.ravel()
        for number, section in enumerate((x, y, p), 1):
            columns = [batch.column(number, row) for row in range(rows)]
            np.concatenate(columns, out=host[section].view(columns[0].dtype))
        gpu[: result.start].set(host, stream=lane.stream)
        numbers = map(np.uint32, (frames, *layout, min(limit, 2**32 - 1)))
        arguments = (gpu[x], gpu[y], gpu[p], gpu[edge], *numbers, gpu[result], gpu[flag])
        function((rows * frames, -(-cells // TILE)), (_THREADS,), arguments)
        gpu[result].get(stream=lane.stream, out=out.reshape(-1).view(np.uint8), blocking=False)
        gpu[flag].get(stream=lane.stream, out=host[flag], blocking=False)
        lane.stream.synchronize()
        return not host[flag].any()
