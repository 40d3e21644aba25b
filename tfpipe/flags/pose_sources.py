"""From flags to the examples of the pose datasets, by split and subject."""

from typing import Any

from tfpipe import _options, pose
from tfpipe.core.splits import ALIASES
from tfpipe.errors import DataError
from tfpipe.flags import definitions, for_motion, values
from tfpipe.flags.values import Values, refuse_given
from tfpipe.pose.data.datasets import H36M_SUBJECTS, NoExamples
from tfpipe.pose.data.readers import subject_numbers

_USUAL_SUBJECTS: dict[str, Any] = {
    "h36m": H36M_SUBJECTS,
    "mpi_inf_3dhp": {"train": range(1, 9), "valid": (), "test": range(1, 7)},
}
_FLAT = ("coco", "mpii")


def examples(value: Values, phase: str) -> tuple[Any, Any]:
    """Returns the two streams. Only training has the second, and only there do counts apply."""
    names, training = values.datasets(values.source(value)["name"], "dataset"), phase == "train"
    _refuse_for(value, list(names))
    mixes = value["train_mixed"] and not value["lifting"] and next(iter(names)) not in _FLAT
    if "coco" not in (*names, *(values.datasets(value["dataset2d"], "dataset2d") if mixes else ())):
        refuse_given(value, definitions.COCO_FLAGS, "is for coco, as --dataset or --dataset2d")
    step = _frame_step(value, training)
    if value["dataset"] in definitions.MOTION_DATASETS:
        clips = for_motion.stored_clips(value)
        options: dict[str, Any] = {"holdout": for_motion.holdout(value, clips), "stride": step, "fixed": not training}
        parts: list[Any] = [pose.MotionViews(clips, values.split(value, phase), **options)]
    else:
        parts = [_part(value, name, phase, step, len(names) > 1) for name in names]
    first = _stream(parts, names if training else {})
    if not (training and mixes):
        return first, None
    names = values.datasets(value["dataset2d"], "dataset2d")
    for name in names:
        _options.choice("dataset2d", name, _FLAT)
    folder = value["manual_dir_2d"] or value["manual_dir"]
    try:
        parts = [read(value, name, folder, value["train_on_2d"]) for name in names]
    except DataError as error:
        cure = "Set --dataset2d, --manual_dir_2d or --train_on_2d, or do without by --notrain_mixed."
        raise DataError(f"{error} That is for the 2D stream. {cure}") from None
    return first, _stream([part.with_joints(value["keep_joints_2d"] or part.joints) for part in parts], names)


def read(value: Values, name: str, folder: str | None, split: str, **options: Any) -> pose.Examples:
    _options.choice("dataset", name, definitions.POSE_DATASETS)
    if not folder:
        raise ValueError(f"{name} needs --manual_dir, the folder with its files.")
    if name == "coco":
        options |= coco_options(value)
    if name == "h36m":
        options["correct_s9"] = value["correct_s9"]
    return pose.read(name, folder, split, cache_dir=value["cache_dir"], **options)


def coco_options(value: Values) -> dict[str, Any]:
    names = _joints(value["joint_names"])
    return {"joint_names": names, "category": value["coco_category"], "min_score": value["min_joint_score"]}


def uses_detections(value: Values) -> bool | None:
    return value["detections"] != ["none"] if value["detections"] else None


def _frame_step(value: Values, training: bool) -> int:
    train, test = value["train_frame_step"], value["test_frame_step"]
    if not value["lifting"] or value["window_length"] == 1:
        return train if training else test
    if "test_frame_step" in value.given and test != train:
        raise ValueError(
            f"With --test_frame_step={test} and --train_frame_step={train}, the test's windows would last another time "
            "than those in training. Leave --test_frame_step out. For fewer windows, set --window_stride."
        )
    return train


def _joints(names: list[str] | None) -> Any:
    """One name may be that of a ready set."""
    ready = getattr(pose, names[0].upper(), None) if names and len(names) == 1 else None
    return ready if isinstance(ready, pose.JointSet) else names or None


def _detections(value: Values, name: str, split: str) -> dict[str, Any]:
    """Returns the options of `pose.read`."""
    entries = value["detections"]
    if not uses_detections(value) or entries == ["own"]:
        values.refuse(value, ["detection_joints"], "needs a file in --detections")
        if entries == ["own"] and name != "3dpw":
            raise ValueError(f"--detections=own cannot apply to {name}, which has none: name a file.")
        return {"detections": entries == ["own"]}
    files = {ALIASES.get(key.lower()): file for key, _, file in (entry.partition(":") for entry in entries)}
    if None in files and len(entries) == 1:
        file = entries[0]
    elif None in files or not (file := files.get(ALIASES.get(split.partition("[")[0].lower(), split), "")):
        raise ValueError(f"--detections has no file for the split {split!r}: write it as train:a.npy,test:b.npy.")
    return {"detections": file, "detection_joints": _joints(value["detection_joints"])}


def _refuse_for(value: Values, names: list[str]) -> None:
    why = f"cannot apply to --dataset={value['dataset']}"
    if names[0] not in definitions.MOTION_DATASETS:
        for_clips = definitions.MOTION_SOURCE_FLAGS | definitions.HOLDOUT_FLAGS
        refuse_given(value, [name for name in for_clips if name != "keep_joints"], why)
    else:
        refuse_given(value, ["detections", "detection_joints", "image_size"], why)
    if "h36m" not in names:
        refuse_given(value, ["correct_s9"], why)
    if len({name in _FLAT for name in names}) > 1:
        raise ValueError(f"--dataset={value['dataset']} has 2D datasets among 3D ones: name those in --dataset2d.")
    if not any(name in _USUAL_SUBJECTS for name in names):
        refuse_given(value, definitions.SUBJECT_FLAGS, f"{why}, which has no subjects")
    if all(name in _FLAT for name in names):
        mixing = [name for name in definitions.MIXING_FLAGS if name != "train_mixed" or value[name]]
        refuse_given(value, [*mixing, "train_frame_step", "test_frame_step"], f"{why}, which has 2D photos only")
        values.refuse(value, ["lifting"], f"{why}, which has 2D photos only")


def _stream(parts: list[Any], names: dict[str, int | None]) -> Any:
    if any(count is not None for count in names.values()):
        return list(zip(parts, names.values(), strict=True))
    return parts[0] if len(parts) == 1 else parts


def _part(value: Values, name: str, phase: str, step: int, among_others: bool) -> pose.Examples:
    def of(split: str) -> pose.Examples:
        options: dict[str, Any] = {} if name in _FLAT else {"frame_step": step}
        if name in _USUAL_SUBJECTS and any(value[flag] for flag in definitions.SUBJECT_FLAGS):
            options["subjects"] = _subjects(value, name, split)
            # Validation subjects are taken from the training files.
            split = "train" if split == "valid" else split
        return read(value, name, value["manual_dir"], split, **options, **_detections(value, name, split))

    try:
        found = of(value["validate_on"] or "valid" if phase == "valid" else values.split(value, phase))
    except NoExamples:
        if phase != "valid" or value["validate_on"] or value["valid_subjects"]:
            raise
        found = of(value["test_on"])
    if value["keep_joints"]:
        return found.with_joints(value["keep_joints"])
    # One name marks different points of the body in different 3D datasets. SMPL's go without a suffix.
    return found.with_suffix(f"_{name.rpartition('_')[2]}") if among_others and name in _USUAL_SUBJECTS else found


def _subjects(value: Values, name: str, split: str) -> list[int]:
    if split not in ("train", "valid", "test", "trainval"):
        raise ValueError(f"The subject flags choose among train, valid, test and trainval, not {split!r}.")
    usual = _USUAL_SUBJECTS[name]
    given = {part: subject_numbers(value[f"{part}_subjects"] or ()) for part in usual}
    # 3DHP numbers its test subjects anew.
    rivals = [("train", "valid"), ("test",)] if name == "mpi_inf_3dhp" else [tuple(usual)]
    for group in rivals:
        named = [subject for part in group for subject in set(given[part])]
        if twice := [subject for subject in named if named.count(subject) > 1]:
            raise ValueError(
                f"Subject {twice[0]} is in two of the subject flags, so it would be tested on after training."
            )
    chosen = []
    for part in ("train", "valid") if split == "trainval" else (split,):
        taken = {subject for group in rivals if part in group for other in group for subject in given[other]}
        chosen += given[part] or [subject for subject in usual[part] if subject not in taken]
    return chosen
