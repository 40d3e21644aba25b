"""Motion capture: reading, resampling, features and windows. TensorFlow is imported only by what needs it."""

from typing import TYPE_CHECKING

from tfpipe._lazy import lazy_names
from tfpipe.formats.body_model import BodyModels
from tfpipe.motion.bvh import read_bvh
from tfpipe.motion.clip import Clip
from tfpipe.motion.clip_store import clips
from tfpipe.motion.feature_store import statistics
from tfpipe.motion.features import (
    Betas,
    Constant,
    Forward,
    Occluded,
    OccludedSince,
    Poses,
    Positions,
    Rotations6D,
    Trans,
    Up,
)
from tfpipe.motion.modifiers import Normalized, ReplaceOccluded, Statistics, Velocity
from tfpipe.motion.occlusion import RandomOcclusion
from tfpipe.motion.smpl import joints, read_amass, resample, rest_pose
from tfpipe.motion.sources import Amass, Bvh, Lmdb
from tfpipe.motion.splits import ByClip, LastFraction
from tfpipe.motion.unoc import Unoc, unoc_features
from tfpipe.motion.windows import Frames, WholeClips, Window

if TYPE_CHECKING:
    from tfpipe.motion.drawing import save_gif
    from tfpipe.motion.export import export_lmdb
    from tfpipe.motion.loader import load

__all__ = [
    "Amass",
    "Betas",
    "BodyModels",
    "Bvh",
    "ByClip",
    "Clip",
    "Constant",
    "Forward",
    "Frames",
    "LastFraction",
    "Lmdb",
    "Normalized",
    "Occluded",
    "OccludedSince",
    "Poses",
    "Positions",
    "RandomOcclusion",
    "ReplaceOccluded",
    "Rotations6D",
    "Statistics",
    "Trans",
    "Unoc",
    "Up",
    "Velocity",
    "WholeClips",
    "Window",
    "clips",
    "export_lmdb",
    "joints",
    "load",
    "read_amass",
    "read_bvh",
    "resample",
    "rest_pose",
    "save_gif",
    "statistics",
    "unoc_features",
]

__getattr__ = lazy_names(__name__, export_lmdb="export", load="loader", save_gif="drawing")
