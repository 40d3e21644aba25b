"""Finds the folder that holds an annotation file's images."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_SAMPLE = 50
# A folder with more entries holds the images themselves.
_MOST_ENTRIES = 200


def find(file: Path, names: np.ndarray) -> Path:
    """Returns the usual folder with the most of a sample of `names`, or else the dataset's only folder with them."""
    file = file.absolute()
    sample = [os.fsdecode(name) for name in names[:: len(names) // _SAMPLE + 1]]

    def held(folder: Path) -> int:
        return sum(os.path.isfile(folder / name) for name in sample)

    usual = [folder for folder in _usual(file) if os.path.isdir(folder)]
    counts = {}
    for folder in usual:
        counts[folder] = held(folder)
        if sample and counts[folder] == len(sample):
            break
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    # Further up there are other datasets, whose images may have the same names.
    root = file.parent.parent if file.parent.name.lower().startswith("annot") else file.parent
    others = [folder for parent in (root, root / "images") for folder in _inside(parent)]
    holders = [folder for folder in others if held(folder) > len(sample) / 2]
    return holders[0] if len(holders) == 1 else min(usual, key=lambda folder: folder in file.parents)


def _usual(file: Path) -> Iterator[Path]:
    splits = re.findall(r"(?:train|val|test)[a-z]*\d*", file.stem)[::-1]
    # An archive that is unpacked into a folder of its own name repeats that name.
    roots = [root for root in file.parents if root.name != root.parent.name or root == file.parent]
    for root in [*file.parents[:3], *roots[:3]]:
        named = [root / name for name in ("images", "imageFiles", *splits, *(f"images/{split}" for split in splits))]
        yield from [*named, root, *(folder / folder.name for folder in named)]


def _inside(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry) for entry in itertools.islice(entries, _MOST_ENTRIES) if entry.is_dir()]
    return []
