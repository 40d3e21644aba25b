"""Events as plain lists of (t, x, y, p), with slow, obvious encoders and framing."""

import math
import struct

import numpy as np

AEDAT3_HEADER = b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"


def random_rows(seed, count, height, width, first=0, span=300_000):
    rng = np.random.default_rng(seed)
    rows = rng.integers([span, width, height, 2], size=(count, 4))
    rows[:, 0] = np.sort(rows[:, 0]) + first
    return [tuple(row) for row in rows.tolist()]


def columns(rows):
    return dict(zip("txyp", np.array(rows, np.int64).reshape(-1, 4).T, strict=True))


def rows_of(events):
    return list(zip(*(np.asarray(events[name]).tolist() for name in "txyp"), strict=True))


def packet(slots, kind=1, source=1, size=8, offset=4, overflow=0, capacity=None, number=None, valid=None):
    number = len(slots) if number is None else number
    counts = len(slots) if capacity is None else capacity, number, number if valid is None else valid
    return struct.pack("<hh6i", kind, source, size, offset, overflow, *counts) + b"".join(slots)


def slot(t, x, y, p, valid=1):
    return struct.pack("<Ii", x << 17 | y << 2 | p << 1 | valid, t % 2**31)


def aedat3(rows):
    return AEDAT3_HEADER + b"".join(packet([slot(*row)], overflow=row[0] // 2**31) for row in rows)


def dvs_records(rows, version=2):
    layout = ">II" if version == 2 else ">HI"
    return b"".join(struct.pack(layout, (127 - y) << 8 | (127 - x) << 1 | 1 - p, t % 2**32) for t, x, y, p in rows)


def aedat2(rows):
    return b"#!AER-DAT2.0\r\n# A generated recording\r\n" + dvs_records(rows)


def atis(rows):
    return b"".join(bytes([x, y]) + (p << 23 | t).to_bytes(3, "big") for t, x, y, p in rows)


def frames(rows, kind, value, height, width):
    """Returns int64 [T, H, W, 2] for sorted rows, by the rules as they are stated for single events."""
    span = rows[-1][0] - rows[0][0] if rows else 0
    count = max(math.ceil(span / value), 1) if kind == "ByDuration" else value
    step = {"ByCount": len(rows) // value, "ByTime": span // value, "ByDuration": value}[kind]
    out = np.zeros((count, height, width, 2), np.int64)
    for i, (t, x, y, p) in enumerate(rows):
        position = i if kind == "ByCount" else t - rows[0][0]
        out[min(position // step, count - 1) if step else count - 1, y, x, p] += 1
    return out
