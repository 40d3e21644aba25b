"""A schedule applied to some examples: the ids of any step, computed on their own."""

import bisect
import copy
import dataclasses
import itertools
import warnings
from typing import Any

import numpy as np

from tfpipe._jit import jit_with_gil
from tfpipe.core.schedule import groups
from tfpipe.core.schedule.groups import Group, Selection
from tfpipe.core.schedule.options import Schedule
from tfpipe.core.schedule.packing import PackedRows, Packing
from tfpipe.core.schedule.weights import Lottery
from tfpipe.errors import DataWarning
from tfpipe.kernels import hashing

_ORDER, _EXAMPLES, _BATCHES, _LOTTERY, _VIEWS, _EXCHANGES = range(6)
_ALL = np.empty(0, np.int64)
_SAMPLE = 6


@dataclasses.dataclass(slots=True)
class Step:
    """One shard's part of one batch, as a loader's `build` function gets it.

    Attributes:
        ids: int64 `[B]`, the numbers of the examples to build.
        width: the length to pad them to, if the loader was given `lengths`. It is the same on every shard.
    """

    ids: np.ndarray
    # How many rows come before the repeated ones of remainder="pad".
    real: int
    # A hash of the seed, the stream and the epoch; or one for each row, where rows are of several epochs.
    key: int | np.ndarray
    group: int
    # What all shards pad to the longest of: their examples, or the arguments that `longest` finds it from.
    whole: np.ndarray | tuple[Any, ...]
    # What tells the rows' seeds apart: the examples' identities, or the slots that drew them.
    seeding: np.ndarray
    number: int
    view: int = 0
    width: int | None = None
    # With packing, row i holds the examples `ids[edges[i] : edges[i + 1]]`.
    edges: np.ndarray | None = None
    # Nobody will read the batch's images, so a loader may leave them blank.
    labels_only: bool = False

    @property
    def rows(self) -> int:
        return len(self.ids) if self.edges is None else len(self.edges) - 1

    def seeds(self) -> np.ndarray:
        """Returns uint64 `[B]`: each example's seed in this epoch, whatever batch or shard it falls in."""
        seeds = _hashes(self.key, _EXAMPLES, self.seeding)
        return _hashes(self.view, _VIEWS, seeds.view(np.int64)) if self.view else seeds

    def weights(self) -> np.ndarray:
        """Returns float32 `[B]`: 1 for real rows and 0 for repeated ones."""
        return (np.arange(self.rows) < self.real).astype(np.float32)


class Plan:
    """Steps count from 0 through all epochs. A step costs the same wherever it is, and no epoch is stored.

    Args:
        examples: how many there are; their ids are `range(examples)`.
        stream: tells apart loaders that share a seed.
        lengths: int64 `[examples]` of the field that decides the bucket, after any truncation.
        selection: the examples to load, by default all.
        identities: int64 `[examples]` that seed the examples in place of their ids, so that an example has the
            same seed in every split that holds it.
    """

    def __init__(
        self,
        schedule: Schedule,
        examples: int,
        stream: int = 0,
        *,
        lengths: np.ndarray | None = None,
        selection: Selection | None = None,
        identities: np.ndarray | None = None,
    ) -> None:
        self.count, self.lengths, self._identities = examples, lengths, identities
        self._key = hashing.fold(hashing.from_seed(schedule.seed), stream)
        self._arrange(schedule, selection or Selection())

    def _arrange(self, schedule: Schedule, selection: Selection) -> None:
        self.schedule, self.selection = schedule, selection
        self._lottery: Lottery | None = None
        self._packed: PackedRows | None = None
        self._members, self.groups = self._group(self.count)
        if selection.weights is not None:
            lottery = Lottery(self.groups, list(map(self.members, range(len(self.groups)))), selection.weights)
            self._members, self.groups, self._lottery = _ALL, lottery.groups, lottery
        dropping = schedule.remainder == "drop"
        batches = (group.size // group.rows if dropping else -(-group.size // group.rows) for group in self.groups)
        self._first_batches = list(itertools.accumulate(batches, initial=0))
        self.steps_per_epoch = self._first_batches.pop()
        if dropping:
            self._report_unseen()
        self._follow(schedule)

    def _follow(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._check_rows()
        sizes = {rows for group in self.groups for rows in self.batch_sizes(group)}
        self.max_rows = max(sizes)
        self.static_rows = self.max_rows if len(sizes) == 1 else None
        self.total_steps = schedule.total_steps(self.steps_per_epoch)

    def again(self, schedule: Schedule) -> "Plan":
        """Returns the same global batches, for a schedule with another length, start, shard or padding."""
        plan = copy.copy(self)
        plan._follow(schedule)
        return plan

    def ids(self) -> np.ndarray:
        """Returns the examples that are loaded, int64 `[K]`."""
        return np.arange(self.count) if self.selection.ids is None else self.selection.ids

    def chosen(self) -> np.ndarray | None:
        """Returns the examples that `select` and `weighted` have left, rising, or None if neither was used."""
        if self._lottery is not None:
            return np.sort(np.concatenate(self._lottery.members))
        return np.sort(self.ids()) if self.selection.by_user else None

    def select(self, ids: np.ndarray) -> "Plan":
        return self._with(self.schedule, ids=ids, by_user=True)

    def weighted(self, weights: np.ndarray) -> "Plan":
        """Takes a weight for each of `ids()`. It multiplies any that the example already has."""
        if self._packed is not None:
            raise ValueError(
                "weighted draws other lengths in each epoch, and Packing fills its rows only once: use Buckets, or "
                "repeat examples in the data."
            )
        spread = np.zeros(self.count)
        spread[self.ids()] = weights
        return self._with(
            self.schedule, weights=spread * (1 if self.selection.weights is None else self.selection.weights)
        )

    def sample(self, also: np.ndarray) -> "Plan":
        """Returns a few examples, one to a step: the shortest, the longest, some evenly spaced ones, and `also`."""
        ids = self.ids() if self._lottery is None else np.concatenate(self._lottery.members)
        places = np.linspace(0, len(ids) - 1, _SAMPLE).astype(np.int64).tolist()
        if self.lengths is not None:
            places += [self.lengths[ids].argmin(), self.lengths[ids].argmax()]
        return self._with(Schedule(1), ids=np.union1d(ids[places], also), weights=None)

    def without_schedule(self) -> "Plan":
        """Returns the same examples for a mixture, whose own schedule decides the batches."""
        return self._with(Schedule(1))

    def _with(self, schedule: Schedule, **changes: Any) -> "Plan":
        plan = copy.copy(self)
        plan._arrange(schedule, dataclasses.replace(self.selection, **changes))
        return plan

    def _group(self, examples: int) -> tuple[np.ndarray, list[Group]]:
        kept, buckets = self.selection.ids, self.schedule.buckets
        if not (examples if kept is None else len(kept)):
            raise ValueError(
                "There are no examples to load" + (f": all {examples:,} are dropped." if examples else ".")
            )
        if buckets is None:
            size = examples if kept is None else len(kept)
            return _ALL if kept is None else kept, [Group(0, size, self.schedule.batch_size, None)]
        if self.lengths is None:
            raise ValueError(f"buckets={buckets!r} needs examples of varying length, and these have one shape.")
        lengths = self.lengths if kept is None else self.lengths[kept]
        if isinstance(buckets, Packing):
            self._packed = PackedRows(self.ids(), lengths, buckets.length)
            return _ALL, [Group(0, len(self._packed), self.schedule.batch_size, buckets.length)]
        members, found = groups.into_buckets(buckets, self.schedule.batch_size, lengths)
        return members if kept is None else kept[members], found

    def _check_rows(self) -> None:
        shards = self.schedule.shard[1]
        for group in self.groups:
            if group.rows % shards:
                raise ValueError(
                    f"tokens gives batches of {group.rows} rows at length {group.limit}, which do not divide among "
                    f"shard={self.schedule.shard}: set multiple={shards} in Buckets."
                )

    def _report_unseen(self) -> None:
        unseen = [group for group in self.groups if group.size < group.rows]
        cure = 'use smaller batches, or remainder="keep" or "pad"'
        if len(unseen) == len(self.groups):
            what = "examples" if self._packed is None else "packed rows"
            raise ValueError(
                f'remainder="drop" leaves nothing of {sum(group.size for group in unseen):,} {what} in batches '
                f"of {min(group.rows for group in unseen):,}: {cure}."
            )
        if unseen:
            where = ", ".join(f"{group.size:,} up to length {group.limit:,}" for group in unseen)
            message = f'With remainder="drop", buckets smaller than a batch are never seen ({where}): {cure}.'
            warnings.warn(message, DataWarning, stacklevel=4)

    def batch_sizes(self, group: Group) -> set[int]:
        """Returns the numbers of rows that a shard's batches of this group can have."""
        whole, left = divmod(group.size, group.rows)
        sizes = {group.rows // self.schedule.shard[1]} if whole or self.schedule.remainder == "pad" else set()
        return sizes | ({left} if left and self.schedule.remainder == "keep" else set())

    def members(self, number: int) -> np.ndarray:
        """Returns the examples of the group with this number."""
        if self._lottery is not None:
            return self._lottery.members[number]
        start, size, *_ = self.groups[number]
        return self._members[start : start + size] if len(self._members) else np.arange(size)

    def step(self, number: int) -> Step:
        schedule = self.schedule
        epoch, batch = divmod(number, self.steps_per_epoch)
        mixed = schedule.shuffle and schedule.buckets is not None and self._packed is None
        key, batch = _key_and_batch(self._key, epoch, batch, self.steps_per_epoch if mixed else 0)
        index = bisect.bisect_right(self._first_batches, batch) - 1
        start, size, rows, _ = self.groups[index]
        first = (batch - self._first_batches[index]) * rows
        real = min(size - first, rows)
        shard, shards = schedule.shard
        own = real if schedule.remainder == "keep" else rows // shards
        source = self._members, start, size, first, real, bool(schedule.shuffle), key, index
        ids, edges = _ids(shard * own, own, *source), None
        if self._packed is not None:
            ids, edges = self._packed.take(ids, bool(schedule.shuffle), hashing.fold(key, _EXCHANGES))
        ids, seeding = self._examples(ids, key, index)
        whole: Any = source if shards > 1 else ids
        if shards > 1 and self._lottery is not None and self.lengths is not None:
            whole, _ = self._examples(_ids(0, real, *source), key, index)
        return Step(ids, min(max(real - shard * own, 0), own), key, index, whole, seeding, number, 0, None, edges)

    def _examples(self, ids: np.ndarray, key: int | np.ndarray, group: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns a step's `ids` and `seeding`. With weights, the given ids are places among a group's slots."""
        if self._lottery is None:
            return ids, ids if self._identities is None else self._identities[ids]
        slots = ids + self.groups[group].start
        return self._lottery.draw(group, _hashes(key, _LOTTERY, slots)), slots

    def left_out(self, group: Group) -> int:
        """Returns how many of a group's examples each epoch drops."""
        return group.size % group.rows if self.schedule.remainder == "drop" else 0

    def cycle(self, number: int, rows: int, own: range, shuffle: bool, key: int) -> Step:
        """Returns the rows `own` of an endless stream's batch. Epochs join end to end, so no row is short or lost.

        It follows the plan's examples and nothing of its schedule. There must be no buckets.
        """
        size = self.groups[0].size
        epoch, place = divmod(number * rows, size)
        seen = range(rows) if self.lengths is not None else own
        ids, keys = _cycle(epoch, place + seen.start, len(seen), self._members, size, bool(shuffle), key)
        ids, seeding = self._examples(ids, keys, 0)
        mine = slice(own.start - seen.start, own.stop - seen.start)
        return Step(ids[mine], len(own), keys[mine], 0, ids, seeding[mine], number)


def _hashes(key: int | np.ndarray, purpose: int, values: np.ndarray) -> np.ndarray:
    """Returns a uint64 hash of each int64 value, under one key or a key for each."""
    if isinstance(key, np.ndarray):
        return _hash_pairs(key, purpose, values)
    return hashing.fold_each(hashing.fold(key, purpose), values)


@jit_with_gil
def _hash_pairs(keys: np.ndarray, purpose: int, values: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(keys), np.uint64)
    for i in range(len(keys)):
        hashes[i] = hashing.fold(hashing.fold(keys[i], purpose), values[i])
    return hashes


@jit_with_gil
def _cycle(
    epoch: int, place: int, rows: int, members: np.ndarray, size: int, shuffle: bool, key: int
) -> tuple[np.ndarray, np.ndarray]:
    ids, keys = np.empty(rows, np.int64), np.empty(rows, np.int64)
    for row in range(rows):
        keys[row], id = hashing.fold(key, epoch + (place + row) // size), (place + row) % size
        id = hashing.shuffled(id, size, hashing.fold(keys[row], _ORDER)) if shuffle else id
        ids[row] = members[id] if len(members) else id
    return ids, keys


@jit_with_gil
def _key_and_batch(key: int, epoch: int, batch: int, shuffled_among: int) -> tuple[int, int]:
    key = hashing.fold(key, epoch)
    return key, hashing.shuffled(batch, shuffled_among, hashing.fold(key, _BATCHES)) if shuffled_among else batch


@jit_with_gil
def _ids(
    row: int,
    rows: int,
    members: np.ndarray,
    start: int,
    size: int,
    first: int,
    real: int,
    shuffle: bool,
    key: int,
    group: int,
) -> np.ndarray:
    """Returns `rows` ids from `row` on, of the batch that holds a group's places from `first` to `first + real`."""
    ids = np.arange(row, row + rows)
    if row + rows > real:
        # Repeats come from the same batch, so that they never lengthen it.
        ids %= real
    ids += first
    if shuffle:
        ids = hashing.shuffled_each(ids, size, hashing.fold(hashing.fold(key, _ORDER), group))
    if len(members):
        for i in range(rows):
            ids[i] = members[start + ids[i]]
    return ids


@jit_with_gil
def longest(
    lengths: np.ndarray,
    candidates: np.ndarray,
    members: np.ndarray,
    start: int,
    size: int,
    first: int,
    real: int,
    shuffle: bool,
    key: int,
    group: int,
) -> int:
    """Returns the greatest length in a global batch, which may be far larger than a shard's part of it.

    It goes through the batch's rows, and at once asks of the group's longest examples, whose places `candidates` has
    in falling order, whether they are in the batch. A large batch soon holds one of them.
    """
    key, best = hashing.fold(hashing.fold(key, _ORDER), group), 0
    for i in range(real):
        bound = lengths[members[start + candidates[i]] if len(members) else candidates[i]]
        position = hashing.position_of(candidates[i], size, key) if shuffle else candidates[i]
        if bound <= best or first <= position < first + real:
            return max(bound, best)
        place = hashing.shuffled(first + i, size, key) if shuffle else first + i
        best = max(best, lengths[members[start + place] if len(members) else place])
    return best
