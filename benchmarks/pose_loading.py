"""Mixed batches of 32 + 32 crops from 1000x1000 JPEGs, beside a pipeline in MeTRAbs's manner."""

import argparse
import os
import pickle
import statistics
import sys
import tempfile
from pathlib import Path

import common
import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tfpipe
from tfpipe import pose
from tfpipe.core.schedule.plan import Plan
from tfpipe.pose.augment import Purpose, draw, in_disc
from tfpipe.pose.data import simulation

SCRIPT, BATCH, IMAGES = Path(__file__).name, 32, 192
# Spares the baseline a page fault for every 4 KiB of each decoded image. Ours runs without.
TUNED_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(256 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


def streams(root):
    return [
        pose.read(name, root, subjects=who, cache_dir=f"{root}/cache") for name, who in (("h36m", 1), ("mpii", None))
    ]


def stream(first, second, **options):
    schedule = tfpipe.Schedule(BATCH, shuffle=True, epochs=float("inf"))
    return iter(pose.load(first, schedule, second, BATCH, pose.Augment(), **options))


def speed(root, seconds, options):
    return common.rate(stream(*streams(root), **options), lambda _: 2 * BATCH, seconds, warm_up=4)


def records(examples):
    cameras = examples.cameras[examples.camera_ids] if examples.is_3d else None
    rows = examples.rows(np.arange(len(examples)), None)
    return [
        (
            path.decode(),
            box,
            coords,
            examples.joints.mirror,
            cameras and (cameras.intrinsics[i], cameras.rotation[i], cameras.position[i]),
        )
        for i, (path, box, coords) in enumerate(zip(rows.paths, rows.boxes, rows.coords, strict=True))
    ]


def compare(root, peers):
    """Gives the baseline our draws, and returns how far our crops are from its own, in 8-bit levels."""
    schedule, augment = tfpipe.Schedule(IMAGES), pose.Augment(erase=False)
    seeds, both = Plan(schedule, IMAGES).step(0).seeds(), streams(root)
    columns = 0.1 * in_disc(*draw(seeds, Purpose.SHIFT, 2)), *augment.turning(seeds), *augment.colouring(seeds)
    names = "shift", "zoom", "roll", "flip", "order", "amounts"
    draws = [dict(zip(names, each, strict=True), erased=(0, 0, 0, 0)) for each in zip(*columns, strict=True)]
    given = [pair for examples in both for pair in zip(records(examples), draws, strict=True)]
    (root / "records").write_bytes(pickle.dumps((list(map(records, both)), given)))
    common.run("pose_baseline.py", peers, task="replay", records=root / "records", out=root / "crops")
    theirs, rows = pickle.loads((root / "crops").read_bytes()), []
    for reduced in (False, True):
        solid, flat = (
            next(pose.load(each, schedule, augment=augment, reduced_decode=reduced).as_numpy_iterator())
            for each in both
        )
        for i, name in enumerate(("coords3d_true", "coords2d_true", "inv_intrinsics", "rot_to_orig_cam"), 1):
            np.testing.assert_allclose(solid[name], [each[i] for each in theirs[:IMAGES]], atol=2e-3)
        np.testing.assert_allclose(flat["coords2d_true2d"], [each[1] for each in theirs[IMAGES:]], atol=2e-3)
        errors = 255 * np.abs(np.concatenate([solid["x"], flat["x_2d"]]) - [each[0] for each in theirs])
        means = errors.mean(axis=(1, 2, 3))
        if means.max() > (4 if reduced else 0.5):
            raise SystemExit(f"The crops differ by up to {means.max():.2f} levels on average.")
        figures = means.mean(), means.max(), np.quantile(errors[::4], 0.99), errors.max()
        rows.append([f"reduced_decode={reduced}", *(f"{figure:.2f}" for figure in figures)])
    common.table(["Levels from the baseline", "Mean", "Worst crop's mean", "99% of values", "Worst value"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python of the peers' environment")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tfpipe-bench-") as folder:
        root = Path(folder)
        simulation.write_datasets(root, IMAGES, 1, IMAGES, 1000, seed=0)
        sides = np.concatenate([each.boxes[:, 2:].max(axis=1) for each in streams(root)])
        size = np.mean([path.stat().st_size for path in root.rglob("*.jpg")])
        print(f"JPEGs of {size / 1000:.0f} kB, boxes of {common.spread(sides)} pixels")
        compare(root, arguments.peers)

        def baseline(env, task="speed", **given):
            given |= {"records": root / "records", "seconds": arguments.seconds}
            return common.run("pose_baseline.py", arguments.peers, env, task=task, **given)

        def ours(**options):
            return common.run(SCRIPT, task="speed", root=root, seconds=arguments.seconds, options=options)

        cores = len(os.sched_getaffinity(0))
        workers = max((cores, cores + 1), key=lambda count: baseline(TUNED_MALLOC, workers=count, as_bytes=True))
        ways = {
            "pose.load": ours,
            "pose.load, reduced_decode=True": lambda: ours(reduced_decode=True),
            "pose.load, side=(256, 192)": lambda: ours(side=(256, 192)),
            f"Baseline, {workers} workers": lambda: baseline({}, workers=workers, as_bytes=False),
            "Baseline, tuned malloc and uint8 between processes": lambda: baseline(
                TUNED_MALLOC, workers=workers, as_bytes=True
            ),
            "Its limit: the transform alone, times the cores": lambda: cores * baseline(TUNED_MALLOC, "alone"),
        }
        rounds = [[measure() for measure in ways.values()] for _ in range(arguments.rounds)]
        speeds = list(zip(*rounds, strict=True))
        common.table(
            ["Way", "Examples/s"], [(name, common.spread(each)) for name, each in zip(ways, speeds, strict=True)]
        )
    mine, _, _, plain, tuned, _ = map(statistics.median, speeds)
    common.targets([("to the baseline", mine / plain, 2), ("to it, tuned", mine / tuned, 4)])


if __name__ == "__main__":
    common.serve(speed) if sys.argv[1:] and sys.argv[1].startswith("{") else main()
