"""Time to the first batch and memory, from annotations in Human3.6M's layouts, up to its size. Linux only."""

import argparse
import functools
import json
import os
import pickle
import statistics
import sys
import time
from pathlib import Path

import common
import numpy as np

SCRIPT = Path(__file__).name
DISTINCT, FOLDER_FRAMES = 64, 2500
SHARES = 0.16, 0.25, 0.16, 0.26, 0.17


def write_files(root, count, layout):
    """Every example has a file of its own, in folders of Human3.6M's size. They are hard links to a few pictures."""
    from tfpipe import pose
    from tfpipe.pose.data import simulation

    simulation.write_datasets(root / "rendered", 4 * DISTINCT, 1, 1, 1000, seed=0)
    # Every fourth is from the first camera.
    people = pose.read("h36m", root / "rendered", subjects=1, cache_dir=root / "rendered")[::4]
    camera, which = people.cameras[people.camera_ids[0]], np.arange(count) % DISTINCT
    clips = (f"S1_Posing_{i // FOLDER_FRAMES}.54138969" for i in range(count))
    names = [f"S1/{clip}/{clip}_{i % FOLDER_FRAMES + 1:06}.jpg" for i, clip in enumerate(clips)]
    pictures = people.paths(np.arange(DISTINCT))
    for i, name in enumerate(names):
        if not i % FOLDER_FRAMES:
            (root / "h36m/images" / name).parent.mkdir(parents=True)
        os.link(pictures[which[i]], f"{root}/h36m/images/{name}")
    (write_json if layout == "json" else write_npz)(root, people, camera, names)


def write_npz(root, people, camera, names):
    known, which = np.ones((DISTINCT, 17, 1)), np.arange(len(names)) % DISTINCT
    arrays = {
        "S": np.dstack([camera.to_camera(people.coords3d) / 1000, known]),
        "part": np.dstack([people.pixels(np.arange(DISTINCT)), known]),
        "center": people.boxes[:, :2] + people.boxes[:, 2:] / 2,
        "scale": people.boxes[:, 2:].max(axis=1) / 200,
    }
    arrays = {name: array.astype(np.float32)[which] for name, array in arrays.items()}
    np.savez(root / "h36m/h36m_train.npz", imgname=names, **arrays)
    lens = {"f": camera.intrinsics.diagonal()[:2], "c": camera.intrinsics[:2, 2]}
    calibration = lens | {"R": camera.rotation.T, "T": camera.position / 1000}
    (root / "h36m/cameras.pkl").write_bytes(pickle.dumps({("S1", "54138969"): calibration}))


def write_json(root, people, camera, names):
    """Five subjects with Human3.6M's shares of the examples. As there, four cameras share each pose."""
    lens = {"f": camera.intrinsics.diagonal()[:2], "c": camera.intrinsics[:2, 2]}
    calibration = lens | {"R": camera.rotation, "t": -camera.rotation @ camera.position}
    boxes, poses = people.boxes.tolist(), people.coords3d.tolist()
    parts = np.split(np.arange(len(names)), (len(names) * np.cumsum(SHARES)[:-1]).astype(int))
    for subject, rows in zip((1, 5, 6, 7, 8), parts, strict=True):
        images, persons, joints = [], [], {}
        for i in rows.tolist():
            video, pose = i // (4 * DISTINCT), i % DISTINCT
            action, frame = divmod(video * DISTINCT + pose, FOLDER_FRAMES)
            image = {"id": i, "file_name": names[i], "width": 1000, "height": 1000, "subject": subject}
            image |= {"action_name": "Posing", "action_idx": action, "subaction_idx": 1}
            images.append(image | {"cam_idx": i // DISTINCT % 4 + 1, "frame_idx": frame})
            persons.append({"id": i, "image_id": i, "keypoints_vis": [True] * 17, "bbox": boxes[pose]})
            joints.setdefault(action, {1: {}})[1][frame] = poses[pose]
        files = {"data": {"images": images, "annotations": persons}, "joint_3d": joints}
        for end, content in (files | {"camera": dict.fromkeys(range(1, 5), calibration)}).items():
            text = json.dumps(content, default=np.ndarray.tolist)
            (root / f"h36m/Human36M_subject{subject}_{end}.json").write_text(text)


def dataset(root, start_step=0, limbs=False, **options):
    import tfpipe
    from tfpipe import pose

    subjects = 1 if os.path.exists(f"{root}/h36m/h36m_train.npz") else None
    people = pose.read("h36m", root, subjects=subjects, frame_step=1 + limbs, cache_dir=f"{root}/cache")
    people = people.with_joints(pose.MPII_LIMBS) if limbs else people
    schedule = tfpipe.Schedule(32, shuffle=True, epochs=float("inf"), start_step=start_step)
    return pose.load(people, schedule, augment=pose.Augment(), **options)


def first_batch(root, limbs=False):
    import tensorflow  # noqa: F401

    start, batches = time.perf_counter(), iter(dataset(root, limbs=limbs))
    next(batches)
    return time.perf_counter() - start


def measure(root, count, layout):
    write_files(root, count, layout)
    cold, cold_peak = common.watch(SCRIPT, task="first_batch", root=root)
    _, warm_peak = common.watch(SCRIPT, task="first_batch", root=root)
    _, limbs_peak = common.watch(SCRIPT, task="first_batch", root=root, limbs=True)
    warm, resumed, unchecked = (
        round(statistics.median(common.run("start.py", task="poses", root=root, **way) for _ in range(3)), 2)
        for way in ({}, {"start_step": 10**6}, {"missing_images": "unchecked"})
    )
    return {
        "Examples": count,
        "Files to first batch, s": round(cold, 1),
        "Cache to first batch, s": warm,
        "The same at step 1,000,000, s": resumed,
        'The same with missing_images="unchecked", s': unchecked,
        "Peak memory from the files, MiB": cold_peak,
        "Peak memory from the cache, MiB": warm_peak,
        "The same with frame_step=2 and with_joints, MiB": limbs_peak,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=156_000, help="examples at the smaller size")
    parser.add_argument("--layout", choices=("mmpose", "json"), default="mmpose")
    options = parser.parse_args()
    small, large = common.at_two_sizes(functools.partial(measure, layout=options.layout), DISTINCT, options.examples)
    fresh, resumed = small["Cache to first batch, s"], small["The same at step 1,000,000, s"]
    memory = "1 GiB / the peak from the files, 10 times", 1024 / large["Peak memory from the files, MiB"], 1
    common.targets([*common.warm_starts(small, large), ("A fresh start / a resume", fresh / resumed, 0.5), memory])


if __name__ == "__main__":
    common.serve(first_batch) if sys.argv[1:] and sys.argv[1].startswith("{") else main()
