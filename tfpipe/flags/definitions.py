"""Every flag's type, default and help, in groups."""

from typing import Any, NamedTuple

from absl import flags

POSE_DATASETS = ("h36m", "mpi_inf_3dhp", "3dpw", "coco", "mpii")
MOTION_DATASETS = ("amass", "amass_lmdb", "bvh", "unoc", "humanml3d")
WINDOW_DATASETS = ("gen1", "1mpx", "dsec", "recordings")
FEATURES = (
    "world",
    "relative",
    "ground",
    "joint",
    "heading",
    "up",
    "forward",
    "rotations6d",
    "poses",
    "trans",
    "betas",
    "velocities",
    "occluded",
    "occluded_since",
    "rotation_matrices",
    "accelerations",
    "angular_velocities",
    "root_velocity",
    "contacts",
    "vertices",
    "vertex_accelerations",
    "dip",
    "dip_target",
    "transpose",
    "transpose_target",
    "avatar_poser",
    "avatar_poser_target",
    "humanml3d",
    "stored",
)


class Definition(NamedTuple):
    parser: flags.ArgumentParser
    default: Any
    help: str


class _ByAxisParser(flags.ArgumentParser):
    """Reads one number, or `y,x` as a list. It also reads such a list as `append_flags_into_file` writes it."""

    def __init__(self, each: flags.ArgumentParser) -> None:
        self._each = each

    def parse(self, argument: Any) -> Any:
        amounts = [self._each.parse(part) for part in str(argument).strip("[]()").split(",")]
        return amounts[0] if len(amounts) == 1 else amounts


def text(default: str | None, help: str) -> Definition:
    return Definition(flags.ArgumentParser(), default, help)


def integer(default: int | None, minimum: int, help: str) -> Definition:
    return Definition(flags.IntegerParser(minimum), default, help)


def real(default: float | None, minimum: float, maximum: float | None, help: str) -> Definition:
    return Definition(flags.FloatParser(minimum, maximum), default, help)


def by_axis(each: Definition) -> Definition:
    return each._replace(parser=_ByAxisParser(each.parser))


def switch(default: bool | None, help: str) -> Definition:
    return Definition(flags.BooleanParser(), default, help)


def several(help: str) -> Definition:
    return Definition(flags.WhitespaceSeparatedListParser(comma_compat=True), None, help)


def one_of(choices: list[str], help: str, unset: bool = False) -> Definition:
    """The first choice is the default, unless that is to be `unset`."""
    return Definition(flags.EnumParser(choices, case_sensitive=False), None if unset else choices[0], help)


def commas(help: str) -> Definition:
    """For entries that may hold spaces."""
    return Definition(flags.ListParser(), None, help)


SOURCE_FLAGS = {
    "dataset": text(
        None,
        "dvs128_gesture, cifar10_dvs, n_caltech101, n_mnist, n_cars, dvs_lip, asl_dvs, shd, ssc, folder; "
        "gen1, 1mpx, dsec, recordings; amass, amass_lmdb, bvh, unoc, humanml3d; "
        "h36m, mpi_inf_3dhp, 3dpw, coco, mpii, or several of those with their rows, as in h36m:24,3dpw:8.",
    ),
    "manual_dir": text(None, "Folder with the dataset's archives or files. Unset: download, where allowed."),
    "data_dir": text(None, "Folder for prepared TFDS data. Unset: ~/tensorflow_datasets."),
    "cache_dir": text(None, "Folder for the disposable cache. Unset: $TFPIPE_CACHE_DIR or ~/.cache/tfpipe."),
    "cache_limit": text(None, "Most that the caches keep, as in 20GB, or none. Unset: $TFPIPE_CACHE_LIMIT or 50GiB."),
}
BATCH_FLAGS = {
    "batch_size": integer(32, 1, "Examples in a global training batch."),
    "remainder": one_of(
        ["keep", "drop", "pad"], "What becomes of a short last training batch. Poses drop it unless told."
    ),
    "shuffle": switch(True, "Shuffle the training data. Other phases never are."),
    "seed": integer(1, 0, "Seed of the order."),
    "workers": integer(None, 1, "Batches or crops built at once. Unset: one a core, up to 8."),
    "max_unconsumed": integer(None, 1, "Most examples built ahead. Unset: workers + 2 batches; for poses, 64."),
    "weighted_by": text(None, "In training, draw each value of this column, such as label, equally often."),
    "views": integer(1, 1, "Augmentations of each training example, as frames, frames_2 and so on."),
    "train_on": text("train", "Split for training. Event datasets take slices such as train[:90%]."),
}
LENGTH_FLAGS = {
    "buckets": several("The buckets' inclusive length limits, such as 100,150,400."),
    "bucket_count": integer(None, 1, "Choose this many limits from the data. --buckets may hold one, as a cap."),
    "tokens": integer(None, 1, "Steps in a batch, padding included. Decides the rows instead of --batch_size."),
    "rows_multiple": integer(1, 1, "Round the rows that --tokens gives down to a multiple of this."),
    "pad_to": one_of(["longest", "bucket"], "Pad to the batch's longest row, or to its bucket's limit."),
    "too_long": one_of(["error", "truncate", "drop"], "What becomes of an example past its limit."),
    "longest_first": switch(False, "Go from the longest example to the shortest, instead of shuffling."),
    "balance": switch(False, "Weight each training batch by its rows over --batch_size."),
    "keep_steps": integer(None, 1, "In training, keep this many random steps of each example, in order."),
}
SEQUENCE_FLAGS = {
    "length_of": several("The field that decides an example's bucket."),
    "max_lengths": several("Fixed widths of other fields, such as question:30."),
    "pad_values": several("What to pad numeric fields with instead of 0, such as tags:-1."),
    "pad_side": one_of(["right", "left"], "Put the padding after each sequence, or before it."),
    "crop_steps": integer(
        None, 1, "In training, keep this many consecutive steps of each example, from a random start."
    ),
    "packing": integer(None, 1, "Pack whole sequences into rows of this length, instead of using buckets."),
    "cache_key": text(None, "Keep the cache of a tf.data.Dataset or of memory maps under this name for later runs."),
    "one_hot_spans": switch(False, "Give span targets as one-hot rows instead of indices."),
    "joined_spans": text(None, "Join the span targets into one field of this name."),
    "cut_off": one_of(["error", "drop", "mask"], "What becomes of an example whose span is truncated away."),
}
EVALUATION_FLAGS = {
    "validate_on": text(None, "Split for validation. Unset: a pose or event dataset's own, or else --test_on."),
    "test_on": text("test", "Split for testing."),
    "batch_size_test": integer(None, 1, "Examples in a validation or test batch. Unset: --batch_size; for poses, 110."),
}
STREAM_FLAGS = {
    "epochs": real(
        None, 0, None, "Make training one stream of this many epochs; 0 is endless. Unset: each loop is an epoch."
    ),
    "start_step": integer(0, 0, "Resume the training stream at this batch. Needs --epochs."),
    "n_done_steps": integer(0, 0, "MeTRAbs's name for --start_step."),
    "shard_index": integer(0, 0, "This worker's slice of every global batch."),
    "shard_count": integer(1, 1, "Number of such workers."),
}
FRAMING_FLAGS = {
    "frames_number": integer(16, 1, "Frames in an example."),
    "split_by": one_of(["number", "time"], "Give each frame an equal number of events, or equal time."),
    "duration": integer(None, 1, "Microseconds in a frame, instead of the two flags above. Lengths then vary."),
    "frame_events": integer(None, 1, "Events in a frame, instead. Lengths then vary."),
    "frame_stride": integer(None, 1, "With either, from one frame's start to the next one's, so that they overlap."),
    "frame_edges": several("The frames' edges in microseconds, instead."),
    "representation": one_of(
        ["counts", "voxels", "surface", "raw", "stacked_histogram", "flow_grid"],
        "Voxels and the last two take --frames_number bins.",
    ),
    "normalize_grid": switch(True, "Give a flow grid's non-zero cells a mean of 0 and a deviation of 1."),
    "surface_tau": real(50_000, 0, None, "A time surface's decay, in microseconds."),
    "raw_length": integer(None, 1, "Pad or cut raw events to this many."),
    "time_major": switch(False, "Give batches as [T, B, ...]."),
    "one_hot_labels": switch(False, "Give labels as one-hot rows. With mixup or cutmix they are in every phase."),
    "dtype": text("float32", "Type of the frames or crops. Integer types saturate. Windows of histograms: uint8."),
    "data_format": one_of(
        ["channels_last", "channels_first", "NHWC", "NCHW", "flat"],
        "Where the channels' axis is. A flat frame is one vector, which is the default for audio.",
    ),
    "backend": one_of(["auto", "numba", "cupy"], "Where events are framed."),
}
READING_FLAGS = {
    "sensor_size": several("Height and width for --dataset=folder or recordings. Unset: from a folder's files."),
    "event_columns": text(None, "The order of the columns in files that do not name them, such as txyp."),
    "time_unit": one_of(["us", "s", "ms", "ns"], "The unit of times in files that do not tell it.", unset=True),
    "event_stream": text(None, "The HDF5 group, ROS topic or camera to read, where a file has several."),
}
FOLDER_FLAGS = {
    "file_suffixes": several("The endings of a folder's recordings, such as .h5. Unset: those found."),
    "targets_table": text(None, "A CSV table with an id column, whose other columns become fields."),
    "target_names": commas(
        "The fields that supervised batches have as targets. Unset: all numbers, or a segment's label."
    ),
    "split_lists": commas("Files that name each split's recordings or clips, as in train:train.txt,test:test.txt."),
}
# The options of `events.Windows`, and what else only long recordings take. `--window_*` are motion's.
STEP_FLAGS = {
    "step_duration": integer(50_000, 1, "Microseconds in a window of a long recording."),
    "step_count": integer(1, 1, "Windows in a sample."),
    "step_stride": integer(None, 1, "Microseconds from one window's end to the next one's. Unset: --step_duration."),
    "step_order": one_of(
        ["random", "stream", "mixed"],
        "In a stream, each row continues in the next batch. With stream or mixed, evaluation is a stream.",
    ),
    "step_inclusive": switch(False, "A window also holds the events at its very end, as RVT's do."),
    "recipe": one_of(["none", "rvt", "e_raft"], "Choose and align the labels of gen1, 1mpx or dsec as this work does."),
    "max_boxes": integer(None, 1, "Pad each window's boxes to this many. Unset: the most at any time in the split."),
}
TIMED_LABEL_FLAGS = {
    "read_labels": switch(True, "Read the table beside each file of --dataset=recordings. Turn it off for inference."),
    "label_time_unit": one_of(["us", "s", "ms", "ns"], "The unit of times in tables that do not tell it.", unset=True),
    "class_names": commas("The names of those tables' classes, from class 0."),
    "point_columns": commas("Their columns that are positions in pixels, as in ball_x:ball_y, or none. Unset: found."),
}
LONG_RECORDING_FLAGS = STEP_FLAGS | TIMED_LABEL_FLAGS
PREPROCESS_FLAGS = {
    "frame_size": several("Give frames this height and width, such as 48,48."),
    "frame_resize": one_of(["sum", "bilinear"], "How: by adding up the events, or as PyTorch resizes images."),
    "frame_crop": several("Keep the middle of the sensor, of this height and width."),
    "time_range": several("Keep these microseconds, such as 0,1500000. One number is the start."),
    "time_clock": one_of(["first_event", "recording"], "What time 0 is."),
    "time_window": integer(None, 1, "Keep this many microseconds from the middle of each example."),
    "merge_polarities": switch(False, "One channel for OFF and ON."),
    "clip_counts": integer(None, 1, "The largest count. 1 gives binary frames. Unset, a stacked histogram has 10."),
    "hot_pixels": real(None, 0, None, "Drop the pixels that fire more often than this, in Hz."),
    "refractory": integer(None, 0, "Drop an event whose pixel fired within these microseconds."),
    "denoise": integer(None, 1, "Keep an event only if a neighbour fired within these microseconds."),
    "slice_duration": integer(None, 1, "Cut recordings into examples of these microseconds."),
    "slice_events": integer(None, 1, "Or of this many events."),
    "slice_overlap": integer(0, 0, "How much of a slice the next repeats, in the same unit."),
    "slice_last": one_of(["keep", "drop"], "What becomes of a short last slice."),
}
SELECTION_FLAGS = {
    "keep_classes": commas("Names or numbers of the classes to load. Unset: all."),
    "holdout_seed": integer(None, 0, "Shuffle each class first. Unset: per_class does not, and folds takes 0."),
    "fold_count": integer(5, 2, "The number of folds."),
    "fold_index": integer(0, 0, "The one that is held out."),
    "keep_test": switch(False, "Keep the dataset's own test split, and hold out validation from its train split."),
}
# Each is `aug_` and the name of an option of `events.Augment`.
AUGMENT_FLAGS = {
    "aug_flip_x": real(0, 0, 1, "The probability of mirroring left and right. Labels follow."),
    "aug_flip_y": real(0, 0, 1, "The probability of mirroring top and bottom."),
    "aug_zoom": several("Magnification: a number, or least,most."),
    "aug_shear": several("Degrees either way, or least,most."),
    "aug_rotate": several("Degrees either way, or least,most."),
    "aug_smooth": switch(False, "Those three leave no lattice of empty or doubled pixels."),
    "aug_shift": by_axis(integer(0, 0, "The most pixels either way: a number, or y,x.")),
    "aug_wrap": switch(False, "What the shift pushes out comes in on the other side."),
    "aug_jitter": by_axis(real(0, 0, None, "Deviation of each event's place, in pixels: a number, or y,x.")),
    "aug_crop": several("A random part of this height and width. Evaluation takes the middle, or all of a window."),
    "aug_swap_polarity": real(0, 0, 1, "The probability of exchanging ON and OFF."),
    "aug_time_window": integer(None, 1, "Keep these microseconds from a random start. Evaluation takes the middle."),
    "aug_time_crop": several("The share of the time to keep: a number, or least,most."),
    "aug_reverse_time": real(0, 0, 1, "The probability of playing backwards. Labels follow."),
    "aug_stretch": several("Multiplies times: a number, or least,most."),
    "aug_time_jitter": real(0, 0, None, "Deviation of each event's time, in microseconds."),
    "aug_drop": several("The probability of dropping each event: a number, or least,most."),
    "aug_drop_time": several("The share of the time to empty, likewise."),
    "aug_drop_area": several("The share of each side that an emptied box has, likewise."),
    "aug_noise": several("Added events as a share of the own, likewise. For motion, the deviation of positions."),
    "aug_one_of": several("Names of the above, such as drop,drop_time,nothing, of which each example gets --aug_pick."),
    "aug_pick": integer(1, 1, "How many of those."),
    "aug_mixup": real(0, 0, None, "Mixup's alpha."),
    "aug_cutmix": real(0, 0, None, "CutMix's alpha."),
    "aug_mix_odds": real(1, 0, 1, "The probability of mixing at all."),
    "aug_swaps": commas("Classes that a flip or a reversal exchanges, as in flip_x:left/right. flip_x alone: none."),
}
EVENT_ONLY_FLAGS = FRAMING_FLAGS | READING_FLAGS | FOLDER_FLAGS | PREPROCESS_FLAGS | SELECTION_FLAGS | AUGMENT_FLAGS
EVENT_ONLY_FLAGS |= LONG_RECORDING_FLAGS
AMASS_FLAGS = {
    "body_model": text(None, "A SMPL, SMPL+H or SMPL-X file, or a folder with one for each gender."),
    "body_gender": one_of(["clip", "neutral", "female", "male"], "Which of those models a clip gets."),
    "subsets": several("The AMASS subsets to take, such as CMU,KIT. Unset: all that are there."),
    "source_fps": commas("True rates: by subset for AMASS, as in KIT:100,SSM:60; one number for BVH."),
    "flavour": one_of(["smplh", "smplx"], "Take only this kind of AMASS file.", unset=True),
    "skip_damaged": switch(False, "Leave damaged AMASS files out with a warning, instead of stopping."),
}
# What AMASS's clips hold. The LMDB export has one layout, and takes none of these.
AMASS_CLIP_FLAGS = {
    "amass_fps": real(None, 0, None, "Resample all clips to this rate. Unset: 60, or a single file's own."),
    "amass_hands": switch(False, "Add the 30 joints of the fingers."),
    "amass_betas": integer(10, 1, "How many of a clip's betas are kept and shape its joints. AMASS has 16."),
}
HUMANML3D_FLAGS = {
    "humanml3d_amass": text(None, "Build HumanML3D from this folder of AMASS, with --body_model."),
    "humanml3d_index": text(None, "Its index.csv for that. Unset: in --manual_dir, or beside it."),
    "humanml3d_humanact12": text(None, "The folder or archive of HumanAct12's joints. Unset: beside the index."),
}
BVH_FLAGS = {
    "bvh_scale": real(None, 0, None, "Multiplies lengths: 0.01 gives metres from centimetres."),
    "bvh_up": one_of(["y", "z", "x"], "The files' up axis."),
    "bvh_forward": text(None, "Where the rest pose looks, such as x or -z. Unset: z, or -y where z is up."),
    "bvh_rest_up": text(None, "The axis along which the rest pose stands, such as x or -z. Unset: --bvh_up."),
    "bvh_root": text(None, "The name of the joint that carries the motion. Unset: found from the motion."),
    "bvh_fps": real(None, 0, None, "Resample all files to this rate."),
    "bvh_end_sites": switch(False, "Keep End Sites as joints."),
    "bvh_skip_frames": integer(0, 0, "Frames to leave out at each file's start."),
    "bvh_include": commas("Patterns of the files to take, such as walk*."),
    "bvh_exclude": commas("Patterns of the files to leave out."),
}
CLIP_FLAGS = {
    "keep_joints": commas("Names of the joints to keep. Unset: all."),
    "keep_parents": switch(False, "Keep their ancestors too, so that local rotations stay the file's."),
    "to_up": one_of(["y", "z", "x"], "Turn the world so that this axis is up.", unset=True),
    "reference_skeleton": text(None, "A BVH file or a body model whose bones every clip gets."),
    "reference_gender": one_of(
        ["neutral", "female", "male"],
        "Take those bones from this model in that folder, or in --body_model.",
        unset=True,
    ),
    "rebuild_cache": switch(False, "Read the clips or sequences again, and compute the features again."),
}
WINDOW_FLAGS = {
    "window_length": integer(27, 1, "Frames in a window."),
    "window_target": one_of(["next", "last", "middle", "whole"], "The frames that are the target. Lifting: middle."),
    "window_ends": one_of(
        ["inside", "repeat"], "Repeat end frames to make every frame a target. Unset: only in lifting.", unset=True
    ),
    "window_horizon": integer(1, 1, "How many next frames."),
    "window_per_clip": one_of(["random", "first", "middle"], "Take one window a clip.", unset=True),
    "too_short": one_of(["drop", "pad", "error"], "What becomes of a clip without a window."),
    "window_spacing": integer(1, 1, "Frames from one frame of a window to the next."),
    "window_stride": integer(1, 1, "Frames from one window's start to the next one's."),
}
WHOLE_CLIP_FLAGS = {
    "clip_min_length": integer(None, 1, "Leave out whole clips of fewer frames. Unset: 40 for humanml3d."),
    "clip_max_length": integer(None, 1, "Leave out those of more frames. Unset: 199 for humanml3d."),
    "clip_multiple": integer(None, 1, "Crop each to a multiple of this many frames. Unset: 4 for humanml3d."),
    "clip_shorten": real(None, 0, 1, "The probability of one multiple less. Unset: a third for humanml3d."),
}
SEGMENT_FLAGS = {
    "segments_table": text(None, "A CSV table of labelled parts of clips, from which examples are then cut."),
    "segments_unit": one_of(["seconds", "milliseconds", "frames"], "Its unit, if no heading tells it.", unset=True),
    "segments_fps": real(None, 0, None, "The rate at which it counts frames. Unset: the loaded clips'."),
}
# Each is `aug_` and the name of an option of `motion.Augment`. `--aug_noise` is among the events'.
MOTION_AUGMENT_FLAGS = {
    "aug_mirror": real(0, 0, 1, "The probability of mirroring motion, with left and right joints exchanged."),
    "aug_yaw": real(0, 0, 180, "The most degrees to turn it either way about the up axis."),
    "aug_speed": several("How many times as fast it plays: a number, or least,most."),
    "aug_noise_distribution": one_of(["normal", "uniform"], "That of motion's --aug_noise."),
    "aug_clean_targets": switch(False, "Leave that noise out of the targets."),
}
TRANSFORM_FLAGS = MOTION_AUGMENT_FLAGS | {
    "canonical": one_of(["first", "last"], "Put this input frame at the origin, facing forward.", unset=True),
}
CONTACT_FLAGS = {
    "contact_joints": commas("Names of the joints that contacts has. Unset: the ankles and toes."),
    "contact_speed": real(0.4, 0, None, "The most that one in contact moves, in leg lengths a second."),
    "contact_height": real(0.15, 0, None, "The most that it is above the floor, in leg lengths."),
    "contact_floor": text(None, "The floor's height, or clip for each clip's own. Unset: 0."),
    "contact_leg_length": real(None, 0, None, "A leg's length in the clips' units. Unset: measured."),
}
VERTEX_FLAGS = {
    "vertex_ids": several("The numbers of the vertices of --body_model that the features of vertices have."),
    "vertex_mesh": one_of(["smpl", "smplx"], "The mesh that those count in."),
    "vertex_betas": integer(None, 0, "Shape them with only this many betas. Unset: all of a clip's."),
}
FEATURE_OPTION_FLAGS = {
    "heading_from": commas("root, hips, or the names of the left and right hip and shoulder. Unset: root."),
    "rotation_frame": one_of(
        ["parent", "world", "joint"], "What rotations are relative to. joint is --reference_joint."
    ),
    "acceleration_spacing": integer(1, 1, "Frames either way over which accelerations are taken."),
    **CONTACT_FLAGS,
    **VERTEX_FLAGS,
}
FEATURE_FLAGS = {
    "cut_into": one_of(["windows", "frames", "clips"], "What an example is."),
    "input_features": several(f"Any of {', '.join(FEATURES)}, or a UNOC set. Unset: world, or humanml3d for it."),
    "target_features": several("The same for the targets. Unset: the inputs'."),
    "reference_joint": text(None, "The joint that features are relative to. Unset: the root."),
    "normalize_features": switch(False, "Scale features by their mean and deviation in --train_on."),
    "replace_occluded": text(None, "What hidden inputs become: a number, last_known, keep or random."),
    "random_occlusion": real(0, -1, 1, "Probability of random occlusion. If negative, it adds to the real one."),
}
MOTION_HOLDOUTS = ["last", "clips"]
EVENT_HOLDOUTS = ["per_class", "folds", "subjects", "spikingjelly", "tebn", "numeric"]
HOLDOUT_FLAGS = {
    "holdout": one_of(
        MOTION_HOLDOUTS + EVENT_HOLDOUTS,
        "Make the splits: of motion, from each clip's end or from whole clips; of events, in the other ways.",
        unset=True,
    ),
    "test_share": real(0.2, 0, 1, "The share that --holdout gives to test."),
    "validation_share": real(0, 0, 1, "The share that it gives to validation."),
}
MIXING_FLAGS = {
    "train_mixed": switch(True, "Pair each 3D training batch with a 2D one."),
    "dataset2d": text("mpii", "The 2D stream: mpii, coco, or several with their rows, as in mpii:16,coco:16."),
    "manual_dir_2d": text(None, "Its folder, or one that holds it by name. Unset: --manual_dir."),
    "train_on_2d": text("trainval", "Its split."),
    "batch_size_2d": integer(32, 1, "Examples in its global batch."),
    "keep_joints_2d": commas("Names of its joints to keep. Unset: all."),
}
SUBJECT_FLAGS = {
    "train_subjects": several("Numbers of the subjects to train on. Unset: the usual ones that no other list has."),
    "valid_subjects": several("The same for validation."),
    "test_subjects": several("The same for testing."),
}
COCO_FLAGS = {
    "joint_names": commas("Names of the joints of a file in COCO's format, if its own are absent or wrong."),
    "coco_category": text(None, "The name or id of the category to read, where they have different joints."),
    "min_joint_score": real(None, 0, None, "Where its joints have a detector's scores, the least that is a label."),
}
ANNOTATION_FLAGS = COCO_FLAGS | {
    "detections": commas(
        "A detector's 2D points: a file, or train:a.npy,test:b.npy; own for those of 3DPW or of your examples; or none."
    ),
    "detection_joints": commas("Names of that file's joints, or a ready set such as coco. Unset: the dataset's."),
    "correct_s9": switch(None, "Move three misplaced recordings of Human3.6M's S9 back. Unset: warn of them."),
    "reversible": switch(False, "Add each row's index, and the fields that pose.uncrop needs."),
}
LIFTING_FLAGS = {
    "lifting": switch(False, "Load windows of 2D keypoints with 3D targets, by --window_*, instead of crops."),
    "lifting_root": commas("The joint that targets are relative to, or several for their mean. Unset: the pelvis."),
    "image_size": several("Height and width that normalise the keypoints, where the annotations give none."),
    "test_flip": switch(False, "In validation and testing, give each window mirrored as well, as keypoints_2."),
}
CROP_FLAGS = {
    "keypoints_only": switch(False, "Leave the images out. A motion dataset is then seen by random cameras."),
    "train_frame_step": integer(1, 1, "Train on every this many frames of a video."),
    "test_frame_step": integer(1, 1, "The same for validation and testing."),
    "multiepoch_test": switch(False, "Go through the test data --epochs times."),
    "proc_side": integer(256, 2, "The crops' side in pixels."),
    "crop_size": several("Or their height and width, such as 256,192."),
    "universal_skeleton": switch(False, "Rescale the 3D targets to a standard body size."),
}
IMAGE_FLAGS = {
    "missing_images": one_of(["error", "drop", "unchecked"], "What becomes of examples whose image file is absent."),
    "antialias_train": integer(1, 1, "Render training crops at this many times their side, and average."),
    "antialias_test": integer(4, 1, "The same for the other phases."),
    "image_interpolation_train": one_of(["nearest", "linear"], "How training crops are sampled."),
    "image_interpolation_test": one_of(["linear", "nearest"], "How the others are."),
    "reduced_decode": switch(False, "Decode a JPEG smaller where the crop shrinks it twice or more."),
    "exif_orientation": one_of(
        ["apply", "ignore"], "Whether photos are annotated as they are shown. Unset: by their sizes.", unset=True
    ),
}
GEOMETRY_FLAGS = {
    "test_aug": switch(False, "Augment validation and test examples too, but never flip them."),
    "geom_aug": switch(True, "Shift, zoom, roll and flip."),
    "shift_aug": real(10, 0, 100, "The most shift, in percent of the box."),
    "scale_aug_up": real(25, 0, None, "The most zoom in, in percent."),
    "scale_aug_down": real(25, 0, 99, "The most zoom out, in percent."),
    "rot_aug": real(20, 0, 180, "The most roll, in degrees."),
    "full_rot_aug_prob": real(0, 0, 1, "The probability of rolling by up to 180 degrees instead."),
    "partial_visibility": switch(False, "Show only a part of every box, in every phase."),
    "partial_visibility_prob": real(0, 0, 1, "The probability of that when augmenting."),
}
APPEARANCE_FLAGS = {
    "color_aug": switch(True, "Change brightness, contrast, hue and saturation."),
    "occlude_aug_prob": real(0.7, 0, 1, "The probability of an occlusion, by erasing or by pasting."),
    "occlude_aug_scale": real(0.8, 0, 3, "Multiplies their size."),
    "occluders_dir": text(None, "Folder of cut-outs with alpha. Unset: nothing is pasted."),
    "background_aug_prob": real(0, 0, 1, "The probability of a new background, for examples with a mask."),
    "backgrounds_dir": text(None, "Folder of photos for that."),
}
POSE_FLAGS = MIXING_FLAGS | SUBJECT_FLAGS | CROP_FLAGS | IMAGE_FLAGS | GEOMETRY_FLAGS | APPEARANCE_FLAGS
POSE_FLAGS |= ANNOTATION_FLAGS | LIFTING_FLAGS
MOTION_SOURCE_FLAGS = AMASS_FLAGS | AMASS_CLIP_FLAGS | HUMANML3D_FLAGS | BVH_FLAGS | CLIP_FLAGS
MOTION_EXAMPLE_FLAGS = WINDOW_FLAGS | WHOLE_CLIP_FLAGS | SEGMENT_FLAGS | FEATURE_FLAGS | FEATURE_OPTION_FLAGS
MOTION_EXAMPLE_FLAGS |= TRANSFORM_FLAGS
MOTION_FLAGS = MOTION_SOURCE_FLAGS | MOTION_EXAMPLE_FLAGS | HOLDOUT_FLAGS
# What describes an event dataset's training batches, and any dataset's.
EVENT_FLAGS = SOURCE_FLAGS | EVENT_ONLY_FLAGS | BATCH_FLAGS | LENGTH_FLAGS | HOLDOUT_FLAGS | SUBJECT_FLAGS
DATASET_FLAGS = EVENT_FLAGS | MOTION_FLAGS | POSE_FLAGS
ALL_FLAGS = DATASET_FLAGS | SEQUENCE_FLAGS | EVALUATION_FLAGS | STREAM_FLAGS
# Event flags that pose crops read too.
FORMAT_NAMES = ("dtype", "data_format")
# And those that motion reads.
SHARED_WITH_MOTION = ("aug_noise", "split_lists", "target_names")
# A program that was written before these existed may have flags of these names, and keeps them.
YIELDING_NAMES: tuple[str, ...] = (
    "weighted_by",
    "views",
    "pad_side",
    "crop_steps",
    "packing",
    "cache_key",
    "cache_limit",
)
YIELDING_NAMES += ("event_columns", "time_unit", "event_stream", *FOLDER_FLAGS)
YIELDING_NAMES += ("frame_stride", "frame_resize", "time_window", "aug_smooth", "aug_time_window")
YIELDING_NAMES += ("normalize_grid", *LONG_RECORDING_FLAGS)
YIELDING_NAMES += ("bvh_rest_up", "bvh_root", "keep_parents", "reference_gender", *AMASS_CLIP_FLAGS, *HUMANML3D_FLAGS)
YIELDING_NAMES += (*WHOLE_CLIP_FLAGS, *SEGMENT_FLAGS, *FEATURE_OPTION_FLAGS, *TRANSFORM_FLAGS)
YIELDING_NAMES += ("window_ends", "crop_size", "universal_skeleton", "exif_orientation")
YIELDING_NAMES += (*ANNOTATION_FLAGS, *LIFTING_FLAGS)
# `tfpipe train`'s own, which the other commands skip in a flagfile.
TRAINING_NAMES = ("learning_rate", "checkpoint_dir", "save_steps")
# What `--help=topic` lists.
TOPICS = {
    "events": FRAMING_FLAGS,
    "folder": READING_FLAGS | FOLDER_FLAGS,
    "recordings": LONG_RECORDING_FLAGS,
    "preprocess": PREPROCESS_FLAGS,
    "event_augment": AUGMENT_FLAGS,
    "splits": HOLDOUT_FLAGS | SELECTION_FLAGS | SUBJECT_FLAGS,
    "lengths": LENGTH_FLAGS,
    "clips": MOTION_SOURCE_FLAGS,
    "windows": WINDOW_FLAGS | FEATURE_FLAGS | WHOLE_CLIP_FLAGS | SEGMENT_FLAGS | FEATURE_OPTION_FLAGS,
    "motion_augment": TRANSFORM_FLAGS | {"aug_noise": AUGMENT_FLAGS["aug_noise"]},
    "poses": MIXING_FLAGS | SUBJECT_FLAGS | ANNOTATION_FLAGS | CROP_FLAGS | IMAGE_FLAGS,
    "lifting": LIFTING_FLAGS | WINDOW_FLAGS,
    "augment": GEOMETRY_FLAGS | APPEARANCE_FLAGS,
}
