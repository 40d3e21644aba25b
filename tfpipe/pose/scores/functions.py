"""MPJPE and its relatives as one number for whole arrays. They need neither TensorFlow nor Keras."""

import warnings
from typing import Any

import numpy as np

from tfpipe import _options
from tfpipe.errors import DataWarning
from tfpipe.pose import joints as joints_lib
from tfpipe.pose.scores import choice, distances, poses
from tfpipe.pose.suffixes import in_each_skeleton

_PELVIS_NOT_FIRST = ("MPI_INF_3DHP", "MPII", "PANOPTIC")


def mpjpe(
    predicted: Any, true: Any, mask: Any = None, root: Any = 0, *, joint_names: Any = None, only: Any = None
) -> float:
    """Returns the mean distance between predicted and true joints, after subtracting each pose's own root.

    It is averaged over each pose's valid joints and then over the poses, and has the poses' unit. Poses without a
    valid joint or without a root are left out, with a warning. A predicted NaN makes the result NaN.

    Args:
        predicted, true: `[N, J, 3]`, or with other leading axes, from NumPy, TensorFlow, PyTorch or JAX. A true joint
            that is NaN is unknown.
        mask: `[N, J]`, false or 0 for joints that do not count; or `[N]` for whole poses, or `[J]`. Floats are
            weights, such as those of `as_supervised`.
        root: a joint's index or name; several, for their mean; or None, to subtract nothing. `"pelvis"` finds each
            pose's own in a mixture of datasets, and is the middle of the hips in a pose that lacks one. A masked
            root still serves, unless it holds NaN or a filler such as 0, 0, 0.
        joint_names: the J joints, such as `pose.H36M`, if you give names.
        only: the names or indices of the joints to score. The root need not be among them.
    """
    return _mean("mpjpe", predicted, true, mask, root, joint_names, only)


def n_mpjpe(
    predicted: Any, true: Any, mask: Any = None, root: Any = 0, *, joint_names: Any = None, only: Any = None
) -> float:
    """Returns `mpjpe` after each prediction is scaled about its root to fit the true pose best."""
    return _mean("n_mpjpe", predicted, true, mask, root, joint_names, only)


def pa_mpjpe(predicted: Any, true: Any, mask: Any = None, *, joint_names: Any = None, only: Any = None) -> float:
    """Returns `mpjpe` after each prediction is moved, turned and scaled to fit best, but never mirrored.

    This is Procrustes alignment, on the scored joints alone.
    """
    return _mean("pa_mpjpe", predicted, true, mask, None, joint_names, only)


def pck(
    predicted: Any,
    true: Any,
    mask: Any = None,
    root: Any = 0,
    *,
    limit: float = distances.PCK_LIMIT,
    joint_names: Any = None,
    only: Any = None,
) -> float:
    """Returns the share of joints, from 0 to 1, whose distance in `mpjpe` is strictly under `limit`.

    The limit has the poses' unit: 150 for millimetres, or 0.15 for metres. A predicted NaN is a miss.
    """
    return _mean("pck", predicted, true, mask, root, joint_names, only, limit)


def auc(
    predicted: Any,
    true: Any,
    mask: Any = None,
    root: Any = 0,
    *,
    limit: float = distances.PCK_LIMIT,
    joint_names: Any = None,
    only: Any = None,
) -> float:
    """Returns the mean of `pck` over 31 even limits from 0 to `limit`. Nothing is under 0, so the best is 30/31."""
    return _mean("auc", predicted, true, mask, root, joint_names, only, limit)


def _mean(name: str, predicted: Any, true: Any, mask: Any, root: Any, names: Any, only: Any, limit: Any = 1) -> float:
    given, limit = poses.Poses.of(predicted, true, mask), _options.number("limit", limit, 1e-9)
    joints, count = None if names is None else choice.joints_of(names), given.true.shape[1]
    roots, scored = choice.roots(root, joints, count), choice.scored(only, joints, count)
    values, counts, problems = poses.score([name], given, roots, scored, limit)
    if not counts.any():
        cause = "Their root is unknown: choose another, or None." if problems["rootless"] else "No joint is valid."
        raise ValueError(f"None of the {len(counts):,} poses can be scored. {cause}")
    poses.warn(problems, stacklevel=3)
    sample = given.sample()
    if name in ("mpjpe", "pck", "auc"):
        poses.warn_of_two_units(sample, stacklevel=3)
    for message in (
        name in ("pck", "auc") and _wrong_limit(sample, limit),
        isinstance(root, int) and root == 0 and _wrong_root(sample, joints),
        mask is None and _lacks_mask(given),
    ):
        if message:
            warnings.warn(message, DataWarning, stacklevel=3)
    return float(np.average(values[:, 0], weights=counts))


def _wrong_limit(sample: poses.Poses, limit: float) -> str | None:
    radius = poses.typical_radius(sample.true, sample.weights)
    if limit > 1.2 * radius:
        return (
            f"limit={limit:g} is larger than the true poses, whose joints lie within {radius:.3g} of their middle. "
            "The limit has the poses' unit: for metres, pass limit=0.15."
        )
    return f"limit={limit:g} seems to be in metres, and the poses in millimetres." if limit < radius / 1000 else None


def _wrong_root(sample: poses.Poses, joints: joints_lib.JointSet | None) -> str | None:
    """Without names, a known order of joints shows by its pelvis, which lies between the hips and far from joint 0."""
    if joints is not None:
        pelvises = set(in_each_skeleton(joints, ["pelv"]).ravel()) - {-1}
        return f'root=0 is {joints[0]}. For each pose\'s pelvis, pass root="pelvis".' if pelvises - {0} else None
    for name in _PELVIS_NOT_FIRST:
        if len(known := getattr(joints_lib, name)) == sample.true.shape[1]:
            places = [0, *known.indices(["pelv", "lhip", "rhip"])]
            first, pelvis, left, right = sample.true[:, places].swapaxes(0, 1)
            hips, off, far = np.linalg.norm([left - right, pelvis - (left + right) / 2, pelvis - first], axis=2)
            if np.mean((off < hips / 2) & (far > 1.5 * hips)) > 0.5:
                return (
                    f"These poses seem to be in the order of pose.{name}, where root=0 is {known[0]}. For the pelvis, "
                    f"pass root={places[1]}."
                )
    return None


def _lacks_mask(given: poses.Poses) -> str | None:
    """Only the root of a relative pose is truly at 0, 0, 0. It is then the same joint in every pose."""
    true = given.true
    zero = (true[..., 0] == 0) & (true[..., 1] == 0) & (true[..., 2] == 0)
    always = zero.all(axis=0)
    if zero.all() or not (count := np.count_nonzero(zero) - len(zero) * always.any()):
        return None
    return f"{count:,} true joints are at 0, 0, 0, like a batch's unknown ones, and are scored. Pass the batch's mask."
