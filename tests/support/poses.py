"""Made-up people, cameras and annotation files, with a projection written out from its formula."""

import json
import pickle

import numpy as np
from PIL import Image

from tfpipe import pose

from support import datasets, motions

INTRINSICS = np.array([[300.0, 0, 170], [0, 320, 110], [0, 0, 1]])
LENS = (-0.2, 0.24, 0.004, -0.003, -0.02)
# At (0, -4000, 1500), looking along y and rolled by 0.3 rad.
ROTATION = motions.matrix([0, 0, 0.3]) @ np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
POSITION = np.array([0, -4000.0, 1500])
NAMES = ["lwri", "rwri", "head"]
WORLD = np.array([[900.0, 100, 1700], [300, -200, 1200], [550, 0, 2000]])


def project(world, lens=(0,) * 5, rotation=ROTATION, position=POSITION):
    x, y, z = np.moveaxis((world - position) @ rotation.T, -1, 0)
    (k1, k2, p1, p2, k3), a, b = lens, x / z, y / z
    r2 = a * a + b * b
    g = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3
    a, b = a * g + 2 * p1 * a * b + p2 * (r2 + 2 * a * a), b * g + 2 * p2 * a * b + p1 * (r2 + 2 * b * b)
    return np.stack([300 * a + 170, 320 * b + 110], axis=-1)


def dots(pixels, size=(340, 240)):
    """Joint j is a soft dot in channel j."""
    u, v = np.meshgrid(*map(np.arange, size))
    return np.rint(np.stack([255 * np.exp(-((u - x) ** 2 + (v - y) ** 2) / 18) for x, y in pixels], 2)).astype(np.uint8)


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, **options)
    return path


def numbered(count, first=0, names=("a",), flat=False):
    """Examples without images. Each one's `cam_loc`, or the gap between its 2D joints, tells which it is."""
    ids = np.arange(first, first + count)
    paths, joints = [f"/{i}" for i in ids], np.zeros((count, len(names), 3)) + np.array([0, 0, 3000])
    if flat:
        return pose.Examples(paths, np.tile([0, 0, 9, 9], (count, 1)), names, coords2d=joints[..., :2])
    camera = pose.Camera(INTRINSICS, np.eye(3), np.zeros(3), up=(0, -1, 0))
    return pose.Examples(paths, np.tile([150, 90, 40, 40], (count, 1)), names, joints, camera)


def ids(batch, field="image_path"):
    return [int(path[1:]) for path in np.asarray(batch[field])]


def people(count, joints=17, seed=0):
    return np.random.default_rng(seed).uniform((-400, -300, 600), (400, 300, 2000), (count, joints, 3))


def box(pixels):
    low, high = pixels.min(axis=0), pixels.max(axis=0)
    return [*(low - 0.1 * (high - low)), *(1.2 * (high - low))]


def blank_images(folder, names):
    for name in names:
        save(folder / name, np.full((240, 340, 3), 99, np.uint8))


def write_json(path, content):
    text = json.dumps(content, default=np.ndarray.tolist, indent=1)
    return datasets.write_folder(path.parent, {path.name: text.encode()}) / path.name


def h36m_json(root, subject, count, t=None, scale=1, action=4):
    world, names = people(count, seed=subject), [f"s_{subject:02}/{i + 1:06}.jpg" for i in range(count)]
    shared = {"subject": subject, "action_name": "Eating", "action_idx": action, "subaction_idx": 2, "cam_idx": 3}
    shared |= {"height": 240, "width": 340}
    images = [shared | {"id": 7 * i, "file_name": name, "frame_idx": i} for i, name in enumerate(names)]
    boxes = [{"id": i, "image_id": 7 * i, "bbox": box(project(world[i]))} for i in range(count)]
    camera = {"R": ROTATION, "t": -ROTATION @ POSITION if t is None else t, "f": [300, 320], "c": [170, 110]}
    files = {"camera": {"3": camera}, "joint_3d": {action: {2: dict(enumerate(world * scale))}}}
    files["data"] = {"images": images, "annotations": boxes}
    for ending, content in files.items():
        path = write_json(root / f"annotations/Human36M_subject{subject}_{ending}.json", content)
    blank_images(root / "images", names)
    return path, world


def mmpose(root, file, camera_file, names, cameras, lens=(0,) * 5, scale=0.001, images=True):
    """`cameras` maps keys to what differs from the common entry."""
    world = people(len(names))
    pixels, ones = project(world, lens), np.ones((len(names), 17, 1))
    arrays = {"part": np.dstack([pixels, ones]), "S": np.dstack([(world - POSITION) @ ROTATION.T * scale, ones])}
    arrays |= {"imgname": np.array(names), "center": pixels.mean(axis=1), "scale": np.full(len(names), 0.7)}
    common = {"f": np.array([[300.0], [320]]), "c": np.array([[170.0], [110]]), "w": 340, "h": 24, "name": "x"}
    calibration = pickle.dumps({key: common | entry for key, entry in cameras.items()})
    datasets.write_folder(root, {file: motions.npz(**arrays), camera_file: calibration})
    blank_images(root / "images", names if images else [])
    return world


def mpii(root, part, count):
    names = [f"{part}{i}.jpg" for i in range(count)]
    joints = project(people(count, 16))
    entries = [
        {"image": n, "center": [171, 111], "scale": 1, "joints": j, "joints_vis": [1] * 16}
        for n, j in zip(names, joints, strict=True)
    ]
    blank_images(root / "images", names)
    return write_json(root / f"annot/{part}.json", entries)


def coco(**changes):
    person = {"id": 1, "image_id": 5, "bbox": [1, 2, 30, 40], "keypoints": [3, 4, 1, 0, 0, 0], "iscrowd": 0}
    others = [{"iscrowd": 1, "keypoints": [0] * 6}, {"keypoints": [0] * 6}, {"keypoints": None}]
    return {
        "images": [{"id": 5, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "keypoints": ["left_eye", "right_eye"], "skeleton": [[1, 2]]}],
        "annotations": [person | changes, *(person | other for other in others)],
    }


def h36m_npz(root, scale=0.001, **changes):
    names = [
        f"S{s}/S{s}_Directions_1.54138969/S{s}_Directions_1.54138969_{i:06}.jpg" for s in (1, 9) for i in (1, 2, 6)
    ]
    lens = {"k": np.array([LENS[0], LENS[1], LENS[4]])[:, None], "p": np.array(LENS[2:4])[:, None]}
    cameras = {(s, "54138969"): {"R": ROTATION.T, "T": POSITION[:, None] / 1000} | lens | changes for s in ("S1", "S9")}
    return mmpose(
        root, "annotation_body3d/fps50/h36m_train.npz", "annotation_body3d/cameras.pkl", names, cameras, LENS, scale
    )


def three_dpw(root, part="validation", unit=0.001):
    world, moved = people(8, 24).reshape(2, 4, 24, 3), POSITION + np.outer(range(4), [50, 0, 0])
    extrinsics, detections = np.tile(np.eye(4), (4, 1, 1)), np.ones((2, 4, 3, 18))
    extrinsics[:, :3, :3], extrinsics[:, :3, 3] = ROTATION, -moved @ ROTATION.T / 1000
    pixels = project(world, position=moved[:, None])
    detections[:, :, :2, 2:14] = pixels[:, :, [17, 19, 21, 16, 18, 20, 2, 5, 8, 1, 4, 7]].swapaxes(2, 3)
    detections[1, 0] = 0
    content = {
        "sequence": "walk_00",
        "cam_intrinsics": INTRINSICS,
        "cam_poses": extrinsics,
        "poses2d": list(detections),
    }
    content |= {"jointPositions": list(world.reshape(2, 4, 72) * unit), "campose_valid": [np.array([1, 1, 0, 1])] * 2}
    datasets.write_folder(root, {f"sequenceFiles/{part}/walk_00.pkl": pickle.dumps(content, 2)})
    blank_images(root / "imageFiles", [f"walk_00/image_{i:05}.jpg" for i in range(4)])
    return pixels
