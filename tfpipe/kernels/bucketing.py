"""Arithmetic on lengths: sorting examples into buckets, and choosing the limits."""

import numpy as np

from tfpipe._jit import jit


def choose_limits(lengths: np.ndarray, count: int) -> tuple[int, ...]:
    """Returns at most `count` rising limits that minimise the padding when every example is padded to its limit.

    Args:
        lengths: non-negative integers `[N]`, with N at least 1.
    """
    if lengths.max() <= len(lengths):
        tally = np.bincount(lengths)
        values = np.flatnonzero(tally)
        tally = tally[values]
    else:
        values, tally = np.unique(lengths, return_counts=True)
    # An empty example still needs a bucket with a limit of 1.
    values = np.maximum(values.astype(np.int64), 1)
    ends = _best_ends(values, np.concatenate([[0], np.cumsum(tally)]), min(count, len(values)))
    return tuple(np.unique(values[ends - 1]).tolist())


@jit
def _best_ends(values: np.ndarray, below: np.ndarray, count: int) -> np.ndarray:
    """Cuts the distinct lengths into `count` runs. `below[j]` examples have one of the first j lengths.

    `cost[j]` is the fewest padded steps for the first j lengths with the runs so far. The best start of the last
    run never falls as j rises, so each round halves the ranges instead of trying every pair.
    """
    size = len(values)
    cost = np.zeros(size + 1, np.int64)
    cost[1:] = values * below[1:]
    starts = np.zeros((count, size + 1), np.int32)
    for run in range(1, count):
        previous, cost = cost, np.zeros(size + 1, np.int64)
        pending = [(run + 1, size, run, size - 1)]
        while pending:
            low, high, first, last = pending.pop()
            if low > high:
                continue
            end, best = (low + high) // 2, first
            for start in range(first, min(last, end - 1) + 1):
                total = previous[start] + values[end - 1] * (below[end] - below[start])
                if start == first or total < cost[end]:
                    cost[end], best = total, start
            starts[run, end] = best
            pending.append((low, end - 1, first, best))
            pending.append((end + 1, high, best, last))
    ends = np.full(count, size, np.int64)
    for run in range(count - 1, 0, -1):
        ends[run - 1] = starts[run, ends[run]]
    return ends


@jit
def group(lengths: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the examples' numbers bucket after bucket, and each bucket's size. No length may pass the last limit."""
    buckets = np.empty(len(lengths), np.int16)
    sizes = np.zeros(len(limits), np.int64)
    for i in range(len(lengths)):
        # A bisection without branches: the lengths come in no order that a processor could predict.
        low, left = 0, len(limits)
        while left > 1:
            half = left // 2
            low += half * (limits[np.uint64(low + half - 1)] < lengths[i])
            left -= half
        buckets[i] = low
        sizes[np.uint64(low)] += 1
    places = np.cumsum(sizes) - sizes
    members = np.empty(len(lengths), np.int64)
    for i in range(len(lengths)):
        members[places[buckets[i]]] = i
        places[buckets[i]] += 1
    return members, sizes
