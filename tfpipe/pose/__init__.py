"""Crops of people with 3D and 2D joints. TensorFlow is imported only by what needs it."""

from typing import TYPE_CHECKING

from tfpipe._lazy import lazy_names
from tfpipe.pose.augment import Augment
from tfpipe.pose.camera import Camera
from tfpipe.pose.datasets import read
from tfpipe.pose.drawing import save_sheet
from tfpipe.pose.examples import Examples
from tfpipe.pose.joints import COCO, H36M, MPI_INF_3DHP, MPII, MPII_LIMBS, PANOPTIC, SMPL, SMPL22, JointSet
from tfpipe.pose.readers import read_3dhp, read_3dpw, read_coco, read_h36m, read_mpii
from tfpipe.pose.streams import joint_set

if TYPE_CHECKING:
    from tfpipe.pose.loader import load
    from tfpipe.pose.motion_views import MotionViews

__all__ = [
    "COCO",
    "H36M",
    "MPII",
    "MPII_LIMBS",
    "MPI_INF_3DHP",
    "PANOPTIC",
    "SMPL",
    "SMPL22",
    "Augment",
    "Camera",
    "Examples",
    "JointSet",
    "MotionViews",
    "joint_set",
    "load",
    "read",
    "read_3dhp",
    "read_3dpw",
    "read_coco",
    "read_h36m",
    "read_mpii",
    "save_sheet",
]

__getattr__ = lazy_names(__name__, load="loader", MotionViews="motion_views")
