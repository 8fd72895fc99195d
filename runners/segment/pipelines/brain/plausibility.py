"""Tells whether a result looks like a human brain in a T1-weighted scan."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .labels import NUMBERS

_VOLUME_ML = (600, 2100)
_MISFIT_MM = 6.0
_MAY_BE_ABSENT = (0, 5, 44)  # the temporal horns of a young brain


def doubts(
    labels: NDArray[np.uint8], image: NDArray[np.float32], voxel_ml: float, misfit_mm: float
) -> list[str]:
    """What is wrong, a phrase each. `image` is on the grid of `labels`."""
    labels, image = labels[::2, ::2, ::2].ravel(), image[::2, ::2, ::2].ravel()
    counts = np.bincount(labels, minlength=NUMBERS.max() + 1)
    found = []
    volume = counts[1:].sum() * 8 * voxel_ml
    if not _VOLUME_ML[0] <= volume <= _VOLUME_ML[1]:
        found.append(f"its volume is {volume:.0f} ml")
    if missing := sum(not counts[n] for n in np.setdiff1d(NUMBERS, _MAY_BE_ABSENT)):
        found.append(f"it lacks {missing} of its structures")
    left, right = counts[[2, 3]].sum(), counts[[41, 42]].sum()
    if max(left, right) > 1.35 * min(left, right):
        found.append("its hemispheres differ in size by over a third")
    if misfit_mm > _MISFIT_MM:
        found.append("its shape is unlike a brain's")

    tissues = [image[np.isin(labels, pair)] for pair in ((4, 43), (3, 42), (2, 41))]
    if all(len(values) for values in tissues):
        fluid, cortex, white = map(np.median, tissues)
        if not fluid < cortex < white:
            found.append("its contrast is not T1-weighted")
    return found
