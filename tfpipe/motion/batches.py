"""Fills a batch of windows from the stored features, or from transformed clips."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfpipe.core.cache import store_file
from tfpipe.core.fields import INDEX, TEXT, Batch, Field, padded
from tfpipe.core.pipeline import Batcher, batches_per_call
from tfpipe.core.schedule.plan import Step
from tfpipe.core.schedule.sections import Steps
from tfpipe.kernels import masks
from tfpipe.kernels.buffers import BufferPool, check_size
from tfpipe.kernels.motion.windows import gather
from tfpipe.motion import augment_checks, feature_store
from tfpipe.motion.augment import Augment
from tfpipe.motion.data.clip_store import Clips
from tfpipe.motion.feature_store import FeatureStore
from tfpipe.motion.features.composition import Feature
from tfpipe.motion.features.transforms.transformed import Moves
from tfpipe.motion.features.transforms.transformer import Transformer
from tfpipe.motion.window_index import Rows, Whole, Windows
from tfpipe.motion.windows import Cut

# Above this, copying on every core gains more than fewer calls into Python do.
_SMALL_BATCH_BYTES = 2 << 20
_FLOAT = np.dtype(np.float32)
LABELS = {"id": TEXT, "clip": INDEX, "start": INDEX}


class FeatureReader(NamedTuple):
    """A feature's number of columns, and what fills `[B, T, F]` from a batch's draws, its rows and their spacing."""

    columns: int
    read: Callable[[Any, Rows, int, np.ndarray], None]


# Takes a step and its inputs' rows. Returns the rows to read, and the draws for the readers.
Drawer = Callable[[Step, Rows], tuple[Rows, Any]]


def binder(
    store: FeatureStore,
    index: Windows | Whole,
    inputs: Mapping[str, Feature],
    targets: Mapping[str, Feature],
    cut: Cut,
    split: str | None,
    augment: Augment | None,
    canonical: str | None,
) -> Callable[[Steps], Batcher]:
    """Returns what builds the batches of any plan over `index`."""
    if not isinstance(augment, Augment | None):
        raise TypeError(f"augment={augment!r:.80} is not allowed: use motion.Augment(mirror=0.5, yaw=180).")
    features, store, augment = {**inputs, **targets}, store.with_canonical(canonical, cut), augment or Augment()
    store.check_measured(features.values(), split)
    if not (canonical or augment.is_on):
        computed = any(map(feature_store.is_random, features.values()))
        return functools.partial(batcher, store.clips, index, readers(store, features), list(inputs), computed, _as_is)

    augment_checks.check_noise(augment, inputs, targets)
    transformer = Transformer(store.for_transforms(augment.mirror > 0), augment, canonical, cut)
    transforming = {name: _transforming(store, transformer, features[name], name, name in targets) for name in features}
    transformer.check_effects()
    augment_checks.check_moves(store.clips, features, augment, canonical)

    def draw(step: Step, rows: Rows) -> tuple[Rows, Moves]:
        return transformer.moves(rows, index.bounds(step), step.seeds())

    bind = functools.partial(batcher, store.clips, index, transforming, list(inputs), True, draw)
    scaled = {name: feature for name, feature in features.items() if feature_store.can_be_undone(feature)}
    if scaled and (augment.yaw or augment.mirror):
        augment_checks.check_scale(index.plan, bind, {name: store.statistics(scaled[name], name) for name in scaled})
    return bind


def _as_is(step: Step, rows: Rows) -> tuple[Rows, Step]:
    return rows, step


def batcher(
    clips: Clips,
    index: Windows | Whole,
    readers: Mapping[str, FeatureReader],
    inputs: Collection[str],
    computed: bool,
    draw: Drawer,
    plan: Steps,
) -> Batcher:
    """The `readers` that are not among the `inputs` are targets. `computed` says that they do more than copy."""
    widths, size = index.widths(plan), 0
    shapes = {name: index.input_shape if name in inputs else index.target_shape for name in readers}
    fields: dict[str, Field] = {}
    for name, shape in shapes.items():
        row = Field((*((widths.static,) if widths else shape.steps), readers[name].columns))
        fields |= padded(name, row) if shape.padded else {name: row}
        largest = widths.largest if widths else (plan.max_rows, *(steps or 1 for steps in shape.steps))
        size += check_size((*largest, readers[name].columns), _FLOAT)
    together = 1 if computed or size > _SMALL_BATCH_BYTES else batches_per_call(plan, size, len(fields | LABELS))
    pools = {name: BufferPool(plan.schedule.spare_buffers() + 2 * together) for name in shapes}

    def build(step: Step) -> Batch:
        given, draws = draw(step, index.inputs(step, widths))
        wanted = index.targets(given) if len(readers) > len(inputs) else given
        batch = {"id": clips.encoded_ids[given.clips], "clip": given.clips, "start": given.starts}
        for name, (columns, read) in readers.items():
            rows = given if name in inputs else wanted
            out = pools[name].empty((len(rows.clips), rows.width, columns), _FLOAT)
            read(draws, rows, index.spacing, out)
            batch[name] = out if shapes[name].steps else out[:, 0]
            if shapes[name].padded:
                lengths = rows.lengths(index.spacing)
                batch[f"{name}_length"] = lengths.astype(np.int32)
                batch[f"{name}_mask"] = masks.on_host(lengths, rows.width, time_major=False)
        return batch

    return Batcher(build, fields | LABELS, widths, together)


def readers(store: FeatureStore, features: Mapping[str, Feature]) -> dict[str, FeatureReader]:
    """Fields that have the same feature share its store."""
    made: dict[int, FeatureReader] = {}
    for name, feature in features.items():
        if id(feature) not in made:
            made[id(feature)] = (_drawing if feature_store.is_random(feature) else _gathering)(store, feature, name)
    return {name: made[id(feature)] for name, feature in features.items()}


def _gathering(store: FeatureStore, feature: Feature, field: str) -> FeatureReader:
    values, starts, _, (columns,) = store.stored(feature, field)

    def read(_: Step, rows: Rows, spacing: int, out: np.ndarray) -> None:
        store_file.check(values)
        if rows.bounds is None:
            gather(values, starts[rows.clips] + rows.starts * columns, rows.counts, spacing, out)
        else:
            each = (starts[rows.clips][:, None] + rows.frames(spacing) * columns).ravel()
            gather(values, each, np.ones_like(each), 1, out.reshape(len(each), 1, columns))

    return FeatureReader(columns, read)


def _drawing(store: FeatureStore, feature: Feature, field: str) -> FeatureReader:
    """A function with an `rng` sees the whole clip for every example, so that it means the same as any other."""
    resolved = store.resolve(feature, field)
    columns = store.compute(resolved, 0, 0).shape[1]

    def read(step: Step, rows: Rows, spacing: int, out: np.ndarray) -> None:
        each = zip(rows.clips, rows.frames(spacing), rows.counts, step.seeds().tolist(), strict=True)
        for row, (number, frames, count, seed) in enumerate(each):
            out[row, :count] = store.compute(resolved, number, seed, columns)[frames[:count]]
            out[row, count:] = 0

    return FeatureReader(columns, read)


def _transforming(
    store: FeatureStore, transformer: Transformer, feature: Feature, field: str, is_target: bool
) -> FeatureReader:
    filler = transformer.filler(store.resolve(feature, field))

    def read(moves: Moves, rows: Rows, _: int, out: np.ndarray) -> None:
        transformer.fill(filler, moves, rows, is_target, out)

    return FeatureReader(filler.columns, read)
