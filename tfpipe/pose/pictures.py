"""Draws skeletons, on a batch's crops or on an original image."""

import math
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from tfpipe import _files, _options
from tfpipe.core import pictures
from tfpipe.core.fields import to_numpy
from tfpipe.errors import DataWarning
from tfpipe.formats.pose import exif, images
from tfpipe.motion.sides import split_side
from tfpipe.pose.joints import JointSet, as_joint_set
from tfpipe.pose.predictions import check_confidences

_LEFT, _RIGHT, _MIDDLE, _PAPER = (40, 160, 255), (255, 130, 20), (255, 255, 255), (45, 48, 55)
_GAP, _LEAST_SIDE = 4, 192
# A bone is a pixel wide for each so many pixels of the body's size.
_BODY_PER_PIXEL = 90
# Pillow takes very long over a line to a point that is much further out.
_FAR = 1e5
_STREAMS = {
    "3D": ("x", "coords2d_true", "joint_validity_mask"),
    "2D": ("x_2d", "coords2d_true2d", "joint_validity_mask2d"),
}


def save_sheet(
    batch: Mapping[str, Any],
    path: str | os.PathLike[str],
    joints3d: JointSet | None = None,
    joints2d: JointSet | None = None,
    *,
    side: int | tuple[int, int] = 256,
) -> int:
    """Writes a PNG of an RGB batch from `load`, 3D crops first, and returns their number.

    Left joints are blue and right ones orange. Unknown joints are left out.

    Args:
        joints3d, joints2d: from `joint_set`, for the bones and colours.
        side: the crops' side or `(height, width)`, for a batch without images.
    """
    tiles, (height, width) = [], np.broadcast_to(side, 2).tolist()
    for (label, (image, coords, mask)), joints in zip(_STREAMS.items(), (joints3d, joints2d), strict=True):
        for row in range(len(batch[coords]) if coords in batch else 0):
            tile = _image(batch[image][row]) if image in batch else Image.new("RGB", (width, height), (90, 94, 102))
            pixels = np.where(to_numpy(batch[mask][row])[:, None], to_numpy(batch[coords][row]), np.nan)
            tiles.append(_tile(tile, pixels, joints, label))
    if not tiles:
        raise ValueError("The batch has no joints to draw: it must be a dict from pose.load, without as_supervised.")
    sheet = pictures.grid(tiles, math.ceil(math.sqrt(len(tiles))), (_GAP, _GAP), _PAPER)
    pictures.write(pictures.png(ImageOps.expand(sheet, _GAP, _PAPER)), path)
    return len(tiles)


def draw_poses(
    image: Any,
    poses: Any,
    joints: Any = None,
    *,
    true: Any = None,
    exif_orientation: str | None = None,
    image_size: tuple[int, int] | None = None,
) -> pictures.Picture:
    """Returns a PNG of an image with skeletons on it. A notebook shows it, and `.save(path)` writes it.

    Left joints are blue and right ones orange.

    Args:
        image: a path, as in a batch's `image_path`; or RGB `[H, W, 3]`, as uint8 or from 0 to 1.
        poses: `[J, 2]`, or `[P, J, 2]` for P people, in that image's pixels, as `uncrop` gives them. A joint is left
            out if it is NaN, or if it has a third column, for its confidence, that is not above 0.
        joints: their `JointSet` or names, for the bones and colours.
        true: other points in the same form, such as the annotations, to mark with crosses.
        exif_orientation, image_size: for a path, the loader's option and the example's entry in `image_sizes`. With
            both, a photo is turned as the loader turned it.
    """
    joints, people = None if joints is None else as_joint_set(joints), _people("poses", poses)
    if joints and people.shape[1] != len(joints):
        raise ValueError(f"The poses have {people.shape[1]} joints, and joints= names {len(joints)}.")
    picture = _image(_opened(image, exif_orientation, image_size))
    pen = ImageDraw.Draw(picture)
    for person in people:
        _draw_skeleton(pen, person, joints, _line_width(person, picture))
    for person in () if true is None else _people("true", true):
        width = _line_width(person, picture)
        for x, y in _points(person).values():
            for dx, dy in ((2 * width, 2 * width), (2 * width, -2 * width)):
                pen.line([x - dx, y - dy, x + dx, y + dy], "black", -(-width // 2))
    return pictures.png(picture)


def _opened(image: Any, exif_orientation: str | None, size: tuple[int, int] | None) -> Any:
    # A path in a batch of TensorFlow's is a tensor.
    if not isinstance(image, os.PathLike | str | bytes) and (image := to_numpy(image)).ndim:
        return image
    path = _files.expand_home(os.fsdecode(image.item() if isinstance(image, np.ndarray) else image), "image")
    _options.choice("exif_orientation", exif_orientation, exif.OPTIONS)
    if exif_orientation is None and size is None:
        exif_orientation = "ignore"
        if (header := images.header(path)) and header.orientation != 1:
            message = (
                f"{path} has the EXIF orientation {header.orientation}, and is drawn as stored. A loader turns it if "
                "its annotated size says so: give draw_poses that too, as in image_size=examples.image_sizes[index]. "
                "Or give it exif_orientation='apply' for the upright picture, or 'ignore' for this one."
            )
            warnings.warn(message, DataWarning, stacklevel=3)
    pixels = images.read(path, exif.Policy(exif_orientation), exif.UNKNOWN_SIZE if size is None else size)
    return pixels[..., None].view(np.uint8)[..., :3]


def _image(values: Any) -> Image.Image:
    array = to_numpy(values)
    if array.ndim != 3 or 3 not in array.shape[::2] or (array.dtype != np.uint8 and array.max() > 1):
        raise ValueError(
            f"An image must be RGB [H, W, 3], uint8 or from 0 to 1, not {array.dtype} {list(array.shape)}."
        )
    array = array if array.shape[2] == 3 else array.transpose(1, 2, 0)
    return Image.fromarray(array if array.dtype == np.uint8 else np.rint(array.clip(0) * 255).astype(np.uint8))


def _people(name: str, given: Any) -> np.ndarray:
    """Returns `[P, J, 2]`, with NaN for what is not drawn."""
    points = to_numpy(given).astype(np.float64)
    if points.ndim not in (2, 3) or points.shape[-1] not in (2, 3):
        raise ValueError(
            f"{name} must be pixels [J, 2] or [P, J, 2], with or without a column of confidences, and these are "
            f"{list(points.shape)}."
        )
    check_confidences(name, points)
    points = points if points.ndim == 3 else points[None]
    shown = np.isfinite(points).all(axis=2, keepdims=True) & (points[..., 2:] > 0).all(axis=2, keepdims=True)
    return np.where(shown, points[..., :2], np.nan)


def _tile(tile: Image.Image, pixels: np.ndarray, joints: JointSet | None, label: str) -> Image.Image:
    zoom = -(-_LEAST_SIDE // max(tile.size))
    tile = tile.resize((tile.width * zoom, tile.height * zoom), Image.Resampling.NEAREST)
    pen = ImageDraw.Draw(tile)
    _draw_skeleton(pen, (pixels + 0.5) * zoom - 0.5, joints, 1)
    pen.text((4, 2), label, "white", stroke_width=1, stroke_fill="black")
    return tile


def _draw_skeleton(pen: ImageDraw.ImageDraw, pixels: np.ndarray, joints: JointSet | None, width: int) -> None:
    points, radius = _points(pixels), 1.5 + width
    colours = _colours(joints) if joints else [_MIDDLE] * len(pixels)
    for a, b in joints.edges if joints else ():
        if a in points and b in points:
            sides = {colours[a], colours[b]} - {_MIDDLE}
            pen.line([*points[a], *points[b]], sides.pop() if len(sides) == 1 else _MIDDLE, width)
    for joint, (x, y) in points.items():
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], colours[joint], "black")


def _points(pixels: np.ndarray) -> dict[int, list[float]]:
    """Returns the known joints by their numbers."""
    return {joint: point for joint, point in enumerate(pixels.clip(-_FAR, _FAR).tolist()) if not np.isnan(point).any()}


def _line_width(pixels: np.ndarray, picture: Image.Image) -> int:
    size = np.nan_to_num(np.fmax.reduce(pixels) - np.fmin.reduce(pixels)).max()
    return max(round(min(size, max(picture.size)) / _BODY_PER_PIXEL), 1)


def _colours(joints: JointSet) -> list[tuple[int, int, int]]:
    # `l` sorts before `r`. So do names whose side is too unclear to split off, as they differ only in it.
    keys = [(split_side(name)[0], name) for name in joints]
    return [
        _MIDDLE if partner in (None, joint) else _LEFT if keys[joint] < keys[partner] else _RIGHT
        for joint, partner in enumerate(joints.partners())
    ]
