"""Tells whether a scan holds the whole brain, and the skull around it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...geometry.affines import Grid
from ...geometry.fields import Floats

_STEM = 16  # every scan ends somewhere along it, or along the cord
_WHITE = (2, 41, 7, 46)
_BLANK = 0.02  # of the brain's brightness
_TISSUE = 0.2
_SCALP_SHARE = 0.15  # of the shell around the brain; a head has 0.3 or more


def edge_mm2(labels: NDArray[np.uint8], grid: Grid) -> float:
    """Return the area of brain that lies in the scan's outermost voxels."""
    area = 0.0
    for axis, spacing in enumerate(grid.spacing):
        faces = np.moveaxis(labels, axis, 0)[[0, -1]]
        area += np.count_nonzero(faces[faces != _STEM]) * np.prod(grid.spacing) / spacing
    return float(area)


def bare_mm2(labels: NDArray[np.uint8], image: Floats) -> float:
    """Return the area of white matter that borders on nothing, as where a cut-off scan was padded.

    Both arrays have 1 mm voxels. In a whole brain, even a stripped one, cortex lies between.
    """
    labels, image = labels[::2, ::2, ::2], image[::2, ::2, ::2]
    white, blank = np.isin(labels, _WHITE), (labels == 0) & (np.abs(image) < _BLANK)
    most = 0
    for axis in range(3):
        for step in (1, -1):
            w, b = (np.moveaxis(mask, axis, 0)[::step] for mask in (white, blank))
            nothing_beyond = np.logical_and.accumulate(b[::-1])[::-1]
            most = max(most, int((w[:-3] & nothing_beyond[2:-1]).sum((1, 2)).max()))
    return 4.0 * most


def is_stripped(brain: NDArray[np.bool_], view: Floats) -> bool:
    """Tell whether there is no scalp, from the brain and the brightness in cells of 6 mm."""
    shell = ndimage.binary_dilation(brain, iterations=4)
    shell &= ~ndimage.binary_dilation(brain, iterations=2)
    tissue = view[shell] > _TISSUE * np.median(view[brain])
    return bool(tissue.sum() < _SCALP_SHARE * shell.sum())
