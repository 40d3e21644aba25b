"""Resampling to 60 Hz plus joints, beside numpy-quaternion with NumPy kinematics and beside the full-mesh route."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import common
import motion_data
import numpy as np

# Most of AMASS's frames are at 120 Hz, where every output falls on a source frame. At 100 Hz, two in three do not.
RATES = (120, 100, 120.00004578)
SETTINGS = {
    "numpy": [(at_once, by_quaternions) for at_once in (True, False) for by_quaternions in (True, False)],
    "mesh": [(False, block) for block in (8, 32, 128, 1000)],
}
CLIPS = {"ours": 300, "numpy": 30, "mesh": 2}


def ours(fps, clips, save=None):
    common.one_core()
    from tfpipe import motion

    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "model.npz"), **motion_data.body_model())
        model = motion.BodyModels(Path(folder, "model.npz"))

    def one(poses, trans, betas):
        poses, trans = motion.resample(poses, trans, fps)
        return poses, trans, motion.joints(poses, trans, betas, model)

    return motion_data.time_conversion(one, fps, clips, save)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python of the peers' environment")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    def measure(route, fps, setting=None, save=None):
        given = {"fps": fps, "clips": CLIPS[route], "save": save}
        if route == "ours":
            return common.run(Path(__file__).name, task="ours", **given)
        return common.run("motion_peers.py", options.peers, task="convert", route=route, setting=setting, **given)

    best = {route: max(each, key=lambda setting: measure(route, 100, setting)) for route, each in SETTINGS.items()}
    print(f"Best settings (all joints at once, then quaternion kinematics or frames a block): {best}")
    rows, ratios = [], []
    for fps in RATES:
        speeds = {route: [] for route in CLIPS}
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(options.rounds):
                for route in CLIPS:
                    speeds[route].append(measure(route, fps, best.get(route), Path(folder, f"{route}.npz")))
            results = {route: list(np.load(Path(folder, f"{route}.npz")).values()) for route in CLIPS}
        for route, tolerance in (("numpy", 1e-10), ("mesh", 1e-5)):
            for mine, theirs in zip(results["ours"], results[route], strict=True):
                np.testing.assert_allclose(mine, theirs, rtol=0, atol=tolerance)
        rows.append([f"{fps} Hz", *map(common.spread, speeds.values())])
        mine, plain, mesh = map(statistics.median, speeds.values())
        ratios += [(f"{fps} Hz, to numpy-quaternion", mine / plain, 5), (f"{fps} Hz, to the mesh", mine / mesh, 50)]
    common.table(["Output frames/s", "tfpipe", "numpy-quaternion and NumPy", "numpy-quaternion and smplx"], rows)
    common.targets(ratios)


if __name__ == "__main__":
    common.serve(ours) if sys.argv[1:] and sys.argv[1].startswith("{") else main()
