"""Image files to uint32 `[H, W]`, with red in the lowest byte and alpha in the highest.

Pixels are as stored: EXIF's orientation is not applied, because annotations refer to the stored ones.
"""

import io
import math
import os
import re
import struct
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from tfpipe.errors import DataError
from tfpipe.formats.limits import MAX_IMAGE_BYTES, MAX_PIXELS, Malformed, blaming, check_size

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
_BASELINE, _SCAN, _RESTARTS = 0xC0, 0xDA, 0xDD
# Two rows of the largest blocks: upsampled colour reads the row below.
_MARGIN = 32
# libjpeg's other warnings are about headers and stray bytes, which real datasets have and which change no pixel.
_DAMAGE = re.compile(r"[Pp]remature end|bad \w+ code|instead of RST")
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)


def read(path: str | bytes | os.PathLike[str], lowest: float = math.inf, finest: float = 1) -> tuple[np.ndarray, int]:
    """Returns a picture, and how many times it was shrunk. Only a JPEG is ever cut or shrunk.

    Args:
        lowest: rows below this one are not needed. The others come out the same to the bit.
        finest: the caller samples at most once in this many pixels, so it may shrink by 2, 4 or 8.
    """
    name = os.fsdecode(path)
    with blaming(name):
        try:
            with open(path, "rb", buffering=0) as file:
                size = os.fstat(file.fileno()).st_size
                check_size(size, MAX_IMAGE_BYTES, "the image")
                data = bytearray(size)
                file.readinto(data)
        except OSError as error:
            raise DataError(f"{name}: the image cannot be read ({error.strerror}).") from None
        return _jpeg(data, lowest, finest) if data.startswith(b"\xff\xd8") else (_with_pillow(data), 1)


def _jpeg(data: bytearray, lowest: float, finest: float) -> tuple[np.ndarray, int]:
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):
        # Pillow knows more kinds of subsampling, and says what is wrong with a damaged header.
        return _with_pillow(data), 1
    if colours in ("CMYK", "YCCK"):
        return _with_pillow(data), 1
    height, width = int(height), int(width)
    _check_pixels(width, height)
    shrunk = next(
        factor for factor in (8, 4, 2, 1) if factor == 1 or (factor <= finest and 16 * factor <= min(height, width))
    )
    if lowest + _MARGIN < height and (at := _height_field(data)):
        # The decoder then stops early. Most of its time goes into the entropy code, which cannot be entered halfway.
        height = int(max(lowest, 0) + _MARGIN) // 16 * 16
        struct.pack_into(">H", data, at, height)
    out = np.empty((-(-height // shrunk), -(-width // shrunk)), np.uint32)
    options: dict[str, Any] = {"buffer": out.view(np.uint8)}
    if shrunk > 1:
        options |= {"min_height": len(out), "min_width": out.shape[1]}
    try:
        simplejpeg.decode_jpeg(data, "RGBA", **options)
    except ValueError as error:
        # Bytes left over at the end, as after a cut, are noticed only once every row is written.
        if "extraneous bytes before marker 0xd9" not in str(error):
            _decode_despite(error, data, options)
    return out, shrunk


def _decode_despite(warning: ValueError, data: bytearray, options: dict[str, Any]) -> None:
    try:
        if _DAMAGE.search(str(warning)) or data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
            raise warning
        simplejpeg.decode_jpeg(data, "RGBA", strict=False, **options)
    except ValueError as error:
        raise Malformed(f"the image is truncated or damaged ({error}). Fetch or copy it again") from None


def _height_field(data: bytearray) -> int | None:
    """Returns where a whole baseline JPEG of one scan and no restart markers declares its height."""
    at, found = 2, None
    while at + 9 < len(data) and data[at] == 0xFF and data[at + 1] != _RESTARTS:
        if data[at + 1] == _BASELINE:
            found = at + 5
        if data[at + 1] == _SCAN:
            one_scan = found and data[at + 4] == data[found + 4]
            return found if one_scan and data.rfind(b"\xff\xd9") > at else None
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return None


def _with_pillow(data: bytearray) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "BMP", "WEBP")) as image:
            _check_pixels(*image.size)
            # Pillow would clip 16-bit grey instead of scaling it.
            eight_bits = (
                Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode.startswith("I") else image
            )
            return np.array(eight_bits.convert("RGBA")).view(np.uint32)[..., 0]
    except Malformed:
        raise
    except _PILLOW_ERRORS as error:
        cause = "it is no JPEG or PNG" if isinstance(error, Image.UnidentifiedImageError) else error
        raise Malformed(f"the image is truncated or damaged ({cause}). Fetch or copy it again") from None


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Malformed(f"the image has {width:,} by {height:,} pixels, and the limit is {MAX_PIXELS:,}. Shrink it")
