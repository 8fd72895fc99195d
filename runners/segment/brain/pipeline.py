"""Runs the brain model on one scan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from nibabel.orientations import io_orientation
from numpy.typing import NDArray
from scipy import ndimage

from ...._common.errors import ModelError
from ...._common.progress import Monitor
from ....models.cache import cached_graph
from ....ops import Session
from . import grids
from .grids import Matrix, Volume
from .labeller import label
from .labels import remove_islands
from .locate import Location, locate
from .plausibility import doubts

if TYPE_CHECKING:
    import onnx

    from ..job import Job

Store = Callable[[int, tuple[slice, ...], NDArray[np.float32]], None]
"""Takes a label, a box of the scan, and the label's probabilities there."""

WEIGHTS = "brain.npz"
_TILT_DEGREES = 22  # the labeller knows brains tilted this far; others are turned upright
_NATIVE_MM = (0.92, 1.08)  # voxels this close to 1 mm are labelled as they are, unblurred
_BORDER_MM = 6
_BOXES = ((160, 192, 160), (168, 208, 176), (192, 232, 192))  # few, since each needs its own plan
_PEAK_BYTES = 900 << 20
_NO_BRAIN = "no brain was found"


class BrainModel:
    def __init__(self, weights: Path, device: str = "cpu", threads: int | None = None) -> None:
        def session(part: str) -> Session:
            graph = cached_graph(
                f"brain-{part}", [weights], functools.partial(_build, part, weights)
            )
            return Session(graph, device, threads=threads)

        self._locator, self._labeller, self._head = map(session, ("locator", "labeller", "head"))

    def __call__(
        self,
        data: NDArray[np.float32],
        affine: Matrix,
        monitor: Monitor,
        store: Store | None = None,
    ) -> tuple[NDArray[np.uint8], list[str]]:
        """FreeSurfer labels on the scan's grid, and the reasons to doubt them, if any."""
        scan, result = Volume(data, affine), np.zeros(data.shape, np.uint8, order="F")
        monitor.step("segmenting", 0, 4)
        black = float(np.quantile(data[::3, ::3, ::3], 0.005))
        where = locate(self._locator, scan, black)
        if where is None:
            return result, [_NO_BRAIN]

        grid, shape = _working_grid(scan, where)
        image = scan.shrunk(1.0).sampled(grid, shape, black) - np.float32(black)
        cell_grid = grid @ grids.blocks(2)
        mask = Volume(where.mask.data.astype(np.float32), where.mask.affine)
        inside = mask.sampled(cell_grid, [n // 2 for n in shape], 0) > 0.5
        white = np.quantile(image[::2, ::2, ::2][inside], 0.8) if inside.any() else 0
        box, box_grid = grids.overlap(scan, Volume(image, grid))
        if not white > 0 or not result[box].size:
            return result, [_NO_BRAIN]
        image = np.clip(image / np.float32(white), 0, 1.6)

        near, to_atlas = ndimage.maximum_filter(inside, 9), where.to_atlas @ cell_grid
        found = label(
            self._labeller, self._head, image, to_atlas, near, monitor, probabilities=bool(store)
        )
        remove_islands(found.best, found.runner_up)
        grids.resample_labels(Volume(found.best, grid), found.lead, Volume(result[box], box_grid))
        if store:
            for number, values in found.probabilities():
                monitor.step("segmenting", 3, 4)
                store(
                    number,
                    box,
                    Volume(values, grid).sampled(box_grid, result[box].shape, number == 0),
                )
        monitor.step("segmenting", 4, 4)
        voxel_ml = abs(np.linalg.det(grid)) / 1000
        return result, doubts(found.best, image, voxel_ml, where.misfit_mm)


class Pipeline:
    """The model as a config's `pipeline = "brain"` runs it."""

    has_probabilities = True

    def __init__(self, files: Mapping[str, Path], device: str) -> None:
        if WEIGHTS not in files:
            raise ModelError(f"the brain pipeline needs a file named {WEIGHTS} in its config")
        self._model = BrainModel(files[WEIGHTS], device)

    def label(self, image: NDArray[np.float32], affine: Matrix, job: Job) -> NDArray[np.uint8]:
        job.reserve(_PEAK_BYTES + image.nbytes)
        store = job.probabilities.store if job.probabilities else None
        labels, reasons = self._model(image, affine, job.monitor, store)
        if reasons:
            job.warn(
                f"the result is not a plausible brain: {'; '.join(reasons)}. "
                "This model needs a T1-weighted MRI of a whole head or brain"
            )
        return labels


def _build(part: str, weights: Path) -> onnx.ModelProto:
    from ....models import brain

    return brain.build(part, weights)


def _working_grid(scan: Volume, where: Location) -> tuple[Matrix, list[int]]:
    """A box of about 1 mm voxels around the brain, on the scan's own voxels where it can be."""
    steps = scan.affine[:3, :3]
    order, signs = io_orientation(grids.placed(where.axes.T @ steps, np.zeros(3))).T
    native = (_NATIVE_MM[0] < scan.spacing) & (scan.spacing < _NATIVE_MM[1])
    linear = (steps * signs / np.where(native, 1, scan.spacing))[:, np.argsort(order)]
    if grids.degrees_between(grids.nearest_rotation(linear), where.axes) > _TILT_DEGREES:
        linear = where.axes
    frame = grids.placed(linear, scan.affine[:3, 3])
    points = grids.moved(np.linalg.inv(frame), where.points)
    needed = np.ptp(points, axis=0) + 2 * _BORDER_MM
    shape = next((box for box in _BOXES if (needed <= box).all()), _BOXES[-1])
    first = np.round((points.min(0) + points.max(0) - shape + 1) / 2)
    return frame @ grids.placed(np.eye(3), first), list(shape)
