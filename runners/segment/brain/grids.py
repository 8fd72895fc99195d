"""Volumes with a place in the world, and moving them between grids."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Matrix = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Volume:
    data: NDArray[Any]
    affine: Matrix  # voxel index to RAS mm

    @property
    def spacing(self) -> Matrix:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def shrunk(self, voxel_mm: float) -> Volume:
        """Means of whole blocks no larger than `voxel_mm`, so that sampling won't alias."""
        factors = np.clip((voxel_mm / self.spacing + 0.2).astype(int), 1, self.data.shape)
        data = self.data
        for axis, factor in enumerate(factors):
            if factor > 1:
                rows = np.moveaxis(data, axis, 0)
                end = len(rows) // factor * factor
                total = functools.reduce(np.add, (rows[i:end:factor] for i in range(factor)))
                data = np.moveaxis(total / int(factor), 0, axis)
        return Volume(data, self.affine @ blocks(factors))

    def sampled(self, affine: Matrix, shape: Sequence[int], fill: float) -> NDArray[np.float32]:
        """Trilinear values on another grid."""
        to_source = np.linalg.inv(self.affine) @ affine
        whole = is_whole(to_source)
        return ndimage.affine_transform(
            self.data, to_source.round() if whole else to_source, output_shape=tuple(shape),
            output=np.float32, order=0 if whole else 1, mode="grid-constant", cval=fill,
        )  # fmt: skip


def placed(linear: Matrix, origin: Matrix) -> Matrix:
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = linear, origin
    return affine


def blocks(factors: Any) -> Matrix:
    """From the index of a block of voxels to the voxel index of its centre."""
    sizes = np.broadcast_to(factors, 3).astype(float)
    return placed(np.diag(sizes), (sizes - 1) / 2)


def moved(affine: Matrix, points: NDArray[Any]) -> Matrix:
    """`points` is (N, 3)."""
    return points @ affine[:3, :3].T + affine[:3, 3]


def corners(shape: Sequence[int]) -> NDArray[np.intp]:
    return np.array(list(itertools.product(*[(0, n - 1) for n in shape])))


def is_whole(matrix: Matrix) -> bool:
    """Whether it maps voxel centres onto voxel centres."""
    return bool(np.abs(matrix - matrix.round()).max() < 1e-4)


def nearest_rotation(linear: Matrix) -> Matrix:
    u, _, vt = np.linalg.svd(linear)
    return u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt


def degrees_between(a: Matrix, b: Matrix) -> float:
    return float(np.degrees(np.arccos(np.clip((np.trace(a.T @ b) - 1) / 2, -1, 1))))


def to_cells(volume: NDArray[Any]) -> NDArray[Any]:
    """(X, Y, Z) to (8, X/2, Y/2, Z/2)."""
    x, y, z = (n // 2 for n in volume.shape)
    return volume.reshape(x, 2, y, 2, z, 2).transpose(1, 3, 5, 0, 2, 4).reshape(8, x, y, z)


def from_cells(cells: NDArray[Any]) -> NDArray[Any]:
    _, x, y, z = cells.shape
    return cells.reshape(2, 2, 2, x, y, z).transpose(3, 0, 4, 1, 5, 2).reshape(2 * x, 2 * y, 2 * z)


def largest_part(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    parts, count = ndimage.label(mask)
    return mask if count < 2 else parts == np.bincount(parts[mask]).argmax()


def overlap(volume: Volume, other: Volume) -> tuple[tuple[slice, ...], Matrix]:
    """The box of `volume` that holds `other`, and that box's affine."""
    reach = moved(np.linalg.inv(volume.affine) @ other.affine, corners(other.data.shape))
    low = np.clip(np.floor(reach.min(0)), 0, volume.data.shape).astype(int)
    high = np.clip(np.ceil(reach.max(0)) + 1, 0, volume.data.shape).astype(int)
    return tuple(map(slice, low, high)), volume.affine @ placed(np.eye(3), low)


def resample_labels(labels: Volume, margin: NDArray[np.float32], out: Volume) -> None:
    """Fills `out`, with borders placed between the voxels of `labels`.

    Neighbours vote with their trilinear weight times `margin`, the lead of their logit over the
    next best. Where two classes meet, that equals interpolating the logits, without storing them.
    """
    box, to_source = out.data, np.linalg.inv(labels.affine) @ out.affine

    def nearest(data: NDArray[np.uint8], matrix: Matrix) -> NDArray[np.uint8]:
        return ndimage.affine_transform(data, matrix, output_shape=box.shape, order=0)

    if is_whole(to_source):
        box[...] = nearest(labels.data, to_source.round())
        return

    # A block of 2x2x2 equal labels needs no vote; the others are marked with a spare value.
    offsets = corners((2, 2, 2))
    x, y, z = np.subtract(labels.data.shape, 1)
    agreed = labels.data[:x, :y, :z].copy()
    for i, j, k in offsets[1:]:
        agreed[labels.data[i : i + x, j : j + y, k : k + z] != agreed] = 255
    box[...] = nearest(agreed, placed(np.eye(3), np.full(3, -0.5)) @ to_source)
    disputed = np.argwhere(box == 255)
    strides = np.array([(y + 1) * (z + 1), z + 1, 1])
    for voxels in np.array_split(disputed, len(disputed) // 30_000 + 1):
        at = moved(to_source, voxels)
        first = np.clip(at.astype(int), 0, (x - 1, y - 1, z - 1))
        index = first @ strides + (offsets @ strides)[:, None]
        u, v, w = (np.stack([1 - t, t]) for t in (at - first).T.astype(np.float32))
        votes = margin.take(index) * (u[:, None, None] * v[:, None] * w).reshape(8, -1)
        names = labels.data.take(index)
        totals = np.stack([(votes * (names == name)).sum(0) for name in names])
        box[tuple(voxels.T)] = np.take_along_axis(names, totals.argmax(0)[None], 0)[0]
