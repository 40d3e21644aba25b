"""Which frames each example holds. A window is a number, so memory grows with the clips and not with the windows."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfpipe.core.numbering import Starts
from tfpipe.core.schedule import groups
from tfpipe.core.schedule.options import Schedule
from tfpipe.core.schedule.padding import Widths
from tfpipe.core.schedule.plan import Plan, Step
from tfpipe.core.schedule.sections import Steps
from tfpipe.errors import DataWarning, some
from tfpipe.kernels import hashing
from tfpipe.motion.splits import Spans
from tfpipe.motion.windows import Cut, Frames, WholeClips, Window

# Tells the draws of a crop from all others that an example's seed gives.
_CROP = int.from_bytes(b"crop")


class Naming(NamedTuple):
    """What some spans are.

    Attributes:
        id: gives a clip's id from its number.
        identities: int64 `[K]`, each span's clip or segment. It seeds the span, whichever split that is in.
        keeps_short: the option that keeps a span that is shorter than a window.
    """

    id: Callable[[int], str]
    identities: np.ndarray
    noun: str = "clips"
    keeps_short: str = "too_short='pad'"


class Rows(NamedTuple):
    """Each row's clip, first frame and number of frames, all int64 `[B]`, and the width to which they are padded.

    Attributes:
        bounds: with `ends="repeat"`, the first frame and the end of each row's span. A row may reach past them.
    """

    clips: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    width: int
    bounds: tuple[np.ndarray, np.ndarray] | None = None

    def take(self, rows: np.ndarray) -> "Rows":
        bounds = self.bounds and (self.bounds[0][rows], self.bounds[1][rows])
        return Rows(self.clips[rows], self.starts[rows], self.counts[rows], self.width, bounds)

    def frames(self, spacing: int) -> np.ndarray:
        """Returns int64 `[B, width]`, the frames that full rows show."""
        frames = self.starts[:, None] + np.arange(self.width) * spacing
        return frames if self.bounds is None else frames.clip(self.bounds[0][:, None], self.bounds[1][:, None] - 1)

    def lengths(self, spacing: int) -> np.ndarray:
        """Returns int64 `[B]`, each row's frames before padding or the repeats of its span's last frame."""
        if self.bounds is None:
            return self.counts
        return np.minimum(self.counts, -((self.starts - self.bounds[1]) // spacing))


class Shape(NamedTuple):
    """A field's time axis, and whether it is padded. `steps` is `()` without one, and `(None,)` if it varies."""

    steps: tuple[int | None, ...]
    padded: bool


class Windows:
    """Windows or single frames over some spans of clips.

    Attributes:
        per_span: int64, how many windows each of `spans` has.
    """

    def __init__(self, cut: Window | Frames, spans: Spans, schedule: Schedule, naming: Naming) -> None:
        self._window = window = cut if isinstance(cut, Window) else Window(1, stride=cut.stride)
        if schedule.buckets is not None:
            raise ValueError(f"buckets needs examples of varying length: use motion.WholeClips() instead of {cut!r}.")
        padded = window.too_short == "pad"
        self.spans, self._identities = spans, identities = _kept(_long_enough(window, spans, naming), spans, naming)
        # The frames that windows may cover, with the repeated ones.
        self._firsts, self._lengths = _with_repeats(window, spans) if window.repeats else spans[1:]
        # How far a window can move in each span.
        self._room = np.maximum(self._lengths - window.span, 0)
        self._counts = np.minimum(-(-self._lengths // window.spacing) - window.ahead, window.length)
        self.per_span = np.ones_like(self._room) if window.per_clip else self._room // window.stride + 1
        self._starts = Starts(self.per_span, self._firsts, window.stride)
        self.plan = Plan(schedule, len(self._starts), identities=identities if window.per_clip else None)
        self.spacing = window.spacing
        self.input_shape = Shape((window.length,), padded) if cut is window else Shape((), False)
        # A repeated frame is no target, or the last of each span would count many times.
        several = {"whole": Shape((window.length,), padded or window.repeats), "next": Shape((window.horizon,), False)}
        self.target_shape = several.get(window.target, Shape((), False))

    def widths(self, plan: Steps) -> None:
        """Windows have one length."""

    def table(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """Where each epoch draws a window's start, this is the first that it can have."""
        rows, starts = self._starts.find(ids)
        if self._window.per_clip == "middle":
            starts += self._to_middle(rows)
        return {"clip": self.spans.clips[rows], "start": starts, "length": self._counts[rows]}

    def identities(self, ids: np.ndarray) -> np.ndarray:
        """Returns those of the spans that these examples lie in."""
        return self._identities[self._starts.find(ids)[0]]

    def _to_middle(self, rows: np.ndarray) -> np.ndarray:
        return np.maximum(self._lengths[rows] // 2 - self._window.span // 2, 0)

    def bounds(self, step: Step) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's span as its first frame and its end, both int64 `[B]`. No example may leave it."""
        return self.spans.bounds(self._starts.find(step.ids)[0])

    def inputs(self, step: Step, widths: Widths | None) -> Rows:
        window, spans = self._window, self.spans
        if window.per_clip is None:
            rows, starts = self._starts.find(step.ids)
        else:
            rows = step.ids
            starts = self._firsts[rows]
            if window.per_clip == "random":
                starts += (step.seeds() % (self._room[rows] + 1).astype(np.uint64)).astype(np.int64)
            elif window.per_clip == "middle":
                starts += self._to_middle(rows)
        bounds = spans.bounds(rows) if window.repeats else None
        return Rows(spans.clips[rows], starts, self._counts[rows], window.length, bounds)

    def targets(self, inputs: Rows) -> Rows:
        if self._window.target == "whole":
            return inputs
        ahead = self._window.ahead
        steps = inputs.counts // 2 if self._window.target == "middle" else inputs.counts - (not ahead)
        starts = inputs.starts + steps * self.spacing
        return Rows(inputs.clips, starts, np.full(len(starts), ahead or 1), ahead or 1)


class Whole:
    """One padded example for each span."""

    def __init__(self, cut: WholeClips, spans: Spans, schedule: Schedule, naming: Naming) -> None:
        self._cut, self._multiple, self.spacing = cut, cut.multiple or 1, cut.spacing
        self.spans, self._identities = spans, identities = _kept(_within_limits(cut, spans, naming), spans, naming)
        counts, selection = groups.capped(
            schedule.buckets, "motion", self._steps(spans.lengths), lambda i: f"Clip {naming.id(spans.clips[i])}"
        )
        self._counts = counts // self._multiple * self._multiple
        if not self._counts.all():
            raise ValueError(f"multiple={cut.multiple} is above the last limit of the buckets: lower it.")
        self.plan = Plan(schedule, len(counts), lengths=self._counts, selection=selection, identities=identities)
        self.input_shape = self.target_shape = Shape((None,), True)

    def _steps(self, frames: Any) -> Any:
        return -(-frames // self.spacing) // self._multiple * self._multiple

    def widths(self, plan: Steps) -> Widths:
        longest = self._cut.max_length if plan.schedule.buckets is None else None
        return Widths(plan, self._counts, longest and self._steps(longest), leads=True)

    def table(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """Where each epoch draws them, these are the first start and the greatest length that there can be."""
        return {"clip": self.spans.clips[ids], "start": self.spans.starts[ids], "length": self._counts[ids]}

    def identities(self, ids: np.ndarray) -> np.ndarray:
        return self._identities[ids]

    def bounds(self, step: Step) -> tuple[np.ndarray, np.ndarray]:
        return self.spans.bounds(step.ids)

    def inputs(self, step: Step, widths: Any) -> Rows:
        starts, counts = self.spans.starts[step.ids], self._counts[step.ids]
        if self._cut.is_random:
            coins, places = hashing.uniform(step.seeds(), _CROP, 2).T
            counts -= self._multiple * ((coins < (self._cut.shorten or 0)) & (counts > self._multiple))
            starts += (places * (self.spans.lengths[step.ids] - (counts - 1) * self.spacing)).astype(np.int64)
        return Rows(self.spans.clips[step.ids], starts, counts, widths(step))

    def targets(self, inputs: Rows) -> Rows:
        return inputs


def lay_out(cut: Cut, spans: Spans, schedule: Schedule, naming: Naming) -> Windows | Whole:
    return Whole(cut, spans, schedule, naming) if isinstance(cut, WholeClips) else Windows(cut, spans, schedule, naming)


def _kept(mask: np.ndarray, spans: Spans, naming: Naming) -> tuple[Spans, np.ndarray]:
    return spans.take(mask), naming.identities[mask]


def _with_repeats(window: Window, spans: Spans) -> tuple[np.ndarray, np.ndarray]:
    """Returns the spans' starts and lengths, grown by the repeated frames that make every frame a target."""
    if window.target != "whole":
        return spans.starts - window.lead, spans.lengths + window.span - 1
    # Between a window's frames lie others, which only a later start reaches.
    room = np.maximum(spans.lengths - window.span, np.minimum(spans.lengths, window.spacing) - 1)
    strides = np.minimum(-(-room // window.stride), (spans.lengths - 1) // window.stride)
    return spans.starts, window.span + strides * window.stride


def _long_enough(window: Window, spans: Spans, naming: Naming) -> np.ndarray:
    needed = window.ahead * window.spacing + 1 if window.too_short == "pad" or window.repeats else window.span
    keeps = "ends='repeat'" if window.target == "middle" else naming.keeps_short
    cure = "Use a shorter window" + ("." if window.too_short == "pad" else f", or {keeps}.")
    fault = f"have fewer than the {needed:,} frames that an example needs"
    return _without(spans.lengths < needed, spans, naming, fault, cure * (needed > 1), window.too_short == "error")


def _within_limits(cut: WholeClips, spans: Spans, naming: Naming) -> np.ndarray:
    odd = (spans.lengths < cut.shortest) | (spans.lengths > (cut.max_length or np.inf))
    fault = f"have fewer than the {cut.shortest:,} frames that an example needs"
    fault += f", or more than {cut.max_length:,}" if cut.max_length else ""
    cure = "WholeClips takes min_length and max_length." if cut.shortest > 1 or cut.max_length else ""
    return _without(odd, spans, naming, fault, cure)


def _without(odd: np.ndarray, spans: Spans, naming: Naming, fault: str, cure: str, refuse: bool = False) -> np.ndarray:
    """Reports the odd spans, and returns a mask of the others."""
    if odd.any():
        which = f"{odd.sum():,} of {len(odd):,} {naming.noun} {fault}"
        ids = some([naming.id(clip) for clip in spans.clips[odd]], 3)
        if odd.all() or refuse:
            raise ValueError(f"In this split, {which} ({ids}); the longest has {spans.lengths.max():,}. {cure}".strip())
        warnings.warn(f"{which}, and are left out ({ids}). {cure}".strip(), DataWarning, stacklevel=6)
    return ~odd
