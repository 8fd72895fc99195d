"""Finds the brain and its pose. A coarse network tells each cell where in the atlas it lies."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from ....ops import Session
from . import grids
from .grids import Matrix, Volume

ATLAS_UNIT_MM = 50.0
_VOXEL_MM = 3.0
_VIEW = 80  # voxels a side
_STEP_MM = 100  # between views of a scan that one view does not cover
_MOST_STEPS = 8
_FEWEST_CELLS = 200  # 43 ml


@dataclass(frozen=True)
class Location:
    mask: Volume  # boolean, 6 mm
    to_atlas: Matrix  # RAS mm to atlas mm
    misfit_mm: float  # median distance of the network's answers from that affine map

    @property
    def axes(self) -> Matrix:
        """The brain's right, front and up, as columns."""
        return grids.nearest_rotation(self.to_atlas[:3, :3]).T

    @property
    def points(self) -> Matrix:
        """(N, 3) positions that fill the brain."""
        return grids.moved(self.mask.affine, np.argwhere(self.mask.data))


def locate(network: Session, scan: Volume, black: float) -> Location | None:
    """Looks at the whole scan, then again, centred and upright, until the pose settles."""
    coarse = scan.shrunk(_VOXEL_MM)
    reach = grids.moved(scan.affine, grids.corners(scan.data.shape))
    looks = [_look(network, coarse, black, np.eye(3), centre) for centre in _centres(reach)]
    found = max(filter(None, looks), key=_merit, default=None)
    for _ in range(4):
        if found is None:
            break
        axes, centre = found.axes, found.points.mean(0)
        found = _look(network, coarse, black, axes, centre)
        if found and grids.degrees_between(axes, found.axes) < 4:
            break
    return found


def _centres(reach: Matrix) -> Matrix:
    """Of views that together cover the box around these points, but for 30 mm at its faces."""
    spare = np.maximum(np.ptp(reach, axis=0) - _VIEW * _VOXEL_MM - 60, 0)
    counts = np.minimum(np.ceil(spare / _STEP_MM), (2, 2, _MOST_STEPS)).astype(int) + 1
    offsets = [np.linspace(-s / 2, s / 2, n) for s, n in zip(spare, counts, strict=True)]
    return reach.mean(0) + np.array(list(itertools.product(*offsets)))


def _merit(found: Location) -> float:
    return float(found.mask.data.sum()) / (1 + found.misfit_mm) ** 2


def _look(
    network: Session, scan: Volume, black: float, axes: Matrix, centre: Matrix
) -> Location | None:
    affine = grids.placed(axes * _VOXEL_MM, centre - axes.sum(1) * (_VIEW - 1) * _VOXEL_MM / 2)
    view = scan.sampled(affine, [_VIEW] * 3, black) - np.float32(black)
    level = np.quantile(view, 0.99)
    if not level > 0:
        return None
    answer = network.run({"x": grids.to_cells(np.clip(view / np.float32(level), 0, 1.5))[None]})[
        "y"
    ][0]
    mask = Volume(grids.largest_part(answer[0] > -0.8), affine @ grids.blocks(2))
    if mask.data.sum() < _FEWEST_CELLS:
        return None

    world = grids.moved(mask.affine, np.argwhere(mask.data))
    design = np.column_stack([world, np.ones(len(world))])
    atlas = answer[1:, mask.data].T * ATLAS_UNIT_MM
    trust = np.ones((len(world), 1))
    for _ in range(4):
        fit = np.linalg.lstsq(design * trust, atlas * trust)[0]
        misfit = np.linalg.norm(design @ fit - atlas, axis=1)
        trust = 1 / np.hypot(1, misfit / 5)[:, None]
    return Location(mask, grids.placed(fit[:3].T, fit[3]), float(np.median(misfit)))
