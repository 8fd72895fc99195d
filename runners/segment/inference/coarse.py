"""Window sums for a scan whose voxels are much larger than the network's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....ops.arrays import volume
from ..geometry.affines import Box
from ..geometry.fields import Floats
from ..geometry.taps import AxisTaps


class CoarseMean:
    """A block's weighted mean of windows, stored on the scan's coarser grid to save memory.

    Resampling is linear, so each window's part of the mean is resampled as it comes. That needs
    `totals` in advance: the sum of all the weights that each voxel of the block will get.
    """

    def __init__(self, channels: int, totals: Floats, taps: Sequence[AxisTaps]) -> None:
        self._totals, self._taps = totals, taps
        self._sums = np.zeros((channels, *map(len, taps)), np.float32)

    def add(
        self, box: Box, values: Floats, weights: Floats, order: Sequence[int] | None = None
    ) -> None:
        """Add `values[order]` to the voxels `box`, which are counted before resampling."""
        share, part = weights / self._totals[box], np.zeros_like(self._totals)
        resampled = np.empty_like(self._sums[0])
        for sums, channel in zip(
            self._sums, range(len(values)) if order is None else order, strict=True
        ):
            np.multiply(values[channel], share, out=part[box])
            sums += volume.resample(part, self._taps, resampled)

    def finish(self, projection: Floats | None = None) -> Floats:
        """`projection` is a 1x1 convolution, its bias in the last column."""
        if projection is None:
            return self._sums
        return np.tensordot(projection[:, :-1], self._sums, 1) + projection[:, -1, None, None, None]
