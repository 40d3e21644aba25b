"""Image files to uint32 `[H, W]`, with red in the lowest byte and alpha in the highest.

Pixels are as stored: EXIF's orientation is not applied, because annotations refer to the stored ones.
"""

import io
import os
import re
import struct

import numpy as np
import simplejpeg
from PIL import Image

from tfpipe.errors import DataError
from tfpipe.formats.limits import MAX_IMAGE_BYTES, MAX_PIXELS, Malformed, blaming, check_size

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
JPEG = b"\xff\xd8"

FilePath = str | bytes | os.PathLike[str]

# libjpeg's other warnings are about headers and stray bytes, which real datasets have and which change no pixel.
_DAMAGE = re.compile(r"[Pp]remature end|bad \w+ code|instead of RST")
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)


def read(path: FilePath) -> np.ndarray:
    return decode(content(path), path)


def content(path: FilePath) -> bytes:
    try:
        with blaming(os.fsdecode(path)), open(path, "rb", buffering=0) as file:
            check_size(os.fstat(file.fileno()).st_size, MAX_IMAGE_BYTES, "the image")
            return file.readall()
    except OSError as error:
        raise DataError(f"{os.fsdecode(path)}: the image cannot be read ({error.strerror}).") from None


def decode(data: bytes, path: FilePath, shrunk: int = 1) -> np.ndarray:
    """`shrunk` may be 2, 4 or 8 for a JPEG of at least 16 pixels. `path` is for messages."""
    with blaming(os.fsdecode(path)):
        try:
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
        except (ValueError, KeyError):
            colours = None
        if colours not in ("YCbCr", "RGB", "Gray"):
            return _with_pillow(data, shrunk)
        _check_pixels(width, height)
        size = {"min_height": -(-height // shrunk), "min_width": -(-width // shrunk)} if shrunk > 1 else {}
        return _jpeg(data, size).view(np.uint32)[..., 0]


def _jpeg(data: bytes, size: dict[str, int]) -> np.ndarray:
    try:
        try:
            return simplejpeg.decode_jpeg(data, "RGBA", **size)
        except ValueError as warning:
            if _DAMAGE.search(str(warning)) or data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
                raise
            return simplejpeg.decode_jpeg(data, "RGBA", strict=False, **size)
    except ValueError as error:
        raise Malformed(f"the image is truncated or damaged ({error}). Fetch or copy it again") from None


def _with_pillow(data: bytes, shrunk: int) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "BMP", "WEBP")) as image:
            _check_pixels(*image.size)
            # Pillow would clip 16-bit grey instead of scaling it.
            eight_bits = (
                Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode.startswith("I") else image
            )
            return np.array(eight_bits.convert("RGBA").reduce(shrunk)).view(np.uint32)[..., 0]
    except Malformed:
        raise
    except _PILLOW_ERRORS as error:
        cause = "it is no JPEG or PNG" if isinstance(error, Image.UnidentifiedImageError) else error
        raise Malformed(f"the image is truncated or damaged ({cause}). Fetch or copy it again") from None


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Malformed(f"the image has {width:,} by {height:,} pixels, and the limit is {MAX_PIXELS:,}. Shrink it")
