"""One annotation file to `Examples`. What was parsed is kept in the store, so a rerun or a resume reads no JSON."""

import json
import os
import re
import warnings
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe import _files, _options
from tfpipe._files import FilePath
from tfpipe.core.cache import cache_folder
from tfpipe.core.cache.store import open_store
from tfpipe.errors import DataError, DataWarning
from tfpipe.formats.containers import archives
from tfpipe.formats.pose import annotations, annotations_2d, annotations_3d, images
from tfpipe.formats.pose.annotations import Table
from tfpipe.kernels.pose.cameras import reprojection_errors
from tfpipe.pose import joints
from tfpipe.pose.camera import Camera
from tfpipe.pose.data import checks
from tfpipe.pose.data.examples import Examples

Subjects = Collection[int] | None

# Raise it when a reader's table changes.
_VERSION = 5
_BODY_MILLIMETRES = 50, 20_000
_COLUMNS = ("coords3d", "coords2d", "camera_ids", "activity_names", "scene_names")
_COLUMNS += ("frames", "tracks", "image_sizes", "image_ids", "category_ids")


def read_coco(path: FilePath, image_dir: FilePath | None = None, *, cache_dir: FilePath | None = None) -> Examples:
    """Returns the people of a COCO keypoints file, with their masks. Crowds and people with no joint are left out.

    A person whose `bbox` is absent or has no area gets 1.15 times the joints' extent.

    Args:
        image_dir: by default it is looked for beside the file and its folder, as in the publishers' layouts.
        cache_dir: the folder of the disposable cache, by default `$TFPIPE_CACHE_DIR` or `~/.cache/tfpipe`.
    """
    table = _table(annotations_2d.read_coco, [path], cache_dir)
    with annotations.expecting(Path(path), "COCO's keypoints"):
        names = [joints.short_name(name.decode()) for name in table["joint_names"]]
        skeleton = joints.JointSet(names, table["edges"].tolist())
    examples = _examples(path, table, image_dir, skeleton, cache_dir)
    _warn_of_resized(examples, table["image_sizes"][:, ::-1])
    return examples


def read_mpii(path: FilePath, image_dir: FilePath | None = None, *, cache_dir: FilePath | None = None) -> Examples:
    """Returns the people of an MPII JSON list, as HRNet and mmpose ship it. Arguments as in `read_coco`."""
    return _examples(path, _table(annotations_2d.read_mpii, [path], cache_dir), image_dir, joints.MPII, cache_dir)


def read_h36m(
    path: FilePath,
    image_dir: FilePath | None = None,
    *,
    cameras: FilePath | None = None,
    subjects: Subjects = None,
    frame_step: int = 1,
    cache_dir: FilePath | None = None,
) -> Examples:
    """Returns Human3.6M from mmpose's `.npz`, or from a subject's `_data.json` with its two other files beside it.

    Args:
        cameras: mmpose's `cameras.pkl`. By default it is looked for beside the file and its folder.
        subjects: the numbers of those to keep.
        frame_step: keep the frames whose number, from 0, divides by this.
    """
    path = _files.expand_home(path, "path")
    if path.suffix.lower() != ".json":
        table = _table(annotations_3d.read_mmpose, [path, cameras or _beside(path, "cameras.pkl")], cache_dir, "h36m")
        return _chosen(_examples(path, table, image_dir, joints.H36M, cache_dir), table, subjects, frame_step)
    start = re.sub(r"data\.json$", "", path.name, flags=re.IGNORECASE)
    others = [path.with_name(start + end) for end in ("camera.json", "joint_3d.json")]
    table = _table(annotations_3d.read_h36m_json, [path, cameras or others[0], others[1]], cache_dir)
    # The files' t is either that of R X + t or the camera's position, and only the boxes tell which.
    as_position = -np.einsum("cij,cj->ci", table["camera_rotation"], table["camera_position"])
    for position in (table["camera_position"], as_position):
        examples = _examples(path, table | {"camera_position": position}, image_dir, joints.H36M, cache_dir)
        with annotations.computing(path):
            filled = not len(examples) or _fill_their_boxes(examples)
        if filled:
            return _chosen(examples, table, subjects, frame_step)
    raise DataError(
        f"{path}: the reprojection fails: the joints miss their boxes, whether the cameras' t is that of R X + t or "
        "their position. Joints and t must be in millimetres."
    )


def read_3dhp(
    path: FilePath,
    image_dir: FilePath | None = None,
    *,
    cameras: FilePath | None = None,
    subjects: Subjects = None,
    frame_step: int = 1,
    cache_dir: FilePath | None = None,
) -> Examples:
    """Returns MPI-INF-3DHP from mmpose's `.npz`, with `cameras_train.pkl` or `cameras_test.pkl`. See `read_h36m`."""
    path = _files.expand_home(path, "path")
    cameras = cameras or _beside(path, "cameras_test.pkl" if "test" in path.name.lower() else "cameras_train.pkl")
    table = _table(annotations_3d.read_mmpose, [path, cameras], cache_dir, "3dhp")
    return _chosen(_examples(path, table, image_dir, joints.MPI_INF_3DHP, cache_dir), table, subjects, frame_step)


def read_3dpw(
    path: FilePath, image_dir: FilePath | None = None, *, frame_step: int = 1, cache_dir: FilePath | None = None
) -> Examples:
    """Returns the people of one 3DPW sequence's `.pkl`, in the frames with a valid camera. See `read_h36m`."""
    table = _table(annotations_3d.read_3dpw, [path], cache_dir)
    examples = _examples(path, table, image_dir, joints.SMPL, cache_dir)
    # The detector errs and swaps people, so only the typical frame must agree.
    with annotations.computing(path):
        seen = table["detections"], examples.camera_ids, examples.cameras
        pixels = checks.reprojection_errors(examples.coords3d, *seen)
        errors = pixels / examples.boxes[:, 2:].max(1, initial=0)
    if len(examples) and np.median(errors) > 0.25:
        raise DataError(
            f"{path}: the reprojection fails: the joints miss poses2d. They and cam_poses must be in metres."
        )
    return _chosen(examples, table, None, frame_step)


def subject_numbers(subjects: Any) -> list[int]:
    """Takes one subject or several, each as 9, "9" or "S9"."""
    texts = [str(subject).strip().upper().lstrip("TS") for subject in _options.as_list(subjects)]
    if not all(text.isdecimal() for text in texts):
        raise ValueError(f"subjects={subjects!r} is not allowed: use their numbers, such as 1, 5, 6.")
    return list(map(int, texts))


def _warn_of_resized(examples: Examples, sizes: np.ndarray) -> None:
    ids = np.arange(0, len(examples), len(examples) // 20 + 1)
    for path, size in zip(examples.paths(ids), sizes[ids].tolist(), strict=True):
        if all(size) and (found := images.size(path)) and list(found) != size:
            message = f"{os.fsdecode(path)} has {found} pixels, and its annotations are for {tuple(size)}."
            warnings.warn(f"{message} Was it resized?", DataWarning, stacklevel=3)
            return


def _table(parse: Callable[..., Table], paths: Sequence[FilePath], cache_dir: FilePath | None, *options: Any) -> Table:
    members = list(map(archives.file_member, paths))
    files = [Path(member.path) for member in members]

    def flat() -> list[dict[str, np.ndarray]]:
        table = {name: np.ascontiguousarray(array) for name, array in _with_errors(parse(*files, *options)).items()}
        layout = json.dumps({name: [array.dtype.str, array.shape] for name, array in table.items()}).encode()
        table["layout"] = np.frombuffer(layout, np.uint8)
        return [{name: array.ravel().view(np.uint8) for name, array in table.items()}]

    key = [parse.__name__, [str(file.resolve()) for file in files], options]
    source = [_VERSION, members]
    arrays = open_store(cache_dir, "pose_annotations", key=key, source=source, examples=flat, count=1).arrays
    layout = json.loads(arrays["layout"].get(0).tobytes())
    table = {name: arrays[name].get(0).view(dtype).reshape(shape) for name, (dtype, shape) in layout.items()}
    if remarks := [remark.decode() for remark in table.pop("remarks", ())]:
        warnings.warn(f"{files[0]}: {' '.join(remarks)}", DataWarning, stacklevel=3)
    return table


def _with_errors(table: Table) -> Table:
    """Reprojection reads every joint, which a start from the cache should not have to."""
    if "coords3d" not in table or "coords2d" not in table:
        return table
    parts = (table[f"camera_{name}"] for name in ("intrinsics", "rotation", "position", "distortion"))
    return table | {"errors": reprojection_errors(table["coords3d"], table["coords2d"], table["camera_ids"], *parts)}


def _examples(
    path: FilePath, table: Table, image_dir: FilePath | None, names: joints.JointSet, cache_dir: FilePath | None
) -> Examples:
    keys = [name for name in table if name.startswith("camera_") and name != "camera_ids"]
    parts = {name.removeprefix("camera_"): table[name] for name in keys}
    with annotations.computing(path):
        try:
            examples = Examples(
                table["image_paths"],
                table.get("boxes"),
                names,
                cameras=Camera(**parts) if parts else None,
                masks=table if "mask_bytes" in table else None,
                image_dir=_image_dir(path, table["image_paths"]) if image_dir is None else image_dir,
                _reprojection_errors=table.get("errors"),
                **{name: table.get(name) for name in _COLUMNS},
            )
        except ValueError as error:
            raise DataError(f"{path}: {error}") from None
        # In the camera's own frame a wrong unit projects just as well as the right one.
        size = checks.body_size(examples.coords3d) if examples.is_3d else np.nan
    if size < _BODY_MILLIMETRES[0] or size > _BODY_MILLIMETRES[1]:
        raise DataError(f"{path}: its bodies come to {size:,.3g} mm, so its joints are not in this layout's units.")
    examples.cache_dir = cache_folder.root(cache_dir)
    return examples


def _chosen(examples: Examples, table: Table, subjects: Subjects, frame_step: int) -> Examples:
    kept = table["frames"] % _options.integer("frame_step", frame_step, 1) == 0
    examples.subjects = table.get("subjects")
    if subjects is not None:
        kept &= np.isin(table["subjects"], subject_numbers(subjects))
    return examples if kept.all() else examples[kept]


def _fill_their_boxes(examples: Examples) -> bool:
    """Whether, under every camera, nearly all joints of a sample lie in their boxes and span a good part of them."""
    ids = np.arange(0, len(examples), len(examples) // 5003 + 1)
    pixels, boxes, cameras = examples.pixels(ids), examples.boxes[ids], examples.camera_ids[ids]
    sides = boxes[:, 2:].max(axis=1)
    outside = np.abs(pixels - (boxes[:, :2] + boxes[:, 2:] / 2)[:, None]) - boxes[:, None, 2:] / 2
    inside = (outside < 0.15 * sides[:, None, None]).all(axis=2).mean(axis=1) > 0.8
    good = inside & (np.ptp(pixels, axis=1).max(axis=1) > sides / 10)
    return all(good[cameras == camera].mean() > 0.8 for camera in np.unique(cameras))


def _beside(path: Path, name: str) -> Path:
    places = (folder / name for folder in path.absolute().parents[:2])
    return next(filter(Path.exists, places), path.with_name(name))


def _image_dir(file: FilePath, names: np.ndarray) -> Path:
    """Returns the first of the usual folders that has any of a sample of the images."""
    path = _files.expand_home(file, "path")
    splits = re.findall(r"(?:train|val|test)[a-z]*\d*", path.stem)[-1:]
    inside = ("images", "imageFiles", *splits, *(f"images/{split}" for split in splits), "")
    folders = [root / inner for root in path.absolute().parents[:3] for inner in inside]
    sample = [os.fsdecode(name) for name in names[:: len(names) // 50 + 1]]
    present = [folder for folder in folders if folder.is_dir()]
    with_images = (folder for folder in present if any(os.path.isfile(folder / name) for name in sample))
    return next(with_images, min(present, key=lambda folder: folder in path.absolute().parents))
