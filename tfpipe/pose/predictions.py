"""Takes predictions from crops and lifting windows back to the original image, its camera or the world."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfpipe import _options
from tfpipe.core.fields import to_numpy
from tfpipe.errors import DataWarning
from tfpipe.kernels.pose import cameras
from tfpipe.pose.data import checks
from tfpipe.pose.gathering import gather_labels
from tfpipe.pose.joints import as_joint_set
from tfpipe.pose.reversible import joint_order

# For each stream, the fields with the joints' order and with the matrix whose determinant tells a flip.
_ORDER = {"3d": "joint_order", "2d": "joint_order_2d"}
_TURN = {"3d": "rot_to_orig_cam", "2d": "crop_to_image_2d"}
# A camera that is nearer than this share of a body's size would need a view of about 70 degrees for the body alone.
_NEAREST = 0.75
# Fractions of the crop stay below this, and a body in a crop's pixels does not.
_FRACTION = 1.5
# A heatmap's peak may pass 1, and some models give logits.
_LARGEST_CONFIDENCE = 20
# No confidence passes this, not even in percent, and depths in millimetres do.
_LEAST_DEPTH = 100
# The first rows, in which to look for rescaled labels.
_GLANCE = 64
# In millimetres. Not even an untrained model makes a body of 100 metres.
_METRE, _LARGEST_BODY = 1000, 100_000


def uncrop(
    predicted: Any,
    batch: Any,
    to: str = "image",
    *,
    stream: str | None = None,
    view: int = 1,
    joints: Any = None,
    root_relative: bool | None = None,
    confidence: bool = False,
) -> np.ndarray:
    """Undoes each row's crop: its shift, zoom, roll and flip, and the removal of the lens's distortion.

    It also undoes a `WindowLoader`'s flips. Predictions are then like its `coords3d_true`: in metres, relative to the
    root, and with any time axis. The true root is added to them where the batch has it.

    Args:
        predicted: `[B, J, 2]` in the crops' pixels, or `[B, J, 3]` in millimetres in the crops' cameras, as an array of
            NumPy, TensorFlow, PyTorch or JAX.
        batch: from a loader with `reversible=True`. For a whole dataset's predictions, that dataset or its loader.
        to: `"image"` for the original image's pixels. 3D joints also go to its `"camera"`, or to the `"world"`.
        stream: `"3d"` for predictions on `x`, and `"2d"` for those on `x_2d`. It is needed where both would fit.
        view: which of `loader.views` the predictions are for: 1 for `x`, 2 for `x_2`, and so on.
        joints: the predictions' `JointSet` or names, if they are not the batch's. They say what a flip has swapped.
        root_relative: True for 3D joints that are relative to a root joint. They are only rotated, and have no place in
            the image. By default a crop's are refused where it matters, and False takes any joints as absolute.
        confidence: the predictions have one more column, which is kept with its joint.

    Returns:
        NumPy float64 `[B, J, 2]` in the image and otherwise `[B, J, 3]` in millimetres, plus any confidence. Left and
        right are the real person's again. A joint that is not in front of the camera has NaN for its pixel.
    """
    batch, values = _as_batch(batch), _as_joints(predicted, confidence)
    stream = _stream(batch, values, to, stream, joints)
    crop = _Crop(batch, stream, _options.integer("view", view, 1), joints)
    return crop.undo(values, to, root_relative, confidence)


def average_views(
    predictions: Sequence[Any],
    batch: Any,
    to: str = "image",
    *,
    weights: Sequence[Any] | None = None,
    stream: str | None = None,
    joints: Any = None,
    root_relative: bool | None = None,
    confidence: bool = False,
) -> np.ndarray:
    """Maps the predictions for each of `loader.views(n)` back as `uncrop` does, and returns their mean.

    A view in which a joint comes out as NaN is left out of that joint's mean. With no view left, the joint is NaN.

    Args:
        predictions: a list of n arrays, for `x`, `x_2` and so on.
        weights: a list with a number, `[B]` or `[B, J]` for each view. Joints are in the order of that view's
            predictions, so a model's confidences fit as they are. By default all views count the same.
        batch, to, stream, joints, root_relative, confidence: as in `uncrop`. Confidences are averaged too.
    """
    batch = _as_batch(batch)
    views = [_as_joints(each, confidence) for each in _listed("predictions", predictions)]
    if len(shapes := {each.shape for each in views}) > 1:
        raise ValueError(f"The views' predictions must have one shape, not {' and '.join(map(str, sorted(shapes)))}.")
    if stream is None and all(name in batch for name in (*_ORDER.values(), "joint_order_2")):
        # Of two streams, only the first has views.
        stream = "3d"
    stream = _stream(batch, views[0], to, stream, joints)
    crops = [_Crop(batch, stream, 1, joints)]
    while f"{_ORDER[stream]}_{len(crops) + 1}" in batch:
        crops.append(_Crop(batch, stream, len(crops) + 1, joints))
    weights = [1] * len(views) if weights is None else _listed("weights", weights)
    if not len(crops) == len(views) == len(weights):
        raise ValueError(
            f"There are {len(views)} predictions and {len(weights)} weights, and the batch's {stream} stream has "
            f"{len(crops)} of loader.views(n). Give one for each view."
        )
    total, shares = np.zeros(()), np.zeros(())
    for crop, values, weight in zip(crops, views, weights, strict=True):
        crop.check_comparable(crops[0], to)
        back = crop.undo(values, to, root_relative, confidence)
        known = np.isfinite(back).all(axis=-1, keepdims=True)
        share = crop.unflip(_as_weights(weight, values.shape[:-1])) * known
        total, shares = total + np.where(known, back, 0) * share, shares + share
    return total / np.where(shares > 0, shares, np.nan)


def units(batch: Mapping[str, Any], leading: tuple[int, ...]) -> np.ndarray:
    """Returns the millimetres in a unit as `[N, 1, 1]`, for poses with those leading axes. A map may give just one."""
    unit = to_numpy(batch.get("millimetres_per_unit", 1)).astype(np.float32).ravel()
    return np.broadcast_to(unit, leading[:1]).repeat(math.prod(leading[1:]))[:, None, None]


def check_confidences(name: str, points: np.ndarray) -> None:
    """Takes pixels `[..., 2]`, or `[..., 3]` with confidences."""
    third = np.abs(points[..., 2:])
    if (largest := third[np.isfinite(third)].max(initial=0)) > _LEAST_DEPTH:
        raise ValueError(
            f"The third column of {name} reaches {largest:,.0f}, like a depth and unlike a confidence. "
            "pose.uncrop(..., to='image') without confidence=True gives the pixels of 3D joints. Scale confidences to "
            "lie from 0 to 1."
        )


class _Crop:
    """One view of one stream of a batch. Inside, a window's frames are rows of their own."""

    def __init__(self, batch: Mapping[str, Any], stream: str, view: int, joints: Any) -> None:
        self._batch, self._stream, self._suffix = batch, stream, f"_{view}" * (view > 1)
        if _ORDER[stream] + self._suffix not in batch:
            raise ValueError(f"view={view} is not in the batch's {stream} stream. loader.views(n) gives views 1 to n.")
        self._leading = tuple(np.shape(batch[_ORDER[stream]])[:-1])
        self._order = self._field(_ORDER[stream]).astype(np.int64)
        if joints is not None:
            joints, flipped = as_joint_set(joints), np.linalg.det(self._field(_TURN[stream])) < 0
            self._order = joint_order(flipped, joints.mirror if flipped.any() else np.arange(len(joints)))

    def unflip(self, values: np.ndarray) -> np.ndarray:
        """Swaps left and right in the flipped rows of `[..., J, C]`."""
        return np.take_along_axis(values, self._order.reshape(*values.shape[:-1], 1), axis=-2)

    def undo(self, values: np.ndarray, to: str, root_relative: bool | None, confidence: bool) -> np.ndarray:
        _options.choice("root_relative", root_relative, (None, False, True))
        rows = self.unflip(values).reshape(-1, *values.shape[-2:])
        points, kept = np.split(rows, [rows.shape[2] - confidence], axis=2)
        if points.shape[2] == 3:
            points = self._from_3d(points, to, root_relative)
        elif to != "image" or root_relative:
            option = "root_relative=True" if root_relative else f"to={to!r}"
            raise ValueError(f"{option} is for 3D joints, and these predictions are pixels, which have no depth.")
        else:
            check_confidences("the predictions", rows)
            points = self._from_pixels(points)
        back = np.concatenate([points, kept], axis=2)
        return back.reshape(*self._leading, *back.shape[1:])

    def check_comparable(self, first: "_Crop", to: str) -> None:
        def differs(name: str) -> bool:
            return self._has(name) and not np.array_equal(self._field(name), first._field(name))

        if differs("index" if self._stream == "3d" else "index_2d"):
            raise ValueError(
                f"The fields that end in {self._suffix} show other examples, as after pair or with random windows, so "
                "they cannot be averaged with the first."
            )
        if to != "world" and differs("cam_loc"):
            raise ValueError(
                f"Each view has a camera of its own, so they have no {to} in common. Use to='world', or "
                "MotionViews(fixed=True)."
            )

    def _from_pixels(self, pixels: np.ndarray) -> np.ndarray:
        if 0 < np.abs(pixels[np.isfinite(pixels)]).max(initial=0) <= _FRACTION:
            message = f"All predictions are within {_FRACTION} pixels of the crop's corner. If they are fractions of"
            warnings.warn(f"{message} the crop, multiply them by its width and height.", DataWarning, stacklevel=4)
        rays = np.concatenate([pixels, np.ones_like(pixels[..., :1])], axis=2)
        if self._stream == "2d":
            return self._times("crop_to_image_2d", rays)[..., :2]
        return self._project(self._times("inv_intrinsics", rays))

    def _from_3d(self, points: np.ndarray, to: str, root_relative: bool | None) -> np.ndarray:
        if self._stream == "2d" or (root_relative is None and _looks_like_confidence(points)):
            fault = "The 2D stream has no cameras" if self._stream == "2d" else "The third column is tiny"
            raise ValueError(f"{fault}, so these are no 3D joints. For pixels with confidences, set confidence=True.")
        if "millimetres_per_unit" in self._batch:
            points, root_relative = self._from_window(points, root_relative)
        if not root_relative and self._has("inv_intrinsics"):
            self._warn_of_pixels(points)
        if to == "camera":
            return self._times("rot_to_orig_cam", points)
        if root_relative is None and _most_rows(points, lambda depth, size: depth <= _NEAREST * size):
            raise ValueError(
                f"These joints lie around the camera, so they seem to be relative to a root joint, and to={to!r} needs "
                "to know where that is. Add the root's position in the crop's camera, or set root_relative=True to "
                "only rotate them. If they are absolute, set root_relative=False."
            )
        if to == "image":
            if root_relative:
                raise ValueError(
                    "Root-relative joints have no place in the image. Add the root's position in the crop's camera, "
                    "or map the model's 2D joints."
                )
            self._warn_if_rescaled()
            return self._project(points)
        if root_relative:
            return self._times("rot_to_world", points)
        if len(points):
            checks.check_units(points)
        return self._times("rot_to_world", points) + (self._field("cam_loc") + self._field("cam_loc_residual"))[:, None]

    def _from_window(self, points: np.ndarray, root_relative: bool | None) -> tuple[np.ndarray, bool | None]:
        """Returns millimetres, with the true root if it is wanted and known, and what `root_relative` is then."""
        unit = units(self._batch, self._leading)
        points = points * unit
        if _most_rows(points, lambda _, size: size > _LARGEST_BODY):
            raise ValueError("These joints seem to be in millimetres, and a window's are in metres: divide by 1,000.")
        if root_relative is not None or not self._has("root_position"):
            return points, root_relative
        if _most_rows(points, lambda depth, size: depth > np.maximum(size, _METRE)):
            raise ValueError(
                "These joints are far from their root, and a window's targets are relative to it. If you have added "
                "the root's position already, set root_relative=False."
            )
        # A root that is not labelled is 0.
        root = self._field("root_position")[:, None]
        return points + np.where(root.any(axis=2, keepdims=True), root * unit, np.nan), False

    def _warn_of_pixels(self, points: np.ndarray) -> None:
        """A crop's camera looks at the body, so x and y lie around 0 in millimetres, unlike pixels."""
        middle = np.linalg.inv(self._field("inv_intrinsics"))[:, :2, 2]
        low, high = np.fmin.reduce(points[..., :2], axis=1), np.fmax.reduce(points[..., :2], axis=1)
        half, size = middle.max(axis=1), (high - low).max(axis=1)
        fills = (np.abs((low + high) / 2 - middle) < 0.6 * middle).all(axis=1) & (half / 2 < size) & (size < 3 * half)
        if _most_rows(points, lambda depth, _: fills & (depth > 4 * half)):
            message = (
                "These joints seem to be the crop's pixels with a depth, and are taken for millimetres. For the image, "
                "pass just x and y. For 3D joints, multiply (x, y, 1) by the batch's inv_intrinsics and by the depth."
            )
            warnings.warn(message, DataWarning, stacklevel=5)

    def _warn_if_rescaled(self) -> None:
        """The universal skeleton is scaled about the pelvis, which is then the only label that keeps its pixel."""
        names = "coords3d_true", "coords2d_true", "inv_intrinsics"
        if not all(map(self._has, names)):
            return
        solid, flat, inverse = (to_numpy(self._batch[name + self._suffix][:_GLANCE]).astype(float) for name in names)
        if solid.shape != (*flat.shape[:-1], 3):
            return
        gaps = np.linalg.norm(cameras.project(solid, np.linalg.inv(inverse)) - flat[..., :2], axis=2)
        if (((gaps < 0.01).sum(axis=1) == 1) & (gaps > 0.5).any(axis=1)).any():
            message = (
                "The batch's 3D labels are rescaled, as by universal_skeleton=True, so joints like them miss their "
                "pixels. Map the model's 2D joints to the image, or if its 3D ones have the true size, load without it."
            )
            warnings.warn(message, DataWarning, stacklevel=5)

    def _project(self, points: np.ndarray) -> np.ndarray:
        # Unknown joints are 0, and so have no pixel.
        seen = self._times("rot_to_orig_cam", points)
        return cameras.project(seen, self._field("orig_intrinsics"), self._field("orig_distortion"))

    def _times(self, matrix: str, points: np.ndarray) -> np.ndarray:
        return points @ self._field(matrix).swapaxes(1, 2)

    def _has(self, name: str) -> bool:
        return name + self._suffix in self._batch

    def _field(self, name: str) -> np.ndarray:
        if not self._has(name):
            raise ValueError(
                f"The batch lacks the field {name + self._suffix!r}, which a map must keep. In lifting windows, only "
                "3D joints can be mapped back, and without cameras only with to='camera'."
            )
        values = to_numpy(self._batch[name + self._suffix]).astype(np.float64)
        return values.reshape(math.prod(self._leading), *values.shape[len(self._leading) :])


def _as_batch(batch: Any) -> Mapping[str, Any]:
    if isinstance(batch, tuple | list):
        raise TypeError(
            "batch must be a dict, and as_supervised=True gives tuples without the fields that undo a crop. Pass the "
            "dataset itself with the result of model.predict(dataset), or load without as_supervised."
        )
    batch = batch if isinstance(batch, Mapping) else gather_labels(batch)
    if not any(name in batch for name in _ORDER.values()):
        raise ValueError(
            "The batch lacks the fields that undo a crop. Make the loader with reversible=True, and keep all "
            "fields in any map."
        )
    return batch


def _as_joints(predicted: Any, confidence: bool) -> np.ndarray:
    _options.boolean("confidence", confidence)
    if isinstance(predicted, Mapping):
        raise TypeError(f"The predictions must be one array: choose one of {', '.join(map(repr, predicted))}.")
    if isinstance(predicted, list | tuple) and any(getattr(each, "ndim", 0) > 2 for each in predicted):
        raise TypeError(
            f"The predictions must be one array, and these are {len(predicted)}. Choose one of the model's outputs, "
            "or give a list of views to average_views."
        )
    values = to_numpy(predicted).astype(np.float64)
    if values.ndim < 3 or values.shape[-1] - confidence not in (2, 3):
        raise ValueError(
            f"The predictions must be [B, J, {2 + confidence}] for pixels or [B, J, {3 + confidence}] for 3D joints, "
            f"not {list(values.shape)}. With confidence=True, and only then, they have a last column for it."
        )
    return np.where(np.isfinite(values), values, np.nan)


def _stream(batch: Mapping[str, Any], values: np.ndarray, to: str, stream: str | None, joints: Any) -> str:
    """Returns the one stream that the predictions can be for."""
    _options.choice("to", to, ("image", "camera", "world"))
    shapes = {name: tuple(np.shape(batch[field])) for name, field in _ORDER.items() if field in batch}
    _options.choice("stream", stream, (None, *shapes))
    if joints is not None:
        shapes = {name: (*shape[:-1], len(as_joint_set(joints))) for name, shape in shapes.items()}
    shapes = {stream: shapes[stream]} if stream else shapes
    fitting = [name for name, shape in shapes.items() if shape == values.shape[:-1]]
    if not fitting:
        needs = " and ".join(f"{list(shape)} in its {name} stream" for name, shape in shapes.items())
        raise ValueError(
            f"The predictions have rows and joints {list(values.shape[:-1])}, and the batch has {needs}. If the model "
            "has other joints, name them with joints=. For a whole dataset's rows, pass that dataset."
        )
    if len(fitting) > 1 and to == "image":
        raise ValueError(
            f"The predictions {list(values.shape)} fit both streams. Set stream='3d' if they are for x, or stream='2d' "
            "if they are for x_2d."
        )
    # Only the 3D stream has a camera and a world.
    return fitting[0]


def _listed(name: str, given: Any) -> Sequence[Any]:
    if not isinstance(given, list | tuple) or not given:
        raise TypeError(
            f"{name} must be a list with an entry for each view. If an array has views first, use list(it)."
        )
    return given


def _as_weights(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Returns `[..., J, 1]`."""
    weights = to_numpy(given).astype(np.float64)
    if weights.shape != shape[: weights.ndim] or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(
            f"Each view's weights must be finite and at least 0, as a number, [{shape[0]}] or {list(shape)}. These are "
            f"{list(weights.shape)}."
        )
    return np.broadcast_to(weights.reshape(weights.shape + (1,) * (len(shape) + 1 - weights.ndim)), (*shape, 1))


def _looks_like_confidence(points: np.ndarray) -> bool:
    """Says whether the third column is small, and far smaller than the others."""
    x, y, third = np.nan_to_num(np.abs(points)).max(axis=(0, 1), initial=0)
    return bool(0 < third <= _LARGEST_CONFIDENCE and max(x, y) > 10 * max(third, 1))


def _most_rows(points: np.ndarray, test: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> bool:
    """Says whether most bodies pass `test`, which takes their mean depths and their sizes."""
    # Unknown joints are 0 in a batch's labels, and the root adds little to a body's size.
    known = np.isfinite(points).all(axis=2) & points.any(axis=2)
    points, counts = np.where(known[..., None], points, np.nan), known.sum(axis=1)
    sizes = (np.fmax.reduce(points, axis=1) - np.fmin.reduce(points, axis=1)).max(axis=1)
    depths = np.nansum(points[..., 2], axis=1) / np.maximum(counts, 1)
    return bool(test(depths, sizes).sum() > (counts > 0).sum() / 2)
