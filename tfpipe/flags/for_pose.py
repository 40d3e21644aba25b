"""From MeTRAbs's flags to `pose.Loader`, and from those for lifting to `pose.WindowLoader`."""

import contextlib
import dataclasses
import math
import warnings
from fractions import Fraction
from typing import Any

from tfpipe import pose
from tfpipe.core.loader import Loader
from tfpipe.core.schedule.options import Schedule
from tfpipe.errors import DataWarning
from tfpipe.flags import batching, definitions, for_motion, pose_sources, values
from tfpipe.flags.values import Values, refuse_given
from tfpipe.pose.streams import Stream

# MeTRAbs's defaults, for flags that the other pipelines leave unset.
_UNSET = {"batch_size_test": 110, "max_unconsumed": 64}
_FOR_LIFTING = ["lifting_root", "image_size", "test_flip", "aug_mirror", *definitions.WINDOW_FLAGS]
_FOR_CROPS = [*definitions.MIXING_FLAGS, *definitions.IMAGE_FLAGS, *definitions.APPEARANCE_FLAGS]
_FOR_CROPS += [name for name in definitions.GEOMETRY_FLAGS if name != "geom_aug"]
_FOR_CROPS += ["proc_side", "crop_size", "universal_skeleton", "multiepoch_test", *definitions.FORMAT_NAMES]


def loader(value: Values, phase: str, as_supervised: bool) -> Loader:
    return of_examples(value, phase, *pose_sources.examples(value, phase), as_supervised)


def of_examples(value: Values, phase: str, first: Any, second: Any, as_supervised: bool) -> Loader:
    others = [*definitions.LENGTH_FLAGS, *definitions.MOTION_EXAMPLE_FLAGS, *definitions.EVENT_ONLY_FLAGS]
    shared = *_FOR_LIFTING, *definitions.FORMAT_NAMES
    refuse_given(value, [name for name in others if name not in shared], "cannot apply to poses")
    options = {"as_supervised": as_supervised, "reversible": value["reversible"]}
    options["detections"] = pose_sources.uses_detections(value)
    if not value["lifting"]:
        refuse_given(value, _FOR_LIFTING, "cannot apply to poses without --lifting")
        return batching.sampled(_crops(value, phase, first, second, options), value, phase)
    if second is not None:
        raise ValueError("--lifting has no 2D stream: leave examples2d out.")
    return batching.sampled(_windows(value, phase, first, options), value, phase)


def crop_size(value: Values) -> int | tuple[int, int]:
    if value["crop_size"]:
        values.refuse(value, ["proc_side"], "cannot be used with --crop_size")
    return values.sides(value, "crop_size") or value["proc_side"]


def _crops(value: Values, phase: str, first: Any, second: Any, options: dict[str, Any]) -> pose.Loader:
    training, stream = phase == "train", Stream.of(first, "examples3d")
    second = second if training and value["train_mixed"] else None
    images = not value["keypoints_only"] and stream.has_images
    if images:
        # Before the steps are counted. An index counts the examples as given, so then the loader drops them again.
        quiet = warnings.catch_warnings(action="ignore", category=DataWarning)
        with quiet if value["reversible"] else contextlib.nullcontext():
            stream = stream.with_images(value["missing_images"])
    else:
        unread = [*definitions.IMAGE_FLAGS, *definitions.APPEARANCE_FLAGS, *definitions.FORMAT_NAMES]
        refuse_given(value, unread, "needs images")
    kept = list(zip(stream.parts, stream.counts, strict=True)) if stream.counts else stream.parts
    kind = "train" if training else "test"
    same_names = "dtype", "data_format", "reduced_decode", "missing_images", "universal_skeleton", "exif_orientation"
    return pose.Loader(
        first if value["reversible"] else kept,
        _schedule(value, phase, stream),
        second,
        _rows(value, "batch_size_2d", None if second is None else Stream.of(second, "examples2d").counts),
        _augment(value, training, masks=training or any(part.has_masks for part in stream.parts)),
        crop_size(value),
        antialias=value[f"antialias_{kind}"],
        interpolation=value[f"image_interpolation_{kind}"],
        images=images,
        **options,
        **{name: value[name] for name in same_names},
    )


def _windows(value: Values, phase: str, examples: Any, options: dict[str, Any]) -> pose.WindowLoader:
    unread = [name for name in _FOR_CROPS if name != "train_mixed" or value[name]]
    refuse_given(value, unread, "is for crops, not for --lifting")
    if not value["geom_aug"]:
        values.refuse(value, ["aug_mirror"], "cannot be used with --nogeom_aug")
    settled = {**value, "batch_size": _rows(value, "batch_size", Stream.of(examples, "examples").counts)}
    settled |= {} if "window_target" in value.given else {"window_target": "middle"}
    flip: float | str = value["aug_mirror"] if "aug_mirror" in value.given else 0.5 * value["geom_aug"]
    if phase != "train":
        flip = "both" if value["test_flip"] else 0
    return pose.WindowLoader(
        examples,
        for_motion.window(settled, phase, "inside" if settled["window_target"] == "next" else "repeat"),
        batching.schedule(settled, phase),
        flip=flip,
        root=value["lifting_root"] or None,
        image_size=values.sides(value, "image_size"),
        **options,
    )


def _rows(value: Values, flag: str, counts: list[int] | None) -> int:
    if counts and flag in value.given and value[flag] != sum(counts):
        raise ValueError(f"--{flag}={value[flag]} is not the sum of the datasets' rows {counts}: leave it out.")
    return sum(counts) if counts else value[flag]


def _schedule(value: Values, phase: str, stream: Stream) -> Schedule:
    settled = {**value, **{name: default for name, default in _UNSET.items() if value[name] is None}}
    settled["batch_size"] = _rows(value, "batch_size", stream.counts)
    if "remainder" not in value.given:
        settled["remainder"] = "drop"
    schedule = batching.schedule(settled, phase)
    if value["multiepoch_test"] and not value["epochs"]:
        raise ValueError("--multiepoch_test needs --epochs, the number of epochs.")
    if phase != "train":
        repeats = phase == "test" and value["multiepoch_test"]
        return dataclasses.replace(schedule, epochs=value["epochs"] if repeats else None)
    size = sum(stream.sizes)
    if schedule.remainder != "drop" or schedule.epochs in (None, math.inf) or size < schedule.batch_size:
        return schedule
    # MeTRAbs takes floor(examples * epochs / batch size) steps. Our epochs each drop their remainder, so it takes more.
    steps = math.floor(size * Fraction(schedule.epochs or 0).limit_denominator(10**9) / schedule.batch_size)
    return dataclasses.replace(schedule, epochs=steps / (size // schedule.batch_size))


def _augment(value: Values, training: bool, masks: bool) -> pose.Augment:
    options: dict[str, Any] = {}
    if not value["background_aug_prob"]:
        values.refuse(value, ["backgrounds_dir"], "has no effect without --background_aug_prob")
    if training or value["test_aug"]:
        options |= {"color": value["color_aug"], "partial_visibility": value["partial_visibility_prob"]}
        options |= {"occlude": value["occlude_aug_prob"], "occlude_scale": value["occlude_aug_scale"]}
        options |= {"occluders": value["occluders_dir"], "backgrounds": value["backgrounds_dir"]}
        options["background"] = value["background_aug_prob"] * masks
        if value["geom_aug"]:
            options |= {"shift": value["shift_aug"] / 100, "roll": value["rot_aug"], "flip": 0.5 * training}
            options |= {"zoom": (1 - value["scale_aug_down"] / 100, 1 + value["scale_aug_up"] / 100)}
            options["full_roll"] = value["full_rot_aug_prob"]
    return pose.Augment.only(**options | ({"partial_visibility": 1} if value["partial_visibility"] else {}))
