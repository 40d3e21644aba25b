"""Pinhole cameras with lens distortion, a batch at a time, in float64.

Axes are x right, y down and z forward. `lens` is `[B, 5]`: k1, k2, p1, p2, k3, in OpenCV's order. A pixel's integer
coordinates are those of its centre.
"""

import numpy as np

from tfpipe._jit import inlined, jit, jit_with_gil
from tfpipe.kernels.buffers import read_only

# Where up is within 10 degrees of the view, it no longer says which way is level.
_STEEP = np.cos(np.radians(10))


@inlined
def distort(a: float, b: float, k1: float, k2: float, p1: float, p2: float, k3: float) -> tuple[float, float]:
    """Works in the type of its arguments, so it holds no constants."""
    square, both = a * a + b * b, a * b
    grown = square * (k1 + square * (k2 + square * k3))
    return (
        a + a * grown + p1 * (both + both) + p2 * (square + a * a + a * a),
        b + b * grown + p2 * (both + both) + p1 * (square + b * b + b * b),
    )


def project(points: np.ndarray, intrinsics: np.ndarray, lens: np.ndarray | None = None) -> np.ndarray:
    """Takes `[B, J, 3]` in the cameras' frames, and returns pixels `[B, J, 2]`: NaN for what is not in front."""
    rays = points[..., :2] / np.where(points[..., 2:] > 0, points[..., 2:], np.nan)
    if lens is not None and lens.any():
        rays = np.stack(distort.py_func(rays[..., 0], rays[..., 1], *lens.T[..., None]), axis=-1)  # type: ignore[attr-defined]
    return rays @ intrinsics[:, :2, :2].swapaxes(1, 2) + intrinsics[:, None, :2, 2]


def reprojection_errors(world: np.ndarray, pixels: np.ndarray, ids: np.ndarray, *cameras: np.ndarray) -> np.ndarray:
    """Returns `[N]`: the mean distance of projected points from their pixels, and inf if any is not in front.

    Args:
        world, pixels: `[N, J, 3]` and `[N, J, 2]`. A point that is not finite in both is left out.
        ids: each row's camera.
        cameras: their intrinsics, rotations, positions and lenses.
    """
    if world.shape != (*pixels.shape[:2], 3) or pixels.shape[2] != 2 or len(ids) != len(world):
        raise ValueError(f"Points {world.shape}, pixels {pixels.shape} and cameras {ids.shape} do not go together.")
    used, ids = np.unique(ids, return_inverse=True)
    table = np.concatenate([each[used].reshape(len(used), -1) for each in cameras], axis=1)
    dtype = np.float32 if world.dtype == pixels.dtype == np.float32 else np.float64
    world, pixels = (read_only(np.ascontiguousarray(each, dtype)) for each in (world, pixels))
    return _mean_distances(world, pixels, ids, table)


@jit
def _mean_distances(world: np.ndarray, pixels: np.ndarray, ids: np.ndarray, table: np.ndarray) -> np.ndarray:
    errors = np.empty(len(world))
    for row in range(len(world)):
        own, total, known = table[ids[row]], 0.0, 0
        m, turn, place, lens = own[:9], own[9:18], own[18:21], own[21:]
        for j in range(world.shape[1]):
            x, y, z = world[row, j, 0] - place[0], world[row, j, 1] - place[1], world[row, j, 2] - place[2]
            u, v = pixels[row, j, 0], pixels[row, j, 1]
            if not (np.isfinite(x) & np.isfinite(y) & np.isfinite(z) & np.isfinite(u) & np.isfinite(v)):
                continue
            depth = turn[6] * x + turn[7] * y + turn[8] * z
            a, b = (turn[0] * x + turn[1] * y + turn[2] * z) / depth, (turn[3] * x + turn[4] * y + turn[5] * z) / depth
            a, b = distort(a, b, lens[0], lens[1], lens[2], lens[3], lens[4])
            distance = np.sqrt((m[0] * a + m[1] * b + m[2] - u) ** 2 + (m[3] * a + m[4] * b + m[5] - v) ** 2)
            total, known = total + (distance if depth > 0 and distance >= 0 else np.inf), known + 1
        errors[row] = total / max(known, 1)
    return errors


def unproject(pixels: np.ndarray, intrinsics: np.ndarray, lens: np.ndarray) -> np.ndarray:
    """Takes `[B, J, 2]`, and returns the points at depth 1 in the cameras' frames, `[B, J, 3]`."""
    rays = np.ones((*pixels.shape[:2], 3))
    rays[..., :2] = (pixels - intrinsics[:, None, :2, 2]) @ np.linalg.inv(intrinsics[:, :2, :2]).swapaxes(1, 2)
    if lens.any():
        _undistort(rays, np.array(lens, np.float64, order="C"))
    return rays


@jit_with_gil
def _undistort(rays: np.ndarray, lens: np.ndarray) -> None:
    """Newton's method. The usual fixed-point iteration fails towards the corners of wide lenses."""
    for row in range(len(rays)):
        k1, k2, p1, p2, k3 = lens[row]
        for j in range(rays.shape[1]):
            a, b, step = rays[row, j, 0], rays[row, j, 1], 1e-7
            for _ in range(30):
                x, y = distort(a, b, k1, k2, p1, p2, k3)
                xa, ya = distort(a + step, b, k1, k2, p1, p2, k3)
                xb, yb = distort(a, b + step, k1, k2, p1, p2, k3)
                dx, dy, determinant = (
                    rays[row, j, 0] - x,
                    rays[row, j, 1] - y,
                    (xa - x) * (yb - y) - (xb - x) * (ya - y),
                )
                # Past the radius at which a lens's polynomial turns back there is no answer, only a nearest point.
                if determinant <= 0 or abs(dx) + abs(dy) < 1e-14:
                    break
                a += step * (dx * (yb - y) - dy * (xb - x)) / determinant
                b += step * (dy * (xa - x) - dx * (ya - y)) / determinant
            rays[row, j, 0], rays[row, j, 1] = a, b


def look_along(forward: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Takes directions `[B, 3]`, and returns the level rotations `[B, 3, 3]` from the world to cameras along them."""
    z = forward / np.linalg.norm(forward, axis=1, keepdims=True)
    x = np.cross(z, up)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return np.stack([x, np.cross(z, x), z], axis=1)


def crop(
    intrinsics: np.ndarray,
    rotation: np.ndarray,
    lens: np.ndarray,
    up: np.ndarray,
    ends: np.ndarray,
    span: np.ndarray | int,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rotations `[B, 3, 3]` and focal lengths `[B]` of level, undistorted cameras at the same places.

    Args:
        ends: pixels `[B, 3, 2]`: the point to look at, and two that are to come out `span` `[B]` pixels apart.
    """
    rays = unproject(ends, intrinsics, lens) @ rotation
    up = up / np.linalg.norm(up, axis=1, keepdims=True)
    ray = rays[:, 0] / np.linalg.norm(rays[:, 0], axis=1, keepdims=True)
    # A camera that looks straight down, or data in its own frame, keeps the picture's own up.
    steep = (np.abs((rotation[:, 2] * up).sum(axis=1)) > _STEEP) | (np.abs((ray * up).sum(axis=1)) > 1 - 1e-9)
    turned = look_along(ray, np.where(steep[:, None], -rotation[:, 1], up))
    seen = rays[:, 1:] @ turned.swapaxes(1, 2)
    flat = seen[..., :2] / seen[..., 2:]
    return turned, span / np.linalg.norm(flat[:, 0] - flat[:, 1], axis=1)


def is_sideways(rotation: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Returns `[B]`: whether `crop` turns the picture by nearer a quarter turn than none or a half."""
    x, y, z = np.abs(np.einsum("bij,bj->ib", rotation, up)) / np.linalg.norm(up, axis=1)
    return (x > y) & (z <= _STEEP)


def roll_and_flip(angles: np.ndarray, flipped: np.ndarray) -> np.ndarray:
    """Returns `[B, 3, 3]` that go before a camera's rotation. Angles are in radians."""
    turn, sign = np.zeros((len(angles), 3, 3)), np.where(flipped, -1, 1)
    turn[:, 0, 0], turn[:, 0, 1] = sign * np.cos(angles), sign * np.sin(angles)
    turn[:, 1, 0], turn[:, 1, 1], turn[:, 2, 2] = -np.sin(angles), np.cos(angles), 1
    return turn


def intrinsics_of(focal: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
    """Returns `[B, 3, 3]` with square pixels, from `[B]` and `[B, 2]` or one number."""
    matrices = np.zeros((len(focal), 3, 3))
    matrices[:, 0, 0] = matrices[:, 1, 1] = focal
    matrices[:, :2, 2], matrices[:, 2, 2] = centre, 1
    return matrices
