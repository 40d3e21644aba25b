"""Sides, as annotation tools spell them."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from tfpipe import Schedule, pose

PAIRS = [
    *("forelegL1 forelegR1", "eyeL eyeR", "L_Ear R_Ear", "LEar REar", "lear rear", "LKNEE RKNEE", "wristl wristr"),
    *("FL_paw FR_paw", "RL_paw RR_paw", "LF_hoof RF_hoof", "left_rear_hock right_rear_hock", "L_rear_pad R_rear_pad"),
    *("HindLeftToe HindRightToe", "topleft topright", "Antenna-L-2 Antenna-R-2", "Lt_elbow Rt_elbow", "l3 r3"),
    *("fin(left) fin(right)", "lftheel rgtheel", "linkes_Horn rechtes_Horn", "aile_gauche aile_droite", "左足 右足"),
    *("left_hip Right-Hip", "L_cheek cheek_right", "lank_h36m rank_h36m", "lear_coco rear_coco"),
    *("left_lid_right_corner right_lid_left_corner", "left_lid_left_corner right_lid_right_corner"),
]
MIDDLE = ["root", "lower_lip", "tail", "L5", "spineL1", "rear_end", "rump", "larynx", "upright", "collar", "bell"]


@given(st.lists(st.sampled_from(PAIRS), unique=True), st.randoms())
def test_each_joint_finds_its_other_side_among_any_others(pairs, random):
    other = {name: name for name in MIDDLE}
    other |= {a: b for pair in pairs for a, b in (pair.split(), pair.split()[::-1])}
    names = random.sample(list(other), len(other))
    assert [names[joint] for joint in pose.JointSet(names).mirror] == [other[name] for name in names]


def test_a_flip_swaps_numbered_legs_as_well_as_eyes():
    names = ["eyeL", "eyeR", "forelegL1", "forelegR1", "thorax"]
    fly = pose.Examples(None, [[0, 0, 100, 100]], names, coords2d=[[[50, y] for y in (10, 20, 30, 40, 50)]])
    batch = pose.Loader(fly, Schedule(1), augment=pose.Augment.only(flip=1), side=100).batch(0)
    np.testing.assert_allclose(batch["coords2d_true2d"][0, :, 1], [20, 10, 40, 30, 50])


@pytest.mark.parametrize("names", ["nose rear", "nose Lt_knee", "nose pawL", "nose earleft", "LL LR RL RR"])
def test_a_missing_or_ambiguous_side_is_refused(names):
    with pytest.raises(ValueError, match=r"JointSet\(pairs="):
        pose.JointSet(names.split()).mirror  # noqa: B018


@pytest.mark.parametrize("name", ["left_wrist", "LWrist", "wrist_l", "Wrist.L", "wristLeft", "WRIST_LEFT", "Lt wrist"])
def test_all_spellings_of_a_side_name_one_joint(name):
    assert pose.COCO.indices([name]) == [9]
    assert pose.JointSet(["nose", name]).indices(["lwri"]) == [1]
    sets = [pose.Examples(None, [[0, 0, 9, 9]], names) for names in (["rwri", "lwri"], [name, "tail"])]
    assert list(pose.joint_set(sets)) == ["rwri", "lwri", "tail"]


def test_an_exact_name_wins_over_another_spelling():
    joints = pose.JointSet(["neck", "Neck", "hand_l", "LeftHand"])
    assert joints.indices(joints).tolist() == [0, 1, 2, 3]
    assert pose.COCO.indices(["Nose"]) == [0]
