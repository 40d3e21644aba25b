"""What `pose.Examples` takes besides joints: frames, sizes, ids, detections, and boxes alone."""

import pickle

import numpy as np
import pytest

from tfpipe import DataWarning, pose

from support import poses

CAMERA = pose.Camera(poses.INTRINSICS, poses.ROTATION, poses.POSITION)
WORLD = poses.people(200)
PIXELS = poses.project(WORLD)


def examples(count=3, **options):
    return pose.Examples(None, None, pose.H36M, WORLD[:count], **{"cameras": CAMERA} | options)


@pytest.mark.parametrize("which", [[2, 0], [-1, 0], slice(None, None, -2)])
def test_columns_follow_a_choice_of_rows(which):
    columns = {"frames": [7.0, 8, 9], "image_ids": [10**12, 5, 6], "box_scores": [0.5, 1, 0], "tracks": ["b", "a", "a"]}
    part = examples(image_sizes=[[1, 2], [3, 4], [5, 6]], **columns).with_detections(PIXELS[:3])[which]
    assert {name: getattr(part, name).tolist() for name in columns} == {
        "frames": [9, 7],
        "image_ids": [6, 10**12],
        "box_scores": [0, 0.5],
        "tracks": [0, 1],
    }
    assert part.rows(np.arange(2), np.arange(2)).image_sizes.tolist() == [[5, 6], [1, 2]]
    np.testing.assert_equal((part.detections, part.coords3d), (PIXELS[[2, 0]], WORLD[[2, 0]]))


@pytest.mark.parametrize("which", [[3], [-4], [True, False], [0.5]])
def test_rows_that_do_not_exist(which):
    with pytest.raises(IndexError):
        examples()[which]


def test_a_choice_of_rows_does_not_change_with_the_callers_array(monkeypatch):
    monkeypatch.setattr("tfpipe.pose.data.selections._COPIED_BYTES", 0)
    pixels = PIXELS.copy()
    part = pose.Examples(None, None, pose.H36M, coords2d=pixels)[[1, 0]]
    pixels[:] = 0
    np.testing.assert_equal(part.coords2d, PIXELS[[1, 0]])


@pytest.mark.parametrize(
    "tracks", [[-1, -1, 4], np.array(["a", "a", "b"], object), [0.5, 0.5, 2], np.uint8([9, 9, 200])]
)
def test_tracks_may_be_any_numbers_or_names(tracks):
    assert examples(tracks=tracks).tracks.tolist() == [0, 0, 1]


def test_one_image_size_serves_all():
    assert examples(2, image_sizes=(240, 340)).image_sizes.tolist() == [[240, 340]] * 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("frames", [0, 1]),
        ("frames", [0, 0.5, 1]),
        ("frames", [0, 1e30, 1]),
        ("image_ids", ["a", "b", "c"]),
        ("box_scores", [1, np.nan, 1]),
        ("tracks", "abc"),
        ("tracks", [1, np.nan, 1]),
        ("tracks", ["a", None, "b"]),
        ("image_sizes", (240, 340, 3)),
        ("image_sizes", (-1, 340)),
        ("image_sizes", (np.inf, 340)),
        ("image_sizes", (np.nan, 340)),
    ],
)
def test_bad_columns(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        examples(**{name: value})


@pytest.mark.parametrize(("cameras", "axes"), [(None, 2), (CAMERA, 3)])
def test_boxes_alone_have_no_known_joint(cameras, axes):
    boxes = pose.Examples(["a.jpg", "b.jpg"], [[1, 2, 3, 4], [5, 6, 7, 8]], pose.H36M, cameras=cameras)
    part = pickle.loads(pickle.dumps(boxes[[1]].with_joints(["lwri", "rwri"])))
    rows = part.rows(np.array([0]), np.array([0]))
    assert not part.has_labels and rows.boxes.tolist() == [[5, 6, 7, 8]]
    np.testing.assert_equal(rows.coords, np.full((1, 2, axes), np.nan))


@pytest.mark.parametrize(("boxes", "message"), [(None, "or else boxes alone"), ([[np.nan] * 4], "box of example 0")])
def test_examples_without_joints_need_boxes(boxes, message):
    with pytest.raises(ValueError, match=message):
        pose.Examples(["a.jpg"], boxes, pose.H36M)


def test_detections_that_were_not_found_are_nan():
    points = np.dstack([PIXELS[:3], np.ones((3, 17))])
    points[0, 0, 2], points[0, 1, 0], points[0, 2, 1] = 0, np.nan, np.inf
    found = examples().with_detections(points).detected(np.array([0]))
    np.testing.assert_equal(found[0], [*[[np.nan] * 2] * 3, *PIXELS[0, 3:]])


def test_detections_of_the_same_joints_follow_renaming_and_reordering():
    people = examples().with_detections(PIXELS[:3]).with_joints(["rwri", "pelv"]).with_suffix("_a")
    assert people.detection_joints.names == ("rwri_a", "pelv_a")
    np.testing.assert_equal(people.detections, PIXELS[:3, [16, 0]])


def test_detections_of_other_joints_stay_as_they_are():
    people = examples().with_detections(PIXELS[:3, :2], ["nose", "tail"]).with_joints(["rwri"])
    assert people.detection_joints.names == ("nose", "tail")
    np.testing.assert_equal(people.detections, PIXELS[:3, :2])


@pytest.mark.parametrize(
    ("points", "names", "message"),
    [
        (PIXELS[:3] / 170 - 1, None, "typically miss the labels"),
        (PIXELS[:3, ::-1], None, "order of joint_names"),
        (PIXELS[:3, :1] + 500, ["tail"], "typically miss the labels"),
        (PIXELS[:2], None, r"detections must be \[3, 17, 2\]"),
    ],
)
def test_bad_detections(points, names, message):
    with pytest.raises(ValueError, match=message):
        examples().with_detections(points, names)


def test_detections_need_cameras():
    with pytest.raises(ValueError, match="no cameras"):
        pose.Examples(None, None, pose.H36M, coords2d=PIXELS).with_detections(PIXELS)


def test_no_examples_take_no_detections():
    assert examples()[:0].with_detections(PIXELS[:0]).detections.shape == (0, 17, 2)


def test_rounded_projections_are_not_a_detectors():
    assert not examples(200, coords2d=PIXELS.round()).detections_differ
    assert examples(200, coords2d=PIXELS + 1).detections_differ


def test_a_detector_may_miss_in_some_examples_of_each_camera():
    pixels, cameras = PIXELS.copy(), {"cameras": [CAMERA] * 4, "camera_ids": np.arange(200) % 4}
    pixels[:20] += 50
    with pytest.warns(DataWarning, match="In 20 of 200 examples the reprojection fails"):
        np.testing.assert_equal(examples(200, coords2d=pixels, **cameras).detections, pixels)


def test_one_wrong_camera_among_many_is_refused():
    wrong = pose.Camera(poses.INTRINSICS, poses.ROTATION, poses.POSITION + 900)
    with pytest.raises(ValueError, match="In 10 of 200 examples the reprojection fails.*with_detections"):
        examples(200, coords2d=PIXELS, cameras=[CAMERA] * 190 + [wrong] * 10)


def test_a_datasets_own_projections_may_not_miss(tmp_path):
    poses.h36m_npz(tmp_path)
    with np.load(path := next(tmp_path.rglob("*.npz"))) as file:
        arrays = dict(file)
    arrays["part"][0, :, :2] += 50
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="In 1 of 6 examples the reprojection fails"):
        pose.read_h36m(path)
