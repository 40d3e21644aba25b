"""The way back from crops: `reversible=True`, `uncrop`, `average_views` and `gather_labels`."""

import json
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings, strategies as st

import tfpipe
from tfpipe import DataWarning, Schedule, motion, pose
from tfpipe.pose import Augment

from support import datasets, motions, poses
from support.poses import INTRINSICS, LENS, POSITION, ROTATION

CAMERA = pose.Camera(INTRINSICS, ROTATION, POSITION, LENS)
WORLD = poses.people(7)
SEEN, PIXELS = (WORLD - POSITION) @ ROTATION.T, poses.project(WORLD, LENS)
SOLID, FLAT = pose.Examples(None, None, pose.H36M, WORLD, CAMERA), pose.Examples(None, None, pose.H36M, coords2d=PIXELS)


def loader_of(first=SOLID, second=None, schedule=Schedule(7), augment=Augment(), **options):  # noqa: B008
    return pose.Loader(first, schedule, second, 7, augment, **{"reversible": True, "images": False} | options)


BATCH, BOTH, VIEWS = loader_of().batch(0), loader_of(second=FLAT).batch(0), loader_of().views(3).batch(0)
TRUE_3D, TRUE_2D = BATCH["coords3d_true"], BATCH["coords2d_true"]


def assert_near(found, expected, limit=0.01):
    """The promise is 0.5 pixels and 0.1 mm."""
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=limit, rtol=0)


def of_views(name, batch=VIEWS, count=3):
    return [batch[name + f"_{view}" * (view > 1)] for view in range(1, count + 1)]


augments = st.builds(
    Augment,
    shift=st.floats(0, 0.5),
    zoom=st.sampled_from([(1, 1), (0.3, 3)]),
    roll=st.floats(0, 180),
    flip=st.sampled_from([0, 0.5, 1]),
    partial_visibility=st.sampled_from([0, 0.5, 1]),
)
sides = st.sampled_from([64, 256, (256, 192), (33, 100)])


@settings(max_examples=25)
@given(augments, sides, st.integers(0, 2**32), st.sampled_from([(0,) * 5, LENS]), st.floats(-3.2, 3.2), st.booleans())
def test_true_labels_land_on_the_annotations(augment, side, seed, lens, tilt, counted):
    """Two joint sets with gaps, in both streams, with views and padded rows, kilometres from the origin."""
    rng, far = np.random.default_rng(seed), np.array([4e6 + 0.2, -7e6 + 0.2, 0])
    rotation = motions.matrix([0, 0, tilt]) @ ROTATION
    camera, united = pose.Camera(INTRINSICS, rotation, POSITION + far, lens), [*pose.H36M, *pose.COCO[:5]]
    world, parts = poses.people(9, len(united), seed), []
    world[:, 7:][rng.random((9, len(united) - 7)) < 0.2] = np.nan
    for rows, joints in ((slice(4), pose.H36M), (slice(4, 9), pose.COCO)):
        world[rows, [name not in joints for name in united]] = np.nan
        own = world[rows][:, [united.index(name) for name in joints]]
        parts.append(pose.Examples(None, None, joints, own + far, camera))
    pixels = poses.project(world, lens, rotation)
    second = [parts[0], pose.Examples(None, None, united, coords2d=pixels[4:])]
    first = list(zip(parts, (2, 4), strict=True)) if counted else parts
    schedule = Schedule(6, shuffle=True, seed=seed, remainder="drop" if counted else "pad")
    loader = loader_of(first, second, schedule, augment, side=side).views(2)
    batch = loader.batch(1)

    def check(name, to, expected, **options):
        index = batch["index_2d" if name.endswith("true2d") else "index"]
        known = np.isfinite(expected[index]).all(axis=2)
        assert_near(pose.uncrop(batch[name], batch, to, **options)[known], expected[index][known])

    check("coords2d_true2d", "image", pixels)
    for view, suffix in ((1, ""), (2, "_2")):
        check(f"coords2d_true{suffix}", "image", pixels, view=view)
        for to, expected in (("image", pixels), ("camera", (world - POSITION) @ rotation.T), ("world", world + far)):
            check(f"coords3d_true{suffix}", to, expected, view=view)
    masks = np.take_along_axis(batch["joint_validity_mask"], batch["joint_order"], 1)
    assert np.array_equal(masks, np.isfinite(world[batch["index"], :, 0]))


def test_real_coco_labels_land_on_the_files_numbers(real_data):
    path = real_data / "coco/test_coco.json"
    people = [each for each in json.loads(path.read_text())["annotations"] if each["num_keypoints"]]
    augment, schedule = Augment(partial_visibility=0.5, full_roll=0.5), Schedule(12, shuffle=True)
    batch = loader_of(pose.read_coco(path), None, schedule, augment, side=(256, 192)).batch(0)
    expected = np.reshape([people[index]["keypoints"] for index in batch["index_2d"]], (12, 17, 3))
    known = expected[..., 2] > 0
    assert_near(pose.uncrop(batch["coords2d_true2d"], batch)[known], expected[known][:, :2])


def test_a_flipped_rectangle_by_hand():
    """The box is 20 wide and 40 high around (210, 120). Its height fills the crop's 80, so the scale is 2."""
    boxes = pose.Examples(None, [[200, 100, 20, 40]], ["lwri", "rwri"])
    batch = loader_of(boxes, augment=Augment.only(flip=1), side=(80, 60)).batch(0)
    assert pose.uncrop([[[30, 40], [40, 0]]], batch).tolist() == [[[205, 100], [210, 120]]]
    assert not batch["joint_validity_mask2d"].any()


def test_reversible_only_adds_fields():
    plain = loader_of(second=FLAT, reversible=False).batch(0)
    added = {"index", "joint_order", "orig_intrinsics", "orig_distortion", "cam_loc_residual"}
    assert BOTH.keys() - plain.keys() == added | {"index_2d", "joint_order_2d", "crop_to_image_2d"}
    assert all(np.array_equal(BOTH[name], plain[name]) for name in plain)
    fields = loader_of(second=FLAT).fields
    assert all(fields[name].fits(each.shape[1:]) and fields[name].dtype == each.dtype for name, each in BOTH.items())


@pytest.mark.filterwarnings("ignore:.*have no image file")
def test_the_index_counts_the_examples_as_given(tmp_path):
    poses.blank_images(tmp_path, ["a.jpg", "b.jpg"])
    names = [f"{name}.jpg" for name in ("gone", "a", "a", "gone", "b", "lost", "a")]
    parts = [
        pose.Examples(names[own], None, pose.H36M, WORLD[own], CAMERA, image_dir=tmp_path) for own in np.s_[:4, 4:]
    ]
    schedule = Schedule(2, shard=(1, 2), remainder="drop")
    loader = pose.Loader(parts, schedule, parts[::-1], 8, side=8, missing_images="drop", reversible=True)
    assert loader.examples["index"].tolist() == [1, 2, 4, 6]
    batch = pickle.loads(pickle.dumps(loader.select([0, 3]))).batch(0)
    assert batch["index"].tolist() == [6] and batch["index_2d"].tolist() == [0, 2, 4, 5]
    assert_near(pose.uncrop(batch["coords3d_true"], batch, "world"), WORLD[[6]])


def test_tensors_of_tensorflow():
    batch = next(iter(loader_of().dataset()))
    assert_near(pose.uncrop(tf.Variable(batch["coords3d_true"]), batch, "world"), WORLD)
    assert_near(pose.uncrop(tf.cast(batch["coords2d_true"], tf.bfloat16), batch), PIXELS, 1)


def test_tensors_of_pytorch():
    pytest.importorskip("torch")
    batch = next(iter(loader_of().torch()))
    assert_near(pose.uncrop(batch["coords3d_true"].requires_grad_(), batch, "camera"), SEEN)


def test_root_relative_joints_are_only_rotated():
    relative = TRUE_3D - TRUE_3D[:, :1]
    assert_near(pose.uncrop(relative, BATCH, "camera"), SEEN - SEEN[:, :1])
    assert_near(pose.uncrop(relative, BATCH, "world", root_relative=True), WORLD - WORLD[:, :1])
    assert_near(pose.uncrop(relative, BATCH, "world", root_relative=False), WORLD - WORLD[:, :1] + POSITION)


def test_joints_behind_the_camera_have_no_pixel():
    points = TRUE_3D.copy()
    points[0, 0], points[1, 0] = -points[0, 0], 0
    assert np.argwhere(np.isnan(pose.uncrop(points, BATCH)[..., 0])).tolist() == [[0, 0], [1, 0]]


def test_a_confidence_stays_with_its_joint():
    scores = np.broadcast_to(np.linspace(0, 1, 17)[:, None], (7, 17, 1))
    for name, stream, to, expected in (
        ("coords2d_true", "3d", "image", PIXELS),
        ("coords3d_true", "3d", "world", WORLD),
        ("coords2d_true2d", "2d", "image", PIXELS),
    ):
        order = BOTH["joint_order" + "_2d" * (stream == "2d")]
        assert (order != np.arange(17)).any()
        back = pose.uncrop(np.dstack([BOTH[name], order / 16]), BOTH, to, stream=stream, confidence=True)
        assert_near(back, np.dstack([expected, scores]))


def test_predictions_in_another_joint_set():
    limbs = pose.H36M.indices(pose.MPII_LIMBS)
    assert_near(pose.uncrop(TRUE_3D[:, limbs], BATCH, "world", joints=pose.MPII_LIMBS), WORLD[:, limbs])
    back = pose.uncrop(BOTH["coords2d_true2d"][:, limbs], BOTH, stream="2d", joints=list(pose.MPII_LIMBS))
    assert_near(back, PIXELS[:, limbs])


def test_after_map_and_mix():
    doubled = loader_of().map(lambda example: example | {"twice": 2 * example["coords3d_true"]})
    batch = doubled.views(2).batch(0)
    assert_near(pose.average_views([each / 2 for each in of_views("twice", batch, 2)], batch, "world"), WORLD)
    mixed = tfpipe.mix([(loader_of(SOLID[:3]), 2), (loader_of(SOLID[3:]), 3)], Schedule(5, shuffle=True, epochs=3))
    labels = pose.gather_labels(mixed)
    assert_near(pose.uncrop(labels["coords2d_true"], mixed), PIXELS[labels["index"] + [0, 0, 3, 3, 3] * 3])


@pytest.mark.parametrize(
    ("predicted", "batch", "options", "message"),
    [
        (TRUE_2D, BOTH, {}, "fit both streams"),
        (TRUE_3D, BOTH, {}, "fit both streams"),
        (TRUE_2D, BATCH, {"stream": "2d"}, "stream='2d' is not allowed"),
        (TRUE_2D, BATCH, {"to": "world"}, "have no depth"),
        (TRUE_2D, BATCH, {"to": "original"}, "to='original'"),
        (TRUE_2D, BATCH, {"view": 2}, r"loader.views\(n\)"),
        (TRUE_2D, VIEWS, {"view": 0}, "view=0"),
        (TRUE_2D[:, :12], BATCH, {}, r"\[7, 12\].* \[7, 17\] in its 3d.*joints="),
        (TRUE_2D.reshape(7, -1), BATCH, {}, r"not \[7, 34\]"),
        ({"a": TRUE_2D}, BATCH, {}, "choose one of 'a'"),
        (TRUE_3D, BOTH, {"stream": "2d"}, "no cameras.*confidence=True"),
        (np.dstack([TRUE_2D, np.full((7, 17), 1.2)]), BATCH, {"to": "camera"}, "is tiny.*confidence=True"),
        (TRUE_3D, BATCH, {"confidence": True}, "like a depth"),
        ([TRUE_3D, TRUE_2D], BATCH, {}, "one of the model's outputs"),
        (TRUE_3D - TRUE_3D[:, :1], BATCH, {}, "seem to be relative"),
        (TRUE_3D - TRUE_3D.mean(axis=1, keepdims=True), BATCH, {"to": "world"}, "seem to be relative"),
        (TRUE_3D, BATCH, {"root_relative": True}, "no place in the image"),
        (TRUE_2D, loader_of(reversible=False).batch(0), {}, "reversible=True"),
        (TRUE_2D, loader_of(as_supervised=True).batch(0), {}, "Pass the dataset itself"),
        (TRUE_2D, {name: BATCH[name] for name in BATCH if name != "inv_intrinsics"}, {}, "lacks the field 'inv_int"),
        (TRUE_2D, loader_of(), {}, "epochs=1"),
        (TRUE_2D, loader_of(schedule=Schedule(7, epochs=np.inf), augment=None), {}, "endless"),
        (TRUE_2D, "batch", {}, "no loader behind it"),
    ],
)
def test_what_cannot_be_mapped_back_is_refused(predicted, batch, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pose.uncrop(predicted, batch, **options)


def test_other_units_get_a_warning():
    with pytest.warns(DataWarning, match="fractions of the crop"):
        pose.uncrop(TRUE_2D / 256, BATCH)
    with pytest.warns(DataWarning, match="millimetres"):
        pose.uncrop(TRUE_3D / 1000, BATCH, "world")


@pytest.mark.parametrize("to", ["image", "camera"])
def test_pixels_with_a_depth_get_a_warning(to):
    with pytest.warns(DataWarning, match="pixels with a depth"):
        pose.uncrop(np.dstack([TRUE_2D, TRUE_3D[..., 2]]), BATCH, to)


def test_a_universal_skeleton_in_the_image_gets_a_warning():
    batch = loader_of(universal_skeleton=True).batch(0)
    with pytest.warns(DataWarning, match="universal_skeleton=True"):
        pose.uncrop(batch["coords3d_true"], batch)


@pytest.mark.filterwarnings("error::tfpipe.errors.DataWarning")
def test_right_calls_get_no_warning():
    for change in ({}, {"coords3d_true": TRUE_3D - TRUE_3D[:, :1]}, {"coords2d_true": TRUE_2D / 256}):
        assert_near(pose.uncrop(TRUE_3D, BATCH | change), PIXELS)
    for middle, spread in ((100, 40), ((0, 0, 4000), 50), ((100, 100, 4000), 5)):
        pose.uncrop(np.random.default_rng(0).normal(middle, spread, TRUE_3D.shape), BATCH, "camera")


def test_the_mean_of_true_views_is_true():
    assert len({order.tobytes() for order in of_views("joint_order")}) == 3
    assert_near(pose.average_views(of_views("coords3d_true"), VIEWS, "camera"), SEEN)
    assert_near(pose.average_views(of_views("coords2d_true"), VIEWS), PIXELS)
    flat, both = loader_of(FLAT).views(3).batch(0), loader_of(second=FLAT).views(3).batch(0)
    assert_near(pose.average_views(of_views("coords2d_true2d", flat), flat), PIXELS)
    assert_near(pose.average_views(of_views("coords2d_true", both), both), PIXELS)


def test_3d_views_are_projected_before_they_are_averaged():
    """Each view puts the body 1, 2 or 3 times as far to the side and away. Their mean in space has another pixel."""
    moves = [np.array([300, 1000, 0]) * times for times in (1, 2, 3)]
    turns = of_views("rot_to_world")
    views = [
        each + (move @ turn)[:, None] for each, move, turn in zip(of_views("coords3d_true"), moves, turns, strict=True)
    ]
    assert_near(pose.average_views(views, VIEWS, "world"), WORLD + moves[1])
    assert_near(
        pose.average_views(views, VIEWS), np.mean([poses.project(WORLD + move, LENS) for move in moves], axis=0)
    )


def test_weights_follow_their_views_joints():
    """Only the second view is wrong, by being 1.1 times as far."""
    views = [each * factor for each, factor in zip(of_views("coords3d_true"), (1, 1.1, 1), strict=True)]
    assert_near(pose.average_views(views, VIEWS, "camera", weights=[1, np.full(7, 2), 1]), SEEN * 1.05)
    left_wrist, expected = pose.H36M.index("lwri"), SEEN.copy()
    expected[:, left_wrist] *= 1.05
    weights = [1, VIEWS["joint_order_2"] == left_wrist, 0]
    assert_near(pose.average_views(views, VIEWS, "camera", weights=weights), expected)


def test_a_view_without_a_joint_is_left_out():
    views = [each.copy() for each in of_views("coords3d_true")]
    views[1][:], views[0][0, 0], views[2][0, 0] = np.nan, np.nan, np.nan
    expected = WORLD.copy()
    expected[0, 0] = np.nan
    assert_near(pose.average_views(views, VIEWS, "world"), expected)


@pytest.mark.parametrize(
    ("predictions", "batch", "options", "message"),
    [
        ([TRUE_2D] * 2, VIEWS, {}, "2 predictions.* has 3"),
        ([TRUE_2D] * 3, VIEWS, {"weights": [1, 1]}, "2 weights"),
        ([TRUE_2D] * 3, VIEWS, {"weights": [1, -1, 1]}, "at least 0"),
        ([TRUE_2D] * 3, VIEWS, {"weights": [np.ones(17)] * 3}, r"These are \[17\]"),
        ([TRUE_2D, TRUE_2D, TRUE_3D], VIEWS, {}, "one shape"),
        (np.stack([TRUE_2D] * 3), VIEWS, {}, "must be a list"),
        ([TRUE_2D] * 2, tfpipe.pair(loader_of(), loader_of().select(slice(1)), 7).batch(0), {}, "other examples"),
    ],
)
def test_views_that_cannot_be_averaged_are_refused(predictions, batch, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pose.average_views(predictions, batch, **options)


def test_views_from_random_cameras_meet_only_in_the_world(tmp_path):
    source = motion.Bvh(datasets.write_folder(tmp_path, {"a.bvh": motions.dance(0, 7)}), scale=0.01)
    batch = loader_of(pose.MotionViews(source), augment=None).views(3).batch(0)
    views = of_views("coords3d_true", batch)
    assert_near(pose.average_views(views, batch, "world"), motion.clips(source)[0].positions * 1000)
    with pytest.raises(ValueError, match="camera of its own"):
        pose.average_views(views, batch, "camera")


def windows_of(target, examples=None, **options):
    video = {"frames": range(7), "tracks": [0] * 7, "image_sizes": (240, 340)}
    given = {"coords3d": WORLD, "cameras": CAMERA} if examples is None else examples
    examples, window = pose.Examples(None, None, pose.H36M, **given, **video), motion.Window(3, target=target)
    return pose.WindowLoader(examples, window, Schedule(2, epochs=1), reversible=True, **options)


@pytest.mark.parametrize("target", ["middle", "whole"])
def test_a_windows_targets_land_on_the_annotations(target):
    labels = pose.gather_labels(windows_of(target, flip="both"))
    views, index = of_views("coords3d_true", labels, 2), labels["index"]
    assert not any(name.startswith("keypoints") for name in labels)
    for to, expected in (("image", PIXELS), ("camera", SEEN), ("world", WORLD)):
        assert_near(pose.uncrop(views[1], labels, to, view=2), expected[index])
        assert_near(pose.average_views(views, labels, to, weights=[1, np.ones(len(index))]), expected[index])
    assert_near(pose.uncrop(views[0], labels, "world", root_relative=True), (WORLD - WORLD[:, :1])[index])


def test_a_windows_root_is_not_added_twice():
    batch = windows_of("middle", flip=1).batch(0)
    absolute = batch["coords3d_true"] + batch["root_position"][:, None]
    assert_near(pose.uncrop(absolute, batch, "world", root_relative=False), WORLD[batch["index"]])
    with pytest.raises(ValueError, match="far from their root"):
        pose.uncrop(absolute, batch, "world")


def test_a_windows_predictions_must_be_in_metres():
    batch = windows_of("middle").batch(0)
    with pytest.raises(ValueError, match="seem to be in millimetres"):
        pose.uncrop(batch["coords3d_true"] * 1000, batch, "camera")


@pytest.mark.filterwarnings("ignore:.*no label for the root")
def test_a_window_without_a_labelled_root_has_no_place():
    world = WORLD.copy()
    world[1, 0] = np.nan
    batch = windows_of("middle", {"coords3d": world, "cameras": CAMERA}).batch(0)
    assert np.isnan(pose.uncrop(np.zeros((2, 17, 3)), batch, "world")).all(axis=(1, 2)).tolist() == [True, False]


def test_windows_without_cameras_are_only_mirrored_back():
    batch = windows_of("middle", {"coords2d": PIXELS}, flip=1, joints=pose.H36M).batch(0)
    relative = (SEEN - SEEN[:, :1])[:2]
    predicted = relative[:, pose.H36M.mirror] * (-0.001, 0.001, 0.001)
    assert_near(pose.uncrop(predicted, batch, "camera"), relative)
    with pytest.raises(ValueError, match="without cameras only with to='camera'"):
        pose.uncrop(predicted, batch, "world", root_relative=True)


def test_keras_predictions_for_a_whole_dataset():
    schedule = Schedule(3, shuffle=True, epochs=1, remainder="pad")
    dataset = loader_of(schedule=schedule, as_supervised=True, inputs="coords2d_true").dataset()
    predicted = keras.Sequential([keras.Input((17, 2)), keras.layers.Identity()]).predict(dataset, verbose=0)
    labels = pose.gather_labels(dataset)
    assert sorted(labels["index"][labels["weight"] > 0]) == list(range(7)) and len(predicted) == 9
    assert_near(pose.uncrop(predicted, dataset), PIXELS[labels["index"]])


@pytest.mark.parametrize(
    ("supervised", "change"),
    [
        (False, lambda batch: batch | {"coords3d_true": batch["coords3d_true"][:, ::-1]}),
        (False, lambda batch: (batch["coords2d_true"], batch["coords3d_true"] / 1000)),
        (True, lambda inputs, targets, weights: (inputs, targets * [1, -1, -1.0], weights)),
    ],
)
def test_a_dataset_whose_map_changes_the_labels_is_refused(supervised, change):
    dataset = loader_of(augment=None, as_supervised=supervised).dataset().map(change)
    with pytest.raises(ValueError, match="map changes.*pass dataset.loader"):
        pose.uncrop(TRUE_3D, dataset)


@pytest.mark.parametrize(
    "change",
    [
        lambda batch: batch["coords2d_true"] / 256,
        lambda batch: batch | {"input": batch["coords2d_true"] / 256},
        lambda batch: ({"coords2d_true": batch["coords2d_true"] / 256}, batch["coords3d_true"]),
    ],
)
def test_a_map_of_the_inputs_passes_and_uses_up_no_epoch(change):
    loader = loader_of(augment=None)
    assert_near(pose.uncrop(loader.batch(0)["coords3d_true"], loader.dataset().map(change), "world"), WORLD)
    assert loader.state_dict() == loader_of(augment=None).state_dict()


def test_gathering_opens_no_image():
    examples = pose.Examples(["gone.jpg"] * 7, None, pose.H36M, WORLD, CAMERA)
    loader = loader_of(examples, examples, Schedule(4, epochs=1), images=True, missing_images="unchecked").views(2)
    assert loader.fields.keys() - pose.gather_labels(loader).keys() == {"x", "x_2", "x_2d"}


def test_a_map_still_sees_the_images_when_labels_are_gathered(tmp_path):
    poses.blank_images(tmp_path, ["a.jpg"])
    examples = pose.Examples([tmp_path / "a.jpg"], [[9, 9, 50, 50]], ["a"])
    loader = pose.Loader(examples, Schedule(1), side=8, dtype="uint8").map(lambda row: {"mean": row["x_2d"].mean()})
    assert pose.gather_labels(loader)["mean"].tolist() == [99]
