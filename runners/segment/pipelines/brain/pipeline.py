"""Runs the brain model on one scan."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ....._common.errors import ModelError
from .....models.cache import cached_graph
from ...files import Scan
from ...geometry.affines import (
    Box,
    Grid,
    blocks,
    degrees_between,
    moved,
    nearest_rotation,
    placed,
)
from ...geometry.fields import Floats, Stored
from ...geometry.oblique import PlacedField, resample_labels, slabs
from ...geometry.orientation import reorientation
from ...inference.context import RunContext
from ...inference.probabilities import Probabilities
from ...recipes import Recipe
from ..protocol import Labelled
from .labeller import label, labelling_bytes
from .labels import remove_islands
from .locate import Location, locate
from .plausibility import doubts

if TYPE_CHECKING:
    import onnx

Store = Callable[[int, Box, Floats], None]
"""Takes a label, a box of the scan, and the label's probabilities there."""

WEIGHTS = "brain.npz"
_TILT_DEGREES = 22  # the labeller knows brains tilted this far; others are turned upright
_NATIVE_MM = (0.92, 1.08)  # voxels this close to 1 mm are labelled as they are, unblurred
_BORDER_MM = 6
_BOXES = ((160, 192, 160), (168, 208, 176), (192, 232, 192))  # few, since each needs its own plan
_NO_BRAIN = "no brain was found"


class BrainPipeline:
    """The model as a config's `pipeline = "brain"` runs it."""

    def __init__(self, recipe: Recipe) -> None:
        if WEIGHTS not in recipe.files:
            raise ModelError(f"the brain pipeline needs a file named {WEIGHTS} in its config")
        self.recipe, self._model = recipe, BrainModel(recipe.files[WEIGHTS])

    def label(self, scan: Scan, context: RunContext, *, is_ct: bool) -> Labelled:
        head, wanted = PlacedField(scan.channels[0], scan.affine), self.recipe.probability_labels
        maps = Probabilities(scan.shape, wanted) if wanted else None
        labels, reasons = self._model(head, context, maps.store if maps else None)
        warning = (
            f"the result is not a plausible brain: {'; '.join(reasons)}. "
            "This model needs a T1-weighted MRI of a whole head or brain"
        )
        return Labelled(labels, head.grid, maps, [warning] if reasons else [])


class BrainModel:
    """The three graphs of a file of weights. Training scores its checkpoints through this."""

    def __init__(self, weights: Path) -> None:
        self._locator, self._labeller, self._head = (
            cached_graph(f"brain-{part}", [weights], functools.partial(_build, part, weights))
            for part in ("locator", "labeller", "head")
        )

    def __call__(
        self, scan: PlacedField, context: RunContext, store: Store | None = None
    ) -> tuple[NDArray[np.uint8], list[str]]:
        """FreeSurfer labels on the scan's grid, and the reasons to doubt them, if any."""
        context, monitor = context.holding(math.prod(scan.grid.shape)), context.monitor
        nothing = np.zeros(scan.grid.shape, np.uint8, order="F"), [_NO_BRAIN]
        monitor.step("segmenting", 0, 4)
        context.reserve(8 * math.prod(scan.grid.shape) // 27)
        black = float(np.quantile(scan.field.read((slice(None, None, 3),) * 3), 0.005))
        where = locate(self._locator, scan, black, context)
        if where is None:
            return nothing

        grid, fine = _working_grid(scan.grid, where), scan.shrunk(1.0)
        cells = Grid(tuple(n // 2 for n in grid.shape), grid.affine @ blocks(2))
        inside = PlacedField(Stored(where.mask.view("u1")), where.affine).sampled(cells, 0) > 0.5
        near = ndimage.maximum_filter(inside, 9)
        sampling = 4 * math.prod(fine.grid[fine.grid.box_around(grid)].shape)
        labelling = labelling_bytes(self._labeller, near, context, probabilities=bool(store))
        context.reserve(max(sampling + context.sessions.held_bytes, labelling) + 64 * near.size)
        image = fine.sampled(grid, black) - np.float32(black)
        white = np.quantile(image[::2, ::2, ::2][inside], 0.8) if inside.any() else 0
        box = scan.grid.box_around(grid)
        if not white > 0 or 0 in scan.grid[box].shape:
            return nothing
        image = np.clip(image / np.float32(white), 0, 1.6)

        to_atlas = where.to_atlas @ cells.affine
        found = label(
            self._labeller, self._head, image, to_atlas, near, context, probabilities=bool(store)
        )
        remove_islands(found.best, found.runner_up)
        labels = resample_labels(found.best, found.lead, grid.affine, scan.grid)
        if store:
            for number, values in found.probabilities():
                source = PlacedField(Stored(values), grid.affine)
                for slab in slabs(box):
                    monitor.step("segmenting", 3, 4)
                    store(number, slab, source.sampled(scan.grid[slab], number == 0))
        monitor.step("segmenting", 4, 4)
        voxel_ml = abs(np.linalg.det(grid.affine)) / 1000
        return labels, doubts(found.best, image, voxel_ml, where.misfit_mm)


def _build(part: str, weights: Path) -> onnx.ModelProto:
    from .....models import brain

    return brain.build(part, weights)


def _working_grid(scan: Grid, where: Location) -> Grid:
    """A box of about 1 mm voxels around the brain, on the scan's own voxels where it can be."""
    steps = scan.affine[:3, :3]
    axes, flips = reorientation(placed(where.axes.T @ steps, 0), "RAS")
    native = (_NATIVE_MM[0] < scan.spacing) & (scan.spacing < _NATIVE_MM[1])
    linear = (steps / np.where(native, 1, scan.spacing))[:, axes] * np.where(flips, -1, 1)
    if degrees_between(nearest_rotation(linear), where.axes) > _TILT_DEGREES:
        linear = where.axes
    affine = placed(linear, scan.affine[:3, 3])
    points = moved(np.linalg.inv(affine), where.points)
    needed = np.ptp(points, axis=0) + 2 * _BORDER_MM
    shape = next((box for box in _BOXES if (needed <= box).all()), _BOXES[-1])
    first = np.round((points.min(0) + points.max(0) - shape + 1) / 2)
    return Grid(shape, affine @ placed(np.eye(3), first))
