"""Pictures as arrays."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
"""(height, width, 3) RGB. A source and its canvas may have alpha as a fourth channel."""


def flatten(image: Image) -> Image:
    """Return the picture as RGB, with white behind whatever is transparent."""
    if image.shape[2] == 3:
        return image
    alpha = cv2.cvtColor(np.ascontiguousarray(image[..., 3]), cv2.COLOR_GRAY2RGB)
    ink = cv2.bitwise_not(cv2.cvtColor(image, cv2.COLOR_RGBA2RGB))
    return np.asarray(cv2.bitwise_not(cv2.multiply(ink, alpha, scale=1 / 255)), np.uint8)
