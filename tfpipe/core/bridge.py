"""The one bridge from NumPy kernels to `tf.data`."""

import itertools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.core.callbacks import call
from tfpipe.core.padding import Report, Widths, summarise
from tfpipe.core.plan import Plan, Step
from tfpipe.core.supervised import Supervised

Fill = Callable[[Step], Mapping[str, np.ndarray]]

_origins: weakref.WeakKeyDictionary[tf.data.Dataset, tuple[Plan, Widths | None]] = weakref.WeakKeyDictionary()


def padded_specs(name: str, row: tf.TensorSpec) -> dict[str, tf.TensorSpec]:
    """Returns the specs of one row of a padded field, of its length and of its mask."""
    return {
        name: row,
        f"{name}_length": tf.TensorSpec((), tf.int32),
        f"{name}_mask": tf.TensorSpec(row.shape[:1], tf.bool),
    }


def to_dataset(
    plan: Plan,
    fill: Fill,
    row_specs: Mapping[str, tf.TensorSpec],
    supervised: Supervised | None = None,
    *,
    balance: bool = False,
    widths: Widths | None = None,
) -> tf.data.Dataset:
    """Returns the batches that `fill` builds for the plan's steps.

    Args:
        fill: builds one batch. It runs in several threads at once and must call no TensorFlow.
        row_specs: the fields to take from `fill`, each with the shape and type of one row.
        supervised: yield this arrangement for Keras instead of a dict.
        balance: scale each batch's `weight` by its global rows over `batch_size`.
        widths: those of the field that decides the bucket, for `report`.
    """
    schedule, specs = plan.schedule, dict(row_specs)
    weighted = balance or schedule.remainder == "pad"
    if weighted:
        if "weight" in specs:
            raise ValueError(
                "remainder='pad' and balance add a field 'weight', which the data already has: rename yours."
            )
        specs["weight"] = tf.TensorSpec((), tf.float32)
    names = list(specs) if supervised is None else supervised.fields(specs, weighted)
    batch_specs = [tf.TensorSpec([plan.static_rows, *specs[name].shape], specs[name].dtype) for name in names]

    def build(number: np.int64) -> list[np.ndarray]:
        step = plan.step(int(number))
        batch = fill(step)
        if weighted:
            scale = len(step.ids) * schedule.shard[1] / schedule.batch_size if balance else 1
            batch = {**batch, "weight": step.weights() * scale}
        return [batch[name] for name in names]

    def to_batch(number: tf.Tensor) -> Any:
        batch = dict(zip(names, call(build, [number], batch_specs), strict=True))
        return batch if supervised is None else supervised.arrange(batch, weighted)

    workers, queue = schedule.concurrency(plan.max_rows)
    dataset = _steps(plan).map(unconverted(to_batch), num_parallel_calls=workers, deterministic=True)
    if queue:
        dataset = dataset.prefetch(queue)
    if schedule.shard[1] > 1:
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        dataset = dataset.with_options(options)
    _origins[dataset] = plan, widths
    return dataset


def steps_per_epoch(dataset: tf.data.Dataset) -> int:
    """Returns the batches in one pass of a loader's dataset: what `model.fit` needs for a stream."""
    return _origin(dataset)[0].steps_per_epoch


def report(dataset: tf.data.Dataset) -> Report:
    """Returns a loader's buckets, what it leaves out, and its share of padding. No batch is built."""
    return summarise(*_origin(dataset))


def _origin(dataset: tf.data.Dataset) -> tuple[Plan, Widths | None]:
    if dataset not in _origins:
        raise TypeError(
            "This needs the dataset exactly as a tfpipe loader returned it: "
            "ask before applying map, take or any other transformation."
        )
    return _origins[dataset]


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
