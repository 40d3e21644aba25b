"""The two ways in which `load` gets a batch's frames from the store: a kernel, or a user's function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from tfpipe import _options
from tfpipe.core.plan import Step
from tfpipe.core.store_file import Store
from tfpipe.events.frames import own_copy
from tfpipe.events.user_framing import UserFraming
from tfpipe.formats.recording import COLUMNS, Events
from tfpipe.kernels.buffers import BufferPool
from tfpipe.kernels.framer import Framer, OutsideSensorError
from tfpipe.kernels.framing import ByDuration, EventBatch
from tfpipe.kernels.ragged import Ragged, kept_steps


class FrameSource(NamedTuple):
    """Frames for the examples of a split.

    Attributes:
        shape: one example's, with None first if the length varies.
        lengths: int64 `[N]`, every example's own number of frames, or None if that is not known in advance.
        build: takes a step, the padded length (None for the batch's longest) and the number of frames to keep
            at random (None for all). Returns `[B, T, ...]` and the examples' own lengths.
    """

    shape: tuple[int | None, ...]
    lengths: np.ndarray | None
    build: Callable[[Step, int | None, int | None], tuple[np.ndarray, np.ndarray]]


def name_of(events: Store, place: int) -> str:
    return f"example {events.scalars['id'][place].decode()}"


def from_kernel(framer: Framer, events: Store, places: np.ndarray) -> FrameSource:
    t, x, y, p = columns = [events.arrays[name] for name in COLUMNS]
    starts, counts = np.stack([column.starts[places] for column in columns], axis=1), t.lengths[places]
    if isinstance(framer.rule, ByDuration):
        lengths = framer.rule.lengths(events.scalars["span_us"][places])
    else:
        lengths = np.full(len(places), framer.rule.frames)

    def build(step: Step, width: int | None, keep: int | None) -> tuple[np.ndarray, np.ndarray]:
        batch, own = (
            EventBatch(t.values, x.values, y.values, p.values, starts[step.ids], counts[step.ids]),
            lengths[step.ids],
        )
        steps = None if keep is None or width is None else kept_steps(step.seeds(), own, keep, width)
        try:
            return framer(batch, width, steps), own
        except OutsideSensorError as error:
            raise ValueError(f"Framing {name_of(events, places[step.ids[error.row]])} failed: {error}.") from None

    return FrameSource((framer.frames, *framer.format.shape), lengths, build)


def call(framer: UserFraming, events: Store, place: int, seed: int) -> np.ndarray:
    return framer(_recording(events, place), seed, name_of(events, place))


def from_function(
    framer: UserFraming,
    events: Store,
    places: np.ndarray,
    cached: Ragged | None,
    length_of: Callable[..., Any] | None,
    variable: bool | None,
    spare: int,
) -> FrameSource:
    """`cached` holds the function's results for the whole store. `variable` is None where the user did not say."""

    def frames_of(place: int, seed: int) -> np.ndarray:
        return call(framer, events, place, seed) if cached is None else cached.get(place)

    # The extremes of the whole dataset, so that all its splits come to the same answer.
    sizes = (events.arrays["t"].lengths, events.scalars["span_us"]) if cached is None else (cached.lengths,)
    extremes = [int(pick(size)) for size in sizes for pick in (np.argmin, np.argmax)]
    probes = [frames_of(place, seed).shape for seed, place in enumerate(extremes)]
    if variable is None:
        variable = length_of is not None or len({shape[0] for shape in probes}) > 1
    lengths: np.ndarray | None = None
    if not variable:
        lengths = np.full(len(places), probes[0][0])
    elif cached is not None:
        lengths = cached.lengths[places]
    elif length_of is not None:
        lengths = _supplied_lengths(length_of, framer, events, places)
    row_shape, pool = probes[0][1:], BufferPool(spare)

    def checked(example: int, seed: int) -> np.ndarray:
        frames = frames_of(places[example], seed)
        expected = (len(frames) if lengths is None else int(lengths[example]), *row_shape)
        if frames.shape != expected:
            cure = (
                "lengths= must give its first axis"
                if variable
                else "Pass variable_length=True if its first axis varies"
            )
            raise ValueError(
                f"The framing function returned the shape {frames.shape} for {name_of(events, places[example])}, "
                f"not {expected}. {cure}; the other axes must never vary."
            )
        return frames

    def build(step: Step, width: int | None, keep: int | None) -> tuple[np.ndarray, np.ndarray]:
        seeds = step.seeds()
        results = [checked(example, seed) for example, seed in zip(step.ids.tolist(), seeds.tolist(), strict=True)]
        own = np.array([len(frames) for frames in results])
        width = min(int(own.max()), keep or int(own.max())) if width is None else width
        steps = None if keep is None else kept_steps(seeds, own, keep, width)
        out = pool.empty((len(results), width, *row_shape), framer.format.dtype)
        for row, frames in enumerate(results):
            chosen = frames[:width] if steps is None else frames[steps[row, steps[row] >= 0]]
            out[row, : len(chosen)], out[row, len(chosen) :] = chosen, 0
        return out, own

    return FrameSource((None if variable else probes[0][0], *row_shape), lengths, build)


def _recording(events: Store, place: int) -> Events:
    t, x, y, p = (events.arrays[name].get(place) for name in COLUMNS)
    return own_copy(t, x, y, p, events.scalars["start_us"][place])


def _supplied_lengths(
    length_of: Callable[..., Any], framer: UserFraming, events: Store, places: np.ndarray
) -> np.ndarray:
    size = framer.format.height, framer.format.width
    return np.array(
        [
            _options.integer(f"lengths({name_of(events, place)})", length_of(_recording(events, place), *size), 0)
            for place in tqdm(places, "Measuring lengths", unit=" examples", leave=False, delay=1)
        ]
    )
