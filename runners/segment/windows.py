"""Where sliding windows go, and in which order the labels between them can be finished.

The label grid is cut into blocks, within which every voxel depends on the same windows. A block
has sums only from its first window to its last, so memory holds the overlaps that are still
open and no more. Blocks don't depend on each other: under a tight limit they are finished in
several passes, which run some windows again and change no label.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .config import NetworkConfig
from .fields import Floats
from .frame import Span
from .taps import Indices, Taps

Blocks = NDArray[np.bool_]
"""A choice of blocks: an entry for each, with an axis for each axis of the volume."""

_BLOCK_SIDE = 64
_MAX_CUTS = 12


def window_starts(size: int, window: int, config: NetworkConfig) -> Indices:
    slack = size - window
    if config.tiling == "monai":
        step = max(int(window * (1 - config.overlap)), 1)
        return np.minimum(np.arange(0, slack + step, step), slack)
    gaps = math.ceil(slack / (window * round(1 - config.overlap, 9)))
    return np.round(np.arange(gaps + 1) * (slack / max(gaps, 1))).astype(np.int64)


def window_weights(window: Sequence[int], config: NetworkConfig) -> Floats:
    """Gaussian with sigma an eighth of the window, centred and floored as in nnU-Net or MONAI."""
    if config.blend == "constant":
        return np.ones(window, np.float32)
    monai = config.tiling == "monai"
    z, y, x = (
        np.exp(-32 * ((np.arange(n) - ((n - 1) / 2 if monai else n // 2)) / n) ** 2, dtype="f4")
        for n in window
    )
    return np.maximum(z[:, None, None] * y[:, None] * x, np.float32(1e-3 if monai else 6e-9))


@dataclass(frozen=True)
class Stretch:
    """A block's extent along one axis."""

    target: slice  # on the label grid
    source: slice  # on the network's grid
    taps: Taps  # from `source` to `target`
    first: int  # the windows that reach into `source`
    last: int


def cut_axis(back: Span, starts: Indices, window: int) -> list[Stretch]:
    low, high = back.taps.index.min(axis=1), back.taps.index.max(axis=1)
    first = np.searchsorted(starts + window, low, side="right")
    last = np.searchsorted(starts, high, side="right") - 1
    changes = np.flatnonzero((np.diff(first) != 0) | (np.diff(last) != 0)) + 1
    stretches = []
    for rows in np.split(np.arange(len(low)), changes):
        pieces = -(-(high[rows[-1]] + 1 - low[rows[0]]) // _BLOCK_SIDE)
        for part in np.array_split(rows, min(pieces, len(rows))):
            a, b = int(part[0]), int(part[-1]) + 1
            source = slice(int(low[a:b].min()), int(high[a:b].max()) + 1)
            target, taps = slice(back.start + a, back.start + b), back.taps[a:b]
            stretches.append(
                Stretch(target, source, taps.shifted(-source.start), int(first[a]), int(last[a]))
            )
    return stretches


class Schedule:
    """Windows run in raster order, with the axes nested as in `order`."""

    def __init__(
        self,
        stretches: Sequence[Sequence[Stretch]],
        starts: Sequence[Indices],
        window: Sequence[int],
        order: Sequence[int],
    ) -> None:
        self.stretches, self.starts, self.window, self.order = stretches, starts, window, order
        self.shape = tuple(map(len, stretches))
        counts = [len(starts[axis]) for axis in order]
        self._steps = {axis: math.prod(counts[i + 1 :]) for i, axis in enumerate(order)}
        self._times = math.prod(counts)
        z, y, x = np.ix_(*([s.source.stop - s.source.start for s in axis] for axis in stretches))
        self.voxels = z * y * x
        self._born, self._done = (self._time(end) for end in ("first", "last"))

    def _time(self, end: str) -> Indices:
        z, y, x = np.ix_(
            *([getattr(s, end) * self._steps[a] for s in self.stretches[a]] for a in range(3))
        )
        return z + y + x

    def windows(self, blocks: Blocks) -> list[tuple[int, ...]]:
        """Those that the blocks need, in the order in which they run."""
        needed = self._needed(blocks).transpose(self.order)
        return [tuple(map(int, row[np.argsort(self.order)])) for row in np.argwhere(needed)]

    def _needed(self, blocks: Blocks) -> Blocks:
        needed = blocks
        for axis, starts in zip(self.stretches, self.starts, strict=True):
            index = np.arange(len(starts))
            reach = np.array([(s.first <= index) & (index <= s.last) for s in axis])
            needed = np.moveaxis(needed, 0, -1) @ reach
        return needed

    def input_box(self, blocks: Blocks) -> list[slice]:
        """What the blocks' windows cover."""
        used = np.nonzero(self._needed(blocks))
        return [
            slice(int(starts[index.min()]), int(starts[index.max()]) + size)
            for starts, index, size in zip(self.starts, used, self.window, strict=True)
        ]

    def peak_bytes(self, blocks: Blocks, sum_bytes: int, input_bytes: int) -> int:
        """Of the open sums and of one layer of input, with these many bytes a voxel."""
        voxels, size = self.voxels[blocks], self._times + 1
        born = np.bincount(self._born[blocks], voxels, size)
        freed = np.bincount(self._done[blocks] + 1, voxels, size)
        sides = [part.stop - part.start for part in self.input_box(blocks)]
        sides[self.order[0]] = self.window[self.order[0]]
        return int(np.cumsum(born - freed).max()) * sum_bytes + math.prod(sides) * input_bytes

    def passes(
        self, blocks: Blocks, room: int, sum_bytes: int, input_bytes: int
    ) -> tuple[list[Blocks], int]:
        """The columns of blocks that fit `room` with the fewest windows run, and their peak.

        If none fit, those with the lowest peak.
        """
        options = []
        inner = self.order[1:]
        cuts = (range(1, min(len(self.starts[axis]) + 1, _MAX_CUTS) + 1) for axis in inner)
        for counts in itertools.product(*cuts):
            columns = itertools.product(*map(self._bands, inner, counts))
            parts = [part for a, b in columns if (part := blocks & a & b).any()]
            peak = max(self.peak_bytes(part, sum_bytes, input_bytes) for part in parts)
            if peak <= room and len(parts) == 1:
                return parts, peak
            runs = sum(int(self._needed(part).sum()) for part in parts)
            options.append(((max(peak, room), runs, peak), counts))
        (_, _, peak), counts = min(options)
        columns = itertools.product(*map(self._bands, inner, counts))
        return [part for a, b in columns if (part := blocks & a & b).any()], peak

    def _bands(self, axis: int, count: int) -> list[Blocks]:
        """Of about equal width."""
        middles = np.array([s.source.start + s.source.stop for s in self.stretches[axis]]) / 2
        band = (middles * count / (self.starts[axis][-1] + self.window[axis])).astype(int)
        shape = [-1 if a == axis else 1 for a in range(3)]
        return [(band == index).reshape(shape) for index in range(count)]
