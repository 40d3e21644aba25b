"""Runs the Python in the README, the docs and examples/, on a tiny N-MNIST and other made-up files."""

import importlib.util
import inspect
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from absl import flags

from support import datasets, general_files, humanml3d, long_recordings, motions, poses, recordings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)

pytestmark = pytest.mark.filterwarnings("ignore::tfpipe.errors.DataWarning")


@pytest.fixture
def users_machine(digits, tmp_path, monkeypatch):
    prepared = Path(os.environ["TFDS_DATA_DIR"], "n_mnist")
    files = {f"mocap/{name}.bvh": motions.dance(seed, 300) for seed, name in enumerate(("walk", "run"))}
    files |= {f"amass/{subset}/s/a_poses.npz": motions.amass(frames=99) for subset in ("CMU", "KIT")}
    files |= {f"smplh/{gender}/model.npz": motions.npz(**motions.model_arrays()) for gender in ("female", "neutral")}
    for i in range(20):
        name, rows = ("clap", "wave")[i % 2], recordings.random_rows(i, 99, 180, 240)
        files[f"recordings/{name}/{i}.aedat"] = recordings.davis(rows, "DAVIS240C", 180, 240)
        files[f"tables/{name}/{i}.csv"] = "".join(f"{t},{x},{y},{p}\n" for t, x, y, p in rows).encode()
    for i in range(8):
        files[f"throws/throw{i}.h5"] = general_files.dsec_like(recordings.random_rows(i, 99, 32, 32), mass=0.5)
    table = "".join(f'throw{i}.h5,{i / 2},"[1, 0]",{i % 2}\n' for i in range(8))
    files["throws/targets.csv"] = f"id,speed,direction,subject\n{table}".encode()
    datasets.write_folder(tmp_path, files)
    poses.h36m_json(tmp_path / "data/h36m", 1, 6)
    poses.mpii(tmp_path / "data/mpii", "train", 2)
    shutil.copytree(digits.folders["data_dir"] / "n_mnist", prepared, dirs_exist_ok=True)
    datasets.write_folder(tmp_path, {"recording.aedat": recordings.aedat2(recordings.random_rows(0, 99, 128, 128))})
    monkeypatch.chdir(tmp_path)
    before = set(flags.FLAGS)
    yield
    shutil.rmtree(prepared)
    flags.FLAGS.remove_flag_values(set(flags.FLAGS) - before)
    flags.FLAGS.unparse_flags()


def write_long_recordings(root):
    sensors = long_recordings.SENSORS
    drive = long_recordings.random_events(0, 999, sensors["gen1"])
    boxes = [(t, 20, 30, 60, 40, t // 250_000 % 2) for t in range(250_000, 10**6 + 1, 250_000)]
    splits = {split: dict.fromkeys("ab", (drive, boxes)) for split in ("train", "test")}
    long_recordings.write_automotive(root / "data/gen1", "gen1", splits)
    drive, flow = long_recordings.random_events(0, 999, sensors["dsec"]), np.ones((*sensors["dsec"], 2))
    long_recordings.write_dsec(root / "data/dsec/train/thun_00_a", drive, [(200_000, 300_000)], [(flow, True)])
    long_recordings.write_dat(root / "eyes/a.dat", long_recordings.random_events(0, 999, (48, 64)))
    (root / "eyes/a.csv").write_text("t,x,y\n" + "".join(f"{i * 100_000},{i}.5,20\n" for i in range(1, 10)))


def name_of(page):
    return str(page.relative_to(ROOT))


def run_blocks(page):
    """Runs them in order and in one namespace, as a reader would. A JAX block must stand alone."""
    namespace, missing = {"__name__": "docs"}, set()
    for block in BLOCK.findall(page.read_text()):
        framework = next((name for name in ("jax", "torch") if re.search(rf"\b{name}\b", block)), None)
        if framework and not importlib.util.find_spec(framework):
            missing.add(framework)
        elif framework == "jax":
            # JAX's threads would make forking unsafe for the other tests.
            done = subprocess.run([sys.executable, "-c", block], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
        else:
            exec(compile(block, name_of(page), "exec"), namespace)
    if missing:
        pytest.skip(f"some blocks need {' and '.join(sorted(missing))}; the others ran")


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("page", [p for p in PAGES if p != TUTORIAL and BLOCK.search(p.read_text())], ids=name_of)
def test_a_pages_examples_run(users_machine, tmp_path, page):
    if re.search(r"(?<!pose\.)(WindowLoader|load_windows)\(", page.read_text()):
        write_long_recordings(tmp_path)
    if "HumanML3D(" in page.read_text():
        humanml3d.write(tmp_path / "HumanML3D")
    run_blocks(page)


@pytest.mark.filterwarnings("error::tfpipe.errors.DataWarning")
def test_the_tutorial_runs_in_an_empty_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_blocks(TUTORIAL)
    assert "Stopped after 11 of 24 steps." in capsys.readouterr().out


def test_the_files_that_the_pages_name_exist():
    """`make docs` checks the links."""
    paths = re.compile(r"`((?:tfpipe|builders|tests|examples|docs)/[\w./]+)`|\b(benchmarks/\w+\.py)")
    named = {"".join(match) for page in PAGES for match in paths.findall(page.read_text())}
    assert named and [path for path in sorted(named) if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("name", ["tfpipe", "events", "motion", "pose", "sequences", "flags", "builders"])
def test_the_api_reference_has_every_public_name(name):
    package = importlib.import_module(name if name == "tfpipe" else f"tfpipe.{name}")
    names = getattr(package, "__all__", None) or [each for each in vars(package) if not each.startswith("_")]
    public = {each for each in names if not inspect.ismodule(getattr(package, each))}
    page = (ROOT / "docs/api" / f"{name}.md").read_text()
    assert set(re.findall(rf"^::: {package.__name__}\.(\w+)$", page, re.MULTILINE)) == public


def run_example(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert not stopped.value.code


def test_the_flags_example(users_machine, monkeypatch, capsys):
    run_example(monkeypatch, "train_with_flags.py", f"--flagfile={ROOT / 'flags/n_mnist.cfg'}", "--batch_size=8")
    out = capsys.readouterr().out
    assert "Epoch 3/3" in out and "3/3" in out.split("Epoch 3/3")[1] and "test accuracy" in out


def test_the_gesture_example(users_machine, monkeypatch, capsys, tmp_path):
    # Class c moves in a corner of its own, for as long as it takes.
    table = [(c + 1, c * 10**6, c * 10**6 + 100_000 * (c + 1)) for c in range(4)]
    rows = [
        row for c, start, end in table for row in recordings.random_rows(c, 300, 10 * c, 128 // c, start, end - start)
    ]
    files = datasets.gesture_files({(split, split): (rows, table) for split in ("train", "test")})
    folders = f"--manual_dir={datasets.write_folder(tmp_path, files)}", f"--data_dir={tmp_path / 'data'}"
    run_example(monkeypatch, "gestures_by_duration.py", *folders, "--duration=50000", "--epochs=15")
    out = capsys.readouterr().out
    assert "buckets up to (2, 4, 6, 8) frames" in out and out.endswith("test accuracy: 1.00\n")


def test_the_span_reader_example(users_machine, monkeypatch, capsys, real_data):
    limits = "--buckets=60,120", "--too_long=truncate", "--cut_off=drop", "--passes=2"
    run_example(monkeypatch, "span_reader.py", f"--squad={real_data / 'text/xquad.en.json'}", *limits)
    before, after = re.search(r"test loss: (\S+) before, (\S+) after", capsys.readouterr().out).groups()
    assert float(after) < float(before) - 0.1
