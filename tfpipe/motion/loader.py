"""Schedule, store and kernel joined into one loader of windows."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfpipe import _options
from tfpipe._files import FilePath
from tfpipe.core import loader, supervised
from tfpipe.core.describing import describe
from tfpipe.core.fingerprint import Description
from tfpipe.core.pipeline import Pipeline
from tfpipe.core.schedule.options import Schedule, check_schedule
from tfpipe.errors import DataWarning, some
from tfpipe.motion import batches, feature_store, splits
from tfpipe.motion.annotations import Annotations
from tfpipe.motion.augment import Augment
from tfpipe.motion.data import clip_store
from tfpipe.motion.data.clip_store import Clips
from tfpipe.motion.data.humanml3d import HumanML3D, twins_of
from tfpipe.motion.feature_store import FeatureStore
from tfpipe.motion.features.basic import Positions
from tfpipe.motion.features.composition import Feature, as_feature
from tfpipe.motion.features.modifiers import Normalized, Statistics
from tfpipe.motion.features.stored import Stored
from tfpipe.motion.occlusion import RandomOcclusion
from tfpipe.motion.segments import Segments
from tfpipe.motion.window_index import Naming, lay_out
from tfpipe.motion.windows import Cut, WholeClips, Window


class Loader(loader.Loader):
    """Batches of windows. Features are computed once and cached; windows are gathered from them by index.

    Its `examples` have a row for each window: the clip's `id`, its number `clip`, its `subset` (the top folder) and its
    `subject` (the folder that it lies in), and the window's `start` and `length`, and the columns of any `segments`.

    Args:
        source: `Amass`, `Bvh`, `HumanML3D`, `Unoc` or `Lmdb`; the path of BVH files or LMDB; or a list of `Clip`.
        window: `Window`, `Frames` or `WholeClips`.
        schedule: batch size, buckets, order, length, shard and resume.
        inputs: a feature, or a function of a clip that returns a row for each frame. A list of them is joined side by
            side, and a dict gives a field for each name. By default the world positions of all joints, or
            HumanML3D's normalised features. A function with a parameter `rng` gets a NumPy generator,
            seeded for each epoch and example.
        targets: like `inputs`, but read at the window's `target` frames. With `target="next"` the default is the
            inputs' features; otherwise there are none by default. It may instead name columns of `segments`, for
            `as_supervised`, which takes `"label"` by default.
        split: `"train"`, `"validation"`, `"test"`, a subset or top folder, several joined by `+`, or `"all"`, which
            is the default without `holdout`.
        holdout: `ByClip`, `ByName` or `LastFraction`, to make the splits instead of using the source's own.
        segments: `Segments`, a table of labelled parts of clips. Examples are then cut from those.
        occlusion: `RandomOcclusion`, for clips without flags or to add to them.
        augment: random changes to each window, before its features. Inputs and targets see the same draw.
        canonical: puts each window's `"first"` or `"last"` input frame at the origin, facing forward.
        as_supervised: yield `(inputs, targets)` for Keras, with masks as uint8 and weights third where needed.
        balance: as in `sequences.load`.
        cache_dir: the folder of the disposable cache, by default `$TFPIPE_CACHE_DIR` or `~/.cache/tfpipe`.
        cache_key: keep your functions' results under this name, as in `events.load`. Without it they
            are computed anew by every call.
        rebuild: read the source and compute the features again, even if the cache looks current.

    Yields:
        Dicts: float32 `inputs` and `targets`, shaped as the window says; the clip's `id` string `[B]`
        and its number `clip` int64 `[B]`; and `start` int64 `[B]`, the first frame, which `ends="repeat"` can make
        negative. A padded field `f` comes with `f_length` and `f_mask`. Segments add their number `segment` int64
        `[B]` and their columns. HumanML3D adds `segment`, `caption` string `[B]`, and the padded `tokens` string
        `[B, 22]`.
    """

    def __init__(
        self,
        source: Any,
        window: Cut,
        schedule: Schedule,
        inputs: Any = None,
        targets: Any = None,
        *,
        split: str | None = None,
        holdout: splits.Holdout = None,
        segments: Segments | None = None,
        occlusion: RandomOcclusion | None = None,
        augment: Augment | None = None,
        canonical: str | None = None,
        as_supervised: bool = False,
        balance: bool = False,
        cache_dir: FilePath | None = None,
        cache_key: str | None = None,
        rebuild: bool = False,
    ) -> None:
        recipe = loader.recipe_of(Loader, locals() | {"rebuild": False})
        check_schedule(schedule)
        if not isinstance(window, Cut):
            raise TypeError(f"window={window!r} is not allowed: use motion.Window(27), Frames() or WholeClips().")
        if not isinstance(segments, Segments | None):
            raise TypeError(f"segments={segments!r:.80} is not allowed: use motion.Segments('table.csv').")
        origin = source._source if isinstance(source, Clips) else source
        humanml3d = origin if isinstance(origin, HumanML3D) else None
        if humanml3d and isinstance(window, WholeClips):
            window = humanml3d.completed(window)
        columns = _target_columns(window, targets, as_supervised, segments)
        fields = functools.partial(_fields, window, targets=None if columns else targets)
        given, wanted = fields(inputs, must_predict=as_supervised and not columns)
        feature_store.check_options([*given.values(), *wanted.values()], holdout, occlusion, cache_key)
        if holdout and split is None:
            raise ValueError(f"holdout={holdout!r} makes splits: choose one with split='train' or split='test'.")

        clips = clip_store.clips(source, cache_dir=cache_dir, rebuild=rebuild)
        notes = None
        if segments:
            notes = segments.annotations(clips.catalogue, clips[0].fps, columns)
        elif humanml3d:
            notes = humanml3d.annotations(clips, getattr(window, "max_length", None), rebuild)
        if humanml3d and inputs is None:
            given, wanted = fields(Normalized(Stored(), statistics=humanml3d.statistics_of(clips)))
        _check_names([*given, *wanted], notes, columns)
        _warn_of_wrong_answers(window, given, notes, augment)
        twins = twins_of(clips)
        holdout = splits.resolve(clips.catalogue, holdout, notes.holdout if notes else None, twins)

        spans = splits.select(clips.catalogue, "all" if split is None else split, holdout)
        if twins is not None:
            usable = notes.spans.clips[notes.spans.lengths > 0] if notes else np.arange(len(twins))
            splits.warn_of_parted_twins(clips.catalogue, holdout, twins, spans.clips, usable)
        naming = Naming(clips.catalogue.ids.__getitem__, spans.clips)
        if notes:
            spans, numbers = notes.within(spans)
            naming = naming._replace(identities=numbers, noun="segments")
            if not len(numbers):
                raise ValueError(f"No segment has a frame in split={split or 'all'!r}: choose another split.")
        index = lay_out(window, spans, schedule, naming)
        store = FeatureStore(clips, holdout, occlusion, cache_key, rebuild)
        bind = batches.binder(store, index, given, wanted, window, split, augment, canonical)
        is_random = any(map(feature_store.is_random, (given | wanted).values())) or bool(notes and notes.captions)
        is_random |= window.is_random or bool(augment and augment.is_random)

        def examples(ids: np.ndarray) -> dict[str, np.ndarray]:
            table = index.table(ids)
            subsets = np.array([group.encode() for group in clips.catalogue.groups.tolist()], object)
            subjects = np.array([id.rpartition(b"/")[0] for id in clips.encoded_ids], object)
            of_clips = {"id": clips.encoded_ids, "subset": subsets, "subject": subjects}
            table |= notes.examples(index.identities(ids)) if notes else {}
            return {name: column[table["clip"]] for name, column in of_clips.items()} | table

        def description() -> Description:
            shaping: dict[str, Any] = {"window": window, "inputs": given, "targets": wanted, "occlusion": occlusion}
            shaping |= {name: getattr(clips[0], name) for name in ("joint_names", "up", "fps")}
            shaping |= {"cache_key": cache_key, "augment": augment, "canonical": canonical}
            sizes = clips.typical_sizes(spans.clips)
            details: dict[str, Any] = {f"the typical size of the clips' {name}": size for name, size in sizes.items()}
            if any(map(feature_store.is_measured, (given | wanted).values())):
                details["holdout"] = describe(holdout)
            if notes:
                details["the digest of the labels and captions"] = notes.digest(naming.identities)
            return Description([clips.encoded_ids[spans.clips], spans.starts, spans.lengths], shaping, details)

        def statistics(field: str) -> Statistics:
            _options.choice("field", field, given | wanted)
            return store.with_canonical(canonical, window).statistics((given | wanted)[field], field)

        with_masks = {*given, *(f"{name}_mask" for name in given if index.input_shape.padded)}
        one_column = columns[0] if len(columns) == 1 else set(columns)
        supervise = functools.partial(
            supervised.choose,
            inputs=None,
            targets=one_column or (set(wanted) if isinstance(targets, Mapping) else "targets"),
            default_inputs=with_masks if len(with_masks) > 1 or isinstance(inputs, Mapping) else "inputs",
        )
        pipeline = Pipeline(
            index.plan,
            (lambda plan: notes.added_to(bind(plan), index.identities)) if notes else bind,
            examples=examples,
            description=description,
            is_random=is_random,
            constant=["id", "clip", *(notes.constant if notes else ())],
            supervise=supervise if as_supervised else None,
            balance=balance,
            class_names=notes.class_names if notes else None,
            statistics=statistics,
        )
        self._start(pipeline, recipe)

    def statistics(self, field: str = "inputs") -> Statistics:
        """Returns the mean and deviation that `Normalized` uses in a field here. Other columns have 0 and 1.

        `loader.statistics("targets").inverse(predicted)` undoes the scaling. With `canonical` they depend on the
        window, so give them to a loader with another window as `Normalized(feature, statistics=...)`.
        """
        statistics = loader.pipeline_of(self).statistics
        assert statistics is not None
        return statistics(field)


load = loader.load_function(Loader)


def _follows(window: Cut) -> bool:
    return isinstance(window, Window) and window.target == "next"


def _target_columns(window: Cut, targets: Any, as_supervised: bool, segments: Segments | None) -> list[str]:
    """Returns the segments' columns that are the targets, if features are not."""
    if targets is None:
        return ["label"] if segments and as_supervised and not _follows(window) else []
    names = list(targets) if isinstance(targets, list | tuple) else [targets]
    return names if segments and all(isinstance(name, str) for name in names) else []


def _fields(
    window: Cut, inputs: Any, targets: Any, must_predict: bool = False
) -> tuple[dict[str, Feature], dict[str, Feature]]:
    """Returns the inputs' and the targets' features, by field."""
    given = _named("inputs", Positions() if inputs is None else inputs)
    if targets is None and _follows(window) and not isinstance(inputs, Mapping):
        return given, {"targets": given["inputs"]}
    if targets is None and (must_predict or (isinstance(window, Window) and window.target != "last")):
        raise ValueError("There is nothing to predict: set targets=, or use one input and Window(..., target='next').")
    wanted = {} if targets is None else _named("targets", targets)
    _check_names([*given, *wanted])
    return given, wanted


def _check_names(features: list[str], notes: Annotations | None = None, targets: Sequence[str] = ()) -> None:
    names = [name + suffix for name in features for suffix in ("", "_length", "_mask")] + [*batches.LABELS]
    columns = notes.columns if notes else {}
    names += ["weight", *(notes.fields if notes else ())]
    # These two would hide the loader's own in `examples`.
    names += [name for name in ("segment", "length") * 2 if name in columns]
    if clash := next((name for name in names if names.count(name) > 1), None):
        where = "the segments' table" if clash in columns else "inputs or targets"
        raise ValueError(f"Two fields of a batch would be named {clash!r}: rename yours in {where}.")
    numeric = [name for name, column in columns.items() if column.dtype != object]
    if unknown := [name for name in targets if name not in numeric]:
        raise ValueError(
            f"The segments have no column {unknown[0]!r} of numbers or classes to predict; they have "
            f"{some(numeric, 10) or 'none'}. Give the classes the heading label, or set targets=."
        )


def _warn_of_wrong_answers(
    window: Cut,
    inputs: Mapping[str, Feature],
    notes: Annotations | None,
    augment: Augment | None,
) -> None:
    messages = []
    parts = [part for feature in inputs.values() for part in feature.walk()]
    ahead = [type(part).__name__ for part in parts if (reach := part.reach()) and reach[1]]
    if ahead and _follows(window):
        messages.append(
            f"{ahead[-1]} looks ahead, so a window's last inputs give away some of what target='next' is to predict. "
            "Use features that look only back, such as Positions and Velocity."
        )
    if notes and isinstance(augment, Augment) and augment.mirror and (sided := notes.naming_sides()):
        messages.append(
            f"A mirror exchanges left and right, so {len(sided):,} labels or captions will be wrong for mirrored "
            f"examples: {some([repr(text[:60]) for text in sided], 3)}. Leave mirror out, or use names without sides."
        )
    for message in messages:
        warnings.warn(message, DataWarning, stacklevel=3)


def _named(option: str, value: Any) -> dict[str, Feature]:
    if not isinstance(value, Mapping):
        return {option: as_feature(value, option)}
    if not value or not all(isinstance(name, str) for name in value):
        raise ValueError(f"{option}={value!r:.80} is not allowed: a dict needs at least one feature, under a name.")
    return {name: as_feature(feature, f"{option}[{name!r}]") for name, feature in value.items()}
