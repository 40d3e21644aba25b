"""Which joints are scored, and which is the root, from the names or indices that a user gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfpipe import _options
from tfpipe.core.loader import Loader
from tfpipe.errors import some
from tfpipe.pose.joints import JointSet, as_joint_set
from tfpipe.pose.streams import joint_set
from tfpipe.pose.suffixes import in_each_skeleton, is_pelvis


def joints_of(source: Any) -> JointSet:
    """Takes a loader, its dataset or its examples, a `JointSet`, or names."""
    source = getattr(source, "loader", source)
    if hasattr(source, "joints"):
        return source.joints
    if source is None or isinstance(source, Loader):
        raise TypeError("This loader does not know its joints. Pass them in its place, as in pose.joint_set(examples).")
    is_stream = isinstance(source, Sequence) and not all(isinstance(each, str) for each in source)
    return joint_set(source) if is_stream else as_joint_set(source)


def roots(root: Any, joints: JointSet | None, count: int) -> np.ndarray | None:
    """Returns `[R, K]`, as `distances.rooted` takes them: each skeleton's root, and then any stand-ins."""
    if root is None:
        return None
    given = _entries("root", root, joints, count)
    found = _places(given, joints)
    if joints is not None and len(given) == 1 and is_pelvis(str(given[0])):
        # Pooled sets share their columns, so only a pose shows whether it has a pelvis.
        found = np.vstack([found.repeat(2, axis=1), _places(["lhip", "rhip"], joints)])
    found = found[(found >= 0).all(axis=1)]
    if not len(found):
        raise ValueError(f"root={root!r} is not among the joints {some(joints or (), 30)}. Name one, or pass None.")
    return found


def scored(only: Any, joints: JointSet | None, count: int) -> np.ndarray:
    """Returns bool `[J]`. A name without a suffix stands for that joint of every skeleton."""
    if only is None:
        return np.ones(count, bool)
    given = _entries("only", only, joints, count)
    places = _places(given, joints)
    if absent := [name for name, found in zip(given, places.max(axis=0), strict=True) if found < 0]:
        raise ValueError(f"only names {absent[0]!r}, which is not among the joints {some(joints or (), 30)}.")
    return np.isin(np.arange(count), places)


def _entries(option: str, value: Any, joints: JointSet | None, count: int) -> list[Any]:
    """Returns names, or indices from 0."""
    if joints is not None and len(joints) != count:
        raise ValueError(f"The poses have {count} joints, but joint_names has {len(joints)}.")
    entries = _options.as_list(np.asarray(value).tolist() if hasattr(value, "shape") else value)
    if not entries:
        raise ValueError(f"{option}={value!r} is not allowed: give a joint's name or index, or several.")
    if not all(isinstance(each, str) for each in entries):
        return [_options.integer(option, each, -count, count - 1) % count for each in entries]
    if joints is None:
        raise ValueError(f"{option}={value!r:.80} needs the poses' joints, as in joint_names=pose.H36M.")
    return entries


def _places(entries: list[Any], joints: JointSet | None) -> np.ndarray:
    """Returns `[S, K]`, with -1 where a skeleton lacks a joint."""
    if joints is None or not isinstance(entries[0], str):
        return np.array([entries])
    # The last row is for names that have their suffix.
    return np.vstack([in_each_skeleton(joints, entries), joints.indices(entries, missing=-1)])
