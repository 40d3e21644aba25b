"""3D joints with cameras: Human3.6M in COCO's style, and 3DPW's pickles.

Both give world joints in millimetres. Human3.6M's `rows`, `file_rows` and `misplaced` are as in mmpose's layout.
"""

import itertools
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfpipe.formats.containers import pickles
from tfpipe.formats.limits import MAX_NAME_BYTES, Malformed
from tfpipe.formats.pose import annotations
from tfpipe.formats.pose.annotations import MILLIMETRES, PIECE_ROWS, Image, Record, Table, as_key, expecting, numbers

# S9's Greeting, SittingDown 1 and Waiting 1, by subject, action and subaction.
_MISPLACED = {("9", "5", "2"), ("9", "10", "2"), ("9", "13", "1")}
_VIDEO_KEYS = operator.itemgetter("subject", "action_idx", "subaction_idx", "cam_idx")
_JOINTS = "Human3.6M's joints"
_3DPW_SIZES = (1080, 1920), (1920, 1080)


class _Video(NamedTuple):
    subject: str
    action: str
    subaction: str
    camera: str
    activity: str


def read_h36m_json(data: Path, camera_file: Path, joint_file: Path) -> Iterator[Table]:
    """`t` is taken as in R X + t. `pose.read` tries the other meaning if the joints miss their boxes."""
    table, videos, found = _h36m_examples(data)
    tracks, frames = table["tracks"], table["frames"]
    calibration = annotations.load_json(camera_file)
    with expecting(camera_file, "Human3.6M's cameras"):
        places = {key: place for place, key in enumerate(calibration)}
        cameras = [
            annotations.camera(c["f"], c["c"], c["R"], -np.ravel(c["t"]) @ np.array(c["R"]), (0, 0, 1))
            for c in calibration.values()
        ]
        ids = np.array([places[video.camera] for video in videos], np.int64)[tracks]
        table |= annotations.cameras(cameras) | {"camera_ids": ids}
    yield table

    def as_arrays(record: Record) -> Record:
        with expecting(joint_file, _JOINTS):
            poses = {frame: pose for frame, pose in record.items() if isinstance(pose, list) and len(pose) == 17}
            return record | dict(zip(poses, numbers(list(poses.values()), 17, 3).astype(np.float32), strict=True))

    joints, unknown, absent = annotations.load_json(joint_file, as_arrays), np.full((17, 3), np.nan, np.float32), []
    with expecting(joint_file, _JOINTS):
        recordings = [joints.get(video.action, {}).get(video.subaction, {}) for video in videos]
        for start in range(0, len(frames) or 1, PIECE_ROWS):
            rows = zip(*(column[start : start + PIECE_ROWS].tolist() for column in (tracks, frames)), strict=True)
            poses = [recordings[track].get(str(frame), unknown) for track, frame in rows]
            absent += [start + row for row, pose in enumerate(poses) if pose is unknown]
            yield {"coords3d": np.array(poses, np.float32).reshape(len(poses), 17, 3)}
        names = [name.decode(errors="replace") for name in table["image_paths"][absent]]
        if 2 * len(absent) > len(frames):
            raise Malformed(f"it has no joints for most of the images in {data.name}, such as {names[0]}")
    yield annotations.remarks(found | {f"Examples that {joint_file.name} lacks, whose joints are unknown": names})


def _h36m_examples(path: Path) -> tuple[Table, list[_Video], dict[str, list[str]]]:
    """Returns what `data.json` holds, the video of each track, and what to remark on."""
    places: dict[tuple[Any, ...], int] = {}

    def shrink(record: Record) -> Any:
        if "frame_idx" in record:
            place = places.setdefault((*_VIDEO_KEYS(record), record.get("action_name") or "unknown"), len(places))
            return Image.of(record, (place, record["frame_idx"]))
        return (record["image_id"], *(record["bbox"] or [None] * 4)) if "image_id" in record else record

    with expecting(path, "Human3.6M's COCO-style data"):
        whole = annotations.load_json(path, shrink)
        for kind, key, records in ((Image, "frame_idx", whole["images"]), (tuple, "image_id", whole["annotations"])):
            if not all(isinstance(record, kind) for record in records):
                raise KeyError(key)
        by_id, found = annotations.images_by_id(whole["images"])
        listed = [by_id.get(as_key(person[0])) for person in whole["annotations"]]
        boxes = numbers([person[1:] for person in whole["annotations"]], 4)
        usable = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] >= 0).all(axis=1) & boxes[:, 2:].any(axis=1)
        usable &= np.array([image is not None for image in listed], np.bool_)
        if 2 * usable.sum() < len(usable):
            raise Malformed(f"most of its annotations, such as entry {usable.argmin()}, lack a box or a listed image")
        found["Examples left out for lack of a box or of a listed image"] = [f"entry {i}" for i in np.where(~usable)[0]]
        images = [image for image in itertools.compress(listed, usable) if image]
        own, frames = (np.array([image.more[part] for image in images], np.int64) for part in (0, 1))
        used, tracks = np.unique(own, return_inverse=True)
        every = list(places)
        videos = [_Video._make([*map(as_key, every[place][:4]), every[place][4]]) for place in used]
        table = {
            **annotations.image_columns(images),
            "boxes": boxes[usable],
            "activity_names": annotations.texts(video.activity for video in videos)[tracks],
            "subjects": np.array([int(video.subject) for video in videos], np.int64)[tracks],
            "misplaced": np.array([video[:3] in _MISPLACED for video in videos], np.bool_)[tracks],
            "frames": frames,
            "tracks": tracks,
            "rows": np.flatnonzero(usable),
            "file_rows": np.array([len(usable)]),
        }
        return table, videos, found


def read_3dpw(path: Path) -> Iterator[Table]:
    """Takes each person in the frames that have a valid camera pose and a detection. Every frame has its own camera.

    `poses2d` is `[N, 18, 3]`: OpenPose's x, y and score.
    """
    with expecting(path, "3DPW's sequences"):
        whole = pickles.decode(annotations.content(path))
        intrinsics, poses = (pickles.array(whole[key], key) for key in ("cam_intrinsics", "cam_poses"))
        joints, valid = (pickles.array(whole[key], key) for key in ("jointPositions", "campose_valid"))
        detections = pickles.array(whole["poses2d"], "poses2d")
        detections = detections.swapaxes(2, 3) if detections.shape[2:] == (3, 18) else detections
        people, frames = np.nonzero((valid > 0) & detections.any(axis=(2, 3)))
        rotations, sequence, intrinsics = poses[:, :3, :3], whole["sequence"], intrinsics.reshape(3, 3)
        if not isinstance(sequence, str) or len(sequence) > MAX_NAME_BYTES:
            raise TypeError("its sequence is no name")
        table = {
            "image_paths": annotations.paths(f"{sequence}/image_{frame:05}.jpg" for frame in frames),
            "image_sizes": np.array(annotations.size_around(intrinsics[:2, 2], _3DPW_SIZES), np.int32),
            "coords3d": (MILLIMETRES * joints[people, frames].reshape(len(frames), 24, 3)).astype(np.float32),
            "poses2d": numbers(detections[people, frames], 18, 3).astype(np.float32),
            "camera_ids": frames,
            "camera_intrinsics": np.tile(intrinsics, (len(poses), 1, 1)),
            "camera_rotation": rotations,
            "camera_position": -MILLIMETRES * np.einsum("fij,fi->fj", rotations, poses[:, :3, 3]),
            "camera_up": np.array([0.0, 1, 0]),
            "scene_names": annotations.texts([sequence] * len(frames)),
            "frames": frames,
            "tracks": people,
        }
    yield table
