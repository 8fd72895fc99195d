"""Finds the cavities and masses among the labeller's answers. They belong to no structure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .labels import CAVITY, FIRST_LESION, MASS

# Anything smaller is more often a wide sulcus or a patch of diseased white matter.
_SMALLEST_ML = 5.0


@dataclass(frozen=True)
class Lesion:
    kind: str  # "cavity" or "mass"
    side: str  # "left" or "right"
    ml: float


def take_out_lesions(
    labels: NDArray[np.uint8], runner_up: NDArray[np.uint8], voxel_ml: float
) -> list[Lesion]:
    """Turn the large lesions into background, in place, and return them, the largest first.

    The voxels of a small one get their next best label.
    """
    (box,) = ndimage.find_objects((labels >= FIRST_LESION).view(np.uint8), 1)
    if box is None:
        return []
    labels, runner_up = labels[box], runner_up[box]
    parts = ndimage.label(labels >= FIRST_LESION)[0]
    sizes_ml = np.bincount(parts.ravel()) * voxel_ml
    found = []
    for part in np.flatnonzero(sizes_ml[1:] >= _SMALLEST_ML) + 1:
        numbers = labels[parts == part]
        kind = "cavity" if np.isin(numbers, CAVITY).mean() > 0.5 else "mass"
        side = "right" if np.isin(numbers, (CAVITY[1], MASS[1])).mean() > 0.5 else "left"
        found.append(Lesion(kind, side, float(sizes_ml[part])))
        labels[parts == part] = 0
    np.copyto(labels, runner_up * (runner_up < FIRST_LESION), where=labels >= FIRST_LESION)
    return sorted(found, key=lambda lesion: -lesion.ml)
