"""Readers, and the flags that drive them."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from absl import flags
from PIL import Image

import tfpipe
from tfpipe import DataError, DataWarning, Schedule, pose
from tfpipe.cli import main
from tfpipe.kernels.pose import cameras

from support import datasets, motions, poses
from support.poses import INTRINSICS, LENS, POSITION, ROTATION, coco, h36m_npz, three_dpw

pytestmark = pytest.mark.filterwarnings("ignore:.*lacks the subjects")


def test_real_coco_and_its_picture(real_data, tmp_path, capsys):
    people = pose.read_coco(real_data / "coco/test_coco.json")
    assert (len(people), people.joints.names, people.boxes[0].tolist()) == (
        12,
        pose.COCO.names,
        [280.79, 44.73, 218.7, 346.68],
    )
    assert np.isfinite(people.coords2d).all(axis=2).sum(axis=1).tolist() == [
        17,
        14,
        15,
        15,
        15,
        12,
        17,
        16,
        16,
        15,
        16,
        13,
    ]
    assert people.coords2d[0, 0].tolist() == [367, 81] and (15, 13) in people.joints.edges
    with pytest.warns(DataWarning, match="11 of 12"):
        people.with_images("drop")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: None)
        assert (
            main(["show", str(real_data / "coco/test_coco.json"), f"--output={tmp_path / 'a.png'}", "--nogeom_aug"])
            == 0
        )
    nose = (np.array([367, 81]) - (280.79 + 109.35, 44.73 + 173.34)) * 256 / 346.68 + 128 + 4
    assert Image.open(tmp_path / "a.png").getpixel(tuple(nose.round().astype(int))) == (255, 255, 255)


def test_coco_in_its_layout(tmp_path):
    for part in ("train2017", "val2017"):
        path = poses.write_json(
            tmp_path / f"COCO/annotations/person_keypoints_{part}.json", coco(segmentation=[[0] * 6])
        )
        poses.blank_images(tmp_path / "COCO" / part, ["a.jpg"])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    people = pose.read("coco", tmp_path, "trainval")
    batch = next(pose.load(people, Schedule(9), side=8).as_numpy_iterator())
    assert [Path(path.decode()).parent.name for path in batch["image_path_2d"]] == ["train2017", "val2017"]
    assert batch["joint_validity_mask2d"].tolist() == [[True, False]] * 2 and people.has_masks
    poses.write_json(path, coco(bbox=[9, 9, 9, 9]))
    assert pose.read("coco", tmp_path / "COCO", "valid").boxes.tolist() == [[9] * 4]
    with pytest.raises(DataError, match="no examples in the split 'test'"):
        pose.read("coco", tmp_path, "test")


@pytest.mark.parametrize("box", ["absent", None, [], [0, 0, 0, 0], [1, 2, 0, 4], [1, 2, -3, 4], [None] * 4])
def test_coco_people_without_a_box_get_one_from_their_joints(tmp_path, box):
    whole = coco(keypoints=[10, 20, 2, 30, 60, 1], bbox=box)
    if box == "absent":
        del whole["annotations"][0]["bbox"]
    people = pose.read_coco(poses.write_json(tmp_path / "a.json", whole))
    np.testing.assert_allclose(people.boxes, [[8.5, 17, 23, 46]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bbox": None}, "neither a box nor joints in two places"),
        ({"bbox": None, "keypoints": [3, 4, 1, 3, 4, 1]}, "neither a box nor joints in two places"),
        ({"keypoints": [3, 4, 0, 5, 6, 0]}, "no visibility above 0"),
        ({"keypoints": [3, 4, 1]}, "lack of 6 keypoint values"),
        ({"image_id": 6}, "listed image"),
        ({"iscrowd": 1}, "Crowds left out although they have joints"),
    ],
)
def test_coco_people_who_are_left_out_are_counted_at_every_start(tmp_path, changes, message):
    whole = coco()
    whole["annotations"].append(whole["annotations"][0] | {"id": 7} | changes)
    path = poses.write_json(tmp_path / "a.json", whole)
    for _ in range(2):
        with pytest.warns(DataWarning, match=rf"a.json: .*{message}.*: 1 \(annotation 7\)"):
            assert len(pose.read_coco(path)) == 1


def test_images_that_share_an_id_are_counted(tmp_path):
    images = [{"id": 5, "file_name": name} for name in ("a.jpg", "b.jpg")]
    with pytest.warns(DataWarning, match=r"name several images.*: 1 \(id 5\)"):
        pose.read_coco(poses.write_json(tmp_path / "a.json", coco() | {"images": images}))


def test_mpii_people_who_can_have_no_box_are_counted(tmp_path):
    entry = {"image": "a.jpg", "center": [9, 9], "scale": 1, "joints": [[5, 5]] * 16, "joints_vis": [1] * 16}
    with pytest.warns(DataWarning, match=r"neither a box.*: 1 \(entry 1\)"):
        assert len(pose.read_mpii(poses.write_json(tmp_path / "a.json", [entry, entry | {"scale": 0}]))) == 1


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (pose.read_coco, "{", "not valid JSON"),
        (pose.read_coco, [], "not in the layout of COCO"),
        (pose.read_coco, coco() | {"categories": [{"id": 1}], "annotations": []}, "person_keypoints"),
        (pose.read_coco, coco(keypoints=[1, 2, 2]), "annotation 1 needs 6 keypoint values"),
        (pose.read_coco, coco(image_id=6), "a listed image"),
        (pose.read_mpii, coco(), "no list of people"),
        (pose.read_mpii, [{"image": "a.jpg", "scale": 1}], "it lacks 'center'"),
    ],
)
def test_bad_annotation_files(tmp_path, read, content, message):
    (tmp_path / "a.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(DataError, match=f"a.json: .*{message}"):
        read(tmp_path / "a.json")


def test_mpii_counts_from_one(tmp_path):
    joints, seen = [[11, 21], [-1, -1], [31, 61], *[[5, 5]] * 13], [1, 1, 1] + [0] * 13
    entry = {"image": "a.jpg", "center": [101, 201], "scale": 2, "joints": joints, "joints_vis": seen}
    entries = [entry, entry | {"center": [-1, -1]}, {"image": "b.jpg", "center": [1, 1], "scale": 1}]
    people = pose.read_mpii(poses.write_json(tmp_path / "a.json", entries))
    np.testing.assert_allclose(people.boxes, [[-100, 30, 400, 400], [8.5, 17, 23, 46], [-100, -85, 200, 200]])
    assert np.isfinite(people.coords2d).all(axis=2).sum(axis=1).tolist() == [2, 2, 0] and people.coords2d[
        0, 0
    ].tolist() == [10, 20]


@pytest.mark.parametrize("t", [None, POSITION])
def test_h36m_json_with_either_meaning_of_t(tmp_path, t):
    path, world = poses.h36m_json(tmp_path, 9, 5, t)
    people = pose.read("h36m", tmp_path, "test", frame_step=2)
    np.testing.assert_allclose(people.coords3d, world[::2], atol=1e-3)
    np.testing.assert_allclose(people.cameras.position, [POSITION], atol=1e-6)
    assert len(pose.read_h36m(path, subjects=[1])) == 0


@pytest.mark.parametrize("wrong", [{"scale": 0.001}, {"scale": 0.1}, {"t": -ROTATION @ POSITION / 1000}])
def test_h36m_json_in_other_units(tmp_path, wrong):
    with (
        pytest.raises(DataError, match="subject1_data.json: .*(reprojection fails|units)"),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("warnings.warn", lambda *_, **__: None)
        pose.read_h36m(poses.h36m_json(tmp_path, 1, 5, **wrong)[0])


def test_h36m_npz(tmp_path):
    world = h36m_npz(tmp_path)
    people = pose.read("h36m", tmp_path, frame_step=5).with_images("error")
    np.testing.assert_allclose(people.coords3d, world[[0, 2]], atol=1e-3)
    assert people.cameras.distortion[0].tolist() == list(LENS) and people.activity_names.tolist() == [b"Directions"] * 2
    assert people.boxes[:, 2:].tolist() == [[140, 140]] * 2 and len(pose.read("h36m", tmp_path, subjects=[1, 9])) == 6
    for wrong, message in (
        ({"f": np.array([400.0, 400])}, "reprojection fails"),
        ({"scale": 1}, "not in this layout's units"),
    ):
        h36m_npz(tmp_path, **wrong)
        for _ in ("from the file", "from the cache"):
            with pytest.raises(DataError, match=f"h36m_train.npz: .*{message}"):
                pose.read("h36m", tmp_path)


def test_3dhp_has_the_opposite_convention_and_no_test_extrinsics(tmp_path):
    extrinsics = {"R": ROTATION, "T": -ROTATION @ POSITION[:, None] / 1000}
    files = "annotations/mpi_inf_3dhp_train.npz", "annotations/cameras_train.pkl"
    world = poses.mmpose(tmp_path, *files, ["S4_Seq2_Cam0_000001.jpg"], {"S4_Seq2_Cam0": extrinsics})
    files = "annotations/mpi_inf_3dhp_test_valid.npz", "annotations/cameras_test.pkl"
    poses.mmpose(tmp_path, *files, ["TS1_001001.jpg"], {"TS1": {}})
    train, test = (pose.read("mpi_inf_3dhp", tmp_path, split) for split in ("train", "test"))
    np.testing.assert_allclose(train.coords3d, world, atol=1e-3)
    np.testing.assert_allclose(test.coords3d, (world - POSITION) @ ROTATION.T, atol=1e-3)
    both = pose.read("mpi_inf_3dhp", tmp_path, "all")
    assert both.cameras[both.camera_ids].up.tolist() == [[0, -1, 0], [0, 1, 0]] and both.joints == pose.MPI_INF_3DHP


def test_3dpw(tmp_path):
    pixels = three_dpw(tmp_path)
    people = pose.read("3dpw", tmp_path, "valid").with_images("error")
    assert [int(path[-9:-4]) for path in people.image_paths] == [0, 1, 3, 1, 3]
    np.testing.assert_allclose(people.pixels(slice(None)), pixels[[0, 0, 0, 1, 1], [0, 1, 3, 1, 3]], atol=1e-3)
    np.testing.assert_allclose(people.boxes[0, 2:], 1.15 * np.ptp(pixels[0, 0], axis=0), atol=1e-3)
    three_dpw(tmp_path, unit=0.0001)
    with pytest.raises(DataError, match="walk_00.pkl: the reprojection fails"):
        pose.read("3dpw", tmp_path, "valid")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"coords3d": [poses.WORLD / 1000]}, "reprojection fails.*millimetres"),
        ({"cameras": pose.Camera(INTRINSICS, ROTATION, -ROTATION @ POSITION)}, "reprojection fails"),
        ({"cameras": pose.Camera(INTRINSICS, ROTATION.T, POSITION)}, "behind the camera"),
        ({"cameras": None}, "together with cameras"),
        ({"cameras": pose.Camera([INTRINSICS] * 2, ROTATION, POSITION)}, "2 cameras for 1 examples"),
        ({"joint_names": ["a"]}, r"coords3d must be \[N, 1, 3\]"),
        ({"boxes": [[5, 5, -3, 9]]}, r"box of example 0 \(a.jpg\)"),
        ({"image_paths": "a.jpg"}, "image_paths must be a list"),
    ],
)
def test_ones_own_arrays_are_checked(changes, message):
    given = {"image_paths": ["a.jpg"], "boxes": None, "joint_names": poses.NAMES, "coords3d": [poses.WORLD]}
    given |= {"cameras": [pose.Camera(INTRINSICS, ROTATION, POSITION)], "coords2d": [poses.project(poses.WORLD)]}
    assert len(pose.Examples(**given)) == 1
    with pytest.raises(ValueError, match=message):
        pose.Examples(**given | changes)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("poses")
    for subject, count in ((1, 6), (5, 4), (9, 5)):
        poses.h36m_json(root / "Human3.6M", subject, count)
    poses.mpii(root / "mpii", "train", 2), poses.mpii(root / "mpii", "valid", 1), three_dpw(root / "3DPW", "train")
    return root


def parsed(root, *arguments):
    values = flags.FlagValues()
    tfpipe.flags.define(values)
    values(["program", "--dataset=h36m", f"--manual_dir={root}", "--proc_side=8", *arguments])
    return values


def batches(root, phase, *arguments):
    return datasets.contents(tfpipe.flags.dataset(parsed(root, *arguments), phase, as_supervised=False))


def test_the_default_flags_are_metrabss(root):
    solid, flat = pose.read("h36m", root), pose.read("mpii", root, "trainval")
    schedule = Schedule(4, True, 1, 3, start_step=1, remainder="drop")
    expected = datasets.contents(pose.load(solid, schedule, flat, 32, pose.Augment(), 8, interpolation="nearest"))
    assert (
        batches(root, "train", "--batch_size=4", "--epochs=2.5", "--n_done_steps=1") == expected and len(expected) == 5
    )
    assert {Path(path.decode()).stem for path in expected[0]["image_path_2d"]} == {"train0", "train1", "valid0"}
    plain = datasets.contents(pose.load(pose.read("h36m", root, "test"), Schedule(110), side=8, antialias=4))
    assert batches(root, "test") == batches(root, "valid") == plain


def test_test_splits_keep_their_short_batch_and_never_flip(root):
    found = batches(
        root, "test", "--batch_size_test=3", "--test_aug", "--multiepoch_test", "--epochs=4", "--data_format=NCHW"
    )
    assert [np.shape(batch["x"])[:2] for batch in found] == [(3, 3), (2, 3)] * 4 and "x_2d" not in found[0]
    assert len({str(batch["coords2d_true"]) for batch in found}) == 8
    assert all((np.linalg.det(batch["rot_to_world"]) > 0).all() for batch in found)


def test_subjects_and_counts(root):
    def subjects(phase, *arguments):
        examples, _ = tfpipe.flags.pose_examples(parsed(root, *arguments), phase)
        return sorted({int(path[2:4]) for path in examples.image_paths})

    assert [subjects(phase, "--valid_subjects=S5") for phase in ("train", "valid", "test")] == [[1], [5], [9]]
    assert subjects("train", "--valid_subjects=5", "--train_on=trainval") == [1, 5] and subjects(
        "test", "--test_subjects=1"
    ) == [1]
    first = batches(root, "train", "--dataset=h36m:3,3dpw:2", "--dataset2d=mpii:3")[0]
    assert [sum(mask) for mask in first["joint_validity_mask"]] == [17] * 3 + [24] * 2 and np.shape(
        first["coords3d_true"]
    ) == (5, 41, 3)
    assert len(first["x_2d"]) == 3 and "x_2d" not in batches(root, "train", "--notrain_mixed", "--batch_size=5")[0]


def test_absent_subjects_are_reported_and_never_replaced_by_the_test_set(root):
    with pytest.warns(DataWarning, match=r"lacks the subjects \[55\]"):
        assert len(pose.read("h36m", root, subjects=iter(["S1", 55]))) == 6
    with pytest.raises(DataError, match="no examples of the subjects"):
        batches(root, "valid", "--valid_subjects=55")


def test_splits_by_folder_and_resized_images(tmp_path):
    for part, width in (("train", 340), ("valid", 680)):
        image = {"id": 5, "file_name": "a.jpg", "width": width, "height": 240}
        poses.write_json(tmp_path / part / "_annotations.coco.json", coco() | {"images": [image]})
        poses.blank_images(tmp_path / part, ["a.jpg"])
    assert len(pose.read("coco", tmp_path).with_images("error")) == 1
    with pytest.warns(DataWarning, match=r"has \(340, 240\) pixels, and its annotations are for \(680, 240\)"):
        pose.read("coco", tmp_path, "valid")


def test_lifting_by_flags(root, tmp_path):
    model = motions.model_arrays()
    files = {
        "amass/CMU/s/a_poses.npz": motions.amass(frames=40),
        "model.npz": motions.npz(**model | {"v_template": model["v_template"] / 2}),
    }
    datasets.write_folder(tmp_path, files)
    arguments = [
        f"--manual_dir={tmp_path / 'amass'}",
        f"--body_model={tmp_path / 'model.npz'}",
        f"--data_dir={tmp_path}",
    ]
    found = batches(
        root, "train", "--dataset=amass", "--keypoints_only", *arguments, f"--manual_dir_2d={root}", "--batch_size=5"
    )
    assert len(found) == 4 and (np.shape(found[0]["coords3d_true"]), np.shape(found[0]["coords2d_true2d"])) == (
        (5, 22, 3),
        (32, 16, 2),
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--frames_number=16"], "--frames_number cannot apply"),
        (["--dataset=n_mnist"], "--proc_side is for pose datasets"),
        (["--dataset=3dpw", "--train_subjects=1"], "has no subjects"),
        (["--dataset=mpii", "--train_mixed"], "2D photos only"),
        (["--body_model=a"], "--body_model cannot apply"),
        (["--keypoints_only", "--color_aug"], "--color_aug needs images"),
        (["--dataset=h36m:3,3dpw:2", "--batch_size=32"], "not the sum"),
        (["--dataset=h36m:3,3dpw"], "rows for all or for none"),
        (["--train_subjects=1,9", "--test_subjects=9"], "Subject 9 is in two"),
        (["--train_subjects=1", "--train_on=all"], "not 'all'"),
        (["--dataset2d=h36m"], "dataset2d='h36m'"),
        (["--dataset=h36m,mpii"], "name those in --dataset2d"),
        (["--multiepoch_test"], "needs --epochs"),
        (["--dataset2d=coco"], "no annotations of coco.*--notrain_mixed"),
        (["--background_aug_prob=0.5"], "needs backgrounds="),
    ],
)
def test_flags_that_cannot_apply(root, arguments, message):
    with pytest.raises(ValueError, match=message):
        batches(root, "train", *arguments)


def test_show_takes_the_training_subjects(root, tmp_path, capsys):
    source = ["--dataset=h36m", f"--manual_dir={root}", "--train_subjects=5"]
    assert main(["show", *source, f"--output={tmp_path / 'a.png'}"]) == 0
    assert "4 crops" in capsys.readouterr().out


def test_saved_flags_load_again(root, tmp_path):
    parsed(root, "--batch_size=5").append_flags_into_file(tmp_path / "saved.cfg")
    assert len(batches(root, "test", f"--flagfile={tmp_path / 'saved.cfg'}")) == 1


def test_the_demo_learns_and_its_files_serve_the_other_commands(tmp_path, capsys):
    assert main(["demo", "pose", "--trials=40", "--epochs=6", f"--keep={tmp_path / 'files'}"]) == 0
    out = capsys.readouterr().out
    learned, plain = map(int, re.findall(r"(\d+) mm", out.splitlines()[-1]))
    flat_losses = list(map(float, re.findall(r"coords2d_true2d_loss: (\S+)", out)))
    assert learned < 0.92 * plain and flat_losses[-1] < 0.7 * flat_losses[0]
    source = ["--flagfile=h36m", f"--manual_dir={tmp_path / 'files'}"]
    assert main(["show", *source, f"--output={tmp_path / 'a.png'}"]) == main(["prepare", *source]) == 0
    assert main(["bench", *source, "--proc_side=16", "--seconds=0"]) == 0
    out = capsys.readouterr().out
    assert "16 crops" in out and "h36m: 400 examples" in out and "of x and x_2d" in out
    assert Image.open(tmp_path / "a.png").size == (4 * 260 + 4,) * 2


def test_the_images_of_a_large_set_are_looked_for_until_their_folders_change(tmp_path, monkeypatch):
    h36m_npz(tmp_path)
    people = pose.read("h36m", tmp_path, "all", cache_dir=tmp_path / "cache")[np.arange(24_000) % 6]
    listed = []
    monkeypatch.setattr(os, "scandir", lambda path, real=os.scandir: listed.append(path) or real(path))

    def lists_folders():
        listed.clear()
        assert len(people.with_images("error")) == 24_000
        return any(isinstance(path, bytes) for path in listed)

    # Folders this young could change again and keep their times.
    monkeypatch.setattr("tfpipe._files._TICK_NS", 10**12)
    assert lists_folders() and lists_folders()
    monkeypatch.setattr("tfpipe._files._TICK_NS", -(10**9))
    assert lists_folders() and not lists_folders()
    os.remove(people.paths(np.array([4]))[0])
    for _ in range(2):
        with pytest.raises(DataError, match="_000002.jpg: 4,000 of 24,000 examples have no image"):
            people.with_images("error")
    assert len(people[np.arange(24_000) // 6 * 6].with_images("error")) == 24_000


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reprojection_errors_by_hand(dtype):
    # Each joint lies on the axis, and so at the pixel (170, 110), but the last, which is behind the camera.
    world = np.array([[[0, 0, 9], [0, 0, 5]], [[0, 0, 9], [np.nan] * 3], [[0, 0, 9], [0, 0, -5]]], dtype)
    pixels = np.array([[[173, 114], [170, 111]], [[164, 118], [0, 0]], [[170, 110], [170, 110]]], dtype)
    camera = pose.Camera([[300, 0, 170], [0, 300, 110], [0, 0, 1]], np.eye(3), np.zeros(3), LENS).as_array()
    arrays = camera.intrinsics, camera.rotation, camera.position, camera.distortion
    assert cameras.reprojection_errors(world, pixels, np.zeros(3, int), *arrays).tolist() == [3, 10, np.inf]
