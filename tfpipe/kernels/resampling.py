"""Changes a clip's frame rate: SQUAD for rotations, and a not-a-knot cubic spline for positions.

There is no low-pass filter. Output frames can lie up to one source frame past the end, and are extrapolated.
"""

import math

import numpy as np

from tfpipe._jit import jit
from tfpipe.kernels.quaternions import (
    between,
    doubles,
    exp,
    log,
    multiply,
    near,
    put_quaternion,
    put_vector,
    quaternion_at,
    slerp,
    vector_at,
)

MAX_RESULT_BYTES = 8 << 30


class Resampler:
    """Resamples arrays of `frames` rows, of which there must be at least two.

    Attributes:
        frames: the rows of a result.
    """

    def __init__(self, frames: int, source_fps: float, target_fps: float) -> None:
        if frames < 2:
            raise ValueError(f"resampling needs at least 2 frames, and there are {frames}")
        # In this order of operations, which often gives one frame more than exact arithmetic: EM-POSE's count.
        self.frames = math.ceil((frames / source_fps) / (1 / target_fps))
        self._source = frames, float(source_fps), float(target_fps)

    def rotations(self, vectors: np.ndarray) -> np.ndarray:
        """Takes rotation vectors `[N, J, 3]` in radians, and returns float64 `[M, J, 3]` of up to 2 pi."""
        out = self._empty(vectors)
        _squad(doubles(vectors), *self._places(), out)
        return out

    def positions(self, values: np.ndarray) -> np.ndarray:
        """Takes `[N, ...]` and returns float64 `[M, ...]`."""
        out = self._empty(values)
        _spline(doubles(values).reshape(len(values), -1), *self._places(), out.reshape(len(out), -1))
        return out

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """Takes `[N, ...]` that cannot be blended, such as flags, and returns `[M, ...]`."""
        before, shares = self._places()
        return values[np.minimum(before + (shares > 0.5), len(values) - 1)]

    def _empty(self, like: np.ndarray) -> np.ndarray:
        if 8 * self.frames * (math.prod(like.shape[1:]) + 2) > MAX_RESULT_BYTES:
            frames, source, target = self._source
            raise ValueError(
                f"{frames:,} frames at {source:g} Hz would become {self.frames:,} at {target:g} Hz, which pass the "
                f"limit of {MAX_RESULT_BYTES >> 30} GiB; rates are in frames a second"
            )
        return np.empty((self.frames, *like.shape[1:]))

    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        return _places(self.frames, *self._source)


@jit
def _places(count: int, frames: int, source_fps: float, target_fps: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the last source frame at or before each output frame, and the way from there in source frames."""
    before, shares, i = np.empty(count, np.int64), np.empty(count), 0
    for k in range(count):
        time = k * (1 / target_fps)
        while i + 1 < frames and (i + 1) * (1 / source_fps) <= time:
            i += 1
        before[k], shares[k] = i, (time - i * (1 / source_fps)) * source_fps
    return before, shares


@jit
def _squad(vectors: np.ndarray, before: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    frames, joints = vectors.shape[:2]
    # Frame i is in slot i % 4, so the four frames around an output stay in the cache however long the clip is.
    keys, steps, controls = np.empty((4 * joints, 4)), np.empty((4, joints, 3)), np.empty((4 * joints, 4))
    keyed, stepped, controlled = 0, 0, 0
    for k in range(len(out)):
        i, share = before[k], shares[k]
        while keyed < min(i + 3, frames + 1):
            _key(vectors, keyed, keys)
            keyed += 1
        here, after = i % 4 * joints, (i + 1) % 4 * joints
        if share == 0:
            for j in range(joints):
                put_vector(out, k, j, log(quaternion_at(keys, here + j), 2.0))
            continue
        for step in range(max(stepped, i - 1, 0), min(i + 2, frames)):
            _step(keys, step, steps)
        for control in range(max(controlled, i), i + 2):
            _control(keys, steps, control, frames, controls)
        stepped = controlled = i + 2
        for j in range(joints):
            straight = multiply(quaternion_at(keys, here + j), exp(vector_at(steps, i % 4, j), share))
            curved = slerp(quaternion_at(controls, here + j), quaternion_at(controls, after + j), share)
            put_vector(out, k, j, log(slerp(straight, curved, 2 * share * (1 - share)), 2.0))


@jit
def _key(vectors: np.ndarray, i: int, keys: np.ndarray) -> None:
    """Makes frame i's quaternions, each on the side of the one before. The frame past the end repeats the last turn."""
    joints = vectors.shape[1]
    for j in range(joints):
        if i == 0:
            q = exp(vector_at(vectors, 0, j), 0.5)
        else:
            last = quaternion_at(keys, (i - 1) % 4 * joints + j)
            if i < len(vectors):
                q = near(last, exp(vector_at(vectors, i, j), 0.5))
            else:
                q = multiply(last, between(quaternion_at(keys, (i - 2) % 4 * joints + j), last))
        put_quaternion(keys, i % 4 * joints + j, q)


@jit
def _step(keys: np.ndarray, i: int, steps: np.ndarray) -> None:
    joints = steps.shape[1]
    for j in range(joints):
        turn = between(quaternion_at(keys, i % 4 * joints + j), quaternion_at(keys, (i + 1) % 4 * joints + j))
        put_vector(steps, i % 4, j, log(turn, 1.0))


@jit
def _control(keys: np.ndarray, steps: np.ndarray, i: int, frames: int, controls: np.ndarray) -> None:
    joints = steps.shape[1]
    for j in range(joints):
        q = quaternion_at(keys, i % 4 * joints + j)
        if 0 < i < frames - 1:
            a, b = vector_at(steps, (i - 1) % 4, j), vector_at(steps, i % 4, j)
            q = multiply(q, exp((a[0] - b[0], a[1] - b[1], a[2] - b[2]), 0.25))
        put_quaternion(controls, i % 4 * joints + j, q)


@jit
def _spline(values: np.ndarray, before: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    bends = _bends(values)
    for k in range(len(out)):
        i = min(before[k], len(values) - 2)
        b = shares[k] + (before[k] - i)
        a = 1 - b
        for c in range(values.shape[1]):
            line = values[i, c] + b * (values[i + 1, c] - values[i, c])
            out[k, c] = line + (a * a - 1) * a * bends[i, c] + (b * b - 1) * b * bends[i + 1, c]


@jit
def _bends(values: np.ndarray) -> np.ndarray:
    """Returns a sixth of the spline's second derivative at each frame, with time counted in frames."""
    frames, width = values.shape
    bends, factors = np.zeros((frames, width)), np.zeros(frames)
    if frames == 2:
        return bends
    # On an even grid, not-a-knot ends fix the second and the last but one. Between them, m[i-1] + 4 m[i] + m[i+1]
    # is the second difference, which one sweep down and one up solve.
    for i in range(1, frames - 1):
        inner = 1 < i < frames - 2
        factors[i] = 1 / (4 - factors[i - 1]) if inner else 0.0
        for c in range(width):
            difference = values[i - 1, c] - 2 * values[i, c] + values[i + 1, c]
            bends[i, c] = (difference - bends[i - 1, c]) * factors[i] if inner else difference / 6
    for i in range(frames - 3, 1, -1):
        for c in range(width):
            bends[i, c] -= factors[i] * bends[i + 1, c]
    for c in range(width):
        bends[0, c] = 2 * bends[1, c] - bends[min(2, frames - 2), c]
        bends[-1, c] = 2 * bends[-2, c] - bends[max(frames - 3, 1), c]
    return bends
