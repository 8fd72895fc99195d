"""Finds the cavities and masses among the labeller's answers. They belong to no structure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...geometry.fields import Floats
from .labels import CAVITY, FIRST_LESION, MASS

# Anything smaller is more often a wide sulcus or a patch of diseased white matter.
_SMALLEST_ML = {"cavity": 8.0, "mass": 6.0}
_REACH, _CLOSE_LEAD = 12, 4.0  # how many voxels a lesion may spread, and the lead that stops it


@dataclass(frozen=True)
class Lesion:
    kind: str  # "cavity" or "mass"
    side: str  # "left" or "right"
    ml: float


def take_out_lesions(
    labels: NDArray[np.uint8], runner_up: NDArray[np.uint8], lead: Floats, voxel_ml: float
) -> list[Lesion]:
    """Turn the large lesions into background, in place, and return them, the largest first.

    A large one also takes the voxels around it where it came second and was not ruled out. The
    voxels of a small one get their next best label.
    """
    (box,) = ndimage.find_objects((labels >= FIRST_LESION).view(np.uint8), 1)
    if box is None:
        return []
    box = tuple(slice(max(side.start - _REACH, 0), side.stop + _REACH) for side in box)
    labels, runner_up, lead = labels[box], runner_up[box], lead[box]
    parts = ndimage.label(labels >= FIRST_LESION)[0]
    sizes_ml = np.bincount(parts.ravel()) * voxel_ml
    found = []
    for part in np.flatnonzero(sizes_ml[1:] >= min(_SMALLEST_ML.values())) + 1:
        numbers = labels[parts == part]
        kind = "cavity" if np.isin(numbers, CAVITY).mean() > 0.5 else "mass"
        side = "right" if np.isin(numbers, (CAVITY[1], MASS[1])).mean() > 0.5 else "left"
        if sizes_ml[part] >= _SMALLEST_ML[kind]:
            close = (runner_up >= FIRST_LESION) & (lead < _CLOSE_LEAD) & (labels > 0) & (parts == 0)
            whole = ndimage.binary_dilation(parts == part, iterations=_REACH, mask=close)
            found.append(Lesion(kind, side, float(whole.sum() * voxel_ml)))
            labels[whole] = 0
    np.copyto(labels, runner_up * (runner_up < FIRST_LESION), where=labels >= FIRST_LESION)
    return sorted(found, key=lambda lesion: -lesion.ml)


def ventricle_ratio(labels: NDArray[np.uint8]) -> float:
    """Return how many times the larger lateral ventricle is the size of the smaller."""
    sizes = [np.isin(labels[::2, ::2, ::2], pair).sum() for pair in ((4, 5), (43, 44))]
    return float(max(sizes) / max(min(sizes), 1))
