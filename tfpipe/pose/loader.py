"""Batches of 3D-labelled crops, paired with batches of 2D-labelled ones."""

import dataclasses
import functools
import warnings
from typing import Any

from tfpipe import _options
from tfpipe._threads import default_workers
from tfpipe.core import loader, mixture, supervised
from tfpipe.core.pipeline import Pipeline
from tfpipe.core.schedule.options import Schedule, check_schedule
from tfpipe.core.schedule.plan import Plan
from tfpipe.core.schedule.sections import Sections
from tfpipe.errors import DataWarning
from tfpipe.pose.augment import Augment
from tfpipe.pose.crops.batches import crops_pipeline
from tfpipe.pose.crops.render import CropFormat, CropRenderer
from tfpipe.pose.streams import CombinedExamples, Stream, places_in

_DEFAULT_ROWS_2D = 32
_MASKS = {
    "coords3d_true": "joint_validity_mask",
    "coords2d_true": "joint_validity_mask",
    "coords2d_true2d": "joint_validity_mask2d",
}


class Loader(loader.Loader):
    """Batches of crops of people with their 3D and 2D joints, under the field names of MeTRAbs (2020).

    Its `examples` are those of the first stream: the image's path as `id`, `activity_name`, `scene_name`, the set's
    number as `part`, and `subject` where the dataset has them.

    Args:
        examples3d: `Examples` or `MotionViews`; a list of them, to pool; or pairs such as `[(a, 24), (b, 8)]`, for
            exactly that many rows of each in every batch. Examples with only 2D joints give only the 2D fields.
        schedule: batch size, order, length, shard and resume. The 2D stream follows it, and never changes the 3D one.
        examples2d: the same, for a second stream that cycles for as long as the first lasts.
        batch_size_2d: its global batch size. Counts, if it has them, decide that instead.
        augment: an `Augment` for both streams, or None for none.
        side: the crops' side in pixels, or their `(height, width)`. The box is fitted inside the crop.
        dtype: `"float32"`, from 0 to 1, or `"uint8"`.
        data_format: `"channels_last"` or `"channels_first"`.
        channels: `"rgb"` or `"bgr"`.
        antialias: render at this many times the side, and average.
        interpolation: `"linear"` or `"nearest"`.
        reduced_decode: decode a JPEG at a half, a quarter or an eighth where the crop shrinks it at least that much.
            It is the one shortcut that changes pixels.
        images: whether batches have crops. By default they do if `examples3d` has images.
        missing_images: `"error"`, or `"drop"` those examples with a warning. Either happens at once. With
            `"unchecked"` no folder is listed, and a missing image is an error when its batch is built.
        as_supervised: yield `(inputs, targets, weights)` for Keras. A joint's weight is 0 where it is unknown.
        inputs, targets: as in `sequences.load`. By default the crops, and `coords3d_true` and `coords2d_true2d`.
            Without images the inputs are the crops' 2D joints and their masks. Detections take those joints' place.
        reversible: add each row's `index` in the examples, and the fields with which `uncrop` undoes its crop.
        detections: add the first stream's detections, as `coords2d_detected` `[B, K, 2]` in the crop's pixels and
            `coords2d_detected_mask`. By default there is a warning if examples have some. False leaves them out.
        universal_skeleton: rescale `coords3d_true` to a standard body size. The crop and its 2D joints stay the same.
        exif_orientation: `"apply"` if the annotations are of the photos as a viewer shows them, or `"ignore"` if they
            are of the stored pixels. By default the annotated image size decides where it can.

    Yields:
        Dicts. For B 3D examples: `x` `[B, H, W, 3]`; float32 `coords3d_true` `[B, J, 3]` in millimetres
        in the crop's camera, `coords2d_true` `[B, J, 2]` in its pixels, `is_joint_in_fov` `[B, J]`, `inv_intrinsics`,
        `rot_to_orig_cam` and `rot_to_world` `[B, 3, 3]` and `cam_loc` `[B, 3]`; bool `joint_validity_mask` `[B, J]`;
        and the strings `image_path`, `activity_name` and `scene_name`. For the 2D stream: `x_2d`, `coords2d_true2d`,
        `joint_validity_mask2d` and `image_path_2d`. Unknown joints are 0.

    Attributes:
        joints: the first stream's `JointSet`.
    """

    def __init__(
        self,
        examples3d: Any,
        schedule: Schedule,
        examples2d: Any = None,
        batch_size_2d: int = _DEFAULT_ROWS_2D,
        augment: Augment | None = None,
        side: int | tuple[int, int] = 256,
        *,
        dtype: Any = "float32",
        data_format: str = "channels_last",
        channels: str = "rgb",
        antialias: int = 1,
        interpolation: str = "linear",
        reduced_decode: bool = False,
        images: bool | None = None,
        missing_images: str = "error",
        as_supervised: bool = False,
        inputs: Any = None,
        targets: Any = None,
        reversible: bool = False,
        detections: bool | None = None,
        universal_skeleton: bool = False,
        exif_orientation: str | None = None,
    ) -> None:
        recipe = loader.recipe_of(Loader, locals())
        check_schedule(schedule)
        supervised.check_unused(as_supervised, inputs=inputs, targets=targets)
        if not isinstance(augment, Augment | None):
            raise TypeError(f"augment={augment!r} is not allowed: use pose.Augment(), or None.")
        _options.choice("images", images, (None, False, True))
        _options.choice("missing_images", missing_images, ("error", "drop", "unchecked"))
        _options.choice("detections", detections, (None, False, True))
        _options.boolean("reversible", reversible)
        _options.boolean("universal_skeleton", universal_skeleton)
        format = CropFormat(
            side, dtype, data_format, channels, antialias, interpolation, reduced_decode, exif_orientation
        )
        augment = augment or Augment.only()
        first = Stream.of(examples3d, "examples3d")
        second = None if examples2d is None else Stream.of(examples2d, "examples2d")
        flat = not all(part.is_3d for part in first.parts)
        if flat and (second or any(part.is_3d for part in first.parts)):
            raise ValueError("examples3d has examples without coords3d and cameras: those belong in examples2d.")
        if flat and universal_skeleton:
            raise ValueError("universal_skeleton=True rescales 3D joints, and these examples have only 2D ones.")
        trains_on_labels = as_supervised and (targets is None or _MASKS.keys() & set(supervised.names_in(targets)))
        _warn_of_missing_labels(first, second, bool(trains_on_labels or schedule.shuffle))
        if detections is None:
            _warn_of_unused_detections(first, second)
        given, given_second, renderer = first, second, None
        if first.has_images if images is None else images:
            first, second = first.with_images(missing_images), second and second.with_images(missing_images)
            renderer = _renderer(format, augment, schedule, first.parts + (second.parts if second else []))

        plans = [Plan(Schedule(1), size) for size in first.sizes] if first.counts else []
        plan = Sections(schedule, plans, first.counts) if first.counts else Plan(schedule, sum(first.sizes))
        examples = CombinedExamples(first.parts, flat, bool(detections), universal_skeleton)
        places = places_in(given, first) if reversible else None
        pipeline = crops_pipeline(examples, plan, augment, format, renderer, places)
        if second and given_second:
            beside = _second_plan(schedule, batch_size_2d, second)
            places = places_in(given_second, second) if reversible else None
            other = crops_pipeline(CombinedExamples(second.parts, True), beside, augment, format, renderer, places)
            pipeline = mixture.paired(pipeline, other, "")
        if as_supervised:
            pipeline = dataclasses.replace(pipeline, supervise=_for_keras(pipeline, inputs, targets))
        self.joints = examples.joints
        self._start(pipeline, recipe)


load = loader.load_function(Loader)


def _warn_of_missing_labels(first: Stream, second: Stream | None, for_training: bool) -> None:
    """Boxes alone are for inference: in training, every joint of theirs would be masked."""
    for stream in filter(None, (first, second)):
        labelled = [part.has_labels for part in stream.parts]
        if not all(labelled) and (for_training or stream is second or any(labelled)):
            warnings.warn(
                f"{stream.option} has boxes without labels. All their joints are masked, so a loss on joints learns "
                "nothing from them. To predict, load them alone, without shuffle or as_supervised.",
                DataWarning,
                stacklevel=3,
            )


def _warn_of_unused_detections(first: Stream, second: Stream | None) -> None:
    cures = "Set detections=True to get them", "Only the first stream can give them"
    for stream, cure in zip((first, second), cures, strict=True):
        if stream and any(part.detections_differ for part in stream.parts):
            warnings.warn(
                f"{stream.option} has detections, which are unused: its batches' 2D joints are the projections of the "
                f"3D ones. {cure}. detections=False turns this warning off.",
                DataWarning,
                stacklevel=3,
            )


def _renderer(format: CropFormat, augment: Augment, schedule: Schedule, parts: list[Any]) -> CropRenderer:
    if augment.background and not any(part.has_masks for part in parts):
        raise ValueError(f"background={augment.background} would have no effect, because no example has a mask.")
    # Where max_unconsumed allows few batches at once, the workers share each one.
    at_once, _ = schedule.concurrency(schedule.shard_rows)
    threads = -(-(schedule.workers or default_workers()) // at_once)
    return CropRenderer(format, augment, 2 * schedule.spare_buffers(), threads)


def _second_plan(schedule: Schedule, rows: int, stream: Stream) -> Sections:
    sizes, counts = stream.sizes, stream.counts
    if counts and rows not in (_DEFAULT_ROWS_2D, sum(counts)):
        raise ValueError(f"The counts {counts} of examples2d must add up to batch_size_2d={rows}.")
    plans = [Plan(Schedule(1), size) for size in (sizes if counts else [sum(sizes)])]
    return Sections.beside(schedule, plans, counts or [rows], "batch_size_2d")


def _for_keras(pipeline: Pipeline, inputs: Any, targets: Any) -> functools.partial[supervised.Supervised]:
    """Joints are weighted by their masks. The rows' own weights belong to the first stream alone."""

    def present(*names: str) -> Any:
        found = {name for name in names if name in pipeline.fields}
        return found.pop() if len(found) == 1 else found

    crops, keypoints = ("x", "x_2d"), ("coords2d_true", "joint_validity_mask")
    if "coords2d_detected" in pipeline.fields:
        keypoints = "coords2d_detected", "coords2d_detected_mask"
    if present(*crops):
        default = present(*crops, "coords2d_detected", "coords2d_detected_mask")
    else:
        default = present(*keypoints, "coords2d_true2d", "joint_validity_mask2d")
    return functools.partial(
        supervised.choose,
        inputs=inputs,
        targets=present("coords3d_true", "coords2d_true2d") if targets is None else targets,
        default_inputs=default,
        masks=_MASKS,
        unweighted=[name for other in pipeline.beside for name in other.fields],
    )
