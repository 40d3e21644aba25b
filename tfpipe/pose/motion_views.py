"""Motion capture seen by random cameras: 3D examples without images, for models that lift 2D keypoints."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfpipe import _options
from tfpipe._files import FilePath
from tfpipe.core.numbering import Starts
from tfpipe.formats.motion.body_model import JOINT_NAMES
from tfpipe.kernels import hashing
from tfpipe.kernels.pose import cameras
from tfpipe.motion import splits
from tfpipe.motion.clip import FORWARD, Clip, axis
from tfpipe.motion.data import clip_store
from tfpipe.pose.augment import Purpose, draw, in_disc
from tfpipe.pose.camera import Camera
from tfpipe.pose.data.source import PoseSource, Records, boxes_around, repeated
from tfpipe.pose.joints import SMPL22, JointSet, short_name

MILLIMETRES = 1000
# In pixels. A crop has a camera of its own, so only windows depend on these numbers.
_FOCAL, IMAGE_SIDE = 1000.0, 1000
# In radians, and a little less than the image holds.
_HALF_VIEW = np.arctan(0.49 * IMAGE_SIDE / _FOCAL)
# Many exporters name a joint after the bone that starts there, so that LeftArm is the shoulder.
_BY_BONE = {
    "upleg": "hip",
    "leg": "kne",
    "foot": "ank",
    "shoulder": "cla",
    "arm": "sho",
    "forearm": "elb",
    "hand": "wri",
}
_BY_BONE = {side + bone: side[0] + joint for side in ("left", "right") for bone, joint in _BY_BONE.items()}


class MotionViews(PoseSource):
    """Every `stride`-th frame of some clips, each seen by a camera that the example's seed places around the body.

    In a `WindowLoader`, one camera sees a whole window. It backs away beyond `distance` if the window needs that.

    Args:
        source, split, holdout, cache_dir: as in `motion.load`. Lengths must be in metres.
        joints: a dict from the names to use to the clips' own. By default all that the root carries, with the limbs
            under the short names that `pose.COCO` and `pose.MPII` have.
        distance: the least and the most millimetres from the body's centre.
        elevation: the least and the most degrees above it. The direction around the body is any.
        fixed: give a frame or a window the same camera in every epoch and under every seed, as evaluation needs.
    """

    is_3d, has_images = True, False

    def __init__(
        self,
        source: Any,
        split: str = "all",
        *,
        holdout: splits.Holdout = None,
        stride: int = 1,
        joints: Mapping[str, str] | None = None,
        distance: Sequence[float] = (3000, 7000),
        elevation: Sequence[float] = (-10, 30),
        fixed: bool = False,
        cache_dir: FilePath | None = None,
    ) -> None:
        splits.check_holdout(holdout)
        self.stride, self.is_random = _options.integer("stride", stride, 1), not fixed
        self._distance = _options.interval("distance", distance, 500, 1e6)
        self._elevation = _options.interval("elevation", elevation, -75, 75)
        self._clips = clip_store.clips(source, cache_dir=cache_dir)
        self._spans = splits.select(self._clips.catalogue, split, holdout)
        # The examples of each clip.
        self.lengths = -(-self._spans.lengths // self.stride)
        self._frames = Starts(self.lengths, self._spans.starts, self.stride)
        first = self._clips[0]
        self.fps, body = first.fps / self.stride, first.body_joints()
        size = float(np.ptp(first.need("positions")[0, body], axis=0).max())
        if not 0.2 < size < 4:
            raise ValueError(
                f"{first.id} has a body of {size:.3g} units, and metres are needed: set the source's scale."
            )
        self._all = len(first.joint_names)
        self.stored_joints = body if joints is None else first.indices(joints.values())
        self.joints = _joint_set(first.with_joints(body) if joints is None else first, joints)
        up, ahead = axis(first.up), axis(FORWARD[first.up])
        self._axes = np.stack([ahead, np.cross(up, ahead), up])

    def __len__(self) -> int:
        return len(self._frames)

    def table(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        labels, frames = self.labels(ids), self._find(ids)[1].tolist()
        return {
            "id": np.array([b"%s#%d" % each for each in zip(labels["scene_name"], frames, strict=True)], object)
        } | labels

    def labels(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        clips = self._clips.encoded_ids[self._find(ids)[0]]
        return {"activity_name": repeated(b"unknown", len(ids)), "scene_name": clips}

    def rows(self, ids: np.ndarray, seeds: np.ndarray) -> Records:
        world = self.world(ids)
        centres = np.nanmean(world, axis=1)
        # Never so near that a joint is beside or behind the camera.
        radii = np.fmax.reduce(np.linalg.norm(world - centres[:, None], axis=2), axis=1)
        seen = self._cameras(centres, 1.5 * radii, self._seeds(ids, seeds))
        table, boxes, no_masks = self.table(ids), boxes_around(seen.project(world)), repeated(b"", len(ids))
        labels, sizes = (table["activity_name"], table["scene_name"]), np.full((len(ids), 2), IMAGE_SIDE, np.int32)
        return Records(table["id"], boxes, world, seen, no_masks, *labels, sizes)

    def world(self, ids: np.ndarray) -> np.ndarray:
        """Returns float64 `[B, J, 3]` in millimetres."""
        return (
            self._clips.positions(*self._find(ids), self._all)[:, self.stored_joints].astype(np.float64) * MILLIMETRES
        )

    def stored(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """Returns all clips' positions in metres, where these examples begin in them, and the values in a frame.

        Args:
            ids: `[B, T]`, with each row in one clip.
        """
        values, offsets = self._clips.stored_positions(*self._find(ids[:, 0]), self._all)
        return values, offsets[:, None] + (ids - ids[:, :1]) * (self.stride * 3 * self._all), 3 * self._all

    def cameras_seeing(self, low: np.ndarray, high: np.ndarray, ids: np.ndarray, seeds: np.ndarray) -> Camera:
        """Returns cameras for these examples that have a whole box in view, given by corners `[B, 3]` in the world."""
        centres, radii, seeds = (low + high) / 2, np.linalg.norm(high - low, axis=1) / 2, self._seeds(ids, seeds)
        facing = self._cameras(centres, radii / np.sin(_HALF_VIEW), seeds)
        # In a real video nobody stays in the middle, so the camera turns aside as far as the box stays in view.
        free = _HALF_VIEW - np.arcsin(radii / np.linalg.norm(facing.position - centres, axis=1))
        aside = np.tan(free)[:, None] * in_disc(*draw(seeds, Purpose.SHIFT, 2))
        forward = facing.rotation[:, 2] + np.einsum("bi,bij->bj", aside, facing.rotation[:, :2])
        return dataclasses.replace(facing, rotation=cameras.look_along(forward, self._axes[2]))

    def _find(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the examples' clips and frames."""
        spans, frames = self._frames.find(ids)
        return self._spans.clips[spans], frames

    def _seeds(self, ids: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        numbers, frames = self._find(ids)
        return seeds if self.is_random else hashing.fold_each(0, numbers << 32 | frames)

    def _cameras(self, centres: np.ndarray, nearest: np.ndarray, seeds: np.ndarray) -> Camera:
        around, above, away = draw(seeds, Purpose.CAMERA, 3)
        azimuth, elevation = 2 * np.pi * around, np.radians(np.interp(above, (0, 1), self._elevation))
        level = np.cos(elevation)
        direction = np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)], axis=1) @ self._axes
        distance = np.maximum(np.interp(away, (0, 1), self._distance), nearest)
        return Camera(
            cameras.intrinsics_of(np.full(len(seeds), _FOCAL), IMAGE_SIDE / 2),
            cameras.look_along(-direction, self._axes[2]),
            centres + distance[:, None] * direction,
            up=self._axes[2],
        )


def _joint_set(clip: Clip, given: Mapping[str, str] | None) -> JointSet:
    if given is None and clip.joint_names == JOINT_NAMES:
        return SMPL22
    if given is not None:
        names, clip = list(given), clip.with_joints(list(given.values()))
    elif clip.betas is not None:
        names = [SMPL22[JOINT_NAMES.index(name)] if name in JOINT_NAMES else name for name in clip.joint_names]
    else:
        bare = [name.rpartition(":")[2] for name in clip.joint_names]
        by_bone = _BY_BONE if {"leftforearm", "rightforearm"} & {name.lower() for name in bare} else {}
        names = [(by_bone | {"hips": "pelv"}).get(name.lower()) or short_name(name) for name in bare]
        names = names if len(set(names)) == len(names) else list(clip.joint_names)
    return JointSet(names, [(parent, joint) for joint, parent in enumerate(clip.parents) if parent >= 0])
