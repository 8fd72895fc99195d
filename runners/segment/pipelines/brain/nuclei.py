"""Takes a second look at the nuclei and hippocampi, whose volumes must repeat from scan to scan.

A U-Net's answer depends on where its strides happen to fall, by up to a few per cent of a small
structure's volume. The whole brain's two views are a voxel apart. The two here are shifted by two
more, so that the four errors mostly cancel.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...geometry.affines import Matrix, placed
from ...geometry.fields import Floats
from ...inference.context import RunContext
from .cells import Classifier
from .labels import mean_of_views

_CENTRE_MM = (0, 11, -6)  # in the atlas
_CELLS = np.array((48, 48, 40))  # the part of the box that the network sees
_RIM = 4  # cells at its faces, whose answers lack context and are not used
BYTES = 24 << 20
"""The most that a `SecondLook` holds."""


@dataclass(frozen=True)
class SecondLook:
    columns: NDArray[np.int32]  # where each cell of the box is in `logits`, or -1
    logits: NDArray[np.float16]  # (classes, 8, cells)

    def mix_into(self, logits: Floats, cells: NDArray[np.intp]) -> None:
        """Average with the first look's logits of the cells with these flat indices, in place."""
        (shared,) = np.nonzero(self.columns[cells] >= 0)
        own = self.logits.take(self.columns[cells[shared]], 2)
        logits[..., shared] = (logits.take(shared, 2) + own) / 2


def look_again(
    labeller: Classifier, values: Floats, cell_to_atlas: Matrix, context: RunContext
) -> SecondLook:
    """Classify the middle of a box, given its `values` as the labeller takes them."""
    shape = np.array(values.shape) // 2
    centre = np.linalg.solve(cell_to_atlas, (*_CENTRE_MM, 1))[:3]
    corner = (centre - _CELLS / 2 + 0.5).clip(0, shape - _CELLS - 1).astype(int) | 1
    part = values[tuple(map(slice, 2 * corner, 2 * (corner + _CELLS)))]
    used = np.pad(np.ones(_CELLS - 2 * _RIM, bool), _RIM)
    chosen = np.pad(np.ones(_CELLS - 2 * _RIM + 1, bool), (_RIM - 1, _RIM))  # and those before
    to_atlas = cell_to_atlas @ placed(np.eye(3), corner)
    views = replace(labeller, stage="segmenting the nuclei").logits(part, to_atlas, chosen, context)
    logits = [mean_of_views(first, second).astype(np.float16) for _, first, second in views]
    columns = np.where(used, np.cumsum(chosen, dtype=np.int32).reshape(_CELLS) - 1, -1)
    padding = np.column_stack([corner, shape - corner - _CELLS])
    columns = np.pad(columns, padding, constant_values=-1).ravel()
    return SecondLook(columns, np.concatenate(logits, 2))
