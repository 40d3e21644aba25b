"""What the readers do with the videos of a 3D dataset: frame steps, detections, and Human3.6M's subject 9."""

import copy
import math
import warnings

import numpy as np

from tfpipe._files import FilePath
from tfpipe.errors import DataError, DataWarning, some
from tfpipe.formats.pose.annotations import Table
from tfpipe.formats.pose.detections import video_name
from tfpipe.pose.data.examples import Examples
from tfpipe.pose.data.selections import select

_S9_CORRECTION = np.array([-200, 0, 0], np.float32)


def check_step(path: FilePath, frames: np.ndarray, step: int) -> None:
    """Warns if the file holds only every nth frame, and so lacks some of those that `step` asks for."""
    spacing = int(np.gcd.reduce(frames - frames[:1]))
    if spacing < 2 or not (step % spacing or frames[0] % spacing):
        return
    kept = np.count_nonzero(frames % step == 0)
    gives = f"one frame in {math.lcm(step, spacing)}" if kept else "none of them"
    warnings.warn(
        f"{path}: it holds one frame in {spacing}, from frame {frames.min()}, so frame_step={step} keeps {gives}: "
        f"{kept:,} examples. Results may not compare with published ones. Use a file with all frames.",
        DataWarning,
        stacklevel=4,
    )


def rows_in_order(path: FilePath, table: Table, count: int) -> np.ndarray:
    """Returns each example's row among `count` detections, which may include the file's rows that were left out."""
    examples, total = len(table["rows"]), int(table["file_rows"][0])
    if count not in (examples, total):
        raise DataError(
            f"{path}: it has {count:,} rows, and the annotation file has {total:,}. It must have one for each, before "
            "subjects and frame_step choose among them. Is it another split's, or for another frame rate?"
        )
    return np.arange(count) if count == examples else table["rows"]


def rows_by_video(path: FilePath, table: Table, found: Table) -> np.ndarray:
    """Returns each example's row among VideoPose3D's detections, or the last, which is NaN."""
    if "videos" not in table:
        raise DataError(f"{path}: it names videos as only mmpose's layout does. Give a .npy file with a row for each.")
    places = {name.decode(): place for place, name in enumerate(found["videos"])}
    names = [video_name(name.decode()) for name in table["videos"]]
    own = np.array([places.get(name, -1) for name in names])[table["tracks"]]
    lengths, frames = np.append(found["lengths"], 0), table["frames"]
    lacking = (frames < 0) | (frames >= lengths[own])
    which = some([names[track] for track in np.unique(table["tracks"][lacking])], 3)
    if lacking.all():
        raise DataError(f"{path}: it has none of the annotations' videos, such as {which}.")
    if lacking.any():
        message = f"{path}: {lacking.sum():,} examples have no detections, and all their points are masked ({which})."
        warnings.warn(message, DataWarning, stacklevel=4)
    return np.where(lacking, lengths.sum(), (np.cumsum(lengths) - lengths)[own] + frames)


def with_s9(path: FilePath, examples: Examples, misplaced: np.ndarray, correct: bool | None) -> Examples:
    """The joints, boxes and pixels of these recordings agree with each other, so no file shows if it was corrected."""
    if misplaced.any() and correct is None:
        warnings.warn(
            f"{path}: {misplaced.sum():,} examples are of S9's Greeting, SittingDown 1 and Waiting 1, whose published "
            "joints and boxes lie 200 mm beside the person. Set correct_s9=True to move them back, or correct_s9=False "
            "to leave them as they are.",
            DataWarning,
            stacklevel=3,
        )
    if not (correct and misplaced.any()):
        return examples
    rows, moved = np.flatnonzero(misplaced), copy.copy(examples)
    world = examples.stored("coords3d")[rows] + _S9_CORRECTION
    shifts = examples.cameras[examples.camera_ids[rows]].project(world) - examples.pixels(rows)
    known = np.isfinite(shifts)
    moved.boxes = examples.boxes.copy()
    moved.boxes[rows, :2] += np.where(known, shifts, 0).sum(axis=1) / np.maximum(known.sum(axis=1), 1)
    # The other rows stay in the cache.
    places = np.where(misplaced, len(examples) + np.cumsum(misplaced) - 1, np.arange(len(examples)))
    moved.coords3d = select([examples.stored("coords3d"), world], places)
    if (pixels := examples.stored("coords2d")) is not None:
        moved.coords2d = select([pixels, (pixels[rows] + shifts).astype(np.float32)], places)
    return moved
