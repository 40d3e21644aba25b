"""Frames batches of events on a chosen back end."""

import concurrent.futures
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tfpipe import _options
from tfpipe.kernels import buffers, cuda, frames_cpu, frames_cuda
from tfpipe.kernels.framing import ByCount, ByDuration, EventBatch, Layout, Rule, encode_rule
from tfpipe.kernels.ragged import EVERY_STEP

BACKENDS = ("auto", "numba", "cupy")
DATA_FORMATS = ("channels_last", "channels_first")
MAX_SIDE = 8192
_PROBE_THREADS = 8
_DTYPES = (*cuda.C_TYPES, "float16")


@dataclasses.dataclass(frozen=True)
class FrameFormat:
    """What one frame looks like. `dtype` may be given as a NumPy or TensorFlow type, or by name."""

    height: int
    width: int
    dtype: Any = "float32"
    data_format: str = "channels_last"

    def __post_init__(self) -> None:
        try:
            name = np.dtype(getattr(self.dtype, "as_numpy_dtype", self.dtype) or "").name
        except TypeError:
            name = self.dtype
        _options.choice("dtype", name, _DTYPES)
        _options.choice("data_format", self.data_format, DATA_FORMATS)
        _options.settle(
            self,
            height=_options.integer("height", self.height, 1, MAX_SIDE),
            width=_options.integer("width", self.width, 1, MAX_SIDE),
            dtype=np.dtype(name),
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        if self.data_format == "channels_last":
            return self.height, self.width, 2
        return 2, self.height, self.width

    @property
    def layout(self) -> Layout:
        if self.data_format == "channels_last":
            return Layout(self.height, self.width, 2 * self.width, 2, 1)
        return Layout(self.height, self.width, self.width, 1, self.height * self.width)

    @property
    def limit(self) -> int:
        """The count at which the type saturates."""
        largest = np.finfo(self.dtype).max if self.dtype.kind == "f" else np.iinfo(self.dtype).max
        return min(int(largest), 2**62)


class OutsideSensorError(ValueError):
    """An event of recording `row` in the batch is off the sensor."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def check_sensor(x: np.ndarray, y: np.ndarray, height: int, width: int, row: int = 0) -> None:
    if len(x) and (min(x.min(), y.min()) < 0 or int(x.max()) >= width or int(y.max()) >= height):
        i = np.flatnonzero((x < 0) | (y < 0) | (x >= width) | (y >= height))[0]
        raise OutsideSensorError(
            row, f"event {i} at x={x[i]}, y={y[i]} is outside the sensor of height {height} and width {width}"
        )


class Framer:
    """Turns an `EventBatch` into `[B, T, *format.shape]` counts. Safe to call from several threads.

    Args:
        spare: how many output buffers to keep for reuse.
        threads: how many will call it at once, which `"auto"` takes into account.
    """

    def __init__(
        self, rule: Rule, format: FrameFormat, backend: str = "auto", spare: int = 0, threads: int = 1
    ) -> None:
        _options.choice("backend", backend, BACKENDS)
        self.rule, self.format, self._spare, self._chosen = rule, format, spare, backend != "auto"
        self._use(backend if self._chosen else _faster_backend(format, spare > 0, min(threads, _PROBE_THREADS)))
        self._settings = encode_rule(rule), format.layout, format.limit
        # Numba has no float16 on the CPU. float32 holds every count up to float16's limit exactly.
        self._counted_as = np.dtype(np.float32) if format.dtype == np.float16 else format.dtype

    def _use(self, backend: str) -> None:
        count: Callable[..., bool] = frames_cpu.count_events
        allocate: Callable[[int], np.ndarray] = buffers.allocate
        if backend == "cupy":
            cupy = cuda.require_cupy()
            count = functools.partial(frames_cuda.count_events, cupy, cupy.cuda.runtime.getDevice())
            allocate = functools.partial(cuda.allocate_pinned, cupy)
        self.backend, self._count, self._pool = backend, count, buffers.BufferPool(self._spare, allocate)

    @property
    def frames(self) -> int | None:
        """The number of frames, or None where it depends on the recording."""
        return None if isinstance(self.rule, ByDuration) else self.rule.frames

    def __call__(self, batch: EventBatch, frames: int | None = None, steps: np.ndarray | None = None) -> np.ndarray:
        """Recordings are padded with zeros or cut to `frames`, by default the longest.

        `steps`, int64 `[B, frames]`, chooses among each recording's frames. The others are never counted.
        """
        rows = len(batch.counts)
        frames = frames or self.frames
        if frames is None:
            assert isinstance(self.rule, ByDuration)
            times = (batch.column(0, row) for row in range(rows))
            frames = int(self.rule.lengths(np.array([int(t[-1]) - int(t[0]) if len(t) else 0 for t in times])).max())
        out = self._pool.empty((rows, frames, *self.format.shape), self._counted_as)
        arguments = batch, EVERY_STEP if steps is None else steps, *self._settings, out.reshape(rows, frames, -1)
        try:
            inside = self._count(*arguments)
        except MemoryError:
            # TensorFlow can take the GPU's memory after the probe, and this user never asked for the GPU.
            if self._chosen:
                raise
            self._use("numba")
            inside = self._count(*arguments)
        if not inside:
            for row in range(rows):
                check_sensor(batch.column(1, row), batch.column(2, row), self.format.height, self.format.width, row)
            raise RuntimeError(f"The {self.backend} kernel refused events that are inside the sensor.")
        return out.astype(self.format.dtype, copy=False)


@functools.cache
def _faster_backend(format: FrameFormat, reuse: bool, threads: int) -> str:
    """Times both back ends on a made-up batch, copies included, once for each way of use and process."""
    try:
        cuda.require_cupy()
        # About an event a cell, as in the public datasets, and at most 8 million cells.
        cells = 2 * format.height * format.width
        frames = max(1, min(16, (1 << 23) // cells))
        rows = max(1, min(16, (1 << 23) // (cells * frames))) if reuse else 1
        batch = _made_up_batch(format, rows, min(cells * frames * 2 // 3, 360_000) + 1)
        (cpu, cpu_seconds), (gpu, gpu_seconds) = (
            _timed(Framer(ByCount(frames), format, backend, threads * reuse), batch, threads)
            for backend in ("numba", "cupy")
        )
    except Exception:
        # CuPy's driver, compiler and memory errors share no other base, and each means that it is no use.
        return "numba"
    finally:
        cuda.release_idle_lanes()
    return "cupy" if gpu_seconds < cpu_seconds and np.array_equal(cpu, gpu) else "numba"


def _made_up_batch(format: FrameFormat, rows: int, events: int) -> EventBatch:
    rng = np.random.default_rng(0)
    place = np.uint8 if max(format.height, format.width) <= 256 else np.int32
    x, y = (rng.integers(side, size=rows * events).astype(place) for side in (format.width, format.height))
    whole = EventBatch.single(np.arange(rows * events, dtype=np.int32), x, y, rng.integers(2, size=len(x)))
    starts = np.repeat(np.arange(rows, dtype=np.int64) * events, 4).reshape(rows, 4)
    return whole._replace(starts=starts, counts=np.full(rows, events, np.int64))


def _timed(framer: Framer, batch: EventBatch, threads: int) -> tuple[np.ndarray, float]:
    result = framer(batch).copy()
    seconds = []
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        for _ in range(3):
            start = time.perf_counter()
            list(pool.map(framer, [batch] * threads))
            seconds.append(time.perf_counter() - start)
    return result, min(seconds)
