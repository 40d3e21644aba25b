"""Fit a small classifier, and print its test accuracy."""

from absl import flags

import tfpipe.flags
from tfpipe.cli.quiet import import_tensorflow


def define(flag_values: flags.FlagValues) -> None:
    shared = tfpipe.flags.EVENT_FLAGS | tfpipe.flags.EVALUATION_FLAGS
    tfpipe.flags.define(flag_values, only=[*shared, "epochs"])
    flag_values.set_default("epochs", 10)
    flag_values["epochs"].help = "Passes over the training data."
    flag_values["validate_on"].help = "Split to evaluate after every epoch. Unset: none."
    flags.DEFINE_float("learning_rate", 2e-3, "Adam's first rate; it decays to 0.", 0, flag_values=flag_values)


def run(flag_values: flags.FlagValues) -> None:
    source = tfpipe.flags.source(flag_values)
    import_tensorflow()
    from tfpipe.cli import classifier

    tfpipe.share_gpu()
    # All three first, so that a wrong split fails before any training.
    train, test = (tfpipe.flags.dataset(flag_values, phase) for phase in ("train", "test"))
    valid = tfpipe.flags.dataset(flag_values, "valid") if flag_values.validate_on else None
    classifier.fit_and_report(
        train,
        valid,
        test,
        classes=tfpipe.events.prepare(**source).features["label"].num_classes,
        data_format=flag_values.data_format,
        epochs=flag_values.epochs,
        learning_rate=flag_values.learning_rate,
        seed=flag_values.seed,
    )
