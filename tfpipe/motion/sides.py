"""Left and right in joints' names: each joint's mirror image, and the hips, shoulders and feet of any skeleton."""

import functools
import re
from collections.abc import Iterator, Sequence

from tfpipe.errors import some

# A bare l or r before one of these is a side. Before anything else it may start a word, such as "root" or "lowerback".
_BODY_PARTS = (
    "hip|femur|thigh|upleg|upperleg|lowerleg|leg|knee|tibia|shin|calf|ankle|foot|toe|heel|collar|clavicle|scap|shoulder|"
    "shldr|humerus|upperarm|lowerarm|forearm|arm|elbow|radius|wrist|hand|finger|thumb|index|middle|ring|pinky|eye|"
    "(?:kne|ank|foo|cla|sho|elb|wri|han)(?![a-z])"
)
# A joint with one of these must have a partner.
_SIDE = re.compile(
    r"(?i:(?<!\bc)left|(?<!\bb)(?<!up)right)|Left|Right|[左右]"  # left_hip, mixamorig:LeftArm, but not upright
    rf"|(?<![A-Za-z])[lrLR](?=[\W_]|$|[A-Z][a-z]|(?i:{_BODY_PARTS}))"  # b_l_arm, hand.L, lFoot, lwrist, but not L5
    r"|(?<![A-Za-z])(?:l(?=ear(?![a-z]))|[LR]t(?![a-z])|[lr]t(?![A-Za-z]))|^r(?=ear$)"  # lear, Rt_knee, not rear_paw
    r"|(?<=[a-z0-9])[LR](?=[\W_]|$)"  # HandL
)
# These count only if both sides are there, as in forelegL1 and forelegR1, or FL_paw and FR_paw.
_MAYBE_SIDES = [
    ("left", "right"),
    ("l", "r"),
    ("lft", "rgt"),
    ("lf", "rt"),
    ("link", "recht"),
    ("gauche", "droit"),
    ("gauche", "droite"),
    ("izquierd", "derech"),
    ("esquerd", "direit"),
    ("sinistr", "destr"),
    ("sinister", "dexter"),
]
_OTHER = str.maketrans("lr", "rl")

# How the names of a pair of joints end, without their side, from the surest. Many rigs call the collar "shoulder".
HIPS = ("upleg|upperleg|thigh|femur", "hip")
SHOULDERS = ("(?<!fore)(?<!lower)(?<!low)arm|humerus|shldr", "shoulder")
ANKLES = ("ankle", "(?<!fore)foot|subtalar")
TOES = ("toes?|toebase|toe0|forefoot|ball", "foot")


def split_side(name: str) -> tuple[str, str]:
    """Returns the sides that a name clearly has and its other letters: `("l", "hand")` for `Hand.L` or `left_hand`."""
    sides = "".join("l" if side[0] in "lL左" else "r" for side in _SIDE.findall(name))
    return sides, re.sub(r"[\W_]", "", _SIDE.sub("", name)).lower()


def partners(joint_names: Sequence[str]) -> list[int]:
    """Returns the index of each joint's mirror image. A joint in the middle of the body is its own."""
    found = find_partners(tuple(joint_names))
    if alone := [name for name, partner in zip(joint_names, found, strict=True) if partner is None]:
        raise ValueError(
            f"Left and right cannot be exchanged, as the other side has no joint like {some(alone)}. "
            "Choose both sides or neither with the source's joints=."
        )
    return [partner for partner in found if partner is not None]


@functools.lru_cache(64)
def find_pair(joint_names: tuple[str, ...], endings: tuple[str, ...]) -> tuple[int, int] | None:
    """Returns the indices of the left and the right joint of a pair such as `HIPS`, or None if there is none."""
    stems = {}
    for joint, (name, partner) in enumerate(zip(joint_names, find_partners(joint_names), strict=True)):
        sides, stem = split_side(name)
        if partner is not None and sides.startswith("l"):
            stems[joint, partner] = stem
    for ending in endings:
        if pairs := [pair for pair, stem in stems.items() if re.search(f"(?:{ending})$", stem)]:
            return min(pairs, key=lambda pair: len(stems[pair]))
    return None


@functools.lru_cache(64)
def find_partners(names: tuple[str, ...]) -> tuple[int | None, ...]:
    """Like `partners`, with None for a joint whose other side is missing, or could be one of several."""
    found: dict[int, int | None] = {}
    for readings in (_as_spelled, _in_any_spelling, _guesses):
        groups: dict[tuple[str, str], list[int]] = {}
        for joint in (joint for joint in range(len(names)) if joint not in found):
            for sides, rest in readings(names[joint]):
                groups.setdefault((sides, rest), []).append(joint)
        for (sides, rest), ours in groups.items():
            theirs = groups.get((sides.translate(_OTHER), rest), [])
            # Joints of one name, such as end sites, pair up in their order.
            for joint, other in zip(ours, theirs, strict=True) if sides and len(ours) == len(theirs) else ():
                found[joint] = other if found.get(joint, other) == other else None
    return tuple(found.get(joint, None if _SIDE.search(name) else joint) for joint, name in enumerate(names))


def _as_spelled(name: str) -> list[tuple[str, str]]:
    return [(split_side(name)[0], _SIDE.sub("\0", name))]


def _in_any_spelling(name: str) -> list[tuple[str, str]]:
    return [split_side(name)]


def _guesses(name: str) -> Iterator[tuple[str, str]]:
    name = name.lower()
    for words in _MAYBE_SIDES:
        for side, word in zip("lr", words, strict=True):
            for place in re.finditer(word, name):
                yield side, f"{name[: place.start()]}{words}{name[place.end() :]}"
