"""Decides what happens to each window of a batch, and fills its fields."""

import functools
import warnings
from collections.abc import Iterator

import numpy as np

from tfpipe.errors import DataWarning, some
from tfpipe.kernels.motion.transforms import TIMES
from tfpipe.motion.augment import Augment, Draws
from tfpipe.motion.features.composition import Feature
from tfpipe.motion.features.transforms import canonical
from tfpipe.motion.features.transforms.filling import Filler, WindowsWithin
from tfpipe.motion.features.transforms.stored import StoredClips
from tfpipe.motion.features.transforms.transformed import Moves, Transformed
from tfpipe.motion.window_index import Rows
from tfpipe.motion.windows import Cut, WholeClips

# In frames. It keeps rounding from losing a tick that lies exactly on a clip's edge.
_SLACK = 1e-6


class Transformer:
    """Transforms windows that are cut in one way. `anchor` is the value of `canonical`."""

    def __init__(self, source: StoredClips, augment: Augment, anchor: str | None, cut: Cut) -> None:
        self._source, self._augment, self._anchor, self._cut = source, augment, anchor, cut
        self._spacing, self._ahead = getattr(cut, "spacing", 1), getattr(cut, "ahead", 0)
        self._noise = augment.noise_levels()
        self._used: set[str] = set()

    def moves(self, rows: Rows, bounds: tuple[np.ndarray, np.ndarray], seeds: np.ndarray) -> tuple[Rows, Moves]:
        """Returns the inputs' rows, which another speed may have moved or shortened, and what happens to them.

        `bounds` are each row's first frame and end, which it must stay within. The rows' own come back in ticks.
        """
        draws = self._augment.draw(seeds)
        # With repeated ends any speed fits, and the target stays on its frame.
        rows, speeds = (rows, draws.speed) if rows.bounds else self._fitted(rows, bounds, draws.speed)
        lead = getattr(self._cut, "lead", 0) if rows.bounds else 0
        moves = self._unmoved(rows._replace(starts=rows.starts + lead), bounds, draws._replace(speed=speeds), seeds)
        if rows.bounds:
            low, high = (rows.starts + lead + ticks for ticks in _end_ticks(moves))
            rows = rows._replace(bounds=(low, high + 1))
        angles, places = np.zeros(len(seeds)), np.zeros((len(seeds), 3))
        if self._anchor:
            ticks = (rows.counts - 1) * (self._spacing if self._anchor == "last" else 0)
            if rows.bounds:
                ticks = (ticks - lead).clip(*_end_ticks(moves))
            for group in self._groups(rows.clips):
                frames = Transformed(self._source, moves.take(group), None, ticks[group], np.zeros(1, np.int64))
                angles[group], places[group] = -canonical.headings(frames), canonical.ground_points(frames)
        return rows, moves._replace(angles=angles + draws.yaw, centres=places)

    def filler(self, feature: Feature) -> Filler:
        """Tries the feature on a frame of each skeleton, so that what it lacks is found when the loader is built."""
        if any(getattr(part, "READS_STORED", False) for part in feature.walk()):
            raise ValueError(
                "augment and canonical change joints, and cannot change the features that come with a source. "
                "Leave them out, or use features such as motion.Positions()."
            )
        numbers = np.unique(self._source.skeleton_of, return_index=True)[1]
        zeros = np.zeros_like(numbers)
        rows = Rows(numbers, zeros, zeros + 1, 1)
        _, moves = self.moves(rows, (zeros, zeros + 1 + self._ahead * self._spacing), zeros.astype(np.uint64))
        self._source.read.clear()
        probes = (self._windows(moves.take(slice(row, row + 1)), zeros[:1], 1, True) for row in range(len(numbers)))
        fillers = [Filler(feature, probe) for probe in probes]
        self._used |= self._source.read
        return fillers[0]

    def check_effects(self) -> None:
        """Call it when all fields have their filler."""
        if self._noise is not None and not self._used & {"positions", "trans"}:
            raise ValueError(
                f"noise={self._augment.noise:g} would have no effect: it is added to positions, and these features "
                "read none. Leave it out."
            )
        misfits = [name for _, mirror in self._source.skeletons if mirror for name in mirror.misfits]
        if misfits and "poses" in self._used:
            warnings.warn(
                f"The skeleton's rest pose is not symmetric at {some(misfits)}, so mirrored rotations give other "
                "positions on it than the mirrored ones. Use features of positions, or leave mirror out.",
                DataWarning,
                stacklevel=5,
            )

    def fill(self, filler: Filler, moves: Moves, rows: Rows, is_target: bool, out: np.ndarray) -> None:
        """Fills `[B, T, F]` with the frames of `rows`, whose starts count ticks from the moves' origins."""
        firsts = rows.starts - moves.times["origin"].astype(np.int64)
        is_noisy = not (is_target and self._augment.clean_targets)
        self._fill(filler, moves, firsts, is_noisy, out)
        for row in np.flatnonzero(rows.counts < rows.width):
            out[row, rows.counts[row] :] = 0
        if rows.bounds is None:
            return
        # An end frame's features are repeated, as stored ones are: its velocity, and not that of a frozen pose.
        ticks = firsts[:, None] + np.arange(rows.width) * self._spacing
        for ends, is_past in zip(_end_ticks(moves), (np.less, np.greater), strict=True):
            past = is_past(ticks, ends[:, None])
            if len(reaching := np.flatnonzero(past.any(axis=1))):
                frames = np.empty((len(reaching), 1, filler.columns), np.float32)
                self._fill(filler, moves.take(reaching), ends[reaching], is_noisy, frames)
                out[past] = frames[:, 0].repeat(past[reaching].sum(axis=1), axis=0)

    def _fill(self, filler: Filler, moves: Moves, firsts: np.ndarray, is_noisy: bool, out: np.ndarray) -> None:
        for group in self._groups(moves.clips):
            part = out[group]
            filler(self._windows(moves.take(group), firsts[group], out.shape[1], is_noisy), part)
            if not isinstance(group, slice):
                out[group] = part

    def _fitted(self, rows: Rows, bounds: tuple[np.ndarray, np.ndarray], speeds: np.ndarray) -> tuple[Rows, np.ndarray]:
        first, last = bounds[0], bounds[1] - 1
        if isinstance(self._cut, WholeClips):
            # Only these can be shortened, and no further than their options allow.
            multiple, fewest = self._cut.multiple or 1, -(-self._cut.shortest // self._spacing)
            fitting = ((last - first + _SLACK) / (speeds * self._spacing)).astype(np.int64) + 1
            allowed = np.maximum(fitting // multiple, -(-fewest // multiple)) * multiple
            rows = rows._replace(counts=np.minimum(rows.counts, allowed))
        ticks = (rows.counts - 1 + self._ahead) * self._spacing
        speeds = np.where(ticks * speeds > last - first, (last - first) / np.maximum(ticks, 1), speeds)
        latest = np.floor(last - ticks * speeds + _SLACK).astype(np.int64)
        return rows._replace(starts=np.minimum(rows.starts, latest)), speeds

    def _unmoved(self, rows: Rows, bounds: tuple[np.ndarray, np.ndarray], draws: Draws, seeds: np.ndarray) -> Moves:
        times, frames = np.empty(len(seeds), TIMES), self._source.clips.catalogue.lengths[rows.clips]
        times["origin"], times["speed"], times["mirror"] = rows.starts, draws.speed, draws.mirror
        times["frames"], times["first"], times["end"] = frames, *bounds
        times["low"] = np.ceil((-rows.starts - _SLACK) / draws.speed)
        times["high"] = np.floor((frames - 1 - rows.starts + _SLACK) / draws.speed)
        return Moves(rows.clips, times, np.zeros(len(seeds)), np.zeros((len(seeds), 3)), draws.noise_keys, seeds)

    def _groups(self, numbers: np.ndarray) -> Iterator[np.ndarray | slice]:
        """Yields the rows that share a skeleton."""
        skeletons = self._source.skeleton_of[numbers]
        if (skeletons == skeletons[0]).all():
            yield slice(None)
        else:
            yield from (np.flatnonzero(skeletons == each) for each in np.unique(skeletons))

    def _windows(self, moves: Moves, firsts: np.ndarray, width: int, is_noisy: bool) -> WindowsWithin:
        noise, steps = self._noise if is_noisy else None, np.arange(width) * self._spacing
        return functools.cache(functools.partial(Transformed, self._source, moves, noise, firsts, steps))


def _end_ticks(moves: Moves) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first and the last tick in each row's span."""
    first, end, origin, speed = (moves.times[name] for name in ("first", "end", "origin", "speed"))
    low, high = np.ceil((first - origin - _SLACK) / speed), np.floor((end - 1 - origin + _SLACK) / speed)
    return low.astype(np.int64), high.astype(np.int64)
