"""Summarise a file, a folder or a dataset: its sensor, splits, classes, subjects, durations and event counts.

Name it first, as in `tfpipe info wave.aedat4`, `tfpipe info ~/recordings` or `tfpipe info n_mnist`, or set --dataset.
A folder or a dataset is prepared first, as for training.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

import tfpipe.flags
from tfpipe import _files
from tfpipe.cli import inputs
from tfpipe.cli.quiet import import_tensorflow
from tfpipe.flags import definitions, values
from tfpipe.flags.definitions import FOLDER_FLAGS, MOTION_SOURCE_FLAGS, READING_FLAGS, SOURCE_FLAGS, TOPICS
from tfpipe.flags.values import Values

if TYPE_CHECKING:
    from tfpipe.cli.summaries.summary import Summary

_SPLITTING = [*TOPICS["splits"], "split_lists"]
_OF_FOLDERS = [name for name in FOLDER_FLAGS if name != "target_names"]
_OF_WINDOWS = ["recipe", "step_duration", "step_stride", *definitions.TIMED_LABEL_FLAGS]
_FLAGS = list(dict.fromkeys([*SOURCE_FLAGS, *READING_FLAGS, *_OF_FOLDERS, *_SPLITTING, *MOTION_SOURCE_FLAGS]))
_FLAGS += [*_OF_WINDOWS, *definitions.COCO_FLAGS]
SKIPPED_IN_FLAGFILES = {*tfpipe.flags.ALL_FLAGS, *definitions.TRAINING_NAMES, "seconds"} - {*_FLAGS}
POSITIONAL = "input"


def define(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "input", None, "A file that `tfpipe show` takes, a folder of recordings, or a dataset's name.", flag_values
    )
    flags.DEFINE_string("output", None, "Also draw the summary into this .png file.", flag_values)
    tfpipe.flags.define(flag_values, only=_FLAGS)


def run(flag_values: flags.FlagValues) -> None:
    value = values.read(flag_values)
    output = flag_values.output and _files.expand_home(flag_values.output, "--output")
    if output and output.suffix.lower() != ".png":
        raise ValueError(f"--output={output} must end in .png.")
    file = _place_input(flag_values.input, value)
    family = inputs.family_of(file) if file else values.family(value)
    if family != "windows":
        values.refuse_given(value, _OF_WINDOWS, "is for long recordings, such as --dataset=recordings")
    if family not in ("events", "windows"):
        shared = definitions.SHARED_WITH_MOTION if family == "motion" else ()
        values.refuse_given(
            value, [name for name in (*READING_FLAGS, *_OF_FOLDERS) if name not in shared], "is for events"
        )
    if family != "motion":
        values.refuse_given(value, MOTION_SOURCE_FLAGS, "is for motion")
    if family != "pose":
        values.refuse_given(value, definitions.COCO_FLAGS, "is for poses")
    summary = _of_file(file, family, value) if file else _of_dataset(family, value)
    print(summary.text())
    if output:
        from tfpipe.cli.summaries import charts

        print(f"\n{charts.draw(summary).save(output)}: the plot")


def _place_input(text: str | None, value: Values) -> Path | None:
    """Returns the file that was named. A folder or a dataset's name goes into `value`."""
    from tfpipe.formats.containers import archives

    if not text:
        if not value["dataset"]:
            raise ValueError("Name a file, a folder of recordings or a dataset, as in `tfpipe info n_mnist`.")
        return None
    path = _files.expand_home(text, "--input")
    if not path.exists():
        if path.name != text or path.suffix or value["dataset"]:
            raise FileNotFoundError(f"{path}: there is no such file or folder.")
        value["dataset"] = text
    elif path.is_dir() or path.name.lower().endswith(archives.SUFFIXES):
        values.refuse_given(value, ["manual_dir"], f"names a second folder beside {path}: leave one out")
        value.update(dataset=value["dataset"] or _kind_of(path), manual_dir=str(path))
    else:
        return path
    return None


def _kind_of(folder: Path) -> str:
    if (folder / "new_joint_vecs").is_dir():
        return "humanml3d"
    return "bvh" if folder.is_dir() and any(folder.glob("*.bvh")) else "folder"


def _of_file(file: Path, family: str, value: Values) -> "Summary":
    from tfpipe.cli.summaries import files

    whole = ["dataset", "manual_dir", *_OF_FOLDERS, *_SPLITTING]
    values.refuse_given(value, whole, "is for a dataset, and a single file was named")
    if family == "events":
        return files.of_recording(file, values.read_options(value))
    return files.of_clip(file, value) if family == "motion" else files.of_people(file, value)


def _of_dataset(family: str, value: Values) -> "Summary":
    if family == "windows":
        from tfpipe.cli.summaries import long_recordings

        return long_recordings.of_windows(value)
    if family == "events" or value["dataset"] == "amass":
        values.source(value)
        import_tensorflow()
    from tfpipe.cli.summaries import datasets

    return {"events": datasets.of_events, "motion": datasets.of_clips, "pose": datasets.of_people}[family](value)
