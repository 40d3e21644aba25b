"""Where a window's keypoints and its 3D joints come from: annotated videos, or motion capture before a camera."""

import abc
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfpipe._progress import progress
from tfpipe._threads import ordered_map
from tfpipe.errors import DataWarning
from tfpipe.formats.pose.annotations import placeholders
from tfpipe.kernels.pose import lifting
from tfpipe.motion.window_index import Rows
from tfpipe.motion.windows import Window
from tfpipe.pose import motion_views
from tfpipe.pose.camera import Camera
from tfpipe.pose.data import checks
from tfpipe.pose.data.examples import Examples
from tfpipe.pose.data.source import PoseSource, repeated
from tfpipe.pose.lifting.runs import Runs, find_runs
from tfpipe.pose.motion_views import MotionViews

_CHUNK = 1 << 12
# Points that are normalised already stay below this.
_FRACTION = 2
# Limbs leave the picture now and then, but not this share of all points.
_MOST_OUTSIDE = 0.3


class Output(NamedTuple):
    """The rows to fill, and a batch's `keypoints` and their mask."""

    places: np.ndarray
    points: np.ndarray
    mask: np.ndarray


class Footage(abc.ABC):
    """One set of examples. A frame is named by its place in `runs.order`.

    Attributes:
        missing: how many input points are unknown, where that is counted.
    """

    source: PoseSource
    runs: Runs
    missing = 0

    @abc.abstractmethod
    def fill(self, rows: Rows, flipped: np.ndarray, seeds: np.ndarray, out: Output) -> Camera | None:
        """Fills the keypoints. Returns the windows' cameras, if it has made them. The rows all have `bounds`."""

    @abc.abstractmethod
    def poses(self, ids: np.ndarray, made: Camera | None) -> tuple[np.ndarray, Camera, np.ndarray]:
        """Takes examples `[R, n]`. Returns `[R * n, J, 3]` in the world, some cameras, and which each pose has."""

    @abc.abstractmethod
    def labels(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """Returns `activity_name` and `scene_name`."""


class Videos(Footage):
    """The normalised keypoints of all frames are computed once, and windows are copied from them.

    Args:
        columns: where the examples' input joints go among the batch's.
        mirror: the order of the batch's input joints after a flip.
    """

    source: Examples

    def __init__(
        self, examples: Examples, window: Window, detections: bool, columns: np.ndarray, mirror: np.ndarray
    ) -> None:
        self.source, self.runs, self._spacing, self._mirror = examples, find_runs(examples), window.spacing, mirror
        self._columns = joint_columns(columns, np.arange(len(columns)), mirror)
        self._points = np.empty((len(examples), len(mirror), 2), np.float32)
        # Masks are small enough to keep mirrored as well.
        known = np.empty((2, *self._points.shape[:2]), np.bool_)

        def normalise(start: int) -> int:
            some = slice(start, start + _CHUNK)
            return self._normalise(self.runs.order[some], detections, self._points[some], known[0, some])

        starts = range(0, len(examples), _CHUNK)
        counts = progress("Normalising keypoints", ordered_map(normalise, starts), len(starts), unit=" chunks")
        checks.warn_of_placeholders(sum(counts), stacklevel=4)
        self.missing = known[0].size - np.count_nonzero(known[0])
        if self.missing == known[0].size:
            raise ValueError("These examples have no keypoint to lift. Add with_detections, and set detections=True.")
        if self.missing:
            known[1] = known[0].take(mirror, axis=1)
        self._known = known if self.missing else None
        some = slice(None, None, len(examples) // _CHUNK + 1)
        _check_pixels(self._points[some], known[0, some], examples.image_sizes[self.runs.order[some]])

    def lacking(self, joints: np.ndarray) -> int:
        """Counts the examples in which any of these 3D joints is unknown."""
        poses = self.source.stored("coords3d")
        chunks = (poses[start : start + _CHUNK][:, joints] for start in range(0, len(poses), _CHUNK))
        return sum(int(np.count_nonzero(~np.isfinite(chunk.sum(axis=(1, 2))))) for chunk in chunks)

    def _normalise(self, ids: np.ndarray, detections: bool, out: np.ndarray, known: np.ndarray) -> int:
        """Returns how many of the poses have placeholders."""
        examples, rows = self.source, np.arange(len(ids))
        sizes = examples.image_sizes[ids]
        if detections or not examples.is_3d:
            pixels = examples.detected(ids) if detections else examples.pixels(ids)
            missed = placeholders(pixels)
            pixels = pixels[:, self._columns[0]]
            out[:] = (2 * pixels - sizes[:, None, ::-1]) / sizes[:, None, 1:]
            known[:] = np.isfinite(out[..., 0] + out[..., 1]) & (self._columns[0] >= 0) & ~missed[:, self._columns[0]]
            out[~known] = 0
            return int(missed.any(axis=1).sum())
        cameras, size = examples.cameras[examples.camera_ids[ids]], 3 * len(examples.joints)
        # The kernel's float32 would be too coarse far from the world's origin.
        values = (examples.stored("coords3d")[ids] - cameras.position[:, None]).astype(np.float32).ravel()
        table, unflipped = _camera_table(cameras, np.zeros((len(ids), 3)), sizes), np.zeros(len(ids), np.bool_)
        outputs = rows, out[:, None], known[:, None]
        lifting.project(values, size * rows[:, None], size, table, unflipped, self._columns, *outputs)
        return 0

    def fill(self, rows: Rows, flipped: np.ndarray, seeds: np.ndarray, out: Output) -> None:
        windows = np.stack([rows.starts, *(rows.bounds or ())], axis=1)
        lifting.gather(self._points, self._known, windows, self._spacing, flipped, self._mirror, *out)

    def poses(self, ids: np.ndarray, made: Camera | None) -> tuple[np.ndarray, Camera, np.ndarray]:
        examples, ids = self.source, ids.ravel()
        return examples.stored("coords3d")[ids], examples.cameras, examples.camera_ids[ids]

    def labels(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        texts = {"activity_name": self.source.activity_names, "scene_name": self.source.scene_names}
        return {
            name: repeated(b"unknown", len(ids)) if column is None else column[ids].astype(object)
            for name, column in texts.items()
        }


class Staged(Footage):
    """Each window of motion capture gets a camera of its own. `columns` and `mirror` are as in `Videos`."""

    source: MotionViews

    def __init__(self, views: MotionViews, window: Window, columns: np.ndarray, mirror: np.ndarray) -> None:
        self.source, self._window = views, window
        self.runs = Runs(np.arange(len(views)), views.lengths, np.full(len(views.lengths), views.stride))
        self._columns = joint_columns(columns, views.stored_joints, mirror)
        self.missing = (len(mirror) - len(columns)) * len(views)

    def fill(self, rows: Rows, flipped: np.ndarray, seeds: np.ndarray, out: Output) -> Camera:
        views, frames = self.source, rows.frames(self._window.spacing)
        values, offsets, size = views.stored(frames)
        lows, highs = (each.reshape(len(frames), -1, 3) for each in lifting.extents(values, offsets, size))
        low, high = lows[:, views.stored_joints].min(axis=1), highs[:, views.stored_joints].max(axis=1)
        # A window without any known joint still needs a camera.
        low, high = np.where(np.isfinite([low, high]).all(axis=0), [low, high], 0) * motion_views.MILLIMETRES
        made = views.cameras_seeing(low, high, rows.starts + self._window.lead, seeds)
        sizes = np.full((len(frames), 2), motion_views.IMAGE_SIDE)
        table = _camera_table(made, made.position / motion_views.MILLIMETRES, sizes)
        lifting.project(values, offsets, size, table, flipped, self._columns, *out)
        return made

    def poses(self, ids: np.ndarray, made: Camera | None) -> tuple[np.ndarray, Camera, np.ndarray]:
        assert made is not None
        return self.source.world(ids.ravel()), made, np.arange(len(ids)).repeat(ids.shape[1])

    def labels(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        return self.source.labels(ids)


def joint_columns(columns: np.ndarray, stored: Sequence[int] | np.ndarray, mirror: np.ndarray) -> np.ndarray:
    """Returns the kernels' `columns`, for `stored` joints that go to these columns."""
    found = np.full(len(mirror), -1)
    found[columns] = stored
    return np.stack([found, found[mirror]])


def _check_pixels(points: np.ndarray, known: np.ndarray, sizes: np.ndarray) -> None:
    """Takes normalised points `[N, K, 2]`, their mask, and their images' `(height, width)`."""
    pixels = ((points * sizes[:, None, 1:] + sizes[:, None, ::-1]) / 2)[known]
    outside = ((pixels < 0) | (pixels > np.broadcast_to(sizes[:, None, ::-1], points.shape)[known])).any(axis=1)
    if len(pixels) and np.abs(pixels).max() < _FRACTION:
        message = f"All keypoints are within {_FRACTION} pixels of the image's corner. Give pixels, and not fractions."
    elif outside.sum() > _MOST_OUTSIDE * len(pixels):
        message = f"{outside.mean():.0%} of the keypoints lie outside their images. Image sizes are (height, width)."
    else:
        return
    warnings.warn(message, DataWarning, stacklevel=5)


def _camera_table(cameras: Camera, positions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Returns the cameras of `lifting.project`, with intrinsics that give normalised points for `(height, width)`."""
    intrinsics = 2 * cameras.intrinsics[:, :2]
    intrinsics[..., 2] -= sizes[:, ::-1]
    parts = positions, cameras.rotation, cameras.distortion, intrinsics / sizes[:, 1:, None]
    return np.concatenate([part.reshape(len(sizes), -1) for part in parts], axis=1)
