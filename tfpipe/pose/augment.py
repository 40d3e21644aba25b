"""The options of augmentation, and their draws. Each kind hashes the example's seed with a purpose of its own."""

import dataclasses
import enum
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfpipe import _options
from tfpipe.kernels import hashing

# A draw that must meet a condition gets this many tries. Each succeeds about one time in three.
_TRIES = 48
_MOST_PASTED = 7


class Purpose(enum.IntEnum):
    """These numbers fix the draws of every saved run."""

    SHIFT, ZOOM, ROLL, FLIP, PARTIAL, COLOUR, OCCLUDE, ERASE, PASTE, BACKGROUND, CAMERA = range(1, 12)


def draw(seeds: np.ndarray, purpose: Purpose, count: int) -> np.ndarray:
    """Returns float64 `[count, B]` in [0, 1)."""
    return hashing.uniform(seeds, int(purpose), count).T


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augment:
    """Random changes to each example. The defaults are MeTRAbs's, and turning one off changes no other's draws.

    `Augment(flip=0)` is all of them but mirroring, and `Augment.only(roll=20)` is rotation alone.

    Attributes:
        shift: move the box's centre by up to this share of its longer side, in any direction.
        zoom: the range of the magnification, as `(least, most)`.
        roll: rotate by up to this many degrees either way.
        full_roll: the probability of rotating by up to 180 degrees instead.
        flip: the probability of mirroring, which also swaps left and right joints.
        partial_visibility: the probability of showing only a square part of the box.
        color: change brightness, contrast, hue and saturation, in a random order.
        occlude: the probability of an occlusion. Half of those erase and half paste; a kind that is off does nothing.
        occlude_scale: multiplies the erased area and the pasted objects' size.
        erase: allow occlusion by a rectangle of noise.
        occluders: a folder of cut-outs with alpha, of which 1 to 7 are pasted. Without it, nothing is pasted.
        background: the probability of replacing what is outside the mask, for examples that have one.
        backgrounds: a folder of photos to use as backgrounds.
    """

    shift: float = 0.1
    zoom: Sequence[float] = (0.75, 1.25)
    roll: float = 20.0
    full_roll: float = 0.0
    flip: float = 0.5
    partial_visibility: float = 0.0
    color: bool = True
    occlude: float = 0.7
    occlude_scale: float = 0.8
    erase: bool = True
    occluders: str | os.PathLike[str] | None = None
    background: float = 0.0
    backgrounds: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        probabilities = ("full_roll", "flip", "partial_visibility", "occlude", "background")
        for name, most in (dict.fromkeys(probabilities, 1) | {"shift": 1, "roll": 180, "occlude_scale": 3}).items():
            # False turns a kind off. True is refused: it could mean the usual strength, or always.
            value = 0 if getattr(self, name) is False else getattr(self, name)
            _options.set_fields(self, **{name: _options.number(name, value, 0, most)})
        for name in ("color", "erase"):
            _options.boolean(name, getattr(self, name))
        _options.check_field(self, "zoom", _options.interval, 0.01, 100)
        if self.background and self.backgrounds is None:
            raise ValueError(f"background={self.background} needs backgrounds=, a folder of photos.")

    @classmethod
    def only(cls, **options: Any) -> "Augment":
        """Returns these kinds alone, as in `Augment.only(roll=20)`."""
        off: dict[str, Any] = {"shift": 0, "zoom": (1, 1), "roll": 0, "flip": 0, "color": False, "occlude": 0}
        return cls(**off | options)

    def framing(self, boxes: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the centres `[B, 2]` of the crops, and the boxes' longer sides as vectors `[B, 2]`."""
        centres, sizes = boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]
        if self.partial_visibility:
            centres, sizes = self._parts(centres, sizes, seeds)
        longer = np.where(sizes[:, :1] >= sizes[:, 1:], (1, 0), (0, 1)) * sizes
        return centres + self.shift * sizes.max(axis=1, keepdims=True) * in_disc(*draw(seeds, Purpose.SHIFT, 2)), longer

    def turning(self, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each example's zoom, roll in radians, and whether it is flipped."""
        (zoom,), (flip,) = draw(seeds, Purpose.ZOOM, 1), draw(seeds, Purpose.FLIP, 1)
        roll, full = draw(seeds, Purpose.ROLL, 2)
        angles = np.radians((2 * roll - 1) * np.where(full < self.full_roll, 180, self.roll))
        return self.zoom[0] + zoom * (self.zoom[1] - self.zoom[0]), angles, flip < self.flip

    def colouring(self, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the order `[B, 4 or 0]` and the amounts `[B, 4]` for `colour.finish`."""
        draws = draw(seeds, Purpose.COLOUR, 8).T
        order = np.argsort(draws[:, 4 : 8 if self.color else 4], axis=1)
        return order, (-0.125, 0.5, -72, 0.5) + draws[:, :4] * (0.25, 1, 144, 1)

    def erasing(self, seeds: np.ndarray, side: int | tuple[int, int]) -> np.ndarray:
        """Returns int64 `[B, 4]`: left, top, right and bottom, all 0 where nothing is erased."""
        height, width = height_and_width(side)
        area, shape, x, y = draw(seeds, Purpose.ERASE, 4 * _TRIES).reshape(4, _TRIES, -1)
        area, ratio = area / 3 * (height * width) * self.occlude_scale, 0.3 + shape * (1 / 0.3 - 0.3)
        left, top = np.floor(x * width), np.floor(y * height)
        right, bottom = left + np.rint(np.sqrt(area / ratio)), top + np.rint(np.sqrt(area * ratio))
        chosen, found = _first((right <= width) & (bottom <= height), left, top, right, bottom)
        return (chosen * (found & self._occluded(seeds)[0] & self.erase)).T.astype(np.int64, order="C")

    def pasting(
        self, seeds: np.ndarray, side: int | tuple[int, int], occluders: int
    ) -> list[list[tuple[int, float, float, float]]]:
        """Returns for each example its cut-outs' numbers, centres and scales."""
        draws = draw(seeds, Purpose.PASTE, 1 + 4 * _MOST_PASTED).T
        counts = (1 + draws[:, 0] * _MOST_PASTED).astype(int) * self._occluded(seeds)[1]
        height, width = height_and_width(side)
        scale = math.sqrt(height * width) / 256 * self.occlude_scale
        return [
            [
                (int(which * occluders), u * width, v * height, (0.2 + 0.8 * size) * scale)
                for which, u, v, size in each[:count]
            ]
            for each, count in zip(draws[:, 1:].reshape(len(seeds), -1, 4).tolist(), counts * (scale > 0), strict=True)
        ]

    def _occluded(self, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns who is erased, and who gets objects."""
        coin, chance = draw(seeds, Purpose.OCCLUDE, 2)
        return (chance < self.occlude) & (coin < 0.5), (chance < self.occlude) & (coin >= 0.5)

    def _parts(self, centres: np.ndarray, sizes: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        draws = draw(seeds, Purpose.PARTIAL, 1 + 3 * _TRIES)
        left, right, bottom = draws[1:].reshape(3, _TRIES, -1) / 2 + np.reshape([0, 0.5, 0.5], (3, 1, 1))
        size = right - left
        (x, y, size), found = _first((size > 0.5) & (size < bottom), left + size / 2, bottom - size / 2, size)
        chosen, whole = (found & (draws[0] < self.partial_visibility))[:, None], sizes.max(axis=1, keepdims=True)
        moved = centres + (np.stack([x, y], axis=1) - 0.5) * whole
        return np.where(chosen, moved, centres), np.where(chosen, size[:, None] * whole, sizes)


def height_and_width(side: int | tuple[int, int]) -> tuple[int, int]:
    return side if isinstance(side, tuple) else (side, side)


def in_disc(angle: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Takes two uniform draws `[B]`, and returns points `[B, 2]` that are uniform in the unit disc."""
    return np.sqrt(radius)[:, None] * np.stack([np.cos(2 * np.pi * angle), np.sin(2 * np.pi * angle)], axis=1)


def _first(fits: np.ndarray, *values: np.ndarray) -> tuple[np.ndarray, Any]:
    """Takes `[tries, B]` each. Returns the values of each example's first try that fits, and whether any does."""
    return np.stack(values)[:, fits.argmax(axis=0), np.arange(fits.shape[1])], fits.any(axis=0)
