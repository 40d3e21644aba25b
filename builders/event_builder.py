"""What all event datasets share: their features, and the way from source files to TFDS shards."""

import abc
import contextlib
import dataclasses
import hashlib
import inspect
import tempfile
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import filelock
import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.core.dataset_builder import FileReaderBuilder

from tfpipe.builders import shards, sources
from tfpipe.errors import DataError, DataWarning
from tfpipe.formats import event_file
from tfpipe.formats.archives import Member, open_members
from tfpipe.formats.limits import MAX_RECORDING_BYTES
from tfpipe.formats.recording import Events
from tfpipe.kernels.framer import OutsideSensorError, check_sensor

_COLUMN_TYPES = {"t": np.int32, "x": np.uint8, "y": np.uint8, "p": np.uint8}
# Every byte passes through this buffer. TFDS's 8 MiB for each of 16 open files do not stay in the cache.
_READ_BUFFER_BYTES = 256 << 10

# Prepared data that this process has warned about, so that loading train and test warns once.
_warned: set[str] = set()


class Clip(NamedTuple):
    """One example: a whole file, or its microseconds [start, end)."""

    id: str
    label: int
    window: tuple[int, int] | None = None


class Recording(NamedTuple):
    """A source file, the split that it belongs to, and the examples in it."""

    file: Member
    split: str
    clips: Sequence[Clip]


@dataclasses.dataclass
class Listing:
    """Recordings in the source order, and the ways in which they differ from the official dataset."""

    recordings: list[Recording]
    differences: list[str]


class EventBuilder(FileReaderBuilder):
    """A dataset of labelled event recordings. A subclass sets the constants and defines `_list`.

    Examples hold `events` (`t` int32 microseconds from `start_us`; `x`, `y`, `p` uint8), `start_us` (the first
    event's time), `label`, `id` and `index` (the place in the source order, over all splits).
    """

    CLASS_NAMES: ClassVar[Sequence[str]]
    HEIGHT: ClassVar[int]
    WIDTH: ClassVar[int]
    HOMEPAGE: ClassVar[str]
    LICENSE: ClassVar[str]
    ARCHIVES: ClassVar[Sequence[sources.Archive]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # TFDS would look under the top package's folder, where an editable install has no builders.
        cls.pkg_dir_path = epath.Path(inspect.getfile(cls)).parent

    @abc.abstractmethod
    def _list(self, files: Mapping[sources.Archive, list[Member]]) -> Listing:
        """Says what the found archives hold, without decoding a recording."""

    def _orient(self, events: Events) -> Events:
        """Turns a recording upright, where the dataset's convention is not the file format's."""
        return events

    def _info(self) -> tfds.core.DatasetInfo:
        columns = {
            name: tfds.features.Tensor(shape=(None,), dtype=dtype, encoding=tfds.features.Encoding.BYTES)
            for name, dtype in _COLUMN_TYPES.items()
        }
        features = {
            "events": columns,
            "start_us": np.int64,
            "label": tfds.features.ClassLabel(names=self.CLASS_NAMES),
            "id": tfds.features.Text(),
            "index": np.int64,
        }
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("events", "label"),
            homepage=self.HOMEPAGE,
            license=self.LICENSE,
            metadata=tfds.core.MetadataDict(height=self.HEIGHT, width=self.WIDTH),
        )

    def download_and_prepare(
        self, *, download_config: tfds.download.DownloadConfig | None = None, **kwargs: Any
    ) -> None:
        """Prepares the dataset unless that is done. Refuses to pass off data from other files as `manual_dir`'s."""
        # Workers that start together would each prepare the data, and all but one would fail at the end.
        with contextlib.nullcontext() if self.data_path.exists() else self._lock():
            if self.data_path.exists() and not self.info.splits:
                # Another worker has prepared it since this builder was made.
                self.info.read_from_directory(self.data_dir)
            super().download_and_prepare(download_config=download_config, **kwargs)
        if download_config and download_config.manual_dir:
            self._check_same_sources(Path(download_config.manual_dir).expanduser())
        preparation, differences = (self.info.metadata.get(key) for key in ("preparation", "differences"))
        if differences and preparation not in _warned:
            _warned.add(preparation)
            shown = "; ".join(differences[:5]) + (f"; and {len(differences) - 5} more" if differences[5:] else "")
            message = (
                f"{self.data_dir} was prepared from files that differ from the official {self.name} ({shown}). "
                "Results may not compare with published ones."
            )
            warnings.warn(message, DataWarning, stacklevel=2)

    def _lock(self) -> contextlib.AbstractContextManager[Any]:
        if "://" in self.data_dir:
            return contextlib.nullcontext()
        return filelock.FileLock(Path(self.data_dir_root, "downloads", f"{self.name}.lock"))

    def is_prepared(self) -> bool:
        # TFDS logs a warning when it is asked about a folder that is not there yet.
        return self.data_path.exists() and super().is_prepared()

    def prepare_again(self, config: tfds.download.DownloadConfig) -> None:
        """Replaces the prepared data once the new is whole. TFDS's own overwrite deletes the old first."""
        downloads = self.data_dir_root / "downloads"
        with self._lock(), tempfile.TemporaryDirectory(prefix="incomplete.", dir=self.data_path.parent) as scratch:
            fresh = type(self)(data_dir=scratch)
            FileReaderBuilder.download_and_prepare(fresh, download_dir=downloads, download_config=config)
            self.data_path.rename(Path(scratch, "replaced"))
            fresh.data_path.rename(self.data_path)

    def _download_and_prepare(
        self, dl_manager: tfds.download.DownloadManager, download_config: tfds.download.DownloadConfig
    ) -> None:
        if download_config.max_examples_per_split == 0:
            return
        paths, differences = self._gather(dl_manager, download_config)
        if download_config.max_examples_per_split is not None:
            differences.append(f"max_examples_per_split was {download_config.max_examples_per_split}")
        with contextlib.ExitStack() as stack:
            scratch = Path(dl_manager.download_dir)
            files = {a: stack.enter_context(open_members(path, scratch, a.name)) for a, path in paths.items()}
            listing = self._list(files)
            differences += listing.differences
            indices = {clip.id: i for i, clip in enumerate(c for r in listing.recordings for c in r.clips)}
            splits = []
            for split in dict.fromkeys(recording.split for recording in listing.recordings):
                # Shuffled as TFDS users expect, and the same wherever the files come from.
                chosen = sorted(
                    (recording for recording in listing.recordings if recording.split == split),
                    key=lambda recording: hashlib.sha256(recording.clips[0].id.encode()).digest(),
                )
                examples = (example for r in chosen for example in self._examples(r, indices, differences))
                count, size = sum(len(r.clips) for r in chosen), sum(r.file.size for r in chosen)
                template = self._get_filename_template(split)
                splits.append(shards.write_split(self.info, template, examples, count, size, download_config))
            marks = {
                archive.name: {"bytes": _archive_size(paths[archive]), "files": sources.fingerprint(members)}
                for archive, members in files.items()
            }
        self.info.set_splits(tfds.core.SplitDict(splits))
        # `preparation` is new each time, which is how caches notice that the data was replaced.
        self.info.metadata.update(preparation=uuid.uuid4().hex, sources=marks, differences=differences)

    def _gather(
        self, manager: tfds.download.DownloadManager, config: tfds.download.DownloadConfig
    ) -> tuple[dict[sources.Archive, Path], list[str]]:
        """Returns each archive's path, and how they differ. A `manual_dir` that is given is the only source."""
        manual_dir = Path(config.manual_dir or Path(manager.download_dir, "manual")).expanduser()
        paths = sources.find(self.ARCHIVES, manual_dir, self.name)
        missing = [archive for archive in self.ARCHIVES if archive not in paths]
        may_download = not config.manual_dir and all(archive.url for archive in missing)
        if not paths and not may_download:
            names = ", ".join(archive.name for archive in self.ARCHIVES)
            state = f"holds neither {names} nor the extracted files" if manual_dir.exists() else "does not exist"
            raise DataError(f"{manual_dir}: manual_dir {state}. {' '.join(self.MANUAL_DOWNLOAD_INSTRUCTIONS.split())}")
        differences = [
            f"{path.name} has another checksum" for a, path in paths.items() if sources.differs_from_official(a, path)
        ]
        if may_download:
            paths |= {archive: sources.download(archive, manager, manual_dir) for archive in missing}
        return paths, differences

    def _check_same_sources(self, manual_dir: Path) -> None:
        marks = self.info.metadata.get("sources", {})
        for archive, path in sources.find(self.ARCHIVES, manual_dir, self.name).items():
            mark = marks.get(archive.name)
            if mark and path.is_file() and mark["bytes"] == _archive_size(path):
                continue
            if mark and mark["files"] == sources.fingerprint_of(path, Path(self.data_dir_root)):
                continue
            raise DataError(
                f"{path}: {self.data_dir} was prepared from other files than these. Replace it with "
                f"`tfpipe prepare --dataset={self.name} --overwrite` and the same folders, choose another "
                "data_dir, or leave manual_dir out to use it as it is."
            )

    def _examples(
        self, recording: Recording, indices: Mapping[str, int], differences: list[str]
    ) -> Iterator[dict[str, Any]]:
        path = recording.file.path
        whole = self._orient(event_file.decode(recording.file.read(MAX_RECORDING_BYTES), path))
        try:
            check_sensor(whole.x, whole.y, self.HEIGHT, self.WIDTH)
        except OutsideSensorError as error:
            raise DataError(f"{path}: {error}, so the file is damaged or not from {self.name}.") from None
        clips = [
            whole if c.window is None else whole.take(slice(*whole.t.searchsorted(c.window))) for c in recording.clips
        ]
        if not any(map(len, clips)):
            differences.append(f"the examples of {recording.file.name} have no events")
        for clip, events in zip(recording.clips, clips, strict=True):
            start = int(events.t[0]) if len(events) else (clip.window or (0,))[0]
            if len(events) and events.t[-1] - start > np.iinfo(np.int32).max:
                raise DataError(f"{path}: {clip.id} lasts over 35 minutes, which no example of {self.name} does.")
            relative = dataclasses.replace(events, t=events.t - start)
            yield {
                "events": {name: relative[name].astype(dtype) for name, dtype in _COLUMN_TYPES.items()},
                "start_us": start,
                "label": clip.label,
                "id": clip.id,
                "index": indices[clip.id],
            }

    def _as_dataset(
        self, split: Any, decoders: Any = None, read_config: tfds.ReadConfig | None = None, **kwargs: Any
    ) -> tf.data.Dataset:
        config = read_config or tfds.ReadConfig()
        config = config.replace(override_buffer_size=config.override_buffer_size or _READ_BUFFER_BYTES)
        # TFDS's decoder gives the same tensors, but logs a deprecation of its own for every column.
        columns = {name: _decode_column() for name in _COLUMN_TYPES}
        return super()._as_dataset(split, decoders=decoders or {"events": columns}, read_config=config, **kwargs)

    def _log_download_bytes(self) -> None:
        """Silences TFDS's announcement: the library prints progress bars and nothing else."""

    def _log_download_done(self) -> None:
        """Silences TFDS's announcement."""


@tfds.decode.make_decoder()
def _decode_column(content: tf.Tensor, feature: tfds.features.Tensor) -> tf.Tensor:
    return tf.io.decode_raw(content, feature.tf_dtype)


def _archive_size(path: Path) -> int | None:
    return None if path.is_dir() else path.stat().st_size
