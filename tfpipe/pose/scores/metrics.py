"""The 3D scores as Keras metrics, on any back end."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from tfpipe import _options
from tfpipe.errors import DataWarning
from tfpipe.pose.scores import choice, distances
from tfpipe.pose.scores.distances import Array

# No body is this many millimetres small, or this many metres large.
_BETWEEN_UNITS = 10


class _PoseMetric(keras.metrics.Mean):
    """The mean over poses of the mean over their valid joints."""

    _better = "down"

    def __init__(self, joint_names: Any, root: Any, only: Any, name: str, dtype: Any) -> None:
        super().__init__(name=name, dtype=dtype)
        # Keras's callbacks read this for mode="auto".
        self._direction = self._better
        self._joints = None if joint_names is None else choice.joints_of(joint_names)
        self._root, self._only = (_plain(each) for each in (root, only))
        if self._joints is None and self._root == "pelvis":
            self._root = 0
            warnings.warn(
                f"pose.{type(self).__name__}() takes joint 0 for the pelvis, which it is not in MPI-INF-3DHP or in a "
                f"mixture. Pass the joints, as in pose.{type(self).__name__}(pose.H36M), or root=0.",
                DataWarning,
                stacklevel=3,
            )
        if self._joints is not None:
            self._chosen(len(self._joints))

    def update_state(self, y_true: Array, y_pred: Array, sample_weight: Array = None) -> None:
        """Takes poses `[B, J, 3]` or `[B, T, J, 3]`, and a weight for each joint, pose or row."""
        true, predicted = (ops.cast(ops.convert_to_tensor(each), "float32") for each in (y_true, y_pred))
        shapes = tuple(predicted.shape), tuple(true.shape)
        if (
            len(shapes[0]) != len(shapes[1])
            or len(shapes[1]) < 3
            or {each[-2:] for each in shapes} != {(shapes[1][-2], 3)}
        ):
            raise ValueError(
                f"{self.name} got predictions of {shapes[0]} and targets of {shapes[1]}. Both must be [B, J, 3] or "
                '[B, T, J, 3]. With several outputs, name the 3D one: weighted_metrics={"coords3d_true": [...]}.'
            )
        count = true.shape[-2]
        valid = None if sample_weight is None else ops.reshape(self._spread(sample_weight, true), (-1, count))
        true, predicted = ops.reshape(true, (-1, count, 3)), ops.reshape(predicted, (-1, count, 3))
        roots, scored = self._chosen(count)
        valid = ops.where(distances.is_finite(ops, true), self._not_fillers(true) if valid is None else valid, 0.0)
        weights = ops.where(scored, valid, 0.0)
        if roots is not None:
            predicted, true, has_root = distances.rooted(ops, predicted, true, valid, roots)
            weights = ops.where(has_root[:, None], weights, 0.0)
        values = distances.mean_of_joints(ops, self._of_joints(predicted, true, weights, valid), weights)
        super().update_state(values, ops.max(weights, axis=1))

    def result(self) -> Array:
        """Is NaN if no pose could be scored, because 0 would pass for a perfect model."""
        return ops.divide(self.total, self.count)

    def get_config(self) -> dict[str, Any]:
        names = None if self._joints is None else list(self._joints)
        return super().get_config() | {"joint_names": names, "root": self._root, "only": self._only}

    def _of_joints(self, predicted: Array, true: Array, weights: Array, valid: Array) -> Array:
        return distances.plain(ops, predicted, true)

    def _chosen(self, count: int) -> tuple[np.ndarray | None, np.ndarray]:
        return choice.roots(self._root, self._joints, count), choice.scored(self._only, self._joints, count)

    def _spread(self, weights: Array, true: Array) -> Array:
        weights = ops.cast(ops.convert_to_tensor(weights), "float32")
        weights = weights[..., 0] if len(weights.shape) == len(true.shape) and weights.shape[-1] == 1 else weights
        if len(weights.shape) >= len(true.shape):
            raise ValueError(f"{self.name} got weights of {tuple(weights.shape)}: give one for each joint or pose.")
        return weights[(..., *[None] * (len(true.shape) - 1 - len(weights.shape)))] * ops.ones_like(true[..., 0])

    def _not_fillers(self, true: Array) -> Array:
        """Stands in for the mask. A joint at 0, 0, 0 is unknown, unless it is the root of a pose around it."""
        warnings.warn(
            "A pose metric got no weights, so it counts the repeated rows of a padded batch, and takes joints at 0, 0, "
            "0 for unknown. Load with as_supervised=True, and compile with weighted_metrics= in place of metrics=.",
            DataWarning,
            stacklevel=1,
        )
        placed = ops.cast(distances.is_finite(ops, true) & ops.any(true != 0, axis=2), "float32")
        middle = true - distances.centred(ops, true, placed)
        is_relative = distances.plain(ops, middle, 0.0) < distances.radius(ops, true, placed)[:, None]
        return ops.where(is_relative & self._may_be_origin(placed), 1.0, placed)

    def _may_be_origin(self, placed: Array) -> Array:
        count = placed.shape[1]
        if (roots := self._chosen(count)[0]) is None:
            # The first of them, which is right if there is one or if the pelvis comes first.
            return ops.cumsum(1 - placed, axis=1) == 1
        return ops.convert_to_tensor(np.isin(np.arange(count), roots[(roots == roots[:, :1]).all(axis=1)]))


@keras.saving.register_keras_serializable("tfpipe")
class MPJPE(_PoseMetric):
    """`mpjpe` as a Keras metric, in the targets' unit.

    Give it to `compile` among the `weighted_metrics`, and load with `as_supervised=True`. The weights then leave out
    unknown joints and padded rows. Poses without a root are left out too. A flip swaps left and right, so under
    augmentation `only` should name both sides.

    Args:
        joint_names: the targets' joints: a loader, its dataset or its examples, a `JointSet`, or names.
        root, only: as in `mpjpe`. Without `joint_names`, give the root's index.
    """

    def __init__(
        self, joint_names: Any = None, root: Any = "pelvis", *, only: Any = None, name: str = "mpjpe", dtype: Any = None
    ) -> None:
        super().__init__(joint_names, root, only, name, dtype)


@keras.saving.register_keras_serializable("tfpipe")
class PAMPJPE(_PoseMetric):
    """`pa_mpjpe` as a Keras metric. It is used like `MPJPE`, and needs no root."""

    def __init__(self, joint_names: Any = None, *, only: Any = None, name: str = "pa_mpjpe", dtype: Any = None) -> None:
        super().__init__(joint_names, None, only, name, dtype)

    def get_config(self) -> dict[str, Any]:
        return {name: value for name, value in super().get_config().items() if name != "root"}

    def _of_joints(self, predicted: Array, true: Array, weights: Array, valid: Array) -> Array:
        return distances.after_aligning(ops, predicted, true, weights)


@keras.saving.register_keras_serializable("tfpipe")
class PCK(_PoseMetric):
    """`pck` as a Keras metric. It is used like `MPJPE`.

    `limit` has the targets' unit. By default it is 150 mm, whether the targets are in millimetres or in metres, which
    their size tells.
    """

    _better, _default_name, _share = "up", "pck", staticmethod(distances.under)

    def __init__(
        self,
        joint_names: Any = None,
        root: Any = "pelvis",
        *,
        limit: float | None = None,
        only: Any = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(joint_names, root, only, name or self._default_name, dtype)
        self._limit = None if limit is None else _options.number("limit", limit, 1e-9)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"limit": self._limit}

    def _of_joints(self, predicted: Array, true: Array, weights: Array, valid: Array) -> Array:
        limit = self._limit
        if limit is None:
            radius = distances.radius(ops, true, valid)[:, None]
            limit = ops.where(
                (radius > 0) & (radius < _BETWEEN_UNITS), distances.PCK_LIMIT / 1000, 1.0 * distances.PCK_LIMIT
            )
        return self._share(ops, distances.plain(ops, predicted, true), limit)


@keras.saving.register_keras_serializable("tfpipe")
class AUC(PCK):
    """`auc` as a Keras metric, with the arguments of `PCK`."""

    _default_name, _share = "auc", staticmethod(distances.under_limits)


def _plain(joints: Any) -> Any:
    """Returns names or indices as JSON takes them."""
    return (
        None
        if joints is None
        else np.asarray(list(joints) if np.iterable(joints) and not isinstance(joints, str) else joints).tolist()
    )
