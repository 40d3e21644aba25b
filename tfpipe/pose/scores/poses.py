"""A score for each pose of a user's arrays, and warnings about what was left out."""

import collections
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfpipe.core.fields import to_numpy
from tfpipe.errors import DataWarning
from tfpipe.pose.scores import distances

# Poses are scored this many at a time, so that temporary arrays stay in the processor's cache.
_CHUNK = 1024
_PROBLEMS = {
    "unknown": "{:,} true joints hold NaN or infinity, and are left out.",
    "empty": "{:,} poses have no valid joint to score, and are left out.",
    "rootless": (
        "{:,} poses are left out, because their root is unknown. Choose another root, or root=None for poses that are "
        "relative to it already. To score some of the joints, use only= and not the mask."
    ),
    "failed": "{:,} predicted poses hold NaN or infinity. They spoil the mean distances, and are misses in PCK.",
}
Problems = collections.Counter[str]


class Poses(NamedTuple):
    """Predicted and true poses `[N, J, 3]`, and the joints' weights `[N, J]`."""

    predicted: np.ndarray
    true: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, predicted: Any, true: Any, mask: Any) -> "Poses":
        """Takes any leading axes, and copies nothing where it can. A mask with one number a pose drops rows at 0."""
        predicted, true = numbers("predicted", predicted), numbers("true", true)
        if predicted.shape != true.shape or true.ndim < 2 or true.shape[-1] != 3 or not true.shape[-2]:
            raise ValueError(
                f"The predicted poses are {list(predicted.shape)} and the true ones {list(true.shape)}. Both must have "
                "one shape, such as [N, J, 3] or [B, T, J, 3]."
            )
        shape = true.shape[:-1]
        weights = np.ones([1] * len(shape), bool) if mask is None else _weights(numbers("mask", mask), shape)
        flat = (each.reshape(-1, shape[-1], 3) for each in (predicted, true))
        poses = cls(next(flat), next(flat), np.broadcast_to(weights, shape).reshape(-1, shape[-1]))
        return poses.take(poses.weights[:, 0] > 0) if weights.shape[-1] == 1 and not weights.all() else poses

    def take(self, rows: Any) -> "Poses":
        return Poses(*(each[rows] for each in self))

    def sample(self) -> "Poses":
        """Returns up to 256 poses in float64, in which a joint has a weight only if both its places are finite."""
        predicted, true, weights = (
            each.astype(np.float64) for each in self.take(slice(0, None, len(self.true) // 256 + 1))
        )
        finite = (np.isfinite(predicted) & np.isfinite(true)).min(axis=2, keepdims=True)
        return Poses(np.where(finite, predicted, 0), np.where(finite, true, 0), weights * finite[..., 0])


def score(
    names: Sequence[str], poses: Poses, roots: np.ndarray | None, scored: np.ndarray, limit: float
) -> tuple[np.ndarray, np.ndarray, Problems]:
    """Returns each pose's scores `[N, len(names)]`, its weight `[N]`, and the counts for `warn`.

    A pose weighs as much as its heaviest joint. One that is left out has 0 for its weight and its scores.
    """
    values, counts, problems = np.zeros((len(poses.true), len(names))), np.zeros(len(poses.true)), Problems()
    for part in (slice(start, start + _CHUNK) for start in range(0, len(counts), _CHUNK)):
        with np.errstate(invalid="ignore", over="ignore"):
            values[part], counts[part] = _score(names, poses.take(part), roots, scored, limit, problems)
    return values, counts, problems


def warn(problems: Problems, stacklevel: int) -> None:
    for name, count in (+problems).items():
        warnings.warn(_PROBLEMS[name].format(count), DataWarning, stacklevel=stacklevel + 1)


def typical_radius(poses: np.ndarray, weights: np.ndarray) -> float:
    """Returns the median size of the poses that have any, or NaN."""
    sizes = distances.radius(np, poses, weights)
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else np.nan


def warn_of_two_units(sample: Poses, stacklevel: int) -> None:
    ratio = typical_radius(sample.predicted, sample.weights) / typical_radius(sample.true, sample.weights)
    if not (300 < ratio < 3000 or 300 < 1 / ratio < 3000):
        return
    # An untrained model's poses are tiny too, but have no body's shape.
    misses = [distances.after_aligning(np, each, *sample[1:]) for each in (sample.predicted, 0 * sample.predicted)]
    if (misses[0] * sample.weights).sum() < 0.6 * (misses[1] * sample.weights).sum():
        small, large = ("true", "predicted") if ratio > 1 else ("predicted", "true")
        message = f"The {small} poses seem to be in metres, and the {large} ones in millimetres. Give both one unit."
        warnings.warn(message, DataWarning, stacklevel=stacklevel + 1)


def numbers(name: str, value: Any) -> np.ndarray:
    array = to_numpy(value)
    # JAX's and TensorFlow's bfloat16 is of no kind that NumPy knows.
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise TypeError(f"{name} must be one array of numbers, and not a {type(value).__name__} like {value!r:.60}.")
    return array


def _weights(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns what broadcasts to `shape`, which is the poses' without their last axis."""
    mask = mask[..., 0] if mask.shape == (*shape, 1) else mask
    for_poses, for_joints = mask.shape == shape[: mask.ndim], mask.shape == shape[-1:] and len(shape) > 1
    if for_poses == for_joints:
        raise ValueError(
            f"A mask of {list(mask.shape)} {'is ambiguous for' if for_poses else 'does not fit'} poses of "
            f"{[*shape, 3]}: give {list(shape)}, with a value for each joint."
        )
    if mask.dtype.kind != "b" and not (np.isfinite(mask) & (mask >= 0)).all():
        raise ValueError("mask must hold bools, or weights that are finite and at least 0.")
    # Whole numbers are flags, such as COCO's 1 and 2.
    mask = mask > 0 if mask.dtype.kind in "iu" else mask
    return mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim)) if for_poses else mask


def _score(
    names: Sequence[str], poses: Poses, roots: np.ndarray | None, scored: np.ndarray, limit: float, problems: Problems
) -> tuple[np.ndarray, np.ndarray]:
    predicted, true, valid = (each.astype(np.float64) for each in poses)
    known = distances.is_finite(np, true)
    weights = valid * scored * known
    counts = weights.max(axis=1)
    problems.update(unknown=_count(valid * scored * ~known), empty=_count(counts == 0))
    if roots is not None:
        predicted, true, has_root = distances.rooted(np, predicted, true, valid, roots)
        problems["rootless"] += _count(counts[~has_root])
        counts[~has_root], weights[~has_root] = 0, 0
    errors = distances.plain(np, predicted, true)
    problems["failed"] += _count(((weights > 0) & ~np.isfinite(errors)).any(axis=1))
    of_joints: dict[str, Callable[[], np.ndarray]] = {
        "mpjpe": lambda: errors,
        "n_mpjpe": lambda: distances.after_scaling(np, predicted, true, weights),
        "pa_mpjpe": lambda: distances.after_aligning(np, predicted, true, weights),
        "pck": lambda: distances.under(np, errors, limit),
        "auc": lambda: distances.under_limits(np, errors, limit),
    }
    return np.stack([distances.mean_of_joints(np, of_joints[name](), weights) for name in names], axis=1), counts


def _count(values: Any) -> int:
    return int(np.count_nonzero(values))
