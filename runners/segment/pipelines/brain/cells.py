"""Both networks work on cells of 2x2x2 voxels, whose eight values are channels."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray


def to_cells(volume: NDArray[Any]) -> NDArray[Any]:
    """(X, Y, Z) to (8, X/2, Y/2, Z/2)."""
    x, y, z = (n // 2 for n in volume.shape)
    return volume.reshape(x, 2, y, 2, z, 2).transpose(1, 3, 5, 0, 2, 4).reshape(8, x, y, z)


def from_cells(cells: NDArray[Any]) -> NDArray[Any]:
    _, x, y, z = cells.shape
    return cells.reshape(2, 2, 2, x, y, z).transpose(3, 0, 4, 1, 5, 2).reshape(2 * x, 2 * y, 2 * z)
