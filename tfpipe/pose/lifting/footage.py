"""Where a window's keypoints and its 3D joints come from: annotated videos, or motion capture before a camera."""

import abc
import warnings
from typing import NamedTuple

import numpy as np

from tfpipe._progress import progress
from tfpipe._threads import ordered_map
from tfpipe.core.cache import store_file
from tfpipe.errors import DataWarning
from tfpipe.kernels.pose import lifting
from tfpipe.motion.window_index import Rows
from tfpipe.motion.windows import Window
from tfpipe.pose import motion_views
from tfpipe.pose.camera import Camera
from tfpipe.pose.data.examples import Examples
from tfpipe.pose.data.source import PoseSource, repeated
from tfpipe.pose.lifting.runs import Runs, find_runs
from tfpipe.pose.motion_views import MotionViews

_CHUNK = 1 << 12


class Output(NamedTuple):
    """A batch's `keypoints` and their mask, and the rows of them to fill."""

    points: np.ndarray
    mask: np.ndarray
    places: np.ndarray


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
    def poses(self, ids: np.ndarray, made: Camera | None) -> tuple[np.ndarray, Camera]:
        """Takes examples `[R, n]`. Returns float64 `[R * n, J, 3]` in the world, and a camera for each."""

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
        if examples.image_sizes is None or not examples.image_sizes.all():
            raise ValueError(
                "Keypoints are normalised by their image's size, which these examples lack: give "
                "pose.Examples(..., image_sizes=(height, width))."
            )
        self._points = np.zeros((len(examples), len(mirror), 2), np.float32)
        known = np.zeros(self._points.shape[:2], np.bool_)

        def normalise(start: int) -> None:
            some = slice(start, start + _CHUNK)
            ids = self.runs.order[some]
            pixels = examples.detected(ids) if detections else examples.pixels(ids)
            height, width = examples.image_sizes[ids].T[..., None].astype(np.float64)
            x, y = (2 * pixels[..., 0] - width) / width, (2 * pixels[..., 1] - height) / width
            known[some, columns] = valid = np.isfinite(x + y)
            self._points[some, columns, 0], self._points[some, columns, 1] = (
                np.where(valid, x, 0),
                np.where(valid, y, 0),
            )

        starts = range(0, len(examples), _CHUNK)
        for _ in progress("Normalising keypoints", ordered_map(normalise, starts), len(starts), unit=" chunks"):
            pass
        self.missing = known.size - np.count_nonzero(known)
        if self.missing == known.size:
            raise ValueError("These examples have no keypoint to lift. Add with_detections, and set detections=True.")
        # Masks are small enough to keep mirrored as well, after the others.
        self._known = np.concatenate([known, known[:, mirror]]) if self.missing else None
        if not detections and examples.detections_differ:
            warnings.warn(
                "These examples have detections, which are unused: the keypoints are the 3D joints' projections. Set "
                "detections=True.",
                DataWarning,
                stacklevel=4,
            )

    def fill(self, rows: Rows, flipped: np.ndarray, seeds: np.ndarray, out: Output) -> None:
        windows = np.stack([rows.starts, *(rows.bounds or ())], axis=1)
        lifting.gather_points(self._points, windows, self._spacing, flipped, self._mirror, out.places, out.points)
        if self._known is not None:
            windows += flipped[:, None] * len(self._points)
            lifting.gather_masks(self._known, windows, self._spacing, out.places, out.mask)
        else:
            out.mask[out.places if len(out.places) < len(out.mask) else ...] = True

    def poses(self, ids: np.ndarray, made: Camera | None) -> tuple[np.ndarray, Camera]:
        examples, ids = self.source, ids.ravel()
        store_file.check(examples.coords3d, examples.camera_ids)
        return examples.coords3d[ids].astype(np.float64), examples.cameras[examples.camera_ids[ids]]

    def labels(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        texts = {"activity_name": self.source.activity_names, "scene_name": self.source.scene_names}
        store_file.check(*texts.values())
        unknown = repeated(b"unknown", len(ids))
        return {name: unknown if column is None else column[ids].astype(object) for name, column in texts.items()}


class Staged(Footage):
    """Each window of motion capture gets a camera of its own. `columns` and `mirror` are as in `Videos`."""

    source: MotionViews

    def __init__(self, views: MotionViews, window: Window, columns: np.ndarray, mirror: np.ndarray) -> None:
        self.source, self._window = views, window
        self.runs = Runs(np.arange(len(views)), views.lengths, np.full(len(views.lengths), views.stride))
        stored = np.full(len(mirror), -1)
        stored[columns] = views.stored_joints
        self._columns = np.stack([stored, stored[mirror]])
        self.missing = (len(mirror) - len(columns)) * len(views)

    def fill(self, rows: Rows, flipped: np.ndarray, seeds: np.ndarray, out: Output) -> Camera:
        views, frames = self.source, rows.frames(self._window.spacing)
        values, offsets, size = views.stored(frames)
        corners = lifting.extents(values, offsets, size).reshape(len(frames), 2, -1, 3)[:, :, views.stored_joints]
        low, high = corners[:, 0].min(axis=1), corners[:, 1].max(axis=1)
        # A window without any known joint still needs a camera.
        low, high = np.where(np.isfinite([low, high]).all(axis=0), [low, high], 0) * motion_views.MILLIMETRES
        made = views.cameras_seeing(low, high, rows.starts + self._window.lead, seeds)
        matrices = made.rotation * np.reshape([motion_views.NORMALISED_FOCAL] * 2 + [1], (3, 1))
        table = np.concatenate([made.position[:, None] / motion_views.MILLIMETRES, matrices], axis=1, dtype=np.float32)
        lifting.project(values, offsets, size, table, flipped, self._columns, out.places, out.points, out.mask)
        return made

    def poses(self, ids: np.ndarray, made: Camera | None) -> tuple[np.ndarray, Camera]:
        assert made is not None
        return self.source.world(ids.ravel()), made[np.arange(len(ids)).repeat(ids.shape[1])]

    def labels(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        return self.source.labels(ids)
