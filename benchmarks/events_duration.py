"""Output bytes a second of ByDuration's padded batches beside ByCount's, on the same recordings.

python benchmarks/events_duration.py
"""

import argparse
import itertools
import math
import statistics
import tempfile

import common
import events_ours

import tfpipe
from tfpipe import Buckets, events

WAYS = {
    "ByCount(16)": (events.ByCount(16), None),
    "ByDuration(500 ms)": (events.ByDuration(500_000), None),
    "ByDuration(500 ms), 4 buckets": (events.ByDuration(500_000), Buckets.auto(4)),
    "ByDuration(100 ms), 4 buckets": (events.ByDuration(100_000), Buckets.auto(4)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tfpipe-bench-") as root:
        events_ours.simulate(f"{root}/raw/SimulatedShapes", trials=40)
        folders = {"manual_dir": f"{root}/raw", "data_dir": f"{root}/data", "cache_dir": f"{root}/cache"}
        datasets, rates = {}, {name: [] for name in WAYS}
        for name, (rule, buckets) in WAYS.items():
            schedule = tfpipe.Schedule(events_ours.BATCH, shuffle=True, epochs=math.inf, buckets=buckets)
            datasets[name] = events.load(events_ours.builder(), "train", rule, schedule, **folders)
            totals = next(datasets[name].as_numpy_iterator())["frames"].sum(axis=(1, 2, 3, 4))
            if set(totals.tolist()) != {events_ours.EVENTS}:
                raise SystemExit(f"{name} lost events.")
        for _, name in itertools.product(range(arguments.rounds), WAYS):
            size = lambda batch: batch["frames"].shape.num_elements() * 4 / 1e6  # noqa: E731
            rates[name].append(common.rate(iter(datasets[name]), size, arguments.seconds, warm_up=32))
    rows = [(name, common.spread(rates[name]), f"{tfpipe.report(datasets[name]).padding:.0%}") for name in WAYS]
    common.table(["Framing", "MB/s: median (range)", "Padding"], rows)
    by_count, *others = (statistics.median(values) for values in rates.values())
    common.targets([("The slowest ByDuration / ByCount", min(others) / by_count, 0.8)])


if __name__ == "__main__":
    main()
