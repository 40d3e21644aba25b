"""Skeletons on original images, and on sheets of crops."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tfpipe import DataError, DataWarning, Schedule, pose

from support import poses

JOINTS, POINTS = pose.JointSet(["lwri", "head", "rwri"], [(0, 1), (1, 2)]), np.array([[10.0, 20], [30, 20], [30, 40]])
GREY, BLUE, WHITE, ORANGE, BLACK = [99] * 3, [40, 160, 255], [255] * 3, [255, 130, 20], [0] * 3
IMAGE = np.full((50, 70, 3), 99, np.uint8)


def drawn(*arguments, **options):
    return np.asarray(Image.open(io.BytesIO(pose.draw_poses(*arguments, **options).content)))


def test_joints_bones_and_crosses_are_where_their_pixels_say():
    picture = drawn(IMAGE, POINTS, JOINTS, true=[[60, 10]])
    places = {(10, 20): BLUE, (20, 20): BLUE, (30, 20): WHITE, (30, 30): ORANGE, (20, 30): GREY, (60, 10): BLACK}
    assert picture.shape == IMAGE.shape and {(x, y): picture[y, x].tolist() for x, y in places} == places
    assert (IMAGE == 99).all()


def test_unknown_joints_are_left_out():
    unsure, unknown = np.c_[POINTS, [0, 0.5, 2]], np.where([[True], [False], [False]], np.nan, POINTS)
    picture = drawn(IMAGE, unsure, JOINTS)
    assert (picture[:, :25] == 99).all() and picture[30, 30].tolist() == ORANGE
    assert np.array_equal(drawn(IMAGE, [unknown, unknown * np.nan], JOINTS), picture)
    assert np.array_equal(drawn(IMAGE, np.zeros((0, 3, 2)), JOINTS), IMAGE)


def test_every_form_of_an_image_gives_one_picture(tmp_path):
    path, expected = poses.save(tmp_path / "a.png", IMAGE), drawn(IMAGE, POINTS)
    for image in (path, str(path), bytes(path), tf.constant(bytes(path)), IMAGE.transpose(2, 0, 1) / 255):
        assert np.array_equal(drawn(image, tf.constant(POINTS)), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((IMAGE, np.c_[POINTS, [3000] * 3]), "pixels of 3D joints"),
        ((IMAGE, POINTS.ravel()), r"these are \[6\]"),
        ((IMAGE, POINTS, pose.COCO), "3 joints, and joints= names 17"),
        ((IMAGE / 1.0, POINTS), "from 0 to 1"),
        ((IMAGE[None], POINTS), r"\[1, 50, 70, 3\]"),
        (("gone.jpg", POINTS), "gone.jpg: the image cannot be read"),
    ],
)
def test_what_cannot_be_drawn_is_refused(arguments, message):
    with pytest.raises((ValueError, DataError), match=message):
        pose.draw_poses(*arguments)


@pytest.mark.parametrize("images", [True, False])
def test_a_sheet_keeps_a_rectangles_shape(tmp_path, images):
    """Crops of 50 by 70 are shown three times as large, with a border of 4."""
    examples = pose.Examples([poses.save(tmp_path / "a.png", IMAGE)], [[0, 0, 70, 50]], JOINTS, coords2d=[POINTS])
    batch = pose.Loader(examples, Schedule(1), side=(50, 70), images=images).batch(0)
    pose.save_sheet(batch, tmp_path / "sheet.png", joints2d=JOINTS, side=(50, 70))
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert sheet.shape == (158, 218, 3) and sheet[4 + 3 * 40 + 1, 4 + 3 * 30 + 1].tolist() == ORANGE


@pytest.mark.parametrize("options", [{"exif_orientation": "apply"}, {"image_size": (70, 50)}])
def test_a_photo_is_turned_as_the_loader_turns_it(tmp_path, options):
    stored, tags = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8), Image.Exif()
    tags[0x0112] = 6
    path = poses.save(tmp_path / "a.png", stored, exif=tags)
    assert np.array_equal(drawn(path, POINTS, **options), drawn(np.rot90(stored, -1), POINTS))
    with pytest.warns(DataWarning, match="EXIF orientation 6.*image_size=examples.image_sizes"):
        assert drawn(path, POINTS).shape == stored.shape
