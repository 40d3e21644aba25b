"""The labels of a whole dataset, to go with predictions that were made in one call."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfpipe._progress import progress
from tfpipe.core.fields import Batch, Field
from tfpipe.core.loader import Loader, pipeline_of


def gather_labels(source: Any) -> Batch:
    """Returns all batches of one loop as one batch of labels, row for row with `model.predict(dataset)`.

    It takes a pose loader or its dataset, with or without `as_supervised`, and does not move its place. Rows that
    `remainder="pad"` repeated are included, with a `weight` of 0. Images are decoded only after `mix` or `loader.map`.
    They are left out of the result, as are other fields of their rank, and a window's keypoints.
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
    names = _labels(loader.fields)
    parts: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for number in progress("Gathering labels", range(schedule.start_step, schedule.start_step + len(loader))):
        batch = pipeline.build(number, labels_only=True)
        for name in names:
            parts[name].append(batch[name])
    return {name: np.concatenate(parts.pop(name)) for name in names}


def _labels(fields: Mapping[str, Field]) -> list[str]:
    """A whole dataset's images, heatmaps or windows would not fit in memory."""
    # The joints have one axis, or two in windows whose targets run over time.
    axes = max(
        (len(fields[name].shape) for name in ("joint_validity_mask", "joint_order") if name in fields), default=1
    )
    small = (name for name, field in fields.items() if len(field.shape) <= axes + 1 and None not in field.shape)
    return [name for name in small if not name.startswith("keypoints")]
