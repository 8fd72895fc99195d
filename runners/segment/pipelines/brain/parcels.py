"""Divides the cortex into the Desikan-Killiany regions, by the folds that the labeller found.

The parceller never sees the scan, so it serves every contrast alike. It works at 2 mm.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...geometry.affines import Grid, Matrix, blocks, moved
from ...geometry.fields import Floats
from ...geometry.oblique import slabs, vote
from ...inference.context import RunContext
from .box import BrainBox
from .cells import Classifier, from_cells, to_cells

CORTEX = {3: 1000, 42: 2000}
"""Each side's cortex, and the number from which FreeSurfer counts its regions."""

REGIONS = np.array([region for region in range(1, 36) if region != 4], np.uint8)
"""The region of each of the parceller's classes. The fourth, the corpus callosum, is no cortex."""

# The parceller sees white matter and all that it encloses as 1, the cortex as 0, the rest as -1.
FOLDS = np.ones(256, np.int8)
FOLDS[[3, 42, 17, 53, 18, 54]] = 0
FOLDS[[0, 7, 46, 8, 47, 14, 15, 16]] = -1

_LEAST_WEIGHT = 1e-3


@dataclass(frozen=True)
class Regions:
    """The region of each 2 mm voxel in and near the cortex, from 1 to 35, and 0 elsewhere."""

    numbers: NDArray[np.uint8]
    weights: Floats  # of each voxel's vote, where its neighbours disagree
    affine: Matrix

    def at(self, voxels: NDArray[np.intp], affine: Matrix) -> NDArray[np.uint8]:
        """Return the regions of some voxels, given as (N, 3), of the grid at `affine`."""
        return vote(self.numbers, self.weights, moved(np.linalg.inv(self.affine) @ affine, voxels))


def find_regions(
    parceller: Classifier, labels: NDArray[np.uint8], box: BrainBox, context: RunContext
) -> Regions:
    """Divide the cortex among the `labels` of a box."""
    folds = _halved(FOLDS[labels])
    cortex = to_cells(_halved(((labels == 3) | (labels == 42)).view(np.int8)))
    chosen = ndimage.maximum_filter(cortex.max(0) > 0, 2, origin=-1)  # with the cells before them
    numbers, leads = np.zeros((8, chosen.size), np.uint8), np.zeros((8, chosen.size), np.float32)
    if chosen.any():
        context.memory.require(labels.size, network=parceller.bytes_for(chosen, context))
        to_atlas = box.cell_to_atlas @ blocks(2)
        for chunk, logits, mirrored in parceller.logits(folds, to_atlas, chosen, context):
            logits += mirrored
            best, highest = logits.argmax(0), logits.max(0)
            np.put_along_axis(logits, best[None], -np.inf, 0)
            numbers[:, chunk], leads[:, chunk] = REGIONS[best], highest - logits.max(0)
    weights = (leads.reshape(cortex.shape) + _LEAST_WEIGHT) * cortex
    regions = from_cells(numbers.reshape(cortex.shape))
    return Regions(regions, from_cells(weights), box.grid.affine @ blocks(2))


def _halved(values: NDArray[np.int8]) -> Floats:
    """Return the means of blocks of 2x2x2 voxels."""
    for axis in range(3):
        pairs = np.moveaxis(values, axis, 0)
        values = np.moveaxis(pairs[::2] + pairs[1::2], 0, axis)
    return np.divide(values, 8, dtype=np.float32)


def divide_cortex(labels: NDArray[np.uint16], grid: Grid, regions: Regions) -> None:
    """Give each voxel of cortex in `labels`, which lie on `grid`, its region's number, in place."""
    for slab in slabs(grid.box_around(Grid(regions.numbers.shape, regions.affine))):
        for side, first in CORTEX.items():
            voxels = np.argwhere(labels[slab] == side)
            labels[slab][tuple(voxels.T)] = np.uint16(first) + regions.at(voxels, grid[slab].affine)


def divide_probabilities(
    probabilities: Iterable[tuple[int, Floats]], box: BrainBox, regions: Regions
) -> Iterator[tuple[int, Floats]]:
    """Pass on each label's probabilities, but give those of the cortex to the nearest region."""
    nearest = ndimage.distance_transform_edt(
        regions.weights == 0, return_distances=False, return_indices=True
    )
    faint = np.float32(_LEAST_WEIGHT**3)
    regions = replace(
        regions, numbers=regions.numbers[tuple(nearest)], weights=regions.weights + faint
    )
    for number, values in probabilities:
        if number not in CORTEX:
            yield number, values
            continue
        voxels, numbers = np.argwhere(values), np.zeros(values.shape, np.uint8)
        numbers[tuple(voxels.T)] = regions.at(voxels, box.grid.affine)
        yield from ((CORTEX[number] + int(r), values * (numbers == r)) for r in REGIONS)
