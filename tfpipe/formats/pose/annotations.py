"""What the pose readers share. Each yields a table in pieces: arrays under the names of `pose.Examples`' arguments.

An array that has the name of the one before it continues that one, so that a large file is never in memory at once.
Text is fixed-width bytes, so a table holds no Python objects. Cameras are flat, as `camera_intrinsics` and so on.
`remarks` holds the warnings about the file, so that a start from the cache gives them too.
"""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from tfpipe.errors import DataError, some
from tfpipe.formats.containers import archives
from tfpipe.formats.limits import MAX_ANNOTATION_BYTES, MAX_NAME_BYTES, Malformed, check_size, with_path

Table = dict[str, np.ndarray]
Record = dict[str, Any]
CAMERA_FRAME_UP = (0, -1, 0)
MILLIMETRES = 1000.0
PIECE_ROWS = 1 << 13
PLACEHOLDERS = "People with several joints at (0, 0) or (-1, -1), which count as unknown"


class Image(NamedTuple):
    """An entry of `images` in a file in COCO's style. It takes far less memory than a dict."""

    id: str
    file_name: Any
    height: Any
    width: Any
    more: Any = None

    @classmethod
    def of(cls, record: Record, more: Any = None) -> "Image":
        return cls(as_key(record["id"]), record.get("file_name"), record.get("height"), record.get("width"), more)


def content(path: Path) -> bytes:
    return archives.file_member(path).read(MAX_ANNOTATION_BYTES)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    member = archives.file_member(path)
    with with_path(path):
        check_size(member.size, MAX_ANNOTATION_BYTES, "the file")
    with member.open() as file:
        yield file


def load_json(path: Path, shrink: Callable[[Record], Any] | None = None) -> Any:
    """`shrink` replaces each object as soon as it is parsed."""
    data = content(path)
    try:
        # As json.loads does, but the bytes go before the parsing starts.
        text = data.decode(json.detect_encoding(data), "surrogatepass")
        del data
        return json.loads(text, object_hook=shrink)
    except DataError:
        raise
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: it is not valid JSON ({error}).") from None


@contextlib.contextmanager
def computing(path: object) -> Iterator[None]:
    """Turns an overflow into an error with the path. NaN is an unknown joint, so what leads to it is no error."""
    try:
        with np.errstate(all="ignore", over="raise"):
            yield
    except FloatingPointError as error:
        raise DataError(f"{path}: it holds numbers too large to be pixels or lengths ({error}).") from None


@contextlib.contextmanager
def expecting(path: Path, layout: str) -> Iterator[None]:
    """Turns a missing key or a wrong shape into an error with the path and the layout that was expected."""
    with with_path(path), computing(path):
        try:
            yield
        except (Malformed, DataError):
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise Malformed(f"it is not in the layout of {layout} ({cause})") from None


def texts(values: Iterable[str]) -> np.ndarray:
    encoded = [value.encode(errors="surrogateescape") for value in values]
    # Every entry gets the room of the longest.
    if len(longest := max(encoded, key=len, default=b"")) > MAX_NAME_BYTES:
        raise Malformed(f"a name in it has {len(longest):,} bytes, and the limit is {MAX_NAME_BYTES:,}")
    return np.array(encoded, np.bytes_)


def paths(values: Iterable[str]) -> np.ndarray:
    """Files that were written on Windows have backslashes."""
    names = [value.strip().replace("\\", "/") for value in values]
    if any("\0" in name.rstrip("\0") for name in names):
        raise Malformed("an image's name in it holds a zero byte")
    return texts(names)


def numbers(values: Any, *shape: int) -> np.ndarray:
    """Returns float64 `[N, *shape]` for N entries, each with just that many numbers. JSON's null is NaN."""
    return np.array(values, np.float64).reshape(len(values), *shape)


def numbered(keys: Iterable[Any]) -> np.ndarray:
    """Returns int64 `[N]`, counting the distinct keys from 0 in the order in which they first appear."""
    places: dict[Any, int] = {}
    return np.fromiter((places.setdefault(key, len(places)) for key in keys), np.int64)


def masked(points: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    return np.where(labelled[..., None], points, np.nan).astype(np.float32)


def placeholders(points: np.ndarray, labelled: Any = True) -> np.ndarray:
    """Returns bool `[N, J]`. Some tools put absent joints in the corner, and mark none. One may really be there."""
    x, y = points[..., 0], points[..., 1]
    there = labelled & (x == y) & ((x == 0) | (x == -1))
    return there & (there.sum(axis=1, keepdims=True) > 1)


def spread_out(points: np.ndarray) -> np.ndarray:
    """Says for each of `[N, J, 2]` whether the known joints lie in more than one place, and so can give a box."""
    return (np.fmax.reduce(points, axis=1) > np.fmin.reduce(points, axis=1)).any(axis=1)


def remarks(found: Mapping[str, Sequence[object]]) -> Table:
    """Takes, for each thing to warn of, the names of the records that it concerns."""
    lines = (f"{remark}: {len(names):,} ({some(names, 3):.300})." for remark, names in found.items() if names)
    return {"remarks": np.array([line.encode(errors="backslashreplace") for line in lines], np.bytes_)}


def as_key(index: Any) -> str:
    """Tools that hold all numbers as floats write 3 as 3.0."""
    return str(index).removesuffix(".0")


def images_by_id(images: Iterable[Image]) -> tuple[dict[str, Image], dict[str, list[str]]]:
    """Returns the images of a file in COCO's style, and what to remark on them."""
    by_id: dict[str, Image] = {}
    shared = {}
    for image in images:
        if by_id.get(image.id, image).file_name != image.file_name:
            shared[image.id] = f"id {image.id}"
        by_id[image.id] = image
    return by_id, {"Ids that name several images, of which the last is taken": list(shared.values())}


def image_columns(images: Sequence[Image]) -> Table:
    """Takes each example's image. A size that is absent or impossible is 0, and ids must all be whole numbers."""
    if any(image.file_name is None for image in images):
        raise KeyError("file_name")
    sizes = numbers([(image.height or 0, image.width or 0) for image in images], 2)
    possible = ((sizes >= 1) & (sizes < 2**31)).all(axis=1, keepdims=True)
    table = {
        "image_paths": paths(image.file_name for image in images),
        "image_sizes": np.where(possible, sizes, 0).astype(np.int32),
    }
    with contextlib.suppress(ValueError, OverflowError):
        table["image_ids"] = np.array([int(image.id) for image in images], np.int64)
    return table


def size_around(centre: np.ndarray | Sequence[float], candidates: Iterable[Sequence[float]]) -> tuple[int, int]:
    """Returns the first `(height, width)` that has the principal point `(x, y)` near its middle, or else zeros."""
    for height, width in candidates:
        if abs(centre[0] - width / 2) < width / 10 and abs(centre[1] - height / 2) < height / 10:
            return int(height), int(width)
    return 0, 0


def squares(centres: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Returns boxes `[N, 4]` from `[N, 2]` and `[N]`."""
    return np.column_stack([centres - sides[:, None] / 2, sides, sides])


def camera(focal: Any, centre: Any, rotation: Any, position: Any, up: Any, distortion: Any = (0,) * 5) -> Table:
    (fx, fy), (cx, cy) = np.ravel(focal), np.ravel(centre)
    intrinsics = [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]
    parts = {"intrinsics": intrinsics, "rotation": np.reshape(rotation, (3, 3)), "position": np.reshape(position, 3)}
    return {name: np.array(value, np.float64) for name, value in (parts | {"distortion": distortion, "up": up}).items()}


def cameras(each: list[Table]) -> Table:
    return {f"camera_{name}": np.stack([one[name] for one in each]) for name in each[0]}


def packed(masks: Iterable[Any]) -> Table:
    """Returns masks as JSON, end to end. One that is None or empty has no bytes."""
    # Polygons without an area would leave nothing of the person.
    masks = ([each for each in mask if len(each) >= 6] if isinstance(mask, list) else mask for mask in masks)
    pieces = [json.dumps(mask, separators=(",", ":")).encode() if mask else b"" for mask in masks]
    return {
        "mask_bytes": np.frombuffer(b"".join(pieces), np.uint8),
        "mask_lengths": np.array(list(map(len, pieces)), np.int64),
    }
