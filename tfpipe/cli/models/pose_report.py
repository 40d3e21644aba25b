"""The scores with which a pose run ends, beside those of always answering with the mean pose."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfpipe import Loader, pose
from tfpipe._progress import progress
from tfpipe.core.fields import Batch
from tfpipe.pose.scores import distances
from tfpipe.pose.scores.breakdown import format_table
from tfpipe.pose.suffixes import in_each_skeleton

_BATCHES_FOR_THE_MEAN, _MOST_LINES = 16, 60
# MPI-INF-3DHP's own scripts leave these out.
_NOT_SCORED_IN_3DHP = pose.MPI_INF_3DHP[14:]


def print_scores(predict: Callable[[Batch], np.ndarray], joints: pose.JointSet, train: Loader, test: Loader) -> None:
    """Prints the breakdown, the totals of the model and of the mean pose, and last their two MPJPEs."""
    options, note = _protocol(joints)
    learned, plain, mean = pose.Scores(joints, **options), pose.Scores(joints, **options), _mean_pose(train)
    # In a mixture, a row's dataset shows in the suffix of the joints that it has.
    suffixes = np.array([name.partition("_")[2] or "smpl" for name in joints])
    is_mixture = len(in_each_skeleton(joints, ["pelv"])) > 1
    for batch in progress("Testing", test):
        known = batch["joint_validity_mask"].reshape(len(batch["coords3d_true"]), -1, len(joints)).any(axis=1)
        learned.add(predict(batch), batch, groups=suffixes[known.argmax(axis=1)] if is_mixture else None)
        plain.add(np.broadcast_to(mean, batch["coords3d_true"].shape), batch)
    print(f"Test scores, with distances in millimetres, {note}:")
    varying = [kind for kind in ("action", "sequence") if 1 < len(learned.by(kind)) <= _MOST_LINES]
    for kind in varying[:1] + ["group"] * is_mixture:
        print(learned.table(kind), end="\n\n")
    totals = {"the model": learned.totals(), "the mean pose": plain.totals()}
    print(format_table(list(totals.items())))
    print(
        "test error (MPJPE): {:.0f} mm; the mean pose: {:.0f} mm".format(*(each["mpjpe"] for each in totals.values()))
    )


def _protocol(joints: pose.JointSet) -> tuple[dict[str, Any], str]:
    """Returns the options for `Scores`, and the same in words."""
    has_pelvis, has_hips = ((in_each_skeleton(joints, names) >= 0).all() for names in (["pelv"], ["lhip", "rhip"]))
    root = "pelvis" if has_pelvis or has_hips else joints[0]
    suffix = "" if joints.names == pose.MPI_INF_3DHP.names else "_3dhp"
    only = [place for place, name in enumerate(joints) if name not in [each + suffix for each in _NOT_SCORED_IN_3DHP]]
    note = f"relative to the {root}" + ", and on the usual 14 joints of MPI-INF-3DHP" * (len(only) < len(joints))
    return {"root": root, "only": only}, note


def _mean_pose(train: Loader) -> np.ndarray:
    """Returns `[J, 3]` in the batches' unit, from the first training batches."""
    batches = map(train.batch, range(min(len(train), _BATCHES_FOR_THE_MEAN)))
    sample = [(batch["coords3d_true"], batch["joint_validity_mask"]) for batch in batches]
    points, known = map(np.concatenate, zip(*sample, strict=True))
    points, known = points.reshape(-1, *points.shape[-2:]), known.reshape(-1, known.shape[-1])
    centred = distances.centred(np, points, known.astype(np.float32)) * known[..., None]
    return centred.sum(axis=0) / np.maximum(known.sum(axis=0), 1)[:, None]
