"""Real recordings through load, integrate and a Decoder, against what SpikingJelly 2.0.0 computes from them."""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow_datasets as tfds

import tfpipe.builders
from tfpipe import Schedule, cli, events
from tfpipe.formats.events import gesture_tables

from support import datasets

RULES = {"by_count": events.ByCount, "by_time": events.ByTime, "by_duration": events.ByDuration}
AS_STORED = {"dtype": "int32", "data_format": "channels_first"}
BOX = "recordings/dvs128_moving_box.aedat"


def summary(frames):
    return {"shape": list(frames.shape), "sha256": hashlib.sha256(frames.astype("<i4").tobytes()).hexdigest()}


@pytest.mark.parametrize(
    ("name", "count"), [("dvs128_gesture", 24), ("n_caltech101", 1), ("n_mnist", 1), ("cifar10_dvs", 1)]
)
def test_every_route_gives_spikingjellys_frames(real_data, tmp_path, name, count):
    everything = json.loads((real_data / "expected_frames.json").read_text())
    expected = {key.split("/", 1)[1]: value for key, value in everything.items() if key.startswith(name)}
    manual_dir = real_data / name
    if name == "cifar10_dvs":
        manual_dir = datasets.write_folder(tmp_path / "manual", {"cat/box.aedat": (real_data / BOX).read_bytes()})
        expected = {"cat/box": everything[f"{BOX} as a CIFAR10-DVS sample"] | {"label": 3}}
    assert len(expected) == count
    folders = datasets.prepare(name, tmp_path, manual_dir)
    raw, info = tfds.load(name, split="all", data_dir=folders["data_dir"], with_info=True)

    examples = {example["id"].decode(): example for example in raw.as_numpy_iterator()}
    for key, wanted in expected.items():
        columns = examples[key]["events"]
        assert examples[key]["label"] == wanted["label"]
        assert (len(columns["t"]), columns["t"][-1]) == (wanted["events"], wanted["span_us"])
        assert [columns[axis].sum() for axis in "xyp"] == [wanted[f"sum_{axis}"] for axis in "xyp"]

    for setting in (key for key in next(iter(expected.values())) if key.startswith("by_")):
        kind, _, value = setting.rpartition("_")
        rule = RULES[kind](int(value))
        routes = [raw.apply(events.integrate(rule, info.metadata["height"], info.metadata["width"], **AS_STORED))]
        routes.append(events.load(name, "all", rule, Schedule(5, shuffle=True), **folders, **AS_STORED).unbatch())
        decoders = {"events": events.Decoder(rule, **AS_STORED)}
        routes.append(
            tfds.load(name, split="all", data_dir=folders["data_dir"], batch_size=5, decoders=decoders).unbatch()
        )
        for route, field in zip(routes, ("frames", "frames", "events"), strict=True):
            found = {
                e["id"].decode(): summary(e[field][: e.get(f"{field}_length")])
                for e in route.as_numpy_iterator()
                if e["id"].decode() in expected
            }
            assert found == {key: wanted[setting] for key, wanted in expected.items()}


def test_ibms_label_tables(real_data):
    tables = {
        path.name: gesture_tables.decode_labels(path.read_bytes(), str(path), 11)
        for path in (real_data / "dvs128_gesture/labels").glob("user*.csv")
    }
    assert sorted(map(len, tables.values())) == [11, 12, 12, 12, 12, 12]
    assert tables["user02_lab_labels.csv"][0] == (2, 158826387, 164495109)
    assert [row.class_number for row in tables["user01_natural_labels.csv"][3:5]] == [5, 4]


def test_gesture_class_names_are_ibms(real_data, tmp_path):
    lines = (real_data / "dvs128_gesture/labels/gesture_mapping.csv").read_text().splitlines()[1:]
    names = tfds.builder("dvs128_gesture", data_dir=tmp_path).info.features["label"].names
    assert names == [line.split(",")[0].strip() for line in lines]


@pytest.mark.filterwarnings("ignore::tfpipe.errors.DataWarning")
def test_train_learns_real_n_mnist(real_data, tmp_path, capsys):
    folders = f"--manual_dir={real_data / 'n_mnist'}", f"--data_dir={tmp_path}"
    assert cli.main(["train", "--dataset=n_mnist", *folders, "--epochs=4"]) == 0
    label, accuracy = capsys.readouterr().out.splitlines()[-1].split(": ")
    assert label == "test accuracy" and float(accuracy) >= 0.85


def test_the_readmes_first_example_reaches_its_accuracy_with_one_copy_of_the_events(real_data, tmp_path):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    (tmp_path / "data/downloads").mkdir(parents=True)
    (tmp_path / "data/downloads/manual").symlink_to((real_data / "n_mnist").resolve())
    folders = {"TFDS_DATA_DIR": str(tmp_path / "data"), "TFPIPE_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-c", f"{example}print(accuracy)"]
    done = subprocess.run(command, env=os.environ | folders, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert round(100 * float(done.stdout.split()[-1])) >= int(re.search(r"at least (\d+)% of its", readme)[1])
    stored = sum(path.stat().st_size for path in (tmp_path / "data/n_mnist").rglob("*.tfrecord*"))
    assert 0 < sum(cache.size for cache in tfpipe.caches(cache_dir=tmp_path / "cache")) < 0.02 * stored
