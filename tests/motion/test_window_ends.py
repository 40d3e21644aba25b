"""Windows whose target is their middle frame, and windows that repeat a clip's ends."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose

from tfpipe import Schedule, motion
from tfpipe.motion import Augment, Positions, Window

# It takes the transforming path, and changes nothing.
NOTHING = Augment(mirror=1e-300)


def counting(*lengths):
    """Frame f of clip c has one joint, at (100 c + f, f squared, 0), and no rotation."""
    frames = [np.arange(n)[:, None, None] ** np.array([1, 2, 0]) * [1, 1, 0] for n in lengths]
    moved = [each + np.array([100 * c, 0, 0]) for c, each in enumerate(frames)]
    return [motion.Clip(["a"], each, 1, id=str(c), poses=0 * each, parents=[-1]) for c, each in enumerate(moved)]


def everything(clips, window, feature=None, **options):
    return motion.Loader(clips, window, Schedule(999), feature, feature or Positions(), **options).batch(0)


def frames(batch, field="inputs"):
    return batch[field][..., 0].tolist()


def test_the_middle_frame_is_the_target():
    batch = everything(counting(7), Window(3, spacing=2, target="middle"))
    assert frames(batch) == [[0, 2, 4], [1, 3, 5], [2, 4, 6]] and frames(batch, "targets") == [2, 3, 4]


@settings(max_examples=25)
@given(st.sampled_from([1, 3, 9]), *[st.integers(1, 4)] * 2, st.sampled_from(["last", "middle"]))
def test_repeated_ends_make_every_frame_a_target(length, spacing, stride, target):
    batch = everything(counting(1, 6, 11), Window(length, spacing, stride, target, ends="repeat"))
    offsets = (np.arange(length) - {"last": length - 1, "middle": length // 2}[target]) * spacing
    targets = [(100 * c, n, f) for c, n in enumerate((1, 6, 11)) for f in range(0, n, stride)]
    assert frames(batch) == [(first + (f + offsets).clip(0, n - 1)).tolist() for first, n, f in targets]
    assert frames(batch, "targets") == [first + f for first, _, f in targets]
    assert batch["start"].tolist() == [f + offsets[0] for *_, f in targets]


@pytest.mark.parametrize(
    ("length", "options", "expected"),
    [
        (7, {"stride": 3}, [[0, 1, 2], [3, 4, 5], [6, 6, 6]]),
        (6, {"stride": 3}, [[0, 1, 2], [3, 4, 5]]),
        (7, {"stride": 8}, [[0, 1, 2]]),
        (2, {}, [[0, 1, 1]]),
        (4, {"spacing": 2}, [[0, 2, 3], [1, 3, 3]]),
    ],
)
def test_whole_windows_go_on_to_the_last_frame(length, options, expected):
    batch = everything(counting(length), Window(3, target="whole", ends="repeat", **options))
    assert frames(batch) == frames(batch, "targets") == expected


@pytest.mark.parametrize(
    ("options", "augment", "lengths"),
    [
        ({"stride": 3}, None, [3, 3, 1]),
        ({"stride": 3}, NOTHING, [3, 3, 1]),
        ({"stride": 3, "spacing": 2}, None, [3, 2]),
        ({"stride": 3}, Augment(speed=(2, 2)), [3, 2, 1]),
    ],
)
def test_repeated_frames_of_a_whole_window_are_no_targets(options, augment, lengths):
    window = Window(3, target="whole", ends="repeat", **options)
    batch, mask = everything(counting(7), window, augment=augment), [[t < n for t in range(3)] for n in lengths]
    assert batch["targets_length"].tolist() == lengths and batch["targets_mask"].tolist() == mask
    inputs, _, weights = everything(counting(7), window, augment=augment, as_supervised=True)
    assert inputs.shape == (len(lengths), 3, 3) and weights.tolist() == mask


@pytest.mark.parametrize("target", ["last", "middle", "whole"])
def test_transformed_and_drawn_features_repeat_as_stored_ones_do(target):
    window, split = Window(5, 2, target=target, ends="repeat"), {"holdout": motion.LastFraction(0.5), "split": "test"}
    feature = Positions() + motion.Acceleration(Positions())
    stored = everything(counting(12, 4), window, feature, **split)
    assert stored["inputs"][:2, :, 0].min() == 6, "the training frames stay out"
    for other, options in ((feature, {"augment": NOTHING}), (lambda clip, rng: feature(clip), {})):
        batch = everything(counting(12, 4), window, other, **split, **options)
        assert_allclose(batch["inputs"], stored["inputs"])
        assert_allclose(batch["targets"], stored["targets"])


def test_another_speed_keeps_each_target_on_its_frame():
    batch = everything(counting(5), Window(5, target="middle", ends="repeat"), augment=Augment(speed=(2, 2)))
    assert frames(batch, "targets") == [0, 1, 2, 3, 4]
    assert frames(batch)[:3] == [[0, 0, 0, 2, 4], [1, 1, 1, 3, 3], [0, 0, 2, 4, 4]]


@pytest.mark.parametrize(("anchor", "step"), [("first", 0), ("last", -1)])
def test_canonical_takes_the_repeated_frame(anchor, step):
    window, split = Window(7, target="middle", ends="repeat"), {"holdout": motion.LastFraction(0.5), "split": "test"}
    plain = everything(counting(10), window, **split)["inputs"][..., 0]
    moved = everything(counting(10), window, canonical=anchor, **split)["inputs"][..., 0]
    assert_allclose(moved, plain - plain[:, [step]], atol=1e-5)


def test_canonical_windows_are_measured_on_clips_shorter_than_they_are():
    found = motion.statistics(counting(3), Positions(), window=Window(9, ends="repeat"), canonical="first")
    assert found.mean[0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 4, "target": "middle"}, "no middle: use length=5"),
        ({"target": "middle", "too_short": "pad"}, "use ends='repeat'"),
        ({"ends": "repeat", "too_short": "error"}, "no clip is too short"),
        ({"ends": "repeat", "target": "next"}, "make up the frames"),
        ({"ends": "edge"}, "'inside', 'repeat'"),
    ],
)
def test_bad_windows_name_the_cure(options, message):
    with pytest.raises(ValueError, match=message):
        Window(**{"length": 3} | options)
