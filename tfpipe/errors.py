"""What tfpipe raises and warns about data. Bad options raise plain `ValueError` or `TypeError`."""

from collections.abc import Sequence


class DataError(ValueError):
    """A file, archive or download cannot be used. The message starts with its path or URL."""


class DataWarning(UserWarning):
    """The data loads, but may not be what the user takes it for."""


def some(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    """Returns the first few items for a message, and the number of the rest."""
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return separator.join([*map(str, items[:most]), *rest])
