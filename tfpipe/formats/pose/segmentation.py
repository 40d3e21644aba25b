"""A person's foreground mask: an image's path, COCO polygons or a COCO run-length code."""

import json
import os
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tfpipe.errors import DataError
from tfpipe.formats.pose import exif, images

_OPAQUE = np.uint32(0xFF000000)


def decode(text: bytes, shape: tuple[int, ...], image_path: str, policy: exif.Policy = exif.AS_STORED) -> np.ndarray:
    """Takes a mask as JSON, and returns a picture of `shape` that is opaque on the person.

    A mask's file is turned by its own EXIF orientation, where `policy` says so for an annotated size of `shape`.
    """
    try:
        mask = json.loads(text)
        if not isinstance(mask, str):
            inside = _runs(mask, shape) if isinstance(mask, dict) else _polygons(mask, shape)
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise DataError(f"{image_path}: its mask is no COCO polygon list or run-length code ({error}).") from None
    if isinstance(mask, str):
        # An annotation may name anything, and reading a pipe or a device may never end.
        if not os.path.isfile(mask):
            raise DataError(f"{image_path}: its mask {mask[:200]!r} is no file.")
        inside = _picture(mask, policy, shape)
    if inside.shape != shape:
        raise DataError(f"{image_path}: it has {shape} pixels and its mask {inside.shape}. They must agree.")
    return np.ascontiguousarray(inside * _OPAQUE)


def _picture(path: str, policy: exif.Policy, shape: tuple[int, ...]) -> np.ndarray:
    """Either the alpha channel is the mask, or whatever is not black is the person: 1 as much as 255."""
    channels = images.read(path, policy, shape)[..., None].view(np.uint8)
    if (channels[..., 3] < 255).any():
        return channels[..., 3] > 127
    levels = channels[..., :3].max(axis=2)
    # A JPEG is not quite black around the person.
    return levels > (levels.max() // 2 if images.is_jpeg(path) else 0)


def _polygons(polygons: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    picture = Image.new("1", (shape[1], shape[0]))
    for polygon in polygons:
        ImageDraw.Draw(picture).polygon([float(value) for value in polygon], fill=1)
    return np.asarray(picture) != 0


def _runs(code: dict[str, Any], shape: tuple[int, ...]) -> np.ndarray:
    """Runs alternate between background and person, down each column in turn."""
    counts = _unpack(code["counts"]) if isinstance(code["counts"], str) else code["counts"]
    if tuple(code["size"]) != shape or sum(counts) != shape[0] * shape[1] or min(counts) < 0:
        raise ValueError(f"its runs do not fill the image's {shape} pixels")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(shape[::-1]).T


def _unpack(text: str) -> list[int]:
    """A character holds five bits, and whether more follow. From the fourth on, a count adds to the last but one."""
    counts: list[int] = []
    value = bits = 0
    for character in text:
        code = ord(character) - 48
        value, bits = value | (code & 31) << bits, bits + 5
        if bits > 65:
            raise ValueError("a run has more than 64 bits")
        if not code & 32:
            value -= (code & 16) << (bits - 4)
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = bits = 0
    return counts
