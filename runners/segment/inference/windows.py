"""Where sliding windows go, and in which order the labels between them can be finished.

Summing every class's scores over a whole scan takes too much memory: 118 classes on a long CT are
tens of GB. So the label grid is cut into blocks, such that all voxels of a block are covered by
the same windows. Along one axis:

    window 0   [-----------]
    window 1         [-----------]
    window 2               [-----------]
    blocks     |  0  | 0,1 | 1,2 |  2  |     and the windows that each one needs

A block's sums are made when its first window runs and freed after its last, so memory holds only
the blocks that are waiting for a window. If even that is too much, the blocks are split into
columns, and each column is a pass of its own. A window on the border of two columns then runs
twice, and the labels stay the same.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..geometry.fields import Floats
from ..geometry.image import AxisMap
from ..geometry.taps import AxisTaps, Indices
from ..recipes.config import NetworkConfig

Blocks = NDArray[np.bool_]
"""A set of blocks is a 3D mask with one entry for each block."""

_MAX_CUTS = 12  # columns along one axis


def window_starts(size: int, window: int, config: NetworkConfig) -> Indices:
    """Return the first voxel of each window along an axis of `size` voxels."""
    slack = size - window
    if config.tiling == "monai" or window == 1:
        step = max(int(window * (1 - config.overlap)), 1)
        return np.minimum(np.arange(0, slack + step, step), slack)
    gaps = math.ceil(slack / (window * round(1 - config.overlap, 9)))
    return np.round(np.arange(gaps + 1) * (slack / max(gaps, 1))).astype(np.int64)


def window_weights(window: Sequence[int], config: NetworkConfig) -> Floats:
    """Return a window's weights. A Gaussian's sigma is an eighth of it, as in nnU-Net and MONAI."""
    if config.blend == "constant":
        return np.ones(window, np.float32)
    monai = config.tiling == "monai"
    z, y, x = (
        np.exp(-32 * ((np.arange(n) - ((n - 1) / 2 if monai else n // 2)) / n) ** 2, dtype="f4")
        for n in window
    )
    return np.maximum(z[:, None, None] * y[:, None] * x, np.float32(1e-3 if monai else 6e-9))


@dataclass(frozen=True)
class BlockExtent:
    """A block's extent along one axis."""

    target: slice  # on the label grid
    source: slice  # on the network's grid
    taps: AxisTaps  # from `source` to `target`
    first: int  # the first and last of the windows along this axis that overlap `source`
    last: int


def cut_axis(back: AxisMap, starts: Indices, window: int, side: int) -> list[BlockExtent]:
    """Cut an axis of the label grid wherever the set of windows that a voxel needs changes.

    Pieces that span more than `side` voxels of the network's grid are cut further.
    """
    low, high = back.taps.index.min(axis=1), back.taps.index.max(axis=1)
    first = np.searchsorted(starts + window, low, side="right")
    last = np.searchsorted(starts, high, side="right") - 1
    changes = np.flatnonzero((np.diff(first) != 0) | (np.diff(last) != 0)) + 1
    extents = []
    for rows in np.split(np.arange(len(low)), changes):
        pieces = -(-(high[rows[-1]] + 1 - low[rows[0]]) // side)
        for part in np.array_split(rows, min(pieces, len(rows))):
            a, b = int(part[0]), int(part[-1]) + 1
            source = slice(int(low[a:b].min()), int(high[a:b].max()) + 1)
            target, taps = slice(back.start + a, back.start + b), back.taps[a:b]
            extents.append(
                BlockExtent(
                    target, source, taps.shifted(-source.start), int(first[a]), int(last[a])
                )
            )
    return extents


class WindowSchedule:
    """The order in which windows run, and the memory that a set of blocks takes meanwhile.

    `extents` and `starts` give the blocks and the windows along each axis. Windows run as in three
    nested loops, with the axis `order[0]` outermost. A window's time is its place in that run.
    """

    def __init__(
        self,
        extents: Sequence[Sequence[BlockExtent]],
        starts: Sequence[Indices],
        window: Sequence[int],
        order: Sequence[int],
    ) -> None:
        self.extents, self.starts, self.window, self.order = extents, starts, window, order
        self.shape = tuple(map(len, extents))
        counts = [len(starts[axis]) for axis in order]
        self._steps = {axis: math.prod(counts[i + 1 :]) for i, axis in enumerate(order)}
        self._times = math.prod(counts)
        z, y, x = np.ix_(*([s.source.stop - s.source.start for s in axis] for axis in extents))
        self.voxels = z * y * x
        self._opened, self._closed = (self._time(end) for end in ("first", "last"))

    @property
    def largest_ratio(self) -> float:
        """The most voxels that a block has on the label grid for each one on the network's."""
        return math.prod(
            max(len(s.taps) / (s.source.stop - s.source.start) for s in axis)
            for axis in self.extents
        )

    def _time(self, end: str) -> Indices:
        """Return the time of each block's "first" or "last" window."""
        z, y, x = np.ix_(
            *([getattr(s, end) * self._steps[a] for s in self.extents[a]] for a in range(3))
        )
        return z + y + x

    def windows(self, blocks: Blocks) -> list[tuple[int, ...]]:
        """List the windows that the blocks need, in the order in which they run."""
        needed = self._needed(blocks).transpose(self.order)
        return [tuple(map(int, row[np.argsort(self.order)])) for row in np.argwhere(needed)]

    def _needed(self, blocks: Blocks) -> Blocks:
        """Return a 3D mask of the windows that the blocks need."""
        needed = blocks
        for axis, starts in zip(self.extents, self.starts, strict=True):
            index = np.arange(len(starts))
            reach = np.array([(s.first <= index) & (index <= s.last) for s in axis])
            needed = np.moveaxis(needed, 0, -1) @ reach
        return needed

    def input_box(self, blocks: Blocks) -> list[slice]:
        """Return the box of the network's grid that the blocks' windows cover."""
        used = np.nonzero(self._needed(blocks))
        return [
            slice(int(starts[index.min()]), int(starts[index.max()]) + size)
            for starts, index, size in zip(self.starts, used, self.window, strict=True)
        ]

    def peak_bytes(self, blocks: Blocks, sum_bytes: int, input_bytes: int) -> int:
        """Return the most that open sums and one layer of input take, given their bytes a voxel."""
        voxels, size = self.voxels[blocks], self._times + 1
        opened = np.bincount(self._opened[blocks], voxels, size)
        freed = np.bincount(self._closed[blocks] + 1, voxels, size)
        sides = [part.stop - part.start for part in self.input_box(blocks)]
        sides[self.order[0]] = self.window[self.order[0]]
        return int(np.cumsum(opened - freed).max()) * sum_bytes + math.prod(sides) * input_bytes

    def passes(
        self, blocks: Blocks, room: int, sum_bytes: int, input_bytes: int
    ) -> tuple[list[Blocks], int]:
        """Split the blocks into columns, and return those and the most bytes that one takes.

        Of the splits that fit in `room` bytes, it takes the one that runs the fewest windows. If
        none fits, it takes the one that needs the least memory.
        """
        best, inner = None, self.order[1:]
        cuts = (range(1, min(len(self.starts[axis]) + 1, _MAX_CUTS) + 1) for axis in inner)
        for counts in itertools.product(*cuts):
            columns = itertools.product(*map(self._bands, inner, counts))
            parts = [part for a, b in columns if (part := blocks & a & b).any()]
            peak = max(self.peak_bytes(part, sum_bytes, input_bytes) for part in parts)
            if peak <= room and len(parts) == 1:
                return parts, peak
            runs = sum(int(self._needed(part).sum()) for part in parts)
            if best is None or (max(peak, room), runs, peak) < best[0]:
                best = (max(peak, room), runs, peak), parts
        assert best is not None
        return best[1], best[0][2]

    def _bands(self, axis: int, count: int) -> list[Blocks]:
        """Split all blocks along `axis` into `count` sets of about equal width."""
        middles = np.array([s.source.start + s.source.stop for s in self.extents[axis]]) / 2
        band = (middles * count / (self.starts[axis][-1] + self.window[axis])).astype(int)
        shape = [-1 if a == axis else 1 for a in range(3)]
        return [(band == index).reshape(shape) for index in range(count)]
