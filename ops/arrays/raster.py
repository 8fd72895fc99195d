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
    """Draws the triangles at `source` in `image` at `target` in `out`, later ones on top.

    Both may also be grey: (height, width).
    """
    _check_apart(image, out)
    draw = kernels().draw_mesh
    if image.ndim == 2:
        draw, image, out = kernels().draw_grey_mesh, image[..., None], out[..., None]
    draw(image, _doubles(source), _doubles(target), _numbers(triangles), out)


def warp_image(
    image: Picture, flow: NDArray[Any], out: Picture, behind: Picture | None = None
) -> None:
    """Sets `out[p]` to `image[p + flow[p]]`, laid over `behind[p]` by its alpha if that is given.

    `flow` is (rows, columns, 2) in pixels, stretched so that its corners lie on the picture's.
    `out` has 3 or 4 channels and may be a window of a larger picture.
    """
    _check_apart(image, out)
    kernels().warp_image(image, np.ascontiguousarray(flow, np.float32), out, behind)


def cut_picture(
    image: Picture, matrix: NDArray[Any], shape: Sequence[int], samples: int, repeat: bool = True
) -> Picture:
    """A grey or an RGB picture of `shape`, whose pixels the (2, 3) `matrix` takes into `image`.

    Each is the mean of `samples` by `samples` bilinear ones (1 or 2). `image` has 3 or 4
    channels, and without `repeat` it is black beyond its edges.
    """
    out = np.empty(shape, np.uint8)
    kernels().cut_picture(_rows(image), _doubles(matrix), samples, repeat, np.atleast_3d(out))
    return out


def cut_planes(
    image: Picture, matrix: NDArray[Any], side: int, samples: int, repeat: bool = True
) -> NDArray[np.float32]:
    """As `cut_picture`, but (3, side, side) and from 0 to 1."""
    out = np.empty((3, side, side), np.float32)
    kernels().cut_planes(_rows(image), _doubles(matrix), samples, repeat, out)
    return out


def diffuse(values: NDArray[Any], known: NDArray[Any]) -> NDArray[np.float32]:
    """Carries the (height, width[, channels]) values smoothly to where `known` is 0."""
    out = np.array(values, np.float32, order="C")
    kernels().diffuse(_floats(known), np.atleast_3d(out))
    return out


def match_patch(
    area: NDArray[Any], patch: NDArray[Any], weight: NDArray[Any], wanted: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """An RGB patch's weighted squared difference at the `wanted` places in `area`, else inf."""
    out = np.empty(wanted.shape, np.float32)
    kernels().match_patch(*map(_floats, (area, patch, weight)), np.ascontiguousarray(wanted), out)
    return out


def update_yuv(
    image: Picture, last: Picture | None, matrix: NDArray[Any], planes: Sequence[Picture]
) -> None:
    """Brings the 4:2:0 Y, Cb and Cr `planes` from showing `last` to showing `image`.

    The pictures have 3 or 4 channels. `matrix` is (3, 4): from red, green, blue and 1. Chroma is
    that of the mean of four pixels, and an odd last row or column counts twice.
    """
    kernels().update_yuv(image, last, np.ascontiguousarray(matrix, np.float32), *planes)


def _rows(image: Picture) -> Picture:
    """With each row in one piece."""
    return (
        image if image.strides[0] > 0 and image.strides[1:] == (image.shape[2], 1) else image.copy()
    )


def _floats(array: NDArray[Any]) -> NDArray[np.float32]:
    return np.ascontiguousarray(array, np.float32)


def _doubles(array: NDArray[Any]) -> NDArray[np.float64]:
    return np.ascontiguousarray(array, np.float64)


def _numbers(array: NDArray[Any]) -> NDArray[np.int32]:
    return np.ascontiguousarray(array, np.int32)


def _check_apart(image: Picture, out: Picture) -> None:
    if np.may_share_memory(image, out):
        raise ValueError("out overlaps the picture that is read")
