"""Triangles and flow fields applied to pictures, on the CPU. Not part of the public interface.

Pictures are (height, width, 4) uint8. Points are (n, 2) as x and y, with pixel centres at whole
coordinates, and triangles are (m, 3) point numbers. Sampling is Catmull-Rom, with the picture's
outer pixels repeated beyond it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends.cpu.native import kernels

Picture = NDArray[np.uint8]


def rasterize(
    points: NDArray[Any], values: NDArray[Any], triangles: NDArray[Any], out: NDArray[np.float32]
) -> None:
    """Raises each pixel of `out` to the highest of the triangles' interpolated `values`."""
    kernels().rasterize(_doubles(points), _doubles(values), _numbers(triangles), out)


def draw_mesh(
    image: Picture,
    source: NDArray[Any],
    target: NDArray[Any],
    triangles: NDArray[Any],
    out: Picture,
) -> None:
    """Draws the triangles at `source` in `image` at `target` in `out`, later ones on top."""
    _check_apart(image, out)
    kernels().draw_mesh(image, _doubles(source), _doubles(target), _numbers(triangles), out)


def warp_image(
    image: Picture, flow: NDArray[Any], out: Picture, behind: Picture | None = None
) -> None:
    """Sets `out[p]` to `image[p + flow[p]]`, laid over `behind[p]` by its alpha if that is given.

    `flow` is (rows, columns, 2) in pixels, stretched so that its corners lie on the picture's.
    `out` has 3 or 4 channels and may be a window of a larger picture.
    """
    _check_apart(image, out)
    kernels().warp_image(image, np.ascontiguousarray(flow, np.float32), out, behind)


def update_yuv(
    image: Picture, last: Picture | None, matrix: NDArray[Any], planes: Sequence[Picture]
) -> None:
    """Brings the 4:2:0 Y, Cb and Cr `planes` from showing `last` to showing `image`.

    The pictures have 3 or 4 channels. `matrix` is (3, 4): from red, green, blue and 1. Chroma is
    that of the mean of four pixels, and an odd last row or column counts twice.
    """
    kernels().update_yuv(image, last, np.ascontiguousarray(matrix, np.float32), *planes)


def _doubles(array: NDArray[Any]) -> NDArray[np.float64]:
    return np.ascontiguousarray(array, np.float64)


def _numbers(array: NDArray[Any]) -> NDArray[np.int32]:
    return np.ascontiguousarray(array, np.int32)


def _check_apart(image: Picture, out: Picture) -> None:
    if np.may_share_memory(image, out):
        raise ValueError("out overlaps the picture that is read")
