"""The canonical windows on which `Normalized` is measured."""

from collections.abc import Iterator

import numpy as np

from tfpipe._progress import progress
from tfpipe.core.numbering import Starts
from tfpipe.motion.augment import Augment
from tfpipe.motion.features.composition import Feature
from tfpipe.motion.features.transforms.stored import StoredClips
from tfpipe.motion.features.transforms.transformer import Transformer
from tfpipe.motion.splits import Spans
from tfpipe.motion.window_index import Rows
from tfpipe.motion.windows import Cut, Frames, WholeClips, Window

MAX_WINDOWS, MAX_WHOLE_CLIPS = 8192, 1024
_FRAMES_AT_ONCE = 4096


def measured_cut(cut: Cut) -> Cut:
    """Leaves out the options that only choose among windows, so that training and evaluation may differ in them."""
    if not isinstance(cut, Window):
        return Window(1) if isinstance(cut, Frames) else WholeClips(cut.spacing)
    target, too_short = "next" if cut.ahead else "last", "pad" if cut.too_short == "pad" or cut.repeats else "drop"
    return Window(cut.length, cut.spacing, target=target, horizon=cut.horizon, too_short=too_short)


def canonical_values(
    source: StoredClips, feature: Feature, spans: Spans, anchor: str, cut: Cut
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields clips' numbers with float32 `[T, F]`, for evenly spread windows of `measured_cut`.

    A window counts with the target frames that follow it, so that inputs and targets have the same statistics.
    """
    spacing, ahead = getattr(cut, "spacing", 1), getattr(cut, "ahead", 0)
    counts = -(-spans.lengths // spacing) - ahead
    windows, most = (counts > 0).astype(np.int64), MAX_WHOLE_CLIPS
    if isinstance(cut, Window):
        windows = np.maximum(spans.lengths - cut.span + 1, windows * (cut.too_short == "pad"))
        counts, most = np.minimum(counts, cut.length), MAX_WINDOWS
    kept = np.flatnonzero(windows)
    if not len(kept):
        return
    numbering = Starts(windows[kept], spans.starts[kept], 1)
    taken = min(most, len(numbering))
    places, starts = numbering.find((2 * np.arange(taken) + 1) * len(numbering) // (2 * taken))
    places = kept[places]

    transformer = Transformer(source, Augment(), anchor, cut)
    filler = transformer.filler(feature)
    together = max(_FRAMES_AT_ONCE // int(counts[places].max() + ahead), 1)
    for first in progress("Measuring", range(0, taken, together), -(-taken // together), unit=" batches"):
        some = places[first : first + together]
        rows = Rows(spans.clips[some], starts[first : first + together], counts[some], int(counts[some].max()) + ahead)
        _, moves = transformer.moves(rows, spans.bounds(some), np.arange(first, first + len(some), dtype="u8"))
        rows = rows._replace(counts=rows.counts + ahead)
        out = np.empty((len(some), rows.width, filler.columns), np.float32)
        transformer.fill(filler, moves, rows, False, out)
        for number, values, count in zip(rows.clips.tolist(), out, rows.counts, strict=True):
            yield number, values[:count]
