"""Every parser, with sound files to start from.

A target's `read` takes the path of a seed's first file. A seed maps names to contents: the first file, and any that
are read with it.
"""

import contextlib
import io
import json
import pickle
import tarfile
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import scipy.sparse
from faery.extension import aedat
from PIL import Image

from tfpipe import DataError, cli, events, flags, motion, pose
from tfpipe.builders.base.targets import Targets
from tfpipe.cli import train
from tfpipe.events.holdouts import RecordingTable
from tfpipe.events.windows import labelling, sources
from tfpipe.formats import limits
from tfpipe.formats.containers import archives
from tfpipe.formats.events import arrays, caltech_annotation, dsec_files, event_file, flow_png, gesture_tables
from tfpipe.formats.events.reader import ReadOptions
from tfpipe.formats.events.spike_table import SpikeTable
from tfpipe.formats.motion import humanml3d_files
from tfpipe.formats.pose import exif, images, segmentation
from tfpipe.kernels.pose import warping
from tfpipe.motion.splits import Catalogue
from tfpipe.pose.crops import regions

from fuzz import mutations
from support import datasets, general_files, humanml3d, long_recordings, motions, poses, recordings
from support.aedat4 import aedat4
from support.spikes import spike_file

ROWS = recordings.random_rows(0, 60, 100, 100)
SIZE = 96, 128


class Target(NamedTuple):
    """`real` are patterns for more seeds, in the folder of real data."""

    read: Callable[[Path], object]
    seeds: Callable[[], list[dict[str, bytes]]]
    real: tuple[str, ...] = ()


def each(name, *contents):
    return [{name: content} for content in contents]


def written(first, write, *arguments):
    """Returns the seed that `write` puts in a folder, without its images."""
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), *arguments)
        paths = sorted(Path(folder).rglob("*.*"), key=lambda path: (not path.match(first), path))
        return {path.name: path.read_bytes() for path in paths if path.is_file() and path.suffix != ".jpg"}


def as_json(content):
    return json.dumps(content).encode()


def read_events(path, **options):
    with contextlib.suppress(DataError):
        event_file.sensor_size(path)
    found = events.read(path, **options)
    assert len(found.t) == len(found.x) == len(found.y) == len(found.p)
    assert (found.t[1:] >= found.t[:-1]).all() and np.isin(found.p, (0, 1)).all()


def read_table(path):
    read_events(path, columns="txyp", time_unit="us")


def read_part(path):
    """Small blocks make a small file worth searching."""
    with mock.patch.object(arrays, "BLOCK_EVENTS", 16):
        read_events(path, start=100_000)


def table_seeds():
    table, columns = general_files.table(ROWS), recordings.columns(ROWS)
    return [
        *each("a.npy", general_files.npy(table), general_files.npy(np.asfortranarray(table, float))),
        *each("a.npy", general_files.npy(general_files.records(ROWS))),
        *each("a.npz", mutations.zipped({"events.npy": general_files.npy(table.T)})),
        *each("a.mat", general_files.mat({"TD": columns}), general_files.mat({"a": table, "b": "text"}, False)),
    ]


def hdf5_seeds():
    import hdf5plugin

    dsec = general_files.group(ROWS) | {"t_offset": 5, "ms_to_idx": np.arange(9), "events/width": 100}
    filters = {"compression": "gzip", "shuffle": True}, hdf5plugin.Blosc("zstd"), hdf5plugin.Zstd(), hdf5plugin.LZ4()
    return each(
        "a.h5",
        *(general_files.hdf5(dsec, chunks=True, **storage) for storage in filters),
        general_files.hdf5({"events": general_files.table(ROWS)}, chunks=(40, 2), compression="lzf"),
        general_files.hdf5({"events": general_files.records(ROWS), "events@unit": "us", "@geometry": "100x100"}),
    )


def read_ecf(path):
    """A bare chunk, as few changes to a whole file would reach one."""
    whole = path.with_name("a.hdf5")
    whole.write_bytes(general_files.prophesee([path.read_bytes() or b"0"], len(ROWS), 100))
    read_events(whole)


def text_seeds():
    def lines(pattern):
        return "".join(pattern.format(t=t, s=t / 1e6, x=x, y=y, p=p) for t, x, y, p in ROWS[:9])

    texts = "100 100\n" + lines("{s:.9f} {x} {y} {p}\n"), "%geometry:100,100\n" + lines("{x},{y},{p},{t}\r\n")
    named = "Run 1\nnote;t [s];x;y;on\n" + lines('"a";{s:e};"{x}";{y};true\n').replace(".", ",")
    return each("a.csv", *map(str.encode, texts), named.encode(), named.encode("utf-16"))


def bag_seeds():
    topics, words = {"/e": [ROWS[:9], ROWS[9:]]}, {"/e": [recordings.evt3(ROWS).partition(b"\n")[2]]}
    return [
        *each("a.bag", general_files.bag("bag", topics), general_files.bag("bag", topics, compression="LZ4")),
        *each("a.bag", general_files.bag("bag", words, general_files.EVENT_PACKET, "BZ2")),
        *each("a.mcap", general_files.bag("mcap", topics), general_files.bag("mcap", topics, compression="STORAGE")),
        *each("a.db3", general_files.bag("db3", words, general_files.EVENT_PACKET)),
    ]


def aedat3_seeds():
    slots = [recordings.slot(*row) for row in ROWS]
    packets = recordings.packet(slots) + recordings.packet(slots[:3], kind=0) + recordings.packet(slots, overflow=1)
    return each("a.aedat", recordings.aedat3(ROWS[:9]), recordings.AEDAT3_HEADER + packets)


def aedat4_seeds():
    packings = None, aedat.LZ4_DEFAULT, aedat.ZSTD_DEFAULT
    return each("a.aedat4", *(aedat4([ROWS[:30], ROWS[30:]], compression=packing) for packing in packings))


def evt_seeds():
    vectors = b"% evt 3.0\n% end\n" + np.array([0x8001, 0x6002, 7, 0x3810, 0x4801, 0x5F81] * 9, "<u2").tobytes()
    encoders = recordings.evt2, recordings.evt21, recordings.evt3
    return each("a.raw", vectors, *(encode(ROWS, "% geometry 304x240\n% t0 5\n") for encode in encoders))


def read_annotation(path):
    with limits.with_path(path):
        caltech_annotation.decode(path.read_bytes())


def read_targets(path):
    Targets.none(2).with_table(path, ["cat/x", "dog/y"])


def read_names(path):
    events.ByName(test=path).divide(RecordingTable(["cat/x", "dog/y"], np.zeros(2), np.array(["train"] * 2)))


def read_segments(path):
    catalogue = Catalogue(["cat/x.bvh", "dog/y.bvh"], np.array([50, 9]), np.array(["", ""]), np.array(["", ""]))
    clips, starts, lengths = motion.Segments(path).annotations(catalogue, 30).spans
    assert (starts >= 0).all() and (lengths >= 0).all() and (starts + lengths <= catalogue.lengths[clips]).all()


def read_humanml3d(decode, *arguments):
    def read(path):
        with limits.with_path(path):
            decode(path.read_bytes(), *arguments)

    return read


def read_timed_labels(path):
    split = sources.Split([sources.Recording("a", path, label_path=path)], ReadOptions(), None)
    (found,) = labelling.labelled(split, "").recordings
    assert (np.diff(found.labels[0]) > 0).all()


def timed_label_seeds():
    boxes = b"t,x,y,w,h,class\n5,1,2,3.5,4,car\n5,6,7,8,9,bus\n70,,,,,\n"
    numbers = b'Pupil\ntime (s);x;gaze;label\n0,5;1,5;"[1, 2]";3\n1,25;2;"[3, 4]";0\n'
    return each("a.csv", boxes, numbers, f"{datasets.LABELS_HEADER}1,5,90\n11,100,200\n".encode())


def bbox_seeds():
    def write(folder, spelling):
        long_recordings.write_boxes(folder / "a.npy", [(t // 2, 1, 2, 30, 40, t % 3) for t in range(30)], spelling)

    return [written("a.npy", write, spelling) for spelling in long_recordings.BOX_DTYPES]


def read_flow_times(path):
    with limits.with_path(path):
        starts, ends = dsec_files.decode_flow_times(path.read_bytes())
    assert (starts < ends).all()


def flow_seeds():
    pixels = np.random.default_rng(0).integers([65536, 65536, 2], size=(10, 8, 3)).astype(np.uint16)
    return each("a.png", long_recordings.png(pixels, range(5)))


def rectify_map_seeds():
    arrays = {"rectify_map": long_recordings.identity_map((6, 8))}
    return each("a.h5", general_files.hdf5(arrays), general_files.hdf5(arrays, compression="gzip"))


def read_archive(path):
    with contextlib.suppress(DataError):
        archives.first_name(path)
    with archives.open_members(path, path.parent) as members:
        for member in members[:20]:
            member.start()
            assert len(member.read(limits.MAX_TEXT_BYTES)) <= limits.MAX_TEXT_BYTES


MEMBERS = {"a/b.bin": recordings.atis(ROWS), "a/.hidden": b"x", f"a/{'é' * 120}.txt": b"12 34\n" * 40}


def tar_seeds():
    buffer = io.BytesIO(datasets.tarred(MEMBERS, ""))
    with tarfile.open(fileobj=buffer, mode="a") as archive:
        link, holes = tarfile.TarInfo("a/link"), tarfile.TarInfo("a/holes")
        link.type, link.linkname = tarfile.SYMTYPE, "b.bin"
        holes.size, holes.pax_headers = 4, {"GNU.sparse.map": "0,2,9000,2", "GNU.sparse.realsize": "9002", "size": "4"}
        archive.addfile(link)
        archive.addfile(holes, io.BytesIO(b"abcd"))
    packings = mutations.PACKINGS.items()
    return [{"a.tar" + suffix.removesuffix(".tar"): pack(buffer.getvalue())} for suffix, (pack, _) in packings]


def check_clip(clip):
    assert all(np.isfinite(array).all() for array in (clip.positions, clip.poses, clip.trans) if array is not None)


def read_occlusions(path):
    for entry in motion.Bvh(path.parent).open().entries():
        assert entry.clip.occluded.shape == entry.clip.positions.shape[:2]


def occlusion_seeds():
    masks = {"name": "a", "occlusionMask": [0, 1, 2, 3], "tooCloseMask": [2.0]}
    whole = {"joints": ["Head", "LeftHand"], "clipStats": [masks]}
    return [{"occlusions.json": as_json(whole), "a.bvh": motions.dance(frames=3)}]


def read_model(path):
    models = motion.BodyModels(path)
    models.digest()
    check_clip(motion.rest_pose(models))


def model_seeds():
    arrays = motions.model_arrays(joints=24, betas=3, vertices=5)
    forms = scipy.sparse.csc_matrix, scipy.sparse.coo_matrix, np.ndarray.tolist
    models = [arrays | {"J_regressor": form(arrays["J_regressor"])} for form in forms]
    return each("a.pkl", *map(pickle.dumps, models, (2, 5, 3)))


def annotations(read):
    def run(path):
        examples = read(path, cache_dir=path.parent / "cache")
        examples.rows(np.arange(len(examples)), np.zeros(len(examples), np.uint64))

    return run


def coco_seeds():
    masks = [[1, 2, 30, 2, 30, 40]], {"size": [4, 4], "counts": [3, 13]}
    image = {"id": 5, "file_name": "a.jpg", "width": 9, "height": 9}
    return each("a.json", *(as_json(poses.coco(segmentation=mask) | {"images": [image]}) for mask in masks))


def box_seeds():
    results = [{"image_id": 5, "category_id": 1, "bbox": [1, 2, 30, 40], "score": 0.5}] * 3
    return [{"a.json": as_json(results), "b.json": as_json(poses.coco())}]


def read_boxes(path, **options):
    return pose.read_boxes(path, path.with_name("b.json"), **options)


def detection_seeds():
    files, pixels = written("*.npz", poses.h36m_npz), poses.project(poses.people(6)).astype(np.float32)
    videos = {"S1": {"Directions 1": [pixels[[0, 1, 0, 0, 0, 2]], None, None, None]}}
    found = {"a.npy": general_files.npy(pixels), "a.npz": motions.npz(positions_2d=videos, metadata={})}
    return [{name: content} | files for name, content in found.items()]


def read_detections(path, **options):
    return pose.read_h36m(path.with_name("h36m_train.npz"), detections=path, **options)


def hp3d_seeds():
    camera = {"S4_Seq2_Cam0": {"R": poses.ROTATION, "T": -poses.ROTATION @ poses.POSITION[:, None] / 1000}}
    return [written("*.npz", poses.mmpose, "a.npz", "cameras_train.pkl", ["S4_Seq2_Cam0_000001.jpg"], camera)]


def read_mask(path):
    assert segmentation.decode(path.read_bytes(), SIZE, str(path)).shape == SIZE


def mask_seeds():
    runs = [{"size": SIZE, "counts": counts} for counts in ([100, 88, 12100], "T3h2Tj;")]
    return each("a.json", *map(as_json, [[[1, 2, 90, 2.5, 90, 80], [5, 5, 9, 5, 9, 9, 5, 9]], *runs]))


def picture(suffix, mode="RGB", **options):
    pixels = poses.dots([(20, 30), (60, 50), (100, 70)], SIZE[::-1])
    pixels[::7] = np.random.default_rng(0).integers(0, 256, pixels[::7].shape)
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    (image if suffix == ".jpg" else image.resize((24, 16))).convert(mode).save(
        buffer, Image.registered_extensions()[suffix], **options
    )
    return {f"a{suffix}": buffer.getvalue()}


def turned():
    tags = Image.Exif()
    tags[274] = 7
    return tags


def read_image(path):
    # Pillow's own remarks on animation and EXIF do reach the user, as threads cannot filter warnings safely.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Png|Tiff)ImagePlugin")
    images.header(path)
    assert images.read(path, exif.Policy("apply")).ndim == 2


def image_seeds():
    others = [
        picture(".jpg", progressive=True),
        picture(".jpg", "CMYK"),
        picture(".bmp"),
        picture(".webp", exif=turned()),
    ]
    return others + [picture(".png", mode) for mode in ("RGBA", "P", "L", "1")]


def read_regions(path):
    for left, top, step in ((0, 0, 1), (70, 50, 1), (110, 80, 1), (30, 20, 2.5)):
        (view,) = warping.views(np.array([[[step, 0, left], [0, step, top], [0, 0, 1]]]))
        regions.read(bytes(path), view, (8, 8), True, exif.Policy("apply"))


def jpeg_seeds():
    kinds = [{"subsampling": 0}, {"subsampling": 1, "quality": 100}, {"optimize": True}, {"exif": turned()}]
    return [picture(".jpg", "L"), *(picture(".jpg", **kind) for kind in kinds)]


def read_flagfile(path):
    """Goes as far as the command's own work."""
    with (
        mock.patch.object(train, "run"),
        contextlib.chdir(path.parent),
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        status = cli.main(["train", f"--flagfile={path}"])
    assert (status, said.getvalue().count("\n")) in ((0, 0), (2, 1))
    if status:
        raise DataError(f"{path}: {said.getvalue()}")


def flagfile_seeds():
    typed = b"# Mine\n--flagfile=n_mnist\n--flagfile b.cfg\n--batch_size = 8  # rows\n--data_dir 'my data'\n"
    recipes = [flags.flagfiles()[name].read_bytes() for name in ("amass", "h36m", "nda")]
    return [{"a.cfg": typed, "b.cfg": b"--seed=3\n"}, *each("a.cfg", *recipes)]


def read_spikes(path):
    with limits.with_path(path):
        table = SpikeTable(str(path))
        for row in range(min(len(table), 9)):
            table.events(row)


TARGETS = {
    "aedat1": Target(read_events, lambda: each("a.dat", b"# Old\r\n" + recordings.dvs_records(ROWS, 1))),
    "aedat2": Target(read_events, lambda: each("a.aedat", recordings.aedat2(ROWS)), ("recordings/*.aedat",)),
    "davis": Target(read_events, lambda: each("a.aedat", recordings.davis(ROWS))),
    "aedat3": Target(read_events, aedat3_seeds),
    "aedat4": Target(read_events, aedat4_seeds, ("recordings/*.aedat4",)),
    "atis": Target(read_events, lambda: each("a.bin", recordings.atis(ROWS)), ("n_caltech101/**/*.bin",)),
    "evt": Target(read_events, evt_seeds, ("recordings/*.raw",)),
    "dat": Target(read_events, lambda: each("a.dat", recordings.dat(ROWS, "% Height 240\n% Width 304\n"))),
    "npz": Target(read_events, lambda: each("a.npz", recordings.npz(ROWS))),
    "tables": Target(read_table, table_seeds, ("pedro/*.npy",)),
    "hdf5": Target(read_part, hdf5_seeds, ("formats/*.hdf5",)),
    "ecf": Target(read_ecf, lambda: each("a.ecf", *(general_files.ecf(ROWS, mode) for mode in range(3)))),
    "text": Target(read_events, text_seeds),
    "es": Target(read_events, lambda: each("a.es", general_files.event_stream(ROWS, 100, 100)), ("formats/*.es",)),
    "bags": Target(read_events, bag_seeds, ("formats/*.bag",)),
    # The changes for .h5 cannot rewrite rows of varying length.
    "spikes": Target(read_spikes, lambda: each("a.hdf5", spike_file([([0, 0.5], [3, 699])] * 3, None, [4, 4, 7]))),
    "gesture_labels": Target(
        lambda path: gesture_tables.decode_labels(path.read_bytes(), str(path), 11),
        lambda: each("a.csv", f"{datasets.LABELS_HEADER}1,5,90\n11,100,200\n".encode()),
        ("dvs128_gesture/labels/user01*.csv",),
    ),
    "gesture_trials": Target(
        lambda path: gesture_tables.decode_trials(path.read_bytes(), str(path)),
        lambda: each("a.txt", b"# Train\nuser01_led.aedat\r\nDvsGesture\\user02_lab.aedat\n"),
    ),
    "targets": Target(
        read_targets,
        lambda: each("a.csv", b'id,a,b,label\nx,1.5,"[1, 2]",cat\ny,,"[3, 4]",dog\n', b"ID;a;split\nx;1,5;val\n"),
    ),
    "names": Target(read_names, lambda: each("a.txt", b"# Train\ncat/x.h5 3\r\ny\n")),
    "timed_labels": Target(read_timed_labels, timed_label_seeds),
    "bbox": Target(read_timed_labels, bbox_seeds),
    "flow_times": Target(read_flow_times, lambda: each("a.txt", b"# from, to\n100, 200, 2\n300, 400, 4\n")),
    "flow_png": Target(lambda path: flow_png.read_flow(path, (10, 8)), flow_seeds),
    "rectify_map": Target(lambda path: dsec_files.read_rectify_map(path, (6, 8)), rectify_map_seeds),
    "caltech": Target(read_annotation, lambda: each("a.bin", recordings.annotation((1, 2, 30, 40), [(3, 4), (5, 6)]))),
    "zip": Target(read_archive, lambda: each("a.zip", mutations.zipped(MEMBERS))),
    "tar": Target(read_archive, tar_seeds),
    "bvh": Target(
        lambda path: check_clip(motion.read_bvh(path, end_sites=True, fps=30)),
        lambda: each("a.bvh", motions.dance(frames=3)),
        ("bvh/pybvh_*.bvh",),
    ),
    "segments": Target(
        read_segments,
        lambda: each(
            "a.csv", b"id,start_s,end_s,label\nx,0.5,1,cat\ny,,,dog\n", b"id;start_frame;end_frame;split\nx;1;5;val"
        ),
    ),
    "humanml3d_index": Target(
        read_humanml3d(humanml3d_files.decode_index, str),
        lambda: each("a.csv", b"source_path,start_frame,end_frame,new_name\n./KIT/a.npy,0,9,0.npy\nb,0,-1,1.npy\n"),
    ),
    "humanml3d_captions": Target(
        read_humanml3d(humanml3d_files.decode_captions),
        lambda: each("a.txt", (humanml3d.caption("a b", 1.5, 3) + humanml3d.caption("c", "nan")).encode()),
    ),
    "humanml3d_array": Target(
        read_humanml3d(humanml3d_files.decode_array), lambda: each("a.npy", humanml3d.npy(np.ones((2, 5), "f4")))
    ),
    "occlusions": Target(read_occlusions, occlusion_seeds),
    "amass": Target(
        lambda path: check_clip(motion.read_amass(path, fps=60)),
        lambda: each("a_poses.npz", motions.amass(frames=3), motions.amass(frames=3, smplx=True)),
    ),
    "model_npz": Target(read_model, lambda: each("a.npz", motions.npz(**motions.model_arrays(vertices=5)))),
    "model_pickle": Target(read_model, model_seeds),
    "coco": Target(annotations(pose.read_coco), coco_seeds, ("coco/*.json",)),
    "boxes": Target(annotations(read_boxes), box_seeds),
    "detections": Target(annotations(read_detections), detection_seeds),
    "mpii": Target(annotations(pose.read_mpii), lambda: [written("*.json", poses.mpii, "train", 2)]),
    "h36m_json": Target(annotations(pose.read_h36m), lambda: [written("*_data.json", poses.h36m_json, 1, 2)]),
    "h36m_npz": Target(annotations(pose.read_h36m), lambda: [written("*.npz", poses.h36m_npz)]),
    "3dhp": Target(annotations(pose.read_3dhp), hp3d_seeds),
    "3dpw": Target(annotations(pose.read_3dpw), lambda: [written("*.pkl", poses.three_dpw)]),
    "segmentation": Target(read_mask, mask_seeds),
    "images": Target(read_image, image_seeds),
    "jpeg_region": Target(read_regions, jpeg_seeds, ("coco/*.jpg",)),
    "flagfile": Target(read_flagfile, flagfile_seeds),
}
