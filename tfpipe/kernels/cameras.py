"""Pinhole cameras with lens distortion, a batch at a time, in float64.

Axes are x right, y down and z forward. `lens` is `[B, 5]`: k1, k2, p1, p2, k3, in OpenCV's order. A pixel's integer
coordinates are those of its centre.
"""

import numpy as np

from tfpipe._jit import brief, inlined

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


def unproject(pixels: np.ndarray, intrinsics: np.ndarray, lens: np.ndarray) -> np.ndarray:
    """Takes `[B, J, 2]`, and returns the points at depth 1 in the cameras' frames, `[B, J, 3]`."""
    rays = np.ones((*pixels.shape[:2], 3))
    rays[..., :2] = (pixels - intrinsics[:, None, :2, 2]) @ np.linalg.inv(intrinsics[:, :2, :2]).swapaxes(1, 2)
    if lens.any():
        _undistort(rays, np.array(lens, np.float64, order="C"))
    return rays


@brief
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
    intrinsics: np.ndarray, rotation: np.ndarray, lens: np.ndarray, up: np.ndarray, ends: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rotations `[B, 3, 3]` and focal lengths `[B]` of level, undistorted cameras at the same places.

    Args:
        ends: pixels `[B, 3, 2]`: the point to look at, and two that are to come out `side` pixels apart.
    """
    rays = unproject(ends, intrinsics, lens) @ rotation
    up = up / np.linalg.norm(up, axis=1, keepdims=True)
    ray = rays[:, 0] / np.linalg.norm(rays[:, 0], axis=1, keepdims=True)
    # A camera that looks straight down, or data in its own frame, keeps the picture's own up.
    steep = (np.abs((rotation[:, 2] * up).sum(axis=1)) > _STEEP) | (np.abs((ray * up).sum(axis=1)) > 1 - 1e-9)
    turned = look_along(ray, np.where(steep[:, None], -rotation[:, 1], up))
    seen = rays[:, 1:] @ turned.swapaxes(1, 2)
    flat = seen[..., :2] / seen[..., 2:]
    return turned, side / np.linalg.norm(flat[:, 0] - flat[:, 1], axis=1)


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
