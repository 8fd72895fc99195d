"""Finds a scan's black, also where its background is not the darkest part of it."""

from __future__ import annotations

import math

import numpy as np
from scipy import ndimage

from ...geometry.fields import Field, Stored
from ...inference.context import RunContext

_FILLED_SHARE = 0.15  # of a scan. A value that fills more of it is its background.
_DARKER_SHARES = (0.1, 0.9)  # of the rest, that lie below a background which is in mid-grey
_FEWEST_VOXELS = 4  # in a patch of background. Fewer are tissue that happens to have its value.


def on_black(scan: Field, context: RunContext) -> tuple[Field, float]:
    """Return the scan, and the value that stands for no signal in it.

    A brain that was stripped and then z-scored lies on a background as bright as its mean. That
    background is given the brain's darkest value, so that the scan looks as it did before.
    """
    context.memory.require(8 * math.prod(scan.shape) // 27)
    values = scan.read((slice(None, None, 3),) * 3).ravel()
    levels, counts = np.unique(values[::7], return_counts=True)
    background = levels[counts.argmax()]
    rest = values[values != background]
    darker = np.count_nonzero(rest < background) / max(len(rest), 1)
    if counts.max() < _FILLED_SHARE * counts.sum() or not (
        _DARKER_SHARES[0] < darker < _DARKER_SHARES[1]
    ):
        return scan, float(np.quantile(values, 0.005))

    context.memory.require(10 * math.prod(scan.shape))
    image, black = context.memory.hold(scan.read()), float(np.quantile(rest, 0.0005))
    patches = ndimage.label(image == background)[0]
    is_background = np.bincount(patches[patches > 0]) >= _FEWEST_VOXELS
    image[is_background[patches]] = black
    return Stored(image), black
