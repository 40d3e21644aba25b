"""Tiny datasets in the publishers' layouts."""

import io
import tarfile
import warnings
import zipfile

import tfpipe
from tfpipe import events

from support import recordings

LABELS_HEADER = "class,startTime_usec,endTime_usec\n"


def write_folder(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, packing="gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{packing}") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def digit_rows(train=23, test=7):
    """Returns each recording's rows by id. The label is in the id."""
    names = [f"{part}/{i % 10}/{i + 1:05d}" for part, n in (("Train", train), ("Test", test)) for i in range(n)]
    return {
        name: recordings.random_rows(seed, 40 + 7 * seed, 34, 34, 500, 50_000 + 9_000 * seed)
        for seed, name in enumerate(names)
    }


def digit_files(rows, part=""):
    return {f"{name}.bin": recordings.atis(value) for name, value in rows.items() if name.startswith(part)}


def gesture_files(trials):
    """`trials` maps (name, split) to (events, rows of the label table)."""
    files = {}
    for (name, _), (rows, table) in trials.items():
        files[f"DvsGesture/{name}.aedat"] = recordings.aedat3(rows)
        lines = "".join(",".join(map(str, row)) + "\n" for row in table)
        files[f"DvsGesture/{name}_labels.csv"] = (LABELS_HEADER + lines).encode()
    for split in ("train", "test"):
        names = "".join(f"{name}.aedat\n" for name, where in trials if where == split)
        files[f"DvsGesture/trials_to_{split}.txt"] = names.encode()
    return files


def prepare(name, root, manual_dir=None, **options):
    """Prepares unofficial files, whose one warning is expected. Returns the folders for `events.load`."""
    folders = {"data_dir": root / "data", "cache_dir": root / "cache"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tfpipe.DataWarning)
        events.prepare(name, manual_dir=manual_dir or root / "manual", **folders, **options)
    return folders


class Digits:
    def __init__(self, root):
        self.rows = digit_rows()
        self.train_ids = sorted(name for name in self.rows if name.startswith("Train"))
        self.manual_dir = write_folder(root / "manual", digit_files(self.rows))
        self.folders = prepare("n_mnist", root)
        self.flags = ["--dataset=n_mnist", *(f"--{name}={path}" for name, path in self.folders.items())]

    def load(self, schedule, framing=None, split="train", **options):
        return events.load("n_mnist", split, framing or events.ByCount(3), schedule, **self.folders | options)


def contents(dataset):
    """Returns each batch's fields as lists."""
    return [{name: value.tolist() for name, value in batch.items()} for batch in dataset.as_numpy_iterator()]


def ids(dataset):
    """Returns each batch's ids."""
    return [[name.decode() for name in batch["id"]] for batch in dataset.as_numpy_iterator()]
