"""3D joints with cameras: Human3.6M in COCO's style, mmpose's arrays for it and MPI-INF-3DHP, and 3DPW's pickles.

All give world joints in millimetres. `subjects` and `frames` are for choosing examples.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.formats.containers import npz, pickles
from tfpipe.formats.limits import MAX_NAME_BYTES, Malformed
from tfpipe.formats.pose import annotations
from tfpipe.formats.pose.annotations import CAMERA_FRAME_UP, Table, as_key, expecting, numbers

_MILLIMETRES = 1000.0
_H36M_NAME = re.compile(r"S(?P<subject>\d+)_(?P<activity>[^_.]+)[^.]*\.(?P<camera>\d+)_(?P<frame>\d+)\.\w+")
_3DHP_NAME = re.compile(r"(?P<camera>T?S(?P<subject>\d+)(?:_(?P<activity>Seq\d+))?.*)_(?P<frame>\d+)\.\w+")
_3DPW_SIZES = (1080, 1920), (1920, 1080)
# The limbs, as SMPL and OpenPose number them.
_SMPL_LIMBS, _OPENPOSE_LIMBS = [17, 19, 21, 16, 18, 20, 2, 5, 8, 1, 4, 7], list(range(2, 14))


def read_h36m_json(data: Path, camera_file: Path, joint_file: Path) -> Table:
    """`t` is taken as in R X + t. `pose.read` tries the other meaning if the joints miss their boxes."""
    whole, calibration, joints = map(annotations.load_json, (data, camera_file, joint_file))
    with expecting(camera_file, "Human3.6M's cameras"):
        places = {key: place for place, key in enumerate(calibration)}
        cameras = [
            annotations.camera(c["f"], c["c"], c["R"], -np.ravel(c["t"]) @ np.array(c["R"]), (0, 0, 1))
            for c in calibration.values()
        ]
    with expecting(data, "Human3.6M's COCO-style data"):
        by_id, found = annotations.images_by_id(whole["images"])
        images = [by_id[as_key(person["image_id"])] for person in whole["annotations"]]
        keys = [[as_key(image[f"{name}_idx"]) for name in ("action", "subaction", "frame", "cam")] for image in images]
        table = {
            **annotations.image_columns(images),
            "tracks": annotations.numbered(
                (image["subject"], a, s, c) for image, (a, s, _, c) in zip(images, keys, strict=True)
            ),
            "boxes": numbers([person["bbox"] for person in whole["annotations"]], 4),
            "activity_names": annotations.texts(image.get("action_name", "unknown") for image in images),
            "subjects": np.array([image["subject"] for image in images], np.int64),
            "frames": np.array([image["frame_idx"] for image in images], np.int64),
            **annotations.remarks(found),
        }
    with expecting(camera_file, "Human3.6M's cameras"):
        table |= annotations.cameras(cameras) | {"camera_ids": np.array([places[key[3]] for key in keys], np.int64)}
    with expecting(joint_file, "Human3.6M's joints"):
        return table | {"coords3d": numbers([joints[a][s][f] for a, s, f, _ in keys], 17, 3).astype(np.float32)}


def read_mmpose(path: Path, camera_file: Path, dataset: str) -> Table:
    """The arrays are in metres in the camera's frame. The two datasets' cameras have opposite conventions."""
    h36m = dataset == "h36m"
    with expecting(path, "mmpose's arrays"):
        arrays = npz.decode(annotations.content(path), ("imgname", "center", "scale", "part", "s"))
        joints, pixels = arrays["s"], arrays["part"]
        if joints.shape[1:] != (17, 4) or pixels.shape != (len(joints), 17, 3):
            raise Malformed(
                f"S must be [N, 17, 4] and part [N, 17, 3], not {list(joints.shape)} and {list(pixels.shape)}"
            )
        for key, values in arrays.items():
            if values.shape[:1] != (len(joints),) or (key != "imgname" and values.dtype.kind not in "biuf"):
                raise Malformed(f"{key} must have {len(joints):,} entries, not {values.dtype} {list(values.shape)}")
        names = annotations.paths(arrays["imgname"].astype(str).tolist())
        parsed = [_parse(name.decode(), _H36M_NAME if h36m else _3DHP_NAME) for name in names]
        boxes = annotations.squares(numbers(arrays["center"], 2), 200 * numbers(arrays["scale"]))
    keys: list[Any] = [(f"S{name['subject']}", name["camera"]) if h36m else name["camera"] for name in parsed]
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    with expecting(camera_file, "mmpose's cameras"):
        calibration = pickles.decode(annotations.content(camera_file))
        cameras = annotations.cameras([_mmpose_camera(calibration[key], h36m) for key in places])
        sizes = np.array([_mmpose_size(key, calibration[key]) for key in places], np.int32)
    ids = np.array([places[key] for key in keys], np.int64)
    world = np.empty((len(joints), 17, 3), np.float32)
    with expecting(path, "mmpose's arrays"):
        poses = zip(cameras["camera_rotation"], cameras["camera_position"], strict=True)
        for place, (rotation, position) in enumerate(poses):
            seen = np.flatnonzero(ids == place)
            # In parts, because the float64 steps would take several times the file's size.
            for rows in np.array_split(seen, len(seen) // 10_000 + 1):
                own = joints[rows]
                world[rows] = annotations.masked(_MILLIMETRES * own[..., :3] @ rotation + position, own[..., 3] > 0)
        return cameras | {
            "image_paths": names,
            "boxes": boxes,
            "coords3d": world,
            "coords2d": annotations.masked(pixels[..., :2], pixels[..., 2] > 0),
            "camera_ids": ids,
            "image_sizes": sizes[ids],
            "tracks": annotations.numbered(name.rpartition(b"_")[0] for name in names),
            "activity_names": annotations.texts(name["activity"] or "unknown" for name in parsed),
            "subjects": np.array([int(name["subject"]) for name in parsed], np.int64),
            "frames": np.array([int(name["frame"]) - 1 for name in parsed], np.int64),
        }


def _parse(path: str, pattern: re.Pattern[str]) -> dict[str, Any]:
    found = pattern.fullmatch(path.rpartition("/")[2])
    if not found:
        raise Malformed(f"the image name {path!r} does not say its subject, camera and frame as this dataset's do")
    return found.groupdict()


def _mmpose_size(key: Any, entry: dict[str, Any]) -> tuple[int, int]:
    """The cameras' own `h` comes last, because it can have lost a digit."""
    if isinstance(key, tuple):
        published = 1002 if key[1] in ("54138969", "60457274") else 1000, 1000
    else:
        published = (1080, 1920) if key in ("TS5", "TS6") else (2048, 2048)
    own = [pickles.array(entry.get(side, 0), side).item() for side in "hw"]
    return annotations.size_around(pickles.array(entry["c"], "c").ravel(), [published, own])


def _mmpose_camera(entry: dict[str, Any], h36m: bool) -> Table:
    given = {key: pickles.array(entry[key], key).astype(np.float64) for key in "fcRTkp" if key in entry}
    (k1, k2, k3), (p1, p2) = given.get("k", np.zeros(3)).ravel(), given.get("p", np.zeros(2)).ravel()
    if "R" not in given:
        pose = np.eye(3), np.zeros(3), CAMERA_FRAME_UP
    elif h36m:
        pose = given["R"].T, _MILLIMETRES * given["T"], (0, 0, 1)
    else:
        pose = given["R"], -_MILLIMETRES * given["T"].ravel() @ given["R"], (0, 1, 0)
    return annotations.camera(given["f"], given["c"], *pose, (k1, k2, p1, p2, k3))


def read_3dpw(path: Path) -> Table:
    """Takes each person in the frames that have a valid camera pose and a detection. Every frame has its own camera."""
    with expecting(path, "3DPW's sequences"):
        whole = pickles.decode(annotations.content(path))
        intrinsics, poses = (pickles.array(whole[key], key) for key in ("cam_intrinsics", "cam_poses"))
        joints, valid = (pickles.array(whole[key], key) for key in ("jointPositions", "campose_valid"))
        detections = pickles.array(whole["poses2d"], "poses2d")
        detections = detections.swapaxes(2, 3) if detections.shape[2:] == (3, 18) else detections
        people, frames = np.nonzero((valid > 0) & detections.any(axis=(2, 3)))
        # Detections are not labels. They serve only to check the cameras.
        pixels = np.full((len(frames), 24, 2), np.nan, np.float32)
        limbs = detections[people, frames][:, _OPENPOSE_LIMBS]
        pixels[:, _SMPL_LIMBS] = annotations.masked(limbs[..., :2], limbs[..., 2] > 0.3)
        rotations, sequence = poses[:, :3, :3], whole["sequence"]
        if not isinstance(sequence, str) or len(sequence) > MAX_NAME_BYTES:
            raise TypeError("its sequence is no name")
        return {
            "image_paths": annotations.paths(f"{sequence}/image_{frame:05}.jpg" for frame in frames),
            "coords3d": (_MILLIMETRES * joints[people, frames].reshape(-1, 24, 3)).astype(np.float32),
            "detections": pixels,
            "tracks": people,
            "image_sizes": np.array(annotations.size_around(intrinsics.reshape(3, 3)[:2, 2], _3DPW_SIZES), np.int32),
            "camera_ids": frames,
            "camera_intrinsics": np.tile(intrinsics.reshape(3, 3), (len(poses), 1, 1)),
            "camera_rotation": rotations,
            "camera_position": -_MILLIMETRES * np.einsum("fij,fi->fj", rotations, poses[:, :3, 3]),
            "camera_up": np.array([0.0, 1, 0]),
            "scene_names": annotations.texts([sequence] * len(frames)),
            "frames": frames,
        }
