"""Converts sRGB pictures to the planes of a video."""

from __future__ import annotations

from typing import Any, cast

import av
import numpy as np
from numpy.typing import NDArray

from ....ops.arrays.raster import update_yuv
from ..images import Image
from .frame import Colour

_LUMA_SHARES = {1: (0.2126, 0.0722), 4: (0.3, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
"""The shares of red and blue in luma, by the matrix's number in ITU-T H.273."""
_BT601 = 0.299, 0.114
_FULL_RANGE = 2


class YuvConverter:
    """Gives 4:2:0 pictures in the pixel format `layout`, padded to `size` if it is even.

    It keeps one picture, and converts only where a frame differs from the last,
    so a still background costs next to nothing. Frames must not be changed once they are given.
    """

    def __init__(self, layout: str, size: tuple[int, int], colour: Colour) -> None:
        self._picture = av.VideoFrame(size[1], size[0], layout)
        self._planes = [
            np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[
                : plane.height, : plane.width
            ]
            for plane in cast(Any, self._picture.planes)
        ]
        self._matrix = _matrix(colour)
        self._last: Image | None = None

    def convert(self, image: Image) -> av.VideoFrame:
        """Return the converter's one picture, which holds this frame until the next call."""
        image = np.ascontiguousarray(image)
        update_yuv(image, self._last, self._matrix, self._planes[:3])
        for alpha in self._planes[3:]:
            alpha[: image.shape[0], : image.shape[1]] = image[..., 3]
        self._last = image
        return self._picture


def _matrix(colour: Colour) -> NDArray[np.float64]:
    """Return the (3, 4) matrix from red, green, blue and 1 to Y, Cb and Cr."""
    red, blue = _LUMA_SHARES.get(colour.matrix, _BT601)
    luma = np.array([red, 1 - red - blue, blue])
    rows = np.array([luma, ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)])
    if colour.range == _FULL_RANGE:
        return np.column_stack([rows, (0, 128, 128)])
    return np.column_stack([rows * [[219], [224], [224]] / 255, (16, 128, 128)])
