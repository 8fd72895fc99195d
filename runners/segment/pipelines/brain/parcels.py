"""Divides the cortex into the Desikan-Killiany regions, by the folds that the labeller found.

The parceller never sees the scan, so it serves every contrast alike.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...geometry.affines import Grid, Matrix, placed
from ...geometry.fields import Floats
from ...geometry.oblique import slabs
from ...inference.context import RunContext
from .cells import Classifier, from_cells, network_input, to_cells

CORTEX = {3: 1000, 42: 2000}
"""Each side's cortex, and the number from which FreeSurfer counts its regions."""

REGIONS = np.array([region for region in range(1, 36) if region != 4], np.uint8)
"""The region of each of the parceller's classes. The fourth, the corpus callosum, is no cortex."""

# The parceller sees white matter and all that it encloses as 1, the cortex as 0, the rest as -1.
FOLDS = np.ones(256, np.int8)
FOLDS[[3, 42, 17, 53, 18, 54]] = 0
FOLDS[[0, 7, 46, 8, 47, 14, 15, 16]] = -1


def find_regions(
    parceller: Classifier, labels: NDArray[np.uint8], cell_to_atlas: Matrix, context: RunContext
) -> NDArray[np.uint8]:
    """Return the region, from 1 to 35, of each voxel of the cortex in a 1 mm box of labels."""
    cortex = (labels == 3) | (labels == 42)
    chosen = to_cells(cortex).any(0)
    regions = np.zeros((8, chosen.size), np.uint8)
    if chosen.any():
        context.memory.require(4 * labels.size, network=parceller.bytes_for(chosen, context))
        cells = network_input(FOLDS[labels], cell_to_atlas)
        for chunk, logits, mirrored in parceller.logits(cells, chosen, context):
            regions[:, chunk] = REGIONS[(logits + mirrored).argmax(0)]
    return from_cells(regions.reshape(8, *chosen.shape)) * cortex


def divide_cortex(
    labels: NDArray[np.uint16], grid: Grid, regions: NDArray[np.uint8], affine: Matrix
) -> None:
    """Give each voxel of cortex in `labels`, which lie on `grid`, its region's number, in place.

    Resampling may have moved the cortex by a voxel from that of `regions`, which lie at `affine`.
    """
    widened = np.where(regions, regions, ndimage.maximum_filter(regions, 3))
    for slab in slabs(grid.box_around(Grid(regions.shape, affine))):
        to_source = placed(np.eye(3), 0.5) @ np.linalg.inv(affine) @ grid[slab].affine
        for side, first in CORTEX.items():
            voxels = np.nonzero(labels[slab] == side)
            nearest = (to_source[:3, :3] @ voxels + to_source[:3, 3:]).astype(np.intp)
            index = np.ravel_multi_index(tuple(nearest), regions.shape, mode="clip")
            labels[slab][voxels] = np.uint16(first) + widened.take(index)


def divide_probabilities(
    probabilities: Iterable[tuple[int, Floats]], regions: NDArray[np.uint8]
) -> Iterator[tuple[int, Floats]]:
    """Pass on each label's probabilities, but give those of the cortex to the nearest region."""
    nearest = ndimage.distance_transform_edt(
        regions == 0, return_distances=False, return_indices=True
    )
    everywhere = regions[tuple(nearest)]
    del nearest
    for number, values in probabilities:
        if number in CORTEX:
            yield from ((CORTEX[number] + int(r), values * (everywhere == r)) for r in REGIONS)
        else:
            yield number, values
