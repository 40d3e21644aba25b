"""One `Clip` that holds a batch of transformed windows end to end, so that features are computed for all at once.

A row's transformed clip numbers its frames by ticks, with tick 0 at the window's start, or with repeated ends at its
target. See the kernels' module.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfpipe.kernels.motion import transforms
from tfpipe.motion.clip import ARRAYS, UP_AXES, Clip, axis
from tfpipe.motion.features.transforms import stored
from tfpipe.motion.features.transforms.mirroring import REFLECTIONS, world_reflection
from tfpipe.motion.features.transforms.stored import ArrayReader, Skeleton, StoredClips

# No turn, and half a turn about x, y and z. The kernel's `turns` are these, then the same followed by the row's yaw.
_HALF_TURNS = np.eye(4)
# The matrix of the cross product with each up axis.
_CROSS = {up: np.cross(np.eye(3), axis(up)) for up in UP_AXES}
# Each of the half turns, followed by half a turn about the up axis.
_THEN_UP = {up: np.block([[np.zeros((1, 1)), axis(up)[None]], [-axis(up)[:, None], _CROSS[up].T]]) for up in UP_AXES}
_NO_NOISE = np.empty(0, np.float32)


class Moves(NamedTuple):
    """What happens to each of B rows: it is retimed and mirrored as `times` says, then moved, then turned.

    Attributes:
        clips: the clips' numbers.
        angles: radians about the up axis.
        centres: `[B, 3]`, the point that goes to the origin.
        seeds: for users' functions.
    """

    clips: np.ndarray
    times: np.ndarray
    angles: np.ndarray
    centres: np.ndarray
    noise_keys: np.ndarray
    seeds: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Moves":
        return Moves(*(column[rows] for column in self))


class _Lazy:
    """Before Python 3.12, `functools.cached_property` holds one lock for all instances, and so for all threads."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, clip: Any, _: type) -> Any:
        return self if clip is None else vars(clip).setdefault(self._compute.__name__, self._compute(clip))


class Transformed(Clip):
    """Each row's frames at `firsts[row] + steps`, and their neighbours within `reach`. Arrays are made on first use.

    Args:
        noise: the levels of `Augment.noise_levels`.
        steps: ascending int64 `[T]`.

    Attributes:
        ticks: int64 `[B, K]`. A tick outside the clip is replaced by the nearest inside.
        wanted: int64 `[T]`, the places of `steps` among the K.
    """

    def __init__(
        self,
        source: StoredClips,
        moves: Moves,
        noise: np.ndarray | None,
        firsts: np.ndarray,
        steps: np.ndarray,
        reach: tuple[int, int] = (0, 0),
        read: ArrayReader | None = None,
    ) -> None:
        self.source, self.moves, self.noise, self._firsts = source, moves, noise, firsts[:, None]
        self._read = read or source.array
        self._skeleton: Skeleton = source.skeletons[source.skeleton_of[moves.clips[0]]]
        self._steps = np.unique(steps[:, None] + np.arange(-reach[0], reach[1] + 1)) if any(reach) else steps
        self.wanted = np.searchsorted(self._steps, steps)
        self.ticks = self._inside(self._firsts + self._steps)
        example = self._skeleton.example
        about = {field.name: getattr(example, field.name) for field in dataclasses.fields(Clip)}
        # What the clips lack is None here too, and `need` then names one of them.
        lazy = [name for name in stored.ARRAYS if about[name] is not None]
        vars(self).update({name: None if name in ARRAYS else about[name] for name in about if name not in lazy})

    def __len__(self) -> int:
        return self.ticks.size

    def neighbours(self, offset: int) -> np.ndarray:
        places = np.searchsorted(self._steps, self._inside(self.ticks + offset) - self._firsts)
        rows, width = self.ticks.shape
        return (np.minimum(places, width - 1) + width * np.arange(rows)[:, None]).ravel()

    def shapes(self) -> Iterator[tuple[slice, np.ndarray, str | None]]:
        self._skeleton.example.need("betas")
        width = self.ticks.shape[1]
        for row, number in enumerate(self.moves.clips.tolist()):
            yield slice(row * width, (row + 1) * width), *self.source.shape(number)

    def at(self, rows: np.ndarray, ticks: np.ndarray, reach: tuple[int, int]) -> "Transformed":
        """Returns single frames of some rows' clips."""
        return Transformed(self.source, self.moves.take(rows), self.noise, ticks, np.zeros(1, np.int64), reach)

    def whole(self, row: int) -> Clip:
        """Returns all of a row's transformed clip. Its frame 0 is the tick `low`."""
        moves = self.moves.take(slice(row, row + 1))
        clip, (time,) = self.source.clip(int(moves.clips[0])), moves.times
        steps, read = np.arange(time["high"] - time["low"] + 1), functools.partial(stored.array_of, clip)
        every = Transformed(self.source, moves, self.noise, moves.times["low"], steps, read=read)
        offsets, mirror = clip.offsets, self._skeleton.mirror
        if offsets is not None and mirror and time["mirror"]:
            offsets = offsets[mirror.partners] * self._reflections()[list(self.parents)].astype(offsets.dtype)
        arrays = {name: getattr(every, name) for name in stored.ARRAYS}
        self.source.read.update(name for name, array in arrays.items() if array is not None)
        return dataclasses.replace(clip, offsets=offsets, features=None, **arrays)

    @_Lazy
    def positions(self) -> np.ndarray:
        return self._filled(self.put_positions)

    @_Lazy
    def poses(self) -> np.ndarray:
        return self._filled(self.put_rotations)

    @_Lazy
    def trans(self) -> np.ndarray:
        # It is the root that turns and moves, and a body model's root lies at trans plus its pivot.
        out, maps = np.empty((len(self), 3), np.float32), self._maps()
        pivots = self.source.pivots[self.moves.clips]
        maps[:, 4] = np.einsum("bij,bj->bi", maps[:, 1:4], pivots) - pivots
        transforms.points(*self._stored("trans"), np.zeros((2, 1), np.int64), 3, maps, self._noise([self.root]), out, 0)
        return out

    @_Lazy
    def occluded(self) -> np.ndarray:
        return self.last_visible != self.ticks.reshape(-1, 1)

    @_Lazy
    def last_visible(self) -> np.ndarray:
        """int64 `[N, J]`: the latest tick so far at which each joint was visible, or `low - 1`."""
        return transforms.last_visible(*self._stored("occluded"), self._sources(self.indices(None)))

    rotations = _Lazy(Clip.rotations.func)  # type: ignore[attr-defined]
    local_rotations = _Lazy(Clip.local_rotations.func)  # type: ignore[attr-defined]

    def put_positions(self, joints: list[int], out: np.ndarray, column: int) -> None:
        """Writes some joints' positions into float32 `[N, F]`, from `column` on."""
        self._check_room(out, column + 3 * len(joints))
        arguments = self._sources(joints), 3 * len(self.parents), self._maps(), self._noise(joints)
        transforms.points(*self._stored("positions"), *arguments, out, column)

    def put_rotations(self, joints: list[int], out: np.ndarray, column: int, six: bool = False) -> None:
        """Like `put_positions`, for rotation vectors or, with `six`, the values of `Rotations6D`.

        With C and P for the reflections of a joint and of its parent, a mirrored rotation is P R C. That is C R C,
        which changes signs in the rotation vector, followed by P C, which is half a turn or none.
        """
        width, reflections = 6 if six else 3, self._reflections()
        self._check_room(out, column + width * len(joints))
        for first in range(0, len(joints), transforms.BLOCK):
            some = joints[first : first + transforms.BLOCK]
            parents, signs = np.array(self.parents)[some], np.ones((2, len(some), 3), np.float32)
            signs[1], between = -reflections[some], reflections[parents] * reflections[some]
            plain = len(_HALF_TURNS) * (parents < 0)
            mirrored = plain + np.where(between.min(axis=1) > 0, 0, 1 + between.argmax(axis=1))
            turn_of = np.column_stack([np.arange(len(some)), plain, mirrored])[mirrored > 0]
            sources, size = self._sources(some), 3 * len(self.parents)
            transforms.rotations(
                *self._stored("poses"), sources, size, signs, self._turns(), turn_of, six, out, column + width * first
            )

    def _check_room(self, out: np.ndarray, columns: int) -> None:
        if len(out) != len(self) or out.shape[1] < columns:
            raise IndexError(f"{len(self):,} frames of {columns} columns do not fit into {out.shape}.")

    def _inside(self, ticks: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(ticks, self.moves.times["low"][:, None]), self.moves.times["high"][:, None])

    def _stored(self, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        self._skeleton.example.need(name)
        return *self._read(name, self.moves.clips), self.moves.times, self.ticks

    def _filled(self, put: Callable[[list[int], np.ndarray, int], None]) -> np.ndarray:
        out = np.empty((len(self), 3 * len(self.parents)), np.float32)
        put(self.indices(None), out, 0)
        return out.reshape(len(self), -1, 3)

    def _sources(self, joints: list[int]) -> np.ndarray:
        mirror = self._skeleton.mirror
        return np.array([joints, [mirror.partners[joint] for joint in joints] if mirror else joints], np.int64)

    def _reflections(self) -> np.ndarray:
        """Returns signs `[J + 1, 3]`. The last are the world's, where the parent -1 finds them."""
        mirror = self._skeleton.mirror
        own = REFLECTIONS[mirror.reflections if mirror else [0] * len(self.parents)]
        return np.concatenate([own, world_reflection(self.up)[None]])

    def _maps(self) -> np.ndarray:
        maps, angles = np.zeros((len(self.ticks), 5, 3), np.float32), self.moves.angles[:, None, None]
        signs, cross = np.where(self.moves.times["mirror"][:, None], world_reflection(self.up), 1), _CROSS[self.up]
        maps[:, 0] = self.moves.centres * signs
        maps[:, 1:4] = (np.eye(3) + np.sin(angles) * cross + (1 - np.cos(angles)) * (cross @ cross)) * signs[:, None]
        return maps

    def _turns(self) -> np.ndarray:
        turns, halves = np.empty((len(self.ticks), 8, 4), np.float32), self.moves.angles[:, None, None] / 2
        turns[:, :4], turns[:, 4:] = _HALF_TURNS, np.cos(halves) * _HALF_TURNS + np.sin(halves) * _THEN_UP[self.up]
        return turns

    def _noise(self, joints: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _NO_NOISE if self.noise is None else self.noise, self.moves.noise_keys, np.array(joints)
