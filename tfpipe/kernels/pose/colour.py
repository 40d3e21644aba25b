"""The last pass over a crop: colour changes, erasing, and the output's type and layout, a row at a time."""

import numpy as np

from tfpipe._jit import inlined, jit
from tfpipe.kernels import hashing

BRIGHTNESS, CONTRAST, HUE, SATURATION = range(4)

_f = np.float32
_TINY = _f(1e-12)


@jit
def finish(
    canvas: np.ndarray,
    order: np.ndarray,
    amounts: np.ndarray,
    erased: np.ndarray,
    seed: int,
    unit: float,
    bgr: bool,
    planar: bool,
    out: np.ndarray,
) -> None:
    """Writes a uint32 picture `[H, W]` to the flat `out`, as `[H, W, 3]` or, if `planar`, `[3, H, W]`.

    Args:
        order: the changes to make, which may be none.
        amounts: `[4]`, by change: what is added, the factor about mid-grey, the turn in degrees, and the factor.
        erased: the left, top, right and bottom of a rectangle that becomes noise from `seed`.
        unit: the output's value for one 8-bit level.
    """
    height, width = canvas.shape
    if len(out) != 3 * canvas.size:
        raise IndexError("The output is not of the picture's size.")
    red, green, blue = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    line, levels = np.empty(width, np.uint32), _f(round(1 / unit))
    first, last = (np.uint32(16), np.uint32(0)) if bgr else (np.uint32(0), np.uint32(16))
    for v in range(height):
        pixels = canvas[v]
        if len(order):
            for i in range(width):
                red[i], green[i], blue[i] = (
                    _channel(pixels[i], 0) * _f(1 / 255),
                    _channel(pixels[i], 8) * _f(1 / 255),
                    _channel(pixels[i], 16) * _f(1 / 255),
                )
            for change in order:
                _change(change, _f(amounts[change]), red, green, blue)
            for i in range(width):
                line[i] = _level(red[i]) | _level(green[i]) << 8 | _level(blue[i]) << 16
        else:
            for i in range(width):
                line[i] = pixels[i]
        if erased[1] <= v < erased[3]:
            for i in range(max(erased[0], 0), min(erased[2], width)):
                bits = hashing.fold(seed, v * width + i)
                line[i] = (
                    (bits & 0xFFFF) * 255 >> 16
                    | (bits >> 16 & 0xFFFF) * 255 >> 16 << 8
                    | (bits >> 32 & 0xFFFF) * 255 >> 16 << 16
                )
        if planar:
            for plane, shift in enumerate((first, np.uint32(8), last)):
                target = out[(plane * height + v) * width :]
                for i in range(width):
                    target[i] = _channel(line[i], shift) / levels
        else:
            target = out[3 * v * width :]
            for i in range(width):
                at = np.uint64(3 * i)
                target[at] = _channel(line[i], first) / levels
                target[at + np.uint64(1)] = _channel(line[i], 8) / levels
                target[at + np.uint64(2)] = _channel(line[i], last) / levels


@inlined
def _change(change: int, amount: np.float32, red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> None:
    """Hue and saturation are HSV's, worked out without leaving RGB. Both keep the largest channel's value."""
    if change == HUE:
        turn = amount / _f(60)
        for i in range(len(red)):
            r, g, b = _clip(red[i]), _clip(green[i]), _clip(blue[i])
            value = max(r, g, b)
            chroma = value - min(r, g, b)
            rise = g - b if value == r else b - r if value == g else r - g
            hue = rise / (chroma + _TINY) + (_f(0) if value == r else _f(2) if value == g else _f(4)) + turn
            red[i], green[i], blue[i] = (
                value - chroma * _hue_falloff(hue),
                value - chroma * _hue_falloff(hue - _f(2)),
                value - chroma * _hue_falloff(hue - _f(4)),
            )
    elif change == SATURATION:
        for i in range(len(red)):
            r, g, b = _clip(red[i]), _clip(green[i]), _clip(blue[i])
            value = max(r, g, b)
            factor = min(amount, value / (value - min(r, g, b) + _TINY))
            red[i], green[i], blue[i] = (
                value - (value - r) * factor,
                value - (value - g) * factor,
                value - (value - b) * factor,
            )
    else:
        factor, added = (_f(1), amount) if change == BRIGHTNESS else (amount, _f(0.5) - _f(0.5) * amount)
        for i in range(len(red)):
            red[i], green[i], blue[i] = red[i] * factor + added, green[i] * factor + added, blue[i] * factor + added


@inlined
def _hue_falloff(sixths: np.float32) -> np.float32:
    """How far a channel drops below the value, for a hue this many sixths of a turn from the channel's own."""
    return _clip(abs(sixths - _f(6) * np.rint(sixths * _f(1 / 6))) - _f(1))


@inlined
def _clip(value: np.float32) -> np.float32:
    value = value if value > _f(0) else _f(0)
    return value if value < _f(1) else _f(1)


@inlined
def _channel(pixel: np.uint32, shift: int | np.uint32) -> np.float32:
    return _f(np.int32(np.uint32(pixel) >> np.uint32(shift) & np.uint32(255)))


@inlined
def _level(value: np.float32) -> np.int32:
    """Rounds, where truncating would darken a picture that no change has touched."""
    return np.int32(_clip(value) * _f(255) + _f(0.5))
