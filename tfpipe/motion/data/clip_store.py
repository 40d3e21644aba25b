"""A source's clips in the store, from which every feature is computed without reading the files again."""

import dataclasses
import functools
import hashlib
import json
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from tfpipe import _options
from tfpipe._files import FilePath
from tfpipe.core.cache import store_file
from tfpipe.core.cache.store import open_store
from tfpipe.core.cache.store_file import Store
from tfpipe.core.fingerprint import typical_size
from tfpipe.errors import DataError, some
from tfpipe.motion.clip import ARRAYS, Clip
from tfpipe.motion.data.sources import Entry, as_source
from tfpipe.motion.splits import Catalogue

# Raise it when clips or built-in features come to hold other values, so that their caches are rebuilt.
_VERSION = 2
_SAMPLED_CLIPS, _SAMPLED_FRAMES = 32, 64
_DESCRIPTION = [field.name for field in dataclasses.fields(Clip) if field.name not in ARRAYS]


class Clips(Sequence[Clip]):
    """Clips in the source order, by number or id. Their arrays are read-only float32 views of the cache.

    Attributes:
        key: JSON for the source, or None if its store has no name.
        digest: a hash of all that the clips hold.
    """

    def __init__(self, store: Store, key: Any, cache_dir: FilePath | None, source: Any) -> None:
        self._store, self.key, self.cache_dir, self._source = store, key, cache_dir, source
        self._places = np.argsort(store.scalars["index"])
        scalars = {name: column[self._places] for name, column in store.scalars.items()}
        self.encoded_ids = scalars["id"].astype(object)
        ids = [id.decode() for id in self.encoded_ids]
        self.catalogue = Catalogue(ids, scalars["frames"], scalars["group"], scalars["split"])
        self.digest = hashlib.sha256(scalars["checksum"].tobytes() + bytes([_VERSION])).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        # Its arrays would each pickle as a copy of the whole cache.
        return functools.partial(clips, cache_dir=self.cache_dir), (self._source,)

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        """Of clips with one id, the first is found."""
        return {id: number for number, id in reversed(list(enumerate(self.catalogue.ids)))}

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, which: int | str) -> Clip: ...
    @overload
    def __getitem__(self, which: slice) -> list[Clip]: ...
    def __getitem__(self, which: int | str | slice) -> Clip | list[Clip]:
        if isinstance(which, slice):
            return [self[number] for number in range(len(self))[which]]
        if isinstance(which, str):
            if which not in self._numbers:
                raise ValueError(f"No clip has the id {which!r}. Ids look like {some(self.catalogue.ids, 3)}.")
            which = self._numbers[which]
        place = self._places[which]
        store_file.check(self._store.arrays["about"].values)
        about = json.loads(self._store.arrays["about"].get(place).tobytes())
        shapes = about.pop("shapes")
        arrays = {name: self._store.arrays[name].get(place).reshape(shape) for name, shape in shapes.items()}
        return Clip(**{"positions": None} | about | arrays)

    def typical_sizes(self, numbers: np.ndarray) -> dict[str, float]:
        """Returns a number for each kind of array, from a few of these clips. `digest` differs among processors."""
        some_clips = [self[number] for number in numbers[:: -(-len(numbers) // _SAMPLED_CLIPS)]]
        arrays = {name: [array for clip in some_clips if (array := getattr(clip, name)) is not None] for name in ARRAYS}
        # Saved positions of the first release were made when such a clip had no trans.
        arrays["trans"] = [clip.trans for clip in some_clips if clip.trans is not None and not clip.trans_turn]
        return {
            name: sum((typical_size(array[:: len(array) // _SAMPLED_FRAMES + 1]) for array in each), 0.0)
            for name, each in arrays.items()
        }

    def positions(self, numbers: np.ndarray, frames: np.ndarray, joints: int) -> np.ndarray:
        """Returns float32 `[B, joints, 3]`: one frame of each of these clips. `joints` is the number that they have."""
        values, offsets = self.stored_positions(numbers, frames, joints)
        return values[offsets[:, None] + np.arange(3 * joints)].reshape(-1, joints, 3)

    def stored_positions(self, numbers: np.ndarray, frames: np.ndarray, joints: int) -> tuple[np.ndarray, np.ndarray]:
        """Like `positions`, but returns the values of all clips, and where each of these frames begins in them."""
        values, starts, lengths, _ = self._store.arrays["positions"]
        places = self._places[numbers]
        store_file.check(values)
        for number in numbers[lengths[places] == 0]:
            self[number].need("positions")
        return values, starts[places] + frames * 3 * joints


def clips(source: Any, *, cache_dir: FilePath | None = None, rebuild: bool = False) -> Clips:
    """Returns a source's clips, as a sequence that also takes ids. The arguments are those of `load`."""
    if isinstance(source, Clips):
        return source
    _options.boolean("rebuild", rebuild)
    contents = as_source(source).open()
    if contents.size == 0:
        raise ValueError(f"source={source!r:.200} has no clips.")
    store = open_store(
        cache_dir,
        "motion_clips",
        key=contents.key,
        source=[_VERSION, contents.state],
        examples=lambda: map(_example, _alike(contents.entries())),
        count=contents.size,
        rebuild=rebuild,
    )
    return Clips(store, contents.key, cache_dir, source)


def _alike(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Makes sure that a column means the same joint, and a frame the same time, in every clip."""
    first = None
    for entry in entries:
        clip = entry.clip
        first = clip if first is None else first
        if clip.joint_names != first.joint_names:
            if odd := sorted(set(clip.joint_names) ^ set(first.joint_names)):
                raise DataError(
                    f"{clip.id}: its skeleton is not that of {first.id}; only one of them has {some(odd)}. "
                    "Choose joints that all have with joints=, or choose files with include= and exclude=."
                )
            clip = clip.with_joints(first.joint_names)
        if not math.isclose(clip.fps, first.fps, rel_tol=1e-4):
            raise DataError(
                f"{clip.id}: it has {clip.fps:g} frames a second and {first.id} has {first.fps:g}, so their windows "
                "would last different times. Resample all with fps=, or correct a wrong rate with source_fps=."
            )
        if clip.up != first.up:
            raise DataError(f"{clip.id}: it has {clip.up} up and {first.id} has {first.up}. Use Clip.with_up.")
        yield entry._replace(clip=clip)


def _example(entry: Entry) -> dict[str, Any]:
    clip = entry.clip
    present = {name: array for name in ARRAYS if (array := getattr(clip, name)) is not None}
    about = {name: getattr(clip, name) for name in _DESCRIPTION} | {"shapes": {n: a.shape for n, a in present.items()}}
    arrays = {
        name: np.ascontiguousarray(present.get(name, ()), np.bool_ if name == "occluded" else np.float32).ravel()
        for name in ARRAYS
    }
    arrays["about"] = np.frombuffer(json.dumps(about).encode(), np.uint8)
    checksum = 0
    for array in arrays.values():
        checksum = zlib.crc32(array.data, checksum)
    labels = {"id": clip.id.encode(errors="backslashreplace"), "group": entry.group, "split": entry.split}
    return arrays | labels | {"index": entry.place, "frames": len(clip), "checksum": checksum}
