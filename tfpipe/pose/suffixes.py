"""Finds joints in a united set, where each dataset's skeleton has columns of its own, such as `pelv_h36m`."""

from collections.abc import Sequence

import numpy as np

from tfpipe.pose.joints import JointSet

_PELVIS = ("pelv", "pelvis", "hip", "hips", "midhip", "mid_hip", "root")


def in_each_skeleton(joints: JointSet, names: Sequence[str]) -> np.ndarray:
    """Returns int64 `[S, K]`: where each skeleton has those joints, or -1. A set without suffixes is one skeleton."""
    found = []
    for suffix in _suffixes(joints):
        own = [place for place, name in enumerate(joints) if name.endswith(suffix)]
        bare = JointSet([joints[place].removesuffix(suffix) for place in own])
        pelvis = next((place for place in bare.indices(_PELVIS, missing=-1) if place >= 0), -1)
        places = bare.indices(names, missing=-1)
        places[(places < 0) & list(map(is_pelvis, names))] = pelvis
        found.append(np.array([*own, -1])[places])
    return np.array(found, np.int64)


def is_pelvis(name: str) -> bool:
    return name.lower() in _PELVIS


def _suffixes(joints: JointSet) -> list[str]:
    """Returns what follows the name of each left hip."""
    found = []
    for name in joints:
        if "hip" in name.lower():
            starts = JointSet([name[:end] for end in range(len(name), 0, -1)])
            # Of several matches, such as `lhip_` and `lhip`, the last is found.
            if (cut := int(starts.indices(["left hip"], missing=-1)[0])) >= 0:
                found.append(name[len(name) - cut :])
    return list(dict.fromkeys(found)) or [""]
