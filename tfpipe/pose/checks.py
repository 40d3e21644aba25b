"""Finds what is wrong with examples before training does: cameras, units and absent files."""

import os
import warnings
from typing import TYPE_CHECKING

import numpy as np
from tqdm.auto import tqdm

from tfpipe.errors import DataWarning

if TYPE_CHECKING:
    from tfpipe.pose.examples import Examples

# Calibration is good to a few pixels. A wrong unit or convention moves joints by most of the box.
_PIXELS, _SHARE_OF_BOX, _SHARE_OF_EXAMPLES = 5, 0.05, 0.01


def body_size(examples: "Examples") -> float:
    """Returns the median of the 3D joints' largest extent, over a sample of the examples."""
    sample = examples.coords3d[:: len(examples) // 1000 + 1]
    extents = (np.fmax.reduce(sample, axis=1) - np.fmin.reduce(sample, axis=1)).max(axis=1)
    return float(np.median(extents[extents > 0])) if (extents > 0).any() else np.nan


def check_3d(examples: "Examples") -> None:
    if examples.coords2d is not None:
        errors = reprojection_errors(examples, examples.coords2d)
        wrong = errors > np.maximum(_PIXELS, _SHARE_OF_BOX * examples.boxes[:, 2:].max(axis=1))
        if wrong.any():
            example = int(wrong.argmax())
            by = f"{errors[example]:,.0f} pixels from" if np.isfinite(errors[example]) else "behind the camera, unlike"
            which = (
                f"In {wrong.sum():,} of {len(examples):,} examples the reprojection fails: the 3D joints of "
                f"{examples.describe(example)} are {by} the 2D ones."
            )
            if wrong.mean() > _SHARE_OF_EXAMPLES:
                raise ValueError(
                    f"{which} Check the units (millimetres), and that the camera is X_camera = R (X - position)."
                )
            warnings.warn(which, DataWarning, stacklevel=3)
    if (size := body_size(examples)) < 10:
        warnings.warn(f"The 3D joints span about {size:.2g}. They must be in millimetres.", DataWarning, stacklevel=3)


def reprojection_errors(examples: "Examples", pixels: np.ndarray) -> np.ndarray:
    """Returns `[N]`: the mean distance of the projected joints from `[N, J, 2]`, and inf if any is behind."""
    errors = np.zeros(len(examples))
    for ids in examples.chunks():
        known = np.isfinite(examples.coords3d[ids]).all(axis=2) & np.isfinite(pixels[ids]).all(axis=2)
        distances = np.nan_to_num(np.linalg.norm(examples.pixels(ids) - pixels[ids], axis=2), nan=np.inf, posinf=np.inf)
        errors[ids] = np.where(known, distances, 0).sum(axis=1) / np.maximum(known.sum(axis=1), 1)
    return errors


def absent_images(examples: "Examples") -> np.ndarray:
    """Returns bool `[N]`. One listing a folder is far quicker than a call a file."""
    absent = np.zeros(len(examples), np.bool_)
    listed: dict[bytes, set[bytes]] = {}
    for ids in tqdm(list(examples.chunks()), "Looking for the images", leave=False, delay=1):
        places = [
            (folder + slash, name) for folder, slash, name in (path.rpartition(b"/") for path in examples.paths(ids))
        ]
        # Only the present chunk's listings are kept.
        listed = {folder: listed.get(folder) or _files(folder or b".") for folder in {folder for folder, _ in places}}
        absent[ids] = [name not in listed[folder] and not os.path.isfile(folder + name) for folder, name in places]
    return absent


def _files(folder: bytes) -> set[bytes]:
    try:
        with os.scandir(folder) as entries:
            return {entry.name for entry in entries if entry.is_file()}
    except OSError:
        return set()
