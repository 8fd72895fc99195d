"""Finds a cavity of fluid, such as a resection leaves, that was labelled as a lateral ventricle.

The labellers know no other fluid in the brain. The other side shows how far a ventricle reaches.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...geometry.fields import Floats
from .box import BrainBox

_VENTRICLES = {"left": (4, 5), "right": (43, 44)}
_ALIKE = 0.35  # of the way from the fluid's brightness to the brain's median
# Healthy ventricles differ in width by a few millimetres. So one must exceed the other by this
# factor, and by a part that is this large and reaches this far from the other's mirror image.
_UNEVEN, _SMALLEST_ML, _REACH_MM = 1.3, 5.0, 16
_LEAST_RADIUS_MM = 9  # A slimmer part is a ventricle whose fellow has been pressed flat.


@dataclass(frozen=True)
class Cavity:
    side: str  # "left" or "right"
    ml: float
    voxels: NDArray[np.intp]  # flat indices into the box


def take_out_cavities(labels: NDArray[np.uint8], box: BrainBox) -> list[Cavity]:
    """Turn the cavities among a box's labels into background, in place, and return them."""
    cells = {side: np.isin(labels[::2, ::2, ::2], pair) for side, pair in _VENTRICLES.items()}
    other, side = sorted(cells, key=lambda side: np.count_nonzero(cells[side]))
    larger, smaller = (np.count_nonzero(cells[name]) for name in (side, other))
    fewest_cells = _SMALLEST_ML / (8 * box.voxel_ml)
    if not smaller or larger < max(_UNEVEN * smaller, smaller + fewest_cells):
        return []

    to_atlas = box.cell_to_atlas
    mirroring = np.linalg.inv(to_atlas) @ np.diag([-1, 1, 1, 1]) @ to_atlas
    mirrored = ndimage.affine_transform(cells[other], mirroring, order=0)
    # The labeller gives the rest of a large cavity to the background, or to any tissue.
    level = np.median(box.image[::2, ::2, ::2][cells[other]])
    fluid = np.isin(labels, _VENTRICLES[side]) | (
        np.abs(box.image - level) < _ALIKE * abs(1 - level)
    )
    depth_mm = _distance_mm(~(fluid[::2, ::2, ::2] & box.inside) | mirrored | cells[other])
    cores, found = ndimage.label(depth_mm >= _LEAST_RADIUS_MM / 2)[0], []
    for number in np.unique(cores[depth_mm >= _LEAST_RADIUS_MM]):
        reached = (_distance_mm(cores == number) <= _LEAST_RADIUS_MM) & ~mirrored & ~cells[other]
        excess = reached & cells[side]
        if excess.sum() > fewest_cells and _distance_mm(mirrored)[excess].max() > _REACH_MM:
            voxels = np.flatnonzero(np.kron(reached, np.ones((2, 2, 2), bool)) & fluid)
            labels.flat[voxels] = 0
            found.append(Cavity(side, len(voxels) * box.voxel_ml, voxels))
    return found


def _distance_mm(cells: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return how far each cell lies from the nearest of these."""
    return ndimage.distance_transform_edt(~cells, sampling=2)


def ventricle_ratio(labels: NDArray[np.uint8]) -> float:
    """Return how many times the larger lateral ventricle is the size of the smaller."""
    sizes = [np.isin(labels[::2, ::2, ::2], pair).sum() for pair in _VENTRICLES.values()]
    return float(max(sizes) / max(min(sizes), 1))


def without_cavities(
    probabilities: Iterable[tuple[int, Floats]], cavities: Sequence[Cavity]
) -> Iterator[tuple[int, Floats]]:
    """Pass on each label's probabilities, with the cavities as certain background."""
    for number, values in probabilities:
        for cavity in cavities:
            values.flat[cavity.voxels] = number == 0
        yield number, values
