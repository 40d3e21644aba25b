"""Windows of 2D keypoints with 3D targets, for models that lift poses over time."""

import copy
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfpipe import _options
from tfpipe.core import loader, supervised
from tfpipe.core.fingerprint import Description, typical_size
from tfpipe.core.mixture import joined_table
from tfpipe.core.pipeline import Pipeline
from tfpipe.core.schedule.groups import Selection
from tfpipe.core.schedule.options import Schedule, check_schedule
from tfpipe.core.schedule.plan import Plan, Step
from tfpipe.core.schedule.sections import Sections, Steps
from tfpipe.core.views import with_views
from tfpipe.errors import DataWarning, some
from tfpipe.motion.splits import Spans
from tfpipe.motion.window_index import Naming, Windows
from tfpipe.motion.windows import Window
from tfpipe.pose import joints as joints_lib
from tfpipe.pose.data import checks
from tfpipe.pose.data.examples import Examples
from tfpipe.pose.data.source import PoseSource
from tfpipe.pose.lifting import targets as targets_lib
from tfpipe.pose.lifting.batches import LABELS, Part, WindowBatches
from tfpipe.pose.lifting.footage import Footage, Staged, Videos, joint_columns
from tfpipe.pose.motion_views import MotionViews
from tfpipe.pose.streams import Stream, mirror_of

_SAMPLE = 128
# At 50 frames a second, a greater step leaves fewer than five.
_LARGEST_STEP = 10


class WindowLoader(loader.Loader):
    """Batches of windows of 2D keypoints, with the 3D joints to lift them to, as in VideoPose3D. It opens no image.

    A window lies in one run of consecutive frames of one track. Its `examples` have a row for each window, with the
    columns of its first target frame, as in `pose.Loader`, and that frame's `index`, its `run` and its `frame_step`.

    Args:
        examples: `Examples` with `frames`, `tracks` and `image_sizes`, in any order; `MotionViews`; a list of them; or
            pairs such as `[(a, 768), (b, 256)]`, for exactly that many windows of each in every batch. Examples without
            3D joints give no targets, for inference.
        window: VideoPose3D's is `Window(243, target="middle", ends="repeat")`, or `target="last"` if causal.
        schedule: batch size, order, length, shard and resume.
        flip: the probability of mirroring a window together with its target. `"both"` gives each window as it is and,
            as `keypoints_2` and so on, mirrored, with the fields that `average_views` needs.
        detections: take the examples' detections as the keypoints, and not the 3D joints' projections. By default
            any that are unused give a warning, which False turns off.
        joints: for examples without 3D labels, the joints that the model predicts, as names or a `JointSet`. They are
            needed to undo a flip, as they may differ from the keypoints'.
        root: the name of the joint that targets are relative to, or several for their mean. By default the pelvis,
            or without one the middle of the hips.
        image_size: `(height, width)` in pixels, for the examples whose `image_sizes` are unknown.
        reversible: add each target's `index` among the examples, and the fields that `uncrop` needs.
        as_supervised: yield `(keypoints, coords3d_true, weights)` for Keras. A joint's weight is 0 where it is unknown.
        inputs, targets: other fields for that tuple, as in `sequences.load`.

    Yields:
        Dicts. For B windows of T frames: float32 `keypoints` `[B, T, K, 2]`, in which a pixel (u, v) of a w by h image
        is (2u / w - 1, (2v - h) / w), and bool `keypoints_mask` `[B, T, K]`; float32 `coords3d_true` `[B, J, 3]` in
        **metres**, along the camera's axes and relative to the root, and bool `joint_validity_mask` `[B, J]`;
        `millimetres_per_unit` `[B]`, which is 1,000; and the strings `activity_name` and `scene_name`. Unknown points
        are 0. With `target="whole"` or `"next"`, the targets' fields have a time axis after B.

    Attributes:
        joints, keypoint_joints: the `JointSet` of the targets, and that of the keypoints.
    """

    def __init__(
        self,
        examples: Any,
        window: Window,
        schedule: Schedule,
        *,
        flip: float | str = 0.0,
        detections: bool | None = None,
        joints: Any = None,
        root: str | Sequence[str] | None = None,
        image_size: Sequence[int] | None = None,
        reversible: bool = False,
        as_supervised: bool = False,
        inputs: Any = None,
        targets: Any = None,
    ) -> None:
        recipe = loader.recipe_of(WindowLoader, locals())
        _check_window(window, schedule)
        supervised.check_unused(as_supervised, inputs=inputs, targets=targets)
        _options.choice("detections", detections, (None, False, True))
        _options.boolean("reversible", reversible)
        if isinstance(flip, str):
            _options.choice("flip", flip, ["both"])
        else:
            flip = _options.number("flip", 0 if flip is False else flip, 0, 1)
        stream = Stream.of(examples, "examples")
        sources, has_labels = _sources(stream, detections, as_supervised)
        sources, detections = _with_image_sizes(sources, image_size), bool(detections)
        seen = [(detections and source.detection_joints) or source.joints for source in sources]
        reversible = reversible or flip == "both"
        self.joints = _target_joints(sources, joints, has_labels, reversible and bool(flip))
        self.keypoint_joints = joints_lib.union(seen)
        mirror, keypoint_mirror = mirror_of(self.joints, bool(flip)), mirror_of(self.keypoint_joints, bool(flip))

        parts: list[Part] = []
        for source, own in zip(sources, seen, strict=True):
            chosen = targets_lib.find_root(source.joints, root, bool(flip)) if has_labels else np.zeros(1, np.int64)
            footage = _footage(source, window, detections, self.keypoint_joints.indices(own), keypoint_mirror)
            labelled = self.joints.indices(source.joints) if has_labels else np.zeros(0, np.int64)
            columns = joint_columns(labelled, range(len(labelled)), mirror)
            first_index = sum(len(part.footage.source) for part in parts)
            parts.append(Part(footage, first_index, chosen, columns))
        index, part_of_run = _index(parts, window, Schedule(1) if stream.counts else schedule)
        plan = _sections(schedule, stream.counts, index, part_of_run) if stream.counts else index.plan
        has_cameras = all(source.is_3d for source in sources)
        fields = targets_lib.fields(len(self.joints), index.target_shape.steps, has_labels, has_cameras, reversible)
        batches = WindowBatches(parts, index, part_of_run, (window.length, len(keypoint_mirror)), mirror, flip, fields)

        def description() -> Description:
            step = _sample(index)
            sample = batches.bind(Plan(Schedule(_SAMPLE), 1)).build(step)
            options: dict[str, Any] = {"window": window, "flip": flip, "detections": detections}
            options |= {"roots": [part.root for part in parts]}
            options |= {"joints": list(self.joints), "keypoints": list(self.keypoint_joints)}
            sizes = {name: typical_size(sample[name]) for name in ("keypoints", "coords3d_true") if name in sample}
            runs = [list(part.footage.runs) for part in parts]
            return Description(runs, options, {f"the typical size of {name}": size for name, size in sizes.items()})

        pipeline = Pipeline(
            plan,
            batches.bind,
            examples=functools.partial(_table, batches, window),
            description=description,
            is_random=flip not in (0, 1, "both") or window.is_random or any(each.is_random for each in sources),
            constant=["millimetres_per_unit"] if window.is_random and flip != "both" else ["index", *LABELS],
            supervise=_for_keras(parts, inputs, targets) if as_supervised else None,
        )
        if flip == "both":
            both = with_views(dataclasses.replace(pipeline, is_random=True), 2)
            pipeline = dataclasses.replace(both, is_random=pipeline.is_random)
        _warn_of_odd_runs(batches)
        if has_labels:
            _warn_of_unknown_roots(parts)
        self._start(pipeline, recipe)


load_windows = loader.load_function(WindowLoader, "load_windows")


def _check_window(window: Window, schedule: Schedule) -> None:
    if not isinstance(window, Window):
        raise TypeError(f"window={window!r:.80} is not allowed: use pose.Window(243, target='middle', ends='repeat').")
    check_schedule(schedule)
    if window.too_short == "pad":
        raise ValueError("too_short='pad' is for motion.load. To keep short runs of frames, use ends='repeat'.")
    if schedule.buckets is not None:
        raise ValueError("buckets needs examples of varying length, and windows have one: leave it out.")


def _sources(stream: Stream, detections: bool | None, as_supervised: bool) -> tuple[list[PoseSource], bool]:
    """Returns the sets that have examples, and whether they have 3D joints."""
    sources = [source for source in stream.parts if len(source)]
    labelled = {source.is_3d and source.has_labels for source in sources}
    if len(labelled) > 1 or (as_supervised and not any(labelled)):
        raise ValueError(
            "Examples without coords3d and cameras have no targets. They are for inference: load them on their own, "
            "without as_supervised."
        )
    videos = [source for source in sources if isinstance(source, Examples)]
    if any(each.frames is None for each in videos):
        raise ValueError(
            "Windows over time need each example's frame number, and these examples have none. Use a video dataset, "
            "or pose.Examples(..., frames=, tracks=)."
        )
    if detections and not (videos and all(each.detection_joints or not each.is_3d for each in videos)):
        raise ValueError(
            "detections=True needs a detector's points in each set of Examples: add them with with_detections, or with "
            "pose.read(..., detections=)."
        )
    if detections is None and any(each.detections_differ for each in videos):
        _warn(
            "These examples have detections, which are unused: the keypoints are the 3D joints' projections. Set "
            "detections=True, or False to turn this warning off."
        )
    return sources, any(labelled)


def _target_joints(sources: list[PoseSource], given: Any, has_labels: bool, undoes_flips: bool) -> joints_lib.JointSet:
    own = joints_lib.union([each.joints for each in sources])
    if given is None and undoes_flips and not has_labels:
        raise ValueError(
            "Undoing a flip needs the joints that the model predicts, and examples without 3D labels do not say which. "
            "Set joints=, such as pose.H36M, or examples.joints if they are the keypoints' own."
        )
    joints = own if given is None else joints_lib.as_joint_set(given)
    if has_labels and joints.names != own.names:
        raise ValueError("joints= is for examples without 3D labels. Choose among labels with examples.with_joints.")
    return own if has_labels else joints


def _with_image_sizes(sources: list[Any], size: Sequence[int] | None) -> list[PoseSource]:
    lacking = [
        isinstance(each, Examples) and (each.image_sizes is None or not each.image_sizes.all()) for each in sources
    ]
    if size is None and any(lacking):
        raise ValueError(
            "Keypoints are normalised by their image's size, which some of these examples lack. Set "
            "image_size=(height, width), or give pose.Examples its image_sizes."
        )
    if size is None:
        return sources
    if np.shape(size) != (2,) or not any(lacking):
        fault = "is not (height, width)" if any(lacking) else "would have no effect: all these examples have their own"
        raise ValueError(f"image_size={size!r} {fault}.")
    sides = np.array([_options.integer("image_size", side, 1, 1 << 30) for side in size], np.int32)
    sources = [copy.copy(each) if lacks else each for each, lacks in zip(sources, lacking, strict=True)]
    for each in itertools.compress(sources, lacking):
        known = np.zeros((len(each), 2), np.int32) if each.image_sizes is None else each.image_sizes
        is_known = known.min(axis=1) > 0
        each.image_sizes = np.where(is_known[:, None], known, sides)
        if each.is_3d:
            checks.warn_of_swapped(each.image_sizes[~is_known], each.camera_ids[~is_known], each.cameras)
    return sources


def _footage(source: Any, window: Window, detections: bool, columns: np.ndarray, mirror: np.ndarray) -> Footage:
    if isinstance(source, MotionViews):
        return Staged(source, window, columns, mirror)
    return Videos(source, window, detections and source.is_3d, columns, mirror)


def _index(parts: Sequence[Part], window: Window, schedule: Schedule) -> tuple[Windows, np.ndarray]:
    """Returns the windows over all parts' runs, and each run's part."""
    lengths = [part.footage.runs.lengths for part in parts]
    starts = np.concatenate([each.cumsum() - each for each in lengths])
    part_of_run, numbers = np.repeat(np.arange(len(parts)), list(map(len, lengths))), np.arange(len(starts))

    def name(run: int) -> str:
        part = parts[part_of_run[run]]
        return f"from example {part.first_index + part.footage.runs.order[starts[run]]}"

    naming = Naming(name, numbers, "runs of consecutive frames", "ends='repeat'")
    return Windows(window, Spans(numbers, starts, np.concatenate(lengths)), schedule, naming), part_of_run


def _sections(schedule: Schedule, counts: list[int], index: Windows, part_of_run: np.ndarray) -> Steps:
    sizes = np.bincount(part_of_run[index.spans.clips], index.per_span, len(counts)).astype(np.int64)
    if not sizes.all():
        raise ValueError(f"Set {sizes.argmin()} of examples has no window: use a shorter one, or ends='repeat'.")
    return Sections(schedule, [Plan(Schedule(1), size) for size in sizes.tolist()], counts)


def _sample(index: Windows) -> Step:
    """Returns some evenly spaced windows."""
    ids = np.unique(np.linspace(0, index.plan.count - 1, _SAMPLE).astype(np.int64))
    return Plan(Schedule(len(ids)), index.plan.count, selection=Selection(ids)).step(0)


def _table(batches: WindowBatches, window: Window, ids: np.ndarray) -> dict[str, np.ndarray]:
    footages, windows = [part.footage for part in batches.parts], batches.index.table(ids)
    firsts, runs = np.array([part.first_index for part in batches.parts]), windows["clip"]
    order = np.concatenate([footage.runs.order + first for footage, first in zip(footages, firsts, strict=True)])
    index = order[firsts[batches.part_of_run[runs]] + windows["start"] + window.lead]
    steps = np.concatenate([footage.runs.steps for footage in footages])
    table = joined_table([footage.source.table for footage in footages], firsts, index)
    return table | {"index": index, "run": runs, "frame_step": steps[runs]}


def _for_keras(parts: Sequence[Part], inputs: Any, targets: Any) -> functools.partial[supervised.Supervised]:
    if inputs is None and (missing := sum(part.footage.missing for part in parts)):
        _warn(
            f"{missing:,} keypoints are unknown, and a model cannot tell their 0 from the image's centre. Give it the "
            "mask, with inputs=('keypoints', 'keypoints_mask'), or accept that with inputs='keypoints'."
        )
    return functools.partial(
        supervised.choose,
        inputs=inputs,
        targets="coords3d_true" if targets is None else targets,
        default_inputs="keypoints",
        masks={"coords3d_true": "joint_validity_mask"},
    )


def _warn_of_odd_runs(batches: WindowBatches) -> None:
    # A video's rate is unknown, so videos are compared by their steps and motion capture by its rates.
    rates = {f"{part.footage.source.fps:.4g}" for part in batches.parts if isinstance(part.footage, Staged)}
    if len(rates) > 1:
        _warn(
            f"These MotionViews have {some(sorted(rates, key=float))} frames a second, so their windows last different "
            "times. Give their sources one fps, and them one stride."
        )
    videos = [part.footage.runs for part in batches.parts if isinstance(part.footage, Videos)]
    steps = sorted({step for runs in videos for step in np.unique(runs.steps[runs.lengths > 1]).tolist()})
    if len(steps) > 1:
        _warn(
            f"These tracks have steps of {some(steps)} frames, so their windows last different times "
            "unless their frame rates differ as much. Read all with the same frame_step."
        )
    elif steps and steps[0] > _LARGEST_STEP:
        _warn(
            f"These examples are {steps[0]:,} frames apart, which leaves little motion between them. Read the test set "
            "with the training set's frame_step, and thin out the targets with Window(stride=)."
        )
    rows, spacing = batches.rows(_sample(batches.index)), batches.index.spacing
    if (repeats := (rows.frames(spacing) != rows._replace(bounds=None).frames(spacing)).mean()) > 0.5:
        lengths = batches.index.spans.lengths
        _warn(
            f"About {repeats:.0%} of the windows' frames are repeats: the tracks fall into {len(lengths):,} runs "
            f"of consecutive frames with a median length of {np.median(lengths):,.0f}. Check frames= and tracks=, keep "
            "frames without a detection as NaN instead of leaving them out, or use a shorter window."
        )


def _warn_of_unknown_roots(parts: Sequence[Part]) -> None:
    counts = (part.footage.lacking(part.root) for part in parts if isinstance(part.footage, Videos))
    if unknown := sum(counts):
        _warn(
            f"{unknown:,} examples have no label for the root, so all joints of their targets are masked. Another "
            "root= may keep them."
        )


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=4)
