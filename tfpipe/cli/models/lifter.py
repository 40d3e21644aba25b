"""The small temporal model behind `tfpipe train --lifting`, from windows of 2D keypoints to 3D joints."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tfpipe import Loader
from tfpipe.cli.models import fitting
from tfpipe.core.fields import Batch

_WIDTH = 128


def fit(train: Loader, target: str, run: fitting.Run) -> Callable[[Batch], np.ndarray]:
    """`target` is the window's. Returns a function from a batch to its predictions."""
    model = _network(train.fields["keypoints"].shape, train.fields["coords3d_true"].shape, target)

    def for_keras(batch: dict[str, tf.Tensor]) -> Any:
        known = tf.cast(batch["joint_validity_mask"], tf.float32)
        weights = known * tf.reshape(batch.get("weight", 1.0), (-1, *[1] * (known.shape.rank - 1)))
        return (batch["keypoints"], tf.cast(batch["keypoints_mask"], tf.float32)), batch["coords3d_true"], weights

    run.fit(model, train.dataset().map(for_keras), "mae", None)
    return lambda batch: model.predict_on_batch((batch["keypoints"], batch["keypoints_mask"].astype(np.float32)))


def _network(inputs: tuple[Any, ...], outputs: tuple[Any, ...], target: str) -> keras.Model:
    """Convolutions over time, as in VideoPose3D: each sees three times as many frames as the one before."""
    frames = inputs[0]
    points, mask = keras.Input(inputs), keras.Input(inputs[:2])
    known = mask[..., None]
    count = ops.maximum(ops.sum(known, axis=2, keepdims=True), 1)
    middle = ops.sum(points, axis=2, keepdims=True) / count
    around = (points - middle) * known
    # A person fills a small part of the image, and a varying one.
    size = ops.sqrt(ops.sum(ops.square(around), axis=(2, 3), keepdims=True) / count + 1e-8)
    parts = [layers.Reshape((frames, -1))(each) for each in (around / size, middle, 1 - known)]
    steps = layers.Dense(_WIDTH, "relu")(ops.concatenate(parts, axis=2))
    padding, dilation = "causal" if target in ("last", "next") else "same", 1
    while dilation < max(frames, 2):
        wider = layers.Conv1D(_WIDTH, 3, padding=padding, dilation_rate=dilation, activation="relu")(steps)
        steps, dilation = steps + layers.Dense(_WIDTH, kernel_initializer="zeros")(wider), 3 * dilation
    if target != "whole":
        steps = steps[:, frames - 1 if padding == "causal" else frames // 2]
    count = int(np.prod(outputs[-2:] if target == "whole" else outputs))
    flat = layers.Dense(count, kernel_initializer="zeros")(layers.Dense(2 * _WIDTH, "relu")(steps))
    return keras.Model((points, mask), layers.Reshape(outputs)(flat))
