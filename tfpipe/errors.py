"""What tfpipe raises and warns about data. Bad options raise plain `ValueError` or `TypeError`."""


class DataError(ValueError):
    """A file, archive or download cannot be used. The message starts with its path or URL."""


class DataWarning(UserWarning):
    """The data loads, but may not be what the user takes it for."""
