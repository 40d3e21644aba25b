"""Finds a dataset's annotation files in its folder, and its splits among them."""

import os
import re
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfpipe import _files, _options
from tfpipe._files import FilePath
from tfpipe._progress import progress
from tfpipe.core import splits
from tfpipe.errors import DataError, DataWarning, some
from tfpipe.pose.data import readers
from tfpipe.pose.data.examples import Examples, concatenate
from tfpipe.pose.data.readers import Subjects

# Protocol 2.
H36M_SUBJECTS = {"train": (1, 5, 6, 7, 8), "valid": (), "test": (9, 11)}

# The last is for the files whose names give no split.
_SPLITS = (*H36M_SUBJECTS, "")
_SPLIT_WORDS = splits.aliases_without("testing", "vald")
_DEPTH = 3
_IMAGE_FOLDER = re.compile(r"image.*|(train|val|test)\d{4}", re.IGNORECASE)


class _FolderLayout(NamedTuple):
    """`files` matches annotation files. Where there are any, those that `usual` matches are the only ones taken."""

    read: Callable[..., Examples]
    folders: tuple[str, ...]
    files: str
    usual: tuple[str, ...]
    example: str


_LAYOUTS = {
    "h36m": _FolderLayout(
        readers.read_h36m,
        ("h36m", "human36m"),
        r"subject\d+_data\.json$|h36m[^/]*\.npz$",
        (r"_data\.json$", r"fps50/h36m_(train|test)\.npz$", r"h36m_(train|test)\.npz$"),
        "annotations/Human36M_subject1_data.json or annotation_body3d/fps50/h36m_train.npz",
    ),
    "mpi_inf_3dhp": _FolderLayout(
        readers.read_3dhp,
        ("mpiinf3dhp", "3dhp"),
        r"3dhp[^/]*\.npz$",
        (r"3dhp_(train|test_valid|test)\.npz$",),
        "annotations/mpi_inf_3dhp_train.npz",
    ),
    "3dpw": _FolderLayout(
        readers.read_3dpw, ("3dpw",), r"(^|/)(train|validation|test)/[^/]+\.pkl$", (), "sequenceFiles/train/*.pkl"
    ),
    "coco": _FolderLayout(
        readers.read_coco,
        ("coco", "coco2017", "mscoco"),
        r"(keypoints|coco)[^/]*\.json$",
        (r"person_keypoints_\w+2017\.json$", r"person_keypoints_[^/]*\.json$"),
        "annotations/person_keypoints_train2017.json",
    ),
    "mpii": _FolderLayout(
        readers.read_mpii,
        ("mpii",),
        r"mpii[^/]*\.json$|(^|/)(annot/)?(train|valid|val|test)\.json$",
        (r"(mpii_|^|/)(train|valid|val|test)\.json$",),
        "annotations/mpii_train.json or annot/train.json",
    ),
}
NAMES = tuple(_LAYOUTS)


def read(
    name: str,
    folder: FilePath,
    split: str = "train",
    *,
    subjects: Subjects = None,
    frame_step: int = 1,
    image_dir: FilePath | None = None,
    cache_dir: FilePath | None = None,
    detections: FilePath | bool | None = None,
    detection_joints: Any = None,
    correct_s9: bool | None = None,
    joint_names: Any = None,
    category: str | int | None = None,
    min_score: float | None = None,
) -> Examples:
    """Returns a split of a dataset that lies in its usual layout.

    Args:
        name: `"h36m"`, `"mpi_inf_3dhp"`, `"3dpw"`, `"coco"` or `"mpii"`.
        folder: the dataset's own, or one that holds it under that name.
        split: `"train"`, `"valid"`, `"test"`, `"trainval"`, `"all"`, several joined by `+`, or a slice such as
            `"train[:90%]"`, which counts examples in the files' order.
        subjects: for the first two, the subjects' numbers. For Human3.6M they replace the split's own.
        frame_step: for the first three, keep the frames whose number divides by this.
        image_dir, cache_dir: as in `read_coco`.
        detections, detection_joints: for the first two, as in `read_h36m`. For 3DPW, `detections=True`.
        correct_s9: for Human3.6M, as in `read_h36m`.
        joint_names, category, min_score: for COCO, as in `read_coco`.
    """
    _options.choice("dataset", name, NAMES)
    terms = splits.parse(split, _SPLITS, name)
    root, files = _find(name, _files.expand_home(folder, "folder"))
    subjects = None if subjects is None else readers.subject_numbers(subjects)
    options: dict[str, Any] = {"cache_dir": cache_dir}
    for option, value, takers in (
        ("subjects", subjects, NAMES[:2]),
        ("frame_step", None if _options.integer("frame_step", frame_step, 1) == 1 else frame_step, NAMES[:3]),
        ("detections", None if detections is False else detections, NAMES[:3]),
        ("detection_joints", detection_joints, NAMES[:2]),
        ("correct_s9", correct_s9, ["h36m"]),
        ("joint_names", joint_names, ["coco"]),
        ("category", category, ["coco"]),
        ("min_score", min_score, ["coco"]),
    ):
        if value is not None and name in takers:
            options[option] = value
        elif value is not None:
            raise ValueError(f"{option}={value!r} cannot apply to {name}: it is for {', '.join(takers)}.")
    wanted = [each for each in _SPLITS if any(each in term.names for term in terms)]
    if name == "h36m":
        options["subjects"] = _h36m_subjects(wanted) if subjects is None else subjects
        chosen = [file for file in files if _may_hold(file, options["subjects"])]
    else:
        chosen = [file for file in files if _split_of(file) in wanted]
    if len(chosen) > 1 and "detections" in options and "subjects" in options:
        # Only its content says whom one of mmpose's files holds, and the detections need not cover the other files.
        plain = {"subjects": options["subjects"], "cache_dir": cache_dir}
        plain |= {"correct_s9": False} if name == "h36m" else {}
        chosen = [f for f in chosen if f.lower().endswith(".json") or _LAYOUTS[name].read(root / f, image_dir, **plain)]
    if len(chosen) > 1 and str(detections).lower().endswith(".npy"):
        raise ValueError(
            f"detections={detections!r} has the rows of one annotation file, but this split has {some(chosen)}. Read "
            "each with its own detections, and give the loader the list."
        )
    parts = [_LAYOUTS[name].read(root / file, image_dir, **options) for file in progress(f"Reading {name}", chosen)]
    kept = np.zeros(sum(map(len, parts)), np.bool_)
    for term in terms:
        # A file of Human3.6M may hold several splits. Its reader has left out the subjects that no term wants.
        theirs = _h36m_subjects(term.names) if name == "h36m" and subjects is None else subjects
        inside = [
            np.isin(part.subjects, theirs)
            if name == "h36m" and theirs is not None and len(terms) > 1
            else np.full(len(part), name == "h36m" or _split_of(file) in term.names)
            for file, part in zip(chosen, parts, strict=True)
        ]
        if not len(rows := term.take(np.flatnonzero(np.concatenate(inside or [kept])))):
            whom = f" of the subjects {theirs}" if theirs else ""
            raise NoExamples(
                f"{root}: {name} has no examples{whom} in the split {term.text!r}. Its files are {some(files)}."
            )
        kept[rows] = True
    if any(part.joints != parts[0].joints for part in parts):
        raise DataError(f"{root}: {some(chosen)} do not have the same joints. Read them one by one.")
    whole = concatenate([part for part in parts if len(part)])
    if absent := [subject for subject in options.get("subjects") or () if subject not in whole.subjects]:
        message = f"{root}: {name} lacks the subjects {absent} of this split."
        warnings.warn(f"{message} Results may not compare with published ones.", DataWarning, stacklevel=2)
    return whole if kept.all() else whole[kept]


class NoExamples(DataError):
    """The dataset is there, but the split is empty."""


def _find(name: str, folder: Path) -> tuple[Path, list[str]]:
    layout = _LAYOUTS[name]
    if not folder.is_dir():
        raise DataError(f"{folder}: there is no such folder. It must hold {name}, such as {layout.example}.")
    named = (entry for entry in sorted(folder.iterdir()) if re.sub(r"[\W_]", "", entry.name).lower() in layout.folders)
    root = next((entry for entry in named if entry.is_dir()), folder)
    found = []
    for parent, folders, names in os.walk(root, followlinks=True):
        inner = Path(parent).relative_to(root)
        # Folders of images can hold millions of files.
        skipped = len(inner.parts) >= _DEPTH
        folders[:] = [each for each in folders if not (skipped or _IMAGE_FOLDER.fullmatch(each) or each[0] in "._")]
        found += [(inner / each).as_posix() for each in names if each[0] != "."]
    found = sorted(file for file in found if re.search(layout.files, file, re.IGNORECASE))
    if not found:
        raise DataError(f"{root}: it holds no annotations of {name}, such as {layout.example}.")
    usual = ([file for file in found if re.search(pattern, file, re.IGNORECASE)] for pattern in layout.usual)
    files = next((each for each in usual if each), found)
    kinds = [(file.rpartition("/")[2], _split_of(file)) for file in files]
    if twice := [file for file, own in zip(files, kinds, strict=True) if kinds.count(own) > 1]:
        raise DataError(f"{root}: it has several copies of {name} ({some(twice)}). Name the folder of one.")
    return root, files


def _split_of(file: str) -> str:
    """Goes by the first telling word of the name, then of the folder. A sequence's own name tells nothing."""
    *folders, name = file.lower().split("/")
    words = re.findall("[a-z]+", " ".join([name] * (not name.endswith(".pkl")) + folders[-1:]))
    return next((splits.find(word, _SPLITS) or "" for word in words if word in _SPLIT_WORDS), "")


def _h36m_subjects(names: Collection[str]) -> list[int] | None:
    """Returns the subjects of these splits, or None for everyone."""
    return None if "" in names else [subject for name in names for subject in H36M_SUBJECTS[name]]


def _may_hold(file: str, subjects: Subjects) -> bool:
    named = re.search(r"subject(\d+)_data", file, re.IGNORECASE)
    return subjects is None or (int(named[1]) in subjects if named else bool(subjects))
