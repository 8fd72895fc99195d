"""Planes at any angle through an array. SciPy's `affine_transform` takes several times as long."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...geometry.affines import Grid, Matrix, corners


def _places(affine: Matrix, grid: Grid) -> Iterator[NDArray[np.float32]]:
    """For each plane of `grid`, the 3 indices of its pixels in an array that lies at `affine`."""
    steps = (np.linalg.inv(affine) @ grid.affine)[:3].T.astype(np.float32)[..., None, None]
    rows, columns = np.indices(grid.shape[1:], np.float32)
    first = rows * steps[1] + columns * steps[2] + steps[3]
    for level in range(grid.shape[0]):
        yield first + level * steps[0]


def nearest_planes(labels: NDArray[Any], affine: Matrix, grid: Grid) -> NDArray[np.uint16]:
    planes, last = np.empty(grid.shape, "<u2"), np.subtract(labels.shape, 1)[:, None, None]
    for plane, places in zip(planes, _places(affine, grid), strict=True):
        index = np.rint(places).astype(np.intp)
        inside = np.clip(index, 0, last)
        plane[:] = labels[tuple(inside)] * (inside == index).all(axis=0)
    return planes


def linear_planes(
    padded: NDArray[np.uint8], affine: Matrix, grid: Grid
) -> Iterator[NDArray[np.uint8]]:
    """`padded` has a black voxel around it, in C order."""
    flat, strides = padded.ravel(), np.array(padded.strides, np.int32)
    offsets = corners((2, 2, 2)) @ strides
    for places in _places(affine, grid):
        np.clip(places, 0, np.array(padded.shape, np.float32)[:, None, None] - 1.01, out=places)
        whole = np.floor(places)
        first = (whole.astype(np.int32) * strides[:, None, None]).sum(axis=0)
        values = np.stack([flat[offset:].take(first) for offset in offsets]).astype(np.float32)
        for share in places - whole:
            low, high = np.split(values, 2)
            values = low + (high - low) * share
        yield values[0].astype(np.uint8)
