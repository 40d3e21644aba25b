"""The universal skeleton."""

import numpy as np
import pytest

from tfpipe import DataWarning, pose
from tfpipe.pose import universal

NAMES = ["pelv", "spin", "neck", "lhip", "lkne", "rhip", "rkne"]
# The back is 130 + 130 over the spine and 240 straight. The thighs are 190 and 210, so the body is half the size.
BODY = np.array([[0, 0, 0], [0, 50, 120], [0, 0, 240], [60, 0, 0], [60, 0, -190], [-60, 0, 0], [-60, 210, 0]])
PELVIS = np.array([1000.0, 2000, 500])


def without(*joints):
    return np.where(np.isin(NAMES, joints)[:, None], np.nan, BODY)


@pytest.mark.parametrize(
    "names", [NAMES, ["Hips", "torso", "Neck", "left_hip", "left_knee", "Hip.R", "Knee.R"], [n + "_a" for n in NAMES]]
)
def test_a_body_is_scaled_about_its_pelvis(names):
    found = universal.rescaler(pose.JointSet(names))(np.array([BODY, 3 * BODY]) + PELVIS)
    np.testing.assert_allclose(found, [2 * BODY + PELVIS] * 2)


@pytest.mark.parametrize(("unknown", "size"), [("spin", 440), ("lkne", 470), ("rhip", 450)])
def test_the_spine_and_one_thigh_may_be_unknown(unknown, size):
    found = universal.rescaler(pose.JointSet(NAMES))(without(unknown)[None])
    np.testing.assert_allclose(found[0], without(unknown) * 920 / size)


def test_a_pose_that_cannot_be_measured_becomes_unknown():
    with pytest.warns(DataWarning, match="2 of 3 poses lack"):
        found = universal.rescaler(pose.JointSet(NAMES))(np.array([BODY, without("neck"), without("lkne", "rkne")]))
    assert np.isfinite(found[0]).all() and np.isnan(found[1:]).all()


def test_each_pose_of_a_mixture_is_measured_on_its_own_skeleton():
    joints, nothing = pose.JointSet(NAMES + [name + "_h36m" for name in NAMES]), without(*NAMES)
    found = universal.rescaler(joints)(np.array([[*BODY, *nothing], [*nothing, *BODY * 5]]))
    np.testing.assert_allclose(found, [[*BODY * 2, *nothing], [*nothing, *BODY * 2]])


def test_a_set_without_the_joints_is_refused():
    with pytest.raises(ValueError, match="needs the joints pelv and neck"):
        universal.rescaler(pose.COCO)
