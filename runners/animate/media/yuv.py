"""Turns RGB frames into the planes that video codecs take."""

from __future__ import annotations

from typing import Any

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from ..images import Image
from .decode import EXACT
from .frame import Colour

_MATRIX_NAMES = {1: "ITU709", 4: "FCC", 7: "SMPTE240M", 9: "BT2020"}
_FULL_RANGE = 2


class YuvConverter:
    """Gives pictures in the pixel format `layout`, their edges repeated to fill `size`."""

    def __init__(self, layout: str, size: tuple[int, int], colour: Colour) -> None:
        self._layout, self._size, self._colour = layout, size, colour
        self._reformatter = VideoReformatter()

    def convert(self, image: Image) -> Any:
        rows, columns = self._size[0] - image.shape[0], self._size[1] - image.shape[1]
        if rows or columns:
            image = np.pad(image, ((0, rows), (0, columns), (0, 0)), mode="edge")
        return self._reformatter.reformat(
            as_picture(image),
            format=self._layout,
            dst_colorspace=Colorspace[_MATRIX_NAMES.get(self._colour.matrix, "ITU601")],
            dst_color_range="JPEG" if self._colour.range == _FULL_RANGE else "MPEG",
            interpolation=EXACT,
            threads=1,
        )


def as_picture(image: np.ndarray[Any, Any]) -> av.VideoFrame:
    kind = "rgba" if image.shape[2] == 4 else "rgb24"
    return av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), kind)
