"""2D keypoints: COCO's JSON, and MPII's as HRNet and mmpose ship it."""

from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.formats.limits import Malformed
from tfpipe.formats.pose import annotations
from tfpipe.formats.pose.annotations import Table, as_key, numbers

_Record = dict[str, Any]
_NO_BOX = "People left out because they have neither a box nor joints in two places to make one from"


def read_coco(path: Path) -> Table:
    """Takes every person with a labelled joint, and no crowd. Labelled but hidden joints are valid."""
    whole = annotations.load_json(path)
    with annotations.expecting(path, "COCO's keypoints"):
        categories = {category["id"]: category for category in whole["categories"] if category.get("keypoints")}
        if len({tuple(category["keypoints"]) for category in categories.values()}) != 1:
            raise Malformed("its categories must name one set of keypoints. Use a person_keypoints file")
        category = next(iter(categories.values()))
        names, (files, found) = category["keypoints"], annotations.images_by_id(whole["images"])
        annotated = [one for one in whole["annotations"] if one.get("keypoints")]
        crowds = [one for one in annotated if int(one.get("iscrowd") or 0)]
        people, odd = _well_formed([one for one in annotated if not int(one.get("iscrowd") or 0)], len(names), files)
        points = numbers([one["keypoints"] for one in people], len(names), 3)
        labelled = (points[..., 2] > 0) & np.isfinite(points).all(axis=2)
        pixels = annotations.masked(points[..., :2], labelled)
        boxes = numbers([one.get("bbox") or [None] * 4 for one in people], 4)
        has_box, has_joints = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > 0).all(axis=1), labelled.any(axis=1)
        # `pose.Examples` puts a box around the joints where there is none.
        boxes[~has_box] = np.nan
        usable = has_joints & (has_box | annotations.spread_out(pixels))
        unmarked = ~has_joints & (points[..., :2] > 0).any(axis=(1, 2))
        left_out = {
            f"People left out for lack of {3 * len(names)} keypoint values or of a listed image": odd,
            _NO_BOX: [people[i] for i in np.flatnonzero(has_joints & ~usable)],
            "People left out because their joints have places but no visibility above 0": [
                people[i] for i in np.flatnonzero(unmarked)
            ],
            "Crowds left out although they have joints": [one for one in crowds if any(one["keypoints"])],
        }
        found |= {remark: [f"annotation {one.get('id')}" for one in each] for remark, each in left_out.items()}
        kept = np.flatnonzero(usable)
        used = [files[as_key(people[i]["image_id"])] for i in kept]
        bones = np.array(category.get("skeleton") or [], np.int64).reshape(-1, 2)
        return {
            **annotations.image_columns(used),
            **category_column([people[i].get("category_id", category["id"]) for i in kept]),
            "boxes": boxes[kept],
            "coords2d": pixels[kept],
            "joint_names": annotations.texts(names),
            # COCO counts them from 1, and some of its imitations from 0.
            "edges": bones - (0 not in bones),
            **annotations.packed(people[i].get("segmentation") for i in kept),
            **annotations.remarks(found),
        }


def _well_formed(people: list[_Record], joints: int, files: Container[str]) -> tuple[list[_Record], list[_Record]]:
    """Returns the people that can be read, and the others. Where those are half or more, the whole file is wrong."""
    good: list[_Record] = []
    odd: list[_Record] = []
    for one in people:
        (good if len(one["keypoints"]) == 3 * joints and as_key(one.get("image_id")) in files else odd).append(one)
    if odd and len(odd) >= len(good):
        raise Malformed(f"annotation {odd[0].get('id')} needs {3 * joints} keypoint values and a listed image")
    return good, odd


def category_column(given: list[Any]) -> Table:
    """`CocoResults` writes these back, so every reader of COCO's records gives them, if all are whole numbers."""
    ids = np.array(given)
    return {"category_ids": ids.astype(np.int64)} if ids.dtype.kind == "i" else {}


def read_mpii(path: Path) -> Table:
    """Pixels count from 0. The box has a side of 200 scales, and its centre is moved 15 scales down, as is usual."""
    people = annotations.load_json(path)
    with annotations.expecting(path, "MPII's JSON"):
        if not isinstance(people, list):
            raise TypeError("it is no list of people")
        # The test list has no joints.
        points = numbers([person.get("joints") or [[-1, -1]] * 16 for person in people], 16, 2)
        labelled = numbers([person["joints_vis"] if person.get("joints") else [0] * 16 for person in people], 16) > 0
        labelled &= (points != -1).any(axis=2)
        centres = numbers([person["center"] or [-1, -1] for person in people], 2)
        scales = numbers([person["scale"] for person in people])
        boxes = annotations.squares(centres - 1 + np.outer(scales, [0, 15]), 200 * scales)
        # `pose.Examples` puts a box around the joints where there is none.
        boxes[(centres[:, 0] == -1) | ~(scales > 0)] = np.nan
        pixels = annotations.masked(points - 1, labelled)
        usable = np.isfinite(boxes[:, 0]) | annotations.spread_out(pixels)
        kept = np.flatnonzero(usable)
        return {
            "image_paths": annotations.paths(people[i]["image"] for i in kept),
            "boxes": boxes[kept],
            "coords2d": pixels[kept],
            **annotations.remarks({_NO_BOX: [f"entry {i}" for i in np.flatnonzero(~usable)]}),
        }
