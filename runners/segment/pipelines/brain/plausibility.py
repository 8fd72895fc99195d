"""Tells whether a result looks like a human brain."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .labels import NUMBERS, STRUCTURES
from .lesions import Lesion

_VOLUME_ML = (600, 2100)
_MISFIT_MM = 6.0
_FLAT_SHARE = 0.6  # of the cerebrum, being exactly as bright as 2 mm further along each axis
_MAY_BE_ABSENT = (0, 5, 44)  # the temporal horns of a young brain


def doubts(
    labels: NDArray[np.uint8],
    image: NDArray[np.float32],
    voxel_ml: float,
    misfit_mm: float,
    lesions: Sequence[Lesion] = (),
) -> list[str]:
    """Return a phrase for each thing that is wrong. `image` is on the grid of `labels`."""
    labels, image = labels[::2, ::2, ::2], image[::2, ::2, ::2]
    counts = np.bincount(labels.ravel(), minlength=NUMBERS.max() + 1)
    found = []
    volume = counts[1:].sum() * 8 * voxel_ml
    if not _VOLUME_ML[0] <= volume <= _VOLUME_ML[1]:
        found.append(f"its volume is {volume:.0f} ml")
    expected = np.setdiff1d(NUMBERS[:, : STRUCTURES + 1], _MAY_BE_ABSENT)
    if (missing := np.count_nonzero(counts[expected] == 0)) and not lesions:
        found.append(f"it lacks {missing} of its structures")
    left, right = counts[[2, 3]].sum(), counts[[41, 42]].sum()
    lost = sum(lesion.ml for lesion in lesions) / (8 * voxel_ml)
    if max(left, right) > 1.35 * (min(left, right) + lost):
        found.append("its hemispheres differ in size by over a third")
    if misfit_mm > _MISFIT_MM:
        found.append("its shape is unlike a brain's")
    flat = (image[1:, 1:, 1:] == image[:-1, :-1, :-1])[np.isin(labels[1:, 1:, 1:], (2, 3, 41, 42))]
    if flat.sum() > _FLAT_SHARE * len(flat):
        found.append("the scan has no texture, like a mask or a label map")
    return found
