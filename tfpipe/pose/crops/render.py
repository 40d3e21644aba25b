"""Decodes, warps and changes a batch's images."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfpipe import _files, _options
from tfpipe._progress import progress
from tfpipe._threads import for_each
from tfpipe.errors import DataError
from tfpipe.formats.containers import archives
from tfpipe.formats.pose import exif, images, segmentation
from tfpipe.kernels.buffers import BufferPool
from tfpipe.kernels.pose import colour, warping
from tfpipe.pose.augment import Augment, Purpose, draw, height_and_width, in_disc
from tfpipe.pose.crops import regions
from tfpipe.pose.data.source import Records

MAX_SIDE, MAX_OCCLUDER_BYTES = 4096, 2 << 30
_PLANAR = {"channels_last": False, "NHWC": False, "channels_first": True, "NCHW": True}


@dataclasses.dataclass(frozen=True)
class CropFormat:
    """The options of `load` that decide the crops' pixels and form."""

    side: Any
    dtype: Any
    data_format: str
    channels: str
    antialias: int
    interpolation: str
    reduced_decode: bool
    exif_orientation: str | None = None

    def __post_init__(self) -> None:
        _options.check_field(self, "side", _side)
        _options.check_field(self, "antialias", _options.integer, 1, min(16, 2 * MAX_SIDE // max(self.size)))
        name = getattr(self.dtype, "name", None) or getattr(self.dtype, "__name__", self.dtype)
        _options.choice("dtype", name, ("float32", "uint8"))
        _options.set_fields(self, dtype=np.dtype(name))
        _options.choice("data_format", self.data_format, _PLANAR)
        _options.choice("channels", self.channels, ("rgb", "bgr"))
        _options.choice("interpolation", self.interpolation, ("linear", "nearest"))
        _options.boolean("reduced_decode", self.reduced_decode)
        _options.choice("exif_orientation", self.exif_orientation, exif.OPTIONS)

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width."""
        return height_and_width(self.side)

    @property
    def shape(self) -> tuple[int, int, int]:
        return (3, *self.size) if _PLANAR[self.data_format] else (*self.size, 3)


def _side(name: str, value: Any) -> int | tuple[int, int]:
    """A square is one number however it was given, so that saved positions have one text for it."""
    sides = _options.as_list(value)
    if len(sides) not in (1, 2):
        raise ValueError(f"{name}={value!r} is not allowed: use a number of pixels, or (height, width).")
    height, width = (_options.integer(name, side, 2, MAX_SIDE) for side in (sides[0], sides[-1]))
    return height if height == width else (height, width)


class CropRenderer:
    """Holds the cut-outs and the list of backgrounds.

    Args:
        spare: the output buffers to keep.
        threads: how many share one batch.
    """

    def __init__(self, format: CropFormat, augment: Augment, spare: int, threads: int) -> None:
        self._format, self._augment, self._pool, self._threads = format, augment, BufferPool(spare), threads
        self._fine_size = format.size[0] * format.antialias, format.size[1] * format.antialias
        self._policy = exif.Policy(format.exif_orientation)
        # No label depends on which way up a background or a cut-out is, so they are worth no warning.
        self._unlabelled = exif.Policy(format.exif_orientation or "ignore")
        occluders = augment.occluders if augment.occlude else None
        self._cutouts = [] if occluders is None else _cutouts(occluders, self._unlabelled)
        self._photos = _image_files(augment.backgrounds, "backgrounds") if augment.background else []

    def check_orientations(self, rows: Records) -> None:
        """Reads these images' headers, so that a warning about EXIF usually comes before training starts."""
        for path, annotated in zip(rows.paths, rows.image_sizes, strict=True):
            if found := images.header(path):
                self._policy.decide(path, found.orientation, found.stored, annotated)

    def __call__(self, rows: Records, views: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        format, augment, count = self._format, self._augment, len(seeds)
        out = self._pool.empty((count, *format.shape), format.dtype)
        orders, amounts = augment.colouring(seeds)
        erased, noise = augment.erasing(seeds, format.size), seeds.view(np.int64)
        pasted = augment.pasting(seeds, format.size, len(self._cutouts)) if self._cutouts else [[]] * count
        behind = draw(seeds, Purpose.BACKGROUND, 5).T
        fine, sizes = _finer(views, format.antialias), rows.image_sizes.tolist()
        form = 1 / 255 if format.dtype.kind == "f" else 1.0, format.channels == "bgr", _PLANAR[format.data_format]

        def render(row: int) -> None:
            path, view = rows.paths[row], fine[row]
            if rows.masks[row] and behind[row, 0] < augment.background:
                canvas = self._on_background(path, sizes[row], rows.masks[row], view, behind[row, 1:])
            else:
                canvas = self._warp(
                    *regions.read(path, view, self._fine_size, format.reduced_decode, self._policy, sizes[row]), view
                )
            for cutout, *place in pasted[row]:
                warping.paste(canvas, self._cutouts[cutout], *place)
            colour.finish(canvas, orders[row], amounts[row], erased[row], noise[row], *form, out[row].reshape(-1))

        for_each(render, count, self._threads)
        return out

    def _warp(self, source: np.ndarray, place: warping.Place, view: np.ndarray) -> np.ndarray:
        large = np.empty(self._fine_size, np.uint32)
        warping.warp(source, place, view, self._format.interpolation == "linear", large)
        if self._format.antialias == 1:
            return large
        warping.average(large, canvas := np.empty(self._format.size, np.uint32))
        return canvas

    def _on_background(
        self, path: bytes, annotated: Sequence[int], mask: bytes, view: np.ndarray, draws: np.ndarray
    ) -> np.ndarray:
        """The photo covers the crop 1.2 to 1.5 times, and moves by up to a tenth of it."""
        source = images.read(path, self._policy, annotated)
        canvas = self._warp(source, warping.WHOLE, view)
        inside = self._warp(
            segmentation.decode(mask, source.shape, os.fsdecode(path), self._policy), warping.WHOLE, view
        )
        photo = images.read(self._photos[int(draws[0] * len(self._photos))], self._unlabelled)
        sides, size = np.array(self._format.size[::-1]), np.array(photo.shape[::-1]) - 1
        step = (size / sides).min() / (1.2 + 0.3 * draws[1])
        corner = size / 2 + step * sides * (0.1 * in_disc(draws[2:3], draws[3:])[0] - 0.5)
        placed = warping.views(np.array([[[step, 0, corner[0]], [0, step, corner[1]], [0, 0, 1]]]))
        warping.warp(photo, warping.WHOLE, placed[0], True, background := np.empty_like(canvas))
        warping.put_behind(canvas, inside, background)
        return canvas


def _finer(views: np.ndarray, factor: int) -> np.ndarray:
    """Returns the views of an output that has `factor` by `factor` pixels for each one, around its centre."""
    offset = (1 / factor - 1) / 2
    rays = views[:, :9].reshape(-1, 3, 3) @ [[1 / factor, 0, offset], [0, 1 / factor, offset], [0, 0, 1]]
    return np.concatenate([rays.reshape(-1, 9), views[:, 9:]], axis=1)


def _image_files(folder: Any, option: str) -> list[str]:
    root = _files.expand_home(folder, option)
    members = archives.list_folder(root) if root.is_dir() else []
    if paths := sorted(member.path for member in members if member.name.lower().endswith(images.SUFFIXES)):
        return paths
    state = "has none" if root.is_dir() else "is no folder"
    raise DataError(f"{root}: {option} must be a folder with .png or .jpg files, and this {state}.")


def _cutouts(folder: Any, policy: exif.Policy) -> list[np.ndarray]:
    """Returns them with premultiplied alpha, so that the colour of transparent pixels does not bleed into the rim."""
    cutouts, size = [], 0
    for path in progress("Reading the occluders", _image_files(folder, "occluders")):
        picture = images.read(path, policy)
        if (size := size + picture.nbytes) > MAX_OCCLUDER_BYTES:
            raise DataError(
                f"{folder}: the occluders pass {MAX_OCCLUDER_BYTES >> 30} GiB once decoded. Use fewer or smaller ones."
            )
        channels = picture[..., None].view(np.uint8)
        channels[..., :3] = (channels[..., :3] * channels[..., 3:].astype(np.uint16) + 127) // 255
        cutouts.append(picture)
    return cutouts
