"""The square of a picture that the tracker's networks look at."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from ..geometry import Framing, Square
from ..images import Image

SIDE = 192
"""Both networks take this many pixels a side."""

MESH_FRAMING = Framing(1.5)
"""The mesh network expects this much around a face."""


def to_picture(points: NDArray[np.float32], window: Square) -> NDArray[np.float32]:
    """Takes (..., 2) points from a network's output into the picture."""
    matrix = window.inverse(SIDE)
    return (points @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32)


def window_planes(image: Image, window: Square, border: int) -> NDArray[np.float32]:
    """A (1, 3, SIDE, SIDE) network input in [0, 1]."""
    # Averaging four samples a pixel keeps sensor noise and aliasing out of the landmarks.
    pixels = 2 * SIDE if window.side > 1.5 * SIDE else SIDE
    matrix = window.inverse(pixels)
    matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(image, matrix, (pixels, pixels), flags=flags, borderMode=border)
    crop = cv2.resize(crop, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    planes = np.stack(cv2.split(crop)[:3])[None]
    return np.multiply(planes, np.float32(1 / 255), dtype=np.float32)
