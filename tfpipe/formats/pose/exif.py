"""EXIF's orientation: reading it, deciding whether to follow it, and turning a picture upright.

A camera stores its sensor's rows, and a number from 1 to 8 that tells a viewer how to turn them. Some annotation tools
follow that number and some do not, so the labels may belong to either picture. Sizes are (height, width).
"""

import os
import struct
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from tfpipe.errors import DataWarning

OPTIONS = None, "apply", "ignore"
UNKNOWN_SIZE = 0, 0
# Whether the stored rows are reversed, whether the columns are, and whether the two then change places.
STEPS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (True, True, False),
    4: (True, False, False),
    5: (False, False, True),
    6: (True, False, True),
    7: (True, True, True),
    8: (False, True, True),
}
_TAG, _PREFIX, _APP1, _SCAN = 0x0112, b"Exif\0\0", 0xE1, 0xDA
# By TIFF's number for the type. The standard asks for the second, and some programs write another.
_INTEGERS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}
_MOST_PARTS, _MOST_BYTES = 100_000, 1 << 20


def orientation(file: IO[bytes]) -> int:
    """Returns a JPEG's, PNG's or WebP's orientation, and 1 if it has none that is valid."""
    file.seek(0)
    try:
        tiff = next(_blocks(file), b"").removeprefix(_PREFIX)
        if not tiff:
            return 1
        order = "<" if tiff.startswith(b"II") else ">"
        (start,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, start)
        for at in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, at)
            if tag == _TAG and kind in _INTEGERS:
                (value,) = struct.unpack_from(order + _INTEGERS[kind], tiff, at + 8)
                return value if value in STEPS else 1
    except struct.error:
        pass
    return 1


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Pillow would find them too, but decodes a whole PNG for it, and warns of flaws in tags that are not needed."""
    start = file.read(4)
    if start.startswith(b"\xff\xd8"):
        at = 2
        for _ in range(_MOST_PARTS):
            file.seek(at)
            lead, marker, length = struct.unpack(">BBH", file.read(4))
            if lead != 0xFF or marker in (0, 0xFF):
                at += 1
                continue
            if marker == _SCAN:
                return
            if marker == _APP1 and (block := file.read(max(length - 2, 0))).startswith(_PREFIX):
                yield block
            at += 2 + length
    elif (is_png := start == b"\x89PNG") or start == b"RIFF":
        at = 8 if is_png else 12
        for _ in range(_MOST_PARTS):
            file.seek(at)
            name, length = struct.unpack(">I4s", file.read(8))[::-1] if is_png else struct.unpack("<4sI", file.read(8))
            if name.lower() == b"exif":
                yield file.read(min(length, _MOST_BYTES))
            at += 8 + length + (4 if is_png else length % 2)


def upright_size(stored: Sequence[int], orientation: int) -> tuple[int, int]:
    return (stored[1], stored[0]) if STEPS[orientation][2] else (stored[0], stored[1])


def upright(picture: np.ndarray, orientation: int) -> np.ndarray:
    """Returns a view of a stored `[H, W]`."""
    rows, columns, swap = STEPS[orientation]
    mirrored = picture[:: -1 if rows else 1, :: -1 if columns else 1]
    return mirrored.T if swap else mirrored


class Policy:
    """Decides which images are turned, by the option `exif_orientation`. It warns of the first doubtful one only."""

    def __init__(self, option: str | None) -> None:
        self._option, self._warned = option, threading.Lock()

    def decide(
        self, path: str | bytes | os.PathLike[str], tag: int, stored: Sequence[int], annotated: Sequence[int]
    ) -> int:
        """Returns the orientation to apply: the file's `tag`, or 1."""
        if tag == 1:
            return 1
        sizes = {"ignore": tuple(stored), "apply": upright_size(stored, tag)}
        fitting = [option for option, size in sizes.items() if size == tuple(annotated)]
        evident = fitting[0] if len(fitting) == 1 else None
        # The stored size proves nothing, as some tools write it down although they show the upright picture.
        if self._option is None and evident != "apply":
            self._warn(
                f"{os.fsdecode(path)} has the EXIF orientation {tag}, so viewers turn or mirror it, and no annotated "
                "size shows that it was labelled that way. It is used as stored, as are others like it. If the labels "
                "were made on the upright picture, set exif_orientation='apply'; if not, set exif_orientation='ignore'."
            )
        elif self._option and evident and evident != self._option:
            self._warn(
                f"{os.fsdecode(path)} has the EXIF orientation {tag}, and exif_orientation={self._option!r} makes it "
                f"{sizes[self._option]} pixels, but it is annotated as {sizes[evident]}. Its crops may miss the "
                "joints. Leave the option out, and the annotated size decides."
            )
        return tag if (self._option or evident) == "apply" else 1

    def _warn(self, message: str) -> None:
        # Batches are built in several threads. The lock is never released.
        if self._warned.acquire(blocking=False):
            warnings.warn(message, DataWarning, stacklevel=3)


# Without an annotated size it has nothing to warn of, so it can be shared.
AS_STORED = Policy("ignore")
