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

    With `diagonal`, voxels that share only an edge or a corner are connected too.
    """

    labels: tuple[int, ...] = ()
    diagonal: bool = False

    @property
    def bytes_per_voxel(self) -> int:
        return 4 if self.labels else 1

    def apply(self, labels: NDArray[Any]) -> None:
        if not self.labels:
            volume.keep_largest_part(labels, diagonal=self.diagonal)
            return
        chosen = np.zeros(labels.shape, np.bool_)
        for label in self.labels:
            chosen |= labels == label
        kept = chosen.copy()
        volume.keep_largest_part(kept, diagonal=self.diagonal)
        labels[chosen ^ kept] = 0


@dataclass(frozen=True)
class FillHoles:
    """Give `label` to background that is enclosed."""

    label: int = 1
    bytes_per_voxel = 1

    def apply(self, labels: NDArray[Any]) -> None:
        volume.fill_holes(labels, self.label)
