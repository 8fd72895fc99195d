"""Runs the networks that classify voxels. They work on cells of 2x2x2 voxels, as eight channels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.placement import to_host
from ...geometry.affines import Matrix
from ...geometry.fields import Floats
from ...inference.context import RunContext

ATLAS_UNIT_MM = 50.0  # the networks read and write positions in this unit
_INPUTS = 12
_CHUNK = 2048  # cells whose logits fit the cache
_MIRRORED_VOXELS = [4, 5, 6, 7, 0, 1, 2, 3]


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

    def bytes_for(self, chosen: NDArray[np.bool_], context: RunContext) -> int:
        """Return the most memory that `logits` takes, with its input."""
        shape = (1, _INPUTS, *chosen.shape)
        features = context.sessions.output_channels(self.unet, shape)
        arrays = 2 * 4 * (_INPUTS + 1) * chosen.size + 2 * 4 * (features + _INPUTS) * chosen.sum()
        return context.sessions.bytes_for([self.unet], shape, features) + int(arrays)

    def logits(
        self, cells: Floats, chosen: NDArray[np.bool_], context: RunContext
    ) -> Iterator[tuple[NDArray[np.intp], Floats, Floats]]:
        """Classify the box as it is and mirrored, a few of the chosen cells at a time.

        This yields their flat indices, and both views' logits for them as (classes, 8, cells).
        """
        run, wanted = context.sessions.run, np.flatnonzero(chosen)
        chunks = np.pad(wanted, (0, -len(wanted) % _CHUNK), "edge").reshape(-1, _CHUNK)  # one shape
        mirror = np.ascontiguousarray(cells[[*_MIRRORED_VOXELS, 8, 9, 10, 11], ::-1])
        mirror[8] *= -1
        opposite = np.arange(chosen.size).reshape(chosen.shape)[::-1].ravel()
        views = []
        for step, (x, places) in enumerate(((cells, chunks), (mirror, opposite[chunks])), 1):
            context.monitor.step("segmenting", step, 4)
            both = [a.reshape(len(a), -1) for a in (to_host(run(self.unet, x[None]))[0], x)]
            views.append([np.concatenate([a.take(i, 1) for a in both]) for i in places])
            del both

        context.monitor.step("segmenting", 3, 4)
        for chunk, plain, mirrored in zip(chunks, *views, strict=True):
            first = to_host(run(self.head, plain)).reshape(-1, 8, _CHUNK).copy()
            second = to_host(run(self.head, mirrored)).reshape(-1, 8, _CHUNK)
            yield chunk, first, second.take(_MIRRORED_VOXELS, 1)
