"""The NumPy form of framing, and the reading of the options that all three forms share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfpipe import _options
from tfpipe.events.user_framing import UserFraming
from tfpipe.formats.recording import Events, check_columns
from tfpipe.kernels.framer import BACKENDS, FrameFormat, Framer
from tfpipe.kernels.framing import EventBatch, Rule

Framing = Rule | Callable[..., Any]


def to_frames(
    events: Any,
    framing: Framing,
    height: int,
    width: int,
    *,
    dtype: Any = "float32",
    data_format: str | None = None,
    backend: str = "auto",
    seed: int = 0,
) -> np.ndarray:
    """Counts one recording's events into frames. No event is lost.

    Args:
        events: `Events`, or a dict or structured array with `t` (microseconds), `x`, `y` and `p`. They are
            stably sorted by time if they are not already.
        framing: `ByCount`, `ByTime`, `ByDuration`, or a function of `(events, height, width)`.
        height, width: the sensor's size in pixels. An event outside it is an error.
        dtype: any NumPy integer or float type. Counts saturate at its largest value.
        data_format: `"channels_last"` (the default) or `"channels_first"`. A function's result keeps its
            own layout unless this is given.
        backend: `"numba"`, `"cupy"`, or `"auto"`, which takes CuPy only where it proves faster.
        seed: seeds the `rng` of a function that has such a parameter.

    Returns:
        `[T, height, width, 2]` or `[T, 2, height, width]`. Channel 0 counts OFF events and channel 1 ON.
    """
    framer = make_framer(framing, height, width, dtype, data_format, backend)
    return frame_one(framer, events, 0, _options.integer("seed", seed, 0, 2**64 - 1))


def make_framer(
    framing: Framing,
    height: int,
    width: int,
    dtype: Any,
    data_format: str | None,
    backend: str,
    spare: int = 0,
    threads: int = 1,
) -> Framer | UserFraming:
    format = FrameFormat(height, width, dtype, "channels_last" if data_format is None else data_format)
    if isinstance(framing, Rule):
        return Framer(framing, format, backend, spare, threads)
    if isinstance(framing, type) or not callable(framing):
        raise TypeError(
            f"framing={framing!r} is not allowed: use ByCount(frames), ByTime(frames), "
            "ByDuration(microseconds), or a function of (events, height, width)."
        )
    _options.choice("backend", backend, BACKENDS)
    if backend == "cupy":
        raise ValueError('backend="cupy" cannot run a framing function, which is Python: leave backend out.')
    return UserFraming(framing, format, arrange=data_format is not None)


def frame_one(
    framer: Framer | UserFraming, columns: Any, start_us: int, seed: int, example: str | None = None
) -> np.ndarray:
    """Checks and frames columns that a user supplied, whose times count from `start_us`."""
    events = check_columns(columns)
    if isinstance(framer, Framer):
        return framer(EventBatch.single(events.t, events.x, events.y, events.p))[0]
    return framer(own_copy(events.t, events.x, events.y, events.p, start_us), seed, example)


def own_copy(t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray, start_us: int) -> Events:
    """Returns `Events` as `read` would, which a user's function is free to change."""
    return Events(t.astype(np.int64) + start_us, x.astype(np.int32), y.astype(np.int32), p.astype(np.int8))
