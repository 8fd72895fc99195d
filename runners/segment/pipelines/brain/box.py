"""Cuts out the box around the brain that the labeller works on."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...geometry.affines import (
    Grid,
    Matrix,
    blocks,
    degrees_between,
    moved,
    nearest_rotation,
    placed,
)
from ...geometry.fields import Floats, Stored
from ...geometry.oblique import PlacedField
from ...geometry.orientation import reorientation
from ...inference.context import RunContext
from .bias import even_out
from .locate import Location

_TILT_DEGREES = 22  # the labeller knows brains tilted this far; others are turned upright
_SLICED_TILT_DEGREES = 36  # it knows thick slices and large voxels only along the box's axes
_NATIVE_MM = (0.92, 1.08)  # voxels this close to 1 mm are labelled as they are, unblurred
_BORDER_MM = 6
_BOXES = ((160, 192, 160), (168, 208, 176), (192, 232, 192))  # few, since each needs its own plan


@dataclass(frozen=True)
class BrainBox:
    grid: Grid
    image: Floats  # evenly bright, with black at 0 and the brain's median at 1
    inside: NDArray[np.bool_]  # the cells of the brain, as the locator sees it
    cell_to_atlas: Matrix

    @property
    def voxel_ml(self) -> float:
        return abs(np.linalg.det(self.grid.affine)) / 1000


def cut_out(
    scan: PlacedField, black: float, where: Location, context: RunContext
) -> BrainBox | None:
    """Return the box around the brain, or None if nothing shows where the brain should be."""
    grid, fine = _working_grid(scan.grid, where), scan.shrunk(1.0)
    cells = Grid(tuple(n // 2 for n in grid.shape), grid.affine @ blocks(2))
    inside = PlacedField(Stored(where.mask.view("u1")), where.affine).sampled(cells, 0) > 0.5
    sampling = 4 * math.prod(fine.grid[fine.grid.box_around(grid)].shape)
    context.memory.require(sampling + 8 * math.prod(grid.shape))
    image = context.memory.hold(fine.sampled(grid, black) - np.float32(black))
    brain = image[::2, ::2, ::2][inside]
    level = np.median(brain) if brain.size else 0
    if not level > 0:
        return None
    image /= level
    even_out(image, inside)
    return BrainBox(grid, image, inside, where.to_atlas @ cells.affine)


def _working_grid(scan: Grid, where: Location) -> Grid:
    """Choose a box of about 1 mm voxels around the brain, on the scan's own voxels if it can."""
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
