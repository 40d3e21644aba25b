"""One stream of crops as a pipeline: its fields, how a batch is built, and what a saved position must match."""

import dataclasses
import os
from typing import Any

import numpy as np

from tfpipe.core.fields import INDEX, TEXT, Batch, Field
from tfpipe.core.fingerprint import Description, typical_size
from tfpipe.core.pipeline import Batcher, Pipeline
from tfpipe.core.schedule.plan import Step
from tfpipe.core.schedule.sections import Steps
from tfpipe.kernels.buffers import check_size
from tfpipe.pose.augment import Augment
from tfpipe.pose.crops.geometry import Cropper
from tfpipe.pose.crops.render import CropFormat, CropRenderer
from tfpipe.pose.reversible import CAMERA_FIELDS
from tfpipe.pose.streams import CombinedExamples, mirror_of

_CHECKED_IMAGES = 15


def crops_pipeline(
    examples: CombinedExamples,
    plan: Steps,
    augment: Augment,
    format: CropFormat,
    renderer: CropRenderer | None,
    places: np.ndarray | None,
) -> Pipeline:
    """With `places`, each example's index among those that the user gave, the crops are reversible."""
    image, index = ("x_2d", "index_2d") if examples.flat else ("x", "index")
    mirror = mirror_of(examples.joints, bool(augment.flip))
    detected = examples.detection_joints
    other_mirror = mirror_of(detected, bool(augment.flip)) if detected and detected != examples.joints else mirror
    cropper = Cropper(augment, format.size, mirror, other_mirror, reversible=places is not None)
    if renderer:
        renderer.check_orientations(examples.sample(_CHECKED_IMAGES))

    def build(step: Step) -> Batch:
        seeds = step.seeds()
        rows = examples.rows(step.ids, seeds)
        batch, views = cropper(rows, seeds)
        if places is not None:
            batch[index] = places[step.ids]
        if renderer and step.labels_only:
            batch[image] = np.broadcast_to(np.zeros((), format.dtype), (len(seeds), *format.shape))
        elif renderer:
            batch[image] = renderer(rows, views(), seeds)
        return batch

    def bind(plan: Steps) -> Batcher:
        fields = _fields(examples) | ({} if places is None else {index: INDEX} | _fields_to_undo(examples))
        if renderer:
            check_size((plan.max_rows, *format.shape), format.dtype)
            fields[image] = Field(format.shape, format.dtype)
        return Batcher(build, fields)

    def table(ids: np.ndarray) -> Batch:
        return examples.table(ids) | ({} if places is None else {"index": places[ids]})

    return Pipeline(
        plan,
        bind,
        examples=table,
        description=lambda: _description(examples, augment, format, bool(renderer), places is not None),
        is_random=augment != Augment.only() or examples.is_random,
        constant=["image_path", "image_path_2d", "activity_name", "scene_name", index],
    )


def _fields(examples: CombinedExamples) -> dict[str, Field]:
    joints = len(examples.joints)
    mask = Field((joints,), np.bool_)
    if examples.flat:
        return {"image_path_2d": TEXT, "coords2d_true2d": Field((joints, 2)), "joint_validity_mask2d": mask}
    shapes = {"coords3d_true": (joints, 3), "coords2d_true": (joints, 2), "is_joint_in_fov": (joints,), "cam_loc": (3,)}
    shapes |= dict.fromkeys(("inv_intrinsics", "rot_to_orig_cam", "rot_to_world"), (3, 3))
    fields = {name: Field(shape) for name, shape in shapes.items()}
    fields |= dict.fromkeys(("image_path", "activity_name", "scene_name"), TEXT) | {"joint_validity_mask": mask}
    if examples.detection_joints:
        points = len(examples.detection_joints)
        fields |= {"coords2d_detected": Field((points, 2)), "coords2d_detected_mask": Field((points,), np.bool_)}
    return fields


def _fields_to_undo(examples: CombinedExamples) -> dict[str, Field]:
    order = Field((len(examples.joints),), np.int32)
    if examples.flat:
        return {"joint_order_2d": order, "crop_to_image_2d": Field((3, 3))}
    return {"joint_order": order} | CAMERA_FIELDS


def _description(
    examples: CombinedExamples, augment: Augment, format: CropFormat, images: bool, reversible: bool
) -> Description:
    # Folders of pictures may move between runs.
    folders: dict[str, Any] = {name: getattr(augment, name) and "set" for name in ("occluders", "backgrounds")}
    shaping = {"augment": dataclasses.replace(augment, **folders), "look": format, "joints": list(examples.joints)}
    rows = examples.sample()
    # What is None is left out of the text, which so stays the first release's.
    shaping |= {
        "reversible": reversible or None,
        "detections": examples.detection_joints and list(examples.detection_joints),
        "universal_skeleton": rows.universal is not None or None,
    }
    details: dict[str, Any] = {"images": images, "the typical size of the joints": typical_size(rows.coords)}
    for name in ("intrinsics", "position") if rows.cameras else ():
        details[f"the typical size of the cameras' {name}"] = typical_size(getattr(rows.cameras, name))
    if rows.detections is not None:
        details["the typical size of the detections"] = typical_size(rows.detections)
    return Description([list(map(os.path.basename, rows.paths)), np.rint(rows.boxes)], shaping, details)
