"""Kernels on 3D arrays: separable resampling, window sums, label decisions and connected parts.

A voxel's result depends neither on the thread count nor on what else is computed with it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..backends import HOST, home_of, kernels_for, kernels_on
from ..backends.cpu.arrays import dense_rows, has_dense_rows, volume_kernel
from ..backends.cpu.native import kernels
from ..core.arrays import Box, Pending, Table
from .placement import to_host

Floats = NDArray[np.float32]

SOURCE_TYPES = frozenset(map(np.dtype, ("u1", "i1", "u2", "i2", "i4", "f4", "f8")))
"""These are the data types that `gather` can read."""


class TapTable(Protocol):
    """Along one axis, output `i` is the sum over `k` of `weight[i, k] * source[index[i, k]]`."""

    @property
    def index(self) -> NDArray[np.int64]: ...

    @property
    def weight(self) -> Floats: ...


def gather(
    source: NDArray[Any],
    indices: Sequence[NDArray[np.int64]],
    scale: float = 1.0,
    shift: float = 0.0,
    low: float = -math.inf,
    high: float = math.inf,
) -> Floats:
    """Return `clip(source[np.ix_(*indices)] * scale + shift, low, high)`.

    NaN and infinity read as 0.
    """
    if source.dtype not in SOURCE_TYPES:
        raise ValueError(f"can't read {source.dtype}")
    checked = [_indices(index, size) for index, size in zip(indices, source.shape, strict=True)]
    out = np.empty([len(index) for index in checked], np.float32)
    if out.size:
        volume_kernel("gather", source)(source, *checked, scale, shift, low, high, out)
    return out


def plane_moments(x: Floats) -> NDArray[np.float64]:
    """Return each plane's mean, summed squared deviation, minimum and maximum, as (planes, 4)."""
    if not x.size:
        raise ValueError(f"can't measure an array of shape {x.shape}")
    out = np.empty((len(x), 4))
    kernels().volume_plane_moments(np.ascontiguousarray(x), out)
    return out


def resample(source: Floats, taps: Sequence[TapTable], out: Floats | None = None) -> Floats:
    """Apply a table of taps along each axis. `out` must not overlap `source`."""
    shape = tuple(len(axis.index) for axis in taps)
    out = np.empty(shape, np.float32) if out is None else out
    if out.shape != shape or out.dtype != np.float32 or not has_dense_rows(out):
        raise ValueError(f"out must be float32 of shape {shape}, with contiguous rows")
    if out.size:
        kernels().volume_resample(dense_rows(source), _tables(taps, source.shape), out)
    return out


def decide(
    scores: Floats,
    taps: Sequence[TapTable],
    labels: Sequence[int],
    out: NDArray[Any],
    threshold: float | None = None,
) -> bool:
    """Resample (classes, depth, height, width) and write each voxel's label, in one pass.

    The class with the highest score wins; with `threshold`, the last class above it. A negative
    label leaves its class out of a threshold's contest, and label 0 leaves `out` as it is. `out` is
    uint8 or uint16 with any strides. Each row of weights must be convex. Returns False, with
    `out` unfinished, if a score is not finite.
    """
    return start_decision(scores, taps, labels, out, threshold).wait()


def start_decision(
    scores: Floats,
    taps: Sequence[TapTable],
    labels: Sequence[int],
    out: NDArray[Any],
    threshold: float | None = None,
) -> Pending[None]:
    """Start `decide` without waiting for a GPU. `out` is complete once `wait` has returned."""
    if out.shape != tuple(len(axis.index) for axis in taps) or len(labels) != len(scores):
        raise ValueError(f"{len(labels)} labels and out {out.shape} don't fit {scores.shape}")
    if not out.size:
        return Pending(None)
    tables, numbers = _tables(taps, scores.shape[1:]), np.asarray(labels, np.int32)
    return kernels_for(scores).decide(scores, tables, numbers, out, threshold)


class WeightedMean:
    """This accumulates the weighted mean of overlapping pieces of a (channels, *shape) block.

    The sums lie on the device that holds `beside` if it has room, and otherwise on the host.
    """

    def __init__(self, channels: int, shape: Sequence[int], beside: Any = None) -> None:
        self._kernels = kernels_for(beside)
        if not self._kernels.has_room(4 * (channels + 1) * math.prod(shape)):
            self._kernels = kernels_on(HOST.name)
        self._sums, self._totals = map(self._kernels.zeros, ((channels, *shape), shape))

    def add(
        self, box: Box, values: Floats, weights: Floats, order: Sequence[int] | None = None
    ) -> None:
        """Add `values[order]`, of any strides, to the voxels `box`."""
        picks = _indices(np.arange(len(values)) if order is None else order, len(values))
        shape = self._sums[:, *box].shape
        if (len(picks), *values.shape[1:]) != shape or weights.shape != shape[1:]:
            raise ValueError(f"{values.shape} and {weights.shape} don't fit {shape}")
        if home_of(self._sums)[0] is HOST:
            values, weights = to_host(values), to_host(weights)
        if math.prod(shape):
            self._kernels.add_window(self._sums, self._totals, box, values, weights, picks)

    def finish(self, projection: Floats | None = None) -> Floats:
        """Return the mean, which uses up the sums.

        `projection` is a 1x1 convolution to apply to it, with its bias in the last column.
        """
        if projection is not None and projection.shape[1:] != (len(self._sums) + 1,):
            raise ValueError(f"a projection {projection.shape} doesn't fit {self._sums.shape}")
        return self._kernels.finish_mean(self._sums, self._totals, projection)


def weighted_mean(like: Floats, shape: Sequence[int]) -> WeightedMean:
    """Start a mean of pieces that have the channels and the device of `like`."""
    return WeightedMean(len(like), shape, like)


def keep_largest_part(labels: NDArray[Any], *, diagonal: bool = False) -> None:
    """Zero all but the largest connected part of what is not zero, in place.

    Voxels connect by their faces; with `diagonal`, by edges and corners too.
    """
    dense = _in_memory_order(labels)
    volume_kernel("keep_largest_part", dense)(dense, diagonal)


def fill_holes(labels: NDArray[Any], value: int = 1) -> None:
    """Fill, in place, the zeros that no path of zeros joins to the border, face to face."""
    dense = _in_memory_order(labels)
    volume_kernel("fill_holes", dense)(dense, value)


def count_labels(labels: NDArray[Any]) -> NDArray[np.int64]:
    """Count the voxels of each value that the array's type can hold."""
    dense = _in_memory_order(labels)
    counts = np.zeros(np.iinfo(dense.dtype).max + 1, np.int64)
    volume_kernel("count_labels", dense)(dense.reshape(-1), counts)
    return counts


def _indices(index: Any, size: int) -> NDArray[np.int64]:
    checked = np.ascontiguousarray(index, np.int64)
    if checked.size and not 0 <= checked.min() <= checked.max() < size:
        raise ValueError(f"indices {checked.min()} to {checked.max()} leave an axis of {size}")
    return checked


def _tables(taps: Sequence[TapTable], shape: Sequence[int]) -> list[Table]:
    if len(taps) != 3 or any(t.index.shape != t.weight.shape or not t.index.size for t in taps):
        raise ValueError("give three tables, each with a weight for every index")
    return [
        (_indices(axis.index, size), np.ascontiguousarray(axis.weight, np.float32))
        for axis, size in zip(taps, shape, strict=True)
    ]


def _in_memory_order(labels: NDArray[Any]) -> NDArray[Any]:
    dense = labels.transpose(np.argsort(labels.strides, kind="stable")[::-1])
    if not dense.flags.c_contiguous:
        raise ValueError("the labels must be contiguous")
    return dense.view(np.uint8) if dense.dtype == np.bool_ else dense
