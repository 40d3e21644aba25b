"""Tests that need two logical devices, and so a process of their own. test_strategies.py runs them."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tfpipe import Buckets, Schedule, events, motion, pose, sequences

from support import datasets, motions, pose_scores, poses

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
STRATEGY = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
WORDS = {"x": [np.full(1 + i % 9, i % 2, np.float32) for i in range(37)], "y": np.arange(37) % 2, "n": np.arange(37)}


def joined(distributed, axes=()):
    """Returns the global batches, having checked that the replicas' shapes agree."""
    batches = []
    for batch in distributed:
        parts = {
            name: [part.numpy() for part in STRATEGY.experimental_local_results(value)] for name, value in batch.items()
        }
        assert all(first.shape == second.shape for first, second in parts.values())
        batches.append({name: np.concatenate(each, int(name in axes)).tolist() for name, each in parts.items()})
    return batches


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    poses.h36m_json(folder / "h36m", 1, 6)
    poses.mpii(folder / "mpii", "train", 3)
    return pose.read("h36m", folder / "h36m", "all"), pose.read("mpii", folder / "mpii", "train")


def test_every_loader_gives_the_replicas_its_own_batches(digits, people, tmp_path):
    clips = motion.Bvh(datasets.write_folder(tmp_path, {"a.bvh": motions.dance(0, 40)}))
    plain = sequences.load(WORDS, Schedule(1))
    for load, options, axes in [
        (
            lambda s: digits.load(s, events.ByDuration(50_000), augment=events.Augment(shift=3), time_major=True),
            {},
            ("frames", "frames_mask"),
        ),
        (lambda s: sequences.load(WORDS, s, balance=True), {"buckets": Buckets((3, 9), tokens=36, multiple=2)}, ()),
        (lambda s: motion.load(clips, motion.Window(5), s), {"remainder": "drop"}, ()),
        (lambda s: pose.load(people[0], s, people[1], 2, pose.Augment(), 16), {}, ()),
        (lambda s: tfpipe.mix([(plain, 3), (plain, 1)], s), {"remainder": "keep"}, ()),
    ]:
        schedule = Schedule(4, shuffle=True, **{"remainder": "pad"} | options)
        dataset, expected = load(schedule), load(schedule)
        distributed = tfpipe.distribute(dataset, STRATEGY)
        assert distributed.cardinality == len(expected)
        # An iterator that is never read must use up no pass, or workers could drift apart.
        iter(distributed)
        for each in (distributed, distributed, tfpipe.distribute(dataset, STRATEGY)):
            assert joined(each, axes) == datasets.contents(expected)


def masked_model():
    x, mask = keras.Input((None,), name="x"), keras.Input((None,), dtype="uint8", name="x_mask")
    known = keras.ops.cast(mask, "float32")
    mean = keras.ops.sum(x * known, 1, keepdims=True) / keras.ops.sum(known, 1, keepdims=True)
    return keras.Model({"x": x, "x_mask": mask}, keras.layers.Dense(2, kernel_initializer="ones")(mean))


def test_fit_on_padded_batches_equals_one_devices_and_evaluates_each_example_once(tmp_path):
    def load(**options):
        schedule = Schedule(4, shuffle=True, buckets=Buckets((3, 9)), **options)
        return sequences.load(WORDS, schedule, as_supervised=True, inputs={"x", "x_mask"}, targets="y")

    def fitted(strategy, fit):
        with strategy.scope():
            model = masked_model()
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
            model.compile(keras.optimizers.SGD(0.1), loss, weighted_metrics=["accuracy"])
        return model, fit(model).history

    with pytest.warns(tfpipe.DataWarning, match='"keep" becomes "pad"'):
        distributed = tfpipe.distribute(load(epochs=2), STRATEGY)
    steps = {"epochs": 2, "steps_per_epoch": 10, "verbose": 0, "shuffle": False}
    one, _ = fitted(tf.distribute.get_strategy(), lambda model: model.fit(load(epochs=2, remainder="pad"), **steps))
    two, _ = fitted(STRATEGY, lambda model: model.fit(distributed, **steps))
    padded = load(remainder="pad")
    saved, history = fitted(
        STRATEGY, lambda m: tfpipe.fit(m, padded, tmp_path, epochs=2, validation_data=padded, verbose=0)
    )
    restored, _ = fitted(STRATEGY, lambda model: tfpipe.fit(model, padded, tmp_path, epochs=2, verbose=0))
    for model in (two, saved, restored):
        assert model.optimizer.iterations.numpy() == 20
        np.testing.assert_allclose(model.get_weights()[0], one.get_weights()[0], atol=1e-5)
    assert len(history["val_accuracy"]) == 2

    # Always answering 0 is right for 19 of the 37.
    two.set_weights([np.zeros((1, 2)), np.array([1, 0])])
    assert two.evaluate(tfpipe.distribute(padded, STRATEGY), verbose=0)[1] == pytest.approx(19 / 37)


def test_fit_on_mixed_pose_batches(people):
    batches = pose.load(people[0], Schedule(4, remainder="pad"), people[1], 2, side=16, as_supervised=True)
    inputs, targets, _ = batches.element_spec
    with STRATEGY.scope():
        crops = {name: keras.Input(spec.shape[1:], name=name) for name, spec in inputs.items()}
        outputs = {}
        for name, crop in (("coords3d_true", "x"), ("coords2d_true2d", "x_2d")):
            shape = tuple(targets[name].shape[1:])
            flat = keras.layers.Dense(int(np.prod(shape)))(keras.layers.Flatten()(crops[crop]))
            outputs[name] = keras.layers.Reshape(shape, name=name)(flat)
        model = keras.Model(crops, outputs)
        model.compile(keras.optimizers.Adam(0.1), dict.fromkeys(outputs, "mae"))
        losses = model.fit(tfpipe.distribute(batches), epochs=3, verbose=0, shuffle=False).history["loss"]
    assert model.optimizer.iterations.numpy() == 3 * len(batches) and losses[2] < losses[0]


def test_pose_metrics_add_up_over_the_replicas():
    with STRATEGY.scope():
        pose_scores.check_keras_metrics()


def test_a_mapped_dataset_is_shared_like_its_loader():
    dataset = sequences.load(WORDS, Schedule(4, shuffle=True, epochs=2, remainder="drop"))
    mapped = dataset.map(lambda batch: batch["x"] + 1).prefetch(1)
    found = [np.concatenate(STRATEGY.experimental_local_results(each)) for each in tfpipe.distribute(mapped, STRATEGY)]
    assert [each.tolist() for each in found] == [(batch["x"] + 1).tolist() for batch in dataset.loader]


def test_what_cannot_be_shared_is_refused(people):
    for dataset, message in [
        (sequences.load(WORDS, Schedule(3, remainder="drop")), "2 replicas.*batch_size=3.*multiple of 2"),
        (sequences.load(WORDS, Schedule(4, remainder="drop", buckets=Buckets((9,), tokens=27))), "multiple=2"),
        (pose.load(people[0], Schedule(2), people[1], 3, side=16), "batch_size=3"),
        (sequences.load(WORDS, Schedule(4, remainder="drop", shard=(0, 2))), "leave shard=.0, 2. out"),
        (sequences.load(WORDS, Schedule(4)).take(1), "In place of filter or take"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            tfpipe.distribute(dataset, STRATEGY)
