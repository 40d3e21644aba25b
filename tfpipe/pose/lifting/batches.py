"""Builds a batch of windows from one or several sets of examples."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfpipe.core.fields import TEXT, Batch, Field
from tfpipe.core.pipeline import Batcher
from tfpipe.core.schedule.plan import Step
from tfpipe.core.schedule.sections import Steps
from tfpipe.kernels.buffers import BufferPool, check_size
from tfpipe.kernels.pose import lifting
from tfpipe.motion.window_index import Rows, Windows
from tfpipe.pose.augment import Purpose, draw
from tfpipe.pose.lifting import targets
from tfpipe.pose.lifting.footage import Footage, Output

_FLOAT, _BOOL = np.dtype(np.float32), np.dtype(np.bool_)
LABELS = {"activity_name": TEXT, "scene_name": TEXT, "millimetres_per_unit": Field(())}


@dataclasses.dataclass(frozen=True)
class Part:
    """One set of examples in a loader.

    Attributes:
        first_index: how many examples the sets before it have.
        root: the joints whose mean is the root.
        columns: int64 `[2, J]`: its own joint behind each of the targets', or -1, without and with a flip.
    """

    footage: Footage
    first_index: int
    root: np.ndarray
    columns: np.ndarray


@dataclasses.dataclass(frozen=True)
class WindowBatches:
    """The spans of `index` are the runs of all parts, and their starts count places in their own part.

    Attributes:
        part_of_run: int64, each run's place in `parts`.
        input_shape: a window's frames and its keypoints.
        mirror: the targets' joints after a flip.
        flip: a probability, or `"both"` for a flip of each second view.
        target_fields: from `targets.fields`.
    """

    parts: Sequence[Part]
    index: Windows
    part_of_run: np.ndarray
    input_shape: tuple[int, int]
    mirror: np.ndarray
    flip: float | str
    target_fields: dict[str, Field]

    def bind(self, plan: Steps) -> Batcher:
        shape, spare = self.input_shape, plan.schedule.spare_buffers() * (2 if self.flip == "both" else 1)
        check_size((plan.max_rows, *shape, 2), _FLOAT)
        for_points, for_masks = BufferPool(spare), BufferPool(spare)

        def build(step: Step) -> Batch:
            points = for_points.empty((len(step.ids), *shape, 2), _FLOAT)
            mask = for_masks.empty((len(step.ids), *shape), _BOOL)
            return {"keypoints": points, "keypoints_mask": mask} | self._fill(step, points, mask)

        inputs = {"keypoints": Field((*shape, 2)), "keypoints_mask": Field(shape, _BOOL)}
        return Batcher(build, inputs | self.target_fields | LABELS)

    def rows(self, step: Step) -> Rows:
        """Returns the inputs' rows, with their bounds whether or not they can reach past them."""
        rows = self.index.inputs(step, None)
        return rows if rows.bounds else rows._replace(bounds=self.index.bounds(step))

    def _fill(self, step: Step, points: np.ndarray, mask: np.ndarray) -> Batch:
        """Fills the inputs, and returns the other fields."""
        if isinstance(self.flip, str):
            # Both views show one window to one camera.
            flipped, step = np.full(len(step.ids), step.view == 1), dataclasses.replace(step, view=0)
            seeds = step.seeds()
        else:
            seeds = step.seeds()
            flipped = draw(seeds, Purpose.FLIP, 1)[0] < self.flip
        rows = self.rows(step)
        if len(self.parts) == 1:
            return self._fill_part(self.parts[0], rows, flipped, seeds, Output(np.arange(len(seeds)), points, mask))
        owners, found = self.part_of_run[rows.clips], []
        for owner in np.unique(owners):
            own = np.flatnonzero(owners == owner)
            out = Output(own, points, mask)
            found.append(self._fill_part(self.parts[owner], rows.take(own), flipped[own], seeds[own], out))
        order = owners.argsort(kind="stable").argsort()
        return {name: np.concatenate([each[name] for each in found])[order] for name in found[0]}

    def _fill_part(self, part: Part, rows: Rows, flipped: np.ndarray, seeds: np.ndarray, out: Output) -> Batch:
        footage, wanted, spacing = part.footage, self.index.targets(rows), self.index.spacing
        made = footage.fill(rows, flipped, seeds, out)
        frames = wanted.frames(spacing)
        ids, flipped = footage.runs.order[frames], flipped.repeat(wanted.width)
        found = {"index": ids.ravel() + part.first_index}
        if "joint_order" in self.target_fields:
            found |= targets.flip_fields(flipped, self.mirror)
        if footage.source.is_3d:
            world, cameras, which = footage.poses(ids, made)
            rotations, unit = cameras.rotation[which], targets.MILLIMETRES_PER_UNIT
            coords, known, roots = lifting.relative(world, part.root, rotations, flipped, part.columns, unit)
            found |= {"coords3d_true": coords, "joint_validity_mask": known}
            if wanted.bounds:
                # A repeated frame is no target, or the last of each run would count many times.
                known[(frames != wanted._replace(bounds=None).frames(spacing)).ravel()] = False
            if "cam_loc" in self.target_fields:
                found |= targets.camera_fields(cameras[which], roots, flipped)
        batch = {
            name: np.ascontiguousarray(found[name], field.dtype).reshape(len(ids), *field.shape)
            for name, field in self.target_fields.items()
        }
        units = np.full(len(ids), targets.MILLIMETRES_PER_UNIT, np.float32)
        return batch | footage.labels(ids[:, 0]) | {"millimetres_per_unit": units}
