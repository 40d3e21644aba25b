"""Packaging. `builders/` and `flags/` sit at the top of the repository but install inside `tfpipe`."""

import re
from pathlib import Path

from setuptools import find_packages, setup

FORMATS = ["h5py>=3.11,<4", "hdf5plugin>=5,<8", "rosbags>=0.11.9,<0.12"]

setup(
    name="tfpipe",
    version=re.findall(r'__version__ = "(.+)"', Path(__file__).with_name("tfpipe").joinpath("__init__.py").read_text())[
        0
    ],
    description="Fast, exact tf.data input pipelines for event cameras, motion capture, poses and sequences",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[
        *find_packages(include=["tfpipe", "tfpipe.*"], exclude=["tfpipe.builders*"]),
        "tfpipe.builders",
        *(f"tfpipe.builders.{name}" for name in find_packages("builders")),
        "tfpipe.flagfiles",
    ],
    package_dir={"tfpipe": "tfpipe", "tfpipe.builders": "builders", "tfpipe.flagfiles": "flags"},
    package_data={"": ["*.bib", "*.cfg", "*.cu", "*.md", "*.txt", "py.typed"]},
    entry_points={"console_scripts": ["tfpipe = tfpipe.cli:main"]},
    install_requires=[
        "absl-py>=2.1,<3",
        "filelock>=3.13,<5",
        "google-crc32c>=1.6,<2",
        # TFDS 4.9.10 imports this without declaring it.
        "importlib_resources>=6,<8",
        "keras>=3.10,<4",
        "lmdb>=3,<4",
        "lz4>=4.3,<5",
        "numba>=0.61,<0.69",
        "numpy>=2,<3",
        "pillow>=10.1,<13",
        "simplejpeg>=1.8,<2",
        "tensorflow>=2.20,<2.23",
        # The builders extend classes that TFDS does not export, so each new release needs a look.
        "tensorflow-datasets>=4.9.10,<4.10",
        # TFDS imports it. 1.21 accepts protobuf 5, which Colab has, but cannot be imported with it.
        "tensorflow-metadata>=1.17.2,<1.18",
        "tqdm>=4.66,<5",
        "zstandard>=0.22,<1",
    ],
    extras_require={
        # Not part of dev: it holds protobuf and pyarrow below the versions that everyone else gets.
        "beam": ["apache-beam>=2.78,<3", "cloudpickle>=3,<4"],
        "formats": FORMATS,
        # CuPy's wheel has neither NVRTC nor the CUDA headers, and only from 14 on does it find NVRTC in a wheel.
        # Its own extra `ctk` would add five more libraries that tfpipe does not use.
        "gpu": ["cupy-cuda12x>=14,<15", "nvidia-cuda-nvrtc-cu12>=12.4,<13", "nvidia-cuda-runtime-cu12>=12.4,<13"],
        "dev": [
            *FORMATS,
            "build>=1.2,<2",
            "faery>=0.7.1,<0.8",
            "hypothesis>=6.100,<7",
            "import-linter>=2.18,<3",
            "matplotlib>=3.9,<4",
            "mkdocs>=1.6,<2",
            "mkdocstrings-python>=2,<3",
            "mypy>=2.5,<2.6",
            "nvidia-cuda-nvrtc-cu12>=12.4,<13; sys_platform == 'linux'",
            "pycocotools>=2.0.9,<3",
            "pygments>=2.18,<3",
            "pymdown-extensions>=10,<15",
            "pytest>=8,<10",
            "pytest-xdist>=3.8,<4",
            "ruff>=0.17,<0.18",
            "scipy>=1.13,<2",
            "setuptools>=69",
        ],
    },
)
