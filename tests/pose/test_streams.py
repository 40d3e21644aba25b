"""The two streams, exact counts, and keypoints from motion capture."""

import math

import keras
import numpy as np
import pytest
from scipy import ndimage

from tfpipe import Buckets, DataWarning, Schedule, motion, pose

from support import datasets, motions, poses
from support.poses import ids, numbered

SOLID, FLAT = numbered(10), numbered(5, 100, flat=True)


def batches(first=SOLID, second=FLAT, rows=4, batch_size=4, **schedule):
    options = {"shuffle": True, "seed": 5, "epochs": 4, "remainder": "drop"} | schedule
    dataset = pose.load(first, Schedule(batch_size, **options), second, rows, pose.Augment(), images=False)
    return datasets.contents(dataset)


def test_every_field_has_its_static_shape(tmp_path):
    solid = pose.read_h36m(poses.h36m_json(tmp_path, 1, 4)[0])
    dataset = pose.load(solid, Schedule(2), pose.read_mpii(poses.mpii(tmp_path, "train", 2)), 3, pose.Augment(), 16)
    expected = {"x": [2, 16, 16, 3], "coords3d_true": [2, 17, 3], "coords2d_true": [2, 17, 2], "cam_loc": [2, 3]}
    expected |= dict.fromkeys(("inv_intrinsics", "rot_to_orig_cam", "rot_to_world"), [2, 3, 3])  # noqa: RUF024
    expected |= {"is_joint_in_fov": [2, 17], "x_2d": [3, 16, 16, 3], "coords2d_true2d": [3, 16, 2]}
    expected = {name: ("float32", shape) for name, shape in expected.items()}
    expected |= {"joint_validity_mask": ("bool", [2, 17]), "joint_validity_mask2d": ("bool", [3, 16])}
    expected |= dict.fromkeys(("image_path", "activity_name", "scene_name"), ("string", [2])) | {
        "image_path_2d": ("string", [3])
    }
    assert {name: (spec.dtype.name, spec.shape.as_list()) for name, spec in dataset.element_spec.items()} == expected
    first, again = (next(dataset.as_numpy_iterator()) for _ in range(2))
    assert (first["activity_name"][0], first["scene_name"][0], len(dataset)) == (b"Eating", b"unknown", 2)
    assert not np.array_equal(first["x"], again["x"])
    crops = [
        next(iter(pose.load(solid, Schedule(4, **each), augment=pose.Augment(), side=16)))["x"]
        for each in ({"workers": 1}, {"workers": 5, "max_unconsumed": 1})
    ]
    assert np.array_equal(*crops)


def test_the_2d_stream_cycles_and_leaves_the_3d_one_alone():
    alone, mixed, wider = batches(second=None), batches(), batches(rows=7)
    assert len(mixed) == 8 and all(
        each.items() >= own.items() for run in (mixed, wider) for each, own in zip(run, alone, strict=True)
    )
    order = [id for batch in mixed for id in ids(batch, "image_path_2d")]
    passes = [order[start : start + 5] for start in range(0, 30, 5)]
    assert all(sorted(each) == list(range(100, 105)) for each in passes) and len(set(map(tuple, passes))) > 3
    assert [id for batch in wider for id in ids(batch, "image_path_2d")][:32] == order
    joints = [str(row) for batch in mixed for row in batch["coords2d_true2d"]]
    assert len(set(joints)) == 32
    assert [ids(batch, "image_path_2d") for batch in batches(SOLID, numbered(10, flat=True))] != list(map(ids, mixed))


def test_an_order_and_a_draw_are_pinned():
    """A change here changes every saved run."""
    batch = batches()[1]
    assert (ids(batch), ids(batch, "image_path_2d")) == ([3, 1, 4, 6], [104, 103, 101, 102])
    assert batch["coords2d_true2d"][0][0] == pytest.approx([-45.141, -38.474], abs=1e-3)


COUNTED = (
    [(numbered(7, names=["a", "b"]), 3), (numbered(2, 50, names=["c", "a"]), 1)],
    [(FLAT, 1), (numbered(3, 200, flat=True), 3)],
)


@pytest.mark.filterwarnings("ignore:No joint's name")
@pytest.mark.parametrize("streams", [(SOLID, FLAT), COUNTED])
def test_resume_and_shards_hold_for_the_whole_mixture(streams):
    whole = batches(*streams)
    assert batches(*streams, start_step=3) == whole[3:]
    halves = [batches(*streams, shard=(i, 2), start_step=1) for i in range(2)]
    assert [{name: a[name] + b[name] for name in a} for a, b in zip(*halves, strict=True)] == whole[1:]
    far = pose.load(streams[0], Schedule(4, epochs=math.inf, start_step=10**15), streams[1], 4, images=False)
    assert len(ids(next(iter(far)), "image_path_2d")) == 4


@pytest.mark.filterwarnings("ignore:No joint's name")
def test_exact_counts_and_united_joints():
    found = batches(*COUNTED, epochs=7)
    assert len(found) == 14 and list(pose.joint_set(COUNTED[0])) == ["a", "b", "c"]
    first, second = np.array(list(map(ids, found))), np.array([ids(batch, "image_path_2d") for batch in found])
    assert (np.sort(first[:, :3].reshape(6, 7)) == np.arange(7)).all() and (
        np.sort(first[:, 3].reshape(7, 2)) == [50, 51]
    ).all()
    assert (second // 100 == [1, 2, 2, 2]).all()
    assert found[0]["joint_validity_mask"] == [[True, True, False]] * 3 + [[True, False, True]]
    pooled = batches([part for part, _ in COUNTED[0]], None, epochs=1, remainder="keep")
    assert sorted(id for batch in pooled for id in ids(batch)) == [*range(7), 50, 51]


def test_keras_learns_to_lift_with_masks_as_weights():
    world = poses.people(10, 3)
    world[:, 2] = np.nan
    solid = pose.Examples(None, None, poses.NAMES, world, pose.Camera(poses.INTRINSICS, poses.ROTATION, poses.POSITION))
    dataset = pose.load(solid, Schedule(4, remainder="pad"), FLAT, 3, as_supervised=True)
    *_, (inputs, targets, weights) = dataset.as_numpy_iterator()
    assert (
        weights["coords3d_true"].tolist() == [[1, 1, 0]] * 2 + [[0] * 3] * 2
        and weights["coords2d_true2d"].tolist() == [[1]] * 3
    )
    given = {name: keras.Input(array.shape[1:], dtype=array.dtype, name=name) for name, array in inputs.items()}
    outputs = {name: keras.layers.Dense(targets[name].shape[2])(given[name.replace("3d", "2d")]) for name in targets}
    # Keras 3.10 refuses inputs that no layer reads.
    for unread in given.values():
        keras.layers.Identity()(unread)
    model = keras.Model(given, outputs)
    model.compile("adam", dict.fromkeys(targets, "mae"))
    losses = model.fit(dataset, epochs=3, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_motion_is_seen_by_seeded_cameras(tmp_path):
    source = motion.Bvh(
        datasets.write_folder(tmp_path, {f"{i}.bvh": motions.dance(i, 20) for i in range(2)}), scale=0.01
    )
    joints = {"pelv": "Hips", "head": "Head", "lwri": "LeftHand", "rwri": "RightFoot"}

    def load(**options):
        views = pose.MotionViews(source, "test", holdout=motion.LastFraction(0.5), stride=2, joints=joints, **options)
        return list(pose.load(views, Schedule(10, epochs=2), FLAT, 2).as_numpy_iterator())

    first, second = load()
    assert first["image_path"][[0, 1, 5]].tolist() == [b"0.bvh#10", b"0.bvh#12", b"1.bvh#10"] and "x" not in first
    expected = np.concatenate([clip.positions[10::2] for clip in motion.clips(source)]) * 1000
    for batch in (first, second):
        world = batch["coords3d_true"] @ batch["rot_to_world"].swapaxes(1, 2) + batch["cam_loc"][:, None]
        np.testing.assert_allclose(world, expected, atol=0.01)
        away = batch["cam_loc"] - expected.mean(axis=1)
        distance = np.linalg.norm(away, axis=1)
        assert (abs(distance - 5000) <= 2000).all() and (
            abs(np.degrees(np.arcsin(away[:, 1] / distance)) - 10) <= 20
        ).all()
        assert batch["is_joint_in_fov"].all() and np.abs(batch["rot_to_world"][:, 1, 0]).max() < 1e-6
    assert (first["cam_loc"] != second["cam_loc"]).all() and np.array_equal(load()[1]["cam_loc"], second["cam_loc"])
    assert np.array_equal(*(batch["cam_loc"] for batch in load(fixed=True)))
    with pytest.raises(ValueError, match="metres are needed"):
        pose.MotionViews(tmp_path)


def test_real_bvh_limbs_get_the_short_names(real_data):
    views = pose.MotionViews(motion.Bvh(real_data / "bvh/cmu_12_01_walk.bvh", scale=0.056))
    names = motion.read_bvh(real_data / "bvh/cmu_12_01_walk.bvh").joint_names
    assert [names[i] for i in views.joints.indices(["lsho", "rkne", "lwri"])] == ["LeftArm", "RightLeg", "LeftHand"]
    assert views.joints.mirror[names.index("LHipJoint")] == names.index("RHipJoint")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"examples3d": "h36m"}, "examples3d='h36m'"),
        ({"examples3d": FLAT, "examples2d": FLAT}, "belong in examples2d"),
        ({"examples3d": SOLID[:0]}, "no examples"),
        ({"examples3d": [(SOLID, 3)]}, r"counts \[3\] must add up to batch_size=4"),
        ({"examples2d": [(FLAT, 3)], "batch_size_2d": 5}, "batch_size_2d=5"),
        (
            {"examples2d": FLAT, "batch_size_2d": 3, "schedule": Schedule(4, remainder="drop", shard=(0, 2))},
            "does not divide",
        ),
        ({"schedule": Schedule(4, buckets=Buckets([3]))}, "buckets"),
        ({"augment": True}, "augment=True"),
        ({"dtype": "int32"}, "dtype='int32'"),
        ({"antialias": 17}, "antialias=17"),
        ({"side": 10**5}, "side=100000"),
        ({"detections": True}, "the examples have none.*with_detections"),
        ({"universal_skeleton": True}, "needs the joints pelv"),
        ({"examples3d": FLAT, "universal_skeleton": True}, "only 2D"),
        ({"reversible": "yes"}, "reversible='yes'"),
        ({"images": True}, "10 of 10 examples have no image file"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pose.load(**{"examples3d": SOLID, "schedule": Schedule(4), "images": False} | options)


CAMERA = pose.Camera(poses.INTRINSICS, poses.ROTATION, poses.POSITION, poses.LENS)
WORLD = poses.people(6)
PIXELS, PEOPLE = poses.project(WORLD, poses.LENS), pose.Examples(None, None, pose.H36M, WORLD, CAMERA)


@pytest.mark.parametrize(
    ("box", "side", "expected"),
    [
        ((20, 40), (80, 60), [[10, 0], [50, 80]]),
        ((40, 40), (80, 60), [[0, 10], [60, 70]]),
        ((30, 36), (80, 60), [[0, 4], [60, 76]]),
        ((40, 30), (60, 100), [[10, 0], [90, 60]]),
    ],
)
def test_the_box_fits_inside_a_rectangle(box, side, expected):
    corners, boxes = np.array([[0, 0], box]) - np.divide(box, 2), [[-box[0] / 2, -box[1] / 2, *box]]
    world, lens = np.c_[corners, [1000, 1000]], np.diag([1000, 1000, 1])
    solid = pose.Examples(None, boxes, ["a", "b"], [world], pose.Camera(lens, np.eye(3), [0, 0, 0], up=(0, -1, 0)))
    # The same box in the world, from a camera that lies on its side.
    sideways = pose.Camera(lens, motions.matrix([0, 0, np.pi / 2]), [0, 0, 0], up=(0, -1, 0))
    turned = pose.Examples(None, [np.take(boxes, [1, 0, 3, 2])], ["a", "b"], [world], sideways)
    batch = pose.Loader([solid, turned], Schedule(2), solid, 1, side=side).batch(0)
    np.testing.assert_allclose([*batch["coords2d_true"], *batch["coords2d_true2d"]], [expected] * 3, atol=1e-3)


def test_the_field_of_view_is_the_rectangle():
    batch = pose.Loader(PEOPLE, Schedule(6), augment=pose.Augment.only(zoom=(3, 3)), side=(80, 40)).batch(0)
    pixels = batch["coords2d_true"]
    assert np.array_equal(batch["is_joint_in_fov"], ((pixels >= 0) & (pixels < (40, 80))).all(axis=2))
    assert batch["is_joint_in_fov"][pixels[..., 1] > 40].any()


@pytest.mark.parametrize(("side", "antialias"), [((128, 96), 1), ((72, 120), 3)])
def test_a_rectangles_pixels_agree_with_its_labels(tmp_path, side, antialias):
    pixels = poses.project(poses.WORLD, poses.LENS)
    paths, boxes = [poses.save(tmp_path / "a.png", poses.dots(pixels))] * 8, [[*pixels.mean(axis=0) - 70, 140, 140]] * 8
    examples = pose.Examples(paths, boxes, poses.NAMES, [poses.WORLD] * 8, CAMERA)
    augment = pose.Augment(color=False, occlude=0, full_roll=0.5)
    batch = pose.Loader(examples, Schedule(8), examples, 8, augment, side, antialias=antialias, reversible=True).batch(
        0
    )
    for stream, suffix, labels in (("3d", "", "coords2d_true"), ("2d", "_2d", "coords2d_true2d")):
        crops, order = np.maximum(batch[f"x{suffix}"] - 0.05, 0), batch[f"joint_order{suffix}"]
        assert crops.shape == (8, *side, 3) and set(order[:, 0]) == {0, 1}
        # A model that finds dots, and takes a mirrored left wrist for a right one.
        found = [
            [ndimage.center_of_mass(crop[..., j])[::-1] for j in own] for crop, own in zip(crops, order, strict=True)
        ]
        np.testing.assert_allclose(found, batch[labels], atol=0.15)
        np.testing.assert_allclose(pose.uncrop(found, batch, stream=stream), [pixels] * 8, atol=0.3)


def test_detections_are_carried_into_the_crop_with_their_own_joints():
    """The detector is exact for the limbs, apart from one wrist that it misses."""
    limbs = pose.H36M.indices(pose.MPII_LIMBS)
    points = PIXELS[:, limbs]
    points[:, pose.MPII_LIMBS.index("lwri")] = np.nan
    examples = PEOPLE.with_detections(points, pose.MPII_LIMBS)
    batch = pose.Loader(examples, Schedule(6), augment=pose.Augment(), side=(256, 192), detections=True).batch(0)
    flipped, found = np.linalg.det(batch["rot_to_world"]) < 0, batch["coords2d_detected_mask"]
    assert 0 < flipped.sum() < 6
    assert [pose.MPII_LIMBS[j] for j in np.nonzero(~found)[1]] == ["rwri" if each else "lwri" for each in flipped]
    expected = batch["coords2d_true"][:, limbs] * found[..., None]
    np.testing.assert_allclose(batch["coords2d_detected"], expected, atol=1e-3)


def test_detections_of_several_sets_are_united_by_name():
    wrists, knees = (PIXELS[:, pose.H36M.indices(["l" + name, "r" + name])] + (3, -2) for name in ("wri", "kne"))
    parts = [PEOPLE.with_detections(wrists, ["lwri", "rwri"]), PEOPLE.with_detections(knees, ["lkne", "rkne"])]
    batch = pose.Loader(parts, Schedule(12), augment=pose.Augment(), detections=True, reversible=True).batch(0)
    assert batch["coords2d_detected_mask"].tolist() == [[1, 1, 0, 0]] * 6 + [[0, 0, 1, 1]] * 6
    back = pose.uncrop(batch["coords2d_detected"], batch, joints=pose.joint_set(parts, detections=True))
    np.testing.assert_allclose([back[:6, :2], back[6:, 2:]], [wrists, knees], atol=1e-3)


def test_detections_are_the_input_for_keras():
    examples = PEOPLE.with_detections(PIXELS + 3)
    inputs, *_ = pose.Loader(examples, Schedule(6), detections=True, as_supervised=True).batch(0)
    assert sorted(inputs) == ["coords2d_detected", "coords2d_detected_mask"]


def test_unused_detections_get_a_warning():
    noisy, exact = (pose.Examples(None, None, pose.H36M, WORLD, CAMERA, PIXELS + error) for error in (2, 0))
    with pytest.warns(DataWarning, match="examples3d has detections, which are unused.*detections=True"):
        pose.Loader(noisy, Schedule(6))
    with pytest.warns(DataWarning, match="examples2d has detections"):
        pose.Loader(exact, Schedule(6), noisy)
    assert "coords2d_detected" not in pose.Loader(noisy, Schedule(6), detections=False).fields


def test_the_universal_skeleton_changes_only_the_3d_joints():
    """A thigh of 400 and a back of 750 are 1150 from knee to neck, and the universal 920 is 0.8 of that."""
    body = np.array([[0, 0, 0], [0, 0, 750], [100, 0, 0], [100, 0, -400], [-100, 0, 0], [-100, 0, -400]])
    pelvis, names = np.array([50, 0, 900]), ["pelv", "neck", "lhip", "lkne", "rhip", "rkne"]
    examples = pose.Examples(None, None, names, [body + pelvis] * 4, CAMERA)
    metric, universal = (
        pose.Loader(examples, Schedule(4), augment=pose.Augment(), reversible=True, universal_skeleton=each).batch(0)
        for each in (False, True)
    )
    assert [name for name in metric if not np.array_equal(metric[name], universal[name])] == ["coords3d_true"]
    back = pose.uncrop(universal["coords3d_true"], universal, "world")
    np.testing.assert_allclose(back, [0.8 * body + pelvis] * 4, atol=0.01)


def test_boxes_alone_are_not_trained_on_in_silence():
    boxes = pose.Examples(None, [[0, 0, 9, 9]] * 4, pose.H36M)
    with pytest.warns(DataWarning, match="examples3d has boxes without labels"):
        pose.Loader(boxes, Schedule(4), as_supervised=True)
    for first, second, shuffle in ((boxes, None, True), ([FLAT, boxes], None, False), (PEOPLE, boxes, False)):
        with pytest.warns(DataWarning, match="learns nothing"):
            pose.Loader(first, Schedule(4, shuffle=shuffle), second, images=False)


@pytest.mark.parametrize("option", ["reversible", "detections", "universal_skeleton"])
def test_a_saved_state_notices_a_new_option(option):
    examples = pose.Examples(None, None, pose.H36M, WORLD, CAMERA, PIXELS)
    state = pose.Loader(examples, Schedule(6)).state_dict()
    assert option not in str(state)
    with pytest.raises(ValueError, match=f"{option} was unset"):
        pose.Loader(examples, Schedule(6), **{option: True}).load_state_dict(state)
