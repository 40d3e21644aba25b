"""One ready recipe a dataset, for `--flagfile`."""
