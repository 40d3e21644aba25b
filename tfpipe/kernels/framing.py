"""The framing rules, and the arithmetic that finds each frame's events for both back ends."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tfpipe import _options
from tfpipe._jit import jit

MAX_FRAMES = 1 << 24
_COUNT, _TIME, _DURATION = range(3)


@dataclasses.dataclass(frozen=True)
class _FixedNumber:
    frames: int

    def __post_init__(self) -> None:
        _options.settle(self, frames=_options.integer("frames", self.frames, 1, MAX_FRAMES))


class ByCount(_FixedNumber):
    """`frames` frames of N // frames events each; the last also takes the remainder.

    Ten events in `ByCount(3)` fall 3, 3, 4. With fewer events than frames, all are in the last.
    """


class ByTime(_FixedNumber):
    """`frames` frames of (last time - first time) // frames microseconds; the last runs to the end.

    Times 0, 1, 100 in `ByTime(4)` fall 2, 0, 0, 1. If that step is 0, all events are in the last frame.
    """


@dataclasses.dataclass(frozen=True)
class ByDuration:
    """Frames of `microseconds` each, from the first event on: ceil(span / microseconds), at least one.

    Times 0 and 35 in `ByDuration(10)` fall 1, 0, 0, 1. Events exactly at the end join the last frame.
    """

    microseconds: int

    def __post_init__(self) -> None:
        _options.settle(self, microseconds=_options.integer("microseconds", self.microseconds, 1))

    def lengths(self, spans: np.ndarray) -> np.ndarray:
        """Returns the number of frames for each span: last time minus first time, in microseconds."""
        return np.maximum(-(-spans // self.microseconds), 1)


Rule = ByCount | ByTime | ByDuration


class EventBatch(NamedTuple):
    """Several recordings inside four read-only columns, which may be views of a whole store.

    Recording i is `t[starts[i, 0]:][:counts[i]]`, `x[starts[i, 1]:][:counts[i]]` and so on, sorted by time.
    `x` and `y` share an integer type, `p` is uint8, `starts` is int64 `[B, 4]` and `counts` int64 `[B]`.
    """

    t: np.ndarray
    x: np.ndarray
    y: np.ndarray
    p: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    @classmethod
    def single(cls, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray) -> "EventBatch":
        """Wraps one recording, in few enough combinations of types that the kernels seldom compile."""
        time = np.int32 if t.dtype == np.int32 else np.int64
        place = np.uint8 if x.dtype == y.dtype == np.uint8 else np.int32
        columns = [
            np.ascontiguousarray(column, dtype).view()
            for column, dtype in ((t, time), (x, place), (y, place), (p, np.uint8))
        ]
        for column in columns:
            column.flags.writeable = False
        t, x, y, p = columns
        return cls(t, x, y, p, np.zeros((1, 4), np.int64), np.array([len(t)], np.int64))

    def column(self, number: int, row: int) -> np.ndarray:
        """Returns one recording's t, x, y or p, for `number` 0 to 3."""
        start = self.starts[row, number]
        return (self.t, self.x, self.y, self.p)[number][start : start + self.counts[row]]


class Layout(NamedTuple):
    """A frame's size, and how many cells apart neighbouring rows, columns and polarities are."""

    height: int
    width: int
    y_step: int
    x_step: int
    p_step: int


def encode_rule(rule: Rule) -> tuple[int, int]:
    """Returns a rule as the two integers that `frame_windows` takes."""
    if isinstance(rule, ByDuration):
        return _DURATION, rule.microseconds
    return _COUNT if isinstance(rule, ByCount) else _TIME, rule.frames


@jit
def frame_windows(
    times: np.ndarray, starts: np.ndarray, counts: np.ndarray, rule: tuple[int, int], steps: np.ndarray, frames: int
) -> np.ndarray:
    """Returns int64 `[B, frames, 2]`: the first event of each output frame, and the one after its last.

    `steps`, `[B, frames]`, says which of a recording's own frames each one is; if empty, they come in order.
    Those that the recording lacks, and -1, are empty. Bisection touches few times, so the widest column is
    hardly read.
    """
    kind, parameter = rule
    windows = np.zeros((len(counts), frames, 2), np.int64)
    for row in range(len(counts)):
        t = times[starts[row, 0] : starts[row, 0] + counts[row]]
        if len(t) == 0:
            continue
        span = int(t[-1]) - int(t[0])
        if kind == _DURATION:
            size, own_frames = parameter, max(-(-span // parameter), 1)
        else:
            size, own_frames = (len(t) if kind == _COUNT else span) // parameter, parameter
        # First as offsets from the start, in events or microseconds.
        ends = windows[row].reshape(-1)
        for j in range(frames):
            step = steps[row, j] if len(steps) else j
            if 0 <= step < own_frames:
                ends[2 * j] = step * size
                past_all = len(t) if kind == _COUNT else span + 1
                ends[2 * j + 1] = past_all if step == own_frames - 1 else (step + 1) * size
        if kind != _COUNT:
            _bisect_all(t, ends)
    return windows


@jit
def _bisect_all(t: np.ndarray, offsets: np.ndarray) -> None:
    """Replaces each offset from `t[0]` by the number of events before that time.

    Nearly every probe misses the cache. The searches advance together and without branches, so the misses overlap.
    """
    first, left = int(t[0]), len(t)
    low = np.zeros(len(offsets), np.int64)
    while left > 1:
        half = left // 2
        for i in range(len(offsets)):
            low[i] += half * (t[np.uint64(low[i] + half - 1)] - first < offsets[i])
        left -= half
    for i in range(len(offsets)):
        offsets[i] = low[i] + (t[low[i]] - first < offsets[i])
