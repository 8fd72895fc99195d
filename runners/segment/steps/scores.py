"""Steps on a whole volume's scores, between the network and the decision."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....ops.arrays import volume
from ..geometry.fields import Floats
from ..geometry.taps import AxisTaps


@dataclass(frozen=True)
class Blur:
    """Smooth each channel with a Gaussian of `sigma` voxels, with zeros beyond the edges."""

    sigma: float

    def __post_init__(self) -> None:
        if not 0 < self.sigma <= 10:
            raise ValueError(f"sigma must be above 0 and at most 10, not {self.sigma}")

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
