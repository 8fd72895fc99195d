"""Steps that clean what a network found: first a whole volume's scores, then the labels.

All work in place. Scores are (classes, depth, height, width), and `classes` are their labels.
Labels are contiguous, in any order of axes; `bytes_per_voxel` is the most that a step adds to them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from ....configs.schema import Must
from ....ops.arrays import volume
from ..geometry.fields import Floats
from ..geometry.taps import AxisTaps


@dataclass(frozen=True)
class Blur:
    """Smooth each channel with a Gaussian of `sigma` voxels, with zeros beyond the edges."""

    sigma: Annotated[float, Must("be above 0 and at most 10", lambda sigma: 0 < sigma <= 10)]

    def apply(self, scores: Floats, classes: Sequence[int]) -> None:
        radius = math.ceil(2.5 * self.sigma) // 2
        taps = [AxisTaps.blurring(n, self.sigma, radius, reflect=False) for n in scores.shape[1:]]
        source = np.empty(scores.shape[1:], np.float32)
        for channel in scores:
            source[:] = channel
            volume.resample(source, taps, channel)


@dataclass(frozen=True)
class KeepTopology:
    """Keep the largest part of the foreground, then of each structure, where it is over `above`.

    The labels of one of `groups` count as one structure. Acts on probabilities, and leaves them
    summing to one. This is SynthSeg's clean-up.
    """

    above: float = 0.25
    groups: tuple[tuple[int, ...], ...] = ()
    exempt: tuple[int, ...] = ()

    def apply(self, scores: Floats, classes: Sequence[int]) -> None:
        foreground = scores[1:].sum(axis=0) > self.above
        volume.keep_largest_part(foreground)
        scores[1:] *= foreground
        grouped = {label for group in (*self.groups, self.exempt) for label in group}
        for group in (*self.groups, *((label,) for label in classes[1:] if label not in grouped)):
            channels = [scores[i] for i, label in enumerate(classes) if label in group]
            mask = np.zeros(scores.shape[1:], np.bool_)
            for channel in channels:
                mask |= channel > self.above
            volume.keep_largest_part(mask)
            for channel in channels:
                channel *= mask
        scores /= np.maximum(scores.sum(axis=0), np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class LargestPart:
    """Keep the largest connected part of `labels` taken together; by default, of all labels.

    With `diagonal`, voxels that share only an edge or a corner are connected too. With `ties`,
    parts that are as large stay as well, as in nnU-Net. The others get the label `background`.
    """

    labels: tuple[int, ...] = ()
    diagonal: bool = False
    ties: bool = False
    background: int = 0

    @property
    def bytes_per_voxel(self) -> int:
        return 4 if self.labels or self.ties or self.background else 1

    def apply(self, labels: NDArray[Any]) -> None:
        if not (self.labels or self.ties or self.background):
            volume.keep_largest_part(labels, diagonal=self.diagonal)
            return
        # Of equal parts the first in memory wins, so without `ties` the order is always C's.
        order: Any = "K" if self.ties else "C"
        rest = np.zeros_like(labels, np.bool_, order) if self.labels else labels != 0
        for label in self.labels:
            rest |= labels == label
        most = 0
        while not most or self.ties:
            largest = rest.copy("K")
            volume.keep_largest_part(largest, diagonal=self.diagonal)
            if (size := np.count_nonzero(largest)) < max(most, 1):
                break
            rest ^= largest
            most = int(size)
        labels[rest] = self.background


@dataclass(frozen=True)
class FillHoles:
    """Give `label` to background that is enclosed."""

    label: int = 1
    bytes_per_voxel = 1

    def apply(self, labels: NDArray[Any]) -> None:
        volume.fill_holes(labels, self.label)
