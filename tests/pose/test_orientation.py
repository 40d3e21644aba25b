"""EXIF's orientation. The expected pixels are those of Pillow's `exif_transpose`."""

import io
import struct
import warnings
import zlib

import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import Image, ImageOps

from tfpipe import DataWarning, Schedule, pose
from tfpipe.formats.pose import exif, images
from tfpipe.pose import Augment

from support import poses

STORED, TURNED = (131, 203), (203, 131)
_SMALL = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
PHOTO = np.asarray(Image.fromarray(_SMALL).resize(STORED[::-1]))


def tags(orientation):
    made = Image.Exif()
    made[271], made[274] = "A maker", orientation
    return made


def photo(path, orientation, pixels=PHOTO, **options):
    return poses.save(path, pixels, exif=tags(orientation), **options)


def plain_copy(path, upright=True):
    """Returns a PNG without tags."""
    with Image.open(path) as image:
        pixels = np.asarray(ImageOps.exif_transpose(image) if upright else image)
    return poses.save(path.parent.parent / f"{path.parent.name} {upright}" / f"{path.stem}.png", pixels)


def people(paths, box=(30, 40, 50, 60), **more):
    return pose.Examples(paths, [box] * len(paths), ["a"], coords2d=np.ones((len(paths), 1, 2)), **more)


def crops(examples, augment=None, side=32, **options):
    return pose.Loader(examples, Schedule(len(examples)), augment=augment, side=side, dtype="uint8", **options).batch(
        0
    )["x_2d"]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("suffix", "saving"),
    [("jpg", {}), ("jpg", {"subsampling": 1}), ("jpg", {"progressive": True}), ("png", {}), ("webp", {})],
)
def test_crops_are_those_of_the_upright_picture_to_the_bit(tmp_path, orientation, suffix, saving):
    path = photo(tmp_path / f"in/a.{suffix}", orientation, **saving)
    copy, augment = plain_copy(path), Augment.only(shift=1, roll=180, flip=0.5, zoom=(0.5, 2))
    assert images.header(path) == (STORED, orientation)
    assert np.array_equal(images.read(path, exif.Policy("apply")), images.read(copy))
    for options in ({}, {"interpolation": "nearest"}):
        found = crops(people([path] * 8), augment, (32, 24), exif_orientation="apply", **options)
        assert np.array_equal(found, crops(people([copy] * 8), augment, (32, 24), **options))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_reduced_decoding_keeps_a_turned_picture_in_place(tmp_path, orientation):
    """Neither side is a multiple of 4, so the reduced pixels of a mirrored picture start outside it."""
    ramps = np.dstack([*np.indices(STORED), np.zeros(STORED)]).astype(np.uint8)
    path = photo(tmp_path / "in/a.jpg", orientation, ramps, quality=100, subsampling=0)
    box = 20, 30, 72, 72
    found = crops(people([path], box), side=16, exif_orientation="apply", reduced_decode=True).astype(int)
    errors = found - crops(people([plain_copy(path)], box), side=16)
    assert errors.any() and np.abs(errors.mean(axis=(0, 1, 2))).max() < 0.3


@pytest.mark.parametrize("orientation", range(5, 9))
def test_the_annotated_size_decides_for_each_image(tmp_path, orientation):
    path = photo(tmp_path / "in/a.jpg", orientation)
    assert np.array_equal(crops(people([path], image_sizes=TURNED)), crops(people([plain_copy(path)])))
    with pytest.warns(DataWarning, match="It is used as stored"):
        found = crops(people([path] * 2, image_sizes=[TURNED, STORED]))
    assert np.array_equal(found, crops(people([plain_copy(path), plain_copy(path, upright=False)])))


@pytest.mark.parametrize(
    ("orientation", "width", "annotated"),
    [(2, 203, STORED), (3, 203, STORED), (4, 203, STORED), (6, 131, (131, 131)), (6, 203, None), (8, 203, (406, 262))],
)
def test_an_image_in_doubt_stays_as_stored(tmp_path, orientation, width, annotated):
    path = photo(tmp_path / "in/a.jpg", orientation, PHOTO[:, :width])
    examples, stored = people([path], image_sizes=annotated), crops(people([plain_copy(path, upright=False)]))
    with pytest.warns(DataWarning, match=f"a.jpg has the EXIF orientation {orientation}.*exif_orientation='apply'"):
        assert np.array_equal(crops(examples), stored)
    assert np.array_equal(crops(examples, exif_orientation="ignore"), stored)


@pytest.mark.parametrize(("option", "annotated"), [("apply", STORED), ("ignore", TURNED)])
def test_the_option_wins_over_the_annotated_size_with_a_warning(tmp_path, option, annotated):
    path = photo(tmp_path / "in/a.jpg", 6)
    with pytest.warns(DataWarning, match=rf"a.jpg .*annotated as \({annotated[0]}, {annotated[1]}\)"):
        found = crops(people([path], image_sizes=annotated), exif_orientation=option)
    assert np.array_equal(found, crops(people([plain_copy(path, upright=option == "apply")])))


def test_the_warning_comes_when_the_loader_is_made(tmp_path):
    with pytest.warns(DataWarning, match="a.jpg has the EXIF orientation 3"):
        pose.Loader(people([photo(tmp_path / "a.jpg", 3)] * 100), Schedule(4))


@pytest.mark.parametrize("route", ["threads", "dataset", "torch"])
def test_images_that_the_first_look_misses_get_one_warning(tmp_path, route):
    if route == "torch":
        pytest.importorskip("torch")
    paths = [photo(tmp_path / "upright.jpg", 1)] * 90
    paths[1:4] = [photo(tmp_path / "turned.jpg", 3)] * 3
    loader = pose.Loader(people(paths), Schedule(2, epochs=2), side=8, dtype="uint8")
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        assert sum(1 for _ in (loader if route == "threads" else getattr(loader, route)())) == 90
    (message,) = (str(each.message) for each in caught if each.category is DataWarning)
    assert message.startswith(str(tmp_path / "turned.jpg"))


@pytest.mark.parametrize(("orientation", "option"), [(6, None), (3, "apply"), (7, "apply")])
def test_masks_belong_to_the_picture_as_annotated(tmp_path, orientation, option):
    path = photo(tmp_path / "in/a.jpg", orientation)
    tagged = photo(tmp_path / "in/mask.png", orientation, (PHOTO[..., 0] > 128).astype(np.uint8))
    inside, polygon = np.asarray(Image.open(plain_copy(tagged))) > 0, [[35, 45, 70, 50, 50, 90]]
    poses.save(tmp_path / "photos/a.png", np.zeros((9, 9, 3), np.uint8))
    augment = Augment.only(background=1, backgrounds=tmp_path / "photos")
    examples = people([path] * 4, masks=[tagged, plain_copy(tagged), inside, polygon], image_sizes=inside.shape)
    expected = crops(people([plain_copy(path)] * 4, masks=[inside] * 3 + [polygon]), augment)
    assert np.array_equal(crops(examples, augment, exif_orientation=option), expected)


@pytest.mark.parametrize("option", [None, "apply", "ignore"])
def test_backgrounds_and_cutouts_are_turned_on_request(tmp_path, option):
    scenery = photo(tmp_path / "scenery/a.jpg", 6)
    examples = people([poses.save(tmp_path / "a.png", PHOTO)] * 8, masks=[[[35, 45, 70, 50, 50, 90]]] * 8)

    def with_props(folder, **options):
        return crops(examples, Augment.only(background=1, backgrounds=folder, occlude=1, occluders=folder), **options)

    expected = with_props(plain_copy(scenery, upright=option == "apply").parent)
    assert np.array_equal(with_props(scenery.parent, exif_orientation=option), expected)


def test_another_option_is_refused():
    with pytest.raises(ValueError, match="exif_orientation=True is not allowed: use one of None, 'apply', 'ignore'"):
        pose.Loader(poses.numbered(1), Schedule(1), images=False, exif_orientation=True)


def tiff(order, kind, value):
    field = struct.pack(order + {3: "H2x", 4: "I"}[kind], value)
    return {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HIHHHI", 42, 8, 1, 274, kind, 1) + field + bytes(4)


def segment(marker, content):
    return struct.pack(">BBH", 255, marker, len(content) + 2) + content


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize(
    ("before", "block", "expected"),
    [
        (b"", tiff("<", 3, 6), 6),
        (b"", tiff(">", 4, 8), 8),
        (segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0<x/>"), tiff(">", 3, 3), 3),
        (segment(0xFE, b"A comment") + b"\xff\xff", tiff("<", 3, 5), 5),
        (segment(0xFE, b"A comment") + b"\0\0stray", tiff("<", 3, 7), 7),
        (b"", tiff("<", 3, 0), 1),
        (b"", tiff("<", 3, 9), 1),
        (b"", tiff("<", 3, 6)[:15], 1),
    ],
    ids=["little-endian", "long", "after XMP", "fill bytes", "stray bytes", "0", "9", "cut short"],
)
def test_tags_as_cameras_and_editors_write_them(tmp_path, before, block, expected):
    path = poses.save(tmp_path / "a.jpg", PHOTO)
    stored = np.asarray(Image.open(path))
    path.write_bytes(b"\xff\xd8" + before + segment(0xE1, b"Exif\0\0" + block) + path.read_bytes()[2:])
    twin = plain_copy(photo(tmp_path / "in/a.png", expected, stored))
    assert np.array_equal(crops(people([path]), exif_orientation="apply"), crops(people([twin])))


def test_a_png_may_have_its_tags_after_its_pixels(tmp_path):
    path, chunk = poses.save(tmp_path / "in/a.png", PHOTO), b"eXIf" + tiff(">", 3, 6)
    data = path.read_bytes()
    path.write_bytes(
        data[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[-12:]
    )
    assert images.header(path).upright == TURNED
    assert np.array_equal(crops(people([path], image_sizes=TURNED)), crops(people([plain_copy(path)])))


@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.integers(0, 2**32))
def test_damaged_tags_give_some_orientation(kind, seed):
    Image.fromarray(PHOTO[:4, :4]).save(file := io.BytesIO(), kind, exif=tags(6))
    rng, data = np.random.default_rng(seed), np.frombuffer(file.getvalue(), np.uint8).copy()
    data[rng.integers(0, min(len(data), 150), 4)] = rng.integers(0, 256, 4)
    assert exif.orientation(io.BytesIO(data[: rng.integers(1, 2 * len(data))].tobytes())) in range(1, 9)
