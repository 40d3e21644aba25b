"""Draw a motion clip as a stick-figure GIF.

Name a file, as in `tfpipe show walk.bvh` or `tfpipe show walk_poses.npz --body_model=smplh`, or a --dataset.
"""

from pathlib import Path
from typing import Any

from absl import flags

import tfpipe.flags
from tfpipe.cli.quiet import import_tensorflow
from tfpipe.flags import values
from tfpipe.flags.definitions import MOTION_SOURCE_FLAGS, SOURCE_FLAGS

_FLAGS = SOURCE_FLAGS | MOTION_SOURCE_FLAGS
SKIPPED_IN_FLAGFILES = {*tfpipe.flags.ALL_FLAGS, "learning_rate"} - {*_FLAGS}
POSITIONAL = "input"


def define(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_string("input", None, "A .bvh file or an AMASS .npz file.", flag_values)
    flags.DEFINE_string("output", None, "The GIF to write. Unset: the clip's name, in this folder.", flag_values)
    flags.DEFINE_string("clip", "0", "Which clip of --dataset, by number or id.", flag_values)
    flags.DEFINE_float("start", 0, "The first second to draw.", 0, flag_values=flag_values)
    flags.DEFINE_float("seconds", 30, "The most to draw.", 0, flag_values=flag_values)
    flags.DEFINE_integer("size", 400, "The picture's side in pixels.", flag_values=flag_values)
    tfpipe.flags.define(flag_values, only=_FLAGS)


def run(flag_values: flags.FlagValues) -> None:
    clip = _from_file(flag_values) if flag_values.input else _from_dataset(flag_values)
    output = Path(flag_values.output or f"{Path(clip.id).stem}.gif")
    if output.suffix.lower() != ".gif":
        raise ValueError(f"--output={output} must end in .gif.")
    options = {name: getattr(flag_values, name) for name in ("start", "seconds", "size")}
    frames = tfpipe.motion.save_gif(clip, output, **options)
    print(f"{output}: {frames:,} frames from {clip.id}, which lasts {len(clip) / clip.fps:.1f} s")


def _from_file(flag_values: flags.FlagValues) -> Any:
    from tfpipe.flags import for_motion

    return for_motion.file_clip(values.read(flag_values, None), Path(flag_values.input))


def _from_dataset(flag_values: flags.FlagValues) -> Any:
    if not flag_values.dataset or not tfpipe.flags.is_motion(flag_values):
        raise ValueError("Name a .bvh or .npz file, or set --dataset to amass, amass_lmdb, bvh or unoc.")
    if flag_values.dataset == "amass":
        import_tensorflow()
    source = tfpipe.flags.motion_source(flag_values)
    clips = tfpipe.motion.clips(source, cache_dir=flag_values.cache_dir, rebuild=flag_values.rebuild_cache)
    if not flag_values.clip.isdecimal():
        return clips[flag_values.clip]
    if int(flag_values.clip) >= len(clips):
        raise ValueError(f"--clip={flag_values.clip} is past the end: there are {len(clips):,} clips, counted from 0.")
    return clips[int(flag_values.clip)]
