"""Convert a dataset's files to TFDS data, and build its cache. Long recordings only get a time index."""

import sys
from typing import Any

from absl import flags

import tfpipe.flags
from tfpipe.cli.quiet import import_tensorflow
from tfpipe.errors import some
from tfpipe.flags import values
from tfpipe.flags.definitions import (
    COCO_FLAGS,
    MOTION_SOURCE_FLAGS,
    READING_FLAGS,
    SOURCE_FLAGS,
    TIMED_LABEL_FLAGS,
    TRAINING_NAMES,
)

_OF_FOLDERS = [*READING_FLAGS, "file_suffixes", "targets_table", *TIMED_LABEL_FLAGS]
_FLAGS = [*SOURCE_FLAGS, *_OF_FOLDERS, *MOTION_SOURCE_FLAGS, *COCO_FLAGS]
SKIPPED_IN_FLAGFILES = {*tfpipe.flags.ALL_FLAGS, *TRAINING_NAMES, "seconds"} - {*_FLAGS}


def define(flag_values: flags.FlagValues) -> None:
    tfpipe.flags.define(flag_values, only=_FLAGS)
    flags.DEFINE_bool("overwrite", False, "Prepare again; the old data stays until the new is whole.", flag_values)
    flags.DEFINE_string(
        "beam_pipeline_options",
        None,
        "Convert with Apache Beam, as in direct_num_workers=4,direct_running_mode=multi_processing.",
        flag_values,
    )


def run(flag_values: flags.FlagValues) -> None:
    source = tfpipe.flags.source(flag_values)
    family, beam_options = tfpipe.flags.family(flag_values), flag_values.beam_pipeline_options
    if beam_options is not None and not (family == "events" or (family == "motion" and flag_values.dataset == "amass")):
        raise ValueError(
            f"--beam_pipeline_options is for event datasets and amass: {flag_values.dataset} is not converted to "
            "TFDS data. Leave it out."
        )
    if family != "pose":
        values.refuse_given(values.read(flag_values), COCO_FLAGS, "is for poses")
    if family == "windows":
        _prepare_windows(flag_values)
        return
    import_tensorflow()
    if family == "motion":
        _prepare_motion(flag_values)
        return
    if family == "pose":
        _prepare_poses(flag_values)
        return
    values.refuse(values.read(flag_values), MOTION_SOURCE_FLAGS, "is for motion datasets")
    info = tfpipe.events.prepare(**source, overwrite=flag_values.overwrite, beam_options=beam_options)
    _describe(info)
    # Apart from the summary, which scripts read.
    if "label" in info.features:
        print(f"classes: {some(info.features['label'].names, 12)}", file=sys.stderr)


def _prepare_windows(flag_values: flags.FlagValues) -> None:
    from tfpipe.cli.summaries.summary import plural
    from tfpipe.flags import for_windows

    value = values.read(flag_values)
    values.refuse(value, MOTION_SOURCE_FLAGS, "is for motion datasets")
    if flag_values.overwrite:
        raise ValueError(
            "--overwrite is not for long recordings: one that has changed is indexed again without it, and "
            "`tfpipe cache long_recording --clear` deletes all indices."
        )
    # All stay open, so that the cache's size limit does not evict one split for the next.
    stored = {name: for_windows.indexed(value, split) for name, split in for_windows.splits(value)}
    for name, recordings in stored.items():
        events = sum(each.count for each in recordings)
        print(f"indexed: {plural(len(recordings), 'recording')} in {name}, with {events:,} events")


def _prepare_motion(flag_values: flags.FlagValues) -> None:
    source = tfpipe.flags.motion_source(flag_values)
    if isinstance(source, tfpipe.motion.Amass):
        _describe(source.prepare(flag_values.overwrite, beam_options=flag_values.beam_pipeline_options).info)
    rebuild = flag_values.overwrite or flag_values.rebuild_cache
    clips = tfpipe.motion.clips(source, cache_dir=flag_values.cache_dir, rebuild=rebuild)
    frames, first = clips.catalogue.lengths.sum(), clips[0]
    print(f"cached: {len(clips):,} clips, {frames:,} frames of {len(first.joint_names)} joints at {first.fps:g} Hz")


def _prepare_poses(flag_values: flags.FlagValues) -> None:
    """Images stay where they are, so there are only annotations to check and cache."""
    from tfpipe.flags import pose_sources

    value = values.read(flag_values)
    for name in values.datasets(flag_values.dataset, "dataset"):
        examples = pose_sources.read(value, name, flag_values.manual_dir, "all").with_images("drop")
        print(f"{name}: {len(examples):,} examples of {len(examples.joints)} joints, with their images")


def _describe(info: Any) -> None:
    counts = ", ".join(f"{split.num_examples:,} {name}" for name, split in info.splits.items())
    print(f"{info.name}: {counts} examples, {info.dataset_size} in {info.data_dir}")
