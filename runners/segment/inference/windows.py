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

    @property
    def size(self) -> int:
        return self.source.stop - self.source.start


def _cut_axis(back: AxisMap, starts: Indices, window: int, side: int) -> list[BlockExtent]:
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
            taps = AxisTaps(taps.index - source.start, taps.weight)
            extents.append(BlockExtent(target, source, taps, int(first[a]), int(last[a])))
    return extents


class WindowSchedule:
    """The order in which windows run, and the memory that a set of blocks takes meanwhile.

    `extents` and `spans` give the blocks and the windows along each axis. Windows run as in three
    nested loops, with the axis `order[0]` outermost. A window's time is its place in that run.
    """

    def __init__(
        self,
        back: Sequence[AxisMap],
        starts: Sequence[Indices],
        window: Sequence[int],
        order: Sequence[int],
        block_side: int,
    ) -> None:
        self.extents = extents = list(map(_cut_axis, back, starts, window, [block_side] * 3))
        self.spans = [[slice(i, i + window[a]) for i in starts[a].tolist()] for a in range(3)]
        self.order, self.shape, self._window = order, tuple(map(len, extents)), window
        z, y, x = np.ix_(*([s.size for s in axis] for axis in extents))
        self.voxels = z * y * x
        counts = [len(starts[axis]) for axis in order]
        times = np.arange(math.prod(counts)).reshape(counts).transpose(np.argsort(order))
        self._opened = times[np.ix_(*([s.first for s in axis] for axis in extents))]
        self._closed = times[np.ix_(*([s.last for s in axis] for axis in extents))]

    def box_of(self, window: Sequence[int]) -> list[slice]:
        return [spans[index] for spans, index in zip(self.spans, window, strict=True)]

    def windows(self, blocks: Blocks) -> list[tuple[int, ...]]:
        """List the windows that the blocks need, in the order in which they run."""
        needed = self._needed(blocks).transpose(self.order)
        return [tuple(map(int, row[np.argsort(self.order)])) for row in np.argwhere(needed)]

    def _needed(self, blocks: Blocks) -> Blocks:
        """Return a 3D mask of the windows that the blocks need."""
        needed = blocks
        for axis, spans in zip(self.extents, self.spans, strict=True):
            index = np.arange(len(spans))
            reach = np.array([(s.first <= index) & (index <= s.last) for s in axis])
            needed = np.moveaxis(needed, 0, -1) @ reach
        return needed

    def input_box(self, blocks: Blocks) -> list[slice]:
        """Return the box of the network's grid that the blocks' windows cover."""
        used = zip(self.spans, np.nonzero(self._needed(blocks)), strict=True)
        return [slice(spans[index.min()].start, spans[index.max()].stop) for spans, index in used]

    def peak_bytes(self, blocks: Blocks, sum_bytes: int, input_bytes: int) -> int:
        """Return the most that open sums and one layer of input take, given their bytes a voxel."""
        voxels, size = self.voxels[blocks], self._closed.max() + 2
        opened = np.bincount(self._opened[blocks], voxels, size)
        freed = np.bincount(self._closed[blocks] + 1, voxels, size)
        sides = [part.stop - part.start for part in self.input_box(blocks)]
        sides[self.order[0]] = self._window[self.order[0]]
        return int(np.cumsum(opened - freed).max()) * sum_bytes + math.prod(sides) * input_bytes

    def passes(
        self, blocks: Blocks, room: int, sum_bytes: int, input_bytes: int
    ) -> tuple[list[Blocks], int]:
        """Split the blocks into columns, and return those and the most bytes that one takes.

        Of the splits that fit in `room` bytes, it takes the one that runs the fewest windows. If
        none fits, it takes the one that needs the least memory.
        """
        best, inner = None, self.order[1:]
        cuts = (range(1, min(len(self.spans[axis]) + 1, _MAX_CUTS) + 1) for axis in inner)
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
        band = (middles * count / self.spans[axis][-1].stop).astype(int)
        shape = [-1 if a == axis else 1 for a in range(3)]
        return [(band == index).reshape(shape) for index in range(count)]
