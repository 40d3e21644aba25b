"""Fit a small classifier or motion predictor, and print its test accuracy or error."""

from absl import flags

import tfpipe.flags
from tfpipe.cli.quiet import import_tensorflow


def define(flag_values: flags.FlagValues) -> None:
    shared = tfpipe.flags.DATASET_FLAGS | tfpipe.flags.EVALUATION_FLAGS
    tfpipe.flags.define(flag_values, only=[*shared, "epochs"])
    flag_values.set_default("epochs", 10)
    flag_values["epochs"].help = "Passes over the training data."
    flag_values["validate_on"].help = "Split to evaluate after every epoch. Unset: none."
    flags.DEFINE_float("learning_rate", 2e-3, "Adam's first rate; it decays to 0.", 0, flag_values=flag_values)


def run(flag_values: flags.FlagValues) -> None:
    source = tfpipe.flags.source(flag_values)
    import_tensorflow()
    from tfpipe.cli import classifier, predictor

    tfpipe.share_gpu()
    is_motion = tfpipe.flags.is_motion(flag_values)
    if is_motion and (
        flag_values.cut_into != "windows" or flag_values.window_target == "whole" or flag_values.too_short == "pad"
    ):
        raise ValueError(
            "The motion predictor reads unpadded windows, and predicts their next or last frames. "
            "Leave out --cut_into, --window_target=whole and --too_short=pad."
        )
    # All three first, so that a wrong split fails before any training.
    train, test = (tfpipe.flags.dataset(flag_values, phase) for phase in ("train", "test"))
    valid = tfpipe.flags.dataset(flag_values, "valid") if flag_values.validate_on else None
    fitting = {name: getattr(flag_values, name) for name in ("epochs", "learning_rate", "seed")}
    if is_motion:
        inputs = flag_values.input_features or ["world"]
        predictor.fit_and_report(train, valid, test, inputs, flag_values.target_features or inputs, **fitting)
    else:
        classes = tfpipe.events.prepare(**source).features["label"].num_classes
        classifier.fit_and_report(train, valid, test, classes=classes, data_format=flag_values.data_format, **fitting)
