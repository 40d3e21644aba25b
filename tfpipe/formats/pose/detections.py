"""A detector's 2D points: an array with a row for each example, or VideoPose3D's arrays for Human3.6M's videos.

Both give `points`, float32 `[N, K, 2]`, with NaN for what was not found.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfpipe.formats.containers import npz, pickles
from tfpipe.formats.limits import MAX_JOINTS, Malformed
from tfpipe.formats.pose import annotations
from tfpipe.formats.pose.annotations import PIECE_ROWS, Table, expecting

_H36M_CAMERAS = "54138969", "55011271", "58860488", "60457274"


def read_rows(path: Path) -> Iterator[Table]:
    with annotations.opened(path) as file, expecting(path, "an array of detections"):
        array = npz.open_array(file)
        _check_shape(array.shape, array.dtype)
        cornered = []
        for number, piece in enumerate(array.pieces(PIECE_ROWS)):
            points, rows = _points(piece)
            cornered += [f"row {number * PIECE_ROWS + row}" for row in rows]
            yield {"points": points}
        yield annotations.remarks({annotations.PLACEHOLDERS: cornered})


def read_videos(path: Path) -> Iterator[Table]:
    """`videos` has their names as `video_name` gives them, and `lengths` their frames. A last row of NaN follows."""
    with annotations.opened(path) as file, expecting(path, "VideoPose3D's 2D detections"):
        subjects, metadata = (
            pickles.item(pickles.decode(npz.read_pickle(file, name))) for name in ("positions_2d", "metadata")
        )
        names, lengths, cornered, joints = [], [], [], None
        for subject, actions in subjects.items():
            for action, cameras in actions.items():
                for camera, video in zip(_H36M_CAMERAS, cameras, strict=True):
                    if video is None:
                        continue
                    array = pickles.array(video, f"{subject} {action}")
                    _check_shape(array.shape, array.dtype)
                    if array.shape[1] != (joints := joints or array.shape[1]):
                        raise Malformed(f"{subject} {action} has {array.shape[1]} joints, and others have {joints}")
                    names.append(video_name(f"{subject}_{action}.{camera}"))
                    lengths.append(len(array))
                    points, rows = _points(array)
                    cornered += [f"{names[-1]} frame {row}" for row in rows]
                    yield {"points": points}
        if joints is None:
            raise Malformed("it holds no detections")
        yield {
            "points": np.full((1, joints, 2), np.nan, np.float32),
            "videos": annotations.texts(names),
            "lengths": np.array(lengths, np.int64),
            "layout": annotations.texts([metadata.get("layout_name", "h36m")]),
            **annotations.remarks({annotations.PLACEHOLDERS: cornered}),
        }


def video_name(name: str) -> str:
    """Subject 1's files name two actions in their own way, and VideoPose3D renames those."""
    return name.replace(" ", "_").replace("TakingPhoto", "Photo").replace("WalkingDog", "WalkDog")


def _check_shape(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if len(shape) != 3 or not shape[0] or not 0 < shape[1] <= MAX_JOINTS or shape[2] not in (2, 3, 4):
        raise Malformed(f"detections must be [N, joints, 2], or [N, joints, 3] with scores, not {list(shape)}")
    if dtype.kind not in "iuf":
        raise Malformed(f"detections must be numbers, not {dtype}")


def _points(array: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Returns them with the rows that had placeholders. Detectron puts a logit between a point and its score."""
    found = np.isfinite(array[..., :2]).all(axis=2)
    found = found if array.shape[2] == 2 else found & (array[..., -1] > 0)
    missed = annotations.placeholders(array, found)
    return annotations.masked(array[..., :2], found & ~missed), np.flatnonzero(missed.any(axis=1)).tolist()
