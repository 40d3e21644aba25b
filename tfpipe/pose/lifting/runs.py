"""Puts examples in the order of time, and cuts them into runs of consecutive frames."""

import os
import warnings
from typing import NamedTuple

import numpy as np

from tfpipe.errors import DataWarning
from tfpipe.pose.data.examples import Examples

# A rarer difference is a stray frame, or a gap in a short track. The commonest can be a gap where many frames are lost.
_FREQUENT_SHARE, _FREQUENT_COUNT = 0.1, 8
_SAMPLE = 4096


class Runs(NamedTuple):
    """Runs follow one another in `order`.

    Attributes:
        order: int64 `[N]`, the examples by track and then by frame.
        lengths: int64 `[K]`, the examples in each run.
        steps: int64 `[K]`, the difference between a run's frame numbers.
    """

    order: np.ndarray
    lengths: np.ndarray
    steps: np.ndarray


def find_runs(examples: Examples) -> Runs:
    """A run ends with its track, and wherever the frame number grows by anything but the track's step."""
    tracks = _one_track(examples) if examples.tracks is None else examples.tracks
    order = np.lexsort((examples.frames, tracks))
    tracks, differences = tracks[order], np.diff(examples.frames[order])
    is_same = tracks[1:] == tracks[:-1]
    if (is_twice := is_same & (differences == 0)).any():
        first, second = order[is_twice.argmax() :][:2]
        raise ValueError(
            f"{is_twice.sum():,} examples repeat a frame of their track: {examples.describe(first)} and "
            f"{examples.describe(second)} are both frame {examples.frames[first]}. Give tracks= a value for each "
            "person in each video of each camera, and list no example twice."
        )
    numbers = np.concatenate([[0], np.cumsum(~is_same)])
    steps = _steps(numbers[1:][is_same], differences[is_same], numbers[-1] + 1)[numbers]
    is_gap = is_same & (differences != steps[1:])
    # Three equal gaps in a row are rather a stretch at another step.
    is_again = is_gap[1:] & is_gap[:-1] & (differences[1:] == differences[:-1])
    if len(steady := np.flatnonzero(is_again[1:] & is_again[:-1])):
        first = steady[0]
        warnings.warn(
            f"Some stretches of frames have another step than their track, so each frame is a run of its own. From "
            f"{examples.describe(order[first])} they are {differences[first]:,} apart, and the track's step is "
            f"{steps[first]:,}. Keep missing frames as rows of NaN, or give each stretch a track of its own.",
            DataWarning,
            stacklevel=5,
        )
    starts = np.flatnonzero(np.concatenate([[True], ~is_same | is_gap]))
    return Runs(order, np.diff(starts, append=len(order)), steps[starts])


def _steps(tracks: np.ndarray, differences: np.ndarray, count: int) -> np.ndarray:
    """Returns each track's smallest frequent difference. A track that has none gets that of all tracks together."""
    if not len(differences):
        return np.ones(count, np.int64)
    values, totals = np.unique(differences, return_counts=True)
    steps = np.full(count, values[(totals >= _FREQUENT_SHARE * len(differences)).argmax()])
    pairs, counts = np.unique(tracks * len(values) + values.searchsorted(differences), return_counts=True)
    owners, which = np.divmod(pairs, len(values))
    is_frequent = counts >= np.maximum(_FREQUENT_SHARE * np.bincount(tracks)[owners], _FREQUENT_COUNT)
    owners, least = np.unique(owners[is_frequent], return_index=True)
    steps[owners] = values[which[is_frequent][least]]
    return steps


def _one_track(examples: Examples) -> np.ndarray:
    """Without tracks, examples are taken for one video unless anything speaks against that."""
    ids = np.unique(np.linspace(0, len(examples) - 1, _SAMPLE).astype(np.int64))
    table = examples.table(ids)
    columns = {name: column for name, column in table.items() if name == "subject" or name.endswith("_name")}
    columns["image folder"] = np.array(list(map(os.path.dirname, table["id"])))
    if examples.is_3d:
        columns["camera"] = examples.camera_ids[ids]
    if varied := [name for name, column in columns.items() if (column != column[0]).any()]:
        raise ValueError(
            f"These examples differ in their {varied[0]}, so they may be of several videos. Say which belong together "
            "with pose.Examples(..., tracks=): a value for each person in each video of each camera."
        )
    return np.zeros(len(examples), np.int64)
