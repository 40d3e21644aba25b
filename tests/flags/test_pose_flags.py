"""The flags for the way back, detections and lifting give the batches of the Python calls."""

import numpy as np
import pytest
from absl import flags

import tfpipe
from tfpipe import DataWarning, Schedule, motion, pose
from tfpipe.cli import main

from support import datasets, motions, poses

pytestmark = pytest.mark.filterwarnings("ignore:.*lacks the subjects")
LIFTING = f"--flagfile={tfpipe.flags.flagfiles()['h36m_lifting']}"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("poses")
    for subject, count in ((1, 6), (9, 5)):
        poses.h36m_json(root / "h36m", subject, count)
    poses.three_dpw(root / "3DPW", "train")
    unnamed = poses.coco() | {"categories": [{"id": 1}]}
    poses.write_json(root / "coco/person_keypoints_train2017.json", unnamed)
    poses.blank_images(root / "coco", ["a.jpg"])
    return root


def parsed(root, *arguments):
    values = flags.FlagValues()
    tfpipe.flags.define(values)
    values(["program", "--dataset=h36m", f"--manual_dir={root}", *arguments])
    return values


def loader(root, phase, *arguments):
    return tfpipe.flags.loader(parsed(root, *arguments), phase, as_supervised=False)


def assert_same(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_equal(ours, theirs)


def test_the_options_of_crops(root):
    given = "--crop_size=8,6", "--reversible", "--universal_skeleton", "--exif_orientation=ignore"
    options = {"reversible": True, "universal_skeleton": True, "exif_orientation": "ignore", "antialias": 4}
    expected = pose.Loader(pose.read("h36m", root, "test"), Schedule(110), side=(8, 6), **options)
    assert loader(root, "test", *given, "--seed=0").state_dict() == expected.state_dict()
    assert_same(loader(root, "test", *given), expected)


def test_an_index_counts_the_examples_whose_image_is_missing(tmp_path):
    poses.h36m_json(tmp_path, 9, 3)
    min(tmp_path.rglob("*.jpg")).unlink()
    with pytest.warns(DataWarning, match="no image file") as caught:
        batch = loader(tmp_path, "test", "--reversible", "--missing_images=drop", "--proc_side=8").batch(0)
    assert batch["index"].tolist() == [1, 2] and sum("no image" in str(each.message) for each in caught) == 1


def test_the_lifting_recipe(root):
    train, test = (pose.read("h36m", root, split) for split in ("train", "test"))
    window, given = pose.Window(3, target="middle", ends="repeat"), (LIFTING, "--window_length=3", "--batch_size=4")
    assert_same(loader(root, "train", *given), pose.WindowLoader(train, window, Schedule(4, True, 1), flip=0.5))
    assert_same(loader(root, "test", *given), pose.WindowLoader(test, window, Schedule(4)))
    assert_same(loader(root, "test", *given, "--test_flip"), pose.WindowLoader(test, window, Schedule(4), flip="both"))
    causal = "--window_target=last", "--window_ends=inside", "--aug_mirror=1", "--lifting_root=lhip,rhip"
    expected = pose.WindowLoader(train, pose.Window(3), Schedule(4, True, 1), flip=1, root=["lhip", "rhip"])
    assert_same(loader(root, "train", *given, *causal), expected)


def test_windows_last_as_long_in_testing_as_in_training(root):
    found = loader(root, "test", LIFTING, "--window_length=3", "--train_frame_step=2")
    assert found.examples["frame_step"].tolist() == [2, 2, 2]


def test_saved_flags_lift_again(root, tmp_path):
    given = LIFTING, "--window_length=3"
    parsed(root, *given).append_flags_into_file(tmp_path / "saved.cfg")
    assert_same(loader(root, "train", f"--flagfile={tmp_path / 'saved.cfg'}"), loader(root, "train", *given))


def test_each_split_has_its_file_of_detections(root, tmp_path):
    points = {}
    for split, shift in (("train", 2), ("test", -3)):
        examples = pose.read("h36m", root, split)
        points[split] = examples.pixels(np.arange(len(examples)))[:, pose.H36M.indices(pose.MPII_LIMBS)] + shift
        np.save(tmp_path / f"{split}.npy", points[split])
    files = f"--detections=train:{tmp_path}/train.npy,test:{tmp_path}/test.npy"
    given = LIFTING, "--window_length=1", "--noshuffle", "--nogeom_aug", files, "--detection_joints=mpii_limbs"
    for split, pixels in points.items():
        found = loader(root, split, *given).batch(0)["keypoints"][:, 0]
        np.testing.assert_allclose(found, (2 * pixels - (340, 240)) / 340, atol=1e-6)
    with pytest.raises(ValueError, match="no file for the split 'all'"):
        loader(root, "test", *given, "--test_on=all")


def test_3dpw_has_its_own_detections(root):
    given = "--dataset=3dpw", "--test_on=train", "--keypoints_only", "--detections=own"
    assert loader(root, "test", *given).fields["coords2d_detected"].shape == (18, 2)


def test_motion_is_lifted_and_takes_the_same_windows(tmp_path):
    mocap = datasets.write_folder(tmp_path, {"a.bvh": motions.dance(0, 20)})
    given = "--dataset=bvh", "--bvh_scale=0.01", "--test_on=all", "--train_on=all", "--window_length=5"
    window, source = motion.Window(5, target="middle", ends="repeat"), motion.Bvh(mocap, scale=0.01)
    expected = pose.WindowLoader(pose.MotionViews(source, fixed=True), window, Schedule(32), root="pelv")
    assert_same(loader(mocap, "test", *given, "--lifting"), expected)
    assert len(loader(mocap, "test", *given, "--window_target=middle", "--window_ends=repeat").examples["id"]) == 20


def test_every_command_takes_the_joints_names(root, tmp_path, capsys):
    names, file = "--joint_names=earL,earR", root / "coco/person_keypoints_train2017.json"
    assert list(loader(root, "train", "--dataset=coco", names, "--batch_size=1").joints) == ["earL", "earR"]
    mixed = tfpipe.flags.pose_examples(parsed(root, "--dataset2d=coco", "--train_on_2d=train", names), "train")[1]
    assert list(mixed.joints) == ["earL", "earR"]
    assert main(["info", str(file), names]) == main(["show", str(file), names, f"--output={tmp_path / 'a.png'}"]) == 0
    assert main(["prepare", "--dataset=coco", f"--manual_dir={root}", names]) == 0
    assert "1 examples of 2 joints" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--window_length=9"], "--window_length cannot apply to poses without --lifting"),
        (["--lifting", "--test_frame_step=2"], "would last another time"),
        (["--lifting", "--rot_aug=5"], "--rot_aug is for crops"),
        (["--lifting", "--dataset2d=coco"], "--dataset2d is for crops"),
        (["--lifting", "--dataset=coco"], "--lifting cannot apply"),
        (["--lifting", "--nogeom_aug", "--aug_mirror=0.3"], "--aug_mirror cannot be used"),
        (["--crop_size=8,6", "--proc_side=8"], "--proc_side cannot be used with --crop_size"),
        (["--joint_names=a,b"], "--joint_names is for coco"),
        (["--detections=own"], "h36m, which has none"),
        (["--detection_joints=coco"], "needs a file in --detections"),
        (["--dataset=3dpw", "--correct_s9"], "--correct_s9 cannot apply"),
        (["--dataset=n_mnist", "--lifting"], "--lifting is for pose datasets"),
    ],
)
def test_flags_that_cannot_apply(root, arguments, message):
    with pytest.raises(ValueError, match=message):
        loader(root, "test", *arguments)
