"""Steps on the finished labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....ops.arrays import volume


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
