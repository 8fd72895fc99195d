"""Measures each structure of a label map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ..files import Scan
from ..geometry.affines import Matrix
from ..geometry.fields import Mapped
from ..geometry.taps import AxisTaps
from .record import Structure


def with_intensities(
    structures: Sequence[Structure], labels: NDArray[Any], affine: Matrix, scan: Scan
) -> list[Structure]:
    """Add each structure's intensity in the scan's first channel, and whether an edge cuts it.

    The labels' axes must be the scan's, but their voxels may have another size.
    """
    to_scan = np.linalg.inv(scan.affine) @ affine
    places = (np.arange(n) * to_scan[a, a] + to_scan[a, 3] for a, n in enumerate(labels.shape))
    pairs = zip(places, scan.shape, strict=True)
    values = Mapped(scan.channels[0], [AxisTaps.interpolating(*pair, "nearest") for pair in pairs])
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

    def measured(structure: Structure) -> Structure:
        n = structure.label
        average, spread = (float(f"{x[n]:.7g}") if count[n] else None for x in (mean, deviation))
        return replace(
            structure, mean_intensity=average, sd_intensity=spread, cut_off=bool(at_edge[n])
        )

    return list(map(measured, structures))
