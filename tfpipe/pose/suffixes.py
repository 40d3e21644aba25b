"""Finds joints in a united set, where each dataset's skeleton has columns of its own, such as `pelv_h36m`."""

from collections.abc import Sequence

import numpy as np

from tfpipe.pose.joints import JointSet, short_name

_PELVIS = ("pelv", "hip", "hips", "midhip", "root")


def in_each_skeleton(joints: JointSet, names: Sequence[str]) -> np.ndarray:
    """Returns int64 `[S, K]`: where each skeleton has those joints, or -1. A set without suffixes is one skeleton."""
    left_hips = [(name, end) for name in joints for end in range(1, len(name) + 1) if short_name(name[:end]) == "lhip"]
    # `short_name` skips underscores, so `lhip_h36m` would also give `h36m`.
    suffixes = dict.fromkeys(name[end:] for name, end in left_hips if name[end - 1] != "_") or [""]
    found = []
    for suffix in suffixes:
        own = [place for place, name in enumerate(joints) if name.endswith(suffix)]
        bare = JointSet([joints[place].removesuffix(suffix) for place in own])
        places = bare.indices(names, missing=-1)
        pelvis = next((place for key in _PELVIS for place, name in enumerate(bare) if _plain(name) == key), -1)
        places[[_plain(name) == "pelv" for name in names] & (places < 0)] = pelvis
        found.append(np.array([*own, -1])[places])
    return np.array(found, np.int64)


def _plain(name: str) -> str:
    return short_name(name).lower().replace("_", "")
