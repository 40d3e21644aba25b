"""How `tfpipe train` ends a pose run."""

import numpy as np

from tfpipe import Schedule, pose
from tfpipe.cli import main
from tfpipe.cli.models import pose_report

from support import poses


def cells(lines, name):
    return next(line for line in lines if line.startswith(name)).removeprefix(name).split()


def test_a_mixture_is_scored_on_each_datasets_own_root_and_joints(capsys):
    camera = pose.Camera(poses.INTRINSICS, poses.ROTATION, poses.POSITION)
    sets = (pose.H36M, "_h36m"), (pose.MPI_INF_3DHP, "_3dhp")
    loader = pose.Loader(
        [pose.Examples(None, None, joints, poses.people(3), camera).with_suffix(suffix) for joints, suffix in sets],
        Schedule(4, remainder="pad"),
    )
    # One of 17 joints, one of 14, and one that is not among those 14.
    miss = np.zeros((34, 3))
    miss[loader.joints.indices(["lwri_h36m", "htop_3dhp", "spin_3dhp"]), 0] = 170, 280, 999
    root = pose_report.usual_root(loader.joints)
    pose_report.print_scores(lambda batch: batch["coords3d_true"] + miss + 50, loader.joints, root, loader, loader)
    lines = capsys.readouterr().out.splitlines()
    assert cells(lines, "h36m")[:2] == ["3", "10.0"] and cells(lines, "3dhp")[:2] == ["3", "20.0"]
    assert "14 joints" in lines[0] and lines[-1].startswith("test error (MPJPE): 15 mm; the mean pose: ")


def test_a_lifting_run_learns_the_same_poses_mirrored_or_not(tmp_path, capsys):
    poses.h36m_json(tmp_path, 1, 6)
    source = ["--dataset=h36m", f"--manual_dir={tmp_path}", "--train_subjects=1", "--test_on=train"]
    lifting = ["--lifting", "--window_length=3", "--test_flip", "--batch_size=2", "--epochs=10", "--learning_rate=0.01"]
    assert main(["train", *source, *lifting]) == 0
    lines = capsys.readouterr().out.splitlines()
    learned, plain = (cells(lines, name) for name in ("the model", "the mean pose"))
    assert learned[0] == "6" and float(learned[1]) < 0.5 * float(plain[1])
