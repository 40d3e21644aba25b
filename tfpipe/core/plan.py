"""A schedule applied to a number of examples: the ids of any step, computed on their own."""

import dataclasses
import math

import numpy as np

from tfpipe.core.schedule import Schedule
from tfpipe.kernels import hashing

_ORDER, _EXAMPLES = range(2)
_MAX_STEPS = 2**62


@dataclasses.dataclass(frozen=True, slots=True)
class Step:
    """One shard's part of one batch.

    Attributes:
        ids: int64 `[B]`, the examples.
        real: how many of them come before the repeated rows of `remainder="pad"`.
        key: a hash of the seed, the stream and the pass.
    """

    ids: np.ndarray
    real: int
    key: int

    def seeds(self) -> np.ndarray:
        """Returns uint64 `[B]`: each example's seed in this pass, whatever batch or shard it falls in."""
        return hashing.fold_each(hashing.fold(self.key, _EXAMPLES), self.ids)

    def weights(self) -> np.ndarray:
        """Returns float32 `[B]`: 1 for real rows and 0 for repeated ones."""
        return (np.arange(len(self.ids)) < self.real).astype(np.float32)


class Plan:
    """Steps count from 0 through all passes. A step costs the same wherever it is, and nothing is stored.

    Args:
        examples: how many there are; their ids are `range(examples)`.
        stream: tells apart loaders that share a seed.
    """

    def __init__(self, schedule: Schedule, examples: int, stream: int = 0) -> None:
        if examples == 0:
            raise ValueError("There are no examples to load.")
        self.schedule, self.examples = schedule, examples
        whole, left = divmod(examples, schedule.batch_size)
        self.steps_per_epoch = whole + (left > 0 and schedule.remainder != "drop")
        if not self.steps_per_epoch:
            raise ValueError(
                f'batch_size={schedule.batch_size} with remainder="drop" leaves nothing of {examples} examples: '
                'use a smaller batch_size, or remainder="keep" or "pad".'
            )
        self.max_rows = schedule.batch_size // schedule.shard[1]
        self.static_rows: int | None = self.max_rows
        if schedule.remainder == "keep" and left:
            self.static_rows = None if whole else left
        self._key = hashing.fold(hashing.from_seed(schedule.seed), stream)
        self.total_steps = self._total_steps()

    def _total_steps(self) -> int | None:
        """Returns the stream's end, or None if there is none."""
        epochs, start = self.schedule.epochs, self.schedule.start_step
        if epochs is None or epochs == math.inf:
            return None
        total = int(epochs) * self.steps_per_epoch
        if total > _MAX_STEPS:
            raise ValueError(f"epochs={epochs} is too large: use math.inf for an endless stream.")
        if start > total:
            raise ValueError(
                f"start_step={start} is past the end: epochs={epochs} has {total} steps. "
                "Raise epochs, or resume with the same data and batch_size."
            )
        return total

    def step(self, number: int) -> Step:
        epoch, batch = divmod(number, self.steps_per_epoch)
        key = hashing.fold(self._key, epoch)
        first = batch * self.schedule.batch_size + self.schedule.shard[0] * self.max_rows
        real = min(max(self.examples - first, 0), self.max_rows)
        positions = np.arange(first, first + (real if self.schedule.remainder == "keep" else self.max_rows))
        if real < len(positions):
            positions %= self.examples
        if self.schedule.shuffle:
            positions = hashing.shuffled_each(positions, self.examples, hashing.fold(hashing.fold(key, _ORDER), 0))
        return Step(positions, real, key)
