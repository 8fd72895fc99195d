"""Linear maps along one axis. Every crop, pad, blur and resize is three of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interpolation = Literal["nearest", "linear", "cubic"]
Indices = NDArray[np.int64]

_SPLINE_RADIUS = 12  # the cardinal cubic spline has fallen to 2e-7 here


@dataclass(frozen=True)
class AxisTaps:
    """Output `i` is the sum over `k` of `weight[i, k] * source[index[i, k]]`."""

    index: Indices
    weight: NDArray[np.float32]

    @classmethod
    def picking(cls, index: ArrayLike) -> AxisTaps:
        column = np.asarray(index, np.int64).reshape(-1, 1)
        return cls(column, np.ones(column.shape, np.float32))

    @classmethod
    def identity(cls, size: int) -> AxisTaps:
        return cls.picking(np.arange(size))

    @classmethod
    def interpolating(
        cls, position: NDArray[np.float64], size: int, order: Interpolation
    ) -> AxisTaps:
        """Sample at voxel coordinates. Beyond the ends, the edge value goes on."""
        if order == "nearest" or np.array_equal(position, np.round(position)):
            return cls.picking(np.clip(np.floor(position + 0.5), 0, size - 1))
        radius = 1 if order == "linear" else _SPLINE_RADIUS
        index = np.floor(position).astype(np.int64)[:, None] + np.arange(1 - radius, radius + 1)
        distance = np.abs(position[:, None] - index)
        weight = 1 - distance if order == "linear" else _cardinal_spline(distance)
        weight /= weight.sum(axis=1, keepdims=True)
        return cls(np.clip(index, 0, size - 1), weight.astype(np.float32))

    @classmethod
    def averaging(cls, size: int, factor: int) -> AxisTaps:
        """Take the mean of each whole block of `factor` voxels."""
        index = np.arange(size // factor * factor, dtype=np.int64).reshape(-1, factor)
        return cls(index, np.full(index.shape, 1 / factor, np.float32))

    @classmethod
    def blurring(cls, size: int, sigma: float, radius: int, *, reflect: bool) -> AxisTaps:
        """Smooth with a Gaussian. Beyond the ends the axis is mirrored, or else zero."""
        offset = np.arange(-radius, radius + 1)
        kernel = np.exp(-0.5 * (offset / sigma) ** 2)
        index = np.arange(size)[:, None] + offset
        weight = np.tile((kernel / kernel.sum()).astype(np.float32), (size, 1))
        if not reflect:
            weight[(index < 0) | (index >= size)] = 0
        index %= 2 * size
        return cls(np.minimum(index, 2 * size - 1 - index), weight)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | Indices) -> AxisTaps:
        return AxisTaps(self.index[rows], self.weight[rows])

    @property
    def is_pick(self) -> bool:
        return self.index.shape[1] == 1 and bool((self.weight == 1).all())

    def after(self, first: AxisTaps) -> AxisTaps:
        """Return the map that applies `first` and then this one."""
        weight = self.weight[:, :, None] * first.weight[self.index]
        shape = (len(self), self.index.shape[1] * first.index.shape[1])
        return AxisTaps(first.index[self.index].reshape(shape), weight.reshape(shape))

    def zeroed(self, rows: NDArray[np.bool_]) -> AxisTaps:
        return AxisTaps(self.index, np.where(rows[:, None], np.float32(0), self.weight))

    def compact(self) -> tuple[Indices, AxisTaps]:
        """Return the source indices in use, and the same map over only those."""
        used, index = np.unique(self.index, return_inverse=True)
        return used, AxisTaps(index.reshape(self.index.shape), self.weight)


def _cardinal_spline(distance: NDArray[np.float64]) -> NDArray[np.float64]:
    """Evaluate the interpolating cubic B-spline: SciPy's prefilter and basis as one kernel."""
    knot = np.floor(distance)[..., None] + np.arange(-1, 3)
    t = np.abs(distance[..., None] - knot)
    basis = np.where(t < 1, 2 / 3 - t**2 + t**3 / 2, (2 - t) ** 3 / 6)
    return (basis * np.sqrt(3) * (np.sqrt(3) - 2) ** np.abs(knot)).sum(axis=-1)
