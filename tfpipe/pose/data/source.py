"""What the loader reads a batch's records from."""

import abc
from typing import NamedTuple

import numpy as np

from tfpipe.pose.camera import Camera
from tfpipe.pose.joints import JointSet


class Records(NamedTuple):
    """A batch's records. Text is an object array `[B]` of bytes, and a missing mask is empty.

    Attributes:
        boxes: float64 `[B, 4]`: left, top, width and height in pixels.
        coords: float64, with NaN where unknown: world `[B, J, 3]` with `cameras`, and pixels `[B, J, 2]` without.
        image_sizes: int32 `[B, 2]`: the annotated height and width, or 0 where they are unknown.
        detections, universal: a loader adds these on request: a detector's pixels `[B, K, 2]`, and `coords` at the
            universal skeleton's size.
    """

    paths: np.ndarray
    boxes: np.ndarray
    coords: np.ndarray
    cameras: Camera | None
    masks: np.ndarray
    activities: np.ndarray
    scenes: np.ndarray
    image_sizes: np.ndarray
    detections: np.ndarray | None = None
    universal: np.ndarray | None = None


class PoseSource(abc.ABC):
    joints: JointSet
    is_3d: bool
    has_images: bool
    has_masks: bool = False
    has_labels: bool = True
    # None without detections.
    detection_joints: JointSet | None = None
    # Whether there are detections that are more than the 3D joints' projections.
    detections_differ: bool = False
    # Whether `rows` draws from its seeds.
    is_random: bool = False

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def table(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """Returns columns for `Loader.examples`, with at least `id`, `activity_name` and `scene_name`."""

    @abc.abstractmethod
    def rows(self, ids: np.ndarray, seeds: np.ndarray) -> Records: ...

    def detected(self, ids: np.ndarray) -> np.ndarray:
        """With `detection_joints`, returns float64 `[B, K, 2]` in the images' pixels, and NaN for what was missed."""
        raise NotImplementedError

    def with_images(self, missing: str) -> "PoseSource":
        """Returns the examples whose images exist. `missing` is as `missing_images` in `load`."""
        return self


def repeated(text: bytes, count: int) -> np.ndarray:
    return np.full(count, text, object)


def boxes_around(pixels: np.ndarray, margin: float = 1.15) -> np.ndarray:
    """Returns `[N, 4]` around the known joints `[N, J, 2]`, and NaN where there are none."""
    low, high = np.fmin.reduce(pixels, axis=1), np.fmax.reduce(pixels, axis=1)
    return np.concatenate([(low + high) / 2 - (high - low) * margin / 2, (high - low) * margin], axis=1)
