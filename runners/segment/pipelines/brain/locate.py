"""Finds the brain, its pose and the skull around it.

A coarse network tells each cell whether it is brain, whether it is inside the skull, and which way
the head faces. For a head that is roughly upright, it also tells where in the atlas the cell lies.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from .....ops.arrays import volume
from .....ops.arrays.placement import to_host
from ...geometry.affines import (
    Grid,
    Matrix,
    blocks,
    corners,
    degrees_between,
    moved,
    nearest_rotation,
    placed,
)
from ...geometry.fields import Floats
from ...geometry.oblique import PlacedField
from ...inference.context import RunContext
from .cells import ATLAS_UNIT_MM, to_cells

_VOXEL_MM = 3.0
_VIEW = 80  # voxels a side
_STEP_MM = 100  # between views of a scan that one view does not cover
_MOST_STEPS = 8
_CELL_ML = (2 * _VOXEL_MM) ** 3 / 1000
_FEWEST_CELLS = 200  # 43 ml
_MOST_LOOKS, _SETTLED_DEGREES = 4, 4


@dataclass(frozen=True)
class Location:
    mask: NDArray[np.bool_]  # the brain, in cells of 6 mm
    affine: Matrix  # from those cells to RAS mm
    to_atlas: Matrix  # from RAS mm to atlas mm
    misfit_mm: float  # the median distance of the network's positions from that affine map
    facing: Matrix  # like `axes`, but rougher, and right however the head lies
    certainty: float  # from 0 to 1: how well the cells agree on where the head faces
    intracranial_ml: float
    brightness: Floats  # of the cells

    @property
    def axes(self) -> Matrix:
        """The brain's right, front and up, as columns."""
        return nearest_rotation(self.to_atlas[:3, :3]).T

    @property
    def points(self) -> Matrix:
        """Positions that fill the brain, as (N, 3)."""
        return moved(self.affine, np.argwhere(self.mask))


class Search:
    """Shows the locator views of one scan."""

    def __init__(self, locator: Path, scan: PlacedField, black: float, context: RunContext) -> None:
        coarse, sessions = scan.shrunk(_VOXEL_MM), context.sessions
        running = max(
            sessions.bytes_for([locator], (1, 8, *[_VIEW // 2] * 3), 11), sessions.held_bytes
        )
        context.memory.require(12 * math.prod(coarse.grid.shape), network=running)
        self._locator, self._sessions = locator, sessions
        self._scan, self._black = coarse.computed(), black
        self._reach = moved(scan.affine, corners(scan.grid.shape))

    def survey(self) -> Location | None:
        """Look at the whole scan along the header's axes, and return the likeliest brain."""
        looks = filter(None, (self._look(np.eye(3), centre) for centre in _centres(self._reach)))
        return max(looks, key=lambda found: found.mask.sum() * found.certainty**2, default=None)

    def settle(self, found: Location) -> Location | None:
        """Look again, centred on the brain and upright, until its pose no longer changes."""
        for _ in range(_MOST_LOOKS):
            again = self._look(found.axes, found.points.mean(0))
            if again is None or degrees_between(found.axes, again.axes) < _SETTLED_DEGREES:
                return again
            found = again
        return found

    def _look(self, axes: Matrix, centre: Matrix) -> Location | None:
        affine = placed(axes * _VOXEL_MM, centre - axes.sum(1) * (_VIEW - 1) * _VOXEL_MM / 2)
        view = self._scan.sampled(Grid((_VIEW,) * 3, affine), self._black) - np.float32(self._black)
        level = np.quantile(view, 0.99)
        if not level > 0:
            return None
        cells = to_cells(np.clip(view / np.float32(level), 0, 1.5))
        answer = to_host(self._sessions.run(self._locator, cells[None]))[0]
        mask, affine = answer[0] > -0.8, affine @ blocks(2)
        volume.keep_largest_part(mask)
        if mask.sum() < _FEWEST_CELLS:
            return None

        positions = answer[1:4, mask].T * ATLAS_UNIT_MM
        to_atlas, misfit_mm = _fit_affine(moved(affine, np.argwhere(mask)), positions)
        front, up = answer[5:, mask].mean(1).reshape(2, 3)
        right = np.cross(front, up)
        facing = axes @ nearest_rotation(np.column_stack([right, front, up]))
        in_skull = special.expit(answer[4, ndimage.maximum_filter(mask, 7)])
        return Location(
            mask, affine, to_atlas, misfit_mm, facing, float(np.linalg.norm(right)),
            float(in_skull.sum()) * _CELL_ML, cells.mean(0),
        )  # fmt: skip


def _centres(reach: Matrix) -> Matrix:
    """Place views so that they cover the box around these points, but for 30 mm at its faces."""
    spare = np.maximum(np.ptp(reach, axis=0) - _VIEW * _VOXEL_MM - 60, 0)
    counts = np.minimum(np.ceil(spare / _STEP_MM), (2, 2, _MOST_STEPS)).astype(int) + 1
    offsets = [np.linspace(-s / 2, s / 2, n) for s, n in zip(spare, counts, strict=True)]
    return reach.mean(0) + np.array(list(itertools.product(*offsets)))


def _fit_affine(points: Matrix, targets: Matrix) -> tuple[Matrix, float]:
    """Fit an affine map that outliers hardly move. Return it, and its median error."""
    design, trust = np.column_stack([points, np.ones(len(points))]), np.ones((len(points), 1))
    for _ in range(4):
        fit = np.linalg.lstsq(design * trust, targets * trust)[0]
        misfit = np.linalg.norm(design @ fit - targets, axis=1)
        trust = 1 / np.hypot(1, misfit / 5)[:, None]
    return placed(fit[:3].T, fit[3]), float(np.median(misfit))
