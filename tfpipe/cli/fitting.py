"""How the commands train and evaluate their small models."""

import sys
from typing import Any

import keras
import tensorflow as tf

from tfpipe.core.bridge import steps_per_epoch


def fit(
    model: keras.Model,
    train: tf.data.Dataset,
    valid: tf.data.Dataset | None,
    loss: Any,
    metrics: Any,
    epochs: int,
    learning_rate: float,
    steps: int | None = None,
) -> None:
    """`train` is a stream of `epochs` passes. Their `steps` must be given if it was transformed."""
    steps = steps or steps_per_epoch(train)
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(learning_rate, steps * epochs))
    # Weighted, so that the repeated rows of remainder="pad" do not count.
    model.compile(optimizer, loss, weighted_metrics=metrics)
    model.fit(train, epochs=epochs, steps_per_epoch=steps, validation_data=valid, shuffle=False, verbose=_verbosity())


def evaluate(model: keras.Model, test: tf.data.Dataset) -> dict[str, float]:
    return model.evaluate(test, verbose=_verbosity(), return_dict=True)


def _verbosity() -> int:
    return 1 if sys.stdout.isatty() else 2
