"""From a dataset's name to its prepared TFDS data, its store and the examples of a split."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tfpipe import builders
from tfpipe.builders.event_builder import EventBuilder
from tfpipe.core import store
from tfpipe.core.store_file import Store
from tfpipe.errors import DataError

Folder = str | os.PathLike[str] | None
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
    builder = prepared_builder(name, data_dir, manual_dir, overwrite)
    open_events(builder, cache_dir)
    return builder.info


def builder_class(name: Dataset) -> type[EventBuilder]:
    return name if isinstance(name, type) and issubclass(name, EventBuilder) else builders.event_builder(name)


def prepared_builder(name: Dataset, data_dir: Folder, manual_dir: Folder, overwrite: bool = False) -> EventBuilder:
    cls = builder_class(name)
    config = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
    builder = cls(data_dir=data_dir and os.path.expanduser(data_dir))
    if overwrite and builder.data_path.exists():
        builder.prepare_again(config)
        builder = cls(data_dir=builder.data_dir_root)
    builder.download_and_prepare(download_config=config)
    if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
        raise DataError(f"{builder.data_dir}: tf.data cannot read ArrayRecord files. Choose another data_dir.")
    return builder


def open_events(builder: EventBuilder, cache_dir: Folder) -> Store:
    """Returns all of a dataset's examples, split after split, in the order of its TFDS shards."""
    return store.open_store(
        cache_dir,
        builder.name,
        key=identity(builder),
        source=builder.info.metadata["preparation"],
        examples=lambda: _read_shards(builder),
        count=builder.info.splits.total_num_examples,
    )


def identity(builder: EventBuilder) -> dict[str, Any]:
    folder = builder.data_dir
    return {
        "dataset": builder.info.full_name,
        "data_dir": folder if "://" in folder else str(Path(folder).resolve()),
    }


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
    # One shard at a time and nothing held back, so that memory does not grow with the data.
    options = tf.data.Options()
    options.autotune.enabled = False
    config = tfds.ReadConfig(
        options=options,
        try_autocache=False,
        skip_prefetch=True,
        interleave_cycle_length=1,
        num_parallel_calls_for_decode=2,
        num_parallel_calls_for_interleave_files=1,
    )
    try:
        for split in sorted(builder.info.splits):
            for example in builder.as_dataset(split, read_config=config).as_numpy_iterator():
                columns = example.pop("events")
                # Kept in the index, so that lengths by duration need no event to be read.
                yield columns | example | {"span_us": int(columns["t"][-1]) if len(columns["t"]) else 0}
    except (tf.errors.DataLossError, tf.errors.NotFoundError, tf.errors.FailedPreconditionError) as error:
        cause = " ".join(error.message.split())
        raise DataError(
            f"{builder.data_dir}: the prepared data is damaged ({cause}). "
            f"Prepare it again with `tfpipe prepare --dataset={builder.name} --data_dir={builder.data_dir_root} "
            "--overwrite`, adding --manual_dir if the files are on this machine."
        ) from None
