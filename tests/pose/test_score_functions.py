"""MPJPE and its relatives, in NumPy and in Keras."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from scipy.spatial.transform import Rotation

from tfpipe import DataWarning, pose

from support.pose_scores import check_keras_metrics, expected, made_up

pytestmark = pytest.mark.filterwarnings("error::tfpipe.errors.DataWarning", "error::RuntimeWarning")

TRUE = np.array([[[0, 0, 0], [100, 0, 0], [0, 200, 0], [0, 0, 300]]])
PREDICTED = np.array([[[10, 0, 0], [10, 110, 0], [-190, 0, 0], [10, 20, 330]]])
NAMES = "mpjpe", "n_mpjpe", "pa_mpjpe", "pck", "auc"


def every(*arguments, **options):
    return {name: getattr(pose, name)(*arguments, **options) for name in NAMES}


def test_a_pose_worked_by_hand():
    # The distances are 0, 148.7, 282.8 and 36.1, which lie under 30, 1, 0 and 23 of the limits.
    wanted = dict(zip(NAMES, (116.8897, 113.4030, 5.7849, 3 / 4, 54 / 124), strict=True))
    assert every(PREDICTED, TRUE) == pytest.approx(wanted, abs=1e-4)
    assert pose.mpjpe(PREDICTED, TRUE, root=None) == pytest.approx(116.3514, abs=1e-4)


def test_alignment_never_mirrors():
    assert pose.pa_mpjpe(TRUE * (-1, 1, 1), TRUE) == pytest.approx(55.0938, abs=1e-4)


def test_limits_are_strict():
    predicted = TRUE + np.array([0, 5, 150, 149.99])[:, None] * (1, 0, 0)
    for pck, auc in ((pose.pck, pose.auc), (pose.PCK(root=0), pose.AUC(root=0))):
        arrays = (predicted, TRUE) if pck is pose.pck else (TRUE, predicted)
        assert float(pck(*arrays, np.ones((1, 4)))) == 3 / 4
        assert float(auc(*arrays, np.ones((1, 4)))) == pytest.approx((30 + 29 + 0 + 1) / 124)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(strategies.integers(1, 9), strategies.integers(4, 30), strategies.integers(0, 99))
def test_masked_poses_score_as_in_a_loop(count, joints, seed):
    predicted, true, mask = made_up(count, joints, seed)
    wanted = expected(predicted, true, mask)
    predicted[~mask] = np.nan
    assert every(predicted, true, mask) == pytest.approx(wanted)


def test_alignment_undoes_any_similarity_in_every_chunk():
    _, true, mask = made_up(2500)
    moved = 0.3 * true @ Rotation.random(2500, 0).as_matrix() + 77
    assert pose.pa_mpjpe(moved, true, mask) < 1e-3
    moved[-1] = 0
    assert pose.pa_mpjpe(moved, true, mask) == pytest.approx(
        pose.pa_mpjpe(moved[-1], true[-1], mask[-1]) / 2500, abs=1e-3
    )


def test_every_form_of_mask():
    predicted, true, mask = made_up(6)
    wanted = pose.mpjpe(predicted, true, mask)
    for same in (mask.tolist(), mask[..., None], np.float32(mask), mask * (1 + np.arange(17) % 2)):
        assert pose.mpjpe(predicted, true, same) == pytest.approx(wanted)
    assert pose.mpjpe(*(each.reshape(2, 3, *each.shape[1:]) for each in (predicted, true, mask))) == wanted
    first, second = (pose.mpjpe(predicted[i], true[i], np.ones(17)) for i in (0, 1))
    assert pose.mpjpe(predicted, true, [3.0, 1, 0, 0, 0, 0]) == pytest.approx((3 * first + second) / 4)
    assert pose.mpjpe(PREDICTED, TRUE, [False, False, False, True], root=None) == pytest.approx(1400**0.5)


def test_tensors_of_other_frameworks():
    import tensorflow as tf

    assert pose.mpjpe(tf.constant(PREDICTED, tf.bfloat16), tf.constant(TRUE)) == pytest.approx(116.8897, abs=1e-4)
    torch = pytest.importorskip("torch")
    predicted = torch.tensor(PREDICTED, dtype=torch.float16, requires_grad=True)
    assert pose.mpjpe(predicted, TRUE, torch.ones(1, 4, dtype=torch.bool)) == pytest.approx(116.8897, abs=1e-4)


def test_roots_by_name_index_or_mean():
    predicted, true, mask = made_up(5, root=14)
    wanted = expected(predicted, true, mask, root=14)["mpjpe"]
    for root in (14, -3, np.int64(14), "pelv", "Pelvis"):
        assert pose.mpjpe(predicted, true, mask, root, joint_names=pose.MPI_INF_3DHP) == pytest.approx(wanted)
    # COCO has no pelvis.
    centred = [each - each[:, 11:13].mean(axis=1, keepdims=True) for each in (predicted, true + 1)]
    found = pose.mpjpe(predicted, true + 1, root="pelvis", joint_names=pose.COCO)
    assert found == pytest.approx(np.linalg.norm(np.subtract(*centred), axis=2).mean())


def test_each_pose_of_a_mixture_has_its_own_pelvis():
    names = [*pose.H36M.with_suffix("_h36m"), *pose.MPI_INF_3DHP.with_suffix("_3dhp")]
    first, second = made_up(3), made_up(3, seed=1, root=14)
    joined = [
        np.concatenate([np.concatenate([a, 0 * a], axis=1), np.concatenate([0 * b, b], axis=1)])
        for a, b in zip(first, second, strict=True)
    ]
    wanted = (expected(*first)["mpjpe"] + expected(*second, root=14)["mpjpe"]) / 2
    assert pose.mpjpe(*joined, "pelvis", joint_names=names) == pytest.approx(wanted)
    assert float(pose.MPJPE(names)(joined[1], joined[0], joined[2])) == pytest.approx(wanted, rel=1e-5)
    found = pose.mpjpe(*joined, "pelvis", joint_names=names, only=["right_hip", "relb_3dhp"])
    first[2][:], second[2][:] = np.arange(17) == 1, second[2] & np.isin(np.arange(17), (3, 8))
    errors = [np.linalg.norm((p - x) - (p - x)[:, [root]], axis=2) for (p, x, _), root in ((first, 0), (second, 14))]
    assert found == pytest.approx(np.ma.array(errors, mask=~np.array([first[2], second[2]])).mean(axis=2).mean())


def test_a_masked_root_serves_if_it_has_a_place():
    predicted, true, mask = made_up(4)
    mask[:, 0] = False
    assert every(predicted, true, mask) == pytest.approx(expected(predicted, true, mask))
    true[1, 0], true[2, 0], true[3, 0] = 0, -1, np.nan
    with pytest.warns(DataWarning, match="3 poses are left out, because their root is unknown"):
        assert pose.mpjpe(predicted, true, mask) == pytest.approx(expected(predicted[:1], true[:1], mask[:1])["mpjpe"])


def test_what_is_left_out_is_counted():
    predicted, true, mask = made_up(4)
    wanted = pytest.approx(expected(predicted[1:], true[1:], mask[1:]))
    with pytest.warns(DataWarning, match="1 poses have no valid joint"):
        assert every(predicted, true, mask * (np.arange(4) > 0)[:, None]) == wanted
    with pytest.warns(DataWarning, match=f"{(~mask[1:]).sum()} true joints hold NaN"):
        assert every(predicted[1:], np.where(mask[..., None], true, np.nan)[1:]) == wanted


def test_a_predicted_nan_never_improves_a_score():
    predicted = TRUE * np.array([1, 1, np.nan, 1])[:, None]
    with pytest.warns(DataWarning, match="1 predicted poses hold NaN"):
        found = every(predicted, TRUE)
    assert np.isnan([found[name] for name in NAMES[:3]]).all() and found["pck"] == 3 / 4


def standing(joints):
    places = {"pelv": (0, 0), "lhip": (100, 20), "rhip": (-100, 20), "htop": (0, -800)}
    return np.array([[(*places.get(name, (9 * i, 50 * i - 400)), 4000) for i, name in enumerate(joints)]], float)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pose.pck(PREDICTED / 1000, TRUE / 1000), "for metres, pass limit=0.15"),
        (lambda: pose.auc(PREDICTED, TRUE, limit=0.15), "limit=0.15 seems to be in metres"),
        (lambda: pose.mpjpe(PREDICTED / 1000, TRUE), "The predicted poses seem to be in metres"),
        (lambda: pose.mpjpe(*made_up(9)[:2]), "are at 0, 0, 0.*Pass the batch's mask"),
        (lambda: pose.mpjpe(*[standing(pose.MPI_INF_3DHP)] * 2), "root=0 is htop.*pass root=14"),
        (lambda: pose.mpjpe(*made_up(2), joint_names=pose.MPI_INF_3DHP), 'root=0 is htop.*root="pelvis"'),
        (lambda: pose.MPJPE(), r"takes joint 0 for the pelvis.*pose.MPJPE\(pose.H36M\)"),
    ],
)
def test_likely_mistakes_get_a_warning(call, message):
    with pytest.warns(DataWarning, match=message) as caught:
        call()
    assert [each.filename for each in caught] == [__file__]


def test_right_calls_get_no_warning():
    assert pose.pck(PREDICTED / 1000, TRUE / 1000, limit=0.15) == 3 / 4
    assert pose.mpjpe(*[standing(pose.H36M)] * 2) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pose.mpjpe(PREDICTED[0], TRUE), r"are \[4, 3\] and the true ones \[1, 4, 3\]"),
        (lambda: pose.pck(TRUE[..., :2], TRUE[..., :2]), r"such as \[N, J, 3\]"),
        (lambda: pose.mpjpe({"coords3d_true": TRUE}, TRUE), "predicted must be one array"),
        (lambda: pose.mpjpe(TRUE, TRUE, np.ones(3)), "does not fit"),
        (lambda: pose.mpjpe(*made_up(17)[:2], np.ones(17)), "is ambiguous"),
        (lambda: pose.mpjpe(TRUE, TRUE, -np.ones((1, 4))), "at least 0"),
        (lambda: pose.mpjpe(TRUE, TRUE, np.zeros((1, 4))), "None of the 1 poses"),
        (lambda: pose.mpjpe(TRUE[:0], TRUE[:0]), "None of the 0 poses"),
        (lambda: pose.mpjpe(TRUE, TRUE, root=4), "root=4 is too large"),
        (lambda: pose.mpjpe(TRUE, TRUE, root="pelvis"), "joint_names=pose.H36M"),
        (lambda: pose.mpjpe(TRUE, TRUE, joint_names=pose.H36M), "4 joints, but joint_names has 17"),
        (lambda: pose.MPJPE(pose.H36M, "tail"), "root='tail' is not among"),
        (lambda: pose.PCK(pose.H36M, only=["lwri", "tail"]), "only names 'tail'"),
        (lambda: pose.MPJPE(root=0)(TRUE[..., :2], TRUE[..., :2]), "name the 3D one"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_the_numpy_scores_import_no_framework():
    code = "from tfpipe import pose; import sys; pose.mpjpe([[1, 2, 3]], [[1, 2, 3]]); pose.Scores, pose.CocoResults; "
    subprocess.run([sys.executable, "-c", code + "assert not {'tensorflow', 'keras'} & set(sys.modules)"], check=True)


def test_keras_metrics_in_a_saved_and_compiled_model(tmp_path):
    check_keras_metrics(tmp_path)


@pytest.mark.parametrize("is_relative", [False, True])
def test_keras_metrics_without_weights_skip_unknown_joints(is_relative):
    predicted, true, mask = made_up(6)
    wanted = expected(predicted, true, mask)
    true = (true - true[:, :1] * is_relative) * mask[..., None]
    for metric in (pose.MPJPE(pose.H36M), pose.PAMPJPE(), pose.PCK(root=0)):
        with pytest.warns(DataWarning, match="weighted_metrics= in place of metrics="):
            assert float(metric(true, predicted)) == pytest.approx(wanted[metric.name], rel=1e-4)


def test_keras_metrics_on_windows_in_metres():
    predicted, true, mask = made_up(6)
    wanted = expected(predicted[:3], true[:3], mask[:3])
    arrays = (each.reshape(2, 3, 17, 3) / 1000 for each in (true, predicted))
    arrays = *arrays, mask.reshape(2, 3, 17) * np.array([1, 0])[:, None, None]
    for metric, unit in ((pose.MPJPE(pose.H36M), 1000), (pose.PCK(pose.H36M), 1), (pose.AUC(root=0, limit=0.15), 1)):
        assert float(metric(*arrays)) * unit == pytest.approx(wanted[metric.name], rel=1e-4)


def test_a_keras_metric_of_no_poses_is_nan():
    assert np.isnan(pose.MPJPE(root=0)(TRUE, PREDICTED, [0]))
