"""Convert a dataset's files to TFDS data, and build its cache."""

from absl import flags

import tfpipe.flags
from tfpipe.cli.quiet import import_tensorflow

SKIPPED_IN_FLAGFILES = {*tfpipe.flags.ALL_FLAGS, "learning_rate", "seconds"} - {*tfpipe.flags.SOURCE_FLAGS}


def define(flag_values: flags.FlagValues) -> None:
    tfpipe.flags.define(flag_values, only=tfpipe.flags.SOURCE_FLAGS)
    flags.DEFINE_bool("overwrite", False, "Prepare again; the old data stays until the new is whole.", flag_values)


def run(flag_values: flags.FlagValues) -> None:
    source = tfpipe.flags.source(flag_values)
    import_tensorflow()
    info = tfpipe.events.prepare(**source, overwrite=flag_values.overwrite)
    counts = ", ".join(f"{split.num_examples:,} {name}" for name, split in info.splits.items())
    print(f"{info.name}: {counts} examples, {info.dataset_size} in {info.data_dir}")
