"""The small pose estimator behind `tfpipe train` and `tfpipe demo pose`. One network serves both streams."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import flags
from keras import layers, ops

import tfpipe
from tfpipe.cli.models import fitting, lifter, pose_report
from tfpipe.core.fields import Batch
from tfpipe.flags import for_pose, pose_sources, values
from tfpipe.pose import JointSet, joint_set
from tfpipe.pose.scores import choice, distances

_WORKING_SIDE, _METRE = 64, 1000
_3D, _2D = "coords3d_true", "coords2d_true2d"


def fit_from_flags(flag_values: flags.FlagValues, run: fitting.Run) -> None:
    """Ends with the test scores. The last line has the model's MPJPE, and that of the mean pose."""
    value = values.read(flag_values)
    values.refuse_given(value, ["validate_on"], "is not for the pose estimator, which is only tested at the end")
    first, second = pose_sources.examples(value, "train")
    train: Any = for_pose.of_examples(value, "train", first, second, as_supervised=False)
    if _3D not in train.fields or not {"x", "keypoints"} & set(train.fields):
        raise ValueError(
            "The pose estimator needs images with 3D joints, such as those of h36m, mpi_inf_3dhp or 3dpw. To learn 3D "
            "joints from 2D keypoints alone, set --lifting."
        )
    test = tfpipe.flags.loader(flag_values, "test", as_supervised=False)
    run.seed_keras()
    root = value["lifting_root"] or pose_report.usual_root(train.joints)
    if "x" in train.fields:
        flat_joints = joint_set(second) if second else None
        predict = _fit(train.dataset(), train.joints, flat_joints, root, value["data_format"], run)
    else:
        predict = lifter.fit(train, value["window_target"] if "window_target" in value.given else "middle", run)
    pose_report.print_scores(predict, train.joints, root, train, test)


def _fit(
    batches: tf.data.Dataset,
    joints: JointSet,
    flat_joints: JointSet | None,
    root: Any,
    data_format: str,
    run: fitting.Run,
) -> Callable[[Batch], np.ndarray]:
    crops = batches.element_spec["x"]
    height, width = crops.shape[1:3] if data_format == "channels_last" else crops.shape[2:]
    size, loss_2d = np.array([width, height], np.float32), _distance_2d(2 / max(height, width))
    network = _network(crops, len(joints), data_format)
    names = ["x", "x_2d"] if flat_joints else ["x"]
    inputs = {name: keras.Input(crops.shape[1:], dtype=crops.dtype.name, name=name) for name in names}
    points, places = network(inputs["x"])
    outputs = {
        _3D: layers.Identity(name="3d")(points),
        "coords2d_true": layers.Identity(name="projected")(places * size),
    }
    losses = {_3D: _distance_3d(choice.roots(root, joints, len(joints))), "coords2d_true": loss_2d}
    matched = np.zeros(0)
    if flat_joints:
        matching = _matching(joints, flat_joints)
        matched = matching.sum(axis=1)
        flat = ops.einsum("kj,bjc->bkc", matching, network(inputs["x_2d"])[1])
        outputs[_2D] = layers.Identity(name="2d")(flat * size)
        losses[_2D] = loss_2d

    def for_keras(batch: dict[str, tf.Tensor]) -> Any:
        known = tf.cast(batch["joint_validity_mask"], tf.float32) * tf.reshape(batch.get("weight", 1.0), (-1, 1))
        weights = {_3D: known, "coords2d_true": known}
        if flat_joints:
            weights[_2D] = tf.cast(batch["joint_validity_mask2d"], tf.float32) * matched
        return {name: batch[name] for name in inputs}, {name: batch[name] for name in outputs}, weights

    run.fit(keras.Model(inputs, outputs), batches.map(for_keras), losses, None)
    return lambda batch: network.predict_on_batch(batch["x"])[0]


def _network(crops: tf.TensorSpec, joints: int, data_format: str) -> keras.Model:
    """Finds each joint as the mean of a heatmap, from 0 to 1, and lifts those and a depth map to millimetres."""
    given = keras.Input(crops.shape[1:], dtype=crops.dtype.name)
    image = layers.Rescaling(2 / 255 if crops.dtype == tf.uint8 else 2, -1)(given)
    image = image if data_format == "channels_last" else layers.Permute((2, 3, 1))(image)
    image = layers.AveragePooling2D(max(min(image.shape[1:3]) // _WORKING_SIDE, 1))(image)
    for filters, stride, dilation in ((16, 2, 1), (32, 2, 1), (32, 1, 1), (32, 1, 2), (32, 1, 4)):
        image = layers.Conv2D(filters, 3, stride, "same", dilation_rate=dilation, use_bias=False)(image)
        image = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(image))
    rows, columns = image.shape[1:3]
    heat, depth = (layers.Reshape((-1, joints))(layers.Conv2D(joints, 1)(image)) for _ in range(2))
    heat = layers.Softmax(axis=1)(heat * 3)
    grid = ((np.mgrid[:rows, :columns][::-1].reshape(2, -1) + 0.5) / [[columns], [rows]]).astype(np.float32)
    places = ops.einsum("bpj,cp->bjc", heat, grid)
    seen = ops.concatenate([2 * places - 1, ops.sum(heat * depth, axis=1)[..., None] / 10], axis=2)
    hidden = layers.Dense(128, "relu")(layers.Flatten()(seen))
    correction = layers.Reshape((joints, 3))(layers.Dense(3 * joints, kernel_initializer="zeros")(hidden))
    return keras.Model(given, [(seen + correction / 3) * _METRE, places])


def _matching(joints: JointSet, flat: JointSet) -> np.ndarray:
    """Returns `[K, J]`: a 2D limb joint is the mean of the 3D ones of its name. `neck` and `head` differ among sets."""
    limbs = [name if name in tfpipe.pose.MPII_LIMBS else None for name in flat]
    same = np.array([[name.partition("_")[0] == limb for name in joints] for limb in limbs], np.float32)
    return same / np.maximum(same.sum(axis=1, keepdims=True), 1)


def _distance_3d(roots: Any) -> Callable[[Any, Any], Any]:
    """Relative to the root, as the scores are, or without one to the joints' mean. Unknown joints are all 0."""

    def distance(true: Any, predicted: Any) -> Any:
        known = ops.cast(ops.any(true != 0, axis=2), "float32")
        miss, _, has_root = distances.rooted(ops, predicted - true, true, known, roots)
        miss = ops.where(has_root[:, None, None], miss, distances.centred(ops, miss, known))
        return ops.mean(ops.abs(miss), axis=2) / _METRE

    return distance


def _distance_2d(scale: float) -> Callable[[Any, Any], Any]:
    return lambda true, predicted: ops.mean(ops.abs(predicted - true), axis=2) * scale
