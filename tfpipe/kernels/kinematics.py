"""Forward kinematics of a tree of joints.

`parents` has each joint's parent, or -1 for a root. `poses` are `[N, J, 3]` rotation vectors in radians, each
relative to its parent. Rotations act on column vectors.
"""

import functools
from collections.abc import Sequence

import numpy as np

from tfpipe._jit import inlined, jit
from tfpipe.kernels.quaternions import (
    IDENTITY,
    between,
    doubles,
    exp,
    multiply,
    put_quaternion,
    put_vector,
    quaternion_at,
    rotate,
    shortest_vector,
    vector_at,
)


def positions(parents: Sequence[int], poses: np.ndarray, offsets: np.ndarray, trans: np.ndarray | None) -> np.ndarray:
    """Returns float64 `[N, J, 3]` in the world.

    Args:
        offsets: `[J, 3]` or `[N, J, 3]`, each joint's place in its parent's frame.
        trans: `[N, 3]` that moves the whole tree, or None.
    """
    tree, out = _tree(parents, poses), np.empty(poses.shape)
    offsets = offsets[None] if offsets.ndim == 2 else offsets
    trans = np.zeros((len(poses), 3)) if trans is None else trans
    if offsets.shape[1:] != poses.shape[1:] or len(offsets) not in (1, len(poses)) or trans.shape != (len(poses), 3):
        raise ValueError(f"offsets {offsets.shape} and trans {trans.shape} do not fit poses {poses.shape}.")
    _positions(tree, doubles(poses), doubles(offsets), doubles(trans)[None], out)
    return out


def matrices(parents: Sequence[int], poses: np.ndarray) -> np.ndarray:
    """Returns float64 `[N, J, 3, 3]`, from each joint's frame to the world. Parents of -1 give local rotations."""
    out = np.empty((*poses.shape, 3))
    _matrices(_tree(parents, poses), doubles(poses), out)
    return out


def relink(parents: Sequence[int], poses: np.ndarray, joints: Sequence[int], others: Sequence[int]) -> np.ndarray:
    """Returns float64 `[N, K, 3]`: the rotation of each of `joints` relative to one of `others`, or -1, the world."""
    pairs = np.array([joints, others], np.int64)
    if pairs[0].min() < 0 or pairs.min() < -1 or pairs.max() >= len(parents):
        raise ValueError(f"joints {joints} and {others} are not all among {len(parents)}.")
    out = np.empty((len(poses), len(joints), 3))
    _relink(_tree(parents, poses), doubles(poses), pairs, out)
    return out


def compose(turns: np.ndarray) -> np.ndarray:
    """Takes rotation vectors `[N, K, 3]`, and returns float64 `[N, 3]`: the product R0 R1 ..., of at most pi."""
    count = turns.shape[1]
    return relink(range(-1, count - 1), turns, [count - 1], [-1])[:, 0]


def _tree(parents: Sequence[int], poses: np.ndarray) -> np.ndarray:
    if poses.shape[1:] != (len(parents), 3):
        raise ValueError(f"poses must be [N, {len(parents)}, 3] for these joints, not {list(poses.shape)}.")
    return links(tuple(parents))


@functools.lru_cache(64)
def links(parents: tuple[int, ...]) -> np.ndarray:
    """Returns int64 `[J, 2]`: each joint and its parent, with every parent before its children."""
    children: dict[int, list[int]] = {}
    for joint, parent in enumerate(parents):
        children.setdefault(parent, []).append(joint)
    order = children.get(-1, [])
    for joint in order:
        order += children.get(joint, [])
    if len(order) != len(parents):
        raise ValueError(f"parents={parents!r:.200} is no tree: give each joint's parent by index, and -1 for a root.")
    return np.array([(joint, parents[joint]) for joint in order], np.int64).reshape(-1, 2)


@inlined
def _turn_frame(tree: np.ndarray, poses: np.ndarray, frame: int, world: np.ndarray) -> None:
    """Joint j goes to `world[j + 1]`, so that the parent -1 finds the identity."""
    put_quaternion(world, 0, IDENTITY)
    # Two loops, because the exponentials do not wait for one another.
    for j in range(len(tree)):
        put_quaternion(world, j + 1, exp(vector_at(poses, frame, j), 0.5))
    for link in range(len(tree)):
        j, parent = tree[link, 0], tree[link, 1]
        put_quaternion(world, j + 1, multiply(quaternion_at(world, parent + 1), quaternion_at(world, j + 1)))


@jit
def _positions(tree: np.ndarray, poses: np.ndarray, offsets: np.ndarray, trans: np.ndarray, out: np.ndarray) -> None:
    world = np.empty((len(tree) + 1, 4))
    for frame in range(len(poses)):
        _turn_frame(tree, poses, frame, world)
        for link in range(len(tree)):
            j, parent = tree[link, 0], tree[link, 1]
            start = vector_at(trans, 0, frame) if parent < 0 else vector_at(out, frame, parent)
            bone = rotate(quaternion_at(world, parent + 1), vector_at(offsets, min(frame, len(offsets) - 1), j))
            put_vector(out, frame, j, (start[0] + bone[0], start[1] + bone[1], start[2] + bone[2]))


@jit
def _matrices(tree: np.ndarray, poses: np.ndarray, out: np.ndarray) -> None:
    world = np.empty((len(tree) + 1, 4))
    for frame in range(len(poses)):
        _turn_frame(tree, poses, frame, world)
        rows = out[frame]
        for j in range(len(tree)):
            w, x, y, z = quaternion_at(world, j + 1)
            put_vector(rows, j, 0, (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)))
            put_vector(rows, j, 1, (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)))
            put_vector(rows, j, 2, (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)))


@jit
def _relink(tree: np.ndarray, poses: np.ndarray, pairs: np.ndarray, out: np.ndarray) -> None:
    world = np.empty((len(tree) + 1, 4))
    for frame in range(len(poses)):
        _turn_frame(tree, poses, frame, world)
        for k in range(pairs.shape[1]):
            turn = between(quaternion_at(world, pairs[1, k] + 1), quaternion_at(world, pairs[0, k] + 1))
            put_vector(out, frame, k, shortest_vector(turn))
