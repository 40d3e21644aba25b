"""Draw events or a motion clip as a GIF, or a batch of events or pose crops as a PNG.

Long recordings are drawn with their boxes, flow or points.

Name a --dataset, or a file: `tfpipe show wave.aedat4`, `walk.bvh`, `walk_poses.npz --body_model=smplh`, or COCO's
or MPII's `.json`.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

import tfpipe.flags
from tfpipe import _files
from tfpipe.cli import inputs, show_events
from tfpipe.cli.quiet import import_tensorflow
from tfpipe.flags import definitions, values
from tfpipe.flags.values import Values

if TYPE_CHECKING:
    from tfpipe.motion import Clip

_UNUSED = {"weighted_by", "views", "remainder", "shuffle", "workers", "max_unconsumed", "time_major", "one_hot_labels"}
_UNUSED |= {"reversible", *definitions.LIFTING_FLAGS}
_FLAGS = [name for name in definitions.EVENT_FLAGS if name not in _UNUSED and name not in definitions.LENGTH_FLAGS]
_FLAGS += definitions.MOTION_SOURCE_FLAGS
_FLAGS += [name for name in definitions.POSE_FLAGS if "test" not in name and name not in (*_FLAGS, *_UNUSED)]
SKIPPED_IN_FLAGFILES = {*tfpipe.flags.ALL_FLAGS, *definitions.TRAINING_NAMES} - {*_FLAGS}
POSITIONAL = "input"
# A first look should work on whatever part of a dataset is at hand.
_DEFAULTS = {"batch_size": 8, "batch_size_2d": 8, "train_on": "all", "train_on_2d": "all", "missing_images": "drop"}


def define(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "input", None, "An event recording, a .bvh file, an AMASS .npz file, or a .json of keypoints.", flag_values
    )
    flags.DEFINE_string("output", None, "The picture to write. Unset: named after what it shows.", flag_values)
    flags.DEFINE_enum("picture", None, show_events.PICTURES, show_events.PICTURE_HELP, flag_values)
    flags.DEFINE_string("clip", "0", "Which example or long recording of a dataset, by number or id.", flag_values)
    flags.DEFINE_float("start", 0, "The first second of a clip or a recording to draw.", 0, flag_values=flag_values)
    flags.DEFINE_float("seconds", 30, "The most of it to draw.", 0, flag_values=flag_values)
    flags.DEFINE_integer("size", 400, "The GIF's side in pixels.", flag_values=flag_values)
    tfpipe.flags.define(flag_values, only=_FLAGS)
    for name, default in _DEFAULTS.items():
        flag_values.set_default(name, default)


def run(flag_values: flags.FlagValues) -> None:
    file = _files.expand_home(flag_values.input, "--input") if flag_values.input else None
    if file is None and not flag_values.dataset:
        raise ValueError("Name an event recording, a .bvh, .npz or .json file, or set --dataset.")
    if file and file.is_dir():
        raise ValueError(f"{file}: this is a folder. Name a file in it, or set --dataset=folder --manual_dir={file}.")
    family = inputs.family_of(file) if file else tfpipe.flags.family(flag_values)
    if family in ("events", "windows"):
        show_events.run(flag_values, file)
        return
    value = values.read(flag_values)
    # A motion flagfile may hold these, and a clip is drawn as it is.
    shared = {*definitions.FORMAT_NAMES, *(definitions.SHARED_WITH_MOTION if family == "motion" else ())}
    values.refuse(value, definitions.EVENT_ONLY_FLAGS.keys() - shared, "is for events")
    if flag_values.picture:
        raise ValueError("--picture is for event datasets.")
    if family == "pose":
        _show_batch(flag_values, value, file)
        return
    values.refuse_given(value, definitions.POSE_FLAGS, "is for pose datasets")
    clip = _clip(value, file, flag_values.clip)
    output = _output(flag_values, Path(clip.id).stem, ".gif")
    options = {name: getattr(flag_values, name) for name in ("start", "seconds", "size")}
    frames = tfpipe.motion.save_gif(clip, output, **options)
    print(f"{output}: {frames:,} frames from {clip.id}, which lasts {len(clip) / clip.fps:.1f} s")


def _output(flag_values: flags.FlagValues, name: str, suffix: str) -> Path:
    output = Path(flag_values.output or name + suffix)
    if output.suffix.lower() != suffix:
        raise ValueError(f"--output={output} must end in {suffix}.")
    return output


def _show_batch(flag_values: flags.FlagValues, value: Values, file: Path | None) -> None:
    output = _output(flag_values, file.stem if file else "batch", ".png")
    import_tensorflow()
    from tfpipe.flags import for_pose, pose_sources

    if file:
        values.refuse_given(value, ["detections", "detection_joints", "correct_s9"], "is for a dataset with 3D joints")
    value["train_mixed"] &= any(name in value.given for name in definitions.MIXING_FLAGS)
    if value["train_subjects"] and "train_on" not in value.given:
        value["train_on"] = "train"
    # A set that is smaller than a batch is shown too.
    value.given = [*value.given, "remainder"]
    streams = (inputs.people(file, value), None) if file else pose_sources.examples(value, "train")
    batch = next(iter(for_pose.of_examples(value, "train", streams[0], streams[1], as_supervised=False)))
    first, second = (None if stream is None else tfpipe.pose.joint_set(stream) for stream in streams)
    count = tfpipe.pose.save_sheet(batch, output, first, second or first, side=for_pose.crop_size(value))
    print(f"{output}: {count} crops of a training batch")


def _clip(value: Values, file: Path | None, which: str) -> "Clip":
    from tfpipe.flags import for_motion

    if file:
        return for_motion.file_clip(value, file)
    if value["dataset"] == "amass":
        import_tensorflow()
    clips = for_motion.stored_clips(value)
    if which.isdecimal() and int(which) >= len(clips):
        raise ValueError(f"--clip={which} is past the end: there are {len(clips):,} clips, counted from 0.")
    return clips[int(which) if which.isdecimal() else which]
