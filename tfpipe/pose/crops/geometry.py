"""A batch's crops: where each one's pixels come from, and where its joints go. Float64 until the end."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tfpipe.core.fields import Batch
from tfpipe.kernels.pose import cameras, warping
from tfpipe.pose.augment import Augment
from tfpipe.pose.camera import Camera
from tfpipe.pose.data.source import Records
from tfpipe.pose.reversible import camera_values, joint_order

# The fields, and what computes `warping.views`, which only images need.
Crops = tuple[Batch, Callable[[], np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Cropper:
    """Draws each example's crop, and carries its joints there.

    Attributes:
        size: the crops' height and width.
        mirror, detection_mirror: the order of the joints, and of the detections, after a flip.
        reversible: add the fields that `uncrop` needs.
    """

    augment: Augment
    size: tuple[int, int]
    mirror: np.ndarray
    detection_mirror: np.ndarray
    reversible: bool

    def __call__(self, rows: Records, seeds: np.ndarray) -> Crops:
        return self._crop_2d(rows, seeds) if rows.cameras is None else self._crop_3d(rows, rows.cameras, seeds)

    def _crop_3d(self, rows: Records, camera: Camera, seeds: np.ndarray) -> Crops:
        """Each crop is the view of a virtual camera that is turned to the box."""
        centres, across, span = self._framing(rows, seeds)
        zoom, roll, flipped = self.augment.turning(seeds)
        ends = np.stack([centres, centres - across / 2, centres + across / 2], axis=1)
        level, focal = cameras.crop(camera.intrinsics, camera.rotation, camera.distortion, camera.up, ends, span)
        to_world = (cameras.roll_and_flip(roll, flipped) @ level).swapaxes(1, 2)
        corner = np.array(self.size[::-1], np.float64)
        intrinsics = cameras.intrinsics_of(focal * zoom, corner / 2)
        inverse = cameras.intrinsics_of(1 / (focal * zoom), -corner / 2 / (focal * zoom)[:, None])
        to_source = camera.rotation @ to_world

        def in_crop(coords: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            world, valid = _known(coords, flipped, self.mirror)
            return (world - camera.position[:, None]) @ to_world * valid[..., None], valid

        points, valid = in_crop(rows.coords)
        # Unknown joints are now at depth 0, so like those behind the camera they have no pixel.
        pixels = cameras.project(points, intrinsics)
        if rows.universal is not None:
            points, valid = in_crop(rows.universal)
            pixels[~valid] = np.nan
        u, v = pixels[..., 0], pixels[..., 1]
        numbers = {
            "coords3d_true": points,
            "coords2d_true": np.nan_to_num(pixels),
            "inv_intrinsics": inverse,
            "rot_to_orig_cam": to_source,
            "rot_to_world": to_world,
            "cam_loc": camera.position,
            "is_joint_in_fov": (u >= 0) & (u < corner[0]) & (v >= 0) & (v < corner[1]),
        }
        others = {
            "image_path": rows.paths,
            "joint_validity_mask": valid,
            "activity_name": rows.activities,
            "scene_name": rows.scenes,
        }
        if rows.detections is not None:
            detected, found = _known(rows.detections, flipped, self.detection_mirror)
            rays = cameras.unproject(detected, camera.intrinsics, camera.distortion)
            # A calibration's rotation may be rounded, and then its transpose is not its inverse.
            detected = cameras.project(rays @ np.linalg.inv(to_source).swapaxes(1, 2), intrinsics)
            others["coords2d_detected_mask"] = found = found & np.isfinite(detected[..., 0])
            numbers["coords2d_detected"] = np.where(found[..., None], detected, 0)
        if self.reversible:
            others["joint_order"] = joint_order(flipped, self.mirror)
            numbers |= camera_values(camera)
        fields = {name: array.astype(np.float32, order="C") for name, array in numbers.items()} | others
        return fields, lambda: warping.views(to_source @ inverse, camera.distortion, camera.intrinsics)

    def _crop_2d(self, rows: Records, seeds: np.ndarray) -> Crops:
        """Without a camera, each crop is a similarity that takes the box's centre to the crop's."""
        centres, across, span = self._framing(rows, seeds)
        zoom, roll, flipped = self.augment.turning(seeds)
        scale = (span / across.max(axis=1) * zoom)[:, None, None]
        turn, middle = cameras.roll_and_flip(roll, flipped)[:, :2, :2], np.array(self.size[::-1]) / 2
        pixels, valid = _known(rows.coords, flipped, self.mirror)
        pixels = ((pixels - centres[:, None]) @ turn.swapaxes(1, 2) * scale + middle) * valid[..., None]

        def to_image() -> np.ndarray:
            back = np.zeros((len(seeds), 3, 3))
            back[:, :2, :2], back[:, 2, 2] = turn.swapaxes(1, 2) / scale, 1
            # Summed in this order, a square's is the first release's to the bit.
            back[:, :2, 2] = centres - (back[:, :2, :2] * (1, middle[1] / middle[0])).sum(axis=2) * middle[0]
            return back

        fields = {"coords2d_true2d": pixels.astype(np.float32), "joint_validity_mask2d": valid}
        if self.reversible:
            fields |= {
                "joint_order_2d": joint_order(flipped, self.mirror),
                "crop_to_image_2d": to_image().astype(np.float32),
            }
        return {"image_path_2d": rows.paths} | fields, lambda: warping.views(to_image())

    def _framing(self, rows: Records, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | int]:
        """Returns the centres `[B, 2]`, the side of each box that fills its crop as a vector, and its pixels there."""
        height, width = self.size
        if height == width:
            return *self.augment.framing(rows.boxes, seeds), width
        sides = np.tile((width, height), (len(seeds), 1))
        if rows.cameras:
            sides[cameras.is_sideways(rows.cameras.rotation, rows.cameras.up)] = height, width
        # In units of the crop's own sides it is a square, so shifts and parts of the box take its shape.
        centres, across = self.augment.framing(rows.boxes / np.tile(sides, 2), seeds)
        return centres * sides, across * sides, np.where(across[:, 0] > 0, *sides.T)


def _known(coords: np.ndarray, flipped: np.ndarray, mirror: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the joints in the crop's order, with 0 for unknown ones, and which are known."""
    coords = np.where(flipped[:, None, None], coords[:, mirror], coords)
    valid = np.isfinite(coords).all(axis=2)
    return np.where(valid[..., None], coords, 0), np.ascontiguousarray(valid)
