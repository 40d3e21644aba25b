"""Named sets of joints, with their mirror pairs and bones."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfpipe import _options
from tfpipe.errors import some
from tfpipe.motion.sides import find_partners, split_side

_PARTS = {
    "hip": "hip",
    "knee": "kne",
    "ankle": "ank",
    "toe": "toe",
    "eye": "eye",
    "ear": "ear",
    "collar": "cla",
    "shoulder": "sho",
    "elbow": "elb",
    "wrist": "wri",
    "hand": "han",
}
_SHORT = {f"{side}{part}": side[0] + short for side in ("left", "right", "l", "r") for part, short in _PARTS.items()}
_SHORT |= {"pelvis": "pelv", "torso": "tors", "thorax": "thor", "headtop": "htop"}
_ALIASES = {"tors": "spin", "spin": "tors"}


@dataclasses.dataclass(frozen=True)
class JointSet(Sequence[str]):
    """A sequence of joint names.

    Attributes:
        edges: the bones, as pairs of names or indices. They are kept as indices.
        pairs: the (left, right) joints that a flip swaps. By default they are told from the names, as in `lwri`,
            `left_wrist`, `LeftHand`, `hand.L` or `forelegL1`.
    """

    names: Sequence[str]
    edges: Sequence[tuple[Any, Any]] = ()
    pairs: Sequence[tuple[Any, Any]] | None = None

    def __post_init__(self) -> None:
        names = tuple(map(str, _options.names("joint_names", self.names)))
        if len(set(names)) != len(names):
            raise ValueError(f"joint_names has {next(name for name in names if names.count(name) > 1)!r} twice.")
        _options.set_fields(self, names=names)
        _options.set_fields(self, edges=self._indices(self.edges))
        if self.pairs is not None:
            _options.set_fields(self, pairs=self._indices(self.pairs))
            if len({joint for pair in self.pairs for joint in pair}) != 2 * len(self.pairs):
                raise ValueError(f"pairs={self.pairs!r:.200} names a joint twice.")

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, which: Any) -> Any:
        return self.names[which]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    @property
    def mirror(self) -> np.ndarray:
        """int64 `[J]` such that `flipped = original[mirror]`. A joint with a side must have its partner."""
        partners = self.partners()
        if lonely := [name for name, partner in zip(self.names, partners, strict=True) if partner is None]:
            raise ValueError(
                f"A flip needs the other side of {some(lonely)}. Add those joints, give JointSet(pairs=...), or turn "
                "flips off (flip=0, or --nogeom_aug)."
            )
        return np.array(partners, np.int64)

    def partners(self) -> list[int | None]:
        """Returns each joint's mirror image: itself if it has no side, and None if its other side is missing."""
        if self.pairs is not None:
            swaps = dict(self.pairs) | {right: left for left, right in self.pairs}
            return [swaps.get(joint, joint) for joint in range(len(self))]
        return list(find_partners(tuple(self.names)))

    def indices(self, names: Iterable[str], missing: int | None = None) -> np.ndarray:
        """Returns int64 `[K]`: where those joints are in this set. `coords[..., indices, :]` maps to their order.

        `left_wrist`, `Wrist.L` and `lwri` are one joint, letter case does not matter, and `tors` stands in for `spin`
        and the reverse. A joint that is not here is an error, or gets the index `missing`.
        """
        # From the loosest match to the strictest, which wins.
        places = {key(name): i for key in (str.lower, _key, str) for i, name in enumerate(self.names)}
        found = []
        for name in names:
            keys = name, _key(name), _ALIASES.get(_key(name)), name.lower()
            place = next((places[key] for key in keys if key in places), missing)
            if place is None:
                raise ValueError(f"There is no joint {name!r}. The joints are {some(self.names, 80)}.")
            found.append(place)
        return np.array(found, np.int64)

    def select(self, names: "Sequence[str]") -> "JointSet":
        """Returns those joints under those names, with the bones and pairs that are among them."""
        places = {old: new for new, old in enumerate(self.indices(names).tolist())}

        def kept(links: Any) -> list[tuple[int, int]]:
            return [(places[a], places[b]) for a, b in links if a in places and b in places]

        if isinstance(names, JointSet):
            return names
        if self.pairs and any((a in places) != (b in places) for a, b in self.pairs):
            raise ValueError(f"{list(names)} has only one side of a pair: pass a JointSet with pairs of its own.")
        return JointSet(names, kept(self.edges), None if self.pairs is None else kept(self.pairs))

    def with_suffix(self, suffix: str) -> "JointSet":
        """Returns the same joints under other names, so that they get columns of their own in a mixture."""
        return dataclasses.replace(self, names=[name + suffix for name in self.names])

    def _indices(self, links: Any) -> tuple[tuple[int, int], ...]:
        def index(joint: Any) -> int:
            if isinstance(joint, str):
                return int(self.indices([joint])[0])
            return _options.integer("joint", joint, 0, len(self) - 1)

        return tuple((index(a), index(b)) for a, b in links)


def short_name(name: str) -> str:
    """Returns MeTRAbs's four letters for a common long name, and any other name as it is."""
    return _SHORT.get(re.sub(r"[\W_]", "", name).lower(), name)


def _key(name: str) -> str:
    """Returns the same text for all spellings of a joint's side."""
    sides, stem = split_side(short_name(name))
    return sides + _PARTS.get(stem, stem) if sides else short_name(name)


def as_joint_set(joints: Any) -> JointSet:
    """Names of a known set get its bones."""
    if isinstance(joints, JointSet):
        return joints
    plain = JointSet(joints)
    short = list(map(_key, plain))
    known = next((each for each in _KNOWN if set(each) == set(short) and len(each) == len(short)), None)
    return plain if known is None else JointSet(joints, known.select(short).edges)


def union(sets: Sequence[JointSet]) -> JointSet:
    """Returns all names in the order in which they first appear, with all bones. `left_wrist` is `lwri`."""
    if all(each == sets[0] for each in sets):
        return sets[0]
    first_names: dict[str, str] = {}
    sets = [dataclasses.replace(s, names=[first_names.setdefault(_key(n), n) for n in s]) for s in sets]
    names = list(dict.fromkeys(itertools.chain.from_iterable(sets)))
    edges = dict.fromkeys(tuple(sorted((each[a], each[b]))) for each in sets for a, b in each.edges)
    if all(each.pairs is None for each in sets):
        return JointSet(names, list(edges))
    pairs = (sorted((each[a], each[b])) for each in sets for a, b in enumerate(each.mirror) if a < b)
    return JointSet(names, list(edges), list(dict.fromkeys((a, b) for a, b in pairs)))


def _named(names: str, *chains: str) -> JointSet:
    """A chain with a `*` stands for one on each side."""
    both = dict.fromkeys(chain.replace("*", side) for chain in chains for side in "lr")
    return JointSet(names.split(), [bone for chain in both for bone in itertools.pairwise(chain.split())])


_LEG, _ARM = "*hip *kne *ank", "*sho *elb *wri"
H36M = _named(
    "pelv rhip rkne rank lhip lkne lank tors neck head htop lsho lelb lwri rsho relb rwri",
    *("pelv tors neck head htop", f"pelv {_LEG}", f"neck {_ARM}"),
)
COCO = _named(
    "nose leye reye lear rear lsho rsho lelb relb lwri rwri lhip rhip lkne rkne lank rank",
    *("nose *eye *ear", "lsho rsho", "lhip rhip", f"*sho {_LEG}", _ARM),
)
MPII = _named(
    "rank rkne rhip lhip lkne lank pelv thor neck head rwri relb rsho lsho lelb lwri",
    *("pelv thor neck head", f"pelv {_LEG}", f"thor {_ARM}"),
)
MPII_LIMBS = _named("rank rkne rhip lhip lkne lank rwri relb rsho lsho lelb lwri", _LEG, _ARM)
SMPL = _named(
    "pelv lhip rhip bell lkne rkne spin lank rank thor ltoe rtoe neck lcla rcla head "
    "lsho rsho lelb relb lwri rwri lhan rhan",
    *("pelv bell spin thor neck head", f"pelv {_LEG} *toe", f"thor *cla {_ARM} *han"),
)
SMPL22 = SMPL.select(SMPL[:22])
MPI_INF_3DHP = _named(
    "htop neck rsho relb rwri lsho lelb lwri rhip rkne rank lhip lkne lank pelv spin head",
    *("pelv spin neck head htop", f"pelv {_LEG}", f"neck {_ARM}"),
)
PANOPTIC = _named(
    "neck nose pelv lsho lelb lwri lhip lkne lank rsho relb rwri rhip rkne rank leye lear reye rear",
    *("pelv neck nose", "nose *eye *ear", f"pelv {_LEG}", f"neck {_ARM}"),
)
_KNOWN = H36M, COCO, MPII, MPII_LIMBS, SMPL, SMPL22, MPI_INF_3DHP, PANOPTIC
