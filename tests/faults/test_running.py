"""What must hold over days: errors that name the example, exits, batches that stay, and memory that does not grow."""

import gc
import itertools
import math
import os
import signal
import sys
import threading
import tracemalloc
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tfpipe import Schedule, events, motion
from tfpipe.tfdata import python_call

from support import pipelines

pytestmark = pytest.mark.filterwarnings("ignore::tfpipe.errors.DataWarning")


def digits(sources, framing, schedule, **options):
    folders = {"data_dir": sources / "data", "cache_dir": sources / "cache"}
    return events.load("n_mnist", "train", framing, schedule, **folders | options)


@pytest.mark.parametrize("error", [ZeroDivisionError, StopIteration, FileNotFoundError])
@pytest.mark.parametrize("place", ["framing", "cached", "lengths", "integrate", "feature", "drawn"])
def test_an_error_in_a_users_function_names_the_example(sources, tmp_path, place, error):
    def framing(recording, height, width):
        # The third recording is none of the extremes that `load` tries first.
        if len(recording) == 54:
            raise error("mine")
        return np.zeros(1)

    def feature(clip):
        if clip.id.startswith("walk"):
            raise error("mine")
        return np.zeros(len(clip))

    def length(*arguments):
        return len(framing(*arguments))

    def clips(function):
        return motion.load(sources / "bvh", motion.Window(4), Schedule(9), function, cache_dir=tmp_path)

    def elements():
        for count, id in ((9, "first"), (54, "Train/2/00003")):
            yield {"events": dict.fromkeys("txyp", np.zeros(count, np.int32)), "id": id}

    spec = {"events": dict.fromkeys("txyp", tf.TensorSpec([None], tf.int32)), "id": tf.TensorSpec((), tf.string)}
    make = {
        "framing": lambda: digits(sources, framing, Schedule(2)),
        "cached": lambda: digits(sources, framing, Schedule(2), cache_key="1", cache_dir=tmp_path),
        "lengths": lambda: digits(sources, lambda *_: np.zeros(1), Schedule(2), lengths=length),
        "integrate": lambda: tf.data.Dataset.from_generator(elements, output_signature=spec).apply(
            events.integrate(framing, 4, 4, shape=[1])
        ),
        "feature": lambda: clips(feature),
        "drawn": lambda: clips(lambda clip, rng: feature(clip)),
    }[place]
    with pytest.raises((ValueError, tf.errors.OpError), match=f"(Train/2/00003|clip walk).* {error.__name__}: mine"):
        list(make())
    assert not pipelines.litter(tmp_path)


def keep_until_finalisation(*things):
    """Python empties a module only when no other thread may take the GIL any more."""
    sys.modules["kept"] = types.ModuleType("kept")
    sys.modules["kept"].things = things


def exit_while_busy(sources):
    streams = [pipelines.load(kind, sources, sources / "cache", epochs=math.inf) for kind in pipelines.ALL]
    streams.append(pipelines.load("events", sources, sources / "cache").repeat())
    # Kernels compile many times more slowly once busy threads compete for the GIL.
    for stream in streams:
        next(iter(stream))
    iterators = [iter(stream.prefetch(10**6)) for stream in streams]
    keep_until_finalisation(iterators, [next(iterator) for iterator in iterators])


def exit_while_stuck(sources):
    python_call._PATIENCE_SECONDS, python_call._LAST_SECONDS = 0.1, 1
    started, stuck = threading.Event(), threading.Event()

    def framing(recording, height, width):
        if started.is_set():
            stuck.set()
            threading.Event().wait()
        return np.zeros(1)

    iterator = iter(digits(sources, framing, Schedule(2, epochs=math.inf)).prefetch(10**6))
    keep_until_finalisation(iterator, next(iterator))
    started.set()
    stuck.wait()


def exit_while_failing(sources):
    loader = tfpipe.Loader(lambda step: 1 / 0, {"x": tfpipe.Field(())}, {"id": range(9)}, Schedule(2, epochs=math.inf))
    iterator = iter(loader.dataset().prefetch(10**6))
    keep_until_finalisation(iterator)
    with pytest.raises(tf.errors.InvalidArgumentError):
        next(iterator)


def exit_from_a_strategy(sources):
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    stream = pipelines.load("events", sources, sources / "cache", epochs=math.inf)
    strategies = [tf.distribute.MirroredStrategy(devices) for devices in (["CPU:0"], ["CPU:0", "CPU:1"])]
    iterators = [iter(each.experimental_distribute_dataset(stream.prefetch(10**6))) for each in strategies]
    iterators.append(iter(strategies[1].distribute_datasets_from_function(lambda _: stream.prefetch(10**6))))
    keep_until_finalisation(iterators, [next(iterator) for iterator in iterators])


@pytest.mark.parametrize("job", [exit_while_busy, exit_while_failing, exit_from_a_strategy])
def test_the_interpreter_exits_silently_with_live_iterators(forks, sources, job):
    assert forks.run(job, sources, brief=False)[:2] == (0, "")


def test_a_function_that_never_returns_ends_the_process_with_an_error(forks, sources):
    ended = forks.run(exit_while_stuck, sources, brief=False)
    assert ended.status == 1 and "Timeout" in ended.output


def interrupt(sources, folder, cache_key):
    calls = itertools.count()

    def framing(recording, height, width):
        if next(calls) == 6:
            os.kill(os.getpid(), signal.SIGINT)
        return np.zeros(1)

    iterator = iter(digits(sources, framing, Schedule(2, epochs=math.inf), cache_dir=folder, cache_key=cache_key))
    keep_until_finalisation(iterator)
    for _ in iterator:
        pass


@pytest.mark.parametrize("cache_key", [None, "1"], ids=["iterating", "caching"])
def test_ctrl_c_ends_the_process(forks, sources, tmp_path, cache_key):
    ended = forks.run(interrupt, sources, tmp_path, cache_key, brief=False)
    assert ended.status == -signal.SIGINT and ended.output.endswith("\nKeyboardInterrupt\n"), ended.output
    assert [cache.state for cache in tfpipe.caches(cache_dir=tmp_path)] == ["ready"]


def numeric(batch):
    return [value for _, value in sorted(batch.items()) if value.dtype not in (tf.string, object)]


@pytest.mark.parametrize("kind", pipelines.ALL)
def test_batches_that_are_cached_kept_or_viewed_never_change(sources, kind):
    dataset = pipelines.load(kind, sources, sources / "cache", epochs=25)
    copies = [[np.array(value) for value in numeric(batch)] for batch in dataset.take(4)]
    cached = dataset.take(4).cache()
    list(cached)
    ways = [np.asarray, memoryview, lambda tensor: np.from_dlpack(tensor)[...], lambda tensor: tf.reshape(tensor, [-1])]
    held = [[[way(value) for value in numeric(batch)] for batch in dataset.take(4)] for way in ways]
    held.append([numeric(batch) for batch in dataset.take(4).as_numpy_iterator()])
    # Work in place, by TensorFlow or by the user, must reach neither these nor the data itself.
    for batch in dataset.map(lambda batch: [tf.zeros_like(v) if v.dtype.is_bool else v * 2 for v in numeric(batch)]):
        del batch
    for batches in (*held, map(numeric, cached), map(numeric, dataset.take(4))):
        for values, expected in zip(batches, copies, strict=True):
            assert [np.asarray(value).tobytes() for value in values] == [value.tobytes() for value in expected]


def resources():
    """Returns Python's and NumPy's bytes, the resident bytes, and the numbers of threads and open files."""
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    counts = [len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd")]
    return np.array([tracemalloc.get_traced_memory()[0], resident, *counts])


def growth(work, warm_up, times):
    work()
    # Never stopped: CPython can crash if another thread allocates meanwhile.
    tracemalloc.start()
    for _ in range(warm_up):
        work()
    before = resources()
    for _ in range(times):
        work()
    return resources() - before


def run_for_long(sources, folder):
    def stream(kind):
        dataset = pipelines.load(kind, sources, sources / "cache", epochs=math.inf)
        iterator, steps = iter(dataset), tfpipe.steps_per_epoch(dataset)
        return growth(lambda: [next(iterator) for _ in range(steps)], 50, 200)

    def reload():
        tfpipe.clear_caches(cache_dir=folder)
        schedule = Schedule(2, max_unconsumed=2)
        next(iter(motion.load(sources / "bvh", motion.Window(4), schedule, lambda c: c.positions, cache_dir=folder)))

    # Each pass has an iterator of its own. Every other one is abandoned with batches of 370 kB in its queue.
    passes, lengths = digits(sources, events.ByCount(20), Schedule(2)), itertools.cycle([1, None])
    return {kind: stream(kind) for kind in ("events", "features", "pose", "sequences")} | {
        "passes": growth(lambda: list(itertools.islice(passes, next(lengths))), 10, 200),
        "loaders": growth(reload, 2, 10),
    }


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux's /proc")
def test_200_epochs_and_abandoned_iterators_and_loaders_leave_nothing_behind(forks, sources, tmp_path):
    for kind, grown in forks.succeed(run_for_long, sources, tmp_path).items():
        # A pool may come to hold a few more spare buffers, and a queue may be fuller than it was. A worker may have
        # an image open.
        traced = {"passes": 5 << 20, "events": 2 << 20, "pose": 2 << 20}.get(kind, 300_000)
        assert (grown < [traced, 20 << 20, 8, 3]).all(), (kind, grown)


def drop_loaders(sources, folder):
    def dropped(number):
        preprocess = events.Preprocess(refractory=number)
        return digits(sources, events.ByCount(900), Schedule(2), preprocess=preprocess, cache_dir=folder)

    def integrated(_):
        raw = tf.data.Dataset.from_tensors(dict.fromkeys("txyp", (0,) * np.ones(1, int))).repeat(3)
        return raw.apply(events.integrate(events.ByCount(1800), 34, 34))

    ways = {
        "dataset": lambda number: dropped(number).map(lambda batch: batch),
        "loader": lambda number: dropped(number).loader,
        "mixture": lambda number: tfpipe.mix([(dropped(number).map(lambda batch: batch), 2)], Schedule(2)),
        "integrate": integrated,
    }
    gc.disable()
    tracemalloc.start()
    grown = {}
    for name, make in ways.items():
        for number in range(8):
            next(iter(make(number)))
            now = np.array([tracemalloc.get_traced_memory()[0], len(os.listdir("/proc/self/fd"))])
            first = now if number < 2 else first  # noqa: F821
        grown[name] = now - first
    return grown


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="needs Linux's /proc")
def test_dropped_loaders_free_their_batches_and_files_without_a_garbage_collection(forks, sources, tmp_path):
    for kind, (size, files) in forks.succeed(drop_loaders, sources, tmp_path).items():
        # Six more loaders are made, and one batch has 16 MiB.
        assert size < 16 << 20 and files == 0, kind


def drop_each_kind(sources, folder):
    def maps():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return sum(str(folder) in line or (str(sources) in line and ".tfrecord" in line) for line in lines)

    gc.disable()
    left = {}
    for kind in ("events", *pipelines.CACHED):
        dataset = pipelines.load(kind, sources, folder)
        dataset = tfpipe.pair(
            dataset.loader.select([1, 0]).map(lambda each: each).dataset().prefetch(1), dataset, 1, "_b"
        )
        next(iter(dataset))
        in_use = maps()
        del dataset
        left[kind] = in_use > 0, maps()
    return left


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's /proc")
def test_every_kind_of_loader_closes_its_files_when_it_is_dropped(forks, sources, tmp_path):
    assert forks.succeed(drop_each_kind, sources, tmp_path) == dict.fromkeys(("events", *pipelines.CACHED), (True, 0))
