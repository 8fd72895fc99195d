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
    """Raise each pixel of `out` to the highest of the triangles' interpolated `values`."""
    kernels().rasterize(_doubles(points), _doubles(values), _numbers(triangles), out)


def draw_mesh(
    image: Picture,
    source: NDArray[Any],
    target: NDArray[Any],
    triangles: NDArray[Any],
    out: Picture,
) -> None:
    """Draw the triangles at `source` in `image` at `target` in `out`, later ones on top.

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
    """Set `out[p]` to `image[p + flow[p]]`, laid over `behind[p]` by its alpha if that is given.

    `flow` is (rows, columns, 2) in pixels, stretched so that its corners lie on the picture's.
    `out` has 3 or 4 channels and may be a window of a larger picture.
    """
    _check_apart(image, out)
    kernels().warp_image(image, np.ascontiguousarray(flow, np.float32), out, behind)


def cut_picture(
    image: Picture, matrix: NDArray[Any], shape: Sequence[int], samples: int, repeat: bool = True
) -> Picture:
    """Cut out a grey or RGB picture of `shape`. The (2, 3) `matrix` takes its pixels into `image`.

    Each pixel is the mean of `samples` by `samples` bilinear ones (1 or 2). `image` has 3 or 4
    channels, and without `repeat` it is black beyond its edges.
    """
    out = np.empty(shape, np.uint8)
    kernels().cut_picture(_rows(image), _doubles(matrix), samples, repeat, np.atleast_3d(out))
    return out


def cut_planes(
    image: Picture, matrix: NDArray[Any], side: int, samples: int, repeat: bool = True
) -> NDArray[np.float32]:
    """Cut as `cut_picture` does, but into (3, side, side) planes from 0 to 1."""
    out = np.empty((3, side, side), np.float32)
    kernels().cut_planes(_rows(image), _doubles(matrix), samples, repeat, out)
    return out


def diffuse(values: NDArray[Any], known: NDArray[Any]) -> NDArray[np.float32]:
    """Extend the (height, width[, channels]) values smoothly to where `known` is 0."""
    out = np.array(values, np.float32, order="C")
    kernels().diffuse(_floats(known), np.atleast_3d(out))
    return out


def match_patch(
    area: NDArray[Any], patch: NDArray[Any], weight: NDArray[Any], wanted: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """Return an RGB patch's weighted squared error at the `wanted` places of `area`, else inf."""
    out = np.empty(wanted.shape, np.float32)
    kernels().match_patch(*map(_floats, (area, patch, weight)), np.ascontiguousarray(wanted), out)
    return out


def update_yuv(
    image: Picture, last: Picture | None, matrix: NDArray[Any], planes: Sequence[Picture]
) -> None:
    """Convert `image` into the 4:2:0 Y, Cb and Cr `planes`, skipping what is the same as in `last`.

    The pictures have 3 or 4 channels. `matrix` is (3, 4): from red, green, blue and 1. Chroma is
    that of the mean of four pixels, and an odd last row or column counts twice.
    """
    kernels().update_yuv(image, last, np.ascontiguousarray(matrix, np.float32), *planes)


def _rows(image: Picture) -> Picture:
    """Copy the picture unless each of its rows is contiguous already."""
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
