"""The labels of a whole dataset, to go with predictions that were made in one call."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfpipe._progress import progress
from tfpipe.core.fields import Batch, Field
from tfpipe.core.loader import Loader, loader_of, pipeline_of
from tfpipe.tfdata.origins import is_mapped


def gather_labels(source: Any) -> Batch:
    """Returns all batches of one loop as one batch of labels, row for row with `model.predict(dataset)`.

    It takes a pose loader or its dataset, with or without `as_supervised`, and does not move its place. Rows that
    `remainder="pad"` repeated are included, with a `weight` of 0. Images are decoded only after `mix` or `loader.map`.
    They are left out of the result, as are other fields of their rank, and a window's keypoints.

    The labels are the loader's, so a dataset is refused if its `map` changes those of the first batch.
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
    if is_mapped(source):
        _check_maps(source, names)
    parts: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for number in progress("Gathering labels", range(schedule.start_step, schedule.start_step + len(loader))):
        batch = pipeline.build(number, labels_only=True)
        for name in names:
            parts[name].append(batch[name])
    return {name: np.concatenate(parts.pop(name)) for name in names}


def _check_maps(dataset: Any, names: list[str]) -> None:
    """Compares what is left of the first batch's labels with the loader's. Inputs may change freely."""
    import tensorflow as tf

    from tfpipe.tfdata.dataset import changed_like

    pipeline = pipeline_of(dataset.loader)
    own = pipeline.build(dataset.loader.schedule.start_step, labels_only=True)
    # A second loader counts its own epochs.
    mapped = next(iter(changed_like(dataset, loader_of(pipeline, lambda: NotImplemented).dataset())))
    # Of Keras's tuple, only the targets are labels.
    is_tuple = isinstance(mapped, tuple)
    for part in mapped[1:2] if is_tuple else [mapped]:
        for name, values in part.items() if isinstance(part, Mapping) else [(None, part)]:
            for found in (np.asarray(each) for each in tf.nest.flatten(values) if isinstance(each, tf.Tensor)):
                if name in names and "detected" not in name:
                    sources = [name]
                else:
                    # Under another name, joints show by their shape. A last column may hold their mask.
                    are_joints = is_tuple and found.ndim > 2 and found.shape[-1] in (2, 3, 4)
                    sources = [each for each in names if are_joints and own[each].ndim == found.ndim]
                if sources and not any(_starts_with(found, own[each]) for each in sources):
                    raise ValueError(
                        f"This dataset's map changes {repr(name) if name else 'the targets'}, and a whole dataset's "
                        "labels are read from its loader. Go batch by batch, or do that step in loader.map. Or give "
                        "the predictions the loader's joints, axes and unit, and pass dataset.loader."
                    )


def _starts_with(found: np.ndarray, own: np.ndarray) -> bool:
    return np.array_equal(found[..., : own.shape[-1]] if found.ndim > 2 else found, own.astype(found.dtype))


def _labels(fields: Mapping[str, Field]) -> list[str]:
    """A whole dataset's images, heatmaps or windows would not fit in memory."""
    # The joints have one axis, or two in windows whose targets run over time.
    axes = max(
        (len(fields[name].shape) for name in ("joint_validity_mask", "joint_order") if name in fields), default=1
    )
    small = (name for name, field in fields.items() if len(field.shape) <= axes + 1 and None not in field.shape)
    return [name for name in small if not name.startswith("keypoints")]
