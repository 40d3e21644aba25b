"""Checks the arguments of `Examples`, and turns each into an array with a row for each example. None stays None."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfpipe.formats.pose.annotations import placeholders
from tfpipe.pose.camera import Camera
from tfpipe.pose.data import checks
from tfpipe.pose.data.selections import Selection


def points(name: str, values: Any, joints: int, axes: int, count: int | None) -> Any:
    if values is None:
        return None
    array: Any = values if isinstance(values, Selection) else np.asarray(values)
    array = array if array.dtype.kind == "f" else array.astype(np.float64)
    if len(array.shape) == 3 and axes == 2 and array.shape[2] == 3:
        array = np.where(array[..., 2:] > 0, array[..., :2], np.nan)
    if array.shape[1:] != (joints, axes) or count not in (None, len(array)):
        raise ValueError(
            f"{name} must be [{count or 'N'}, {joints}, {axes}] for these joint_names, not {list(array.shape)}."
        )
    return array


def without_placeholders(detections: Any) -> Any:
    """Returns them with NaN for placeholders. A selection is from a file, whose reader has seen to that."""
    if isinstance(detections, Selection) or not (missed := placeholders(detections)).any():
        return detections
    checks.warn_of_placeholders(int(missed.any(axis=1).sum()), stacklevel=3)
    return np.where(missed[..., None], np.nan, detections)


def camera_table(cameras: Any, ids: Any, count: int) -> tuple[Any, Any]:
    if cameras is None:
        return None, None
    if not isinstance(cameras, Camera):
        is_list = isinstance(cameras, Sequence | np.ndarray) and len(cameras) > 0
        if not is_list or not all(isinstance(each, Camera) for each in cameras):
            raise TypeError(f"cameras={cameras!r:.80} is not allowed: use a pose.Camera or a list of them.")
        # A list with one entry an example repeats a few cameras many times.
        distinct = {id(each): each for each in cameras}
        places = {key: place for place, key in enumerate(distinct)}
        table, entries = Camera.stack(list(distinct.values())), np.array([places[id(each)] for each in cameras])
    else:
        table = cameras.as_array()
        entries = np.arange(len(table.position))
    if ids is None and len(entries) not in (1, count):
        raise ValueError(
            f"There are {len(entries):,} cameras for {count:,} examples: give one, one each, or camera_ids."
        )
    ids = np.arange(count) % len(entries) if ids is None else np.asarray(ids)
    if (
        ids.shape != (count,)
        or ids.dtype.kind not in "iu"
        or (count and not 0 <= ids.min() <= ids.max() < len(entries))
    ):
        raise ValueError(f"camera_ids must be {count:,} integers from 0 to {len(entries) - 1}.")
    return table, entries[ids]


def numbers(name: str, values: Any, count: int, dtype: type[np.number]) -> Any:
    if values is None:
        return None
    array, is_whole = np.asarray(values), np.issubdtype(dtype, np.integer)
    valid = array.shape == (count,) and array.dtype.kind in "iuf"
    if valid and array.dtype.kind == "f":
        valid = (np.abs(array) < 2.0**63).all() and not (is_whole and (array % 1).any())
    if not valid:
        raise ValueError(f"{name} must be {count:,} {'whole ' * is_whole}numbers, one for each example.")
    return array.astype(dtype, copy=False)


def tracks(values: Any, count: int) -> Any:
    """Returns int64 `[N]`, none below 0."""
    if values is None:
        return None
    array = np.asarray(values)
    # Data frames hold text as objects.
    array = np.array(array.tolist()) if array.dtype.kind == "O" else array
    if array.shape != (count,) or array.dtype.kind == "O" or (array.dtype.kind == "f" and np.isnan(array).any()):
        raise ValueError(f"tracks must be {count:,} numbers or names, one for each example.")
    is_numbered = array.dtype == np.int64 and array.min(initial=0) >= 0
    return array if is_numbered else np.unique(array, return_inverse=True)[1]


def image_sizes(values: Any, count: int) -> Any:
    if values is None:
        return None
    array = np.asarray(values)
    valid = array.shape in ((2,), (count, 2)) and array.dtype.kind in "iuf"
    if not (valid and array.min(initial=0) >= 0 and array.max(initial=0) < 2**31):
        raise ValueError(f"image_sizes must be (height, width) in pixels, one for all or [{count}, 2].")
    return np.broadcast_to(array.astype(np.int32, copy=False), (count, 2))


def texts(name: str, values: Any, count: int) -> Any:
    if values is None:
        return None
    if isinstance(values, str | bytes | os.PathLike) or len(values) != count:
        raise ValueError(f"{name} must be a list of {count:,}, one for each example.")
    if isinstance(values, np.ndarray) and values.dtype.kind == "S":
        return values
    return np.array([os.fsencode(v if isinstance(v, bytes) else str(v)) for v in values], np.bytes_)
