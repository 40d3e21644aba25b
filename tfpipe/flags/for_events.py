"""From flags to `events.load`."""

from typing import Any

from tfpipe import events
from tfpipe.flags.batching import schedule, training_options
from tfpipe.flags.definitions import MOTION_FLAGS
from tfpipe.flags.values import refuse, source, split


def dataset(value: dict[str, Any], phase: str, as_supervised: bool) -> Any:
    refuse(value, MOTION_FLAGS, "is for motion datasets, not for event datasets")
    framing: Any = (events.ByCount if value["split_by"] == "number" else events.ByTime)(value["frames_number"])
    if value["duration"] is not None:
        refuse(value, ["frames_number", "split_by"], "cannot be used with --duration, in a flagfile either")
        framing = events.ByDuration(value["duration"])
    else:
        refuse(value, ["buckets", "bucket_count", "longest_first"], "needs examples of varying length: set --duration")
    return events.load(
        split=split(value, phase),
        framing=framing,
        schedule=schedule(value, phase),
        as_supervised=as_supervised,
        **source(value),
        **{name: value[name] for name in ("dtype", "data_format", "backend")},
        **training_options(value, phase),
    )
