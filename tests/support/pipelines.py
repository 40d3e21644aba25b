"""One small loader of every kind, over files in one folder, for tests that hold for all of them."""

import dataclasses
import os
import signal

import numpy as np

from tfpipe import Schedule, events, motion, pose, sequences
from tfpipe.core.cache import store_file, table_file

from support import datasets, motions, poses

CACHED = ["filtered", "framing_results", "features", "drawn_features", "pose"]
ALL = ["events", *CACHED, "sequences"]


def write_sources(root):
    files = {f"bvh/{name}.bvh": motions.dance(seed, 40) for seed, name in enumerate(("walk", "run"))}
    files |= {f"amass/CMU/s/{i}_poses.npz": motions.amass(i, frames=99) for i in range(3)}
    files |= {"model.npz": motions.npz(**motions.model_arrays())}
    datasets.write_folder(root, files)
    datasets.write_folder(root / "manual", datasets.digit_files(datasets.digit_rows(6, 2)))
    poses.mpii(root / "mpii", "train", 6)
    datasets.prepare("n_mnist", root)
    return root


def spread(recording, height, width):
    return np.bincount(recording.x, minlength=width)


def shaken(clip, rng):
    return clip.positions[:, 0] + rng.random()


def load(kind, root, cache_dir, **options):
    """Every batch differs from the others, and all have one size, so that they share buffers."""
    schedule = dataclasses.replace(Schedule(2, shuffle=True, remainder="drop"), **options)
    if kind == "sequences":
        return sequences.load({"x": [np.arange(9) + i for i in range(8)], "y": np.arange(8)}, schedule)
    if kind == "pose":
        examples = pose.read_mpii(root / "mpii/annot/train.json", cache_dir=cache_dir)
        return pose.load(examples, schedule, augment=pose.Augment(occlude=0), side=16)
    if kind.endswith("features"):
        feature = shaken if kind == "drawn_features" else motion.Normalized(motion.Positions())
        return motion.load(root / "bvh", motion.Window(4, stride=10), schedule, feature, cache_dir=cache_dir)
    framing, extra = {
        "events": (events.ByCount(2), {}),
        "filtered": (events.ByCount(2), {"preprocess": events.Preprocess(refractory=50)}),
        "framing_results": (spread, {"cache_key": "1"}),
    }[kind]
    return events.load("n_mnist", "train", framing, schedule, data_dir=root / "data", cache_dir=cache_dir, **extra)


def contents(kind, root, cache_dir, **options):
    return datasets.contents(load(kind, root, cache_dir, **options))


def die_caching(kind, root, cache_dir):
    """A job that is killed when its last cache is all but written."""
    put, before = store_file.put, [None] * (kind in ("filtered", "framing_results"))

    def put_or_die(env, values):
        if b"index" in values:
            before.pop() if before else os.kill(os.getpid(), signal.SIGKILL)
        put(env, values)

    def write_and_die(*arguments, write=table_file._write):
        write(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    store_file.put, table_file._write = put_or_die, write_and_die
    load(kind, root, cache_dir)


def litter(folder):
    """Returns whatever is half-made."""
    marks = ("partial", "replaced", "incomplete", ".tmp.")
    return [path for path in folder.rglob("*") if any(mark in path.name for mark in marks)]
