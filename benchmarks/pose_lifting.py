"""Lifting windows of 243 frames in batches of 1,024, flipped at random, beside a NumPy loop in VideoPose3D's manner."""

import argparse
import math
import os
import statistics
import sys
import tempfile
import time

import common
import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tfpipe
from tfpipe import motion, pose

LENGTH, BATCH, SIZE = 243, 1024, 1000
# Human3.6M's training set has 600 videos of this many frames on average.
FRAMES = 2600
WINDOW = pose.Window(LENGTH, target="middle", ends="repeat")
LEFT = [joint for joint, name in enumerate(pose.H36M) if name.startswith("l")]
RIGHT = pose.H36M.mirror[LEFT].tolist()
CAMERA = pose.Camera(
    [[1145, 0, 512], [0, 1144, 515], [0, 0, 1]], np.eye(3), [0, 0, 0], [-0.2, 0.25, -0.001, -0.002, 0], (0, -1, 0)
)


def made_up(videos):
    """Returns examples with the arrays that Human3.6M's have."""
    count = videos * FRAMES
    joints = np.random.default_rng(0).standard_normal((count, len(pose.H36M), 3), np.float32)
    joints *= 300
    joints[..., 2] += 5000
    tracks, frames = np.divmod(np.arange(count), FRAMES)
    names = {"activity_names": np.full(count, b"Walking"), "scene_names": np.full(count, b"S1/Walking 1")}
    boxes = np.broadcast_to([300, 300, 400, 400], (count, 4))
    about = {"frames": frames, "tracks": tracks, "image_sizes": (SIZE, SIZE)}
    return pose.Examples(None, boxes, pose.H36M, joints, CAMERA, **about, **names)


class Loop:
    """One row at a time: slice, pad with the end frames, negate x and swap the sides. In float32 and reused buffers."""

    def __init__(self, examples):
        self.inputs, self.targets = [], []
        for joints in np.split(examples.coords3d, len(examples) // FRAMES):
            self.inputs.append((CAMERA.project(joints) / SIZE * 2 - 1).astype(np.float32))
            self.targets.append((joints - joints[:, :1]) / np.float32(1000))
        self.points = np.empty((BATCH, LENGTH, len(pose.H36M), 2), np.float32)
        self.joints = np.empty((BATCH, len(pose.H36M), 3), np.float32)
        self.sides, self.swapped = np.array(LEFT + RIGHT), np.array(RIGHT + LEFT)

    def batch(self, ids, flips):
        for row, (index, flip) in enumerate(zip(ids.tolist(), flips.tolist(), strict=True)):
            video, frame = divmod(index, FRAMES)
            start, end = frame - LENGTH // 2, frame + LENGTH // 2 + 1
            window = self.inputs[video][max(start, 0) : end]
            if len(window) < LENGTH:
                window = np.pad(window, ((max(-start, 0), max(end - FRAMES, 0)), (0, 0), (0, 0)), "edge")
            points, joints = self.points[row], self.joints[row]
            points[:], joints[:] = window, self.targets[video][frame]
            if flip:
                points[..., 0] *= -1
                points[:, self.sides] = points[:, self.swapped]
                joints[:, 0] *= -1
                joints[self.sides] = joints[self.swapped]
        return self.points, self.joints

    def __iter__(self):
        rng, count = np.random.default_rng(0), len(self.inputs) * FRAMES
        while True:
            for ids in rng.permutation(count)[: count // BATCH * BATCH].reshape(-1, BATCH):
                yield self.batch(ids, rng.random(BATCH) < 0.5)


def ours(examples, workers=None, **options):
    schedule = tfpipe.Schedule(BATCH, shuffle=True, epochs=math.inf, remainder="drop", workers=workers)
    return pose.WindowLoader(examples, WINDOW, schedule, flip=0.5, **options)


def check(examples, loop):
    loader = ours(examples, reversible=True)
    for batch in map(loader.batch, range(3)):
        points, joints = loop.batch(batch["index"], batch["rot_to_orig_cam"][:, 0, 0] < 0)
        if max(np.abs(batch["keypoints"] - points).max(), np.abs(batch["coords3d_true"] - joints).max()) > 1e-6:
            raise SystemExit("The ways give different batches.")


def memory(videos, with_loader):
    examples = made_up(videos)
    start = time.perf_counter()
    if with_loader:
        batches = iter(ours(examples))
        next(batches)
    first = time.perf_counter() - start
    while time.perf_counter() - start < first + 1:
        next(batches) if with_loader else time.sleep(0.1)
    return first


def speeds(examples, clips, rounds, seconds):
    loop = Loop(examples)
    check(examples, loop)
    points = np.concatenate(loop.inputs) * (SIZE / 2) + SIZE / 2
    points[::50, 3] = np.nan
    ways = {
        "A NumPy loop": lambda: loop,
        "pose.WindowLoader": lambda: ours(examples, as_supervised=True),
        "pose.WindowLoader, one worker": lambda: ours(examples, 1, as_supervised=True),
        "pose.load_windows": lambda: ours(examples, as_supervised=True).dataset(),
        "pose.WindowLoader, dicts with some detections missing": lambda: ours(
            examples.with_detections(points), detections=True
        ),
        "pose.WindowLoader, MotionViews of 22 joints": lambda: ours(pose.MotionViews(clips), as_supervised=True),
    }
    found, sources = {name: [] for name in ways}, {name: make() for name, make in ways.items()}
    for _ in range(rounds):
        for name, source in sources.items():
            found[name].append(common.rate(iter(source), lambda _: BATCH, seconds))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=600)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as cache:
        walks = (rng.normal(0, 0.3, (22, 3)) + rng.normal(0, 0.01, (FRAMES, 1, 3)).cumsum(0) for _ in range(200))
        clips = [motion.Clip(list(pose.SMPL22), walk, 50, id=str(i)) for i, walk in enumerate(walks)]
        found = speeds(made_up(options.videos), motion.clips(clips, cache_dir=cache), options.rounds, options.seconds)
    common.table(["", "Windows/s"], [(name, common.spread(each)) for name, each in found.items()])

    rows = []
    for videos in (options.videos // 10, options.videos):
        _, alone = common.watch("pose_lifting.py", task="memory", videos=videos, with_loader=False)
        first, peak = common.watch("pose_lifting.py", task="memory", videos=videos, with_loader=True)
        rows.append((f"{videos * FRAMES:,}", alone, peak, f"{first:.2f}"))
    common.table(["Examples", "MiB of the examples alone", "Peak MiB with the loader", "To the first batch, s"], rows)
    loop = statistics.median(found["A NumPy loop"])
    ratios = [(name, statistics.median(found[name]) / loop, 10) for name in ("pose.WindowLoader", "pose.load_windows")]
    common.targets([(f"{name} to the loop", *rest) for name, *rest in ratios] + [("1 GiB / the peak", 1024 / peak, 1)])


if __name__ == "__main__":
    common.serve(memory) if sys.argv[1:2] and sys.argv[1].startswith("{") else main()
