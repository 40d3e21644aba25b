"""Geometry, decoding and augmentation."""

import colorsys
import dataclasses
import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, strategies as st
from PIL import Image
from scipy import ndimage

from tfpipe import DataError, DataWarning, Schedule, pose
from tfpipe.formats.pose import images
from tfpipe.kernels.pose import warping
from tfpipe.pose import Augment
from tfpipe.pose.crops import regions

from support import poses
from support.poses import INTRINSICS, LENS, NAMES, POSITION, ROTATION, WORLD

CAMERA, PIXELS = pose.Camera(INTRINSICS, ROTATION, POSITION, LENS), poses.project(WORLD, LENS)
BOX = [*PIXELS.mean(axis=0) - (60, 70), 120, 140]
NOISE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)


def batch_of(examples, augment=None, side=64, seed=0, **options):
    return next(
        pose.load(
            examples, Schedule(len(examples), seed=seed), augment=augment, side=side, **options
        ).as_numpy_iterator()
    )


def person(path, count=1, flat=False, **more):
    joints = {"coords2d": [PIXELS] * count} | ({} if flat else {"coords3d": [WORLD] * count, "cameras": CAMERA})
    return pose.Examples([path] * count, [BOX] * count, NAMES, **joints | more)


def whole(path, count=1, side=32, **more):
    """Examples whose crop is the image itself."""
    return pose.Examples([path] * count, [[0, 0, side, side]] * count, ["a"], coords2d=np.ones((count, 1, 2)), **more)


def pixels_of(examples, augment=None, side=32, **options):
    return batch_of(examples, augment, side, dtype="uint8", **options)["x_2d"]


@pytest.fixture(scope="module")
def dotted(tmp_path_factory):
    return poses.save(tmp_path_factory.mktemp("dots") / "dots.jpg", poses.dots(PIXELS), quality=100, subsampling=0)


def test_a_camera_projects_and_unprojects():
    np.testing.assert_allclose(CAMERA.project(WORLD), PIXELS, atol=1e-9)
    np.testing.assert_allclose(CAMERA.unproject(PIXELS, CAMERA.to_camera(WORLD)[:, 2]), WORLD, atol=1e-6)
    opencv = pose.Camera.from_extrinsics(INTRINSICS, ROTATION, (-ROTATION @ POSITION)[:, None], [LENS])
    np.testing.assert_allclose(opencv.project(WORLD), PIXELS, atol=1e-9)
    assert np.isnan(CAMERA.project([2 * POSITION - WORLD[0]])).all()
    for wrong, message in (((INTRINSICS.T, ROTATION), "transposed"), ((INTRINSICS, 2 * ROTATION), "rotation must")):
        with pytest.raises(ValueError, match=message):
            pose.Camera(*wrong, POSITION)


def test_joint_sets():
    assert pose.H36M.mirror.tolist() == [0, 4, 5, 6, 1, 2, 3, 7, 8, 9, 10, 14, 15, 16, 11, 12, 13]
    assert pose.COCO.mirror.tolist() == [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]
    assert pose.MPII.mirror.tolist() == [5, 4, 3, 2, 1, 0, 6, 7, 8, 9, 15, 14, 13, 12, 11, 10]
    assert pose.SMPL.mirror.tolist() == [
        0,
        2,
        1,
        3,
        5,
        4,
        6,
        8,
        7,
        9,
        11,
        10,
        12,
        14,
        13,
        15,
        17,
        16,
        19,
        18,
        21,
        20,
        23,
        22,
    ]
    assert [len(each.edges) for each in (pose.H36M, pose.SMPL22, pose.MPI_INF_3DHP, pose.PANOPTIC)] == [16, 21, 16, 18]
    assert pose.H36M.indices(["spin", "left_wrist"]).tolist() == [7, 13]
    names = "root LowerBack LeftHand RightHand hand.R hand.L LHipJoint RHipJoint b_l_arm b_r_arm lpaw rpaw ROOT2"
    assert pose.JointSet(names.split()).mirror.tolist() == [0, 1, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 12]
    assert pose.JointSet(["kneeL", "kneeR", "tail"]).mirror.tolist() == [1, 0, 2]
    both = [poses.numbered(1, names=each) for each in (["left_wrist", "right_wrist"], ["rwri", "lwri", "head"])]
    assert list(pose.joint_set(both)) == ["left_wrist", "right_wrist", "head"]
    assert pose.JointSet(["a", "b", "c"], pairs=[("a", "c")]).mirror.tolist() == [2, 1, 0]
    with pytest.raises(ValueError, match="other side of lwri"):
        pose.JointSet(["lwri", "root"]).mirror  # noqa: B018
    with pytest.raises(ValueError, match="no joint 'nose'"):
        pose.H36M.indices(pose.COCO)
    with pytest.warns(DataWarning, match="flips swap none"):
        pose.load(poses.numbered(2, names=["j0", "j1"]), Schedule(1), augment=Augment(), images=False)


def test_the_plain_crop_is_level_centred_and_spans_the_box():
    left, top, width, height = BOX
    marks = CAMERA.unproject([(left + width / 2, top + share * height) for share in (0.5, 0, 1)], 3000)
    batch = batch_of(pose.Examples(None, [BOX], NAMES, [marks], CAMERA), side=256)
    centre, upper, lower = batch["coords2d_true"][0]
    np.testing.assert_allclose([*centre, np.linalg.norm(upper - lower)], [128, 128, 256], atol=1e-3)
    assert abs(batch["rot_to_world"][0, 2, 0]) < 1e-7 and batch["rot_to_world"][0, 2, 1] < -0.9


def test_the_identities_hold_even_kilometres_from_the_origin():
    far, count = np.array([4e6, -7e6, 0]), 40
    camera = dataclasses.replace(CAMERA, position=POSITION + far)
    batch = batch_of(
        pose.Examples(None, [BOX] * count, NAMES, [WORLD + far] * count, camera), Augment(partial_visibility=0.5)
    )
    points, pixels = batch["coords3d_true"], batch["coords2d_true"]
    rays = np.dstack([pixels, np.ones((count, 3))]) @ batch["inv_intrinsics"].swapaxes(1, 2)
    np.testing.assert_allclose(rays, points / points[..., 2:], atol=1e-6)
    flipped = np.linalg.det(batch["rot_to_world"]) < 0
    assert 10 < flipped.sum() < 30 and np.array_equal(np.linalg.det(batch["rot_to_orig_cam"]) < 0, flipped)
    expected = np.where(flipped[:, None, None], WORLD[[1, 0, 2]], WORLD)
    np.testing.assert_allclose(points @ batch["rot_to_world"].swapaxes(1, 2) + POSITION, expected, atol=2e-3)
    np.testing.assert_allclose(points @ batch["rot_to_orig_cam"].swapaxes(1, 2), CAMERA.to_camera(expected), atol=2e-3)
    assert (batch["cam_loc"] == POSITION + far).all()
    assert np.array_equal(batch["is_joint_in_fov"], ((pixels >= 0) & (pixels < 64)).all(axis=2))


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    ("augment", "options"),
    [
        (None, {}),
        (Augment.only(shift=0.2), {"antialias": 3}),
        (Augment.only(zoom=(0.6, 1.4)), {"side": 48, "reduced_decode": True}),
        (Augment.only(roll=20, full_roll=0.5), {"interpolation": "nearest", "antialias": 2}),
        (Augment.only(flip=1), {}),
        (Augment.only(partial_visibility=1, zoom=(0.5, 0.5)), {}),
        (Augment(color=False, occlude=0, partial_visibility=0.5), {"antialias": 4}),
    ],
)
def test_a_dot_at_a_joint_lands_on_its_label(dotted, flat, augment, options):
    batch, checked = batch_of(person(dotted, 12, flat), augment, **{"side": 96} | options), 0
    for crop, labels in zip(
        batch["x_2d" if flat else "x"], batch["coords2d_true2d" if flat else "coords2d_true"], strict=True
    ):
        found = [ndimage.center_of_mass(np.maximum(crop[..., j] - 0.05, 1e-12))[::-1] for j in range(3)]
        # The source's three dots go round one way, and a mirrored picture's left wrist is its right one.
        mirrored = np.linalg.det(labels[1:] - labels[0]) * np.linalg.det(PIXELS[1:] - PIXELS[0]) > 0
        swapped = np.linalg.norm(found[0] - labels[1]) < np.linalg.norm(found[0] - labels[0])
        if (np.abs(labels - len(crop) / 2) < len(crop) * 0.38).all():
            assert mirrored and (augment is None or augment.flip == 0.5 or swapped == augment.flip)
            np.testing.assert_allclose(np.array(found)[[1, 0, 2] if swapped else [0, 1, 2]], labels, atol=0.15)
            checked += 1
    assert checked >= 2


def test_unknown_joints_and_those_behind_the_camera():
    world = np.array([[WORLD[0] * [1, np.nan, 1], 2 * POSITION - WORLD[1], WORLD[2]]])
    batch = batch_of(pose.Examples(None, [BOX], NAMES, world, CAMERA))
    assert batch["joint_validity_mask"].tolist() == [[False, True, True]] and batch["is_joint_in_fov"].tolist() == [
        [0, 0, 1]
    ]
    assert not batch["coords3d_true"][0, 0].any() and not batch["coords2d_true"][0, :2].any()
    flat = pose.Examples(None, [[200, 100, 20, 40]], NAMES, coords2d=[[[210, 139, 2], [5, 5, 0], [np.nan, 1, 1]]])
    batch = batch_of(flat, Augment.only(flip=1), side=80)
    assert batch["joint_validity_mask2d"].tolist() == [[False, True, False]]
    assert batch["coords2d_true2d"].tolist() == [[[0, 0], [40, 78], [0, 0]]]


def test_a_camera_that_looks_along_up_keeps_its_own_level():
    examples = pose.Examples(
        None, [[150, 90, 40, 40]], ["a"], [[[0, 0, 3000]]], pose.Camera(INTRINSICS, np.eye(3), [0, 0, 0])
    )
    np.testing.assert_allclose(batch_of(examples)["rot_to_world"][0], np.eye(3), atol=1e-7)


def test_the_warp_is_scipys_and_black_outside(tmp_path):
    examples = pose.Examples([poses.save(tmp_path / "a.png", NOISE)], [[-5.3, 2.1, 41, 30]], ["a"], coords2d=[[[0, 0]]])
    grid = (np.mgrid[:32, :32] - 16) * 41 / 32 + np.reshape([17.1, 15.2], (2, 1, 1))
    for name, order in (("linear", 1), ("nearest", 0)):
        planes = [
            ndimage.map_coordinates(NOISE[..., c] / 1.0, grid, order=order, mode="grid-constant") for c in range(3)
        ]
        np.testing.assert_allclose(pixels_of(examples, interpolation=name)[0], np.dstack(planes), atol=1.6 * order)
    halved = pose.Examples([tmp_path / "a.png"], [[0.5, 0.5, 32, 32]], ["a"], coords2d=[[[0, 0]]])
    np.testing.assert_allclose(
        pixels_of(halved, side=16, antialias=2)[0], NOISE.reshape(16, 2, 16, 2, 3).mean((1, 3)), atol=0.5
    )


def test_every_kind_of_image_and_output(tmp_path):
    grey = NOISE[..., 0]
    arrays = [NOISE, np.dstack([NOISE, grey]), grey, np.dstack([grey, NOISE[..., 1]]), grey.astype(np.uint16) * 257]
    paths = [poses.save(tmp_path / f"{i}.png", array) for i, array in enumerate(arrays)]
    paths += [poses.save(tmp_path / "grey.jpg", grey), poses.save(tmp_path / "named wrongly.jpg", NOISE, format="PNG")]
    paths += [
        poses.save(tmp_path / "progressive.jpg", NOISE, progressive=True),
        tmp_path / "cmyk.jpg",
        tmp_path / "p.png",
    ]
    Image.fromarray(NOISE).convert("CMYK").save(paths[-2])
    Image.fromarray(NOISE).convert("P").save(paths[-1])
    expected = [NOISE] * 2 + [np.dstack([grey] * 3)] * 3 + [Image.open(path).convert("RGB") for path in paths[5:]]
    examples = pose.Examples(paths, [[0, 0, 32, 32]] * 10, ["a"], coords2d=np.ones((10, 1, 2)))
    assert np.array_equal(pixels_of(examples), expected)
    planar = batch_of(examples, side=32, data_format="channels_first", channels="bgr")["x_2d"]
    np.testing.assert_array_equal(planar, np.float32(expected).transpose(0, 3, 1, 2)[:, ::-1] / 255, strict=True)


def jpeg_and_view(seed):
    rng = np.random.default_rng(seed)
    small = rng.integers(0, 256, (*rng.integers(2, 90, 2), 3), np.uint8)
    picture = Image.fromarray(small).resize(rng.integers(17, 260, 2).tolist()).convert(rng.choice(["RGB", "RGB", "L"]))
    options = {
        "quality": int(rng.choice([10, 75, 100])),
        "subsampling": int(rng.integers(3)),
        "optimize": rng.random() < 0.3,
    }
    # Pillow's buffer for an optimised file is too small for the densest ones.
    options["optimize"] &= options["quality"] < 100 or options["subsampling"] == 2
    picture.save(content := io.BytesIO(), "JPEG", **options, restart_marker_rows=int(rng.random() < 0.1))
    angle, step = rng.uniform(0, 7), rng.choice([0.3, 1, 2.2, 4.5])
    (cos, sin), (x, y) = step * np.array([np.cos(angle), np.sin(angle)]), rng.uniform(-0.1, 1.1, 2) * picture.size
    return rng, content.getvalue(), warping.views(np.array([[[cos, sin, x], [-sin, cos, y], [0, 0, 1]]]))[0]


def warped(source, place, view, size=(16, 16)):
    warping.warp(source, place, view, True, out := np.empty(size, np.uint32))
    return out


def test_a_jpegs_region_gives_the_crop_of_a_whole_decode_to_the_bit(tmp_path):
    cut = reduced = 0
    for seed in range(300):
        _, content, view = jpeg_and_view(seed)
        (tmp_path / "a.jpg").write_bytes(content)
        region, place = regions.read(bytes(tmp_path / "a.jpg"), view, (16, 16), reduce=seed % 2)
        entire = images.decode(content, "a.jpg", place[0])
        assert np.array_equal(warped(region, place, view), warped(entire, place._replace(left=0, top=0), view)), seed
        cut, reduced = cut + (region.size < entire.size), reduced + (place[0] > 1)
    assert cut > 150 and reduced > 30


@given(st.integers(0, 2**32))
def test_a_rolled_view_through_a_lens_needs_none_of_the_blocks_left_out(tmp_path, seed):
    rng, content, _ = jpeg_and_view(seed)
    (tmp_path / "a.jpg").write_bytes(content)
    entire, size = images.decode(content, "a.jpg"), tuple(rng.integers(2, 70, 2).tolist())
    rays = np.eye(3) + rng.normal(0, [[0.01, 0.01, 0.3], [0.01, 0.01, 0.3], [0.003, 0.003, 0]]) - np.diag([1, 1, 0])
    intrinsics = np.array([[[120, 0, entire.shape[1] / 2], [0, 120, entire.shape[0] / 2]]])
    (view,) = warping.views(rays[None], rng.normal(0, [0.2, 0.05, 0.003, 0.003, 0.01]), intrinsics)
    region, place = regions.read(bytes(tmp_path / "a.jpg"), view, size, False)
    assert np.array_equal(warped(region, place, view, size), warped(entire, warping.WHOLE, view, size))


def test_blocks_beside_a_rolled_crop_are_not_decoded(tmp_path):
    path = poses.save(tmp_path / "a.jpg", np.tile(NOISE, (16, 16, 1)))
    (view,) = warping.views(np.array([[[10, -10, 256], [10, 10, 100], [0, 0, 1]]]))
    region, place = regions.read(bytes(path), view, (16, 16), False)
    same = region == images.read(path)[place.top :, place.left :][: len(region), : region.shape[1]]
    # The crop is a square on its corner, which fills half of its bounding box.
    assert 0.4 < same.mean() < 0.7


@given(st.integers(0, 2**32))
def test_a_damaged_jpeg_gives_a_picture_or_our_error(tmp_path, seed):
    rng, content, view = jpeg_and_view(seed)
    damaged = np.frombuffer(content, np.uint8).copy()
    damaged[rng.integers(0, min(len(damaged), rng.choice([700, 10**6])), 3)] = rng.integers(0, 256, 3)
    (tmp_path / "a.jpg").write_bytes(damaged.tobytes())
    try:
        assert warped(*regions.read(bytes(tmp_path / "a.jpg"), view, (16, 16), True), view).shape == (16, 16)
    except DataError as error:
        assert str(error).startswith(str(tmp_path / "a.jpg"))


def test_reduced_decoding_stays_near_the_plain_route_on_a_real_photo(real_data):
    people = pose.read_coco(real_data / "coco/test_coco.json")[[0] * 16]
    plain, reduced, smooth = (
        pixels_of(people, Augment(occlude=0), 128, **options).astype(int)
        for options in ({}, {"reduced_decode": True}, {"antialias": 4})
    )
    assert 0 < np.abs(reduced - plain).mean(axis=(1, 2, 3)).max() < 5.5
    assert np.abs(reduced - smooth).mean() < np.abs(plain - smooth).mean()


def test_missing_images_are_reported_first_and_damaged_ones_by_path(tmp_path, dotted):
    examples = pose.Examples([dotted, tmp_path / "gone.jpg"], [BOX] * 2, NAMES, [WORLD] * 2, CAMERA)
    with pytest.raises(DataError, match="gone.jpg: 1 of 2 examples have no image file"):
        pose.load(person(dotted), Schedule(1), examples)
    with pytest.warns(DataWarning, match="gone.jpg. They are left out"):
        assert len(pose.load(examples, Schedule(1), missing_images="drop")) == 1
    unchecked = pose.load(examples, Schedule(len(examples)), missing_images="unchecked")
    with pytest.raises(tf.errors.OpError, match=tmp_path.name):
        next(iter(unchecked))
    png = poses.save(tmp_path / "a.png", NOISE).read_bytes()
    for content in (dotted.read_bytes()[:-200], dotted.read_bytes()[:3000] + b"\xff\xd9", png[:999], b"", b"<html>"):
        (tmp_path / "gone.jpg").write_bytes(content)
        with pytest.raises(tf.errors.OpError, match="gone.jpg: the image is truncated or damaged"):
            batch_of(examples)
    stray = dotted.read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    (tmp_path / "gone.jpg").write_bytes(stray)
    assert np.array_equal(*batch_of(examples, side=128)["x"])


def test_colour_changes_are_those_of_hsv(tmp_path):
    from tfpipe.core.schedule.plan import Plan

    augment, picture = Augment.only(color=True), NOISE[:8, :8] * (np.arange(8) > 0)[:, None, None].astype(np.uint8)
    crops = pixels_of(whole(poses.save(tmp_path / "a.png", picture), 24, 8), augment, 8)
    orders, amounts = augment.colouring(Plan(Schedule(24), 24).step(0).seeds())
    assert len({tuple(order) for order in orders}) > 10
    assert (np.abs(amounts - [0, 1, 0, 1]).max(axis=0) / [0.125, 0.5, 72, 0.5]).round(0).tolist() == [1] * 4
    for crop, order, (brightness, contrast, hue, saturation) in zip(crops, orders, amounts, strict=True):
        for found, rgb in zip(crop.reshape(-1, 3), picture.reshape(-1, 3) / 255, strict=True):
            for change in order:
                h, s, v = colorsys.rgb_to_hsv(*np.clip(rgb, 0, 1))
                hsv = ((h + hue / 360) % 1, s, v) if change == 2 else (h, min(s * saturation, 1), v)
                rgb = [rgb + brightness, (rgb - 0.5) * contrast + 0.5, *[np.array(colorsys.hsv_to_rgb(*hsv))] * 2][
                    change
                ]
            assert np.abs(found - 255 * np.clip(rgb, 0, 1)).max() < 0.51


def test_the_geometric_draws_have_their_ranges():
    count, corners = 600, [[50, 50], [60, 50]]
    flat = pose.Examples(None, [[0, 0, 100, 100]] * count, ["a", "b"], coords2d=[corners] * count)

    def seen(**options):
        centre, aside = np.moveaxis(batch_of(flat, Augment.only(**options), 100)["coords2d_true2d"] @ [1, 1j], 1, 0)
        return centre - (50 + 50j), (aside - centre) / 10

    shifts, turns = np.abs(seen(shift=0.1)[0]), seen(zoom=(0.75, 1.25), roll=20)[1]
    assert 9.8 < shifts.max() <= 10.001 and abs((shifts < 5).mean() - 0.25) < 0.06
    np.testing.assert_allclose(
        np.quantile([abs(turns), np.angle(turns, True) / 80], [0, 1], axis=1), [[0.75, -0.25], [1.25, 0.25]], atol=0.01
    )
    centres, zooms = seen(partial_visibility=1)
    middles, sides = 50 + 50j - centres / zooms, 100 / abs(zooms)
    assert 50 < sides.min() < 52 and 90 < sides.max() < 100
    assert (np.maximum(abs(middles.real - 50), abs(middles.imag - 50)) + sides / 2).max() < 50.01


@pytest.fixture
def props(tmp_path):
    """A white picture, a half-transparent red cut-out with a clear green rim, and a blue photo."""
    cutout = np.full((300, 300, 4), (0, 255, 0, 0), np.uint8)
    cutout[50:-50, 50:-50] = 255, 0, 0, 128
    poses.save(tmp_path / "objects/a.png", cutout)
    poses.save(tmp_path / "photos/a.png", np.full((20, 50, 3), (0, 0, 255), np.uint8))
    return poses.save(tmp_path / "white.png", np.full((32, 32, 3), 255, np.uint8))


def test_erasing_and_pasting(props):
    erased = (pixels_of(whole(props, 300), Augment.only(occlude=0.7)) < 255).all(axis=3)
    areas = erased.sum(axis=(1, 2))
    assert abs((areas > 0).mean() - 0.35) < 0.08 and 0.2 < areas.max() / 32**2 < 0.29
    assert np.array_equal(areas, erased.any(axis=1).sum(axis=1) * erased.any(axis=2).sum(axis=1))
    pasted = pixels_of(whole(props, 300), Augment.only(occlude=0.7, erase=False, occluders=props.parent / "objects"))
    touched = (pasted < 255).any(axis=(1, 2, 3))
    assert abs(touched.mean() - 0.35) < 0.08 and not (touched & (areas > 0)).any()
    assert pasted[..., 0].min() >= 253 and np.array_equal(pasted[..., 1], pasted[..., 2])
    assert np.bincount(pasted[..., 1].ravel())[:250].argmax() == 127


def test_erasing_and_pasting_reach_all_of_a_rectangle(props):
    examples = whole(props, 300, 8)
    for side in ((48, 16), (16, 48)):
        erased = (pixels_of(examples, Augment.only(occlude=1), side) != pixels_of(examples, None, side)).any(axis=3)
        assert erased.any(axis=(0, 1)).all() and erased.any(axis=(0, 2)).all()
        assert 0.2 < erased.mean(axis=(1, 2)).max() < 0.3
        pasting = Augment.only(occlude=1, erase=False, occluders=props.parent / "objects")
        pasted = (pixels_of(examples, pasting, side) != pixels_of(examples, None, side)).any(axis=3).mean(axis=0)
        halves = [half.mean() for axis in (0, 1) for half in np.split(pasted, 2, axis)]
        assert 0 < max(halves) < 1.3 * min(halves)


@pytest.mark.parametrize("side", [(32, 20), (20, 32)])
@pytest.mark.parametrize(
    "options", [{}, {"data_format": "channels_first"}, {"antialias": 2, "interpolation": "nearest"}]
)
def test_a_rectangular_crop_of_its_own_size_is_that_part_of_the_image(tmp_path, side, options):
    path, (height, width) = poses.save(tmp_path / "a.jpg", np.tile(NOISE, (4, 4, 1))), side
    examples = pose.Examples([path], [[50, 70, width, height]], ["a"], coords2d=[[[0, 0]]])
    (crop,) = pixels_of(examples, None, side, **options)
    crop = np.moveaxis(crop, 0, 2) if "data_format" in options else crop
    assert np.array_equal(crop, np.asarray(Image.open(path))[70 : 70 + height, 50 : 50 + width])


@pytest.mark.parametrize("side", [(64, 8), (8, 64)])
def test_a_background_covers_a_rectangle(props, side):
    augment = Augment.only(background=1, backgrounds=props.parent / "photos")
    crops = pixels_of(whole(props, 20, masks=[np.zeros((32, 32), bool)] * 20), augment, side)
    assert crops.shape == (20, *side, 3) and (crops == (0, 0, 255)).all()


@pytest.mark.parametrize("side", [(256, 192, 3), (), (256, 1), (256, 5000), "256x192", (256.5, 192)])
def test_a_wrong_side_is_refused(side):
    with pytest.raises(ValueError, match="side=.* is (not allowed|too large)"):
        pose.Loader(poses.numbered(1), Schedule(1), side=side, images=False)


def test_backgrounds_go_behind_every_kind_of_mask(props):
    inside = np.zeros((32, 32), bool)
    inside[8:20, 4:7] = True
    runs = {"size": [32, 32], "counts": [136, 12, 20, 12, 20, 12, 812]}
    # The same runs as pycocotools packs them.
    packed = {"size": [32, 32], "counts": "X4<d0000hh0"}
    files = [poses.save(props.parent / f"m{top}.png", (inside * top).astype(np.uint8)) for top in (1, 255)]
    masks = [inside, runs, packed, [[4, 8, 6, 8, 6, 19, 4, 19]], *files, None]
    corners = [[4, 8], [6, 8], [6, 19], [4, 19]]
    labels = poses.save(props.parent / "labels.png", (inside * (np.arange(32) - 3)).astype(np.uint8))
    masks[:0] = [corners, [corners], [np.array(corners)], masks[3][0], inside[..., None], labels]
    augment = Augment.only(background=1, backgrounds=props.parent / "photos")
    crops = pixels_of(whole(props, 14, masks=[*masks, [[]]]), augment)
    assert (crops[:12] == np.where(inside[..., None], 255, [0, 0, 255])).all() and (crops[12:] == 255).all()
    turned = pixels_of(
        whole(props, 8, masks=[inside] * 8), dataclasses.replace(augment, roll=90, flip=0.5), interpolation="nearest"
    )
    assert all(30 <= (crop == 255).all(axis=2).sum() <= 42 for crop in turned)
    with pytest.raises(ValueError, match="no example has a mask"):
        pixels_of(whole(props), augment)


def test_turning_one_kind_off_leaves_the_others_alone(dotted, props):
    full, examples = Augment(occluders=props.parent / "objects", partial_visibility=0.5), person(dotted, 24)
    everything = batch_of(examples, full)
    for off in ({"color": False}, {"occlude": 0}, {"occluders": None}):
        without = batch_of(examples, dataclasses.replace(full, **off))
        assert (
            np.array_equal(without["coords2d_true"], everything["coords2d_true"])
            and (without["x"] != everything["x"]).any()
        )
    unzoomed = batch_of(examples, dataclasses.replace(full, zoom=(1, 1)))
    assert np.array_equal(unzoomed["rot_to_world"], everything["rot_to_world"])
    unrolled = batch_of(examples, dataclasses.replace(full, roll=0, flip=0))
    assert np.array_equal(unrolled["inv_intrinsics"], everything["inv_intrinsics"])
    erased = [pixels_of(whole(props, 24), Augment.only(occlude=1, color=color)) for color in (False, True)]
    noise = (erased[0] < 255).all(axis=3)
    assert noise.any() and np.array_equal(erased[0][noise], erased[1][noise])
