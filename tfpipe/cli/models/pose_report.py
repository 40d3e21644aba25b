"""The scores with which a pose run ends, beside those of always answering with the mean pose."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfpipe import Loader, _options, pose
from tfpipe._progress import progress
from tfpipe.core.fields import Batch
from tfpipe.pose.scores import distances
from tfpipe.pose.scores.breakdown import format_table
from tfpipe.pose.suffixes import in_each_skeleton

_BATCHES_FOR_THE_MEAN, _MOST_LINES = 16, 60
# MPI-INF-3DHP's own scripts leave these out.
_NOT_SCORED_IN_3DHP = pose.MPI_INF_3DHP[14:]


def print_scores(
    predict: Callable[[Batch], np.ndarray], joints: pose.JointSet, root: Any, train: Loader, test: Loader
) -> None:
    """Prints the breakdown, the totals of the model and of the mean pose, and last their two MPJPEs."""
    only, mean = _usual_joints(joints), _mean_pose(train)
    learned, plain = (pose.Scores(joints, root, only=only) for _ in range(2))
    # In a mixture, a row's dataset shows in the suffix of the joints that it has.
    suffixes = np.array([name.partition("_")[2] or "smpl" for name in joints])
    is_mixture = len(in_each_skeleton(joints, ["pelv"])) > 1
    for batch in progress("Testing", test):
        known = batch["joint_validity_mask"].reshape(len(batch["coords3d_true"]), -1, len(joints)).any(axis=1)
        predicted, mapped_to = _answer(predict, batch)
        learned.add(
            predicted, batch, mapped_to=mapped_to, groups=suffixes[known.argmax(axis=1)] if is_mixture else None
        )
        plain.add(np.broadcast_to(mean, batch["coords3d_true"].shape), batch)
    note = ", on the usual 14 joints of MPI-INF-3DHP" * (len(only) < len(joints))
    print(f"Test scores in millimetres, relative to the {' and '.join(_options.as_list(root))}{note}:")
    varying = [kind for kind in ("action", "sequence") if 1 < len(learned.by(kind)) <= _MOST_LINES]
    for kind in varying[:1] + ["group"] * is_mixture:
        print(learned.table(kind), end="\n\n")
    totals = {"the model": learned.totals(), "the mean pose": plain.totals()}
    print(format_table(list(totals.items())))
    print(
        "test error (MPJPE): {:.0f} mm; the mean pose: {:.0f} mm".format(*(each["mpjpe"] for each in totals.values()))
    )


def usual_root(joints: pose.JointSet) -> str:
    """Returns the pelvis, or the first joint if --keep_joints has left neither it nor the hips."""
    has_pelvis, has_hips = ((in_each_skeleton(joints, names) >= 0).all() for names in (["pelv"], ["lhip", "rhip"]))
    return "pelvis" if has_pelvis or has_hips else joints[0]


def _usual_joints(joints: pose.JointSet) -> list[int]:
    suffix = "" if joints.names == pose.MPI_INF_3DHP.names else "_3dhp"
    return [place for place, name in enumerate(joints) if name not in [each + suffix for each in _NOT_SCORED_IN_3DHP]]


def _answer(predict: Callable[[Batch], np.ndarray], batch: Batch) -> tuple[np.ndarray, str | None]:
    """Returns the predictions, and where they are mapped to. With --test_flip they are the mean of two views'."""
    if "keypoints_2" not in batch:
        return predict(batch), None
    mirrored = {"keypoints": batch["keypoints_2"], "keypoints_mask": batch["keypoints_mask_2"]}
    return pose.average_views([predict(batch), predict(mirrored)], batch, "camera"), "camera"


def _mean_pose(train: Loader) -> np.ndarray:
    """Returns `[J, 3]` in the batches' unit, from the first training batches."""
    batches = map(train.batch, range(min(len(train), _BATCHES_FOR_THE_MEAN)))
    sample = [(batch["coords3d_true"], batch["joint_validity_mask"]) for batch in batches]
    points, known = map(np.concatenate, zip(*sample, strict=True))
    points, known = points.reshape(-1, *points.shape[-2:]), known.reshape(-1, known.shape[-1])
    centred = distances.centred(np, points, known.astype(np.float32)) * known[..., None]
    return centred.sum(axis=0) / np.maximum(known.sum(axis=0), 1)[:, None]
