"""The ways in which clips are cut into examples."""

import dataclasses
from typing import ClassVar

from tfpipe import _options

TARGETS = ("last", "middle", "whole", "next")
ENDS = ("inside", "repeat")
PER_CLIP = ("random", "first", "middle")
TOO_SHORT = ("drop", "pad", "error")
_MAX_FRAMES = 1 << 30


@dataclasses.dataclass(frozen=True)
class Window:
    """`length` frames, `spacing` apart, never from two clips. Inputs are `[B, length, F]`.

    In a clip of 10 frames, `Window(3, spacing=2)` gives frames 0 2 4, 1 3 5, and so on to 5 7 9.

    Attributes:
        stride: frames from one window's start to the next one's.
        target: the window's `"last"` or `"middle"` frame, `[B, F]`; the `"whole"` window, `[B, length, F]`; or the
            `"next"` `horizon` frames at the same spacing, `[B, horizon, F]`.
        horizon: how many frames `target="next"` has.
        per_clip: take only one window from each clip: the `"first"`, the `"middle"`, or a `"random"` one that is
            drawn anew in each epoch.
        too_short: what happens to a clip that is shorter than a window. `"drop"` leaves it out with a warning,
            `"error"` raises, and `"pad"` takes it whole and padded, which adds lengths and masks to every batch.
        ends: windows stay `"inside"` a clip, or reach past its ends and `"repeat"` the first or the last frame there.
            Then no clip is too short, and every `stride`-th frame from the first is a window's last or middle one. With
            `target="whole"`, windows start at the first frame and go on until one holds the last, and the targets
            come with lengths and masks that leave out the repeats.
    """

    length: int
    spacing: int = 1
    stride: int = 1
    target: str = "last"
    horizon: int = 1
    per_clip: str | None = None
    too_short: str = "drop"
    ends: str = "inside"

    def __post_init__(self) -> None:
        for name in ("length", "spacing", "stride", "horizon"):
            _options.check_field(self, name, _options.integer, 1, _MAX_FRAMES)
        _options.choice("target", self.target, TARGETS)
        _options.choice("per_clip", self.per_clip, (None, *PER_CLIP))
        _options.choice("too_short", self.too_short, TOO_SHORT)
        _options.choice("ends", self.ends, ENDS)
        if self.target == "middle" and self.length % 2 == 0:
            raise ValueError(f"A window of {self.length} frames has no middle: use length={self.length + 1}.")
        if self.target == "middle" and self.too_short == "pad":
            raise ValueError("too_short='pad' would move the target away from the middle: use ends='repeat' instead.")
        if self.repeats and self.too_short != "drop":
            raise ValueError(f"With ends='repeat' no clip is too short: leave too_short={self.too_short!r} out.")
        if self.repeats and self.target == "next":
            raise ValueError("ends='repeat' would make up the frames that target='next' predicts: use too_short='pad'.")
        if self.horizon != 1 and self.target != "next":
            raise ValueError(f"horizon={self.horizon} counts the frames after the window: set target='next' as well.")
        if self.stride != 1 and self.per_clip:
            raise ValueError(f"stride={self.stride} has no effect with per_clip={self.per_clip!r}: give only one.")

    @property
    def is_random(self) -> bool:
        return self.per_clip == "random"

    @property
    def repeats(self) -> bool:
        return self.ends == "repeat"

    @property
    def lead(self) -> int:
        """The frames from a full window's first to its first target."""
        steps = {"last": self.length - 1, "middle": self.length // 2, "whole": 0, "next": self.length}
        return steps[self.target] * self.spacing

    @property
    def ahead(self) -> int:
        """The target frames that follow the window."""
        return self.horizon if self.target == "next" else 0

    @property
    def span(self) -> int:
        """The frames from a window's first to the last that it needs."""
        return (self.length + self.ahead - 1) * self.spacing + 1


@dataclasses.dataclass(frozen=True)
class Frames:
    """Single frames, `stride` apart. Inputs and targets are `[B, F]`, both of that frame."""

    stride: int = 1
    is_random: ClassVar[bool] = False

    def __post_init__(self) -> None:
        _options.check_field(self, "stride", _options.integer, 1, _MAX_FRAMES)


@dataclasses.dataclass(frozen=True)
class WholeClips:
    """Every `spacing`-th frame of each clip or segment, padded to `[B, T, F]` with lengths and masks. Suits `Buckets`.

    An option that is None is off, except with `HumanML3D`. There it is the standard loader's: 40, 199, 4 and 1/3.

    Attributes:
        min_length, max_length: leave out what has fewer or more frames, with a warning. With `max_length` and
            without buckets, every batch is padded to the longest example that there could be.
        multiple: round each length down to a multiple of this. The start is then drawn anew in each epoch.
        shorten: the probability that an example is one `multiple` shorter still.
    """

    spacing: int = 1
    _: dataclasses.KW_ONLY
    min_length: int | None = None
    max_length: int | None = None
    multiple: int | None = None
    shorten: float | None = None

    def __post_init__(self) -> None:
        _options.check_field(self, "spacing", _options.integer, 1, _MAX_FRAMES)
        for name in ("min_length", "max_length", "multiple"):
            _options.check_field(self, name, _options.integer, 1, _MAX_FRAMES, optional=True)
        _options.check_field(self, "shorten", _options.number, 0, 1, optional=True)
        if self.shortest > (self.max_length or self.shortest):
            raise ValueError(
                f"max_length={self.max_length} is below the {self.shortest} frames that min_length={self.min_length} "
                f"and multiple={self.multiple} ask for: raise it, or lower those."
            )

    @property
    def shortest(self) -> int:
        """The frames that an example needs."""
        return max(self.min_length or 1, ((self.multiple or 1) - 1) * self.spacing + 1)

    @property
    def is_random(self) -> bool:
        return bool((self.multiple or 1) > 1 or self.shorten)


Cut = Window | Frames | WholeClips
