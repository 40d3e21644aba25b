"""2D predictions as the file of results that pycocotools scores."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe import _files, _options
from tfpipe.core.fields import to_numpy
from tfpipe.errors import DataWarning
from tfpipe.formats import coco_results
from tfpipe.pose import predictions
from tfpipe.pose.data.examples import Examples
from tfpipe.pose.joints import COCO, as_joint_set
from tfpipe.pose.scores import poses
from tfpipe.pose.scores.breakdown import labels_of

# COCO's, from the nose to the ankles. All but the first stand for a left and a right joint.
_SIGMAS = np.repeat([0.026, 0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089], 2)[1:]
# HRNet's. Less confident joints have no say in a person's score.
_LEAST_CONFIDENCE = np.float32(0.2)


class CocoResults:
    """Collects a model's 2D joints over one epoch, and writes them in the original images' pixels for pycocotools.

    As in HRNet, a person's score is the box's score times the mean of the joints' confidences that are above 0.2.
    Either is 1 if it is not given. The object pickles.

    Args:
        examples: the loader's `Examples`, from `read_coco`, `read_boxes` or with `image_ids` of your own.
        category_id: for all results. By default each example's own, or 1.
        joint_names: the annotation file's keypoints, if the examples have them in another order.
    """

    def __init__(self, examples: Examples, *, category_id: int | None = None, joint_names: Any = None) -> None:
        if not isinstance(examples, Examples):
            raise TypeError(f"CocoResults takes the one pose.Examples that the loader got, not {examples!r:.80}.")
        if examples.image_ids is None:
            raise ValueError("These examples have no image_ids: use read_coco or read_boxes, or give them to Examples.")
        self._joints = examples.joints if joint_names is None else as_joint_set(joint_names)
        self._columns, self._shape = examples.joints.indices(self._joints), (len(examples.joints), 3)
        in_coco = COCO.indices(self._joints, missing=-1).tolist()
        if joint_names is None and in_coco != sorted(in_coco) == list(range(len(COCO))):
            message = "These are COCO's joints in another order, and pycocotools goes by the order. Pass the annotation"
            warnings.warn(f"{message} file's, as in joint_names=pose.COCO.", DataWarning, stacklevel=2)
        count, self._is_3d = len(examples), examples.is_3d
        self._paths, self._boxes = examples.paths(np.arange(count)), np.array(examples.boxes)
        categories = examples.category_ids if category_id is None else _options.integer("category_id", category_id, 0)
        categories = np.broadcast_to(1 if categories is None else categories, count)
        self._ids = np.column_stack([examples.image_ids, categories])
        self._box_scores = np.ones(count) if examples.box_scores is None else np.array(examples.box_scores)
        self._points, self._added = np.zeros((count, len(self._joints), 3), np.float32), np.zeros(count, bool)

    def add(self, predicted: Any, batch: Any, *, mapped_to: str | None = None) -> None:
        """Adds the predictions for a batch. Padded rows are skipped, and an example that was added before is an error.

        Args:
            predicted: `[B, J, 2]` in the crops' pixels, or `[B, J, 3]` with confidences, from any framework.
            batch: from a loader with `reversible=True`. For the result of `model.predict(dataset)`, that dataset.
            mapped_to: `"image"`, if `uncrop` or `average_views` has already taken the predictions there.
        """
        _options.choice("mapped_to", mapped_to, (None, "image"))
        batch = labels_of(batch, [])
        is_first = self._is_3d and "index" in batch
        stream, ending = ("3d", "") if is_first else ("2d", "_2d")
        index = to_numpy(labels_of(batch, ["index" + ending])["index" + ending])
        points = poses.numbers("predicted", predicted).astype(np.float64)
        if points.shape not in ((len(index), *self._shape), (len(index), self._shape[0], 2)):
            raise ValueError(
                f"The predictions are {list(points.shape)}. For this batch they must be [{len(index)}, "
                f"{self._shape[0]}, 2], or have each joint's confidence as a third column."
            )
        paths = batch.get("image_path" + ending)
        if index.max(initial=0) >= len(self._paths) or not (paths is None or _same(self._paths[index], paths)):
            raise ValueError("This batch is of other examples. Make CocoResults from those that its loader got.")
        if points.shape[2] == 2:
            points = np.concatenate([points, np.ones_like(points[..., :1])], axis=2)
        predictions.check_confidences("the predictions", points)
        if mapped_to is None:
            given, points = points, predictions.uncrop(points, batch, stream=stream, confidence=True)
            self._warn_of_other_place(points, given, index, "the image's pixels already. Pass mapped_to='image'")
        elif not self._added.any():
            # The batch need not have the fields that undo a crop.
            with contextlib.suppress(ValueError):
                other = predictions.uncrop(points[..., :2], batch, stream=stream)
                self._warn_of_other_place(points, other, index, "the crops' pixels. Leave mapped_to out")
        # The rows' weights belong to the first stream.
        is_weighted = "weight" in batch and (is_first or "coords3d_true" not in batch)
        rows = to_numpy(batch["weight"]) > 0 if is_weighted else slice(None)
        self._include(index[rows], points[rows][:, self._columns])

    def update(self, other: "CocoResults") -> None:
        """Adds what another shard has collected."""
        shared = "_ids", "_boxes", "_columns"
        if not isinstance(other, CocoResults) or not all(np.array_equal(vars(self)[n], vars(other)[n]) for n in shared):
            raise ValueError("Only CocoResults of the same examples, with the same options, can be joined.")
        self._include(np.flatnonzero(other._added), other._points[other._added])

    def save(
        self, path: _files.FilePath, *, suppress: float | None = None, sigmas: Any = None, partial: bool = False
    ) -> str:
        """Writes the JSON file, whole or not at all, and returns its path, for pycocotools' `loadRes`.

        Args:
            suppress: leave out a person whose OKS with a surer one, of the same image and category, is above this.
                HRNet has 0.9. The OKS takes the mean area of the two boxes.
            sigmas: `[J]` for that OKS, if the joints are not COCO's.
            partial: allow fewer results than examples, as after `select` or `missing_images="drop"`.
        """
        rows = np.flatnonzero(self._added)
        if len(rows) < (1 if partial else max(len(self._added), 1)):
            raise ValueError(
                f"Only {len(rows):,} of the {len(self._added):,} examples were added, and the others would count as "
                'missed. Add every batch of an epoch without remainder="drop", and join all shards with update. To '
                "write just these, pass partial=True."
            )
        if sigmas is not None and suppress is None:
            raise ValueError("sigmas are only for suppress=. To score with them, set COCOeval's params.kpt_oks_sigmas.")
        points = self._finite(rows)
        sure = np.where(points[..., 2] > _LEAST_CONFIDENCE, points[..., 2], 0)
        scores = self._box_scores[rows] * sure.sum(axis=1) / np.maximum(np.count_nonzero(sure, axis=1), 1)
        kept = np.arange(len(rows))
        if suppress is not None:
            limit, areas = _options.number("suppress", suppress, 0, 1), self._boxes[rows, 2:].prod(axis=1)
            kept = np.sort(list(_unsuppressed(self._ids[rows], points, scores, areas, self._sigmas(sigmas), limit)))
        entries = (
            {
                "image_id": image,
                "category_id": category,
                "keypoints": points[k].round(3).ravel().tolist(),
                "score": scores[k],
            }
            for k, (image, category) in zip(kept, self._ids[rows[kept]].tolist(), strict=True)
        )
        target = _files.expand_home(path, "path")
        with _files.replacing(target) as new:
            coco_results.write(new, entries)
        return str(target)

    def _warn_of_other_place(self, taken: np.ndarray, other: np.ndarray, index: np.ndarray, hint: str) -> None:
        """Takes two readings of the first batch in the image. A poor model's joints fill their boxes in neither."""
        boxes = self._boxes[index]
        if not self._added.any() and _overlap(other, boxes) > max(0.3, 1.5 * _overlap(taken, boxes)):
            warnings.warn(f"These predictions miss their boxes, and seem to be in {hint}.", DataWarning, stacklevel=3)

    def _include(self, index: np.ndarray, points: np.ndarray) -> None:
        unique, counts = np.unique(index, return_counts=True)
        if len(twice := unique[(counts > 1) | self._added[unique]]):
            raise ValueError(
                f"Example {twice[0]} ({os.fsdecode(self._paths[twice[0]])}) was added before, and would be a false "
                "alarm. Make new CocoResults for each epoch, add each batch and each shard once, and load these "
                "examples as the only stream, because a second one repeats."
            )
        self._points[index], self._added[index] = points, True

    def _finite(self, rows: np.ndarray) -> np.ndarray:
        points = self._points[rows].astype(np.float64)
        if len((bad := np.nonzero(~np.isfinite(points).all(axis=2)))[0]):
            message = f"{len(bad[0]):,} predicted joints hold NaN or infinity. They are written at their box's centre,"
            warnings.warn(f"{message} with a confidence of 0.", DataWarning, stacklevel=3)
            boxes = self._boxes[rows[bad[0]]]
            points[bad] = np.column_stack([boxes[:, :2] + boxes[:, 2:] / 2, np.zeros(len(boxes))])
        return points

    def _sigmas(self, given: Any) -> np.ndarray:
        if given is None and (places := COCO.indices(self._joints, missing=-1)).min() >= 0:
            return _SIGMAS[places]
        sigmas = np.asarray(() if given is None else given, np.float64)
        if sigmas.shape != (len(self._joints),) or not (sigmas > 0).all():
            raise ValueError(f"suppress needs sigmas=, a number above 0 for each of these {len(self._joints)} joints.")
        return sigmas


def _overlap(points: np.ndarray, boxes: np.ndarray) -> float:
    """Returns the mean IoU of the boxes with those around the points."""
    low, high = np.fmin.reduce(points[..., :2], axis=1), np.fmax.reduce(points[..., :2], axis=1)
    with np.errstate(invalid="ignore"):
        shared = (np.minimum(high, boxes[:, :2] + boxes[:, 2:]) - np.maximum(low, boxes[:, :2])).clip(0).prod(axis=1)
        overlaps = shared / ((high - low).prod(axis=1) + boxes[:, 2:].prod(axis=1) - shared)
    return np.nansum(overlaps) / max(len(boxes), 1)


def _same(paths: np.ndarray, given: Any) -> bool:
    return paths.tolist() == (given if isinstance(given, list) else to_numpy(given).tolist())


def _unsuppressed(
    ids: np.ndarray, points: np.ndarray, scores: np.ndarray, areas: np.ndarray, sigmas: np.ndarray, limit: float
) -> Iterator[int]:
    """Yields the surest person of each image and category, then the surest who is unlike those before, and so on."""
    order = np.lexsort((-scores, *ids.T))
    for left in np.split(order, np.flatnonzero(np.diff(ids[order], axis=0).any(axis=1)) + 1):
        while len(left):
            best, left = left[0], left[1:]
            yield best
            squares = np.square(points[left, :, :2] - points[best, :, :2]).sum(axis=2)
            area = np.maximum((areas[left] + areas[best]) / 2, 1e-9)[:, None]
            left = left[np.exp(-squares / (8 * area * sigmas**2)).mean(axis=1) <= limit]
