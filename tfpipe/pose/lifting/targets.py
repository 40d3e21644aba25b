"""The 3D joints that a window's keypoints are lifted to, and the fields that take predictions back."""

from collections.abc import Sequence

import numpy as np

from tfpipe import _options
from tfpipe.core.fields import INDEX, Batch, Field
from tfpipe.errors import some
from tfpipe.pose.camera import Camera
from tfpipe.pose.joints import JointSet
from tfpipe.pose.reversible import CAMERA_FIELDS, camera_values, joint_order
from tfpipe.pose.suffixes import in_each_skeleton

MILLIMETRES_PER_UNIT = 1000.0


def find_root(joints: JointSet, root: str | Sequence[str] | None, flips: bool) -> np.ndarray:
    """Returns the joints whose mean is the root."""
    wanted = [["pelv"], ["lhip", "rhip"]] if root is None else [list(_options.names("root", root))]
    found = (places for names in wanted for places in in_each_skeleton(joints, names))
    chosen = next((places for places in found if places.min() >= 0), None)
    if chosen is None:
        raise ValueError(
            f"Targets are relative to {'the pelvis' if root is None else repr(root)}, which is not among "
            f"{some(joints.names, 30)}. Name one of those with root=, or several for their mean."
        )
    if flips and {joints.partners()[joint] for joint in chosen} != set(chosen):
        raise ValueError(f"A flip would move root={root!r} to the other side. Name both sides, or set flip=0.")
    return chosen


def fields(
    joints: int, steps: tuple[int | None, ...], has_labels: bool, has_cameras: bool, reversible: bool
) -> dict[str, Field]:
    """`steps` is the targets' time axis, if they have one."""
    shapes: dict[str, Field] = {}
    if has_labels:
        shapes |= {"coords3d_true": Field((joints, 3)), "joint_validity_mask": Field((joints,), np.bool_)}
    if reversible:
        shapes |= {"index": INDEX, "joint_order": Field((joints,), np.int32), "rot_to_orig_cam": Field((3, 3))}
        shapes |= {"root_position": Field((3,))} if has_labels else {}
    if reversible and has_cameras:
        shapes |= {"rot_to_world": Field((3, 3)), "cam_loc": Field((3,))} | CAMERA_FIELDS
    return {name: Field((*steps, *field.shape), field.dtype) for name, field in shapes.items()}


def flip_fields(flipped: np.ndarray, mirror: np.ndarray) -> Batch:
    return {"joint_order": joint_order(flipped, mirror), "rot_to_orig_cam": _signs(flipped)[:, None] * np.eye(3)}


def camera_fields(cameras: Camera, roots: np.ndarray, flipped: np.ndarray) -> Batch:
    """Takes a camera and a root in the world for each of N targets."""
    seen = cameras.to_camera(roots[:, None])[:, 0] * _signs(flipped) / MILLIMETRES_PER_UNIT
    return {
        "root_position": np.where(np.isfinite(seen), seen, 0),
        "rot_to_world": cameras.rotation.swapaxes(1, 2) * _signs(flipped)[:, None],
        "cam_loc": cameras.position,
        **camera_values(cameras),
    }


def _signs(flipped: np.ndarray) -> np.ndarray:
    return np.where(flipped[:, None], (-1, 1, 1), 1)
