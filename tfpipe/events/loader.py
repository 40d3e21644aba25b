"""The tuned path: schedule, store and kernel joined into one dataset of batches."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.builders.event_builder import EventBuilder
from tfpipe.core import bridge, store
from tfpipe.core.plan import Plan, Step
from tfpipe.core.schedule import Schedule, check_schedule
from tfpipe.core.store_file import Store
from tfpipe.events import prepared
from tfpipe.events.frames import Framing, make_framer, own_copy
from tfpipe.events.user_framing import UserFraming
from tfpipe.formats.recording import COLUMNS
from tfpipe.kernels.buffers import BufferPool
from tfpipe.kernels.framer import Framer, OutsideSensorError
from tfpipe.kernels.framing import ByDuration, EventBatch

# Builds a step's frames, given its examples' places in the store.
_FrameSource = Callable[[np.ndarray, Step], np.ndarray]


def load(
    name: prepared.Dataset,
    split: str,
    framing: Framing,
    schedule: Schedule,
    *,
    data_dir: prepared.Folder = None,
    manual_dir: prepared.Folder = None,
    cache_dir: prepared.Folder = None,
    as_supervised: bool = False,
    dtype: Any = "float32",
    data_format: str | None = None,
    backend: str = "auto",
    cache_key: str | None = None,
) -> tf.data.Dataset:
    """Returns batches of frames, made on the fly. The dataset is prepared and cached on first use.

    Args:
        name: `"dvs128_gesture"`, `"cifar10_dvs"`, `"n_caltech101"` or `"n_mnist"`.
        split: `"train"`, `"test"`, `"all"`, or a TFDS slice such as `"train[:90%]"`.
        framing: `ByCount`, `ByTime`, or a function of `(events, height, width)` that returns one shape.
            If the function has a parameter `rng`, it gets a NumPy generator seeded by the schedule.
        schedule: batch size, order, length, shard and resume.
        data_dir: TFDS's folder for prepared data, by default `~/tensorflow_datasets`.
        manual_dir: a folder with the publisher's archives or their extracted folders. Without it they are
            downloaded, where the publisher allows that.
        cache_dir: the folder of the disposable cache, by default `$TFPIPE_CACHE_DIR` or `~/.cache/tfpipe`.
        as_supervised: yield `(frames, label)`, and `weight` third if there is one, as Keras takes them.
        dtype, data_format, backend: as in `to_frames`.
        cache_key: keep a framing function's results in the cache under this name. Change it whenever the
            function changes.

    Returns:
        A dataset of dicts: `frames` `[B, T, H, W, 2]` (or `[B, T, 2, H, W]`), `label` int64 `[B]`, `id` string
        `[B]`, and with `remainder="pad"` `weight` float32 `[B]`.
    """
    check_schedule(schedule)
    cls = prepared.builder_class(name)
    spare = sum(schedule.concurrency(schedule.batch_size // schedule.shard[1])) + 2
    framer = make_framer(framing, cls.HEIGHT, cls.WIDTH, dtype, data_format, backend, spare)
    _check_cache_key(cache_key, framer)
    if isinstance(framing, ByDuration):
        raise ValueError(f"framing={framing!r} gives recordings different lengths: use events.integrate for it.")

    builder = prepared.prepared_builder(cls, data_dir, manual_dir, cache_dir)
    events = prepared.open_events(builder, cache_dir)
    places = prepared.select(builder, split, events)
    plan = Plan(schedule, len(places))
    if isinstance(framer, Framer):
        build, shape = _from_kernel(framer, events), (framer.frames, *framer.format.shape)
    else:
        frames_of = _from_function(framer, events)
        if cache_key is not None:
            frames_of = _cached(frames_of, builder, cache_dir, [cache_key, framer.format.dtype.name, data_format])
        shape = frames_of(places[0], 0).shape
        build = _stacked(frames_of, events, shape, framer.format.dtype, spare)
    labels, ids = events.scalars["label"], events.scalars["id"]

    def fill(step: Step) -> dict[str, np.ndarray]:
        rows = places[step.ids]
        return {"frames": build(rows, step), "label": labels[rows], "id": ids[rows]}

    specs = {
        "frames": tf.TensorSpec(shape, framer.format.dtype),
        "label": tf.TensorSpec((), tf.int64),
        "id": tf.TensorSpec((), tf.string),
    }
    return bridge.to_dataset(plan, fill, specs, ("frames", "label") if as_supervised else None)


def _check_cache_key(cache_key: str | None, framer: Framer | UserFraming) -> None:
    if cache_key is None:
        return
    if not isinstance(cache_key, str) or not cache_key:
        raise ValueError(f"cache_key={cache_key!r} is not allowed: use a name, such as 'halves-v1'.")
    if isinstance(framer, Framer):
        raise ValueError(f"cache_key={cache_key!r} is for framing functions; built-in framing needs none.")
    if framer.takes_rng:
        raise ValueError(f"cache_key={cache_key!r} would freeze the draws of a function that takes rng: leave it out.")


def _name(events: Store, place: int) -> str:
    return f"example {events.scalars['id'][place].decode()}"


def _from_kernel(framer: Framer, events: Store) -> _FrameSource:
    t, x, y, p = columns = [events.arrays[name] for name in COLUMNS]
    starts = np.stack([column.starts for column in columns], axis=1)

    def build(rows: np.ndarray, _: Step) -> np.ndarray:
        try:
            return framer(EventBatch(t.values, x.values, y.values, p.values, starts[rows], t.lengths[rows]))
        except OutsideSensorError as error:
            raise ValueError(f"Framing {_name(events, rows[error.row])} failed: {error}.") from None

    return build


def _from_function(framer: UserFraming, events: Store) -> Callable[[int, int], np.ndarray]:
    def frames_of(place: int, seed: int) -> np.ndarray:
        t, x, y, p = (events.arrays[name].get(place) for name in COLUMNS)
        return framer(own_copy(t, x, y, p, events.scalars["start_us"][place]), seed, _name(events, place))

    return frames_of


def _cached(
    frames_of: Callable[[int, int], np.ndarray],
    builder: EventBuilder,
    cache_dir: prepared.Folder,
    options: Any,
) -> Callable[[int, int], np.ndarray]:
    count = builder.info.splits.total_num_examples
    results = store.open_store(
        cache_dir,
        f"{builder.name}_frames",
        key=[prepared.identity(builder), options],
        source=builder.info.metadata["preparation"],
        examples=lambda: ({"frames": frames_of(place, 0)} for place in range(count)),
        count=count,
    ).arrays["frames"]
    return lambda place, _: results.get(place)


def _stacked(
    frames_of: Callable[[int, int], np.ndarray],
    events: Store,
    shape: tuple[int, ...],
    dtype: np.dtype,
    spare: int,
) -> _FrameSource:
    pool = BufferPool(spare)

    def build(rows: np.ndarray, step: Step) -> np.ndarray:
        out = pool.empty((len(rows), *shape), dtype)
        for row, (place, seed) in enumerate(zip(rows.tolist(), step.seeds().tolist(), strict=True)):
            frames = frames_of(place, seed)
            if frames.shape != shape:
                raise ValueError(
                    f"The framing function returned the shape {frames.shape} for {_name(events, place)} and "
                    f"{shape} for the first. It must return one shape."
                )
            out[row] = frames
        return out

    return build
