"""Turns the labeller's logits into FreeSurfer's numbers, without stray islands."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .....ops.arrays import volume

FIRST_LESION = 200
CAVITY, MASS = (200, 201), (202, 203)  # left and right. They never leave the pipeline.
STRUCTURES = 17

# The number of each of the network's classes on the left (first row) and on the right.
NUMBERS = np.array(
    [
        [0, 2, 3, 4, 5, 7, 8, 10, 11, 12, 13, 17, 18, 26, 28, 14, 15, 16, 200, 202],
        [0, 41, 42, 43, 44, 46, 47, 49, 50, 51, 52, 53, 54, 58, 60, 14, 15, 16, 201, 203],
    ],
    np.uint8,
)
_SCATTERED = (2, 3, 4, 5, 7, 41, 42, 43, 44, 46, *CAVITY, *MASS)  # these rightly fall apart at 1 mm


def mean_of_views(plain: NDArray[np.float32], mirrored: NDArray[np.float32]) -> NDArray[np.float32]:
    """Average two views' logits into the first. The mirrored view has the sides swapped."""
    mirrored[-1] *= -1
    plain += mirrored
    plain /= 2
    return plain


def decide(
    logits: NDArray[np.float32],
) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.float32]]:
    """Return the best label, the next best, and the lead. The last logit says "right"."""
    side = (logits[-1] > 0).astype(np.intp)
    # With the class in a logit's lowest five bits, a running maximum also finds its class.
    positive = logits[:-1] - logits[:-1].min(0) + np.float32(1)
    best, second = np.zeros((2, *side.shape), np.int32)
    for index, row in enumerate(positive.view(np.int32)):
        row = row & ~31 | index
        np.maximum(second, np.minimum(best, row), out=second)
        np.maximum(best, row, out=best)
    lead = best.view(np.float32) - second.view(np.float32)
    return NUMBERS[side, best & 31], NUMBERS[side, second & 31], lead


def remove_islands(labels: NDArray[np.uint8], runner_up: NDArray[np.uint8]) -> None:
    """Give a compact structure's crumbs their next best label, and keep one brain, in place."""
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        if box is None or number in _SCATTERED:
            continue
        inside = labels[box] == number
        parts = ndimage.label(inside, np.ones((3, 3, 3)))[0]
        sizes = np.bincount(parts[inside])
        crumbs = inside & (sizes < 0.15 * sizes.max())[parts]
        labels[box][crumbs] = runner_up[box][crumbs]
    volume.keep_largest_part(labels)
