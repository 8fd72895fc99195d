"""Runs the brain model on one scan."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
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
    Matrix,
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
from .bias import even_out
from .contrast import likely_families
from .coverage import edge_mm2
from .labeller import Labelling, label, labelling_bytes, network_input
from .labels import remove_islands
from .locate import Location, locate
from .report import NO_BRAIN, Assessment, examine

if TYPE_CHECKING:
    import onnx

Store = Callable[[int, Box, Floats], None]
"""Takes a label, a box of the scan, and the label's probabilities there."""

WEIGHTS = "brain.npz"
_TILT_DEGREES = 22  # the labellers know brains tilted this far; others are turned upright
_SLICED_TILT_DEGREES = 36  # thick slices and large voxels they know only along the box's axes
# Once a labeller agrees with its mirror image this well, those after it are not tried.
_OWN_CONTRAST = {"t1": 0.9, "t2": 0.82, "flair": 0.82}
_NATIVE_MM = (0.92, 1.08)  # voxels this close to 1 mm are labelled as they are, unblurred
_BORDER_MM = 6
_BOXES = ((160, 192, 160), (168, 208, 176), (192, 232, 192))  # few, since each needs its own plan


class BrainPipeline:
    """The model as a config's `pipeline = "brain"` runs it."""

    def __init__(self, recipe: Recipe) -> None:
        if WEIGHTS not in recipe.files:
            raise ModelError(f"the brain pipeline needs a file named {WEIGHTS} in its config")
        self.recipe, self._model = recipe, BrainModel(recipe.files[WEIGHTS])

    def label(self, scan: Scan, context: RunContext, *, is_ct: bool) -> Labelled:
        head, wanted = PlacedField(scan.channels[0], scan.affine), self.recipe.probability_labels
        maps = Probabilities(scan.shape, wanted) if wanted else None
        labels, report = self._model(head, context, maps.store if maps else None)
        findings = report.findings() | ({"contrast": "CT"} if is_ct else {})
        return Labelled(labels, head.grid, maps, list(report.warnings()), findings)


class BrainModel:
    """The graphs of a file of weights. Training scores its checkpoints through this."""

    def __init__(self, weights: Path) -> None:
        self._graph = functools.cache(functools.partial(_graph, weights))
        self._locator = self._graph("locator", "t1")

    def __call__(
        self, scan: PlacedField, context: RunContext, store: Store | None = None
    ) -> tuple[NDArray[np.uint8], Assessment]:
        """FreeSurfer labels on the scan's grid, and how far they can be trusted."""
        memory, monitor = context.memory, context.monitor
        nothing = memory.zeros(scan.grid.shape, np.uint8, "F"), NO_BRAIN
        monitor.step("segmenting", 0, 4)
        memory.require(8 * math.prod(scan.grid.shape) // 27)
        black = float(np.quantile(scan.field.read((slice(None, None, 3),) * 3), 0.005))
        where = locate(self._locator, scan, black, context)
        if where is None:
            return nothing

        grid, fine = _working_grid(scan.grid, where), scan.shrunk(1.0)
        cells = Grid(tuple(n // 2 for n in grid.shape), grid.affine @ blocks(2))
        inside = PlacedField(Stored(where.mask.view("u1")), where.affine).sampled(cells, 0) > 0.5
        sampling = 4 * math.prod(fine.grid[fine.grid.box_around(grid)].shape)
        memory.require(sampling + 8 * math.prod(grid.shape))
        image = memory.hold(fine.sampled(grid, black) - np.float32(black))
        brain, box = image[::2, ::2, ::2][inside], scan.grid.box_around(grid)
        level = np.median(brain) if brain.size else 0
        if not level > 0 or 0 in scan.grid[box].shape:
            return nothing
        image /= level

        to_atlas = where.to_atlas @ cells.affine
        # Weights of the first release have neither the skull nor other contrasts.
        old = where.intracranial_ml is None
        families = ("t1",) if old else likely_families(image, where.to_atlas @ grid.affine)
        even_out(image, inside)
        found = self._label(image, inside, to_atlas, families, context, probabilities=bool(store))
        remove_islands(found.best, found.runner_up)
        labels = memory.hold(resample_labels(found.best, found.lead, grid.affine, scan.grid))
        if store:
            for number, values in found.probabilities():
                source = PlacedField(Stored(values), grid.affine)
                for slab in slabs(box):
                    monitor.step("segmenting", 3, 4)
                    store(number, slab, source.sampled(scan.grid[slab], number == 0))
        monitor.step("segmenting", 4, 4)
        return labels, examine(found, image, grid, where, edge_mm2(labels, scan.grid))

    def _label(
        self,
        image: Floats,
        inside: NDArray[np.bool_],
        to_atlas: Matrix,
        families: Sequence[str],
        context: RunContext,
        *,
        probabilities: bool,
    ) -> Labelling:
        """Tries labellers until one is clearly at home in the scan, and takes the best so far."""
        near = ndimage.maximum_filter(inside, 9)

        def by(family: str) -> Labelling:
            unet, head = (self._graph(part, family) for part in ("labeller", "head"))
            needed = labelling_bytes(unet, near, context, probabilities=probabilities)
            context.memory.require(image.nbytes, network=needed)
            cells = network_input(image, inside, family, to_atlas)
            return label(unet, head, cells, family, near, context, probabilities=probabilities)

        agreement: dict[str, float] = {}
        for family in families:
            found = by(family)
            agreement[family] = found.signs.agreement
            best = max(agreement, key=agreement.__getitem__)
            done = agreement[best] > _OWN_CONTRAST[family] or family == families[-1]
            if done and family == best:
                return found
            del found  # two at once would take more memory than was reserved
            if done:
                break
        return by(best)


def _graph(weights: Path, part: str, family: str) -> Path:
    def build() -> onnx.ModelProto:
        from .....models import brain

        return brain.build(part, weights, family)

    return cached_graph(f"brain-{part}-{family}", [weights], build)


def _working_grid(scan: Grid, where: Location) -> Grid:
    """A box of about 1 mm voxels around the brain, on the scan's own voxels where it can be."""
    steps = scan.affine[:3, :3]
    axes, flips = reorientation(placed(where.axes.T @ steps, 0), "RAS")
    native = (_NATIVE_MM[0] < scan.spacing) & (scan.spacing < _NATIVE_MM[1])
    linear = (steps / np.where(native, 1, scan.spacing))[:, axes] * np.where(flips, -1, 1)
    limit = _SLICED_TILT_DEGREES if scan.spacing.max() > 1.8 else _TILT_DEGREES
    if degrees_between(nearest_rotation(linear), where.axes) > limit:
        linear = where.axes
    affine = placed(linear, scan.affine[:3, 3])
    points = moved(np.linalg.inv(affine), where.points)
    needed = np.ptp(points, axis=0) + 2 * _BORDER_MM
    shape = next((box for box in _BOXES if (needed <= box).all()), _BOXES[-1])
    first = np.round((points.min(0) + points.max(0) - shape + 1) / 2)
    return Grid(shape, affine @ placed(np.eye(3), first))
