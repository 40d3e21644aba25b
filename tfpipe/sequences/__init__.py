"""Sequences of varying length: padded batches, buckets and masks. TensorFlow is imported only by what needs it."""

from typing import TYPE_CHECKING

from tfpipe._lazy import lazy_names
from tfpipe.sequences.masks import mask
from tfpipe.sequences.spans import Spans

if TYPE_CHECKING:
    from tfpipe.sequences.loader import load
    from tfpipe.sequences.transform import bucket

__all__ = ["Spans", "bucket", "load", "mask"]

__getattr__ = lazy_names(__name__, bucket="transform", load="loader")
