"""Shuffled windows of 27 frames by 222 features in batches of 256, beside Keras's own and beside a bare copy."""

import argparse
import itertools
import os
import statistics
import tempfile
import threading
import time

import common
import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import tensorflow as tf

import tfpipe
from tfpipe import motion
from tfpipe.kernels.buffers import BufferPool

LENGTH, JOINTS, BATCH = 27, 74, 256


def ours(clips, shuffle=True, batch=BATCH, spacing=1):
    schedule = tfpipe.Schedule(batch, shuffle=shuffle, epochs=float("inf"))
    feature, window = motion.Positions(), motion.Window(LENGTH, spacing)
    return motion.load(clips, window, schedule, feature, feature, as_supervised=True)


def stock(data, shuffle=True, batch=BATCH, spacing=1):
    last = data[(LENGTH - 1) * spacing :]
    windows = keras.utils.timeseries_dataset_from_array(data, last, LENGTH, 1, spacing, batch, shuffle, seed=0)
    return windows.repeat().prefetch(tf.data.AUTOTUNE)


def gathered(data, shuffle=True, batch=BATCH, spacing=1):
    """What an expert would write with tf.data alone: all frames in one tensor, and one gather a batch."""
    frames, steps = tf.constant(data), tf.range(LENGTH, dtype=tf.int64) * spacing
    count = len(data) - (LENGTH - 1) * spacing
    starts = tf.data.Dataset.range(count)
    starts = (starts.shuffle(count) if shuffle else starts).repeat().batch(batch)

    def windows(first):
        return tf.gather(frames, first[:, None] + steps), tf.gather(frames, first + steps[-1])

    return starts.map(windows, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def handing_over(data):
    """A Python callback that returns one finished batch again and again: what any such loader pays TensorFlow."""
    pool = BufferPool(0)
    batch = [pool.empty(shape, data.dtype) for shape in ((BATCH, LENGTH, data.shape[1]), (BATCH, data.shape[1]))]

    def call(step):
        return tuple(tf.numpy_function(lambda _: [array[:] for array in batch], [step], [tf.float32] * 2))

    return tf.data.Dataset.counter().map(call, num_parallel_calls=2).prefetch(2)


def copying(data, seconds):
    """Every core copies batch-sized runs of the frames, in order, into buffers that it reuses."""
    size, counts, end = BATCH * (LENGTH + 1), [], time.perf_counter() + seconds

    def work(offset):
        out, done = np.ones((size, data.shape[1]), np.float32), 0
        while time.perf_counter() < end:
            start = (offset + done * size) % (len(data) - size)
            np.copyto(out, data[start : start + size])
            done += 1
        counts.append(done)

    cores = len(os.sched_getaffinity(0))
    threads = [threading.Thread(target=work, args=(core * len(data) // cores,)) for core in range(cores)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    return sum(counts) * BATCH / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    # One clip, because Keras's function knows nothing of clips.
    data = np.random.default_rng(0).standard_normal((options.frames, 3 * JOINTS), np.float32)
    clip = motion.Clip([f"joint{i}" for i in range(JOINTS)], data.reshape(-1, JOINTS, 3), 120)
    with tempfile.TemporaryDirectory() as cache:
        clips = motion.clips([clip], cache_dir=cache)
        ways = {
            "motion.load": lambda **given: ours(clips, **given),
            "keras.utils.timeseries_dataset_from_array": lambda **given: stock(data, **given),
            "tf.gather, by hand": lambda **given: gathered(data, **given),
        }
        speeds = {}
        for spacing in (1, 4):
            firsts = (make(shuffle=False, spacing=spacing).take(5).as_numpy_iterator() for make in ways.values())
            if len({common.digest(itertools.chain.from_iterable(batches)) for batches in firsts}) != 1:
                raise SystemExit("The ways give different batches.")
            streams = {name: iter(make(spacing=spacing)) for name, make in ways.items()}
            streams["motion.load, batches of 1,024"] = iter(ours(clips, spacing=spacing, batch=1024))
            streams["Limit: a callback that does nothing"] = iter(handing_over(data))
            for _ in range(options.rounds):
                for name, batches in streams.items():
                    speed = common.rate(batches, lambda batch: batch[1].shape[0], options.seconds, warm_up=30)
                    speeds.setdefault(name, {}).setdefault(spacing, []).append(speed)
                    # Its queue fills up before the next one is timed.
                    time.sleep(0.5)
                speeds.setdefault("Limit: copying the output", {}).setdefault(spacing, []).append(
                    copying(data, options.seconds)
                )
            del streams, batches
    rows = [[name, *map(common.spread, each.values())] for name, each in speeds.items()]
    common.table(["Windows/s", "Spacing 1", "Spacing 4"], rows)
    medians = {name: statistics.median(each[1]) for name, each in speeds.items()}
    wanted = {"keras.utils.timeseries_dataset_from_array": 5, "tf.gather, by hand": 1, "Limit: copying the output": 1}
    common.targets([(f"to {name}", medians["motion.load"] / medians[name], least) for name, least in wanted.items()])


if __name__ == "__main__":
    main()
