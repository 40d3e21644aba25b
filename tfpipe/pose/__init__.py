"""Crops of people with 3D and 2D joints. TensorFlow is imported only by what needs it."""

from typing import TYPE_CHECKING

from tfpipe._lazy import lazy_names

if TYPE_CHECKING:
    from tfpipe.motion.windows import Window as Window
    from tfpipe.pose.augment import Augment as Augment
    from tfpipe.pose.camera import Camera as Camera
    from tfpipe.pose.data.datasets import read as read
    from tfpipe.pose.data.examples import Examples as Examples
    from tfpipe.pose.data.readers import (
        read_3dhp as read_3dhp,
        read_3dpw as read_3dpw,
        read_boxes as read_boxes,
        read_coco as read_coco,
        read_h36m as read_h36m,
        read_mpii as read_mpii,
    )
    from tfpipe.pose.gathering import gather_labels as gather_labels
    from tfpipe.pose.joints import (
        COCO as COCO,
        H36M as H36M,
        MPI_INF_3DHP as MPI_INF_3DHP,
        MPII as MPII,
        MPII_LIMBS as MPII_LIMBS,
        PANOPTIC as PANOPTIC,
        SMPL as SMPL,
        SMPL22 as SMPL22,
        JointSet as JointSet,
    )
    from tfpipe.pose.lifting.loader import WindowLoader as WindowLoader, load_windows as load_windows
    from tfpipe.pose.loader import Loader as Loader, load as load
    from tfpipe.pose.motion_views import MotionViews as MotionViews
    from tfpipe.pose.pictures import draw_poses as draw_poses, save_sheet as save_sheet
    from tfpipe.pose.predictions import average_views as average_views, uncrop as uncrop
    from tfpipe.pose.scores.breakdown import Scores as Scores
    from tfpipe.pose.scores.coco import CocoResults as CocoResults
    from tfpipe.pose.scores.functions import (
        auc as auc,
        mpjpe as mpjpe,
        n_mpjpe as n_mpjpe,
        pa_mpjpe as pa_mpjpe,
        pck as pck,
    )
    from tfpipe.pose.scores.metrics import AUC as AUC, MPJPE as MPJPE, PAMPJPE as PAMPJPE, PCK as PCK
    from tfpipe.pose.streams import joint_set as joint_set

__getattr__, __dir__, __all__ = lazy_names(__name__, __file__)
