"""Summaries of whole datasets, from what is known of their examples without building any."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

import tfpipe
from tfpipe.cli.summaries.summary import Columns, Summary, plural
from tfpipe.core.splits import ALIASES
from tfpipe.errors import some
from tfpipe.flags import definitions, values
from tfpipe.flags.values import Values

if TYPE_CHECKING:
    from tfpipe.pose import Examples

DURATION, EVENTS = "duration (s)", "events"
_SPLITS = ("train", "validation", "test")


def of_events(value: Values) -> Summary:
    from tfpipe.events.data import prepared
    from tfpipe.flags import for_events

    info = tfpipe.events.prepare(**values.source(value))
    names = _in_order(prepared.split_names(**values.source(value)))
    if value["split_lists"]:
        listed = [ALIASES.get(name := entry.partition(":")[0].lower(), name) for entry in value["split_lists"]]
        names = _in_order({"train", *names, *listed})
    elif values.changed(value, ["holdout", *definitions.SUBJECT_FLAGS]):
        names = [name for name in _SPLITS if name != "validation" or for_events.has_validation(value)]
    # No batch is built, so the smallest will do.
    value.update(batch_size=1, frames_number=1, backend="numba")
    splits, classes = {}, None
    for name in names:
        value["train_on"] = name
        try:
            loader = for_events.loader(value, "train", as_supervised=False)
        except ValueError as error:
            # The lists may have taken all of one of the dataset's own splits.
            if value["split_lists"] and name not in listed and str(error).startswith(f"split={name!r}"):
                continue
            raise
        table, classes = dict(loader.examples), loader.class_names
        measures = {DURATION: table.pop("duration_us") / 1e6, EVENTS: table.pop("event_count")}
        splits[name] = measures | {key: column for key, column in table.items() if key not in ("id", "length")}
    height, width = info.metadata["height"], info.metadata["width"]
    sensor = f"{width:,} audio channels" if info.metadata.get("audio") else f"height {height}, width {width}"
    summary = of_recordings(value, splits, sensor)
    summary.add_examples(splits, [EVENTS], classes)
    return summary


def of_recordings(value: Values, splits: Mapping[str, Columns], sensor: str) -> Summary:
    """Returns a summary that has only its title and the sensor."""
    counts, seconds = (np.concatenate([each[key] for each in splits.values()]) for key in (EVENTS, DURATION))
    title = f"{_name(value)}: {plural(len(counts), 'recording')}, {counts.sum():,} events, {seconds.sum():,.1f} s"
    return Summary(title, {"sensor": sensor})


def of_clips(value: Values) -> Summary:
    from tfpipe.flags import for_motion

    values.refuse(value, ["keep_classes", *definitions.SUBJECT_FLAGS], "is not for motion")
    clips = for_motion.stored_clips(value)
    catalogue, first = clips.catalogue, clips[0]
    if values.changed(value, [*definitions.HOLDOUT_FLAGS, "split_lists"]) and (
        holdout := for_motion.holdout(value, clips)
    ):
        parts = {name: (each.clips, each.lengths) for name, each in holdout.divide(catalogue).items()}
    else:
        rows = {name: np.flatnonzero(catalogue.splits == name) for name in np.unique(catalogue.splits).tolist()}
        parts = {
            name or ("other" if len(rows) > 1 else "all"): (at, catalogue.lengths[at]) for name, at in rows.items()
        }
    # As in the loader's `examples`, a clip's subject is its folder.
    folders = {"subset": catalogue.groups, "subject": np.array([id.rpartition("/")[0] for id in catalogue.ids])}
    if (folders["subject"] == folders["subset"]).all():
        del folders["subject"]
    splits = {
        name: {DURATION: lengths / first.fps, "frames": lengths}
        | {key: column[at] for key, column in folders.items() if (column != "").any()}
        for name, (at, lengths) in ((name, parts[name]) for name in _in_order(parts))
        if len(at)
    }
    frames = int(catalogue.lengths.sum())
    title = f"{_name(value)}: {plural(len(clips), 'clip')}, {frames:,} frames, {frames / first.fps:,.1f} s"
    summary = Summary(title, skeleton_facts(first))
    summary.add_examples(splits, ["frames"])
    return summary


def skeleton_facts(clip: "tfpipe.motion.Clip") -> dict[str, str]:
    joints = f"{len(clip.joint_names)} ({some(clip.joint_names)})"
    return {"joints": joints, "rate": f"{clip.fps:g} Hz", "up": clip.up}


def of_people(value: Values) -> Summary:
    from tfpipe.flags import pose_sources
    from tfpipe.pose.data.datasets import NoExamples

    values.refuse(
        value, definitions.TOPICS["splits"], "is not for the summary of a pose dataset, which has its own splits"
    )
    name, *others = values.datasets(value["dataset"], "dataset")
    if others:
        raise ValueError(f"--dataset={value['dataset']} names several datasets: summarise one at a time.")
    splits = {}
    for split in ("train", "valid", "test"):
        with contextlib.suppress(NoExamples):
            splits[split] = pose_sources.read(value, name, value["manual_dir"], split)
    return of_examples(name, splits or {"all": pose_sources.read(value, name, value["manual_dir"], "all")})


def of_examples(name: str, splits: Mapping[str, "Examples"]) -> Summary:
    first, count = next(iter(splits.values())), sum(map(len, splits.values()))
    images = sum(len(np.unique(each.image_paths)) for each in splits.values())
    joints = f"{len(first.joints)} in {'3D' if first.is_3d else '2D'} ({some(first.joint_names)})"
    summary = Summary(f"{name}: {plural(count, 'example')} in {plural(images, 'image')}", {"joints": joints})
    if not count:
        return summary
    tables = {split: _people_columns(each) for split, each in splits.items()}
    shared = [key for key in next(iter(tables.values())) if all(key in table for table in tables.values())]
    summary.add_examples(
        {split: {key: table[key] for key in shared} for split, table in tables.items()}, ["known joints"]
    )
    return summary


def _people_columns(people: "Examples") -> dict[str, np.ndarray]:
    coords = people.coords3d if people.is_3d else people.coords2d
    columns = {"box's longer side": people.boxes[:, 2:].max(axis=1), "known joints": np.isfinite(coords[..., 0]).sum(1)}
    names = {"subject": people.subjects, "activity_name": people.activity_names, "scene_name": people.scene_names}
    return columns | {name: column for name, column in names.items() if column is not None}


def _in_order(splits: Iterable[str]) -> list[str]:
    return sorted(splits, key=lambda name: (*_SPLITS, name).index(name))


def _name(value: Values) -> str:
    return (
        value["manual_dir"] if value["dataset"] in ("folder", "recordings", "bvh", "amass_lmdb") else value["dataset"]
    )
