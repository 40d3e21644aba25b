"""Annotated people, held as arrays."""

import copy
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe import _files
from tfpipe.errors import DataError, DataWarning
from tfpipe.kernels.ragged import Ragged
from tfpipe.pose.camera import Camera
from tfpipe.pose.data import arguments, checks, presence
from tfpipe.pose.data.masks import pack
from tfpipe.pose.data.selections import Column, intact, select
from tfpipe.pose.data.source import PoseSource, Records, boxes_around, repeated
from tfpipe.pose.joints import as_joint_set

# Checks go through this many examples at a time, so that their temporary arrays stay small.
_CHUNK = 1 << 14
_POINTS = ("coords3d", "coords2d", "detections")
_PER_EXAMPLE = (
    *_POINTS,
    "image_paths",
    "boxes",
    "camera_ids",
    "activity_names",
    "scene_names",
    "subjects",
    "frames",
    "tracks",
    "image_sizes",
    "image_ids",
    "box_scores",
    "category_ids",
)


class Examples(PoseSource):
    """N people in images, with 3D joints and cameras, or with 2D joints. Unknown joints are NaN.

    With both kinds of joints, the 3D ones must project onto the 2D ones, which catches wrong units and conventions.
    The 2D ones are then the examples' detections, as in `with_detections`. With boxes and no joints at all, the
    examples are for inference.

    Args:
        image_paths: N paths, or None for keypoints without images.
        boxes: `[N, 4]`: left, top, width and height in pixels. Where None or NaN, the joints' extent times 1.15.
            Without images, an example that has no joints needs no box, unless it is cropped.
        joint_names: J names, or a `JointSet`.
        coords3d: `[N, J, 3]` in the world, in millimetres.
        cameras: one `Camera` for all; or a list or array of them, one an example or as `camera_ids` says.
        coords2d: `[N, J, 2]` in pixels; or `[N, J, 3]`, where a third value of 0 marks an unknown joint.
        masks: N foreground masks for background replacement: paths of images, `[H, W]` arrays, COCO polygons or
            run-length codes, or None.
        activity_names, scene_names: N labels for grouping results.
        image_dir: goes before every path.
        frames: N frame numbers, for windows over time.
        tracks: N numbers or names, the same for the examples that show one person in one video.
        image_sizes: `(height, width)` as annotated, one for all or `[N, 2]`. 0 is unknown.
        image_ids, box_scores: N of COCO's image ids, and of a person detector's scores, for `CocoResults`.
        category_ids: N of COCO's category ids, for the same.
    """

    coords3d = Column()
    coords2d = Column()
    # `[N, K, 2]` in the images' pixels, in the order of `detection_joints`.
    detections = Column()
    image_paths = Column()
    camera_ids = Column()
    activity_names = Column()
    scene_names = Column()
    # Only readers give subjects, and examples that the first release pickled lack the others.
    subjects = Column()
    frames = Column()
    tracks = Column()
    image_sizes = Column()
    image_ids = Column()
    box_scores = Column()
    category_ids = Column()
    # A reader's, which also keeps what is known of the images.
    cache_dir: Path | None = None
    _images_found = False
    _may_lack_boxes = False

    def __init__(
        self,
        image_paths: Any,
        boxes: Any,
        joint_names: Any,
        coords3d: Any = None,
        cameras: Any = None,
        coords2d: Any = None,
        *,
        camera_ids: Any = None,
        masks: Any = None,
        activity_names: Any = None,
        scene_names: Any = None,
        image_dir: str | os.PathLike[str] = "",
        frames: Any = None,
        tracks: Any = None,
        image_sizes: Any = None,
        image_ids: Any = None,
        box_scores: Any = None,
        category_ids: Any = None,
        _reprojection_errors: np.ndarray | None = None,
    ) -> None:
        self.joints = as_joint_set(joint_names)
        self.has_labels = coords3d is not None or coords2d is not None
        if not self.has_labels and boxes is not None:
            unknown = np.broadcast_to(np.float32("nan"), (len(boxes), len(self.joints), 3))
            coords3d, coords2d = (None, unknown[..., :2]) if cameras is None else (unknown, None)
        if (coords3d is None) != (cameras is None) or (coords3d is None and coords2d is None):
            raise ValueError("Examples needs coords3d together with cameras, or else coords2d, or else boxes alone.")
        self.coords3d = arguments.points("coords3d", coords3d, len(self.joints), 3, None)
        self.coords2d = arguments.points(
            "coords2d", coords2d, len(self.joints), 2, None if coords3d is None else len(coords3d)
        )
        count = len(coords2d if coords3d is None else coords3d)
        self.cameras, self.camera_ids = arguments.camera_table(cameras, camera_ids, count)
        self.image_paths = arguments.texts("image_paths", image_paths, count)
        self.activity_names = arguments.texts("activity_names", activity_names, count)
        self.scene_names = arguments.texts("scene_names", scene_names, count)
        self.frames = arguments.numbers("frames", frames, count, np.int64)
        self.tracks = arguments.tracks(tracks, count)
        self.image_sizes = arguments.image_sizes(image_sizes, count)
        self.image_ids = arguments.numbers("image_ids", image_ids, count, np.int64)
        self.box_scores = arguments.numbers("box_scores", box_scores, count, np.float64)
        self.category_ids = arguments.numbers("category_ids", category_ids, count, np.int64)
        self.image_dir = os.fsencode(_files.expand_user(image_dir, "image_dir"))
        self._masks = pack(masks, count, os.fsdecode(self.image_dir))
        self.boxes = np.full((count, 4), np.nan) if boxes is None else np.array(boxes, np.float64)
        if self.boxes.shape != (count, 4):
            raise ValueError(f"boxes must be [{count}, 4], one for each example, not {list(self.boxes.shape)}.")
        self.is_3d, self.has_images, self.has_masks = coords3d is not None, image_paths is not None, bool(self._masks)
        self._complete_boxes()
        if self.is_3d and coords2d is not None:
            # A reader's 2D joints are the dataset's own projections, and no detections.
            errors, may_be_detected = _reprojection_errors, _reprojection_errors is None
            if errors is None:
                errors = checks.reprojection_errors(self.coords3d, self.coords2d, self.camera_ids, self.cameras)
                self.detections, self.detection_joints = arguments.without_placeholders(self.coords2d), self.joints
                self.detections_differ = checks.differ_from_projections(errors)
            checks.check_reprojection(errors, self.boxes, self.camera_ids if may_be_detected else None, self.describe)
        if self.is_3d:
            checks.check_units(self.coords3d)
        if self.is_3d and self.image_sizes is not None:
            checks.warn_of_swapped(self.image_sizes, self.camera_ids, self.cameras)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getstate__(self) -> dict[str, Any]:
        self._check_cache()
        return vars(self)

    def __repr__(self) -> str:
        return f"<Examples: {len(self):,} with {len(self.joints)} {'3D' if self.is_3d else '2D'} joints>"

    @property
    def joint_names(self) -> Sequence[str]:
        return self.joints.names

    def __getitem__(self, which: Any) -> "Examples":
        """Returns some examples, by a slice, indices or a mask."""
        part = copy.copy(self)
        if not isinstance(which, slice):
            which = np.atleast_1d(which) if np.size(which) else slice(0)
        rows = np.arange(*which.indices(len(self))) if isinstance(which, slice) else _rows(which, len(self))
        for name in _PER_EXAMPLE:
            if (values := self.stored(name)) is not None:
                is_view = isinstance(which, slice) and isinstance(values, np.ndarray)
                setattr(part, name, select([values], rows) if name in _POINTS and not is_view else values[which])
        if self._masks:
            part._masks = self._masks._replace(starts=self._masks.starts[which], lengths=self._masks.lengths[which])
        return part

    def with_joints(self, names: Any) -> "Examples":
        """Returns these joints in this order, matched by name. Takes names or a `JointSet`."""
        other, chosen = copy.copy(self), self.joints.indices(names)
        other.joints = self.joints.select(names)
        for name in _POINTS if self.detection_joints == self.joints else _POINTS[:2]:
            if (values := self.stored(name)) is not None:
                setattr(other, name, select([values], joints=chosen))
        if self.detection_joints == self.joints:
            other.detection_joints = other.joints
        return other

    def with_detections(self, points: Any, joint_names: Any = None) -> "Examples":
        """Returns these 3D examples with a detector's 2D points, which a loader gives with `detections=True`.

        Args:
            points: `[N, K, 2]` in the images' pixels, with NaN for a point that was not found; or `[N, K, 3]`, where a
                third value of 0 marks those. Several points of one pose at (0, 0) or (-1, -1) count as not found.
            joint_names: the detector's K joints, if they are not the examples' own.
        """
        if not self.is_3d:
            raise ValueError("Detections are the input for 3D labels, and these examples have no cameras.")
        other = copy.copy(self)
        other.detection_joints = self.joints if joint_names is None else as_joint_set(joint_names)
        other.detections = arguments.without_placeholders(
            arguments.points("detections", points, len(other.detection_joints), 2, len(self))
        )
        other.detections_differ = True
        if len(ids := np.arange(0, len(self), len(self) // 2000 + 1)):
            labels = self.joints.indices(other.detection_joints, missing=-1)
            expected = np.where(labels[:, None] >= 0, self.pixels(ids)[:, labels], np.nan)
            checks.check_detections(other.detected(ids), expected, self.boxes[ids])
        return other

    def with_suffix(self, suffix: str) -> "Examples":
        """Renames all joints, so that they get columns of their own in a mixture."""
        other = copy.copy(self)
        other.joints = self.joints.with_suffix(suffix)
        if self.detection_joints == self.joints:
            other.detection_joints = other.joints
        return other

    def stored(self, name: str) -> Any:
        """Returns an attribute only to be indexed by rows. Joints that were chosen from a cache then stay in it."""
        return intact(vars(self).get(name))

    def table(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        table = {"id": self.paths(ids)} | ({} if self.subjects is None else {"subject": self.subjects[ids]})
        for name, texts in (("activity_name", self.activity_names), ("scene_name", self.scene_names)):
            table[name] = repeated(b"unknown", len(ids)) if texts is None else texts[ids].astype(object)
        return table

    def rows(self, ids: np.ndarray, seeds: np.ndarray) -> Records:
        self._check_cache()
        if self._may_lack_boxes:
            self._check_boxes()
            self._may_lack_boxes = False
        table = self.table(ids)
        masks = np.array([self._masks.get(i).tobytes() if self._masks else b"" for i in ids], object)
        coords = self.stored("coords3d" if self.is_3d else "coords2d")[ids].astype(np.float64)
        cameras = self.cameras[self.camera_ids[ids]] if self.is_3d else None
        labels = table["activity_name"], table["scene_name"]
        sizes = np.zeros((len(ids), 2), np.int32) if self.image_sizes is None else self.image_sizes[ids]
        return Records(table["id"], self.boxes[ids], coords, cameras, masks, *labels, sizes)

    def detected(self, ids: np.ndarray) -> np.ndarray:
        points = self.stored("detections")[ids].astype(np.float64)
        return np.where(np.isfinite(points).all(axis=2, keepdims=True), points, np.nan)

    def with_images(self, missing: str) -> "Examples":
        if self._images_found or missing == "unchecked":
            return self
        paths = np.zeros(len(self), np.bytes_) if self.image_paths is None else self.image_paths
        absent = presence.absent_images(paths, self.image_dir, self.cache_dir)
        found = self[~absent] if absent.any() else copy.copy(self)
        found._images_found = True
        if not absent.any():
            return found
        first = [os.fsdecode(path) for path in dict.fromkeys(self.paths(np.flatnonzero(absent)[:99]))]
        which = f"{absent.sum():,} of {len(self):,} examples have no image file, such as {', '.join(first[:3])}"
        if missing == "error" or absent.all():
            cure = "Check the folder" + ("." if absent.all() else ", or set missing_images='drop'.")
            raise DataError(f"{first[0]}: {which}. {cure}")
        warnings.warn(f"{which}. They are left out.", DataWarning, stacklevel=4)
        return found

    def pixels(self, ids: Any) -> np.ndarray:
        """Returns `[K, J, 2]` in the images: the 3D joints' projections, if there are any."""
        if not self.is_3d:
            return self.stored("coords2d")[ids]
        return self.cameras[self.camera_ids[ids]].project(self.stored("coords3d")[ids])

    def paths(self, ids: np.ndarray) -> np.ndarray:
        """Returns these examples' whole paths, as bytes."""
        if self.image_paths is None:
            return repeated(b"", len(ids))
        start = os.path.join(self.image_dir, b"")
        return np.array([path if path[:1] == b"/" else start + path for path in self.image_paths[ids].tolist()], object)

    def describe(self, example: int) -> str:
        path = os.fsdecode(self.paths(np.array([example]))[0])
        return f"example {example} ({path})" if path else f"example {example}"

    def _check_cache(self) -> None:
        for values in (*map(vars(self).get, _PER_EXAMPLE), self._masks and self._masks.values):
            intact(values)

    def _complete_boxes(self) -> None:
        # By column, because NumPy is slow to reduce millions of short rows.
        left, top, width, height = self.boxes.T
        lacking = np.flatnonzero(np.isnan(left) & np.isnan(top) & np.isnan(width) & np.isnan(height))
        for ids in (lacking[start : start + _CHUNK] for start in range(0, len(lacking), _CHUNK)):
            # Labelled pixels come first, so that a wrong camera is reported as that and not as a wrong box.
            self.boxes[ids] = boxes_around(self.pixels(ids) if self.coords2d is None else self.coords2d[ids])
        # Windows over time need no box. 3D joints that give none are behind their camera, which is an error anyway.
        spared = lacking[:0] if self.has_images else lacking[~(np.maximum(width, height)[lacking] > 0)]
        if self.is_3d:
            spared = spared[np.isnan(self.coords3d[spared]).all(axis=(1, 2))]
        self._may_lack_boxes = bool(len(spared))
        self._check_boxes(spared)

    def _check_boxes(self, spared: Any = slice(0)) -> None:
        left, top, width, height = self.boxes.T
        longer = np.maximum(width, height)
        has_size = (np.minimum(width, height) >= 0) & (longer > 0) & (longer < np.inf)
        valid = np.isfinite(left) & np.isfinite(top) & has_size
        valid[spared] = True
        if not valid.all():
            example = int(valid.argmin())
            raise ValueError(
                f"The box of {self.describe(example)} is {self.boxes[example].tolist()}. It must be left, top, "
                "width and height, or come from two or more joints in front of the camera."
            )


def concatenate(parts: Sequence[Examples]) -> Examples:
    """Joins examples that came from one reader, and so have the same joints and the same kinds of arrays."""
    if len(parts) == 1:
        return parts[0]
    whole = copy.copy(parts[0])
    for name in _PER_EXAMPLE:
        columns = [part.stored(name) for part in parts]
        if any(column is None for column in columns):
            setattr(whole, name, None)
        else:
            setattr(whole, name, select(columns) if name in _POINTS else np.concatenate(columns))
    whole.has_labels = any(part.has_labels for part in parts)
    if any(part.image_dir != whole.image_dir for part in parts):
        folders = [os.path.join(os.path.abspath(part.image_dir), b"") for part in parts]
        paths = [np.strings.add(folder, part.image_paths) for folder, part in zip(folders, parts, strict=True)]
        whole.image_paths = np.concatenate(paths)
    lengths = list(map(len, parts))
    if whole.tracks is not None:
        whole.tracks += np.repeat(np.cumsum([0] + [part.tracks.max(initial=0) + 1 for part in parts[:-1]]), lengths)
    if whole.is_3d:
        whole.cameras = Camera.stack([part.cameras for part in parts])
        whole.camera_ids += np.repeat(np.cumsum([0] + [len(part.cameras.position) for part in parts[:-1]]), lengths)
    masks = [
        part._masks or Ragged(np.empty(0, np.uint8), none := np.zeros(len(part), np.int64), none, ()) for part in parts
    ]
    values, starts, sizes = (np.concatenate([each[field] for each in masks]) for field in range(3))
    starts += np.repeat(np.cumsum([0] + [len(each.values) for each in masks[:-1]]), lengths)
    whole._masks, whole.has_masks = Ragged(values, starts, sizes, ()) if len(values) else None, bool(len(values))
    return whole


def _rows(which: np.ndarray, count: int) -> np.ndarray:
    """Returns a mask or indices as indices from 0. A few of them take no time, however many examples there are."""
    # Raises as NumPy does for any array.
    np.broadcast_to(0, count)[which]
    return np.flatnonzero(which) if which.dtype == np.bool_ else which.astype(np.int64) % count
