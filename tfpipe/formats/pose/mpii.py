"""MPII's JSON, as HRNet and mmpose ship it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfpipe.formats.pose import annotations
from tfpipe.formats.pose.annotations import Table, numbers
from tfpipe.formats.pose.coco import NO_BOX


def read_mpii(path: Path) -> Iterator[Table]:
    """Pixels count from 0. The box has a side of 200 scales, and its centre is moved 15 scales down, as is usual."""
    people = annotations.load_json(path)
    with annotations.expecting(path, "MPII's JSON"):
        if not isinstance(people, list):
            raise TypeError("it is no list of people")
        if people and "bbox" in people[0] and "center" not in people[0]:
            raise TypeError("it is a detector's results, for read_boxes")
        # The test list has no joints.
        points = numbers([person.get("joints") or [[-1, -1]] * 16 for person in people], 16, 2)
        labelled = numbers([person["joints_vis"] if person.get("joints") else [0] * 16 for person in people], 16) > 0
        labelled &= (points != -1).any(axis=2) & np.isfinite(points).all(axis=2)
        centres = numbers([person["center"] or [-1, -1] for person in people], 2)
        scales = numbers([person["scale"] for person in people])
        boxes = annotations.squares(centres - 1 + np.outer(scales, [0, 15]), 200 * scales)
        # `pose.Examples` puts a box around the joints where there is none.
        boxes[(centres[:, 0] == -1) | ~(scales > 0) | ~np.isfinite(boxes).all(axis=1)] = np.nan
        pixels = annotations.masked(points - 1, labelled)
        usable = np.isfinite(boxes[:, 0]) | annotations.spread_out(pixels)
        kept = np.flatnonzero(usable)
        table = {
            "image_paths": annotations.paths(people[i]["image"] for i in kept),
            "boxes": boxes[kept],
            **annotations.remarks({NO_BOX: [f"entry {i}" for i in np.flatnonzero(~usable)]}),
        }
    yield table | ({"coords2d": pixels[kept]} if labelled.any() or not people else {})
