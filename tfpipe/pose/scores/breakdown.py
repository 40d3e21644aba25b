"""All 3D scores of a model over a loader's batches, in total and by action or sequence."""

import contextlib
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfpipe import _options, _text
from tfpipe.core.fields import to_numpy
from tfpipe.errors import DataWarning
from tfpipe.pose import predictions
from tfpipe.pose.gathering import gather_labels
from tfpipe.pose.reversible import joint_order
from tfpipe.pose.scores import choice, distances, poses

_HEADINGS = {"mpjpe": "MPJPE", "n_mpjpe": "N-MPJPE", "pa_mpjpe": "PA-MPJPE", "pck": "PCK", "auc": "AUC"}
_KINDS = ("action", "sequence", "group")
_PLACES = (None, "camera", "world")
_UNKNOWN = "unknown"
# The first rows, in which to look for a wrong mapped_to.
_GLANCE = 64
# In millimetres. A body that seems to have a radius outside these is in another unit.
_SMALLEST, _LARGEST = 10, 100_000
# Human3.6M numbers its two takes of an action, and its subjects spell a few differently. Other names stay as they are.
_H36M_ACTIONS = "Directions Discussion Eating Greeting Phoning Photo Posing Purchases Sitting SittingDown Smoking"
_ACTIONS = {name: name for name in f"{_H36M_ACTIONS} Waiting WalkDog Walking WalkTogether".split()}
_ACTIONS |= {"TakingPhoto": "Photo", "WalkingDog": "WalkDog"}
_TAKE = re.compile(r"[ _]\d$")
_FRAME_NUMBER = re.compile(r"[-_./]?\d+\.\w+$")


class Scores:
    """Adds up MPJPE, N-MPJPE, PA-MPJPE, PCK and AUC over batches of crops or of lifting windows.

    Distances are in millimetres, whatever the batches' unit. Unknown joints and padded rows do not count. A pose
    without a valid joint or a root is left out of all five, with a warning. `print` shows a table. The object pickles.

    Args:
        joints: the batches' 3D joints: a loader, its dataset or its examples, a `JointSet`, or names.
        root, only: as in `mpjpe`. Left and right are the real person's, also in flipped rows.
        limit: PCK's limit, and the largest of AUC's, in millimetres.
    """

    def __init__(
        self, joints: Any, root: Any = "pelvis", *, only: Any = None, limit: float = distances.PCK_LIMIT
    ) -> None:
        self._joints = choice.joints_of(joints)
        self._roots = choice.roots(root, self._joints, len(self._joints))
        self._scored = choice.scored(only, self._joints, len(self._joints))
        self._limit = _options.number("limit", limit, 1)
        # For each action, sequence and group together: the number of poses, and the sum of each score.
        self._sums: dict[tuple[str, ...], np.ndarray] = {}
        self._problems, self._reported = poses.Problems(), poses.Problems()

    def add(self, predicted: Any, batch: Any, *, mapped_to: str | None = None, groups: Any = None) -> None:
        """Adds a model's predictions for a batch. Both may come from NumPy, TensorFlow, PyTorch or JAX.

        Args:
            predicted: in the shape, unit, axes and order of joints of the batch's `coords3d_true`.
            batch: the loader's dict. For the result of `model.predict(dataset)`, that dataset or its loader.
            mapped_to: `"camera"` or `"world"`, if `uncrop` or `average_views` has taken the predictions there.
            groups: a name or a number for each row, such as its subject, for `by("group")`.
        """
        _options.choice("mapped_to", mapped_to, _PLACES)
        batch = labels_of(batch, ["coords3d_true", "joint_validity_mask"])
        given = self._poses(predicted, batch, mapped_to)
        counted, labels = _counted(batch), _labels(batch, groups)
        if not self._sums:
            poses.warn_of_two_units(given.sample(), stacklevel=2)
            if mapped_to or "joint_order" in batch:
                self._warn_of_other_place(predicted, batch, mapped_to)
        values, counts, problems = self._score(list(_HEADINGS), given.take(counted.ravel()))
        self._problems += problems
        keys: dict[tuple[str, ...], int] = {}
        places = np.array([keys.setdefault(key, len(keys)) for key in labels], np.int64)[counted.nonzero()[0]]
        sums = np.zeros((len(keys), 1 + len(_HEADINGS)))
        np.add.at(sums, places, np.column_stack([counts, values * counts[:, None]]))
        self._include(dict(zip(keys, sums, strict=True)))

    def update(self, other: "Scores") -> None:
        """Adds what another shard has collected."""
        if not isinstance(other, Scores) or other is self or other._settings() != self._settings():
            raise ValueError("Only other Scores with the same joints, root, only and limit can be joined.")
        self._include(other._sums)
        self._problems += other._problems

    def totals(self, mean_over: str | None = None) -> dict[str, float]:
        """Returns `mpjpe`, `n_mpjpe` and `pa_mpjpe` in millimetres, `pck` and `auc` from 0 to 1, and the count `poses`.

        Every pose counts the same. With `mean_over="action"` every action does, as in papers on Human3.6M.
        """
        self._check()
        return _means(sum(self._sums.values())) if mean_over is None else _mean_of(self._by(mean_over))

    def by(self, kind: str = "action") -> dict[str, dict[str, float]]:
        """Returns the `totals` of each `"action"`, `"sequence"` or `"group"`, sorted by name.

        An action is a row's `activity_name`, and Human3.6M's `Directions 1` belongs to `Directions`. A sequence is its
        `scene_name`, or else its image's path without the frame number.
        """
        self._check()
        return self._by(kind)

    def table(self, by: str | None = None) -> str:
        """Returns `by` and `totals` as text. By default it takes groups, actions or sequences: the first that vary."""
        self._check()
        by = by or next((kind for kind in ("group", *_KINDS) if len(self._by(kind)) > 1), "action")
        parts = self._by(by)
        rows = [*parts.items(), (f"mean over {by}s", _mean_of(parts))] if len(parts) > 1 else []
        return format_table([*rows, ("all poses", _means(sum(self._sums.values())))], by * bool(rows))

    def __str__(self) -> str:
        return self.table() if self._sums else "<Scores of no poses>"

    def _poses(self, predicted: Any, batch: Mapping[str, Any], mapped_to: str | None) -> poses.Poses:
        """Returns all of a batch's poses in millimetres, and with the real person's sides."""
        true, valid = to_numpy(batch["coords3d_true"]), to_numpy(batch["joint_validity_mask"])
        given = poses.Poses.of(predicted, true, valid)
        if true.shape[-2] != len(self._joints):
            raise ValueError(
                f"The batch has {true.shape[-2]} joints, and these Scores {len(self._joints)}. Make them from the "
                "loader of the batches."
            )
        order, unit = self._order(batch, len(given.true)), predictions.units(batch, true.shape[:-2])
        if not self._sums:
            _check_unit(given.true * unit, given.weights, "millimetres_per_unit" in batch)
        weights = np.take_along_axis(given.weights, order, axis=1)
        if mapped_to:
            true = np.where(valid[..., None] > 0, true, np.nan)
            # By default a window's predictions get the true root, so its targets need that too.
            relative = None if "root_position" in batch else False
            batch = {**batch, "joint_order": order.reshape(valid.shape)}
            true = predictions.uncrop(true, batch, mapped_to, stream="3d", root_relative=relative)
            return poses.Poses(given.predicted, true.reshape(given.true.shape), weights)
        rows = np.arange(len(order))[:, None]
        return poses.Poses(given.predicted[rows, order] * unit, given.true[rows, order] * unit, weights)

    def _order(self, batch: Mapping[str, Any], count: int) -> np.ndarray:
        """Returns `[N, J]`, which undoes the flips. The batch's own is stale after a map that chooses joints."""
        mirror = np.array([joint if other is None else other for joint, other in enumerate(self._joints.partners())])
        chosen = [np.flatnonzero(self._scored), *([] if self._roots is None else self._roots)]
        if turns := [batch[name] for name in ("rot_to_orig_cam", "rot_to_world") if name in batch]:
            flipped = np.linalg.det(to_numpy(turns[0])) < 0
        elif "joint_order" in batch:
            flipped = (np.diff(to_numpy(batch["joint_order"])) < 0).any(axis=-1)
        elif all(set(each) == set(mirror[each]) for each in chosen):
            flipped = np.zeros(count, bool)
        else:
            raise ValueError(
                "root or only names one side of the body, and the batch does not say which rows are flipped. Load "
                "with reversible=True."
            )
        return joint_order(flipped.reshape(count), mirror)

    def _score(self, names: Sequence[str], given: poses.Poses) -> tuple[np.ndarray, np.ndarray, poses.Problems]:
        return poses.score(names, given, self._roots, self._scored, self._limit)

    def _warn_of_other_place(self, predicted: Any, batch: Mapping[str, Any], said: str | None) -> None:
        first = to_numpy(predicted)[:_GLANCE]
        # One answer for all rows, such as the mean pose, fits whichever axes vary least.
        if len(first) > 1 and (first == first[0]).all():
            return
        rows = {
            name: each[:_GLANCE]
            for name, each in batch.items()
            if isinstance(each, list) or getattr(each, "ndim", 0) > 0
        }
        errors, sizes = {}, {}
        for to in _PLACES:
            # A map may have dropped the fields that lead there.
            with contextlib.suppress(ValueError):
                given = self._poses(first, rows, to)
                errors[to], sizes[to] = map(self._error, (given, given._replace(predicted=np.zeros_like(given.true))))
        # A poor model fits nowhere. And where two places have the same axes, rounding must not choose between them.
        if fitting := [to for to in errors if errors[to] < min(0.3 * sizes[to], 0.7 * errors.get(said, 0) - 1)]:
            best = min(fitting, key=lambda to: round(errors[to]))
            message = (
                f"These predictions fit the {best or 'batch'}'s axes far better than the {said or 'batch'}'s. If they "
                + (f"come from uncrop or average_views with to={best!r}, pass" if best else "are not mapped back, pass")
            )
            warnings.warn(f"{message} mapped_to={best!r}.", DataWarning, stacklevel=3)

    def _error(self, given: poses.Poses) -> float:
        values, counts, _ = self._score(["mpjpe"], given)
        return values.sum() / max(np.count_nonzero(counts), 1)

    def _include(self, sums: Mapping[tuple[str, ...], np.ndarray]) -> None:
        self._sums |= {key: self._sums.get(key, 0) + each for key, each in sums.items() if each[0]}

    def _settings(self) -> tuple[Any, ...]:
        return self._joints.names, np.asarray(self._roots).tolist(), self._scored.tolist(), self._limit

    def _check(self) -> None:
        if self._problems != self._reported:
            self._reported = self._problems.copy()
            poses.warn(self._problems, stacklevel=3)
        if not self._sums:
            raise ValueError("No pose has been scored: add batches that have labelled joints, with a known root.")

    def _by(self, kind: str) -> dict[str, dict[str, float]]:
        _options.choice("by", kind, _KINDS)
        sums: dict[str, Any] = {}
        for key, each in self._sums.items():
            name = key[_KINDS.index(kind)]
            sums[name] = sums.get(name, 0) + each
        # The folders that all sequences share say nothing.
        shared = os.path.dirname(min(sums)) if kind == "sequence" else ""
        while shared.strip("/") and not all(name.startswith(f"{shared}/") for name in sums):
            shared = os.path.dirname(shared)
        return {name.removeprefix(f"{shared}/"): _means(sums[name]) for name in sorted(sums)}


def format_table(rows: Sequence[tuple[str, Mapping[str, float]]], heading: str = "") -> str:
    """Takes names with their `Scores.totals`."""
    lines = [[heading, "poses", *_HEADINGS.values()]]
    for name, row in rows:
        cells = (f"{row[key]:.1%}" if key in ("pck", "auc") else f"{row[key]:.1f}" for key in _HEADINGS)
        lines.append([name, f"{row['poses']:,.0f}", *cells])
    return _text.table(lines)


def labels_of(batch: Any, needed: Sequence[str]) -> Mapping[str, Any]:
    """Takes a batch, or a whole loader or dataset."""
    if isinstance(batch, tuple | list) or hasattr(batch, "shape"):
        raise TypeError(
            "Call add(predicted, batch) with the loader's dict as the batch. as_supervised=True gives tuples: leave it "
            "out, or pass the dataset itself with the result of model.predict(dataset)."
        )
    batch = batch if isinstance(batch, Mapping) else gather_labels(batch)
    if lacking := [name for name in needed if name not in batch]:
        cure = "Load with reversible=True" if lacking[0].startswith("index") else "Load examples with 3D joints"
        raise ValueError(f"The batch has no field {lacking[0]!r}. {cure}, and keep all fields in any map.")
    return batch


def _check_unit(true: np.ndarray, weights: np.ndarray, is_stated: bool) -> None:
    """Takes what should be millimetres."""
    sample = poses.Poses(true, true, weights).sample()
    radius = poses.typical_radius(sample.true, sample.weights)
    if radius > _LARGEST or (radius < _SMALLEST and not is_stated):
        raise ValueError(
            f"The true joints seem to lie within {radius:.3g} mm of their middle, as after a map that changes their "
            'unit. Have it also set the field "millimetres_per_unit": to 1000.0 for metres, or 1.0 for millimetres.'
        )


def _counted(batch: Mapping[str, Any]) -> np.ndarray:
    """Returns bool `[B, T]`, with a T of 1 for single poses: false for the repeats that pad a batch or a window."""
    valid = to_numpy(batch["joint_validity_mask"]).max(axis=-1) > 0
    rows = to_numpy(batch["weight"])[:, None] > 0 if "weight" in batch else np.full((len(valid), 1), True)
    if valid.ndim == 1:
        return rows
    is_inside = (valid.cumsum(axis=1) > 0) & (valid[:, ::-1].cumsum(axis=1) > 0)[:, ::-1]
    return rows & (is_inside | ~valid.any(axis=1, keepdims=True))


def _labels(batch: Mapping[str, Any], groups: Any) -> list[tuple[str, ...]]:
    """Returns each row's name for each of `_KINDS`."""
    rows = len(batch["coords3d_true"])

    def texts(values: Any) -> list[str]:
        if values is None:
            return [_UNKNOWN] * rows
        if isinstance(values, list | tuple):
            values = np.array([to_numpy(each).tolist() if hasattr(each, "shape") else each for each in values], object)
        if (array := to_numpy(values)).shape != (rows,):
            raise ValueError(f"groups needs a name or a number for each of the {rows:,} rows, not {list(array.shape)}.")
        return [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in array.tolist()]

    actions, scenes, paths = (texts(batch.get(name)) for name in ("activity_name", "scene_name", "image_path"))
    merged = {name: _ACTIONS.get(_TAKE.sub("", name), name) for name in set(actions)}
    return [
        (merged[action], _sequence(path) if scene == _UNKNOWN else scene, group)
        for action, scene, path, group in zip(actions, scenes, paths, texts(groups), strict=True)
    ]


def _sequence(path: str) -> str:
    folder, name = os.path.split(path)
    video = _FRAME_NUMBER.sub("", name)
    # A name such as `frame` says nothing, and one without a number is no frame of a video.
    is_named = video != name and video != os.path.basename(folder) and any(map(str.isdigit, video))
    return (os.path.join(folder, video) if is_named else folder) or _UNKNOWN


def _means(sums: Any) -> dict[str, float]:
    return dict(zip(_HEADINGS, (sums[1:] / sums[0]).tolist(), strict=True)) | {"poses": round(sums[0])}


def _mean_of(parts: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    means = {name: float(np.mean([part[name] for part in parts.values()])) for name in _HEADINGS}
    return means | {"poses": sum(part["poses"] for part in parts.values())}
