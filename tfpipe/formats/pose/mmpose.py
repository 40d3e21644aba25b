"""mmpose's arrays for Human3.6M and MPI-INF-3DHP, which are in metres in the camera's frame.

Besides the usual columns, `videos` has each track's name, `rows` each example's row among the file's `file_rows`,
`errors` its reprojection error, and `misplaced` marks the three recordings of Human3.6M that are 200 mm off.
"""

import collections
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfpipe._progress import progress
from tfpipe.errors import some
from tfpipe.formats.containers import npz, pickles
from tfpipe.formats.limits import MAX_NAME_BYTES, Malformed
from tfpipe.formats.pose import annotations
from tfpipe.formats.pose.annotations import CAMERA_FRAME_UP, MILLIMETRES, PIECE_ROWS, Table, expecting, numbers

# From world joints `[N, J, 3]`, pixels `[N, J, 2]`, camera ids and the cameras' columns to reprojection errors `[N]`.
Measure = Callable[[np.ndarray, np.ndarray, np.ndarray, Table], np.ndarray]

_LAYOUT = "mmpose's arrays"
_FRAME = re.compile(rb"(.*)_(\d+)\.\w+")
_H36M_VIDEO = re.compile(r"(?P<recording>S(?P<subject>\d+)_(?P<activity>[^_.]+)[^.]*)\.(?P<camera>\d+)")
_3DHP_VIDEO = re.compile(r"(?P<recording>T?S(?P<subject>\d+)(?:_(?P<activity>Seq\d+))?)(?P<camera>.*)")
_MISPLACED = "S9_Greeting", "S9_SittingDown_1", "S9_Waiting_1"
# The annotated frames of the one recording of MPI-INF-3DHP that is known to have a short video.
_ANNOTATED_FRAMES = {"S6_Seq2": 6145}
# The published calibration of the outdoor camera. Its principal point is converted to pixels in two ways.
_OUTDOOR = "TS5", "TS6"
_OUTDOOR_FOCAL = 1683.98345952, 1672.59370772
_OUTDOOR_CENTRES = (939.85754016, 556.35218812), (939.85754016, 560.14074317)
_OUTDOOR_LENS = -0.276859611, 0.131125256, -0.000360494, -0.001149441, -0.049318332


class _Video(NamedTuple):
    """A recording is filmed by several cameras. `key` is the camera's in the pickle."""

    name: str
    recording: str
    camera: str
    key: Any
    subject: int
    activity: str


def read_mmpose(path: Path, camera_files: Sequence[Path], h36m: bool, measure: Measure) -> Iterator[Table]:
    """Each camera comes from the first of `camera_files` that has it."""
    with annotations.opened(path) as file, expecting(path, _LAYOUT):
        arrays = npz.open_arrays(file, ("imgname", "center", "scale", "part", "s"))
        _check_shapes(arrays)
        table, videos = _parse_names(arrays["imgname"], h36m, path.name)
        tracks, total = table["tracks"], arrays["s"].shape[0]
        rows, unnamed = _rows(videos, tracks, table["frames"], total)
        keys = list(dict.fromkeys(video.key for video in videos))
        ids = annotations.numbered(video.key for video in videos)[tracks]

        def pieces(*names: str) -> Iterator[tuple[np.ndarray, ...]]:
            """Yields the cameras' ids and these arrays, in the rows that have an image."""
            starts = progress(f"Reading {path.name}", range(0, total, PIECE_ROWS))
            for start, *parts in zip(starts, *(arrays[name].pieces(PIECE_ROWS) for name in names), strict=True):
                own = slice(*rows.searchsorted([start, start + PIECE_ROWS]))
                yield ids[own], *(part[rows[own] - start] if unnamed else part for part in parts)

        each, sizes = _cameras(camera_files, keys, h36m)
        for place in (place for place, key in enumerate(keys) if key in _OUTDOOR):
            seen = [(joints[own == place], pixels[own == place]) for own, joints, pixels in pieces("s", "part")]
            each[place] = _best_outdoor_camera(each[place], measure, *map(np.concatenate, zip(*seen, strict=True)))
        cameras = annotations.cameras(each)
        yield cameras | table
        del table
        yield {
            "camera_ids": ids,
            "image_sizes": sizes[ids],
            "activity_names": annotations.texts(video.activity for video in videos)[tracks],
            "subjects": np.array([video.subject for video in videos], np.int64)[tracks],
            "misplaced": np.array([video.recording in _MISPLACED for video in videos])[tracks],
            "videos": annotations.texts(video.name for video in videos),
            "rows": rows,
            "file_rows": np.array([total]),
            **annotations.remarks({"Videos that end early, so that their last rows are left out": unnamed}),
        }
        for _, centres, scales in pieces("center", "scale"):
            yield {"boxes": annotations.squares(numbers(centres, 2), 200 * numbers(scales))}
        errors = []
        for own, joints, pixels in pieces("s", "part"):
            world = _world(joints, own, cameras, h36m)
            # Reprojection reads every joint, which a start from the cache should not have to.
            errors.append(measure(world, _pixels(pixels), own, cameras))
            yield {"coords3d": world}
        yield {"errors": np.concatenate(errors)}
        for _, pixels in pieces("part"):
            yield {"coords2d": _pixels(pixels)}


def _check_shapes(arrays: dict[str, npz.StoredArray]) -> None:
    joints, pixels, names = arrays["s"].shape, arrays["part"].shape, arrays["imgname"]
    if joints[1:] != (17, 4) or pixels != (joints[0], 17, 3):
        raise Malformed(f"S must be [N, 17, 4] and part [N, 17, 3], not {list(joints)} and {list(pixels)}")
    if not joints[0]:
        raise Malformed("it holds no examples")
    for key, array in arrays.items():
        if array is names:
            valid = len(array.shape) == 1 and 0 < array.shape[0] <= joints[0]
        else:
            valid = array.shape[:1] == joints[:1] and array.dtype.kind in "biuf"
        if not valid:
            raise Malformed(f"{key} must have {joints[0]:,} entries, not {array.dtype} {list(array.shape)}")
    if names.dtype.itemsize > 4 * MAX_NAME_BYTES:
        raise Malformed(f"its names have {names.dtype.itemsize // 4:,} letters, and the limit is {MAX_NAME_BYTES:,}")


def _parse_names(array: npz.StoredArray, h36m: bool, label: str) -> tuple[Table, list[_Video]]:
    """Returns the images' paths, tracks and frames from 0, and each track's video."""
    places: dict[bytes, int] = {}
    videos, columns = [], collections.defaultdict(list)
    for piece in progress(f"Reading {label}", array.pieces(PIECE_ROWS), -(-array.shape[0] // PIECE_ROWS)):
        names, tracks, frames = annotations.paths(piece.astype(str).tolist()), [], []
        for name in names.tolist():
            found = _FRAME.fullmatch(name)
            if not found or found[1] not in places:
                videos.append(_video(name.decode(), h36m))
            assert found
            tracks.append(places.setdefault(found[1], len(places)))
            frames.append(int(found[2]) - 1)
        columns["image_paths"].append(names)
        columns["tracks"].append(np.array(tracks, np.int64))
        columns["frames"].append(np.array(frames, np.int64))
    return {name: np.concatenate(columns.pop(name)) for name in list(columns)}, videos


def _video(path: str, h36m: bool) -> _Video:
    name = path.rpartition("/")[2].rpartition("_")[0]
    found = (_H36M_VIDEO if h36m else _3DHP_VIDEO).fullmatch(name)
    if not found or not _FRAME.fullmatch(path.encode()):
        raise Malformed(f"the image name {path!r} does not say its subject, camera and frame as this dataset's do")
    key = (f"S{found['subject']}", found["camera"]) if h36m else name
    return _Video(name, found["recording"], found["camera"], key, int(found["subject"]), found["activity"] or "unknown")


def _rows(videos: list[_Video], tracks: np.ndarray, frames: np.ndarray, total: int) -> tuple[np.ndarray, list[str]]:
    """Returns each name's row, and the videos that have more rows than names.

    mmpose writes a row for each annotated frame, and a name for each frame that it could decode. So a video that is
    cut short shifts all later names. All cameras of a recording have as many rows, which shows where the gaps are.
    """
    if len(tracks) == total:
        return np.arange(total), []
    named = {(video.recording, video.camera): count for video, count in zip(videos, np.bincount(tracks), strict=True)}
    longest: dict[str, int] = collections.defaultdict(int)
    for (recording, _), count in named.items():
        longest[recording] = max(longest[recording], count)
    ranks = np.arange(len(tracks)) - tracks.searchsorted(tracks)
    in_order = (np.diff(tracks) >= 0).all() and (frames == ranks * max(np.gcd.reduce(frames), 1)).all()
    # A video that cannot be decoded at all leaves no name.
    cameras = sorted({camera for _, camera in named}, key=lambda camera: (len(camera), camera))
    every = [(recording, camera) for recording in longest for camera in cameras] if len(cameras) < 100 else []
    for slots, lengths in ((named, longest), (every, longest), (named, longest | _ANNOTATED_FRAMES)):
        counts = {slot: max(lengths[slot[0]], named.get(slot, 0)) for slot in slots}
        starts = dict(zip(counts, np.cumsum([0, *counts.values()]), strict=False))
        if in_order and sum(counts.values()) == total and [slot for slot in slots if slot in named] == list(named):
            gaps = {slot: count - named.get(slot, 0) for slot, count in counts.items()}
            short = [f"{name} {camera.lstrip('_')} by {gap:,} rows" for (name, camera), gap in gaps.items() if gap]
            return np.array([starts[slot] for slot in named])[tracks] + ranks, short
    raise Malformed(
        f"imgname must have {total:,} entries, not {len(tracks):,}, and videos that end early do not explain the "
        "difference. Convert the dataset again"
    )


def _cameras(files: Sequence[Path], keys: list[Any], h36m: bool) -> tuple[list[Table], np.ndarray]:
    """Returns the cameras, and the sizes of their images."""
    found: dict[Any, tuple[Table, tuple[int, int]]] = {}
    for file in files:
        with expecting(file, "mmpose's cameras"):
            calibration = pickles.decode(annotations.content(file))
            for key in (key for key in keys if key not in found and key in calibration):
                found[key] = _camera(calibration[key], h36m), _image_size(key, calibration[key])
        if len(found) == len(keys):
            return [found[key][0] for key in keys], np.array([found[key][1] for key in keys], np.int32)
    absent = [key for key in keys if key not in found]
    raise Malformed(f"its cameras {some(absent, 3)} are not in {some(files)}. Give cameras=, the file that has them")


def _camera(entry: dict[str, Any], h36m: bool) -> Table:
    """The two datasets have opposite conventions."""
    given = {key: pickles.array(entry[key], key).astype(np.float64) for key in "fcRTkp" if key in entry}
    (k1, k2, k3), (p1, p2) = given.get("k", np.zeros(3)).ravel(), given.get("p", np.zeros(2)).ravel()
    if "R" not in given:
        pose = np.eye(3), np.zeros(3), CAMERA_FRAME_UP
    elif h36m:
        pose = given["R"].T, MILLIMETRES * given["T"], (0, 0, 1)
    else:
        pose = given["R"], -MILLIMETRES * given["T"].ravel() @ given["R"], (0, 1, 0)
    return annotations.camera(given["f"], given["c"], *pose, (k1, k2, p1, p2, k3))


def _image_size(key: Any, entry: dict[str, Any]) -> tuple[int, int]:
    """The camera's own `h` can have lost a digit, so it only serves for images that were resized."""
    if isinstance(key, tuple):
        published = 1002 if key[1] in ("54138969", "60457274") else 1000, 1000
    else:
        published = (1080, 1920) if key in _OUTDOOR else (2048, 2048)
    own = [pickles.array(entry.get(side) or 0, side).item() for side in "hw"]
    return annotations.size_around(pickles.array(entry["c"], "c").ravel(), [published, own])


def _best_outdoor_camera(own: Table, measure: Measure, joints: np.ndarray, part: np.ndarray) -> Table:
    """mmpose fits a camera without a lens. The published one replaces it if it explains the file's 2D joints better."""
    pose = own["rotation"], own["position"], own["up"]
    published = [annotations.camera(_OUTDOOR_FOCAL, centre, *pose, _OUTDOOR_LENS) for centre in _OUTDOOR_CENTRES]
    ids, pixels = np.zeros(len(joints), np.int64), _pixels(part)
    world = _world(joints, ids, annotations.cameras([own]), h36m=False)
    return min([own, *published], key=lambda one: np.median(measure(world, pixels, ids, annotations.cameras([one]))))


def _world(joints: np.ndarray, ids: np.ndarray, cameras: Table, h36m: bool) -> np.ndarray:
    known = joints[..., 3] > 0
    if not h36m:
        # Here a 0 only says that the joint is outside the image.
        known |= joints[..., :3].any(axis=2)
    world = np.empty((len(joints), 17, 3), np.float32)
    for id in np.unique(ids):
        own = np.flatnonzero(ids == id)
        moved = MILLIMETRES * joints[own, :, :3] @ cameras["camera_rotation"][id] + cameras["camera_position"][id]
        world[own] = annotations.masked(moved, known[own])
    return world


def _pixels(part: np.ndarray) -> np.ndarray:
    return annotations.masked(part[..., :2], part[..., 2] > 0)
