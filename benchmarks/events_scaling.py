"""Time from archive to first batch, disk and memory, at one and ten times the data. Linux only.

python benchmarks/events_scaling.py
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import common


def watch(**options):
    """Runs a task and returns its result and its peak MiB of memory, mapped files aside."""
    command = [sys.executable, common.HERE / "events_ours.py", json.dumps(options, default=str)]
    with tempfile.TemporaryFile("w+") as output:
        process, peak = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL), 0
        while process.poll() is None:
            if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = max(peak, int(found[1]))
            time.sleep(0.01)
        if process.returncode:
            raise SystemExit(f"Failed: {command}")
        output.seek(0)
        return json.loads(output.read().splitlines()[-1]), round(peak / 1024)


def megabytes(folder):
    return round(sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6)


def measure(root, trials):
    files = root / "SimulatedShapes"
    common.run("events_ours.py", task="simulate", folder=files, trials=trials)
    (root / "raw").mkdir()
    with tarfile.open(root / "raw/SimulatedShapes.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(files, files.name)
    shutil.rmtree(files)
    cold, cold_peak = watch(task="first_batch", root=root)
    warm, warm_peak = watch(task="first_batch", root=root)
    speed = common.run("events_ours.py", task="speed", root=root, door="load", seconds=10)
    return {
        "Recordings": trials * 6,
        "Archive, MB": megabytes(root / "raw"),
        "Archive to first batch, s": round(cold, 1),
        "Cache to first batch, s": round(warm, 2),
        "TFDS data, MB": megabytes(root / "data"),
        "Cache, MB": megabytes(root / "cache"),
        "Peak memory from the archive through one pass, MiB": cold_peak,
        "Peak memory from the cache through one pass, MiB": warm_peak,
        "Peak memory of the imports alone, MiB": watch(task="imports")[1],
        "Samples/s": round(speed),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40, help="trials of six recordings at the smaller size")
    arguments = parser.parse_args()
    results = []
    # The first, tiny size only fills Numba's compile cache.
    for trials in (4, arguments.trials, 10 * arguments.trials):
        with tempfile.TemporaryDirectory(prefix="tfpipe-bench-") as root:
            results.append(measure(Path(root), trials))
    _, small, large = results
    common.table(["", "1 times", "10 times"], [(name, f"{small[name]:,}", f"{large[name]:,}") for name in small])


if __name__ == "__main__":
    main()
