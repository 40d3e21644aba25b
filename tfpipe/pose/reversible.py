"""What crops and lifting windows both add to a batch with `reversible=True`, for `uncrop` to read."""

import numpy as np

from tfpipe.core.fields import Batch, Field
from tfpipe.pose.camera import Camera

CAMERA_FIELDS = {"orig_intrinsics": Field((3, 3)), "orig_distortion": Field((5,)), "cam_loc_residual": Field((3,))}


def camera_values(cameras: Camera) -> Batch:
    """Returns `CAMERA_FIELDS` in float64, for a camera a row."""
    return {
        "orig_intrinsics": cameras.intrinsics,
        "orig_distortion": cameras.distortion,
        # Some datasets lie kilometres from their origin, where float32 has steps of half a millimetre.
        "cam_loc_residual": cameras.position - cameras.position.astype(np.float32),
    }


def joint_order(flipped: np.ndarray, mirror: np.ndarray) -> np.ndarray:
    """Returns int32 `[B, J]`: `mirror` in the flipped rows, and the joints' own order in the others."""
    return np.where(flipped[:, None], mirror, np.arange(len(mirror))).astype(np.int32)
