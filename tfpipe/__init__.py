"""Fast, exact `tf.data` input pipelines.

Importing this package loads nothing else: each name below is imported when it is first used.
"""

from typing import TYPE_CHECKING

from tfpipe._lazy import lazy_names
from tfpipe.errors import DataError, DataWarning

if TYPE_CHECKING:
    from tfpipe import events, flags
    from tfpipe.core.bridge import steps_per_epoch
    from tfpipe.core.gpu import share_gpu
    from tfpipe.core.schedule import Schedule

__all__ = ["DataError", "DataWarning", "Schedule", "events", "flags", "share_gpu", "steps_per_epoch"]

__getattr__ = lazy_names(
    __name__,
    Schedule="core.schedule",
    events="events",
    flags="flags",
    share_gpu="core.gpu",
    steps_per_epoch="core.bridge",
)
