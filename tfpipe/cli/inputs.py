"""The single files that `tfpipe show` and `tfpipe info` take."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import tfpipe
from tfpipe.flags import definitions, values

if TYPE_CHECKING:
    from tfpipe.pose import Examples

# Any of these marks a clip, or one of the other files that come with AMASS. Events go by too many names to list.
_MOTION_ARRAYS = {"poses", "root_orient", "pose_body", "body_pose", "trans", "betas", "gender", "shapedirs"}


def family_of(file: Path) -> str:
    """Returns `"events"`, `"motion"` or `"pose"`."""
    if (names := array_names(file)) & _MOTION_ARRAYS and not names & {"x", "frames", "events"}:
        return "motion"
    return {".json": "pose", ".bvh": "motion"}.get(file.suffix.lower(), "events")


def array_names(file: Path) -> set[str]:
    """Returns those of a `.npz` file in lower case, and none for any other file."""
    if file.suffix.lower() != ".npz" or not zipfile.is_zipfile(file):
        return set()
    with zipfile.ZipFile(file) as archive:
        return {name.lower().removesuffix(".npy") for name in archive.namelist()}


def people(file: Path, value: values.Values) -> "Examples":
    """Reads COCO's or MPII's JSON."""
    from tfpipe.flags import pose_sources
    from tfpipe.formats.pose import annotations

    if isinstance(annotations.load_json(file), list):
        values.refuse_given(value, definitions.COCO_FLAGS, "is for COCO's format, and this file has MPII's")
        return tfpipe.pose.read_mpii(file, cache_dir=value["cache_dir"])
    return tfpipe.pose.read_coco(file, cache_dir=value["cache_dir"], **pose_sources.coco_options(value))
