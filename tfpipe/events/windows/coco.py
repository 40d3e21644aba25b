"""True and predicted boxes as the two files that pycocotools scores."""

import json
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfpipe import _files, _options
from tfpipe.core.fields import to_numpy
from tfpipe.errors import DataWarning
from tfpipe.events.windows.loader import WindowLoader
from tfpipe.formats import coco_results

# Prophesee's, as RVT applies them: skip_us, min_diagonal, min_side and empty_images.
_FILTERS = {"gen1": (500_000, 30, 10, False), "1mpx": (500_000, 60, 20, False)}
# A box of exactly the least size may come out a little smaller from float32 edges. In the sensor's pixels.
_ROUNDING = 1e-3

# A recording's name and a window's end. A sample goes by its last window.
_Key = tuple[bytes, int]


class _Image(NamedTuple):
    """Each row is left, top, width, height and class. A prediction's also has its score."""

    truth: np.ndarray
    predictions: np.ndarray
    malformed: int


class CocoResults:
    """Collects a detector's boxes over one epoch of a `WindowLoader`, and writes them for pycocotools.

    Each labelled window is one image. In random order that is only a sample's last step, as the others are the last
    steps of other samples. True and predicted boxes pass the same filters. For `"gen1"` and `"1mpx"` those are by
    default Prophesee's, as RVT applies them. `Recordings` have none by default. The object pickles.

    Args:
        loader: a loader of boxes, or its dataset: in random order or an unshuffled stream, and without augmentation.
        skip_us: only windows that end after this time count. 500,000 for both datasets.
        min_diagonal, min_side: the least size of a box, in the **sensor's** pixels, so resizing the frames changes
            nothing. 30 and 10 for `"gen1"`; 60 and 20 for `"1mpx"`.
        empty_images: whether a labelled window without a true box is an image, so that false alarms in it count.
            False for both datasets, and True for `Recordings`.
    """

    def __init__(
        self,
        loader: Any,
        *,
        skip_us: int | None = None,
        min_diagonal: float | None = None,
        min_side: float | None = None,
        empty_images: bool | None = None,
    ) -> None:
        loader = _checked(getattr(loader, "loader", loader))
        skip, diagonal, side, empty = _FILTERS.get(str(loader.source), (None, 0, 0, True))
        self._skip_us = skip if skip_us is None else _options.integer("skip_us", skip_us, 0)
        self._diagonal = _options.number("min_diagonal", diagonal if min_diagonal is None else min_diagonal, 0)
        self._side = _options.number("min_side", side if min_side is None else min_side, 0)
        self._empty_images = empty if empty_images is None else empty_images
        _options.boolean("empty_images", self._empty_images)
        self._class_names, self._frame_size = loader.class_names, loader.frame_size
        self._pixel, self._is_random = loader.pixel_size[::-1], loader.windows.order == "random"
        self._expected = set(zip(loader.examples["id"].tolist(), loader.examples["end_us"].tolist(), strict=True))
        self._samples: dict[_Key, dict[_Key, _Image]] = {}

    def add(self, batch: Mapping[str, Any], boxes: Any, scores: Any, classes: Any, mask: Any = None) -> None:
        """Adds a batch's true boxes and your predictions for it. All may be NumPy, PyTorch, TensorFlow or JAX values.

        Each argument is an array that starts with `[B, steps]`, or a list for each row with an entry for each step.
        The entries of windows that do not count are never read. A window that was added before is an error.

        Args:
            batch: as the loader gave it, without `as_supervised`.
            boxes: `[N, 4]` for each window: left, top, right and bottom in the frames' pixels.
            scores: `[N]`, higher for surer boxes.
            classes: `[N]`, from 0.
            mask: `[N]`, false on padding.
        """
        names = "id", "end_us", "labelled", "steps_mask", "boxes", "classes", "boxes_mask"
        if not isinstance(batch, Mapping) or not all(name in batch for name in names):
            raise ValueError(f"batch must be the loader's dict, with {', '.join(names)}: leave as_supervised out.")
        true = {name: to_numpy(batch[name]) for name in names}
        given = {"boxes": boxes, "scores": scores, "classes": classes} | ({} if mask is None else {"mask": mask})
        given = {name: _by_window(name, value, true["end_us"].shape) for name, value in given.items()}
        samples: dict[_Key, dict[_Key, _Image]] = {}
        for row in np.flatnonzero(true["steps_mask"].any(axis=1)).tolist():
            recording, ends = bytes(true["id"][row]), true["end_us"][row].tolist()
            steps, images = np.flatnonzero(true["steps_mask"][row]).tolist(), {}
            for step in steps[-1:] if self._is_random else steps:
                if true["labelled"][row, step]:
                    truth = np.column_stack([true["boxes"][row, step], true["classes"][row, step]])
                    predicted = {name: to_numpy(value[row][step]) for name, value in given.items()}
                    images[recording, ends[step]] = self._image(truth[true["boxes_mask"][row, step]], predicted)
            self._check_new((recording, ends[steps[-1]]), samples)
            samples[recording, ends[steps[-1]]] = images
        self._samples |= samples

    def update(self, other: "CocoResults") -> None:
        """Adds the windows that another shard has collected."""
        if not isinstance(other, CocoResults) or vars(other) | {"_samples": 0} != vars(self) | {"_samples": 0}:
            raise ValueError("Only CocoResults with the same filters, for shards of the same loader, can be joined.")
        for key in other._samples:
            self._check_new(key, {})
        self._samples |= other._samples

    def save(self, folder: _files.FilePath, *, partial: bool = False) -> tuple[str, str]:
        """Writes `truth.json` and `predictions.json`, and returns their paths, for `COCO` and its `loadRes`.

        Boxes are in the frames' pixels, and a category is its class plus 1. Each image also has its `recording` and
        `end_us`. Without any prediction, which `loadRes` cannot read, the file gets one box of no size.

        Args:
            folder: a new or empty folder. It gets both files, or neither.
            partial: allow fewer samples than the loader has on all its shards together.
        """
        if len(self._samples) < len(self._expected) and not partial:
            raise ValueError(
                f"Only {len(self._samples):,} of the loader's {len(self._expected):,} samples were added. Add every "
                'batch of an epoch without remainder="drop", and join all shards with update. To score just these, '
                "pass partial=True."
            )
        labelled = {key: image for sample in self._samples.values() for key, image in sample.items()}
        images = {
            (name, end_us): image
            for (name, end_us), image in sorted(labelled.items())
            if (self._skip_us is None or end_us > self._skip_us) and (self._empty_images or len(image.truth))
        }
        if not any(len(image.truth) for image in images.values()):
            raise ValueError(
                f"There is nothing to score: none of the {len(labelled):,} labelled windows has a true box that "
                f"passes skip_us={self._skip_us}, min_diagonal={self._diagonal:g} and min_side={self._side:g}."
            )
        if malformed := sum(image.malformed for image in labelled.values()):
            message = (
                f"{malformed:,} predicted boxes are left out: they hold NaN or infinity, or end before they begin. "
                "A box must be left, top, right and bottom, and not a corner and a size."
            )
            warnings.warn(message, DataWarning, stacklevel=2)
        path = _files.expand_home(folder, "folder")
        with _files.replacing_folder(path) as new:
            self._write(images, new / "truth.json", new / "predictions.json")
        return str(path / "truth.json"), str(path / "predictions.json")

    def _image(self, truth: np.ndarray, window: dict[str, np.ndarray]) -> _Image:
        """Takes `[K, 5]` of the true edges and classes, and one window's part of each of `add`'s arguments."""
        count = window["scores"].size
        for name, values in window.items():
            if values.shape != ((count, 4) if name == "boxes" else (count,)) and (count or values.size):
                shapes = ", ".join(f"{name} {each.shape}" for name, each in window.items())
                raise ValueError(f"A window has {shapes}: boxes must be [N, 4] for each window, and the others [N].")
        found = np.column_stack([window["boxes"].reshape(-1, 4), window["classes"].ravel(), window["scores"].ravel()])
        found = found[window["mask"].ravel().astype(bool)] if "mask" in window else found
        if len(unknown := np.setdiff1d(found[:, 4], np.arange(len(self._class_names)))):
            raise ValueError(
                f"classes holds {unknown[0]:g}, and the loader's go from 0 to {len(self._class_names) - 1}. Pass "
                "boxes, scores and classes in this order, and mark any padding in mask. If this split lacks a class, "
                "give Recordings their class_names."
            )
        valid = np.isfinite(found).all(axis=1) & (found[:, 2:4] >= found[:, :2]).all(axis=1)
        return _Image(self._filtered(truth), self._filtered(found[valid]), len(found) - int(valid.sum()))

    def _filtered(self, rows: np.ndarray) -> np.ndarray:
        """Turns the far edges into sizes, and keeps the boxes that are large enough."""
        rows = rows.astype(np.float32)
        rows[:, 2:4] -= rows[:, :2]
        width, height = (rows[:, 2:4] * self._pixel + _ROUNDING).T
        return rows[(np.minimum(width, height) >= self._side) & (np.hypot(width, height) >= self._diagonal)]

    def _check_new(self, key: _Key, also: Container[_Key]) -> None:
        sample = f"The sample of {key[0].decode()} that ends at {key[1]:,}"
        if key not in self._expected:
            raise ValueError(f"{sample} is not one of this loader's. Make CocoResults from the loader of the batches.")
        if key in self._samples or key in also:
            raise ValueError(
                f"{sample} was added before, and would count twice. Make new CocoResults for each epoch, add each "
                "batch and each shard once, and leave weighted out."
            )

    def _write(self, images: dict[_Key, _Image], truth_path: Path, predictions_path: Path) -> None:
        height, width = self._frame_size
        truth = {
            "info": {},
            "categories": [{"id": label + 1, "name": name} for label, name in enumerate(self._class_names)],
            "images": [
                {"id": number, "height": height, "width": width, "recording": name.decode(), "end_us": end_us}
                for number, (name, end_us) in enumerate(images, 1)
            ],
            # pycocotools takes an id of 0 for no match.
            "annotations": [
                entry | {"id": number, "area": entry["bbox"][2] * entry["bbox"][3], "iscrowd": 0}
                for number, entry in enumerate(_entries(image.truth for image in images.values()), 1)
            ],
        }
        truth_path.write_text(json.dumps(truth))
        predictions = [image.predictions for image in images.values()]
        coco_results.write(
            predictions_path, _entries(predictions if any(map(len, predictions)) else [np.zeros((1, 6))])
        )


def _checked(loader: Any) -> WindowLoader:
    if not isinstance(loader, WindowLoader) or "boxes" not in loader.fields:
        raise ValueError(f"CocoResults takes an events.WindowLoader whose labels are boxes, not {loader!r:.200}.")
    if loader.augment.changes_events:
        raise ValueError("This loader augments, which changes the events and the true boxes: leave augment out.")
    if loader.windows.order == "mixed" or (loader.windows.order == "stream" and loader.schedule.shuffle):
        raise ValueError(
            "Mixed batches and shuffled streams are for training: they clear the state within recordings. To score, "
            'use order="stream" without shuffle, or order="random".'
        )
    return loader


def _entries(images: Iterable[np.ndarray]) -> Iterator[dict[str, Any]]:
    for number, rows in enumerate(images, 1):
        for row in rows.tolist():
            score = {"score": row[5]} if len(row) > 5 else {}
            yield {"image_id": number, "category_id": int(row[4]) + 1, "bbox": row[:4], **score}


def _by_window(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    """Returns what `[row][step]` can index. An array leaves its device once."""
    value = to_numpy(value) if hasattr(value, "shape") else value
    lengths = [len(row) if hasattr(row, "__len__") else 0 for row in value] if np.iterable(value) else []
    if lengths != [shape[1]] * shape[0]:
        raise ValueError(
            f"{name} needs an entry for each of the batch's {shape[0]} rows and {shape[1]} steps: pass an array that "
            f"starts with [{shape[0]}, {shape[1]}], or {shape[0]} lists of {shape[1]} entries."
        )
    return value
