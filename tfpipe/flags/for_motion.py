"""From flags to a motion source, its features and `motion.Loader`."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

from tfpipe import _options, motion
from tfpipe.errors import DataWarning
from tfpipe.flags import batching, definitions, motion_features
from tfpipe.flags.batching import schedule, split_lists, training_options
from tfpipe.flags.definitions import (
    AMASS_CLIP_FLAGS,
    AMASS_FLAGS,
    BVH_FLAGS,
    HUMANML3D_FLAGS,
    MOTION_HOLDOUTS,
    WHOLE_CLIP_FLAGS,
    WINDOW_FLAGS,
)
from tfpipe.flags.values import changed, number, numbers, pairs, refuse, split, without_prefix
from tfpipe.motion.data.clip_store import Clips
from tfpipe.motion.data.sources import InMemory, Source
from tfpipe.motion.splits import SPLIT_NAMES, Holdout, training_split
from tfpipe.motion.windows import Cut


def loader(value: dict[str, Any], phase: str, as_supervised: bool) -> motion.Loader:
    foreign = [name for name in definitions.EVENT_ONLY_FLAGS if name not in definitions.SHARED_WITH_MOTION]
    refuse(value, [*foreign, "keep_steps"], "is for event datasets, not for motion")
    cut, batches, augment, segments = _cut(value, phase), schedule(value, phase), _augment(value), _segments(value)
    if phase != "train" and (cut.is_random or value["dataset"] == "humanml3d"):
        # Crops and captions have to be drawn. A stream of one epoch draws the same in every loop, and in every run.
        batches = dataclasses.replace(batches, seed=0, epochs=1)
    motion_features.check(value)
    hidden = value["random_occlusion"]
    clips = stored_clips(value)
    made = motion.Loader(
        clips,
        cut,
        batches,
        *_inputs_and_targets(value, clips, as_supervised),
        split="validation" if phase == "valid" and lists_validation(value) else split(value, phase),
        holdout=holdout(value, clips, segments),
        segments=segments,
        occlusion=motion.RandomOcclusion(abs(hidden), value["seed"], add=hidden < 0) if hidden else None,
        augment=augment if phase == "train" and augment.is_on else None,
        canonical=value["canonical"],
        as_supervised=as_supervised,
        rebuild=value["rebuild_cache"],
        **training_options(value, phase),
    )
    return batching.sampled(made, value, phase)


def lists_validation(value: dict[str, Any]) -> bool:
    """Whether the phase `"valid"` is the validation list of `--split_lists`."""
    return not value["validate_on"] and "validation" in split_lists(value)


def predicts_columns(value: dict[str, Any]) -> bool:
    """Whether the targets are columns of `--segments_table`, and not features."""
    of_frames = value["target_features"] or _predicts_frames(value)
    return bool(value["target_names"] or (value["segments_table"] and not of_frames))


def _predicts_frames(value: dict[str, Any]) -> bool:
    return value["cut_into"] == "windows" and value["window_target"] not in ("last", "middle")


def _inputs_and_targets(value: dict[str, Any], clips: Clips, as_supervised: bool) -> tuple[Any, Any]:
    given, wanted = motion_features.names(value)
    features = motion_features.Features(value, clips)
    inputs = features.joined(given, value["replace_occluded"])
    if predicts_columns(value):
        return inputs, value["target_names"] or None
    if (
        value["dataset"] == "humanml3d"
        and value["cut_into"] == "clips"
        and not as_supervised
        and not value["target_features"]
    ):
        # The motion comes with its caption, and a second copy of it would double the batch.
        return inputs, None
    return inputs, inputs if wanted == given and value["replace_occluded"] is None else features.joined(wanted)


def _augment(value: dict[str, Any]) -> motion.Augment:
    options = without_prefix("aug_", changed(value, [*definitions.MOTION_AUGMENT_FLAGS, "aug_noise"]))
    if "speed" in options:
        ends = numbers(value, "aug_speed", "0.8,1.25")
        options["speed"] = ends[0] if len(ends) == 1 else ends
    if "noise" in options:
        options["noise"] = number("aug_noise", ",".join(options["noise"]), "0.005")
    if not options.get("noise"):
        refuse(value, ["aug_noise_distribution", "aug_clean_targets"], "needs --aug_noise")
    return motion.Augment(**options)


def _segments(value: dict[str, Any]) -> motion.Segments | None:
    if not value["segments_table"]:
        refuse(value, ["segments_unit", "segments_fps", "target_names"], "needs --segments_table")
        return None
    if value["target_names"]:
        refuse(value, ["target_features"], "cannot be used with --target_names")
        if _predicts_frames(value):
            raise ValueError("--target_names predicts no frames: set --window_target=last or --cut_into=clips.")
    return motion.Segments(value["segments_table"], value["segments_unit"], value["segments_fps"])


def stored_clips(value: dict[str, Any]) -> Clips:
    return motion.clips(source(value), cache_dir=value["cache_dir"], rebuild=value["rebuild_cache"])


def source(value: dict[str, Any]) -> Source:
    name, folder = value["dataset"], value["manual_dir"]
    _options.choice("dataset", name, definitions.MOTION_DATASETS)
    if name not in ("bvh", "unoc"):
        refuse(value, BVH_FLAGS, "is for BVH files")
    if name != "humanml3d":
        refuse(value, HUMANML3D_FLAGS, "is for --dataset=humanml3d")
    if name == "amass":
        options = amass_options(value) | _amass_clip_options(value) | _clip_options(value)
        return motion.Amass(folder, data_dir=value["data_dir"], **options)
    if not folder:
        raise ValueError(f"--dataset={name} needs --manual_dir, the folder with its files.")
    read = {"amass_lmdb": None, "humanml3d": "body_model"}.get(name, "source_fps")
    refuse(value, [flag for flag in AMASS_FLAGS | AMASS_CLIP_FLAGS if flag != read], "is for --dataset=amass")
    if name == "amass_lmdb":
        return motion.Lmdb(folder, **_clip_options(value))
    if name == "humanml3d":
        options = without_prefix("humanml3d_", changed(value, [*HUMANML3D_FLAGS, "body_model"]))
        if "amass" not in options:
            refuse(value, [*HUMANML3D_FLAGS, "body_model"], "needs --humanml3d_amass")
        return motion.HumanML3D(folder, **options, **_clip_options(value))
    options = {flag.removeprefix("bvh_"): given for flag, given in changed(value, BVH_FLAGS).items()}
    kind = motion.Unoc if name == "unoc" else motion.Bvh
    return kind(folder, source_fps=_one_rate(value), **options, **_clip_options(value))


def file_clip(value: dict[str, Any], path: Path) -> motion.Clip:
    """Returns a single BVH or AMASS file, read as the flags say. No cache is made."""
    refuse(value, ["manual_dir", "subsets", *HUMANML3D_FLAGS], "chooses a dataset's files, and a single file was named")
    if path.suffix.lower() == ".bvh":
        single = source(value | {"dataset": "bvh", "manual_dir": path, "bvh_end_sites": True})
    elif path.suffix.lower() == ".npz":
        refuse(value, BVH_FLAGS, "is for BVH files")
        models = value["body_model"] and motion.BodyModels(value["body_model"], value["body_gender"])
        clip = motion.read_amass(path, models, source_fps=_one_rate(value), **_amass_clip_options(value))
        single = InMemory([clip], **_clip_options(value))
    else:
        raise ValueError(f"{path}: it is neither a .bvh nor an AMASS .npz file. For a folder, set --dataset.")
    return next(iter(single.open().entries())).clip


def amass_options(value: dict[str, Any]) -> dict[str, Any]:
    options = {name: value[name] for name in ("body_model", "subsets", "flavour", "skip_damaged")}
    rates = value["source_fps"] and pairs("source_fps", value["source_fps"])
    return options | {"gender": value["body_gender"], "source_fps": rates or None}


def _amass_clip_options(value: dict[str, Any]) -> dict[str, Any]:
    return without_prefix("amass_", changed(value, AMASS_CLIP_FLAGS))


def _clip_options(value: dict[str, Any]) -> dict[str, Any]:
    if not value["keep_joints"]:
        refuse(value, ["keep_parents"], "needs --keep_joints")
    options = {name: value[name] for name in ("to_up", "keep_parents")}
    return options | {"joints": value["keep_joints"], "reference_skeleton": _reference_skeleton(value)}


def _reference_skeleton(value: dict[str, Any]) -> Any:
    if not value["reference_gender"]:
        return value["reference_skeleton"]
    if value["dataset"] in ("bvh", "unoc", "humanml3d"):
        raise ValueError("--reference_gender is for AMASS's clips.")
    if not (models := value["reference_skeleton"] or value["body_model"]):
        raise ValueError("--reference_gender needs --body_model or --reference_skeleton, a folder of body models.")
    return motion.rest_pose(models, gender=value["reference_gender"], hands=value["amass_hands"])


def _one_rate(value: dict[str, Any]) -> float | None:
    return number("source_fps", ",".join(value["source_fps"]), "120") if value["source_fps"] else None


def _cut(value: dict[str, Any], phase: str) -> Cut:
    kind = value["cut_into"]
    if kind != "clips":
        refuse(value, batching.BUCKET_FLAGS, "needs examples of varying length: set --cut_into=clips")
        refuse(value, WHOLE_CLIP_FLAGS, "needs --cut_into=clips")
    if kind != "windows":
        kept = "window_stride" if kind == "frames" else "window_spacing"
        refuse(value, [flag for flag in WINDOW_FLAGS if flag != kept], f"cannot be used with --cut_into={kind}")
        lengths = without_prefix("clip_", changed(value, WHOLE_CLIP_FLAGS))
        return (motion.Frames if kind == "frames" else motion.WholeClips)(value[kept], **lengths)
    return window(value, phase)


def window(value: dict[str, Any], phase: str, ends: str = "inside") -> motion.Window:
    """`ends` is for where `--window_ends` is unset."""
    options = {flag.removeprefix("window_"): value[flag] for flag in WINDOW_FLAGS}
    if options["per_clip"] == "random" and phase != "train":
        # Evaluation must see the same frames every time.
        options["per_clip"] = "middle"
    options["ends"] = options["ends"] or ends
    return motion.Window(**options)


def holdout(value: dict[str, Any], clips: Clips, segments: motion.Segments | None = None) -> Holdout:
    """Clips that have no splits of their own, and of which `train` is asked, lose their ends to the test.

    With segments, whole clips are held out instead, so that no segment is both trained and tested on.
    """
    if value["split_lists"]:
        refuse(value, definitions.HOLDOUT_FLAGS, "cannot be used with --split_lists")
        return motion.ByName(**split_lists(value))
    if value["holdout"] not in (None, *MOTION_HOLDOUTS):
        raise ValueError(f"--holdout={value['holdout']} is for event datasets: use {' or '.join(MOTION_HOLDOUTS)}.")
    shares = value["test_share"], value["validation_share"]
    has_splits = training_split(clips.catalogue, None) == "train"
    if segments and not has_splits and value["holdout"] is None:
        # The loader gives the table's warnings.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            has_splits = segments.annotations(clips.catalogue, clips[0].fps).holdout is not None
    by_split = all(name.partition("[")[0] in SPLIT_NAMES for name in value["train_on"].lower().split("+"))
    if value["holdout"] is None and (has_splits or not by_split):
        refuse(value, ["test_share", "validation_share"], "needs --holdout: without it, the clips are chosen by name")
        return None
    if value["holdout"] is None and value["test_on"].lower() not in (*SPLIT_NAMES, "all"):
        raise ValueError(f"--test_on={value['test_on']} names a folder: name the others with --train_on, as in a+b.")
    kind = value["holdout"] or ("clips" if segments else "last")
    # Not by --seed: runs that differ only in that must share a test set.
    return motion.ByClip(*shares) if kind == "clips" else motion.LastFraction(*shares)
