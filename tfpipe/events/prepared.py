"""From a dataset's name to its prepared TFDS data, its store and the examples of a split."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from tfpipe import builders
from tfpipe.builders.event_builder import EventBuilder
from tfpipe.core import prepared_data, store
from tfpipe.core.store import Folder
from tfpipe.core.store_file import Store

Dataset = str | type[EventBuilder]


def prepare(
    name: Dataset,
    *,
    data_dir: Folder = None,
    manual_dir: Folder = None,
    cache_dir: Folder = None,
    overwrite: bool = False,
) -> tfds.core.DatasetInfo:
    """Prepares a dataset and its cache, where that is not done yet. `load` does the same on first use.

    Args:
        name, data_dir, manual_dir, cache_dir: as in `load`.
        overwrite: prepare again. The old data is replaced only once the new is whole.

    Returns:
        TFDS's description: `splits`, `features["label"].names`, and `metadata` with `height` and `width`.
    """
    builder = prepared_data.prepare(builder_class(name), data_dir, manual_dir, overwrite)
    open_events(builder, cache_dir)
    return builder.info


def builder_class(name: Dataset) -> type[EventBuilder]:
    return name if isinstance(name, type) and issubclass(name, EventBuilder) else builders.event_builder(name)


def open_events(builder: EventBuilder, cache_dir: Folder) -> Store:
    """Returns all of a dataset's examples, split after split, in the order of its TFDS shards."""
    return store.open_store(
        cache_dir,
        builder.name,
        key=prepared_data.identity(builder),
        source=builder.info.metadata["preparation"],
        examples=lambda: _read_shards(builder),
        count=builder.info.splits.total_num_examples,
    )


def select(builder: EventBuilder, split: str, events: Store) -> np.ndarray:
    """Returns the places in the store of a split's examples, in the source order."""
    splits = builder.info.splits
    try:
        pieces = splits[split].file_instructions
    except (KeyError, ValueError, AssertionError, AttributeError, NotImplementedError, TypeError) as error:
        raise ValueError(
            f"split={split!r} is not allowed: {builder.name} in {builder.data_dir} has {', '.join(map(repr, splits))}. "
            f"Use one of them, 'all', or a TFDS slice such as 'train[:90%]' ({error})."
        ) from None
    first, total = {}, 0
    for name in sorted(splits):
        for shard in splits[name].file_instructions:
            first[shard.filename], total = total, total + shard.take
    ranges = [first[piece.filename] + piece.skip + np.arange(piece.take) for piece in pieces]
    if not sum(map(len, ranges)):
        raise ValueError(f"split={split!r} selects no examples of {builder.name}: use a wider slice.")
    places = np.concatenate(ranges)
    return places[np.argsort(events.scalars["index"][places], kind="stable")]


def _read_shards(builder: EventBuilder) -> Iterator[dict[str, Any]]:
    for example in prepared_data.read(builder):
        columns = example.pop("events")
        # Kept in the index, so that lengths by duration need no event to be read.
        yield columns | example | {"span_us": int(columns["t"][-1]) if len(columns["t"]) else 0}
