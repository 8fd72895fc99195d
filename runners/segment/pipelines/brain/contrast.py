"""Names a scan's contrast, from the brightness of the tissues that were labelled in it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ...geometry.fields import Floats

_TISSUES = ((4, 43), (3, 42), (17, 53, 18, 54), (2, 41))
_DARK_FLUID = 0.8  # of white matter
_T2_FLUID = 1.3  # of the cortex's brightness; proton density has less


def contrast_seen(labels: NDArray[np.uint8], image: Floats) -> str | None:
    """Return T1, T2, PD or FLAIR, or None if the brightness is that of none of them.

    On a FLAIR of an old person the cortex may be as dark as white matter. The hippocampus and the
    amygdala are not, so they tell it from a T1.
    """
    labels, image = labels[::3, ::3, ::3].ravel(), image[::3, ::3, ::3].ravel()
    tissues = [image[np.isin(labels, numbers)] for numbers in _TISSUES]
    if not all(map(len, tissues)):
        return None
    fluid, cortex, limbic, white = map(np.median, tissues)
    if fluid >= _DARK_FLUID * white:
        return None if cortex <= white else "T2" if fluid > _T2_FLUID * cortex else "PD"
    if limbic > white:
        return "FLAIR"
    return "T1" if fluid < cortex < white else None
