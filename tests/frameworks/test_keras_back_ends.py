"""`tfpipe.fit` and the commands on JAX and PyTorch. Keras chooses its back end once, so each has one process."""

import contextlib
import importlib.util
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


class Killed(Exception):
    pass


def resume_fit(folders, root):
    import keras

    import tfpipe

    def fit(folder, die_at=None):
        def check(*_, **__):
            if (steps.append(1) or len(steps)) == die_at:
                raise Killed

        keras.utils.set_random_seed(0)
        layers = [keras.layers.Flatten(), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
        model, steps = keras.Sequential([keras.Input((1, 34, 34, 2)), *layers, keras.layers.Dense(10)]), []
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        schedule, framing = tfpipe.Schedule(4, shuffle=True, remainder="pad"), tfpipe.events.ByCount(1)
        train, test = (
            tfpipe.events.Loader("n_mnist", split, framing, schedule, as_supervised=True, **folders)
            for split in ("train", "test")
        )
        callbacks = [
            keras.callbacks.LambdaCallback(on_train_batch_end=check),
            keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 0.9),
        ]
        with contextlib.suppress(Killed):
            tfpipe.fit(
                model, train, folder, epochs=3, save_steps=2, callbacks=callbacks, validation_data=test, verbose=0
            )
        return model.get_weights(), len(steps)

    (expected, steps), _ = fit(None), fit(root / "run", die_at=9)
    found, remaining = fit(root / "run")
    assert (steps, remaining) == (18, 10) and all(map(np.array_equal, found, expected))


def score_poses(folders, root):
    from support import pose_scores

    pose_scores.check_keras_metrics(root)


def run_commands(folders, root):
    from tfpipe import cli

    from support import datasets, long_recordings, motions

    def lines_of(*arguments):
        with contextlib.redirect_stdout(io.StringIO()) as out:
            assert cli.main(list(map(str, arguments))) == 0
        return out.getvalue().splitlines()

    digits = [
        "--dataset=n_mnist",
        *(f"--{name}={path}" for name, path in folders.items()),
        "--epochs=1",
        "--batch_size=23",
    ]
    first, again = (lines_of("train", *digits, "--frames_number=2", f"--checkpoint_dir={root / 'train'}") for _ in "12")
    assert first[-1] == again[-1] and "Epoch 1/1" not in again and first[-1].startswith("test accuracy")
    assert lines_of("train", *digits, "--duration=100000")[-1].startswith("test accuracy")
    mocap = datasets.write_folder(root / "mocap", {f"{i}.bvh": motions.dance(i, 200) for i in range(2)})
    assert lines_of("train", "--flagfile=bvh", f"--manual_dir={mocap}", "--epochs=1")[-1].startswith("test error")
    assert lines_of("demo", "pose", "--trials=2", "--epochs=1")[-1].startswith("test error")
    drive = long_recordings.random_events(0, 99, (240, 304)), [(t, 9, 9, 99, 99, 0) for t in (600_000, 700_000)]
    gen1 = long_recordings.write_automotive(root / "gen1", "gen1", {"train": {"a": drive}})
    windows = ["--representation=stacked_histogram", "--frames_number=1", "--frame_size=12,16", "--step_order=stream"]
    windows += ["--dataset=gen1", f"--manual_dir={gen1}", "--test_on=train", "--epochs=1", "--batch_size=1"]
    assert lines_of("train", *windows)[-1].startswith("test AP50")


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_fit_and_the_commands_train_and_resume(digits, tmp_path, backend):
    if not importlib.util.find_spec(backend):
        pytest.skip(f"needs {backend}")
    environment = os.environ | {
        "KERAS_BACKEND": backend,
        "TFPIPE_TRACEBACK": "1",
        # Compiling takes far longer than these few steps.
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    command = [sys.executable, __file__, *digits.folders.values(), tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr[-5000:]


if __name__ == "__main__":
    data_dir, cache_dir, scratch = map(Path, sys.argv[1:])
    for job in (resume_fit, score_poses, run_commands):
        job({"data_dir": data_dir, "cache_dir": cache_dir}, scratch)
