"""One annotation file to `Examples`. What was parsed is kept in the cache, so a rerun or a resume reads no JSON."""

import contextlib
import json
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe import _files, _options
from tfpipe._files import FilePath
from tfpipe.core.cache import cache_folder, table_file
from tfpipe.errors import DataError, DataWarning
from tfpipe.formats.containers import archives
from tfpipe.formats.pose import annotations, annotations_3d, coco, detections as detection_files, mmpose, mpii
from tfpipe.formats.pose.annotations import Table, computing
from tfpipe.kernels.pose.cameras import reprojection_errors
from tfpipe.pose import joints
from tfpipe.pose.camera import Camera
from tfpipe.pose.data import checks, image_folders, videos
from tfpipe.pose.data.examples import Examples
from tfpipe.pose.data.selections import select

Subjects = Collection[int] | None

# Raise it when a reader's table changes.
_VERSION = 8
_BODY_MILLIMETRES = 50, 20_000
_COLUMNS = ["coords3d", "coords2d", "camera_ids", "activity_names", "scene_names"]
_COLUMNS += ["frames", "tracks", "image_sizes", "image_ids", "box_scores", "category_ids"]
_DETECTOR_JOINTS = {b"h36m": joints.H36M, b"coco": joints.COCO, b"mpii": joints.MPII}
_OPENPOSE = joints.PANOPTIC.select(
    [
        *("nose", "neck", "rsho", "relb", "rwri", "lsho", "lelb", "lwri", "rhip"),
        *("rkne", "rank", "lhip", "lkne", "lank", "reye", "leye", "rear", "lear"),
    ]
)


def read_coco(
    path: FilePath,
    image_dir: FilePath | None = None,
    *,
    joint_names: Any = None,
    category: str | int | None = None,
    min_score: float | None = None,
    cache_dir: FilePath | None = None,
) -> Examples:
    """Returns the people of a COCO keypoints file, with their masks. Crowds and people with no joint are left out.

    A person whose `bbox` is absent or has no area gets 1.15 times the joints' extent.

    Args:
        image_dir: by default it is looked for beside the file and its folder, as in the publishers' layouts.
        joint_names: names or a `JointSet`, in place of the file's, which may be absent or wrong.
        category: the name or id of the one to read, where they have different keypoints.
        min_score: where a joint's third value is a detector's score, the least that counts as a label.
        cache_dir: the folder of the disposable cache, by default `$TFPIPE_CACHE_DIR` or `~/.cache/tfpipe`.
    """
    given = None if joint_names is None else joints.as_joint_set(joint_names)
    least = None if min_score is None else _options.number("min_score", min_score)
    options = None if given is None else len(given), None if category is None else str(category), least
    table = _table(coco.read_keypoints, [path], cache_dir, *options)
    skeleton = given if isinstance(joint_names, joints.JointSet) else _skeleton(path, table, given)
    examples = _examples(path, table, image_dir, skeleton, cache_dir)
    checks.warn_of_resized(examples.paths, table["image_sizes"])
    return examples


def read_boxes(
    path: FilePath,
    annotations: FilePath | None = None,
    image_dir: FilePath | None = None,
    *,
    joint_names: Any = None,
    category: str | int | None = None,
    min_score: float | None = None,
    cache_dir: FilePath | None = None,
) -> Examples:
    """Returns a person detector's boxes as examples without labels, with their `image_ids` and `box_scores`.

    Args:
        path: COCO results, a JSON list with `image_id`, `category_id`, `bbox` and `score`. It may also be a COCO
            annotation file, whose boxes then have the score 1.
        annotations: for results, the COCO file that lists the images.
        image_dir, cache_dir: as in `read_coco`.
        joint_names: the joints that the model predicts. By default those that the annotations name, or else COCO's.
        category: the name or id of the boxes to take. By default those of people.
        min_score: leave out the boxes with a lower score.
    """
    listing = path if annotations is None else annotations
    least = -np.inf if min_score is None else _options.number("min_score", min_score)
    table = _table(coco.read_boxes, [path, listing], cache_dir, None if category is None else str(category))
    if joint_names is None:
        joint_names = _skeleton(listing, table, None) if len(table["joint_names"]) else joints.COCO
    examples = _examples(listing, table, image_dir, joints.as_joint_set(joint_names), cache_dir)
    checks.warn_of_resized(examples.paths, table["image_sizes"])
    if len(examples) and (best := table["box_scores"].max()) < least:
        message = f"{path}: no box is left, as min_score={min_score} is above every score. The highest is {best:g}."
        warnings.warn(message, DataWarning, stacklevel=2)
    return examples[table["box_scores"] >= least]


def read_mpii(path: FilePath, image_dir: FilePath | None = None, *, cache_dir: FilePath | None = None) -> Examples:
    """Returns the people of an MPII JSON list, as HRNet and mmpose ship it. Arguments as in `read_coco`.

    The test list has no joints, and gives boxes for inference.
    """
    return _examples(path, _table(mpii.read_mpii, [path], cache_dir), image_dir, joints.MPII, cache_dir)


def read_h36m(
    path: FilePath,
    image_dir: FilePath | None = None,
    *,
    cameras: FilePath | None = None,
    subjects: Subjects = None,
    frame_step: int = 1,
    detections: FilePath | None = None,
    detection_joints: Any = None,
    correct_s9: bool | None = None,
    cache_dir: FilePath | None = None,
) -> Examples:
    """Returns Human3.6M from mmpose's `.npz`, or from a subject's `_data.json` with its two other files beside it.

    Args:
        cameras: mmpose's `cameras.pkl`. By default it is looked for beside the file and its folder.
        subjects: the numbers of those to keep.
        frame_step: keep the frames whose number, from 0, divides by this.
        detections: a detector's 2D points in pixels. Either a `.npy` file `[N, K, 2]`, or `[N, K, 3]` with scores,
            that has a row for each of the file's; or, for mmpose's layout, VideoPose3D's `data_2d_h36m_*.npz`.
        detection_joints: the names of those K joints, if they are not the dataset's.
        correct_s9: as published, three recordings of subject 9 lie 200 mm beside the person. True moves their joints
            and boxes back, and False leaves them. None leaves them, with a warning.
    """
    path = _files.expand_home(path, "path")
    _options.choice("correct_s9", correct_s9, (None, False, True))
    if path.suffix.lower() == ".json":
        examples, table = _h36m_json(path, image_dir, cameras, cache_dir)
    else:
        table = _table(_h36m_arrays, [path, *_camera_files(path, cameras, "cameras.pkl")], cache_dir)
        examples = _examples(path, table, image_dir, joints.H36M, cache_dir)
    examples = _with_detections(examples, table, detections, detection_joints, cache_dir)
    examples, kept = _chosen(path, examples, table, subjects, frame_step)
    return videos.with_s9(path, examples, table["misplaced"][kept], correct_s9)


def read_3dhp(
    path: FilePath,
    image_dir: FilePath | None = None,
    *,
    cameras: FilePath | None = None,
    subjects: Subjects = None,
    frame_step: int = 1,
    detections: FilePath | None = None,
    detection_joints: Any = None,
    cache_dir: FilePath | None = None,
) -> Examples:
    """Returns MPI-INF-3DHP from mmpose's `.npz`, with `cameras_train.pkl` or `cameras_test.pkl`. See `read_h36m`."""
    path = _files.expand_home(path, "path")
    files = _camera_files(path, cameras, "cameras_train.pkl", "cameras_test.pkl")
    table = _table(_3dhp_arrays, [path, *files], cache_dir)
    examples = _examples(path, table, image_dir, joints.MPI_INF_3DHP, cache_dir)
    examples = _with_detections(examples, table, detections, detection_joints, cache_dir)
    return _chosen(path, examples, table, subjects, frame_step)[0]


def read_3dpw(
    path: FilePath,
    image_dir: FilePath | None = None,
    *,
    frame_step: int = 1,
    detections: bool | None = False,
    cache_dir: FilePath | None = None,
) -> Examples:
    """Returns the people of one 3DPW sequence's `.pkl`, in the frames with a valid camera. See `read_h36m`.

    Args:
        detections: whether to add the file's own, which are OpenPose's 18 joints.
    """
    if not isinstance(detections, bool | np.bool_ | None):
        raise ValueError(f"detections={detections!r:.80} is not allowed: use True, or add others with with_detections.")
    table = _table(annotations_3d.read_3dpw, [path], cache_dir)
    examples = _examples(path, table, image_dir, joints.SMPL, cache_dir)
    # The detector errs and swaps people, so only the typical frame must agree.
    with computing(path):
        limbs = table["poses2d"][:, _OPENPOSE.indices(joints.MPII_LIMBS)]
        seen = annotations.masked(limbs[..., :2], limbs[..., 2] > 0.3), examples.camera_ids, examples.cameras
        pixels = checks.reprojection_errors(examples.with_joints(joints.MPII_LIMBS).coords3d, *seen)
        errors = pixels / examples.boxes[:, 2:].max(1, initial=0)
    if len(examples) and np.median(errors) > 0.25:
        raise DataError(
            f"{path}: the reprojection fails: the joints miss poses2d. They and cam_poses must be in metres."
        )
    if detections:
        with _as_data_error(path):
            examples = examples.with_detections(table["poses2d"], _OPENPOSE)
    return _chosen(path, examples, table, None, frame_step)[0]


def subject_numbers(subjects: Any) -> list[int]:
    """Takes one subject or several, each as 9, "9" or "S9"."""
    texts = [str(subject).strip().upper().lstrip("TS") for subject in _options.as_list(subjects)]
    if not all(text.isdecimal() for text in texts):
        raise ValueError(f"subjects={subjects!r} is not allowed: use their numbers, such as 1, 5, 6.")
    return list(map(int, texts))


def _table(
    parse: Callable[..., Iterator[Table]], paths: Sequence[FilePath], cache_dir: FilePath | None, *options: Any
) -> Table:
    members = list(map(archives.file_member, paths))
    files = [Path(member.path) for member in members]
    key = [parse.__name__, [str(file.resolve()) for file in files], options]
    with contextlib.closing(parse(*files, *options)) as pieces:  # type: ignore[type-var]
        table = table_file.open_table(cache_dir, "pose_annotations", key=key, source=[_VERSION, members], pieces=pieces)
    if remarks := [remark.decode() for remark in table.pop("remarks", ())]:
        warnings.warn(f"{files[0]}: {' '.join(remarks)}", DataWarning, stacklevel=3)
    return table


def _h36m_arrays(path: Path, *camera_files: Path) -> Iterator[Table]:
    return mmpose.read_mmpose(path, camera_files, True, _errors)


def _3dhp_arrays(path: Path, *camera_files: Path) -> Iterator[Table]:
    return mmpose.read_mmpose(path, camera_files, False, _errors)


def _errors(world: np.ndarray, pixels: np.ndarray, ids: np.ndarray, cameras: Table) -> np.ndarray:
    arrays = (cameras[f"camera_{name}"] for name in ("intrinsics", "rotation", "position", "distortion"))
    return reprojection_errors(world, pixels, ids, *arrays) if len(ids) else np.empty(0)


@contextlib.contextmanager
def _as_data_error(path: FilePath) -> Iterator[None]:
    with computing(path):
        try:
            yield
        except ValueError as error:
            raise DataError(f"{path}: {error}") from None


def _examples(
    path: FilePath, table: Table, image_dir: FilePath | None, names: Any, cache_dir: FilePath | None
) -> Examples:
    keys = [name for name in table if name.startswith("camera_") and name != "camera_ids"]
    parts = {name.removeprefix("camera_"): table[name] for name in keys}
    if image_dir is None:
        image_dir = image_folders.find(_files.expand_home(path, "path"), table["image_paths"])
    with _as_data_error(path):
        examples = Examples(
            table["image_paths"],
            table.get("boxes"),
            names,
            cameras=Camera(**parts) if parts else None,
            masks=table if "mask_bytes" in table else None,
            image_dir=image_dir,
            _reprojection_errors=table.get("errors"),
            **{name: table.get(name) for name in _COLUMNS},
        )
        # In the camera's own frame a wrong unit projects just as well as the right one.
        size = checks.body_size(examples.coords3d) if examples.is_3d else np.nan
    if size < _BODY_MILLIMETRES[0] or size > _BODY_MILLIMETRES[1]:
        raise DataError(f"{path}: its bodies come to {size:,.3g} mm, so its joints are not in this layout's units.")
    examples.subjects, examples.cache_dir = table.get("subjects"), cache_folder.root(cache_dir)
    return examples


def _skeleton(path: FilePath, table: Table, given: joints.JointSet | None) -> joints.JointSet:
    """Returns a COCO file's joints, or the given ones, with the file's bones if those fit."""
    with annotations.expecting(Path(path), "COCO's keypoints"):
        own = [joints.short_name(name.decode()) for name in table["joint_names"]]
    if given is not None and (given.edges or len(own) != len(given)):
        return given
    if given is None and len(set(own)) < len(own):
        twice = next(name for name in own if own.count(name) > 1)
        raise DataError(f"{path}: its categories name the joint {twice!r} twice. Give joint_names=.")
    names, bones = own if given is None else given.names, json.loads(table["bones"].tobytes())
    try:
        ends = np.array(bones, np.int64).reshape(-1, 2)
        # COCO counts them from 1, and some of its imitations from 0.
        return joints.JointSet(names, [(a, b) for a, b in ends - (0 not in ends)])
    except (ValueError, TypeError, OverflowError):
        # It is another set's skeleton, so even the bones that are in range would join the wrong joints.
        message = f"{path}: its skeleton names joints that it does not have, and is left out. Only pictures use it."
        warnings.warn(message, DataWarning, stacklevel=3)
    places = joints.JointSet(names).indices(joints.COCO, missing=-1)
    return joints.JointSet(names, [(places[a], places[b]) for a, b in joints.COCO.edges if min(places[[a, b]]) >= 0])


def _camera_files(path: Path, given: FilePath | None, *usual: str) -> list[FilePath]:
    """Returns those that may have the cameras, with the usual names first. The images' names decide among them."""
    if given:
        return [given]
    folders = path.absolute().parents[:2]
    found = [folder / name for folder in folders for name in usual if os.path.isfile(folder / name)]
    return [*found] or [*sorted(path.parent.glob("camera*.pkl"))] or [path.with_name(usual[0])]


def _h36m_json(
    path: Path, image_dir: FilePath | None, cameras: FilePath | None, cache_dir: FilePath | None
) -> tuple[Examples, Table]:
    start = re.sub(r"data\.json$", "", path.name, flags=re.IGNORECASE)
    others = [path.with_name(start + end) for end in ("camera.json", "joint_3d.json")]
    table = _table(annotations_3d.read_h36m_json, [path, cameras or others[0], others[1]], cache_dir)
    # The files' t is either that of R X + t or the camera's position, and only the boxes tell which.
    as_position = -np.einsum("cij,cj->ci", table["camera_rotation"], table["camera_position"])
    for position in (table["camera_position"], as_position):
        examples = _examples(path, table | {"camera_position": position}, image_dir, joints.H36M, cache_dir)
        ids = np.arange(0, len(examples), len(examples) // 5003 + 1)
        ids = ids[np.isfinite(examples.coords3d[ids]).any(axis=(1, 2))]
        with computing(path):
            if not len(ids) or checks.fill_boxes(examples.pixels(ids), examples.boxes[ids], examples.camera_ids[ids]):
                return examples, table
    raise DataError(
        f"{path}: the reprojection fails: the joints miss their boxes, whether the cameras' t is that of R X + t or "
        "their position. Joints and t must be in millimetres."
    )


def _with_detections(
    examples: Examples, table: Table, path: FilePath | None, names: Any, cache_dir: FilePath | None
) -> Examples:
    """Takes all of a file's examples, in its order."""
    if path is None:
        if names is not None:
            raise ValueError("detection_joints has no effect without detections=, the file that has them.")
        return examples
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(
            f"detections must be the path of a .npy or .npz file, not of type {type(path).__name__}: this dataset has "
            "none of its own. Add an array to the examples with with_detections."
        )
    path = _files.expand_home(path, "detections")
    if path.suffix.lower() == ".npz":
        found = _table(detection_files.read_videos, [path], cache_dir)
        rows = videos.rows_by_video(path, table, found)
        names = _DETECTOR_JOINTS.get(found["layout"][0]) if names is None else names
    else:
        found = _table(detection_files.read_rows, [path], cache_dir)
        rows = videos.rows_in_order(path, table, len(found["points"]))
    names = examples.joints if names is None else joints.as_joint_set(names)
    if (count := found["points"].shape[1]) != len(names):
        raise DataError(f"{path}: it has {count} joints, not {len(names)}. Give their names as detection_joints=.")
    with _as_data_error(path):
        return examples.with_detections(select([found["points"]], rows), names)


def _chosen(
    path: FilePath, examples: Examples, table: Table, subjects: Subjects, frame_step: int
) -> tuple[Examples, np.ndarray]:
    """Returns them with the mask that chose them."""
    kept = np.ones(len(examples), np.bool_)
    if subjects is not None:
        # For a few values this kind compares, which is several times quicker than the default's table.
        kept = np.isin(table["subjects"], subject_numbers(subjects), kind="sort")
    if _options.integer("frame_step", frame_step, 1) > 1:
        videos.check_step(path, table["frames"][kept], frame_step)
        kept &= table["frames"] % frame_step == 0
    return examples if kept.all() else examples[kept], kept
