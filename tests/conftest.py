"""Imports no TensorFlow, so that tests/kernels also runs on a GPU machine without it."""

import gc
import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Some processors turn it on, and it rewrites every graph.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# The tests' arrays are tiny, and idle pool threads spin on the cores that the other test process needs.
os.environ.update(dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
# Each full collection walks the million objects of TensorFlow and Numba.
gc.set_threshold(50_000, 20, 100)
# No test touches the user's own data or cache. TFDS reads its variable on import, before any fixture runs.
_PRIVATE = {name: tempfile.TemporaryDirectory() for name in ("TFDS_DATA_DIR", "TFPIPE_CACHE_DIR")}
os.environ.update({name: folder.name for name, folder in _PRIVATE.items()})
os.environ.pop("TFPIPE_CACHE_LIMIT", None)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A file goes to one test process as a whole. If one of these came last, the other process would stand idle.
_SLOW = (
    "tests/frameworks/test_keras_back_ends.py",
    "tests/tfdata/",
    "tests/test_package.py",
    "tests/test_docs.py",
    "tests/fuzz/",
    "tests/faults/",
    "tests/sequences/",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(_SLOW))


@pytest.fixture(scope="module", autouse=True)
def without_a_global_seed():
    """`keras.utils.set_random_seed` in one file would otherwise seed the shuffles of the next."""
    if "tensorflow" in sys.modules:
        sys.modules["tensorflow"].random.set_seed(None)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("TFPIPE_TEST_DATA") or Path(__file__).parents[2] / "shared/data").resolve()
    if not folder.is_dir():
        pytest.skip(f"real recordings are not at {folder}; set TFPIPE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """A prepared N-MNIST of 23 training and 7 test recordings."""
    from support import datasets

    return datasets.Digits(tmp_path_factory.mktemp("digits"))


@pytest.fixture
def host_cupy(monkeypatch, tmp_path_factory):
    """Puts a stand-in for CuPy in place, which runs the real CUDA source on the host."""
    from support import host_cuda

    module = host_cuda.HostCupy(tmp_path_factory.getbasetemp())
    monkeypatch.setitem(sys.modules, "cupy", module)
    return module
