"""Unit quaternions as (w, x, y, z) tuples, for the inner loops of other kernels.

Signs are kept as they come: q and -q are one rotation, but their logarithms differ by a full turn, and resampled
rotation vectors must stay continuous.
"""

import math

import numpy as np

from tfpipe._jit import inlined

Quaternion = tuple[float, float, float, float]
Vector = tuple[float, float, float]

IDENTITY = (1.0, 0.0, 0.0, 0.0)
# Below these squared lengths the series that follow are exact to rounding, and several times faster than libm.
_EXP_SERIES, _LOG_SERIES = 0.64, 0.0025
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, -1, -1))
_SINE_OVER_ANGLE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(8, -1, -1))
_ARCSINE_OVER_SINE = tuple(math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(5, -1, -1))


@inlined
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@inlined
def vector_at(array: np.ndarray, i: int, j: int) -> Vector:
    return array[i, j, 0], array[i, j, 1], array[i, j, 2]


@inlined
def put_vector(array: np.ndarray, i: int, j: int, v: Vector) -> None:
    array[i, j, 0], array[i, j, 1], array[i, j, 2] = v


@inlined
def quaternion_at(array: np.ndarray, i: int) -> Quaternion:
    return array[i, 0], array[i, 1], array[i, 2], array[i, 3]


@inlined
def put_quaternion(array: np.ndarray, i: int, q: Quaternion) -> None:
    array[i, 0], array[i, 1], array[i, 2], array[i, 3] = q


@inlined
def multiply(a: Quaternion, b: Quaternion) -> Quaternion:
    return (
        a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
        a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
        a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
        a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0],
    )


@inlined
def between(a: Quaternion, b: Quaternion) -> Quaternion:
    """Returns inverse(a) b."""
    return multiply((a[0], -a[1], -a[2], -a[3]), b)


@inlined
def near(a: Quaternion, b: Quaternion) -> Quaternion:
    """Returns whichever of b and -b is closer to a."""
    sign = -1.0 if a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] < 0 else 1.0
    return sign * b[0], sign * b[1], sign * b[2], sign * b[3]


@inlined
def exp(v: Vector, factor: float) -> Quaternion:
    """Returns the exponential of `factor * v`. A factor of 0.5 takes a rotation vector to its quaternion."""
    square = (v[0] * v[0] + v[1] * v[1] + v[2] * v[2]) * (factor * factor)
    if square < _EXP_SERIES:
        w, scale = _polynomial(_COSINE, square), _polynomial(_SINE_OVER_ANGLE, square) * factor
    else:
        angle = math.sqrt(square)
        w, scale = math.cos(angle), math.sin(angle) / angle * factor
    return w, scale * v[0], scale * v[1], scale * v[2]


@inlined
def log(q: Quaternion, factor: float) -> Vector:
    """Returns `factor` times the logarithm. A factor of 2 gives the rotation vector, of up to 2 pi."""
    square = q[1] * q[1] + q[2] * q[2] + q[3] * q[3]
    if square < _LOG_SERIES and q[0] > 0:
        scale = _polynomial(_ARCSINE_OVER_SINE, square) * factor
    elif square < 1e-28:
        # A full turn has no axis of its own.
        return math.pi * factor, 0.0, 0.0
    else:
        sine = math.sqrt(square)
        scale = math.atan2(sine, q[0]) / sine * factor
    return scale * q[1], scale * q[2], scale * q[3]


@inlined
def shortest_vector(q: Quaternion) -> Vector:
    """Returns the rotation vector of at most pi."""
    return log(near(IDENTITY, q), 2.0)


@inlined
def slerp(a: Quaternion, b: Quaternion, share: float) -> Quaternion:
    return multiply(a, exp(log(between(a, near(a, b)), 1.0), share))


@inlined
def rotate(q: Quaternion, v: Vector) -> Vector:
    x, y, z = 2 * (q[2] * v[2] - q[3] * v[1]), 2 * (q[3] * v[0] - q[1] * v[2]), 2 * (q[1] * v[1] - q[2] * v[0])
    return (
        v[0] + q[0] * x + q[2] * z - q[3] * y,
        v[1] + q[0] * y + q[3] * x - q[1] * z,
        v[2] + q[0] * z + q[1] * y - q[2] * x,
    )


def doubles(array: np.ndarray) -> np.ndarray:
    """Returns the one kind of array that these kernels are compiled for: float64, C-ordered and writable."""
    return np.require(array, np.float64, ["C", "A", "W", "E"])
