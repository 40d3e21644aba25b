"""Windows of keypoints over time, and their 3D targets."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tfpipe import Buckets, DataWarning, Schedule, motion, pose
from tfpipe.pose import Window, WindowLoader

from support import poses, promises

NAMES, SIDES = ["lwri", "pelv", "rwri", "head"], [2, 1, 0, 3]
PINHOLE = pose.Camera([[1000, 0, 500], [0, 1000, 250], [0, 0, 1]], np.eye(3), [0, 0, 0], up=(0, -1, 0))
MIDDLE = Window(3, target="middle", ends="repeat")
quiet = pytest.mark.filterwarnings("ignore::tfpipe.errors.DataWarning")


def filmed(frames, tracks=None, names=NAMES, cameras=PINHOLE, **options):
    """Example i has its pelvis at pixel (i, 250) of an image that is 1,000 wide."""
    frames = np.asarray(frames)
    joints = np.random.default_rng(0).normal(size=(len(frames), len(names), 3)) * 300 + (0, 0, 4000)
    joints[:, 1] = np.outer(np.arange(len(frames)) - 500, [4, 0, 0]) + np.array([0, 0, 4000])
    options = {"frames": frames, "tracks": tracks, "image_sizes": (500, 1000)} | options
    return pose.Examples(None, None, names, joints, cameras, **options)


def everything(examples, window=MIDDLE, seed=0, **options):
    return WindowLoader(examples, window, Schedule(999, seed=seed), **{"reversible": True} | options).batch(0)


def shown(batch):
    """Returns the examples in each window of `filmed`."""
    return np.rint((batch["keypoints"][:, :, 1, 0] + 1) * 500).astype(int).tolist()


def mirrored(values):
    return values[..., SIDES, :] * np.array([-1, 1, 1])[: values.shape[-1]]


@pytest.fixture(scope="module")
def walks():
    """The second walks 12 m, which is further than the cameras are."""
    rng, steps = np.random.default_rng(1), [np.outer(np.arange(n), [speed, 0, 0]) for n, speed in ((9, 0.1), (13, 1))]
    bodies = [rng.normal(size=(len(each), 4, 3)) * 0.3 + each[:, None] for each in steps]
    bodies[0][4, 3] = np.nan
    return motion.clips([motion.Clip(NAMES, each, 50, id=f"walk{i}") for i, each in enumerate(bodies)])


def test_a_window_and_its_target_match_a_hand_calculation():
    joints = [[[400, -200, 4000], [0, 0, 5000], [np.nan] * 3, [0, -500, 5000]]]
    examples = pose.Examples(None, None, NAMES, joints, PINHOLE, frames=[7], image_sizes=(500, 1000))
    plain, flipped = (everything(examples, Window(1), flip=flip, reversible=False) for flip in (0, 1))
    assert_allclose(plain["keypoints"][0, 0], [[0.2, -0.1], [0, 0], [0, 0], [0, -0.2]], atol=1e-7)
    assert_allclose(plain["coords3d_true"][0], [[0.4, -0.2, -1], [0, 0, 0], [0, 0, 0], [0, -0.5, 0]], atol=1e-7)
    assert_allclose(flipped["keypoints"][0, 0], [[0, 0], [0, 0], [-0.2, -0.1], [0, -0.2]], atol=1e-7)
    assert_allclose(flipped["coords3d_true"][0], [[0, 0, 0], [0, 0, 0], [-0.4, -0.2, -1], [0, -0.5, 0]], atol=1e-7)
    for batch, known in ((plain, [True, True, False, True]), (flipped, [False, True, True, True])):
        assert batch["keypoints_mask"].tolist() == [[known]] and batch["joint_validity_mask"].tolist() == [known]
    assert plain["millimetres_per_unit"] == [1000] and "index" not in plain


@quiet
@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=4),
    st.sampled_from([1, 3, 7, 21]),
    *[st.integers(1, 3)] * 2,
    st.sampled_from(["middle", "last"]),
    st.randoms(use_true_random=True),
)
def test_every_frame_is_a_target_in_any_row_order(lengths, length, spacing, stride, target, random):
    places = [(track, frame) for track, count in enumerate(lengths) for frame in range(count)]
    random.shuffle(places)
    tracks, frames = np.transpose(places)
    examples, window = filmed(frames + 100, tracks), Window(length, spacing, stride, target, ends="repeat")
    plain, mixed = (everything(examples, window, flip=flip) for flip in (0, 0.5))
    offsets = (np.arange(length) - (length // 2 if target == "middle" else length - 1)) * spacing
    targets = [(track, frame) for track, frame in sorted(places) if frame % stride == 0]
    windows = [[places.index((t, np.clip(f + o, 0, lengths[t] - 1))) for o in offsets] for t, f in targets]
    assert shown(plain) == windows and plain["index"].tolist() == list(map(places.index, targets))
    world = examples.coords3d[plain["index"]]
    assert_allclose(plain["coords3d_true"], (world - world[:, 1:2]) / 1000, atol=1e-6)
    flipped = mixed["joint_order"][:, 0] == 2
    for name in ("keypoints", "coords3d_true"):
        assert_array_equal(mixed[name][flipped], mirrored(plain[name][flipped]))
        assert_array_equal(mixed[name][~flipped], plain[name][~flipped])


def test_windows_never_cross_a_gap_in_every_fifth_frame():
    batch = everything(filmed([0, 5, 10, 20, 25, 30, 35, 35, 40], [0] * 7 + [1] * 2), Window(2, ends="repeat"))
    assert shown(batch) == [[0, 0], [0, 1], [1, 2], [3, 3], [3, 4], [4, 5], [5, 6], [7, 7], [7, 8]]


def test_a_stray_frame_does_not_change_the_step():
    runs = WindowLoader(filmed([*range(0, 150, 5), 146]), MIDDLE, Schedule(4)).examples["run"]
    assert runs.tolist() == [0] * 30 + [1]


def test_a_short_track_takes_the_step_of_the_others():
    batch = everything(filmed([0, 1, 2, 3, 0, 9], [0, 0, 0, 0, 1, 1]), Window(2, ends="repeat"))
    assert shown(batch)[-2:] == [[4, 4], [5, 5]]


def test_tracks_with_different_steps_stay_whole_with_a_warning():
    with pytest.warns(DataWarning, match="steps of 1, 5 frames"):
        loader = WindowLoader(filmed([*range(12), *range(0, 50, 5)], [0] * 12 + [1] * 10), MIDDLE, Schedule(4))
    assert loader.examples["run"].tolist() == [0] * 12 + [1] * 10
    assert loader.examples["frame_step"].tolist() == [1] * 12 + [5] * 10


def test_whole_windows_count_each_frame_once():
    batch = everything(filmed(range(7)), Window(3, stride=3, target="whole", ends="repeat"))
    assert shown(batch) == batch["index"].tolist() == [[0, 1, 2], [3, 4, 5], [6, 6, 6]]
    assert batch["joint_validity_mask"].all(axis=2).ravel().tolist() == [True] * 7 + [False] * 2
    assert_array_equal(batch["coords3d_true"].reshape(9, 4, 3)[:7], everything(filmed(range(7)))["coords3d_true"])


@pytest.mark.parametrize(
    ("window", "windows", "targets"),
    [
        (Window(3, target="middle"), [[0, 1, 2], [1, 2, 3], [2, 3, 4]], [1, 2, 3]),
        (Window(2, spacing=3), [[0, 3], [1, 4]], [3, 4]),
        (Window(3, target="next", horizon=2), [[0, 1, 2]], [[3, 4]]),
        (Window(3, target="middle", ends="repeat", per_clip="first"), [[0, 0, 1]], [0]),
        (Window(3, ends="repeat", per_clip="middle"), [[0, 1, 2]], [2]),
    ],
)
def test_other_windows(window, windows, targets):
    batch = everything(filmed(range(5)), window)
    assert shown(batch) == windows and batch["index"].tolist() == targets


def test_a_moving_camera_gives_each_frame_its_own_view():
    places = poses.POSITION + np.outer(range(4), [50, 20, 0])
    lens, world = (-0.2, 0.1, 0.002, -0.001, 0.01), poses.people(4, 4)
    cameras = pose.Camera(poses.INTRINSICS, poses.ROTATION, places, lens)
    about = {"frames": range(4), "tracks": ["a"] * 4, "image_sizes": (240, 340)}
    batch = everything(pose.Examples(None, None, NAMES, world, cameras, **about))
    pixels = np.array(
        [poses.project(joints, lens, position=place) for joints, place in zip(world, places, strict=True)]
    )
    assert_allclose(batch["keypoints"][2], (2 * pixels[1:] - (340, 240)) / 340, atol=1e-6)
    assert_allclose(batch["coords3d_true"], (world - world[:, 1:2]) @ poses.ROTATION.T / 1000, atol=1e-6)


def detected():
    examples = filmed(range(4))
    points = examples.pixels(np.arange(4))[:, [0, 2, 3]] + 3
    points[1, 0] = np.nan
    return examples.with_detections(points, ["left_wrist", "right_wrist", "nose"]), points


def test_detections_have_their_own_joints_and_mirror():
    examples, points = detected()
    batch = everything(examples, detections=True, flip=1)
    expected = np.nan_to_num((2 * points[:3, [1, 0, 2]] - (1000, 500)) / 1000 * (-1, 1))
    assert_allclose(batch["keypoints"][1], expected, atol=1e-7)
    assert np.argwhere(~batch["keypoints_mask"]).tolist() == [[0, 2, 1], [1, 1, 1], [2, 0, 1]]
    assert_array_equal(batch["coords3d_true"], everything(filmed(range(4)), flip=1)["coords3d_true"])


def test_keras_gets_keypoints_targets_and_weights():
    loader = WindowLoader(filmed(range(5)), MIDDLE, Schedule(4, remainder="pad"), as_supervised=True)
    keypoints, targets, weights = loader.batch(1)
    assert (keypoints.shape, targets.shape) == ((4, 3, 4, 2), (4, 4, 3)) and weights.sum(axis=1).tolist() == [
        4,
        0,
        0,
        0,
    ]


def test_image_size_fills_in_unknown_sizes():
    batch = everything(filmed([0, 1], image_sizes=[(0, 0), (500, 1000)]), Window(1), image_size=(1000, 2000))
    assert_allclose(batch["keypoints"][:, 0, 1], [[-1, -0.25], [-0.998, 0]], atol=1e-6)


def test_the_root_may_be_a_mean_of_joints():
    examples = filmed(range(3), names=["lhip", "nose", "rhip", "head"])
    expected = examples.coords3d - examples.coords3d[:, [0, 2]].mean(axis=1, keepdims=True)
    for root in (None, ("left_hip", "rhip")):
        assert_allclose(everything(examples, root=root)["coords3d_true"], expected / 1000, atol=1e-6)


def test_sets_with_other_joints_share_a_batch_in_exact_counts(walks):
    first, second = filmed(range(6)), filmed(range(5), names=["lank", "Pelvis", "rank"])
    pairs = [(first, 2), (pose.MotionViews(walks, fixed=True), 3), (second, 1)]
    loader = WindowLoader(pairs, MIDDLE, Schedule(6, shuffle=True), flip=1, reversible=True)
    assert list(loader.joints) == [*NAMES, "lank", "rank"]
    batch, rows = loader.batch(1), ([0, 1], [2, 3, 4], [5])
    for (examples, _), own, before, columns in zip(
        pairs, rows, (0, 6, 28), ([0, 1, 2, 3],) * 2 + ([4, 1, 5],), strict=True
    ):
        alone = everything(examples, flip=1)
        for name, axis in {"keypoints": 2, "keypoints_mask": 2, "coords3d_true": 1, "joint_validity_mask": 1}.items():
            assert_array_equal(batch[name][own].take(columns, axis), alone[name][batch["index"][own] - before])
            assert not np.delete(batch[name][own], columns, axis).any()


@pytest.mark.parametrize("window", [Window(7, target="whole"), Window(3, 2, target="whole", ends="repeat")])
def test_one_camera_has_a_whole_window_of_motion_in_view(walks, window):
    views = pose.MotionViews(walks)
    batch = everything(views, window, flip=0.5)
    assert (batch["cam_loc"] == batch["cam_loc"][:, :1]).all() and 0.3 < np.abs(batch["keypoints"]).max() < 1
    seen, known = batch["coords3d_true"] + batch["root_position"][:, :, None], batch["joint_validity_mask"]
    assert (seen[..., 2] > 0).all() and not batch["keypoints"][~batch["keypoints_mask"]].any()
    assert_allclose(batch["keypoints"][known], 2 * (seen[..., :2] / seen[..., 2:])[known], atol=1e-5)
    assert not batch["keypoints_mask"].all() and batch["keypoints_mask"][known].all()


def test_motion_views_keep_their_stride_and_split(walks):
    views = pose.MotionViews(walks, "test", holdout=motion.LastFraction(0.5), stride=2)
    loader = WindowLoader(views, MIDDLE, Schedule(9), reversible=True)
    batch, frames = loader.batch(0), [int(id.partition(b"#")[2]) for id in loader.examples["id"]]
    assert batch["scene_name"][-1] == b"walk1" and frames[-1] - frames[-2] == 2
    world = walks[1].positions[[frames[-2], frames[-1], frames[-1]]] * 1000
    seen = (world - batch["cam_loc"][-1]) @ batch["rot_to_world"][-1]
    assert_allclose(batch["keypoints"][-1], 2 * seen[..., :2] / seen[..., 2:], atol=1e-5)


def test_motion_at_different_rates_gives_a_warning(walks):
    with pytest.warns(DataWarning, match="25, 50 frames a second"):
        everything([pose.MotionViews(walks), pose.MotionViews(walks, stride=2)])


def test_fixed_cameras_are_the_same_under_every_seed(walks):
    for fixed in (False, True):
        first, second = (everything(pose.MotionViews(walks, fixed=fixed), seed=seed)["cam_loc"] for seed in (0, 1))
        assert np.array_equal(first, second) == fixed and len(np.unique(first, axis=0)) == 22


def test_both_flips_show_one_window_to_one_camera(walks):
    batch = everything(pose.MotionViews(walks), dataclasses.replace(MIDDLE, per_clip="random"), flip="both")
    assert (batch["joint_order"] == range(4)).all()
    for name in ("keypoints", "coords3d_true"):
        assert_array_equal(batch[f"{name}_2"], mirrored(batch[name]))


def test_3dpw_keeps_its_people_apart_and_skips_frames_without_a_camera(tmp_path):
    poses.three_dpw(tmp_path)
    examples = pose.read_3dpw(tmp_path / "sequenceFiles/validation/walk_00.pkl")
    for image in tmp_path.rglob("*.jpg"):
        image.unlink()
    table = WindowLoader(examples, Window(1), Schedule(9), image_size=(240, 340)).examples
    assert table["run"].tolist() == [0, 0, 1, 2, 3] and examples.frames[table["index"]].tolist() == [0, 1, 3, 1, 3]


def test_keypoints_alone_load_for_inference():
    examples = filmed(range(4))
    points = examples.pixels(np.arange(4))
    batch = everything(pose.Examples(None, None, NAMES, coords2d=points, frames=range(4), image_sizes=(500, 1000)))
    assert_allclose(batch["keypoints"], everything(examples)["keypoints"], atol=1e-6)
    assert "coords3d_true" not in batch


def keypoints(points, names=NAMES):
    return pose.Examples(None, None, names, coords2d=points, frames=range(len(points)), image_sizes=(500, 1000))


def test_a_flip_is_undone_by_the_joints_that_the_model_predicts():
    video = keypoints(np.random.default_rng(0).uniform(100, 400, (3, 17, 2)), pose.COCO)
    batch, true = everything(video, flip="both", joints=NAMES), np.arange(36.0).reshape(3, 4, 3)
    assert_allclose(pose.average_views([true, mirrored(true)], batch, to="camera"), 1000 * true, atol=0.01)
    assert_array_equal(batch["keypoints_2"][:, :, 1], batch["keypoints"][:, :, 2] * (-1, 1))


def test_placeholders_are_missed_points_except_in_a_crops_labels():
    examples = filmed(range(3))
    points = examples.pixels(np.arange(3))
    points[0, 2:], points[1, 3], points[2, :2] = [(0, 0), (-1, -1)], 0, -1
    for make in (lambda: examples.with_detections(points), lambda: keypoints(points)):
        with pytest.warns(DataWarning, match="which count as unknown: 2"):
            batch = everything(make(), Window(1), detections=True)
        assert np.argwhere(~batch["keypoints_mask"][:, 0]).tolist() == [[0, 2], [0, 3], [2, 0], [2, 1]]
    assert pose.Loader(keypoints(points), Schedule(3)).batch(0)["joint_validity_mask2d"].all()


@quiet
def test_a_frame_without_joints_needs_a_box_only_for_crops():
    world, points = filmed(range(3)).coords3d, filmed(range(3)).pixels(np.arange(3))
    world[1], points[1] = np.nan, np.nan
    in_3d = pose.Examples(None, None, NAMES, world, PINHOLE, frames=range(3), image_sizes=(500, 1000))
    for examples in (keypoints(points), in_3d):
        assert everything(examples)["keypoints_mask"][1].any(axis=1).tolist() == [True, False, True]
        with pytest.raises(ValueError, match="The box of example 1"):
            pose.Loader(examples, Schedule(1)).batch(0)
        assert len(pose.Loader(examples[::2], Schedule(2)).batch(0)["coords2d_true" + "2d" * (not examples.is_3d)]) == 2


@quiet
@pytest.mark.parametrize("change", ["select", "weighted", "counts"])
def test_the_promises_of_a_schedule(walks, change):
    parts = [filmed([*range(5), *range(4)], [0] * 5 + [1] * 4), pose.MotionViews(walks, stride=4)]

    def make(**changes):
        schedule = Schedule(4, True, remainder="pad", **changes)
        if change == "counts":
            return WindowLoader([(parts[0], 3), (parts[1], 1)], MIDDLE, schedule, flip="both")
        loader = WindowLoader(parts, MIDDLE, schedule, flip=0.5, reversible=True)
        return loader.select(loader.examples["index"] > 5).views(2) if change == "select" else loader.weighted("part")

    promises.assert_keeps_promises(make, shards=(2,))


def test_another_process_builds_the_same_batch_without_tensorflow():
    loader = WindowLoader(filmed(range(5)), MIDDLE, Schedule(4, shuffle=True), flip=0.5)
    code = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer).batch(3), sys.stdout.buffer)"
    command = [sys.executable, "-c", f"{code}; assert 'tensorflow' not in sys.modules"]
    expected, done = (
        loader.batch(3),
        subprocess.run(command, input=pickle.dumps(loader), capture_output=True, check=True),
    )
    assert promises.plain(pickle.loads(done.stdout)) == promises.plain(expected)


def test_the_examples_are_the_targets():
    examples = filmed([2, 1, 0, 3], [0] * 4, activity_names=list("abcd"))
    loader = WindowLoader(examples, Window(2), Schedule(9), reversible=True)
    for name, expected in {"index": [1, 0, 3], "activity_name": [b"b", b"a", b"d"]}.items():
        assert loader.examples[name].tolist() == loader.batch(0)[name].tolist() == expected


@pytest.mark.parametrize("change", [{"flip": 0.5}, {"root": "head"}, {"sizes": (500, 900)}, {"tracks": [0, 0, 1, 1]}])
def test_a_saved_state_is_refused_after_a_change(change):
    def make(sizes=(500, 1000), tracks=None, **options):
        return WindowLoader(filmed(range(4), tracks, image_sizes=sizes), MIDDLE, Schedule(2), **options)

    with pytest.raises(ValueError, match="cannot continue"):
        make(**change).load_state_dict(make().state_dict())


def flat(scale=1):
    return pose.Examples(
        None, None, NAMES, coords2d=scale * np.arange(8).reshape(1, 4, 2), frames=[0], image_sizes=(9, 9)
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: everything(filmed([0, 1, 1])), "example 1 and example 2 are both frame 1. Give tracks="),
        (lambda: everything(filmed([0, 1], scene_names=["a", "b"])), "differ in their scene_name"),
        (lambda: everything(filmed([0, 1], cameras=pose.Camera.stack([PINHOLE] * 2))), "differ in their camera"),
        (lambda: everything(poses.numbered(3), root="a"), "frames=, tracks="),
        (lambda: everything(filmed([0], image_sizes=None)), "image_size="),
        (lambda: everything(filmed([0]), image_size=(9, 9)), "no effect"),
        (lambda: everything(filmed([0], names=["a", "b"])), "root="),
        (lambda: everything(filmed([0]), root="lwri", flip=0.5), "other side"),
        (lambda: everything(filmed([0]), flip=True), "flip=0.5"),
        (lambda: everything(filmed([0]), flip="all"), "'both'"),
        (lambda: everything(filmed([0]), detections=True), "with_detections"),
        (lambda: everything(filmed([0]), Window(3)), "runs of consecutive frames.*ends='repeat'"),
        (lambda: everything(filmed([0]), Window(3, too_short="pad")), "ends='repeat'"),
        (lambda: everything(filmed([0]), 243), r"pose.Window\(243"),
        (lambda: everything(flat(), as_supervised=True), "no targets"),
        (lambda: everything(flat(), flip="both", reversible=False), "Set joints="),
        (lambda: everything(flat(), flip=0.5), "Set joints="),
        (lambda: everything(filmed([0]), joints=pose.H36M), "with_joints"),
        (lambda: everything([flat(), filmed([0])]), "no targets"),
        (lambda: WindowLoader(filmed([0]), MIDDLE, Schedule(1, buckets=Buckets.auto(2))), "leave it out"),
    ],
)
def test_bad_input_names_the_cure(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: everything(detected()[0]), "detections, which are unused"),
        (lambda: everything(detected()[0], detections=True, as_supervised=True), "1 keypoints are unknown"),
        (lambda: everything(flat(0.1), Window(1)), "pixels, and not fractions"),
        (lambda: everything(filmed(range(9), image_sizes=(1000, 300))), r"75% of the keypoints .* \(height, width\)"),
        (lambda: filmed([0], image_sizes=(1000, 500)), r"principal point is in the middle of \(500, 1000\)"),
        (lambda: everything(filmed([0], image_sizes=None), Window(1), image_size=(1000, 560)), "principal point"),
        (lambda: everything(filmed([*range(8), *range(9, 27, 2)])), "example 0 they are 1 apart.* step is 2"),
        (lambda: everything(filmed([*range(40), 0, 5, 10, 15], [0] * 40 + [1] * 4)), "example 40 they are 5 apart"),
        (lambda: everything(filmed([0, 64, 128])), "64 frames apart"),
        (lambda: everything(filmed([0, 1, 5, 6]), Window(9, ends="repeat")), "83% of the windows' frames are repeats"),
        (lambda: everything(filmed([0, 1, 2, 7]), Window(3)), r"1 of 2 runs .* left out \(from example 3\)"),
        (lambda: everything(filmed(range(3), names=["a", "pelv"]), flip=0.5), "flips swap none"),
    ],
)
def test_what_would_mislead_gives_a_warning(make, message):
    with pytest.warns(DataWarning, match=message):
        make()


def studio():
    camera = pose.Camera(poses.INTRINSICS, poses.ROTATION, poses.POSITION, poses.LENS)
    return pose.Examples(None, None, NAMES, poses.people(7, 4), camera, frames=range(7), image_sizes=(240, 340))


@pytest.mark.parametrize("window", [MIDDLE, Window(3, target="whole")])
def test_averaging_both_flips_cancels_a_bias_to_one_side(window):
    loader = WindowLoader(studio(), window, Schedule(3), flip="both")
    labels = pose.gather_labels(loader)
    assert not any("keypoints" in name for name in labels)
    biased = [labels[name] + np.array([0.1, 0, 0]) for name in ("coords3d_true", "coords3d_true_2")]
    assert_allclose(pose.average_views(biased, loader, "world"), studio().coords3d[labels["index"]], atol=0.01)


def test_a_pose_without_its_root_is_masked_with_a_warning():
    examples = studio()
    examples.coords3d[2, 1] = np.nan
    with pytest.warns(DataWarning, match="1 examples have no label for the root"):
        batch = everything(examples)
    assert batch["joint_validity_mask"].any(axis=1).tolist() == [True, True, False, True, True, True, True]
    assert all(np.isfinite(values).all() for values in batch.values() if values.dtype.kind == "f")
