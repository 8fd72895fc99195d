"""What the tables say of each label besides its volume."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files import Scan
from ..geometry.affines import Grid
from ..geometry.fields import Field, Mapped
from ..geometry.taps import AxisTaps

MEASURES = ("mean_intensity", "sd_intensity", "cut_off")


def scan_on(grid: Grid, scan: Scan) -> Field:
    """The first channel's nearest voxels on the labels' grid, whose axes are the scan's."""
    to_scan = np.linalg.inv(scan.affine) @ grid.affine
    places = (np.arange(n) * to_scan[a, a] + to_scan[a, 3] for a, n in enumerate(grid.shape))
    pairs = zip(places, scan.shape, strict=True)
    return Mapped(scan.channels[0], [AxisTaps.interpolating(*pair, "nearest") for pair in pairs])


def measure(
    values: Field, labels: NDArray[Any], wanted: Iterable[int]
) -> dict[int, dict[str, Any]]:
    """The `MEASURES` of each label. The intensities of an absent one are None."""
    size = np.iinfo(labels.dtype).max + 1
    count, total, squares = sums = np.zeros((3, size))
    for planes, chunk in values.transposed((2, 1, 0)).chunks():
        inside = labels.T[planes] != 0
        own, found = labels.T[planes][inside].astype(np.intp), chunk[inside].astype(np.float64)
        sums += [np.bincount(own, weights, size) for weights in (None, found, found * found)]
    mean = total / np.maximum(count, 1)
    deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
    at_edge = np.zeros(size, np.bool_)
    for axis in range(3):
        at_edge[np.moveaxis(labels, axis, 0)[[0, -1]]] = True

    def row(label: int) -> list[float | bool | None]:
        figures = (float(f"{x[label]:.7g}") if count[label] else None for x in (mean, deviation))
        return [*figures, bool(at_edge[label])]

    return {label: dict(zip(MEASURES, row(label), strict=True)) for label in wanted}
