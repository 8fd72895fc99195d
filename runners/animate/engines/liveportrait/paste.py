"""Lays a drawn crop back into its picture."""

from __future__ import annotations

import functools

import cv2
import numpy as np

from ...geometry import CROP, Matrix, bounds, uncut
from ...images import Image

_FEATHER = 16


@functools.cache
def feather() -> Image:
    """Return the crop's opacity, which falls to zero over its outermost pixels."""
    places = np.arange(CROP)
    outside = np.maximum(0, np.maximum(_FEATHER - places, places - (CROP - _FEATHER)))
    opacity = 1 - np.hypot(outside, outside[:, None]) / _FEATHER
    return (255 * np.maximum(opacity, 0)).astype(np.uint8)


class Paster:
    """Pastes crops at one place of a picture, and changes no pixel where they are transparent."""

    def __init__(self, matrix: Matrix, shape: tuple[int, ...]) -> None:
        self._matrix, self.area = matrix, bounds(matrix, shape)
        self.alpha = uncut(feather(), matrix, self.area) / np.float32(255)
        self._rest = 1 - self.alpha

    def paste(self, crop: Image, canvas: Image) -> None:
        behind = canvas[self.area][..., :3]
        # A black border would show as a faint dark box.
        face = uncut(crop, self._matrix, self.area, cv2.BORDER_REPLICATE)
        behind[:] = cv2.blendLinear(face, np.ascontiguousarray(behind), self.alpha, self._rest)
