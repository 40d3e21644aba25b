"""The files of Human3.6M, MPI-INF-3DHP and 3DPW, with their known faults and with detections."""

import json
import os
import pickle
import shutil
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from tfpipe import DataError, DataWarning, Schedule, pose

from support import poses
from support.poses import POSITION, ROTATION

pytestmark = pytest.mark.filterwarnings("ignore:.*lacks the subjects")

H36M_CAMERA = {"R": ROTATION.T, "T": POSITION[:, None] / 1000}
TRAINING_CAMERA = {"R": ROTATION, "T": -ROTATION @ POSITION[:, None] / 1000}


def frames_of(video, frames):
    return [f"{video}_{frame + 1:06}.jpg" for frame in frames]


def h36m(root, names, file="h36m_test.npz", **changes):
    """Returns the file and its joints in the world."""
    keys = {(name.split("_")[0], name.split(".")[1].split("_")[0]) for name in names}
    cameras = dict.fromkeys(keys, H36M_CAMERA | changes)
    return root / file, poses.mmpose(root, file, "cameras.pkl", names, cameras, images=False)


def hp3d(root, names, file="3dhp.npz", camera_file="cameras_train.pkl", camera=TRAINING_CAMERA):
    cameras = {name.rpartition("_")[0]: camera for name in names}
    return root / file, poses.mmpose(root, file, camera_file, names, cameras, images=False)


def edit(path, **changes):
    with np.load(path) as file:
        arrays = dict(file)
    np.savez(path, **arrays | {name: change(arrays[name]) for name, change in changes.items()})


def test_each_video_of_each_camera_is_a_track(tmp_path):
    videos = "S1_Eating.54138969", "S1_Eating.55011271", "S1_Eating_2.54138969"
    people = pose.read_h36m(h36m(tmp_path, [name for video in videos for name in frames_of(video, [0, 5])])[0])
    assert (people.tracks.tolist(), people.frames.tolist()) == ([0, 0, 1, 1, 2, 2], [0, 5] * 3)


def test_the_tracks_of_several_files_stay_apart(tmp_path):
    for subject in (1, 5):
        poses.h36m_json(tmp_path, subject, 2)
    people = pose.read("h36m", tmp_path)
    assert (people.tracks.tolist(), people.frames.tolist()) == ([0, 0, 1, 1], [0, 1, 0, 1])


def test_3dpw_has_a_track_for_each_person(tmp_path):
    poses.three_dpw(tmp_path)
    people = pose.read("3dpw", tmp_path, "valid")
    assert (people.tracks.tolist(), people.frames.tolist()) == ([0, 0, 0, 1, 1], [0, 1, 3, 1, 3])


@pytest.mark.parametrize(
    ("video", "centre", "stated", "size"),
    [
        ("S4_Seq2_Cam0", (1024.7, 1051.4), (204, 2048), [2048, 2048]),
        ("TS5", (939.9, 560.1), (108, 1920), [1080, 1920]),
        ("S1_Eating.54138969", (512.5, 515.5), (1000, 1000), [1002, 1000]),
        ("S4_Seq2_Cam0", (256, 262), (512, 512), [512, 512]),
        ("S4_Seq2_Cam0", (256, 262), (51, 512), [0, 0]),
        ("S4_Seq2_Cam0", (256, 262), (2048, 2048), [0, 0]),
    ],
)
def test_an_image_size_must_have_the_principal_point_in_its_middle(tmp_path, video, centre, stated, size):
    camera = {"c": np.array(centre), "h": stated[0], "w": stated[1]}
    names, is_h36m = frames_of(video, [0]), "." in video
    path, _ = h36m(tmp_path, names, **camera) if is_h36m else hp3d(tmp_path, names, camera=camera)
    edit(path, part=lambda part: part + np.subtract((*centre, 0), (170, 110, 0)))
    assert (pose.read_h36m if is_h36m else pose.read_3dhp)(path).image_sizes.tolist() == [size]


def test_3dhps_joints_outside_the_image_are_kept(tmp_path):
    def hide(array):
        array[0, :2, -1], array[0, 1] = 0, 0
        return array

    path, world = hp3d(tmp_path, frames_of("S1_Seq1_Cam0", [0]))
    edit(path, S=hide, part=hide)
    world[0, 1] = np.nan
    np.testing.assert_allclose(pose.read_3dhp(path).coords3d, world, atol=1e-3)
    # Human3.6M's converter writes only ones, so there a 0 is someone's mark for an unknown joint.
    path, _ = h36m(tmp_path, frames_of("S1_Eating.54138969", [0]))
    edit(path, S=hide, part=hide)
    assert np.isnan(pose.read_h36m(path).coords3d[0, :3, 0]).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("frames", "step", "message"),
    [
        (range(0, 641, 5), 64, "one frame in 5, from frame 0, so frame_step=64 keeps one frame in 320: 3 examples"),
        (range(0, 50, 10), 5, "keeps one frame in 10: 5 examples"),
        (range(1, 50, 5), 5, "from frame 1, so frame_step=5 keeps none of them"),
    ],
)
def test_a_frame_step_that_the_file_cannot_give(tmp_path, frames, step, message):
    h36m(tmp_path, frames_of("S11_Eating.54138969", frames))
    with pytest.warns(DataWarning, match=message):
        pose.read_h36m(tmp_path / "h36m_test.npz", frame_step=step)


def test_frame_steps_that_the_file_can_give(tmp_path):
    path, _ = h36m(tmp_path, frames_of("S11_Eating.54138969", range(0, 50, 5)))
    assert [len(pose.read_h36m(path, frame_step=step)) for step in (1, 5, 10)] == [10, 10, 5]


def test_the_frame_step_is_checked_in_json_files_too(tmp_path):
    path, _ = poses.h36m_json(tmp_path, 1, 11)
    whole = json.loads(path.read_text())
    with pytest.warns(DataWarning, match="frame_step=2 keeps one frame in 10: 2 examples"):
        pose.read_h36m(poses.write_json(path, whole | {"annotations": whole["annotations"][::5]}), frame_step=2)


def test_s9s_three_recordings_move_200_mm_on_request(tmp_path):
    recordings = "S9_Greeting", "S9_Greeting_1", "S9_SittingDown_1", "S9_Waiting", "S9_Waiting_1", "S11_Greeting"
    path, world = h36m(tmp_path, [f"{recording}.54138969_000001.jpg" for recording in recordings])
    with pytest.warns(DataWarning, match="3 examples are of S9's.*correct_s9=True"):
        published = pose.read("h36m", tmp_path, "test")
    np.testing.assert_allclose(pose.read_h36m(path, correct_s9=False).coords3d, world, atol=1e-3)
    assert len(pose.read_h36m(path, subjects=11)) == 1
    moved, right = pose.read("h36m", tmp_path, "test", correct_s9=True), world.copy()
    right[[0, 2, 4], :, 0] -= 200
    shifts = (poses.project(right) - poses.project(world)).mean(axis=1)
    np.testing.assert_allclose(moved.coords3d, right, atol=1e-3)
    np.testing.assert_allclose(moved.coords2d, poses.project(right), atol=1e-3)
    np.testing.assert_allclose(moved.boxes - published.boxes, np.pad(shifts, [(0, 0), (0, 2)]), atol=1e-3)


@pytest.mark.parametrize(("action", "shift"), [(5, -200), (10, -200), (13, 0)])
def test_s9s_recordings_are_known_by_number_in_json_files(tmp_path, action, shift):
    path, world = poses.h36m_json(tmp_path, 9, 2, action=action)
    np.testing.assert_allclose(pose.read_h36m(path, correct_s9=True).coords3d, np.add(world, (shift, 0, 0)), atol=1e-3)


@pytest.mark.parametrize("lens", [(-0.276859611, 0.131125256, -0.000360494, -0.001149441, -0.049318332), (0,) * 5])
def test_the_outdoor_lens_is_taken_only_if_the_files_pixels_show_it(tmp_path, lens):
    path, world = hp3d(tmp_path, frames_of("TS5", range(9)) + frames_of("TS1", [0]), camera={})
    world *= (4, 1, 1)
    seen = (world - POSITION) @ ROTATION.T
    pixels = (poses.project(world, lens) - (170, 110)) / (300, 320) * (1683.983, 1672.594) + (939.858, 560.141)
    edit(path, S=lambda old: np.dstack([seen / 1000, old[..., 3]]), part=lambda old: np.dstack([pixels, old[..., 2]]))
    edit(path, scale=lambda old: old * 9)
    # As mmpose does, by least squares and without a lens.
    fits = [np.polyfit((seen[..., axis] / seen[..., 2]).ravel(), pixels[..., axis].ravel(), 1) for axis in (0, 1)]
    fitted = dict(zip("fc", np.transpose(fits), strict=True))
    (tmp_path / "cameras_train.pkl").write_bytes(pickle.dumps({"TS5": fitted, "TS1": fitted}))
    people = pose.read_3dhp(path)
    assert people.cameras.distortion.tolist() == [list(lens), [0] * 5]
    np.testing.assert_allclose(people.pixels(slice(9)), pixels[:9], atol=0.01)


def test_rows_are_matched_to_a_video_that_ends_early(tmp_path):
    videos = [f"S6_Seq{sequence}_Cam{camera}" for sequence in (1, 2) for camera in (0, 2, 4)]
    path, world = hp3d(tmp_path, [name for video in videos for name in frames_of(video, range(4))])
    edit(path, imgname=lambda names: np.delete(names, [17, 18, 19]))
    np.save(tmp_path / "found.npy", poses.project(world) + 1)
    with pytest.warns(DataWarning, match=r"end early.*: 1 \(S6_Seq2 Cam2 by 3 rows\)"):
        people = pose.read_3dhp(path, detections=tmp_path / "found.npy")
    assert people.image_paths[17] == b"S6_Seq2_Cam4_000001.jpg"
    np.testing.assert_allclose(people.coords3d[16:], world[[16, 20, 21, 22, 23]], atol=1e-3)
    np.testing.assert_allclose(people.detections, people.coords2d + 1, atol=1e-3)


def test_the_known_short_video_needs_no_other_camera(tmp_path):
    path, world = hp3d(tmp_path, frames_of("S6_Seq2_Cam2", range(6145)) + frames_of("S7_Seq1_Cam0", range(2)))
    edit(path, imgname=lambda names: np.delete(names, range(3911, 6145)))
    with pytest.warns(DataWarning, match="S6_Seq2 Cam2 by 2,234 rows"):
        np.testing.assert_allclose(pose.read_3dhp(path).coords3d[3910:], world[[3910, 6145, 6146]], atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*end early")
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 2), st.integers(0, 4)), min_size=1, max_size=3))
def test_every_name_gets_its_own_row(recordings):
    """A recording is its length, which camera's video is cut, and how much of that is left. The first is whole."""
    names, kept = [], []
    for number, (length, cut, left) in enumerate([(2, 0, 2), *recordings]):
        for place, camera in enumerate((54138969, 55011271, 58860488)):
            names += frames_of(f"S11_Eating_{number}.{camera}", range(0, 5 * length, 5))
            kept += [place != cut or frame < left for frame in range(length)]
    with tempfile.TemporaryDirectory() as folder:
        path, world = h36m(Path(folder), names)
        edit(path, imgname=lambda names: names[kept])
        np.testing.assert_allclose(pose.read_h36m(path, cache_dir=folder).coords3d, world[kept], atol=1e-3)


def test_names_that_lack_in_the_middle_of_a_video_are_refused(tmp_path):
    path, _ = hp3d(tmp_path, frames_of("S1_Seq1_Cam0", range(4)) + frames_of("S1_Seq1_Cam1", range(4)))
    edit(path, imgname=lambda names: np.delete(names, 1))
    with pytest.raises(DataError, match="imgname must have 8 entries, not 7"):
        pose.read_3dhp(path)


@pytest.mark.parametrize("file", ["3dhp_train_latest.npz", "3dhp_test.npz", "3dhp.npz"])
def test_3dhps_cameras_go_by_the_images_names(tmp_path, file):
    for names, up in ((["TS1_000001.jpg"], [0, -1, 0]), (["S4_Seq2_Cam0_000001.jpg"], [0, 1, 0])):
        hp3d(tmp_path, ["TS1_000001.jpg"], "other.npz", "cameras_test.pkl", {})
        hp3d(tmp_path, ["S4_Seq2_Cam0_000001.jpg"], "other.npz")
        assert pose.read_3dhp(hp3d(tmp_path, names, file, "unused.pkl")[0]).cameras.up.tolist() == [up]


def test_absent_cameras_are_named(tmp_path):
    path, _ = hp3d(tmp_path, ["S4_Seq2_Cam0_000001.jpg"])
    edit(path, imgname=lambda _: ["TS1_000001.jpg"])
    with pytest.raises(DataError, match="3dhp.npz: its cameras TS1 are not in .*cameras_train.pkl. Give cameras="):
        pose.read_3dhp(path)


@pytest.mark.parametrize("nested", [["sequenceFiles"], ["imageFiles"], ["sequenceFiles", "imageFiles"]])
def test_3dpw_unpacked_into_folders_of_the_archives_names(tmp_path, nested):
    poses.three_dpw(tmp_path)
    for name in nested:
        shutil.move(tmp_path / name, tmp_path / "outer" / name)
        shutil.move(tmp_path / "outer", tmp_path / name)
    assert len(pose.read("3dpw", tmp_path, "valid").with_images("error")) == 5


def test_3dpws_own_detections_come_on_request(tmp_path):
    pixels = poses.three_dpw(tmp_path)
    assert pose.read("3dpw", tmp_path, "valid").detections is None
    people = pose.read("3dpw", tmp_path, "valid", detections=True, frame_step=3)
    found = people.detections[:, people.detection_joints.indices(["rsho", "lank"])]
    np.testing.assert_allclose(found, pixels[[0, 0, 1], [0, 3, 3]][:, [17, 7]], atol=1e-3)


def test_detections_follow_their_rows_through_every_choice(tmp_path):
    world = poses.h36m_npz(tmp_path)
    found = np.dstack([poses.project(world) + 2, np.full((6, 17), 0.5)])
    found[5, 3, 2] = 0
    np.save(path := tmp_path / "cpn.npy", found)
    people = pose.read("h36m", tmp_path, "test", frame_step=5, detections=path)
    found[5, 3] = np.nan
    np.testing.assert_allclose(people.detections, found[[3, 5], :, :2], atol=1e-3)


def test_detections_of_other_joints_are_named(tmp_path):
    path, world = poses.h36m_json(tmp_path, 1, 3)
    np.save(found := tmp_path / "a.npy", np.asfortranarray(poses.project(world)[:, [13, 3]]))
    with pytest.raises(DataError, match="a.npy: it has 2 joints, not 17. Give their names as detection_joints="):
        pose.read_h36m(path, detections=found)
    people = pose.read_h36m(path, detections=found, detection_joints=["left_wrist", "right_ankle"])
    np.testing.assert_allclose(people.detections, people.pixels(slice(None))[:, [13, 3]], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda points: points[:5], "it has 5 rows, and the annotation file has 6"),
        (lambda points: points / 170 - 1, "must be x and y in the images' pixels"),
        (lambda points: points.reshape(6, 34), r"must be \[N, joints, 2\]"),
        (lambda points: points.astype(object), "pickled objects"),
    ],
)
def test_wrong_detections_are_refused(tmp_path, change, message):
    np.save(tmp_path / "a.npy", change(poses.project(poses.h36m_npz(tmp_path))))
    with pytest.raises(DataError, match=f"a.npy: .*{message}"):
        pose.read("h36m", tmp_path, detections=tmp_path / "a.npy")


def test_one_array_of_detections_cannot_serve_several_files(tmp_path):
    for subject in (1, 5):
        poses.h36m_json(tmp_path, subject, 2)
    with pytest.raises(ValueError, match="has the rows of one annotation file"):
        pose.read("h36m", tmp_path, detections="a.npy")


def test_detections_go_to_the_file_that_holds_the_split(tmp_path):
    names = {split: frames_of(f"S{s}_Eating.54138969", range(n)) for split, s, n in (("train", 1, 3), ("test", 11, 2))}
    worlds = {split: h36m(tmp_path, own, f"h36m_{split}.npz")[1] for split, own in names.items()}
    h36m(tmp_path, names["train"] + names["test"], "with_both_cameras.npz")
    for split, world in worlds.items():
        np.save(path := tmp_path / f"{split}.npy", found := poses.project(world) + 2)
        np.testing.assert_allclose(pose.read("h36m", tmp_path, split, detections=path).detections, found, atol=1e-3)
    with pytest.raises(ValueError, match="has the rows of one annotation file"):
        pose.read("h36m", tmp_path, subjects=[1, 11], detections=path)


@pytest.mark.parametrize("detections", [True, np.ones((6, 17, 2))])
def test_detections_that_are_no_path_name_the_cure(tmp_path, detections):
    poses.h36m_npz(tmp_path)
    with pytest.raises(TypeError, match="path of a .npy or .npz file.*with_detections"):
        pose.read("h36m", tmp_path, detections=detections)


@pytest.mark.parametrize("file", ["a.npy", "a.npz"])
def test_placeholders_in_a_file_of_detections_are_missed_points(tmp_path, file):
    path, world = h36m(tmp_path, frames_of("S1_Eating.54138969", range(3)))
    found = poses.project(world)
    found[1, 5:], found[2, 0] = 0, 0
    np.save(tmp_path / "a.npy", found)
    np.savez(tmp_path / "a.npz", positions_2d={"S1": {"Eating": [found, None, None, None]}}, metadata={})
    found[1, 5:] = np.nan
    for _ in ("from the file", "from the cache"):
        with pytest.warns(DataWarning, match=rf"{file}: .* unknown: 1 \((row|S1_Eating.54138969 frame) 1\)"):
            np.testing.assert_allclose(pose.read_h36m(path, detections=tmp_path / file).detections, found, atol=1e-3)


def test_a_damaged_cache_is_never_read(tmp_path, monkeypatch):
    monkeypatch.setattr("tfpipe.core.cache.integrity._CHECK_EVERY_SECONDS", 0)
    path, _ = h36m(tmp_path, frames_of("S1_Eating.54138969", range(3)), w=340, h=240)
    people = pose.read_h36m(path, cache_dir=tmp_path / "cache")
    part, loader = people[:2], pose.WindowLoader(people, pose.Window(1), Schedule(2))
    file = next((tmp_path / "cache").rglob("data.mdb"))
    os.truncate(file, file.stat().st_size - 1)
    for use in (
        lambda: pose.WindowLoader(people, pose.Window(1), Schedule(2)),
        lambda: loader.batch(0),
        lambda: loader.examples,
        lambda: pickle.dumps(loader),
        lambda: pickle.dumps(people),
        lambda: people[[0]],
        lambda: people.frames,
        lambda: part.pixels(slice(None)),
        lambda: part.paths(np.arange(2)),
    ):
        with pytest.raises(OSError, match="the cache was cut short"):
            use()


def test_videopose3ds_detections_are_matched_by_video_and_frame(tmp_path):
    names = frames_of("S1_TakingPhoto_1.58860488", [0, 5, 10]) + frames_of("S11_Directions.54138969", [0])
    path, world = h36m(tmp_path, names)
    video = np.ones((8, 17, 2), np.float32)
    video[[0, 5]] = poses.project(world[:2]) + 1
    subjects = {"S1": {"Photo": [video * 2] * 4, "Photo 1": [video * 2, None, video, video * 2]}}
    np.savez_compressed(found := tmp_path / "data_2d.npz", positions_2d=subjects, metadata={"layout_name": "h36m"})
    with pytest.warns(DataWarning, match="2 examples have no detections.*S11_Directions.54138969"):
        people = pose.read_h36m(path, detections=found)
    np.testing.assert_equal(people.detections, [*video[[0, 5]], *np.full((2, 17, 2), np.nan)])
    with pytest.raises(DataError, match="only mmpose's layout"):
        pose.read_h36m(poses.h36m_json(tmp_path, 1, 2)[0], detections=found)


def test_videopose3ds_pickle_runs_nothing(tmp_path):
    path, _ = h36m(tmp_path, frames_of("S1_Eating.54138969", [0]))
    np.savez(found := tmp_path / "data_2d.npz", positions_2d={"S1": Path("a")}, metadata={})
    with pytest.raises(DataError, match="data_2d.npz: its pickle names pathlib.* never loaded"):
        pose.read_h36m(path, detections=found)


@pytest.fixture(scope="module")
def long_files(tmp_path_factory):
    """Two files that are each read in several pieces."""
    root = tmp_path_factory.mktemp("long")
    worlds = []
    for split, subjects in (("test", (9, 11)), ("train", (1, 5))):
        names = [name for subject in subjects for name in frames_of(f"S{subject}_Eating.54138969", range(5000))]
        worlds.append(h36m(root, names, f"h36m_{split}.npz")[1])
    (root / "cameras.pkl").write_bytes(
        pickle.dumps({(f"S{s}", "54138969"): H36M_CAMERA | {"f": [300, 320], "c": [170, 110]} for s in (1, 5, 9, 11)})
    )
    return root, np.concatenate(worlds)


def test_joints_that_are_chosen_from_a_large_cache_stay_there(long_files, monkeypatch):
    root, world = long_files
    monkeypatch.setattr("tfpipe.pose.data.selections._COPIED_BYTES", 100_000)
    pose.read("h36m", root, "all", cache_dir=root)
    tracemalloc.start()
    people = pose.read("h36m", root, "all", subjects=[9, 11, 5], frame_step=2, cache_dir=root)
    limbs = people[::-1].with_joints(pose.H36M[:0:-1])[np.arange(7500) > 0]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    expected = np.delete(world, range(10_000, 15_000), axis=0)[::2][::-1][1:, :0:-1]
    assert held < 8 * expected.size
    ids = np.array([7498, 0, 2499, 2498, 0])
    np.testing.assert_allclose(limbs.rows(ids, ids).coords, expected[ids], atol=1e-3)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(limbs)).coords3d, expected, atol=1e-3)
    np.testing.assert_allclose(limbs.coords2d, poses.project(expected), atol=1e-3)
    assert isinstance(limbs.coords3d, np.ndarray)


@pytest.mark.parametrize("odd", [{"bbox": None}, {"bbox": [None, 1, 2, 3]}, {"bbox": [1, 2, 0, 0]}, {"image_id": 1}])
def test_an_odd_record_in_a_json_file_is_counted(tmp_path, odd):
    path, world = poses.h36m_json(tmp_path, 1, 3)
    whole = json.loads(path.read_text())
    whole["annotations"][1] |= odd
    np.save(tmp_path / "found.npy", poses.project(world))
    with pytest.warns(DataWarning, match=r"lack of a box or of a listed image: 1 \(entry 1\)"):
        people = pose.read_h36m(poses.write_json(path, whole), detections=tmp_path / "found.npy")
    np.testing.assert_allclose(people.coords3d, world[::2], atol=1e-3)
    np.testing.assert_allclose(people.detections, poses.project(world[::2]), atol=1e-3)


def test_frames_that_the_joint_file_lacks(tmp_path):
    path, world = poses.h36m_json(tmp_path, 1, 3)
    joint_file = poses.write_json(
        path.with_name("Human36M_subject1_joint_3d.json"), {4: {2: {0: world[0], 2: world[2]}}}
    )
    world[1] = np.nan
    with pytest.warns(DataWarning, match=r"joints are unknown: 1 \(s_01/000002.jpg\)"):
        np.testing.assert_allclose(pose.read_h36m(path).coords3d, world, atol=1e-3)
    poses.write_json(joint_file, {5: {2: {0: world[0]}}})
    with pytest.raises(DataError, match="joint_3d.json: it has no joints for most of the images"):
        pose.read_h36m(path)
