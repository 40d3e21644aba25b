"""Sizes past which input is refused before memory is allocated for it, and the error that says why."""

MAX_RECORDING_BYTES = 8 << 30
MAX_HEADER_BYTES = 16 << 20
MAX_TEXT_BYTES = 16 << 20


class Malformed(ValueError):
    """Why some bytes cannot be decoded. Whoever knows their path turns it into a `DataError`."""


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise Malformed(f"{what} has {size:,} bytes, and the limit is {limit:,}. Split it into smaller files")
