"""Simulate an event camera, and train on its recordings. Needs no download.

The recordings are written in DVS128 Gesture's file format, and go through its builder under the name
simulated_shapes. Everything stays in a temporary folder, which is removed at the end.
"""

import tempfile
from pathlib import Path

from absl import flags

import tfpipe
from tfpipe.cli.quiet import import_tensorflow


def define(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_integer("trials", 80, "Recordings of six clips each; a fifth test.", 2, flag_values=flag_values)
    flags.DEFINE_integer("epochs", 12, "Passes over the training data.", 1, flag_values=flag_values)
    flags.DEFINE_integer("seed", 1, "Seed of the scenes, the order and the model.", 0, flag_values=flag_values)


def run(flag_values: flags.FlagValues) -> None:
    import_tensorflow()
    from tfpipe.builders.simulated_shapes.simulated_shapes_dataset_builder import Builder
    from tfpipe.cli import classifier
    from tfpipe.events import ByTime, load, simulation

    tfpipe.share_gpu()
    with tempfile.TemporaryDirectory(prefix="tfpipe-demo-") as scratch:
        raw = Path(scratch, Builder.ARCHIVES[0].folder)
        print(f"Simulating {flag_values.trials} trials of made-up data: {', '.join(Builder.CLASS_NAMES)}")
        simulation.write_trials(raw, Builder.CLASS_NAMES, flag_values.trials, flag_values.seed)
        folders = {"manual_dir": raw, "data_dir": Path(scratch, "data"), "cache_dir": Path(scratch, "cache")}
        stream = tfpipe.Schedule(16, shuffle=True, seed=flag_values.seed, epochs=flag_values.epochs)
        train, test = (
            load(Builder, split, ByTime(8), schedule, as_supervised=True, **folders)  # type: ignore[arg-type]
            for split, schedule in (("train", stream), ("test", tfpipe.Schedule(16)))
        )
        print("Training on simulated_shapes, which is no real dataset")
        classifier.fit_and_report(
            train,
            None,
            test,
            classes=len(Builder.CLASS_NAMES),
            data_format="channels_last",
            epochs=flag_values.epochs,
            learning_rate=2e-3,
            seed=flag_values.seed,
        )
