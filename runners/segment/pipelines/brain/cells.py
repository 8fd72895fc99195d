"""Runs the networks that classify voxels. They work on cells of 2x2x2 voxels, as eight channels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.placement import to_host
from ...geometry.affines import Matrix, corners, placed
from ...geometry.fields import Floats
from ...inference.context import RunContext

ATLAS_UNIT_MM = 50.0  # the networks read and write positions in this unit
_INPUTS = 12
_CHUNK = 2048  # cells whose logits fit the cache
_RING_BYTES = 10 << 20  # the most that the second view's logits take at a time
# Each voxel of a cell lies in a shifted cell so many steps back, at this place in its mirror image.
_STEPS_BACK = 1 - corners((2, 2, 2))
_PLACES = (3, 2, 1, 0, 7, 6, 5, 4)


def to_cells(volume: NDArray[Any]) -> NDArray[Any]:
    """Turn (X, Y, Z) into (8, X/2, Y/2, Z/2)."""
    x, y, z = (n // 2 for n in volume.shape)
    return volume.reshape(x, 2, y, 2, z, 2).transpose(1, 3, 5, 0, 2, 4).reshape(8, x, y, z)


def from_cells(cells: NDArray[Any]) -> NDArray[Any]:
    _, x, y, z = cells.shape
    return cells.reshape(2, 2, 2, x, y, z).transpose(3, 0, 4, 1, 5, 2).reshape(2 * x, 2 * y, 2 * z)


def network_input(values: NDArray[Any], cell_to_atlas: Matrix) -> Floats:
    """Give each cell its eight values, its atlas position, and its distance from the midline."""
    cells = np.empty((_INPUTS, *(n // 2 for n in values.shape)), np.float32)
    cells[:8] = to_cells(values)
    i, j, k = np.indices(cells.shape[1:], sparse=True)
    for channel, (a, b, c, d) in zip(cells[8:11], cell_to_atlas[:3] / ATLAS_UNIT_MM, strict=True):
        channel[...] = a * i + b * j + (c * k + d)
    cells[11] = np.abs(cells[8])
    return cells


@dataclass(frozen=True)
class Classifier:
    """A U-Net that gives all cells features, and a head that gives the chosen ones their logits."""

    unet: Path
    head: Path
    stage: str  # what the progress display calls its work

    def bytes_for(self, chosen: NDArray[np.bool_], context: RunContext) -> int:
        """Return the most memory that `logits` takes, with its input."""
        shape = (1, _INPUTS, *chosen.shape)
        features = context.sessions.output_channels(self.unet, shape)
        arrays = 2 * 4 * (_INPUTS + 1) * chosen.size + 2 * 4 * (features + _INPUTS) * chosen.sum()
        return context.sessions.bytes_for([self.unet], shape, features) + int(arrays) + _RING_BYTES

    def logits(
        self,
        values: Floats,
        cell_to_atlas: Matrix,
        chosen: NDArray[np.bool_],
        context: RunContext,
    ) -> Iterator[tuple[NDArray[np.intp], Floats, Floats]]:
        """Classify two views of a volume, a few of the chosen cells at a time.

        This yields their flat indices, and both views' logits for them as (classes, 8, cells).
        The second view is mirrored, and its cells are shifted by a voxel along each axis, so its
        errors differ. It is right only where the cells just before a chosen one are chosen too.
        """
        wanted = np.flatnonzero(chosen)
        chunks = np.pad(wanted, (0, -len(wanted) % _CHUNK), "edge").reshape(-1, _CHUNK)  # one shape
        opposite = np.arange(chosen.size).reshape(chosen.shape)[::-1].ravel()
        context.monitor.step(self.stage, 1, 4)
        plain = self._features(network_input(values, cell_to_atlas), chunks, context)
        context.monitor.step(self.stage, 2, 4)
        other = self._features(_second_view(values, cell_to_atlas), opposite[chunks], context)

        context.monitor.step(self.stage, 3, 4)
        strides = np.array([chosen[0].size, chosen.shape[2], 1])
        ranks = (np.cumsum(chosen) - 1).clip(0)
        # The second view's logits are kept in a ring, as far back as a cell may look.
        length, ring = (strides.sum() // _CHUNK + 2) * _CHUNK, None
        for number, chunk in enumerate(chunks):
            first = self._classify(plain[number], context).copy()
            if ring is None:
                ring = np.empty((8, len(first), length), np.float32)
            start = number * _CHUNK % length
            mirrored = self._classify(other[number], context)
            ring[..., start : start + _CHUNK] = mirrored.swapaxes(0, 1)
            columns = ranks.take(chunk - (_STEPS_BACK @ strides)[:, None], mode="clip") % length
            second = [ring[place].take(at, 1) for place, at in zip(_PLACES, columns, strict=True)]
            yield chunk, first, np.stack(second, 1)

    def _features(
        self, cells: Floats, chunks: NDArray[np.intp], context: RunContext
    ) -> list[Floats]:
        """Run the U-Net, and return what the head needs of each chunk of cells."""
        features = to_host(context.sessions.run(self.unet, cells[None]))[0]
        both = [a.reshape(len(a), -1) for a in (features, cells)]
        return [np.concatenate([a.take(chunk, 1) for a in both]) for chunk in chunks]

    def _classify(self, features: Floats, context: RunContext) -> Floats:
        return to_host(context.sessions.run(self.head, features)).reshape(-1, 8, _CHUNK)


def _second_view(values: Floats, cell_to_atlas: Matrix) -> Floats:
    """Return the input for the mirror image of a volume that has lost its first three planes."""
    mirror, last = np.diag([-1.0, 1, 1]), len(values) // 2 - 1
    to_atlas = placed(mirror, 0) @ cell_to_atlas @ placed(mirror, np.array([last, 0, 0]) + 0.5)
    return network_input(np.pad(values[1:, 1:, 1:], (0, 1), "edge")[::-1], to_atlas)
