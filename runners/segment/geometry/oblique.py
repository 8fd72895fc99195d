"""Resamples between grids whose axes need not be parallel, which `AxisTaps` can't do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .affines import Box, Grid, Matrix, blocks, corners, moved, placed
from .fields import CHUNK_VOXELS, Field, Floats, Mapped, Stored
from .taps import AxisTaps

_DISPUTED = 255  # a value that no label has
_VOTES_AT_ONCE = 30_000


@dataclass(frozen=True)
class PlacedField:
    """A volume, and the affine from its voxels to RAS millimetres."""

    field: Field
    affine: Matrix

    @property
    def grid(self) -> Grid:
        return Grid(self.field.shape, self.affine)

    def shrunk(self, voxel_mm: float) -> PlacedField:
        """Average whole blocks no larger than `voxel_mm`, so that sampling won't alias."""
        factors = np.clip((voxel_mm / self.grid.spacing + 0.2).astype(int), 1, self.field.shape)
        taps = list(map(AxisTaps.averaging, self.field.shape, factors))
        return PlacedField(Mapped(self.field, taps), self.affine @ blocks(factors))

    def computed(self) -> PlacedField:
        """Compute the values once and keep them in memory, to be sampled many times."""
        return PlacedField(Stored(self.field.read()), self.affine)

    def sampled(self, grid: Grid, fill: float) -> Floats:
        """Interpolate linearly on another grid. Only the box around that grid is read."""
        box = self.grid.box_around(grid)
        if 0 in self.grid[box].shape:
            return np.full(grid.shape, fill, np.float32)
        to_source = np.linalg.inv(self.grid[box].affine) @ grid.affine
        if _is_whole(to_source):
            return _picked(self.field.read(box), to_source, np.full(grid.shape, fill, np.float32))
        return ndimage.affine_transform(
            self.field.read(box), to_source, output=np.float32, output_shape=grid.shape, order=1,
            mode="grid-constant", cval=fill,
        )  # fmt: skip


def slabs(box: Box) -> Iterator[Box]:
    """Split a box into a few planes of its last axis at a time."""
    x, y, z = box
    planes = max(CHUNK_VOXELS // max((x.stop - x.start) * (y.stop - y.start), 1), 1)
    for start in range(z.start, z.stop, planes):
        yield x, y, slice(start, min(start + planes, z.stop))


def resample_labels(
    labels: NDArray[np.uint8], margin: Floats, affine: Matrix, target: Grid
) -> NDArray[np.uint8]:
    """Resample labels that lie at `affine` to `target`, placing borders between their voxels.

    Neighbours vote with their trilinear weight times `margin`, the lead of their logit over the
    next best. Where two classes meet, that equals interpolating the logits, without storing them.
    """
    # A block of 2x2x2 equal labels needs no vote.
    x, y, z = np.subtract(labels.shape, 1)
    agreed = None
    out = np.zeros(target.shape, np.uint8, order="F")
    for slab in slabs(target.box_around(Grid(labels.shape, affine))):
        to_source, shape = np.linalg.inv(affine) @ target[slab].affine, target[slab].shape
        if _is_whole(to_source):
            _picked(labels, to_source, out[slab])
            continue
        if agreed is None:
            agreed = labels[:x, :y, :z].copy()
            for i, j, k in corners((2, 2, 2))[1:]:
                agreed[labels[i : i + x, j : j + y, k : k + z] != agreed] = _DISPUTED
        to_block = placed(np.eye(3), -0.5) @ to_source
        part = ndimage.affine_transform(agreed, to_block, 0, shape, order=0)
        disputed = np.argwhere(part == _DISPUTED)
        part[tuple(disputed.T)] = vote(labels, margin, moved(to_source, disputed))
        out[slab] = part
    return out


def vote(labels: NDArray[np.uint8], margin: Floats, at: Matrix) -> NDArray[np.uint8]:
    """Return the label that wins among the eight voxels around each of the (N, 3) points `at`."""
    batches = np.array_split(at, len(at) // _VOTES_AT_ONCE + 1)
    return np.concatenate([_vote(labels, margin, points) for points in batches])


def _vote(labels: NDArray[np.uint8], margin: Floats, at: Matrix) -> NDArray[np.uint8]:
    strides = np.array([labels.shape[1] * labels.shape[2], labels.shape[2], 1])
    first = np.clip(at.astype(int), 0, np.subtract(labels.shape, 2))
    index = first @ strides + (corners((2, 2, 2)) @ strides)[:, None]
    u, v, w = (np.stack([1 - t, t]) for t in (at - first).T.astype(np.float32))
    votes = margin.take(index) * (u[:, None, None] * v[:, None] * w).reshape(8, -1)
    names = labels.take(index)
    totals = np.stack([(votes * (names == name)).sum(0) for name in names])
    return np.take_along_axis(names, totals.argmax(0)[None], 0)[0]


def _is_whole(matrix: Matrix) -> bool:
    """Tell whether a matrix maps voxel centres onto voxel centres, and axes onto axes."""
    whole = matrix.round()
    return bool(np.abs(matrix - whole).max() < 1e-4 and np.count_nonzero(whole[:3, :3]) == 3)


def _picked(source: NDArray[Any], to_source: Matrix, out: NDArray[Any]) -> NDArray[Any]:
    """Copy into `out` the voxels that a whole matrix points at. Those outside stay as they are."""
    whole = to_source.round().astype(int)
    axes = np.abs(whole[:3, :3]).argmax(0)
    source, box = source.transpose(axes), []
    for k, axis in enumerate(axes):
        step = whole[axis, k]
        indices = whole[axis, 3] + step * np.arange(out.shape[k])
        inside = np.flatnonzero((indices >= 0) & (indices < source.shape[k]))
        if not inside.size:
            return out
        source = source.swapaxes(0, k)[indices[inside[0]] :: step][: inside.size].swapaxes(0, k)
        box.append(slice(inside[0], inside[-1] + 1))
    out[tuple(box)] = source
    return out
