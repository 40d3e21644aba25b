"""Stick figures in JPEG files, annotated in Human3.6M's and MPII's layouts. For the demo and the benchmarks."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tfpipe._progress import progress
from tfpipe.kernels.motion import kinematics
from tfpipe.kernels.pose import cameras
from tfpipe.pose.camera import Camera
from tfpipe.pose.data.source import boxes_around
from tfpipe.pose.joints import H36M, MPII

# For each joint: its parent, its place from there in millimetres (x left, y back, z up), and its swing in radians.
_MIDDLE = {"pelv": (None, (0, 0, 950), 0.15), "tors": ("pelv", (0, 0, 240), 0.2), "neck": ("tors", (0, 0, 250), 0.1)}
_MIDDLE |= {"head": ("neck", (0, -40, 120), 0.2), "htop": ("head", (0, 30, 120), 0)}
_SIDE = {"hip": ("pelv", (130, 0, 0), 0.4), "kne": ("hip", (30, 0, -440), 0.4), "ank": ("kne", (0, 0, -440), 0)}
_SIDE |= {"sho": ("neck", (180, 0, 0), 0.7), "elb": ("sho", (200, 0, -200), 0.7), "wri": ("elb", (150, 0, -200), 0)}
# Both sides share a colour, or a flipped picture would contradict its swapped labels.
_COLOURS = {
    "kne": (40, 90, 230),
    "ank": (150, 220, 255),
    "elb": (220, 40, 40),
    "wri": (255, 225, 90),
    "top": (20, 20, 20),
}
_BODY, _THICKNESS = (60, 170, 80), 75
_MPII_JOINTS = H36M.indices({"thor": "neck", "neck": "head", "head": "htop"}.get(name, name) for name in MPII)


def write_datasets(root: Path, train: int, test: int, flat: int, size: int, seed: int) -> None:
    """Writes `root/h36m`, with subject 1 to train on and 9 to test, and `root/mpii` with `flat` people."""
    rng = np.random.default_rng(seed)
    studio = [_camera(angle, size) for angle in (-0.5, -0.15, 0.2, 0.5)]
    scenery = [_scenery(rng, size) for _ in range(12)]
    with progress("Rendering", total=train + test + flat) as bar:

        def render(path: Path, number: int) -> tuple[np.ndarray, np.ndarray]:
            world, camera = _figure(rng), studio[number % len(studio)]
            path.parent.mkdir(parents=True, exist_ok=True)
            _draw(scenery[rng.integers(len(scenery))].copy(), camera, world).save(path, quality=90)
            bar.update()
            return world, camera.project(world)

        for subject, count in ((1, train), (9, test)):
            names = [f"s_{subject:02}/{frame + 1:06}.jpg" for frame in range(count)]
            people = [render(root / "h36m/images" / name, frame) for frame, name in enumerate(names)]
            for ending, content in _h36m_files(subject, names, people, studio, size).items():
                _save(root / f"h36m/annotations/Human36M_subject{subject}_{ending}.json", content)
        names = [f"{number:09}.jpg" for number in range(flat)]
        entries = [_mpii_entry(name, render(root / "mpii/images" / name, i)[1]) for i, name in enumerate(names)]
        _save(root / "mpii/annotations/mpii_train.json", entries)


def _camera(angle: float, size: int) -> Camera:
    position = np.array([4200 * np.sin(angle), -4200 * np.cos(angle), 1500])
    rotation = cameras.look_along((np.array([0, 0, 900]) - position)[None], np.array([0, 0, 1]))[0]
    return Camera([[1.15 * size, 0, size / 2], [0, 1.15 * size, size / 2], [0, 0, 1]], rotation, position)


def _scenery(rng: np.random.Generator, size: int) -> Image.Image:
    """Noise at every scale, so that it compresses about as a photo does."""
    total = np.zeros((size, size, 3)) + rng.uniform(90, 160, 3)
    for cells in (4, 16, 64, 256, 512):
        noise = (rng.integers(0, 200, (cells, cells, 1)) + rng.integers(0, 56, (cells, cells, 3))).astype(np.uint8)
        smooth = np.asarray(Image.fromarray(noise).resize((size, size), Image.Resampling.BICUBIC))
        total += (smooth - 127.5) * 0.5 / cells**0.4
    return Image.fromarray(total.clip(0, 255).astype(np.uint8))


def _figure(rng: np.random.Generator) -> np.ndarray:
    joints: dict[str, Any] = dict(_MIDDLE)
    for (side, sign), (part, (parent, (x, y, z), swing)) in itertools.product({"l": 1, "r": -1}.items(), _SIDE.items()):
        joints[side + part] = parent if parent in _MIDDLE else side + parent, (sign * x, y, z), swing
    parents, offsets, swings = zip(*(joints[name] for name in H36M), strict=True)
    poses = rng.uniform(-1.5, 1.5, (1, len(H36M), 3)) * np.array(swings)[:, None]
    poses[0, 0, 2] = rng.uniform(-0.4, 0.4)
    tree = [-1 if parent is None else H36M.index(parent) for parent in parents]
    return kinematics.positions(tree, poses, np.array(offsets), rng.uniform(-700, 700, (1, 3)) * (1, 1, 0))[0]


def _draw(picture: Image.Image, camera: Camera, world: np.ndarray) -> Image.Image:
    """Nearer bones are wider and cover farther ones, which is all that tells their depth."""
    pen, pixels, depths = ImageDraw.Draw(picture), camera.project(world), camera.to_camera(world)[:, 2]
    for a, b in sorted(H36M.edges, key=lambda bone: -depths[list(bone)].mean()):
        width = _THICKNESS * camera.intrinsics[0, 0] / depths[b] * np.exp((depths[0] - depths[b]) / 900)
        colour = _COLOURS.get(H36M[b][1:], _BODY)
        pen.line([*pixels[a], *pixels[b]], colour, max(round(width), 1))
        pen.ellipse([*pixels[b] - width * 0.7, *pixels[b] + width * 0.7], colour)
    return picture


def _h36m_files(subject: int, names: list[str], people: list[Any], studio: list[Camera], size: int) -> dict[str, Any]:
    shared = {"width": size, "height": size, "subject": subject, "action_idx": 2, "subaction_idx": 1}
    images = [
        shared
        | {"id": i, "file_name": name, "cam_idx": i % len(studio) + 1, "frame_idx": i}
        | {"action_name": _action(world)}
        for i, (name, (world, _)) in enumerate(zip(names, people, strict=True))
    ]
    boxes = [
        {"id": i, "image_id": i, "bbox": boxes_around(pixels[None], 1.2)[0].tolist()}
        for i, (_, pixels) in enumerate(people)
    ]
    calibration = [
        {"R": c.rotation, "t": -c.rotation @ c.position, "f": c.intrinsics.diagonal()[:2], "c": c.intrinsics[:2, 2]}
        for c in studio
    ]
    return {
        "data": {"images": images, "annotations": boxes},
        "camera": dict(enumerate(calibration, 1)),
        "joint_3d": {2: {1: {frame: world for frame, (world, _) in enumerate(people)}}},
    }


def _action(world: np.ndarray) -> str:
    """Names a random pose by its looks, so that scores have something to be broken down by."""
    neck, *wrists, left, right = world[H36M.indices(["neck", "lwri", "rwri", "lank", "rank"])]
    if max(wrist[2] for wrist in wrists) > neck[2]:
        return "Greeting"
    return "Walking" if abs(left[1] - right[1]) > 400 else "Posing"


def _mpii_entry(name: str, pixels: np.ndarray) -> dict[str, Any]:
    left, top, width, height = boxes_around(pixels[None], 1.2)[0]
    scale = max(width, height) / 200
    centre = [left + width / 2 + 1, top + height / 2 + 1 - 15 * scale]
    return {"image": name, "center": centre, "scale": scale, "joints": pixels[_MPII_JOINTS] + 1, "joints_vis": [1] * 16}


def _save(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, default=np.ndarray.tolist))
