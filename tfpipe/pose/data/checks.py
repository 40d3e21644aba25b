"""Finds what is wrong with examples before training does: cameras, units, detections and image sizes."""

import os
import warnings
from collections.abc import Callable

import numpy as np

from tfpipe._threads import ordered_map
from tfpipe.errors import DataWarning
from tfpipe.formats.pose import annotations, images
from tfpipe.kernels.pose import cameras
from tfpipe.pose.camera import Camera

# Calibration is good to a few pixels. A wrong unit or convention moves joints by most of the box.
_PIXELS, _SHARE_OF_BOX, _SHARE_OF_EXAMPLES = 5, 0.05, 0.01
# A detector errs by more, and swaps people. Its typical point is still nearer than this share of the box.
_DETECTED_SHARE_OF_BOX = 0.25
# Projections that were rounded to whole pixels are 0.38 off on average.
_ROUNDING_PIXELS = 0.5
_CHUNK = 1 << 14


def body_size(coords3d: np.ndarray) -> float:
    """Returns the median of the joints' largest extent, over a sample of the examples."""
    sample = coords3d[:: len(coords3d) // 1000 + 1]
    extents = (np.fmax.reduce(sample, axis=1) - np.fmin.reduce(sample, axis=1)).max(axis=1)
    return float(np.median(extents[extents > 0])) if (extents > 0).any() else np.nan


def check_units(coords3d: np.ndarray) -> None:
    if (size := body_size(coords3d)) < 10:
        warnings.warn(f"The 3D joints span about {size:.2g}. They must be in millimetres.", DataWarning, stacklevel=3)


def differ_from_projections(errors: np.ndarray) -> bool:
    """Takes the result of `reprojection_errors`."""
    return bool((errors > _ROUNDING_PIXELS).any())


def check_detections(detections: np.ndarray, expected: np.ndarray, boxes: np.ndarray) -> None:
    """Takes `[N, K, 2]` twice. `expected` has the labels' projections, and NaN for joints without a label."""
    distances = np.linalg.norm(detections - expected, axis=2)
    if np.isnan(distances).all():
        # Without a joint in common, only the boxes say where the points belong.
        distances = _outside(detections, boxes)
    shares = (distances / boxes[:, 2:].max(axis=1, keepdims=True))[np.isfinite(distances)]
    if len(shares) and (typical := np.median(shares)) > _DETECTED_SHARE_OF_BOX:
        raise ValueError(
            f"The detections typically miss the labels by {typical:.0%} of the box. They must be x and y in the "
            "images' pixels, row for row with the examples, and in the order of joint_names."
        )


def check_reprojection(
    errors: np.ndarray, boxes: np.ndarray, camera_ids: np.ndarray | None, describe: Callable[[int], str]
) -> None:
    """Takes the result of `reprojection_errors`. `describe` names an example by its number.

    `camera_ids` is None if the 2D joints cannot be a detector's, and so have no excuse for missing.
    """
    wrong = errors > np.maximum(_PIXELS, _SHARE_OF_BOX * np.maximum(*boxes.T[2:]))
    if not wrong.any():
        return
    example = int(wrong.argmax())
    by = f"{errors[example]:,.0f} pixels from" if np.isfinite(errors[example]) else "behind the camera, unlike"
    which = (
        f"In {wrong.sum():,} of {len(wrong):,} examples the reprojection fails: the 3D joints of "
        f"{describe(example)} are {by} the 2D ones."
    )
    cure = "Check the units (millimetres), and that the camera is X_camera = R (X - position)."
    if camera_ids is not None:
        # A wrong camera spoils most of its examples, and a detector only some.
        wrong &= (np.bincount(camera_ids, wrong) > np.bincount(camera_ids) / 2)[camera_ids]
        cure += " If the 2D joints are a detector's, add them with with_detections instead."
    if wrong.mean() > _SHARE_OF_EXAMPLES:
        raise ValueError(f"{which} {cure}")
    warnings.warn(which, DataWarning, stacklevel=3)


def fill_boxes(pixels: np.ndarray, boxes: np.ndarray, camera_ids: np.ndarray) -> bool:
    """Whether, under every camera, nearly all joints `[N, J, 2]` lie in their boxes and span a good part of them."""
    sides = boxes[:, 2:].max(axis=1)
    inside = (_outside(pixels, boxes) < 0.15 * sides[:, None]).mean(axis=1) > 0.8
    good = inside & (np.ptp(pixels, axis=1).max(axis=1) > sides / 10)
    return all(good[camera_ids == camera].mean() > 0.8 for camera in np.unique(camera_ids))


def _outside(pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Returns `[N, J]`: how far each point is outside its box, and less than 0 inside."""
    return (np.abs(pixels - (boxes[:, :2] + boxes[:, 2:] / 2)[:, None]) - boxes[:, None, 2:] / 2).max(axis=2)


def warn_of_resized(paths_of: Callable[[np.ndarray], np.ndarray], sizes: np.ndarray) -> None:
    """Compares a sample of the images, as stored and as shown, with their annotated heights and widths `[N, 2]`."""
    ids = np.arange(0, len(sizes), len(sizes) // 20 + 1)
    for path, size in zip(paths_of(ids), map(tuple, sizes[ids].tolist()), strict=True):
        if all(size) and (found := images.header(path)) and size not in (found.stored, found.upright):
            message = f"{os.fsdecode(path)} has {found.stored[::-1]} pixels, and its annotations are for {size[::-1]}."
            warnings.warn(f"{message} Was it resized?", DataWarning, stacklevel=3)
            return


def warn_of_swapped(sizes: np.ndarray, camera_ids: np.ndarray, table: Camera) -> None:
    """Compares a sample of the heights and widths `[N, 2]` with their cameras' principal points."""
    sample = slice(None, None, len(sizes) // 200 + 1)
    for size, centre in zip(sizes[sample].tolist(), table.intrinsics[camera_ids[sample], :2, 2].tolist(), strict=True):
        if (fitting := annotations.size_around(centre, [size, size[::-1]])) not in (tuple(size), (0, 0)):
            warnings.warn(
                f"An image's size is given as {tuple(size)}, but its camera's principal point is in the middle of "
                f"{fitting}. Image sizes are (height, width).",
                DataWarning,
                stacklevel=3,
            )
            return


def warn_of_placeholders(count: int, stacklevel: int) -> None:
    if count:
        warnings.warn(f"{annotations.PLACEHOLDERS}: {count:,}.", DataWarning, stacklevel=stacklevel + 1)


def reprojection_errors(coords3d: np.ndarray, pixels: np.ndarray, camera_ids: np.ndarray, table: Camera) -> np.ndarray:
    """Returns `[N]`: the mean distance of the projected joints from `[N, J, 2]`, and inf if any is behind."""

    def errors(start: int) -> np.ndarray:
        given = (array[start : start + _CHUNK] for array in (coords3d, pixels, camera_ids))
        return cameras.reprojection_errors(*given, table.intrinsics, table.rotation, table.position, table.distortion)

    return np.concatenate([np.empty(0), *ordered_map(errors, range(0, len(coords3d), _CHUNK))])
