"""The labels of a whole dataset, to go with predictions that were made in one call."""

import math
from typing import Any

import numpy as np

from tfpipe._progress import progress
from tfpipe.core.fields import Batch
from tfpipe.core.loader import Loader, pipeline_of


def gather_labels(source: Any) -> Batch:
    """Returns all batches of one loop as one batch without images, row for row with `model.predict(dataset)`.

    It takes a pose loader or its dataset, with or without `as_supervised`, and does not move its place. Rows that
    `remainder="pad"` repeated are included, with a `weight` of 0. Images are decoded only after `mix` or `loader.map`.
    """
    loader = source if isinstance(source, Loader) else getattr(source, "loader", None)
    if not isinstance(loader, Loader):
        raise TypeError(
            f"{source!r:.80} has no loader behind it: pass the pose.Loader, or the dataset that pose.load returned."
        )
    pipeline, schedule = pipeline_of(loader), loader.schedule
    if schedule.epochs == math.inf or (schedule.epochs is None and pipeline.epochs_differ):
        raise ValueError(
            "This loader is endless or differs in each epoch, so it is unknown which rows the predictions are for. "
            "Give its Schedule epochs=1, and predict again."
        )
    # Images and heatmaps have three axes a row, and a whole dataset's would not fit in memory.
    names = [name for name, field in loader.fields.items() if len(field.shape) < 3 and None not in field.shape]
    parts: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for number in progress("Gathering labels", range(schedule.start_step, schedule.start_step + len(loader))):
        batch = pipeline.build(number, labels_only=True)
        for name in names:
            parts[name].append(batch[name])
    return {name: np.concatenate(parts.pop(name)) for name in names}
