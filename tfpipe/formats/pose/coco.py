"""COCO's JSON: people with keypoints, and a detector's boxes."""

import collections
import contextlib
import json
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.errors import some
from tfpipe.formats.limits import MAX_JOINTS, Malformed
from tfpipe.formats.pose import annotations
from tfpipe.formats.pose.annotations import Image, Record, Table, as_key, numbers

NO_BOX = "People left out because they have neither a box nor joints in two places to make one from"
# A detector's point with a lower score is usually a guess.
_DOUBTFUL_SCORE = 0.3


def read_keypoints(path: Path, joints: int | None, category: str | None, min_score: float | None) -> Iterator[Table]:
    """Takes every person with a labelled joint, and no crowd. Labelled but hidden joints are valid.

    Args:
        joints: their number, if the caller has names for them.
        category: the name or id of the one to read.
    """
    whole = annotations.load_json(path)
    with annotations.expecting(path, "COCO's keypoints"):
        if isinstance(whole, list) or "annotations" not in whole:
            raise TypeError("it has no annotations. For a detector's results, use read_boxes")
        files, found = annotations.images_by_id(map(Image.of, whole["images"]))
        categories, annotated = whole.get("categories") or [], [a for a in whole["annotations"] if a.get("keypoints")]
        if category is not None:
            categories = _named(categories, category)
            ids = {as_key(each["id"]) for each in categories}
            annotated = [one for one in annotated if as_key(one.get("category_id")) in ids]
        described = _description(categories, annotated)
        for one in annotated:
            if isinstance(one["keypoints"][0], list):
                one["keypoints"] = [value for point in one["keypoints"] for value in point]
        crowds = [one for one in annotated if int(one.get("iscrowd") or 0)]
        people = [one for one in annotated if not int(one.get("iscrowd") or 0)]
        count = _joint_count(people, joints, len(described.get("keypoints", ())))
        people, odd = _well_formed(people, count, files)
        points = numbers([one["keypoints"] for one in people], count, 3)
        marked = (points[..., 2] > 0) & np.isfinite(points).all(axis=2)
        labelled = marked & (points[..., 2] >= (min_score or 0))
        placeholders = annotations.placeholders(points, labelled)
        labelled &= ~placeholders
        pixels = annotations.masked(points[..., :2], labelled)
        boxes = numbers([one.get("bbox") or [None] * 4 for one in people], 4)
        has_box, has_joints = _have_area(boxes), labelled.any(axis=1)
        # `pose.Examples` puts a box around the joints where there is none.
        boxes[~has_box] = np.nan
        usable = has_joints & (has_box | annotations.spread_out(pixels))
        unmarked = ~marked.any(axis=1) & (points[..., :2] > 0).any(axis=(1, 2))
        doubtful = (labelled & (points[..., 2] < _DOUBTFUL_SCORE)).any(axis=1) & (min_score is None)
        kept = np.flatnonzero(usable)
        used = [files[as_key(people[i]["image_id"])] for i in kept]
        table = annotations.image_columns(used) | {"boxes": boxes[kept], "coords2d": pixels[kept]}
        table |= _category_ids([people[i].get("category_id", described.get("id")) for i in kept])
        _check_pixels(table["coords2d"], table["image_sizes"])

        def among(chosen: Any) -> list[Record]:
            return [people[i] for i in np.flatnonzero(chosen)]

        records = {
            f"People left out for lack of {3 * count} keypoint values or of a listed image": odd,
            NO_BOX: among(has_joints & ~usable),
            "People left out because their joints have places but no visibility above 0": among(unmarked),
            f"Nobody is left, as min_score={min_score} is above every score. People left out": among(
                marked.any(axis=1) & ~(labelled | placeholders).any()
            ),
            "Crowds left out although they have joints": [one for one in crowds if numbers(one["keypoints"]).any()],
            annotations.PLACEHOLDERS: among(placeholders.any(axis=1)),
            f"People with scores under {_DOUBTFUL_SCORE}, which count as labels unless you set min_score": among(
                doubtful
            ),
            "People who are in their image twice, and are kept": [people[kept[i]] for i in _repeats(table)],
        }
        found |= {remark: [f"annotation {one.get('id')}" for one in each] for remark, each in records.items()}
        table |= _skeleton(described) | annotations.packed(people[i].get("segmentation") for i in kept)
        table |= annotations.remarks(found | _corners(table))
    yield table


def read_boxes(path: Path, listing: Path, category: str | None) -> Iterator[Table]:
    """Takes the boxes of a list of results or of an annotation file. `listing` has their images, and may be `path`."""
    results = annotations.load_json(path)
    whole = results if listing == path else annotations.load_json(listing)
    with annotations.expecting(listing, "COCO's annotations"):
        if isinstance(whole, list):
            raise Malformed("it is a list of results, which names no images. Give annotations=, the file that does")
        files, found = annotations.images_by_id(map(Image.of, whole["images"]))
        categories = whole.get("categories") or []
        people = [each for each in categories if each.get("keypoints") or each.get("name") == "person"]
        person_id = people[0]["id"] if people else 1
        if category is None:
            ids = {as_key(each["id"]) for each in people} or {"1"}
        else:
            # A detector may number the categories in its own way.
            people = [] if category.isdecimal() else _named(categories, category)
            ids = {as_key(each["id"]) for each in people} or {category}
        listed = {as_key(each["id"]) for each in categories}
        described: Record = next((each for each in people or categories if each.get("keypoints")), {})
        skeleton = _skeleton(described)
    with annotations.expecting(path, "COCO's results"):
        results = results if isinstance(results, list) else results["annotations"]
        kinds = [as_key(one["category_id"]) if "category_id" in one else min(ids) for one in results]
        if results and (ids.isdisjoint(kinds) or (category is None and "0" in set(kinds) - listed)):
            raise Malformed(
                f"its categories are {some(sorted(set(kinds)))}, which are not numbered as in {listing.name}. Give "
                "category=, the number of people among them"
            )
        places = [i for i, one in enumerate(results) if kinds[i] in ids and not int(one.get("iscrowd") or 0)]
        unlisted = [i for i in places if as_key(results[i]["image_id"]) not in files]
        if unlisted and 2 * len(unlisted) >= len(places):
            example = results[unlisted[0]]["image_id"]
            raise Malformed(
                f"most of its images, such as {example!r:.80}, are not in {listing}. Is it another split's?"
            )
        places = [i for i in places if as_key(results[i]["image_id"]) in files]
        boxes = numbers([results[i]["bbox"] or [None] * 4 for i in places], 4)
        scores = numbers([results[i].get("score", 1) for i in places])
        usable = _have_area(boxes) & np.isfinite(scores)
        used = [files[as_key(results[places[i]]["image_id"])] for i in np.flatnonzero(usable)]
        table = annotations.image_columns(used) | {"boxes": boxes[usable], "box_scores": scores[usable]}
        # Results must have the annotations' numbers, whatever the detector's are.
        own = [kinds[places[i]] for i in np.flatnonzero(usable)]
        table |= _category_ids([kind if kind in listed else person_id for kind in own])
        _check_pixels(table["boxes"].reshape(-1, 2, 2), table["image_sizes"])
        found |= {
            "Boxes left out because their image is not listed": [f"entry {i}" for i in unlisted],
            "Boxes left out for lack of an area or a score": [f"entry {places[i]}" for i in np.flatnonzero(~usable)],
        }
        table |= skeleton | annotations.remarks(found | _corners(table))
    yield table


def _named(categories: list[Record], wanted: str) -> list[Record]:
    found = [each for each in categories if wanted in (as_key(each["id"]), each.get("name"))]
    if not found:
        raise Malformed(f"it has no category {wanted!r}. Its categories are {_names(categories)}")
    return found


def _category_ids(given: list[Any]) -> Table:
    """`CocoResults` writes these back, if all are whole numbers."""
    with contextlib.suppress(ValueError, OverflowError):
        return {"category_ids": np.array([int(as_key(id)) for id in given], np.int64)}
    return {}


def _names(categories: Sequence[Record]) -> str:
    return some([each.get("name", each["id"]) for each in categories]) or "none"


def _description(categories: list[Record], people: list[Record]) -> Record:
    """Returns the category that names these people's joints, or nothing. Categories without people do not count."""
    ids = {as_key(one.get("category_id")) for one in people}
    named = [each for each in categories if each.get("keypoints")]
    named = [each for each in named if as_key(each["id"]) in ids] or named
    if len({tuple(each["keypoints"]) for each in named}) > 1:
        raise Malformed(f"its categories {_names(named)} have different keypoints. Choose one with category=")
    return named[0] if named else {}


def _joint_count(people: list[Record], given: int | None, named: int) -> int:
    count = given or named
    lengths = collections.Counter(len(one["keypoints"]) for one in people)
    if not lengths and not count:
        raise Malformed("it has no keypoints. Use a person_keypoints file, or read_boxes for its boxes alone")
    if lengths and 3 * count not in lengths:
        held, first = lengths.most_common(1)[0][0], people[0].get("id")
        source = "joint_names has" if given else "its categories name"
        needs = f", so annotation {first} needs {3 * count} keypoint values" if count else ""
        cure = f"Give joint_names= with {held // 3} names" if held % 3 == 0 else "Each joint needs x, y and visibility"
        raise Malformed(f"{source} {count or 'no'} joints{needs}, but its people have {held} values. {cure}")
    if count > MAX_JOINTS:
        raise Malformed(f"it has {count:,} joints, and the limit is {MAX_JOINTS:,}")
    return count


def _well_formed(people: list[Record], joints: int, files: Container[str]) -> tuple[list[Record], list[Record]]:
    """Returns the people that can be read, and the others. Where those are half or more, the whole file is wrong."""
    good: list[Record] = []
    odd: list[Record] = []
    for one in people:
        (good if len(one["keypoints"]) == 3 * joints and as_key(one.get("image_id")) in files else odd).append(one)
    if odd and len(odd) >= len(good):
        raise Malformed(f"annotation {odd[0].get('id')} needs {3 * joints} keypoint values and a listed image")
    return good, odd


def _have_area(boxes: np.ndarray) -> np.ndarray:
    return np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > 0).all(axis=1)


def _skeleton(category: Record) -> Table:
    """The bones stay JSON, because they only serve pictures, and nothing in them may refuse the file."""
    bones = np.frombuffer(json.dumps(category.get("skeleton") or []).encode(), np.uint8)
    names: Any = category.get("keypoints", ())
    return {
        "joint_names": annotations.texts(name.strip() if isinstance(name, str) else str(name) for name in names),
        "bones": bones,
    }


def _repeats(table: Table) -> np.ndarray:
    """Returns the rows that have the image and the joints of an earlier one."""
    keys = annotations.numbered(zip(table["image_paths"].tolist(), map(bytes, table["coords2d"]), strict=True))
    return np.setdiff1d(np.arange(len(keys)), np.unique(keys, return_index=True)[1])


def _check_pixels(points: np.ndarray, sizes: np.ndarray) -> None:
    known = points[np.isfinite(points)]
    if (known % 1).any() and np.abs(known).max() <= 1.5 and sizes.min() > 16:
        raise Malformed("its coordinates all lie between 0 and 1. They must be pixels, not shares of the image")


def _corners(table: Table) -> dict[str, list[str]]:
    """Remarks on boxes that are left, top, right and bottom: all of them fit that, and many overrun their image."""
    known = table["image_sizes"].all(axis=1) & np.isfinite(table["boxes"][:, 0])
    starts, ends, limits = table["boxes"][known, :2], table["boxes"][known, 2:], table["image_sizes"][known, ::-1]
    overrun = (starts + ends > 1.1 * limits).any(axis=1)
    are_corners = overrun.sum() > len(starts) / 5 and ((ends > starts) & (ends <= limits + 1.0)).all()
    names = [name.decode(errors="replace") for name in table["image_paths"][known][overrun & are_corners]]
    return {"Boxes that overrun their image, as if they ended in right and bottom instead of width and height": names}
