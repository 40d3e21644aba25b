"""Gathers windows of frames by index."""

import numpy as np

from tfpipe._jit import jit
from tfpipe.kernels.simd import copy


@jit
def gather(values: np.ndarray, starts: np.ndarray, counts: np.ndarray, spacing: int, out: np.ndarray) -> None:
    """Fills `[B, T, F]`. Row b gets `counts[b]` frames, `spacing` apart from `values[starts[b]]` on, then zeros."""
    rows, width, size = out.shape
    flat = out.reshape(-1)
    for row in range(rows):
        start, count = starts[row], counts[row]
        if start < 0 or not 0 < count <= width or start + ((count - 1) * spacing + 1) * size > len(values):
            raise IndexError("A window lies outside its store.")
        runs, run_size = (1, count * size) if spacing == 1 else (count, size)
        for run in range(runs):
            copy(flat, (row * width + run) * size, values, start + run * spacing * size, run_size)
        flat[(row * width + count) * size : (row + 1) * width * size] = 0
