"""Keeps TensorFlow's start-up notices out of the commands' output."""

import importlib
import os
import sys

_STDERR = 2


def import_tensorflow() -> None:
    """Imports TensorFlow silently, unless the user has chosen a level with `TF_CPP_MIN_LOG_LEVEL`."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    # Its libraries write some notices as they load, before they read that variable.
    sys.stderr.flush()
    saved = os.dup(_STDERR)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        importlib.import_module("tensorflow")
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
