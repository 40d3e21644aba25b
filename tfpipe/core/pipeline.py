"""A plan joined with the function that builds its steps, so that batch number k is a pure function of k."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfpipe import _options
from tfpipe.core import fingerprint
from tfpipe.core.fields import Batch, Field
from tfpipe.core.fingerprint import Description
from tfpipe.core.schedule.options import Schedule
from tfpipe.core.schedule.padding import Widths
from tfpipe.core.schedule.plan import Step
from tfpipe.core.schedule.sections import Sections, Steps
from tfpipe.core.schedule.streams import Streams
from tfpipe.core.supervised import Supervised

_CALL_FEWEST, _CALL_BATCHES, _CALL_RESULTS, _CALL_BYTES = 4, 64, 256, 32 << 20


class Batcher(NamedTuple):
    """What builds the batches of one plan.

    Attributes:
        build: returns exactly `fields`. It runs in several threads at once.
        widths: those of the field that decides the bucket, for `report`.
        together: how many batches a thread builds in one go, from `batches_per_call`.
    """

    build: Callable[[Step], Batch]
    fields: Mapping[str, Field]
    widths: Widths | None = None
    together: int = 1


def batches_per_call(plan: Steps, batch_bytes: int, fields: int) -> int:
    """For loaders whose batches are mere copies: waking a thread costs many times a small batch."""
    most = min(_CALL_BYTES // max(batch_bytes, 1), _CALL_RESULTS // fields, _CALL_BATCHES, plan.steps_per_epoch)
    if plan.schedule.max_unconsumed is not None:
        # One call's batches are being handed out while the next call's are built.
        most = min(most, plan.schedule.max_unconsumed // plan.max_rows // 2)
    return most if most >= _CALL_FEWEST else 1


def batches_together(parts: Sequence[Batcher]) -> int:
    """For a batch that is made of several. Each part then keeps within its share of a call's limits."""
    return max(min(part.together for part in parts) // len(parts), 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline:
    """All that a `Loader` is, apart from its place in the epochs. `dataclasses.replace` gives another.

    Attributes:
        bind: makes the batcher. Padded shapes depend on the plan, so it is called again whenever that changes.
        examples: returns the columns of `Loader.examples` for some ids.
        is_random: whether the examples' seeds change their values.
        constant: the fields that no seed changes, which `views` does not repeat.
        supervise: takes the fields, `views` and `extras`, and chooses the tuple for Keras. Or None, for dicts.
        balance: scale each batch's `weight` by its global rows over `batch_size`.
        pads_with_zeros: a row of weight 0 holds zeros, and not a repeated example.
        statistics: takes a field's name, and returns what undoes its normalisation.
        beside: further streams, whose batches for the same step numbers add their fields to these.
        views: for each field that `Loader.views` added, the field that it repeats.
        extras: the fields that `Loader.map` added beside all of the others.
        methods: the calls of `select`, `weighted`, `views` and `map` that led here, for the fingerprint.
        maps: how many of them are of `map`, each of which has draws of its own.
    """

    plan: Steps
    bind: Callable[[Steps], Batcher]
    _: dataclasses.KW_ONLY
    examples: Callable[[np.ndarray], Mapping[str, np.ndarray]]
    description: Callable[[], Description]
    is_random: bool
    constant: Collection[str] = ()
    supervise: Callable[..., Supervised] | None = None
    balance: bool = False
    class_names: Sequence[str] | None = None
    is_mixture: bool = False
    pads_with_zeros: bool = False
    statistics: Callable[[str], Any] | None = None
    beside: Sequence["Pipeline"] = ()
    views: Mapping[str, str] = dataclasses.field(default_factory=dict)
    extras: Collection[str] = ()
    methods: tuple[Any, ...] = ()
    maps: int = 0
    batcher: Batcher = dataclasses.field(init=False)
    # Of all streams, without `weight`.
    fields: Mapping[str, Field] = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        batcher = self.bind(self.plan)
        fields = dict(batcher.fields)
        for other in self.beside:
            if clashes := fields.keys() & other.fields.keys():
                raise ValueError(f"Both streams have a field {min(clashes)!r}: give pair another suffix.")
            fields |= other.fields
        if self.has_weights and "weight" in fields:
            raise ValueError(
                "remainder='pad' and balance add a field 'weight', which the data already has: rename yours."
            )
        together = batches_together([batcher, *(other.batcher for other in self.beside)])
        _options.set_fields(self, batcher=batcher._replace(together=together), fields=fields)

    @property
    def has_weights(self) -> bool:
        return self.balance or self.plan.schedule.remainder == "pad"

    @property
    def weighs_rows(self) -> bool:
        """Says whether the field `weight` goes to Keras."""
        return self.has_weights or "weight" in self.extras

    @property
    def all_fields(self) -> dict[str, Field]:
        return {**self.fields, **({"weight": Field(())} if self.has_weights else {})}

    @property
    def epochs_differ(self) -> bool:
        cycles = (
            self.beside or isinstance(self.plan, Sections) or (isinstance(self.plan, Streams) and self.plan.is_mixed)
        )
        return bool(self.plan.schedule.shuffle or self.is_random or cycles or self.plan.selection.weights is not None)

    @functools.cached_property
    def supervised(self) -> Supervised | None:
        """It is chosen on first use, because `inputs` may name a field that a later `views` or `map` adds."""
        return self.supervise(self.fields, self.views, extras=self.extras) if self.supervise else None

    def build(self, number: int, labels_only: bool = False) -> Batch:
        """Returns a step's fields as a dict. With `labels_only`, its images may be blank."""
        step, schedule = self._step(number, labels_only), self.plan.schedule
        batch = self.batcher.build(step)
        for other in self.beside:
            batch |= other.batcher.build(other._step(number, labels_only))
        if self.has_weights:
            scale = step.rows * schedule.shard[1] / schedule.batch_size if self.balance else 1
            batch["weight"] = step.weights() * scale
        return batch

    def _step(self, number: int, labels_only: bool) -> Step:
        step = self.plan.step(number)
        # A user's function may compute labels from the images.
        return dataclasses.replace(step, labels_only=True) if labels_only and not self.maps else step

    def batch(self, number: int) -> Any:
        batch = self.build(number)
        return batch if self.supervised is None else self.supervised.arrange(batch, self.weighs_rows)

    def again(self, schedule: Schedule) -> "Pipeline":
        """Returns the same global batches, for a schedule with another length, start, shard or padding."""
        beside = [other.again(dataclasses.replace(other.plan.schedule, shard=schedule.shard)) for other in self.beside]
        return dataclasses.replace(self, plan=self.plan.again(schedule), beside=beside)

    def after(self, method: str, argument: Any, **changes: Any) -> "Pipeline":
        """Returns what one of the loader's methods makes of this."""
        return dataclasses.replace(self, methods=(*self.methods, {method: argument}), **changes)

    @functools.cached_property
    def fingerprint(self) -> dict[str, Any]:
        description = self.description()
        if self.beside or not self.is_mixture:
            description = fingerprint.joined([description, *(other.description() for other in self.beside)])
            rows = [[group.rows for group in other.plan.groups] for other in self.beside]
            description.options.append({"balance": self.balance or None, "rows beside": rows or None})
        return fingerprint.of(self.plan, description, [*self.methods, *(p.methods for p in self.beside if p.methods)])
