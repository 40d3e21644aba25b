"""The arithmetic of every 3D score, written once. `ops` is NumPy or `keras.ops`.

Poses are `[N, J, 3]`. `weights` is `[N, J]`, and 0 for a joint that is not scored, which may then hold anything.
"""

from typing import Any

import numpy as np

# An array of NumPy, or a tensor of Keras's back end.
Array = Any

PCK_LIMIT = 150
_AUC_LIMITS = 31


def rooted(ops: Any, predicted: Array, true: Array, weights: Array, roots: np.ndarray) -> tuple[Array, Array, Array]:
    """Subtracts each pose's own root. Also returns bool `[N]`, false for the poses that have none.

    `roots` is `[R, K]`, and a pose's root is the mean of the first row whose true joints all have a place. A masked
    joint may have one, as those outside MPI-INF-3DHP's images do. A filler such as 0, 0, 0 is none.
    """
    is_filler = (true[..., 0] == true[..., 1]) & (true[..., 0] == true[..., 2])
    has_place = is_finite(ops, true) & ((weights > 0) | ~is_filler)
    shares = ops.zeros_like(weights)
    for root in roots[::-1]:
        members = np.isin(np.arange(true.shape[1]), root)
        usable = ops.all(ops.logical_or(has_place, ~members), axis=1, keepdims=True)
        shares = ops.where(usable, members.astype(np.float32), shares)
    return centred(ops, predicted, shares), centred(ops, true, shares), ops.max(shares, axis=1) > 0


def is_finite(ops: Any, poses: Array) -> Array:
    return ops.isfinite(poses[..., 0] + poses[..., 1] + poses[..., 2])


def centred(ops: Any, poses: Array, weights: Array) -> Array:
    total = _product(ops, weights[:, None], _cleared(ops, poses, weights))
    return poses - _divide(ops, total, ops.sum(weights, axis=1)[:, None, None])


def plain(ops: Any, predicted: Array, true: Array) -> Array:
    """Returns the distances `[N, J]`."""
    squares = ops.square(predicted - true)
    return ops.sqrt(squares[..., 0] + squares[..., 1] + squares[..., 2])


def after_scaling(ops: Any, predicted: Array, true: Array, weights: Array) -> Array:
    """Returns the distances when the predictions have the size that fits best."""
    predicted, true = _cleared(ops, predicted, weights), _cleared(ops, true, weights)
    weighted = predicted * weights[..., None]
    factor = _divide(ops, ops.sum(weighted * true, axis=(1, 2)), ops.sum(weighted * predicted, axis=(1, 2)))
    return plain(ops, predicted * factor[:, None, None], true)


def after_aligning(ops: Any, predicted: Array, true: Array, weights: Array) -> Array:
    """Returns the distances when the predictions are moved, turned and scaled to fit best. They are never mirrored."""
    predicted, true = (_cleared(ops, centred(ops, poses, weights), weights) for poses in (predicted, true))
    covariance = _product(ops, ops.swapaxes(predicted * weights[..., None], 1, 2), true)
    # A NaN would stop the decomposition, and reaches the result without it.
    left, _, right = ops.linalg.svd(ops.where(ops.isfinite(covariance), covariance, 0.0))
    turn = _product(ops, left, right)
    # XLA has no determinant.
    mirrors = ops.sum(ops.cross(turn[:, 0], turn[:, 1]) * turn[:, 2], axis=1) < 0
    turn = ops.where(mirrors[:, None, None], turn - 2 * left[:, :, 2:] * right[:, 2:], turn)
    return after_scaling(ops, _product(ops, predicted, turn), true, weights)


def under(ops: Any, distances: Array, limit: Array) -> Array:
    """Returns 1 where a distance is strictly under the limit, and otherwise 0, also for NaN."""
    return ops.where(distances < limit, ops.ones_like(distances), 0.0)


def under_limits(ops: Any, distances: Array, limit: Array) -> Array:
    """Returns the share of 31 even limits, from 0 to `limit`, that each distance is strictly under."""
    steps = _AUC_LIMITS - 1
    return ops.where(distances < limit, (steps - ops.floor(distances * steps / limit)) / _AUC_LIMITS, 0.0)


def mean_of_joints(ops: Any, values: Array, weights: Array) -> Array:
    """Returns `[N]` of `[N, J]`."""
    return _divide(ops, ops.sum(ops.where(weights > 0, values, 0.0) * weights, axis=1), ops.sum(weights, axis=1))


def radius(ops: Any, poses: Array, weights: Array) -> Array:
    """Returns `[N]`: how far the farthest joint is from the joints' mean."""
    return ops.max(plain(ops, _cleared(ops, centred(ops, poses, weights), weights), 0.0), axis=1)


def _cleared(ops: Any, poses: Array, weights: Array) -> Array:
    return ops.where(weights[..., None] > 0, poses, 0.0)


def _divide(ops: Any, a: Array, b: Array) -> Array:
    """`a` is 0 wherever `b` is."""
    return a / ops.where(b > 0, b, 1.0)


def _product(ops: Any, a: Array, b: Array) -> Array:
    # A GPU may round the factors of a matrix product to three digits, which at 5 m is several millimetres.
    return a @ b if ops is np else ops.sum(a[..., None] * b[:, None], axis=2)
