"""Image files to uint32 `[H, W]`, with red in the lowest byte and alpha in the highest."""

import io
import os
import re
import struct
from collections.abc import Sequence
from typing import IO, NamedTuple

import numpy as np
import simplejpeg
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from tfpipe.errors import DataError
from tfpipe.formats.limits import MAX_IMAGE_BYTES, MAX_PIXELS, Malformed, as_malformed, check_size, with_path
from tfpipe.formats.pose import exif

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
JPEG = b"\xff\xd8"
_OPENERS = {
    JPEG: JpegImagePlugin.JpegImageFile,
    b"\x89PNG": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RIFF": WebPImagePlugin.WebPImageFile,
}

_ImagePath = str | bytes | os.PathLike[str]

# libjpeg's other warnings are about headers and stray bytes, which real datasets have and Pillow passes over.
_LIBJPEG_DAMAGE = re.compile(r"[Pp]remature end|bad \w+ code|instead of RST")
_DAMAGED = "the image is truncated or damaged ({}). Fetch or copy it again"
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)


class Header(NamedTuple):
    """The (height, width) of the pixels in the file, and EXIF's orientation from 1 to 8."""

    stored: tuple[int, int]
    orientation: int

    @property
    def upright(self) -> tuple[int, int]:
        return exif.upright_size(self.stored, self.orientation)


def read(
    path: _ImagePath, policy: exif.Policy = exif.AS_STORED, annotated: Sequence[int] = exif.UNKNOWN_SIZE
) -> np.ndarray:
    """Returns the pixels as stored, or upright where `policy` says so for the `annotated` height and width."""
    data = content(path)
    picture = decode(data, path)
    turn = policy.decide(path, exif.orientation(io.BytesIO(data)), picture.shape, annotated)
    return np.ascontiguousarray(exif.upright(picture, turn))


def header(path: _ImagePath) -> Header | None:
    """Decodes nothing. Returns None if there is no header to read."""
    try:
        with open(path, "rb") as file, _open(file) as image:
            return Header((image.height, image.width), exif.orientation(file))
    except _PILLOW_ERRORS:
        return None


def content(path: _ImagePath) -> bytes:
    try:
        with with_path(os.fsdecode(path)), open(path, "rb", buffering=0) as file:
            check_size(os.fstat(file.fileno()).st_size, MAX_IMAGE_BYTES, "the image")
            return file.readall()
    except OSError as error:
        raise DataError(f"{os.fsdecode(path)}: the image cannot be read ({error.strerror}).") from None


def is_jpeg(path: _ImagePath) -> bool:
    with open(path, "rb") as file:
        return file.read(len(JPEG)) == JPEG


def decode(data: bytes, path: _ImagePath, shrunk: int = 1) -> np.ndarray:
    """Returns the pixels as stored. `shrunk` may be 2, 4 or 8 for a JPEG of at least 16 pixels."""
    with with_path(os.fsdecode(path)):
        try:
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
            if colours in ("YCbCr", "RGB", "Gray"):
                _check_pixels(width, height)
                least = {"min_height": -(-height // shrunk), "min_width": -(-width // shrunk)} if shrunk > 1 else {}
                return simplejpeg.decode_jpeg(data, "RGBA", **least).view(np.uint32)[..., 0]
        except (ValueError, KeyError) as error:
            if _LIBJPEG_DAMAGE.search(str(error)):
                raise Malformed(_DAMAGED.format(error)) from None
        return _with_pillow(data, shrunk)


def _open(file: IO[bytes]) -> Image.Image:
    """`Image.open` would warn of a huge image before it can be refused, and threads cannot filter warnings."""
    start = file.read(4)
    file.seek(0)
    for signature, opener in _OPENERS.items():
        if start.startswith(signature):
            return opener(file)
    raise ValueError("it is no JPEG or PNG")


def _with_pillow(data: bytes, shrunk: int) -> np.ndarray:
    with as_malformed(_PILLOW_ERRORS, _DAMAGED), _open(io.BytesIO(data)) as image:
        _check_pixels(*image.size)
        # Pillow would clip 16-bit grey instead of scaling it.
        eight_bits = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode.startswith("I") else image
        return np.array(eight_bits.convert("RGBA").reduce(shrunk)).view(np.uint32)[..., 0]


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Malformed(f"the image has {width:,} by {height:,} pixels, and the limit is {MAX_PIXELS:,}. Shrink it")
