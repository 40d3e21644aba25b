"""One small file for each kind of fault that fuzzing found. Archives' are in formats/test_hostile_archives.py."""

import contextlib
import io
import json
import pickle
import struct
import threading
import time
import tracemalloc
import zlib

import numba
import numpy as np
import pytest
import scipy.sparse

from tfpipe import DataError, motion, pose
from tfpipe.cli import main
from tfpipe.formats.containers import pickles
from tfpipe.formats.pose import images, jpeg, segmentation
from tfpipe.kernels import simd
from tfpipe.kernels.pose import jpeg_region

from support import datasets, motions, poses

pytestmark = pytest.mark.filterwarnings("error")

MODEL = motions.model_arrays(vertices=5)
BVH = motions.bvh(motions.figure()[:1], ["1 2 3 4 5 6"])
LONG = 1 << 16
read_word = numba.njit(lambda array, index: simd.read_big_endian(array, index))


@pytest.fixture
def file(tmp_path):
    return lambda name, content: datasets.write_folder(tmp_path, {name: content}) / name


@contextlib.contextmanager
def in_linear_time():
    """Each use takes milliseconds, and many seconds if the work grows with the square."""
    start = time.thread_time()
    yield
    assert time.thread_time() - start < 1


def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"})" + pickle.TUPLE1 * 200 + b"Ns.", "nested or repeated"),
        (b"})" + (pickle.DUP + pickle.TUPLE2) * 22 + b"Ns.", "nested or repeated"),
        (pickle.dumps(MODEL | {"v_template": [doubled(1.0, 12)] * 9000}), "limit is 268,435,456"),
        (pickle.dumps(MODEL | {"J_regressor": scipy.sparse.coo_matrix((2**13, 2**13))}), "limit is 268,435,456"),
        (pickle.dumps(MODEL | {"v_template": np.empty((10**12, 0))}), "without values"),
        (pickle.BYTEARRAY8 + struct.pack("<Q", 1 << 30), "truncated"),
        (pickle.dumps(MODEL | {"v_template": np.full((5, 3), np.inf)}), "not finite"),
        (pickle.dumps(MODEL | {"v_template": np.full((5, 3), 1e29)}), "far too large"),
    ],
    ids=["deep key", "shared key", "shared lists", "sparse", "empty", "bytearray", "infinite", "large"],
)
def test_pickles_are_refused_before_memory_is_taken(file, content, cause):
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=f"a.pkl: .*{cause}"):
            motion.BodyModels(file("a.pkl", content))
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def test_a_pickles_shared_parts_are_built_once():
    with in_linear_time():
        assert pickles.array(pickles.decode(pickle.dumps(doubled(1.0, 21))), "a").sum() == 2**21


def test_amass(file):
    for changes, cause in (
        ({"trans": np.full((12, 3), np.finfo(np.longdouble).max)}, "not finite"),
        ({"poses": np.full((12, 66), 1e29)}, "over 1e"),
        ({"gender": np.full(2, 2**31, "<u4").view("<U2")}, "not Unicode"),
        ({"betas": np.empty((10**12, 0))}, "without values"),
        ({"frames": 300, "fps": 0.1}, "limit of 8 GiB"),
    ):
        with pytest.raises(DataError, match=f"a.npz: .*{cause}"):
            motion.read_amass(file("a.npz", motions.amass(**changes)), fps=1e5)


def test_bvh_numbers_and_long_lines(file):
    for old in (b"OFFSET 0", b"1 2 3 4"):
        with pytest.raises(DataError, match="a.bvh: line .*finite"):
            motion.read_bvh(file("a.bvh", BVH.replace(old, old[:-1] + b"1e30")))
    assert motion.read_bvh(file("a.bvh", BVH.replace(b"0.0166667", b"1e-" + b"0" * 5000 + b"2"))).fps == 100
    with in_linear_time(), pytest.raises(DataError, match="no HIERARCHY"):
        motion.read_bvh(file("a.bvh", b"ROOT" + b" " * LONG + b"a"))


def with_image(**changes):
    return poses.coco() | {"images": [{"id": 5, "file_name": "a.jpg"} | changes]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (poses.coco(keypoints=[1e39, 4, 1, 0, 0, 0]), "too large"),
        (with_image(file_name="a" * 5000), "limit is 4,096"),
        (with_image(file_name="a\0b"), "zero byte"),
        (poses.coco() | {"categories": [{"id": 1, "keypoints": ["a", "\udc80"]}]}, "layout"),
    ],
)
def test_bad_annotations(file, content, cause):
    with pytest.raises(DataError, match=f"a.json: .*{cause}"):
        pose.read_coco(file("a.json", json.dumps(content).encode()))


def test_odd_annotations_that_load(file, tmp_path):
    content = with_image(file_name="a" * 300, width=float("nan"))
    assert len(pose.read_coco(file("a.json", json.dumps(content).encode()))) == 1
    path, _ = poses.h36m_json(tmp_path, 1, 1)
    assert len(pose.read_h36m(poses.write_json(path, {"images": [], "annotations": []}))) == 0


def test_h36m_with_a_capital_suffix_and_indices_as_floats(tmp_path):
    path, world = poses.h36m_json(tmp_path, 1, 2)
    changed = poses.write_json(path.with_suffix(".JSON"), json.loads(path.read_text(), parse_int=float))
    np.testing.assert_allclose(pose.read_h36m(changed).coords3d, world, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("S", lambda old: old.astype("U3"), "s must have 6 entries, not <U3"),
        ("center", lambda old: old.astype(complex), "center must have 6 entries"),
        ("imgname", lambda old: old[:1], "imgname must have 6 entries"),
        ("imgname", lambda old: np.strings.replace(old, "_0", "_" + "9" * 30), "layout"),
        ("S", lambda old: old * 1e38, "too large"),
    ],
)
def test_mmposes_arrays(tmp_path, name, change, cause):
    poses.h36m_npz(tmp_path)
    (path,) = tmp_path.rglob("*.npz")
    arrays = dict(np.load(io.BytesIO(path.read_bytes())))
    path.write_bytes(motions.npz(**arrays | {name: change(arrays[name])}))
    with pytest.raises(DataError, match=f"h36m_train.npz: .*{cause}"):
        pose.read_h36m(path)


@pytest.mark.parametrize(
    "text",
    [b"[" * LONG, b'"a\\u0000"', b'"."', b'{"size": [2, 2], "counts": "%s"}' % (b"o" * 8 * LONG)],
    ids=["nested", "zero byte", "folder", "endless run"],
)
def test_masks(text):
    with in_linear_time(), pytest.raises(DataError, match="a.jpg: its mask"):
        segmentation.decode(text, (2, 2), "a.jpg")


REGION = (1, 1, 4, 4), np.tile([1, 4], (8, 1))


def test_a_jpeg_whose_scan_names_an_absent_table(tmp_path):
    data = bytearray(poses.save(tmp_path / "a.jpg", np.zeros((64, 64), np.uint8)).read_bytes())
    data[data.index(b"\xff\xda") + 6] = 1
    found, parts = jpeg.read_header(content := bytes(data)), []
    given = np.frombuffer(content, np.uint8)[found.scan_at :], jpeg_region.huffman_tables(found.tables), found.blocks
    # Nothing can interrupt the walker, so a thread is left behind if it never ends.
    thread = threading.Thread(target=lambda: parts.append(jpeg_region.cut(*given, 8, *REGION)), daemon=True)
    thread.start()
    thread.join(120)
    assert [len(part) for part in parts] == [0]


def test_the_jpeg_walker_checks_every_index(tmp_path):
    content = poses.save(tmp_path / "a.jpg", np.zeros((64, 64), np.uint8)).read_bytes()
    header = jpeg.read_header(content)
    scan, tables = np.frombuffer(content, np.uint8)[header.scan_at :], jpeg_region.huffman_tables(header.tables)
    # No header gives these: a fifth component, and a ninth table of either class.
    for block in ([4, 0, 4], [0, 8, 4], [0, 0, 8]):
        with pytest.raises(IndexError):
            jpeg_region.cut(scan, tables, np.array([block]), 8, *REGION)


@pytest.mark.parametrize(("size", "index"), [(9, 2), (9, -1), (7, 0), (0, 0)])
def test_a_word_outside_its_array_is_refused(size, index):
    assert read_word(np.arange(9, dtype=np.uint8), 1) == 0x0102030405060708
    with pytest.raises(IndexError):
        read_word(np.zeros(size, np.uint8), index)


def test_a_huge_image_is_refused_without_pillows_warning(tmp_path):
    path = poses.save(tmp_path / "a.png", np.zeros((1, 1), np.uint8))
    old = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 10_000, 10_000) + old[24:29]
    path.write_bytes(old[:12] + header + struct.pack(">I", zlib.crc32(header)) + old[33:])
    assert images.header(path).stored == (10_000, 10_000)
    with pytest.raises(DataError, match="limit is 80,000,000"):
        images.read(path)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--" + "a" * 5000, "is not a flag"),
        ("--batch_size=1" + " " * LONG + "2", "--batch_size"),
        ("--flagfile=~nobody-at-all/a", "neither a file nor"),
        ("#" * (17 << 20), "limit of 16,777,216"),
    ],
    ids=["long name", "long gap", "no such user", "huge"],
)
def test_flagfiles(file, capsys, line, cause):
    main(["train", "--help"])
    with in_linear_time():
        assert main(["train", f"--flagfile={file('a.cfg', line.encode())}"]) == 2
    assert cause in capsys.readouterr().err
