"""The universal skeleton: every person at one size, so that a model need not guess how tall someone is.

MeTRAbs reads it from MPI-INF-3DHP's `univ_annot3`: the true pose, scaled about the pelvis by one factor for each
sequence. VNect gives the size as 920 mm from knee to neck. The annotation files that we read lack those joints, so we
measure each pose: a thigh, plus the way from the pelvis over the spine to the neck.
"""

import warnings
from collections.abc import Callable

import numpy as np

from tfpipe.errors import DataWarning, some
from tfpipe.pose.joints import JointSet
from tfpipe.pose.suffixes import in_each_skeleton

KNEE_TO_NECK = 920
_MEASURED = ("pelv", "neck", "spin", "lhip", "lkne", "rhip", "rkne")


def rescaler(joints: JointSet) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that scales poses `[B, J, 3]`, with NaN where unknown, about the pelvis to the universal size.

    The thigh is the mean of those that are known. Without the spine, the back is a straight line. A pose without its
    pelvis, its neck or any thigh has no size: all its joints become NaN, and the first such batch gives a warning. In a
    united set, each pose is measured on the skeleton that it has.
    """
    skeletons = [each for each in in_each_skeleton(joints, _MEASURED) if _can_be_measured(each >= 0)]
    if not skeletons:
        raise ValueError(
            "universal_skeleton=True measures the body from knee to neck, and needs the joints pelv and neck, with "
            f"lhip and lkne or rhip and rkne. These are {some(joints.names, 30)}. Rename yours, or leave it out."
        )
    has_warned = False

    def rescale(world: np.ndarray) -> np.ndarray:
        nonlocal has_warned
        pelvis, size = np.full((len(world), 3), np.nan), np.full(len(world), np.nan)
        for places in skeletons:
            points = np.where(places[:, None] >= 0, world[:, places], np.nan)
            own = _knee_to_neck(points)
            found = np.isnan(size) & (own > 0)
            pelvis[found], size[found] = points[found, 0], own[found]
        lost = np.isfinite(world[np.isnan(size)]).all(axis=2).any(axis=1).sum()
        if lost and not has_warned:
            has_warned = True
            message = (
                f"{lost:,} of {len(world):,} poses lack the pelvis, the neck or both thighs, so universal_skeleton "
                "cannot measure them. All joints of such poses count as unknown, in later batches too."
            )
            warnings.warn(message, DataWarning, stacklevel=2)
        return pelvis[:, None] + (world - pelvis[:, None]) * (KNEE_TO_NECK / size)[:, None, None]

    return rescale


def _can_be_measured(has: np.ndarray) -> bool:
    return bool(has[:2].all() and has[3:].reshape(2, 2).all(axis=1).any())


def _knee_to_neck(points: np.ndarray) -> np.ndarray:
    """Takes `[B, 7, 3]` in the order of `_MEASURED`."""
    bones = points[:, [0, 0, 2, 3, 5]] - points[:, [1, 2, 1, 4, 6]]
    straight, lower, upper, left, right = np.linalg.norm(bones, axis=2).T
    # These two pass over a NaN, and the way over the spine is never the shorter.
    return np.fmax(straight, lower + upper) + (np.fmin(left, right) + np.fmax(left, right)) / 2
