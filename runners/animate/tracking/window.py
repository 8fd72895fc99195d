"""The square of a picture that the tracker's networks look at."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ....ops.arrays.raster import cut_planes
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


def window_planes(image: Image, window: Square, *, repeat: bool) -> NDArray[np.float32]:
    """A (1, 3, SIDE, SIDE) network input in [0, 1]. Beyond the picture is its edge, or black."""
    # Averaging four samples a pixel keeps sensor noise and aliasing out of the landmarks.
    samples = 2 if window.side > 1.5 * SIDE else 1
    matrix = window.inverse(SIDE)
    matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2
    return cut_planes(image, matrix, SIDE, samples, repeat)[None]
