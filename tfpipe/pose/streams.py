"""What a user gives for one stream: some examples, several sets one after another, or several with exact counts."""

import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfpipe.core.mixture import joined_table
from tfpipe.errors import DataWarning
from tfpipe.pose import joints as joints_lib, universal
from tfpipe.pose.camera import Camera
from tfpipe.pose.data.source import PoseSource, Records
from tfpipe.pose.joints import JointSet

_CHUNK = 1 << 14


@dataclasses.dataclass(frozen=True)
class Stream:
    """`counts` has each part's rows in a batch, or is None where the parts are simply pooled."""

    parts: list[PoseSource]
    counts: list[int] | None
    option: str

    def __post_init__(self) -> None:
        if not (all(self.sizes) if self.counts else any(self.sizes)):
            raise ValueError(f"{self.option} has no examples" + (" in one of its sets." if self.counts else "."))

    @property
    def sizes(self) -> list[int]:
        return list(map(len, self.parts))

    @property
    def has_images(self) -> bool:
        return all(part.has_images for part in self.parts)

    def with_images(self, missing: str) -> "Stream":
        if not self.has_images:
            raise ValueError(f"{self.option} has no image_paths: set images=False for keypoints alone.")
        return dataclasses.replace(self, parts=[part.with_images(missing) for part in self.parts])

    @classmethod
    def of(cls, given: Any, option: str) -> "Stream":
        entries = list(given) if isinstance(given, Sequence) else [given]
        if entries and all(isinstance(entry, PoseSource) for entry in entries):
            return cls(entries, None, option)
        are_pairs = all(isinstance(entry, tuple | list) and len(entry) == 2 for entry in entries)
        if entries and are_pairs and all(isinstance(source, PoseSource) for source, _ in entries):
            return cls([source for source, _ in entries], [count for _, count in entries], option)
        raise TypeError(
            f"{option}={given!r:.80} is not allowed: use pose.Examples, a list of them, or pairs with their rows in a "
            "batch, as in [(a, 24), (b, 8)]."
        )


def joint_set(examples: Any, *, detections: bool = False) -> JointSet:
    """Returns the joints of the batches that `load` makes of a stream. Those of several sets are united by name.

    With `detections=True`, they are those of `coords2d_detected`.
    """
    parts = Stream.of(examples, "examples").parts
    return joints_lib.union(_detection_joints(parts) if detections else [part.joints for part in parts])


def places_in(given: Stream, kept: Stream) -> np.ndarray:
    """Returns int64 `[N]`: where the examples that `with_images` kept are among those that were given."""
    places = []
    for start, whole, part in zip(np.cumsum([0, *given.sizes]), given.parts, kept.parts, strict=False):
        if len(part) == len(whole):
            places.append(start + np.arange(len(part)))
            continue
        # They keep their order, and examples with the same image are kept or dropped together.
        rest = enumerate(_paths(whole), start)
        found = (next(place for place, other in rest if other == path) for path in _paths(part))
        places.append(np.fromiter(found, np.int64, len(part)))
    return np.concatenate(places)


def mirror_of(joints: JointSet, flips: bool) -> np.ndarray:
    """Returns the joints' order in a flipped row. Without `flips`, they need no partners."""
    unchanged = np.arange(len(joints))
    mirror = joints.mirror if flips else unchanged
    if flips and len(joints) > 1 and joints.pairs is None and (mirror == unchanged).all():
        message = "No joint's name says left or right, so flips swap none. Give pose.JointSet(names, pairs=...)."
        warnings.warn(message, DataWarning, stacklevel=4)
    return mirror


class CombinedExamples:
    """Sets of examples, numbered one after another. Joints are spread into the united set a batch at a time.

    Args:
        flat: give pixels, even for sets that have 3D joints.
        detections, universal_skeleton: fill those fields of the `Records`.
    """

    def __init__(
        self, parts: Sequence[PoseSource], flat: bool, detections: bool = False, universal_skeleton: bool = False
    ) -> None:
        self._parts, self.flat, self.joints = parts, flat, joints_lib.union([part.joints for part in parts])
        self.is_random = any(part.is_random for part in parts)
        self._starts = np.cumsum([0, *map(len, parts)])
        self._columns = [self.joints.indices(part.joints) for part in parts]
        detected = _detection_joints(parts) if detections else []
        self.detection_joints = united = joints_lib.union(detected) if detections else None
        self._detection_columns = [united.indices(each) for each in detected] if united else []
        self._rescalers = [universal.rescaler(part.joints) for part in parts] if universal_skeleton else []

    def rows(self, ids: np.ndarray, seeds: np.ndarray) -> Records:
        owners = self._starts.searchsorted(ids, "right") - 1
        places = [np.flatnonzero(owners == owner) for owner in np.unique(owners)]
        found = [self._own_rows(owners[own[0]], ids[own], seeds[own]) for own in places]
        if len(found) == 1:
            return found[0]
        order = np.argsort(np.concatenate(places))

        def join(columns: Sequence[Any]) -> Any:
            if columns[0] is None:
                return None
            return (Camera.stack(columns) if isinstance(columns[0], Camera) else np.concatenate(columns))[order]

        return Records(*map(join, zip(*found, strict=True)))

    def table(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        return joined_table([part.table for part in self._parts], self._starts[:-1], ids)

    def sample(self, count: int = 4096) -> Records:
        """Returns up to `count` evenly spaced examples."""
        ids = np.unique(np.linspace(0, self._starts[-1] - 1, count).astype(np.int64))
        return self.rows(ids, ids.astype(np.uint64))

    def _own_rows(self, owner: int, ids: np.ndarray, seeds: np.ndarray) -> Records:
        part, ids, columns = self._parts[owner], ids - self._starts[owner], self._columns[owner]
        rows = part.rows(ids, seeds)
        if self.detection_joints:
            detections = _spread(part.detected(ids), self._detection_columns[owner], self.detection_joints)
            rows = rows._replace(detections=detections)
        if self._rescalers:
            rows = rows._replace(universal=_spread(self._rescalers[owner](rows.coords), columns, self.joints))
        coords = rows.cameras.project(rows.coords) if self.flat and rows.cameras else rows.coords
        return rows._replace(coords=_spread(coords, columns, self.joints), cameras=None if self.flat else rows.cameras)


def _spread(coords: np.ndarray, columns: np.ndarray, joints: JointSet) -> np.ndarray:
    spread = np.full((len(coords), len(joints), coords.shape[2]), np.nan)
    spread[:, columns] = coords
    return spread


def _detection_joints(parts: Sequence[PoseSource]) -> list[JointSet]:
    found = [part.detection_joints for part in parts]
    if None in found:
        which = f"set {found.index(None)} of the examples has" if len(parts) > 1 else "the examples have"
        raise ValueError(
            f"detections=True needs a detector's points beside 3D joints, and {which} none. Add them with "
            "examples.with_detections(points), or leave the option out and use the projections in coords2d_true."
        )
    return [joints for joints in found if joints]


def _paths(source: PoseSource) -> Iterator[bytes]:
    for start in range(0, len(source), _CHUNK):
        yield from source.table(np.arange(start, min(start + _CHUNK, len(source))))["id"]
