"""Summaries of single files. A recording goes by in chunks, so it may be of any length."""

from pathlib import Path
from typing import Any

import numpy as np

import tfpipe
from tfpipe.cli import inputs
from tfpipe.cli.summaries import datasets
from tfpipe.cli.summaries.summary import Series, Summary, number, plural
from tfpipe.flags.values import Values
from tfpipe.formats.events.recording import Events

_BINS = 256
# Past this, pixels are not counted one by one. A damaged file can reach anywhere.
_MOST_PIXELS = 1 << 22


class _Tally:
    """A recording's events over time and over the pixels, in a fixed amount of memory."""

    def __init__(self, first: Events) -> None:
        self.start = self.first = self.last = int(first.t[0])
        self.sensor, self.reach = first.sensor, (0, 0)
        self.count = self.on = 0
        self.bins, self.step = np.zeros(_BINS, np.int64), 1
        self.pixels: np.ndarray | None = np.zeros((0, 0), np.int64)

    def add(self, chunk: Events) -> None:
        self.first, self.last = min(self.first, int(chunk.t[0])), max(self.last, int(chunk.t[-1]))
        self.count, self.on = self.count + len(chunk), self.on + int(np.count_nonzero(chunk.p))
        while self.last - self.start >= self.step * _BINS:
            self.bins, self.step = np.pad(self.bins.reshape(-1, 2).sum(axis=1), (0, _BINS // 2)), 2 * self.step
        self.bins += np.diff(
            chunk.t.searchsorted(self.start + self.step * np.arange(1, _BINS)), prepend=0, append=len(chunk)
        )
        self.reach = max(self.reach[0], int(chunk.y.max()) + 1), max(self.reach[1], int(chunk.x.max()) + 1)
        height, width = np.maximum(self.reach, self.sensor or 0).tolist()
        if self.pixels is None or height * width > _MOST_PIXELS or min(chunk.x.min(), chunk.y.min()) < 0:
            self.pixels = None
            return
        if self.pixels.shape != (height, width):
            self.pixels = np.pad(self.pixels, [(0, more) for more in np.subtract((height, width), self.pixels.shape)])
        np.add.at(self.pixels.reshape(-1), chunk.y * width + chunk.x, 1)


def of_recording(file: Path, options: dict[str, Any]) -> Summary:
    tally = None
    for chunk in tfpipe.events.chunks(file, **options):
        tally = tally or _Tally(chunk)
        tally.add(chunk)
    if tally is None:
        return Summary(f"{file}: no events", {})
    seconds, (height, width) = (tally.last - tally.first) / 1e6, tally.sensor or tally.reach
    sensor = f"height {height}, width {width}"
    facts = {
        "sensor": sensor if tally.sensor else f"not stated; the events reach {sensor}",
        "times": f"{tally.first:,} to {tally.last:,} us",
        "polarity": f"{tally.on:,} ON ({tally.on / tally.count:.1%}), {tally.count - tally.on:,} OFF",
    }
    summary = Summary(f"{file}: {plural(tally.count, 'event')}, {seconds:,.6f} s", facts)
    # The last bin is seldom whole, and would show a fall that is not there.
    if len(rates := tally.bins[: (tally.last - tally.start + 1) // tally.step] * 1e6 / tally.step) and seconds:
        peak = f"at most {number(rates.max())} over {number(tally.step / 1e3)} ms"
        facts["events a second"] = f"{number(tally.count / seconds)} on average, {peak}"
        summary.series["events a second, by the time in seconds"] = Series(rates, 0, len(rates) * tally.step / 1e6)
    if tally.pixels is not None:
        y, x = np.unravel_index(tally.pixels.argmax(), tally.pixels.shape)
        rate = f" ({number(tally.pixels[y, x] / seconds)} Hz)" if seconds else ""
        facts["busiest pixel"] = f"x={x}, y={y}, with {plural(tally.pixels[y, x], 'event')}{rate}"
        facts["pixels that fire"] = f"{np.count_nonzero(tally.pixels):,} of {tally.pixels.size:,}"
        summary.spreads["events of a pixel that fires"] = tally.pixels[tally.pixels > 0]
        summary.images["events of each pixel"] = tally.pixels
    return summary


def of_clip(file: Path, value: Values) -> Summary:
    from tfpipe.flags import for_motion

    if file.suffix.lower() == ".bvh":
        # Without the End Sites that a drawing adds, so that the joints are a loader's.
        (entry,) = for_motion.source(value | {"dataset": "bvh", "manual_dir": file}).open().entries()
        clip = entry.clip
    else:
        clip = for_motion.file_clip(value, file)
    summary = Summary(
        f"{file}: {plural(len(clip), 'frame')}, {len(clip) / clip.fps:,.2f} s", datasets.skeleton_facts(clip)
    )
    if clip.gender:
        summary.facts["gender"] = clip.gender
    if clip.trans is not None and len(clip):
        summary.spreads |= {f"the root's {axis}": clip.trans[:, i] for i, axis in enumerate("xyz")}
    return summary


def of_people(file: Path, value: Values) -> Summary:
    return datasets.of_examples(str(file), {"all": inputs.people(file, value)})
