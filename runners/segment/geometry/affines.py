"""4x4 matrices that map voxel indices to other voxel indices, or to RAS millimetres."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Matrix = NDArray[np.float64]
Box = tuple[slice, ...]


@dataclass(frozen=True)
class Grid:
    """A shape, and the affine from its voxels to RAS millimetres."""

    shape: tuple[int, ...]
    affine: Matrix

    @property
    def spacing(self) -> Matrix:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def box_around(self, other: Grid) -> Box:
        """Return the box of this grid that encloses `other`. It is empty if they lie apart."""
        reach = moved(np.linalg.inv(self.affine) @ other.affine, corners(other.shape))
        low = np.clip(np.floor(reach.min(0)), 0, self.shape).astype(int)
        high = np.clip(np.ceil(reach.max(0)) + 1, 0, self.shape).astype(int)
        return tuple(map(slice, low.tolist(), high.tolist()))

    def __getitem__(self, box: Box) -> Grid:
        return Grid(shape_of(box), self.affine @ placed(np.eye(3), [part.start for part in box]))


def shape_of(box: Sequence[slice]) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def placed(linear: Matrix, origin: ArrayLike) -> Matrix:
    """Make a 4x4 affine from its 3x3 part and its translation."""
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = linear, origin
    return affine


def blocks(factors: ArrayLike) -> Matrix:
    """Return the affine from the index of a block of voxels to the voxel index of its centre."""
    sizes = np.broadcast_to(factors, 3).astype(float)
    return placed(np.diag(sizes), (sizes - 1) / 2)


def moved(affine: NDArray[Any], points: NDArray[Any]) -> Matrix:
    """Apply an affine to points of shape (N, 3)."""
    return points @ affine[:3, :3].T + affine[:3, 3]


def corners(shape: Sequence[int]) -> NDArray[np.intp]:
    return np.array(list(itertools.product(*[(0, n - 1) for n in shape])))


def nearest_rotation(linear: Matrix) -> Matrix:
    u, _, vt = np.linalg.svd(linear)
    return u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt


def degrees_between(a: Matrix, b: Matrix) -> float:
    return float(np.degrees(np.arccos(np.clip((np.trace(a.T @ b) - 1) / 2, -1, 1))))
