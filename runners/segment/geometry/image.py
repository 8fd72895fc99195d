"""A scan as the steps prepare it for a network, and how scores return to the labels' grid."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import Unsuitable
from .affines import Box, Grid, Matrix, placed, shape_of
from .fields import Field, Floats, Mapped
from .taps import AxisTaps

Array = TypeVar("Array", bound=NDArray[Any])

MAX_VOXELS = 1 << 32  # a whole-body CT of 512x512x2000 has an eighth of this
# A grid of over `_LARGE` voxels may have only this many for each one that it is made from.
_MAX_GROWTH, _LARGE = 10_000, 1 << 26


@dataclass(frozen=True)
class AxisMap:
    """The taps by which the voxels from `start` on read scores. Other voxels get none."""

    start: int
    taps: AxisTaps
    reach: float = 0.5  # the share of an outer map's weight that must fall on these voxels

    @property
    def stop(self) -> int:
        return self.start + len(self.taps)

    def then(self, inner: AxisMap) -> AxisMap:
        """Follow this map into a grid, and `inner` from that grid into the next."""
        index = self.taps.index
        covered = ((index >= inner.start) & (index < inner.stop)) * self.taps.weight
        rows = np.flatnonzero(covered.sum(axis=1) >= inner.reach)
        if not len(rows):
            return AxisMap(self.start, self.taps[:0])
        kept = self.taps[rows[0] : rows[-1] + 1]
        inside = replace(kept, index=np.clip(kept.index - inner.start, 0, len(inner.taps) - 1))
        return AxisMap(self.start + int(rows[0]), inside.after(inner.taps))


@dataclass(frozen=True)
class WorkingImage:
    """The channels and geometry that a step receives and returns.

    Axis `a` runs along axis `axes[a]` of the label grid `target`, backwards if `flipped[a]`.
    `back[a]` says where each label, counted in that direction, reads its scores.
    """

    channels: tuple[Field, ...]
    affine: Matrix
    spacing: tuple[float, ...]
    target: Grid
    back: tuple[AxisMap, ...]
    axes: tuple[int, ...] = (0, 1, 2)
    flipped: tuple[bool, ...] = (False, False, False)
    unwarp: Callable[[Floats], Floats] | None = None  # acts on whole scores, before `back`
    adopt_grid: bool = False  # the next resampling's grid becomes the target

    @classmethod
    def of(cls, channels: Sequence[Field], affine: Matrix, spacing: Sequence[float]) -> Self:
        shape = channels[0].shape
        back = tuple(AxisMap(0, AxisTaps.identity(n)) for n in shape)
        return cls(tuple(channels), affine, tuple(spacing), Grid(shape, affine), back)

    def detached(self) -> WorkingImage:
        """Return the image with its present grid as the target, so that scores stay on it."""
        return WorkingImage.of(self.channels, self.affine, self.spacing)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels[0].shape

    @property
    def target_box(self) -> Box:
        """The part of `view(labels)` that the scores reach."""
        return tuple(slice(span.start, span.stop) for span in self.back)

    def read(self, box: Box = (slice(None),) * 3) -> Floats:
        """Compute a box as a network's input, of shape (1, channels, depth, height, width)."""
        arrays = [channel.read(box) for channel in self.channels]
        return arrays[0][None, None] if len(arrays) == 1 else np.stack(arrays)[None]

    def view(self, labels: Array) -> Array:
        """View an array on the target grid with this image's axis order and directions."""
        directions = tuple(slice(None, None, -1 if flip else 1) for flip in self.flipped)
        return labels.transpose(*self.axes, *range(3, labels.ndim))[directions]  # type: ignore[return-value]

    def view_box(self, box: Box) -> Box:
        """Return where a box of the target grid lies in `view`."""
        pairs = ((box[axis], self.target.shape[axis]) for axis in self.axes)
        return tuple(
            slice(size - part.stop, size - part.start) if flip else part
            for (part, size), flip in zip(pairs, self.flipped, strict=True)
        )

    def with_values(self, change: Callable[[Field], Field]) -> WorkingImage:
        return replace(self, channels=tuple(map(change, self.channels)))

    def reoriented(self, axes: Sequence[int], flips: Sequence[bool] = (False,) * 3) -> WorkingImage:
        """Make new axis `a` the present axis `axes[a]`, reversed if `flips[a]`."""
        taps, back, move = [], [], np.eye(4)[:, [*axes, 3]]
        for new, (axis, flip) in enumerate(zip(axes, flips, strict=True)):
            size, span = self.shape[axis], self.back[axis]
            taps.append(AxisTaps.identity(size)[:: -1 if flip else 1])
            if flip:
                start = self.target.shape[self.axes[axis]] - span.stop
                span = AxisMap(start, span.taps[::-1].after(taps[-1]))
                move[axis, [new, 3]] = -1, size - 1
            back.append(span)
        return replace(
            self.with_values(lambda field: Mapped(field.transposed(axes), taps)),
            affine=self.affine @ move,
            spacing=tuple(self.spacing[axis] for axis in axes),
            back=tuple(back),
            axes=tuple(self.axes[axis] for axis in axes),
            flipped=tuple(self.flipped[a] != flip for a, flip in zip(axes, flips, strict=True)),
        )

    def regridded(
        self,
        channels: Sequence[Field],
        back: Sequence[AxisMap],
        offset: Sequence[float],
        step: Sequence[float] = (1, 1, 1),
    ) -> WorkingImage:
        """Take `channels` on a new grid, whose voxel `j` is at `offset + step * j` of this one."""
        shape, limit = channels[0].shape, max(_MAX_GROWTH * math.prod(self.shape), _LARGE)
        if math.prod(shape) > min(limit, MAX_VOXELS):
            raise Unsuitable(
                f"would be {'x'.join(map(str, shape))} voxels on the model's grid; are its voxel "
                "size and the model's spacing right, and in millimetres?"
            )
        return replace(
            self,
            channels=tuple(channels),
            affine=self.affine @ placed(np.diag(step), offset),
            spacing=tuple(size * factor for size, factor in zip(self.spacing, step, strict=True)),
            back=tuple(outer.then(inner) for outer, inner in zip(self.back, back, strict=True)),
        )

    def boxed(
        self,
        start: Sequence[int],
        shape: Sequence[int],
        keep: Box | None = None,
        *,
        repeat_edge: bool = False,
        reach: float = 0.5,
    ) -> WorkingImage:
        """Cut out the box of `shape` at `start`. Past the edges and outside `keep` it is zero.

        With `repeat_edge` it holds the nearest values there. `reach` is that of `AxisMap`.
        """
        taps, back = [], []
        for axis, (first, count) in enumerate(zip(start, shape, strict=True)):
            size, index = self.shape[axis], np.arange(first, first + count)
            low, high, _ = (slice(None) if keep is None else keep[axis]).indices(size)
            inside = AxisTaps.picking(np.clip(index, low, high - 1))
            taps.append(inside if repeat_edge else inside.zeroed((index < low) | (index >= high)))
            low, high = max(first, 0), min(first + count, size)
            back.append(AxisMap(low, AxisTaps.picking(np.arange(low, high) - first), reach))
        return self.regridded([Mapped(field, taps) for field in self.channels], back, start)

    def cropped(self, box: Box) -> WorkingImage:
        return self.boxed([part.start for part in box], shape_of(box))

    def padded(self, shape: Sequence[int], *, repeat_edge: bool = False) -> WorkingImage:
        """Centre the image in zeros or its edge values, so that it has at least `shape`."""
        sizes = [max(want, size) for want, size in zip(shape, self.shape, strict=True)]
        start = [-((new - old) // 2) for new, old in zip(sizes, self.shape, strict=True)]
        return self.boxed(start, sizes, repeat_edge=repeat_edge)

    def resampled(self) -> WorkingImage:
        """Make the present grid that of the labels, if the caller asked for the model's grid."""
        if not self.adopt_grid:
            return self
        flat, order = self.detached(), [self.axes.index(axis) for axis in range(3)]
        as_scan = flat.reoriented(order, [self.flipped[axis] for axis in order])
        target = Grid(as_scan.shape, as_scan.affine)
        return replace(self, target=target, back=flat.back, adopt_grid=False)
