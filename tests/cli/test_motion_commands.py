import re

import numpy as np
import pytest
from absl import flags
from PIL import Image

import tfpipe
from tfpipe import motion
from tfpipe.cli import main

from support import datasets, motions


@pytest.fixture(scope="module")
def dances(tmp_path_factory):
    return datasets.write_folder(
        tmp_path_factory.mktemp("dances"), {f"{i}.bvh": motions.dance(i, 250) for i in range(4)}
    )


def from_flags(folder, phase, *arguments):
    values = flags.FlagValues()
    tfpipe.flags.define(values)
    values(["program", "--dataset=bvh", f"--manual_dir={folder}", *arguments])
    return tfpipe.flags.dataset(values, phase, as_supervised=False)


def test_train_beats_repeating_the_last_frame(dances, capsys):
    assert main(["train", "--flagfile=bvh", f"--manual_dir={dances}", "--epochs=8", "--remainder=pad"]) == 0
    last = capsys.readouterr().out.splitlines()[-1]
    learned, repeated = map(
        float, re.fullmatch(r"test error \(.*\): (\S+); repeating the last frame: (\S+)", last).groups()
    )
    ends = [motion.read_bvh(path).positions[200:] for path in dances.iterdir()]
    expected = np.mean([np.linalg.norm(end[f + 1 : f + 11] - end[f], axis=2) for end in ends for f in range(29, 40)])
    assert repeated == pytest.approx(expected, rel=1e-3) and learned < 0.7 * repeated


def test_flags_are_the_python_options(dances):
    arguments = [
        "--bvh_scale=0.01",
        "--keep_joints=Hips,LeftHand",
        "--to_up=z",
        "--window_length=5",
        "--window_spacing=2",
    ]
    arguments += [
        "--window_per_clip=random",
        "--input_features=heading,occluded_since",
        "--target_features=rotations6d",
    ]
    arguments += [
        "--normalize_features",
        "--replace_occluded=0",
        "--random_occlusion=0.3",
        "--holdout=clips",
        "--test_share=0.5",
    ]
    source = motion.Bvh(dances, scale=0.01, joints=["Hips", "LeftHand"], to_up="z")
    inputs = [motion.ReplaceOccluded(motion.Normalized(motion.Positions(frame="heading")), 0), motion.OccludedSince()]
    options = {"holdout": motion.ByClip(0.5), "occlusion": motion.RandomOcclusion(0.3, 1)}
    for phase, per_clip in (("train", "random"), ("test", "middle")):
        window, schedule = (
            motion.Window(5, 2, target="next", per_clip=per_clip),
            tfpipe.Schedule(32, phase == "train", 1),
        )
        expected = motion.load(
            source, window, schedule, inputs, motion.Normalized(motion.Rotations6D()), split=phase, **options
        )
        assert datasets.contents(from_flags(dances, phase, *arguments)) == datasets.contents(expected)


def test_flags_for_frames_and_whole_clips(dances):
    assert len(from_flags(dances, "train", "--cut_into=frames", "--window_stride=10", "--batch_size=1")) == 80
    whole = from_flags(dances, "train", "--cut_into=clips", "--buckets=300", "--pad_to=bucket", "--train_on=all")
    assert whole.element_spec["inputs"].shape == (4, 300, 12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--frames_number=3"], "--frames_number is for event datasets"),
        (["--dataset=n_mnist", "--window_length=3"], "--window_length is for motion datasets"),
        (["--body_model=smplh"], "--body_model is for --dataset=amass"),
        (["--dataset=amass", "--bvh_up=z"], "--bvh_up is for BVH files"),
        (["--buckets=9"], "set --cut_into=clips"),
        (["--cut_into=frames", "--window_length=3"], "cannot be used with --cut_into=frames"),
        (["--input_features=speed"], "feature='speed'"),
        (["--reference_joint=Head"], "--reference_joint needs"),
        (["--replace_occluded=zero"], "where a number belongs"),
        (["--manual_dir="], "needs --manual_dir"),
    ],
)
def test_flags_that_cannot_apply(dances, arguments, message):
    with pytest.raises(ValueError, match=message):
        from_flags(dances, "train", *arguments)


def test_prepare_takes_a_training_flagfile_and_a_cure_names_flags(dances, tmp_path, capsys):
    (tmp_path / "mine.cfg").write_text("--flagfile=bvh\n--normalize_features\n--bvh_end_sites\n")
    assert main(["prepare", f"--flagfile={tmp_path / 'mine.cfg'}", f"--manual_dir={dances}"]) == 0
    assert capsys.readouterr().out == "cached: 4 clips, 1,000 frames of 5 joints at 60 Hz\n"
    datasets.write_folder(tmp_path, {"a.bvh": motions.dance(), "b.bvh": motions.dance(frame_time="0.01")})
    assert main(["prepare", "--dataset=bvh", f"--manual_dir={tmp_path}"]) == 1
    assert "Resample all with --bvh_fps" in capsys.readouterr().err


def test_show_draws_the_figure_upright_with_its_left_in_blue(tmp_path):
    z_up = [(name, parent, (x, -z, y), channels) for name, parent, (x, y, z), channels in motions.figure()]
    (tmp_path / "a.bvh").write_bytes(motions.bvh(z_up, [[0, 0, 90] + [0] * 12] * 120))
    assert main(["show", str(tmp_path / "a.bvh"), "--bvh_up=z", f"--output={tmp_path / 'a.gif'}", "--start=1"]) == 0
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.size, gif.n_frames, gif.info["duration"]) == ((400, 400), 25, 40)
        pixels = np.array(gif.convert("RGB"))
    hand, foot = (np.argwhere((pixels == colour).all(axis=2)).mean(axis=0) for colour in ((0, 114, 178), (213, 94, 0)))
    assert hand[0] < foot[0] - 100 and hand[1] > foot[1] + 30


def test_help_by_topic(capsys):
    assert main(["train", "--help=windows"]) == 0
    assert re.search(r"--window_length=27 +Frames in a window", capsys.readouterr().out)
