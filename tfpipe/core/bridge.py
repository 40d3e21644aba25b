"""The one bridge from NumPy kernels to `tf.data`."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.core.callbacks import call
from tfpipe.core.plan import Plan, Step

Fill = Callable[[Step], Mapping[str, np.ndarray]]


def to_dataset(
    plan: Plan, fill: Fill, row_specs: Mapping[str, tf.TensorSpec], supervised: tuple[Any, ...] | None = None
) -> tf.data.Dataset:
    """Returns the batches that `fill` builds for the plan's steps.

    Args:
        fill: builds one batch. It runs in several threads at once and must call no TensorFlow.
        row_specs: the fields to take from `fill`, each with the shape and type of one row.
        supervised: the names of the inputs and of the targets, each in any nested structure. The dataset
            then yields that pair, and `weight` as a third part where there is one, instead of a dict.
    """
    specs = dict(row_specs)
    weighted = plan.schedule.remainder == "pad"
    if weighted:
        specs["weight"] = tf.TensorSpec((), tf.float32)
    structure: Any = {name: name for name in specs}
    if supervised is not None:
        structure = (*supervised, "weight") if weighted else supervised
    names = list(dict.fromkeys(tf.nest.flatten(structure)))
    batch_specs = [tf.TensorSpec([plan.static_rows, *specs[name].shape], specs[name].dtype) for name in names]

    def build(number: np.int64) -> list[np.ndarray]:
        step = plan.step(int(number))
        batch = {**fill(step), "weight": step.weights()} if weighted else fill(step)
        return [batch[name] for name in names]

    def to_batch(number: tf.Tensor) -> Any:
        fields = dict(zip(names, call(build, [number], batch_specs), strict=True))
        return tf.nest.map_structure(fields.__getitem__, structure)

    workers, queue = plan.schedule.concurrency(plan.max_rows)
    dataset = _steps(plan).map(unconverted(to_batch), num_parallel_calls=workers, deterministic=True)
    if queue:
        dataset = dataset.prefetch(queue)
    if plan.schedule.shard[1] > 1:
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        dataset = dataset.with_options(options)
    dataset._tfpipe_steps_per_epoch = plan.steps_per_epoch
    return dataset


def steps_per_epoch(dataset: tf.data.Dataset) -> int:
    """Returns the batches in one pass of a loader's dataset: what `model.fit` needs for a stream."""
    if not hasattr(dataset, "_tfpipe_steps_per_epoch"):
        raise TypeError(
            "steps_per_epoch needs the dataset exactly as a tfpipe loader returned it: "
            "ask before applying map, take or any other transformation."
        )
    return dataset._tfpipe_steps_per_epoch


def unconverted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps AutoGraph from rewriting `function`, which is slow and has nothing to convert in ours."""
    return tf.autograph.experimental.do_not_convert(function)


def per_pass(value: Callable[[int], int], make: Callable[[tf.Tensor], tf.data.Dataset]) -> tf.data.Dataset:
    """Returns a dataset whose n-th reading, from 0, yields `make(value(n))`.

    An iterator counts when it is first read, not when it is made: Keras makes some that it never reads.
    """
    passes = itertools.count()

    def next_pass(_: tf.Tensor) -> tf.data.Dataset:
        return make(
            *call(lambda: [np.array(value(next(passes)), np.int64)], [], [tf.TensorSpec((), tf.int64)], stateful=True)
        )

    options = tf.data.Options()
    # A warm start would read from those unused iterators.
    options.experimental_warm_start = False
    return tf.data.Dataset.range(1).flat_map(unconverted(next_pass)).with_options(options)


def _steps(plan: Plan) -> tf.data.Dataset:
    start, length = plan.schedule.start_step, plan.steps_per_epoch
    if plan.total_steps is not None:
        return tf.data.Dataset.range(start, plan.total_steps)
    if plan.schedule.epochs is not None:
        return tf.data.Dataset.counter(start)
    steps = per_pass(lambda number: number * length, lambda first: tf.data.Dataset.range(first, first + length))
    return steps.apply(tf.data.experimental.assert_cardinality(length))
