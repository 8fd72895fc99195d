"""Finds the brain, its pose and the skull around it.

A coarse network tells each cell whether it is brain, where in the atlas it lies, and whether it is
inside the skull.
"""

from __future__ import annotations

import functools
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
from .cells import to_cells

ATLAS_UNIT_MM = 50.0
_VOXEL_MM = 3.0
_VIEW = 80  # voxels a side
_STEP_MM = 100  # between views of a scan that one view does not cover
_MOST_STEPS = 8
_CELL_ML = (2 * _VOXEL_MM) ** 3 / 1000
_FEWEST_CELLS = 200  # 43 ml


@dataclass(frozen=True)
class Location:
    mask: NDArray[np.bool_]  # in cells of 6 mm
    affine: Matrix  # theirs
    to_atlas: Matrix  # RAS mm to atlas mm
    misfit_mm: float  # median distance of the network's answers from that affine map
    intracranial_ml: float | None  # None from weights of the first release, which can't tell
    brightness: Floats  # of the cells

    @property
    def axes(self) -> Matrix:
        """The brain's right, front and up, as columns."""
        return nearest_rotation(self.to_atlas[:3, :3]).T

    @property
    def points(self) -> Matrix:
        """(N, 3) positions that fill the brain."""
        return moved(self.affine, np.argwhere(self.mask))


def locate(network: Path, scan: PlacedField, black: float, context: RunContext) -> Location | None:
    """Looks at the whole scan, then again, centred and upright, until the pose settles."""
    coarse = scan.shrunk(_VOXEL_MM)
    running = context.sessions.bytes_for([network], (1, 8, *[_VIEW // 2] * 3), 5)
    running = max(running, context.sessions.held_bytes)
    context.memory.require(8 * math.prod(coarse.grid.shape), network=running)
    look = functools.partial(_look, network, context, coarse.computed(), black)
    reach = moved(scan.affine, corners(scan.grid.shape))
    looks = [look(np.eye(3), centre) for centre in _centres(reach)]
    found = max(filter(None, looks), key=_merit, default=None)
    for _ in range(4):
        if found is None:
            break
        axes, centre = found.axes, found.points.mean(0)
        found = look(axes, centre)
        if found and degrees_between(axes, found.axes) < 4:
            break
    return found


def _centres(reach: Matrix) -> Matrix:
    """Of views that together cover the box around these points, but for 30 mm at its faces."""
    spare = np.maximum(np.ptp(reach, axis=0) - _VIEW * _VOXEL_MM - 60, 0)
    counts = np.minimum(np.ceil(spare / _STEP_MM), (2, 2, _MOST_STEPS)).astype(int) + 1
    offsets = [np.linspace(-s / 2, s / 2, n) for s, n in zip(spare, counts, strict=True)]
    return reach.mean(0) + np.array(list(itertools.product(*offsets)))


def _merit(found: Location) -> float:
    return float(found.mask.sum()) / (1 + found.misfit_mm) ** 2


def _look(
    network: Path,
    context: RunContext,
    scan: PlacedField,
    black: float,
    axes: Matrix,
    centre: Matrix,
) -> Location | None:
    affine = placed(axes * _VOXEL_MM, centre - axes.sum(1) * (_VIEW - 1) * _VOXEL_MM / 2)
    view = scan.sampled(Grid((_VIEW,) * 3, affine), black) - np.float32(black)
    level = np.quantile(view, 0.99)
    if not level > 0:
        return None
    cells = to_cells(np.clip(view / np.float32(level), 0, 1.5))
    answer = to_host(context.sessions.run(network, cells[None]))[0]
    mask, affine = answer[0] > -0.8, affine @ blocks(2)
    volume.keep_largest_part(mask)
    if mask.sum() < _FEWEST_CELLS:
        return None

    world = moved(affine, np.argwhere(mask))
    design = np.column_stack([world, np.ones(len(world))])
    atlas = answer[1:4, mask].T * ATLAS_UNIT_MM
    trust = np.ones((len(world), 1))
    for _ in range(4):
        fit = np.linalg.lstsq(design * trust, atlas * trust)[0]
        misfit = np.linalg.norm(design @ fit - atlas, axis=1)
        trust = 1 / np.hypot(1, misfit / 5)[:, None]
    intracranial_ml = None
    if len(answer) > 4:
        around = ndimage.maximum_filter(mask, 7)
        intracranial_ml = float(special.expit(answer[4, around]).sum()) * _CELL_ML
    to_atlas, misfit_mm = placed(fit[:3].T, fit[3]), float(np.median(misfit))
    return Location(mask, affine, to_atlas, misfit_mm, intracranial_ml, cells.mean(0))
