"""Generated fixtures and independent answers. Nothing here calls tfpipe to get an expected value."""
