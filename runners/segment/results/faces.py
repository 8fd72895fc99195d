"""Decides what the pictures of a head leave out, so that they show nobody's face."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..geometry.affines import Grid, Matrix, blocks, moved, placed
from ..geometry.fields import Field, Mapped, Stored
from ..geometry.taps import AxisTaps
from .record import Record

_CELL_MM = 3
_BRAIN_MARGIN_MM = 10  # reaches into the skull, and stays under the skin of the brow
_STRUCTURE_MARGIN_MM = 20  # around labels that don't outline the brain
_LEAST_BRAIN_ML = 100
_FACE_REACH_MM = 130  # from the brain, to beyond the chin
_POINTS = 50_000  # labelled voxels that are enough to find their extent


def labelled_points(
    labels: NDArray[Any], affine: Matrix, count: int, label: int | None = None
) -> Matrix:
    """Return an even sample, in RAS, of the `count` voxels of one label or of all."""
    stride = max(int((count / _POINTS) ** (1 / 3)), 1)
    sample = labels[::stride, ::stride, ::stride]
    return moved(affine, np.argwhere(sample if label is None else sample == label) * stride)


def hidden_part(grid: Grid, labels: NDArray[Any], affine: Matrix, record: Record) -> Field | None:
    """Return a field on `grid` that is positive where a picture must be blank, if any part must.

    With a model for heads, that is all but the labels and their surroundings. A model for the
    body that finds a brain loses only what lies in front of and below it.
    """
    region, voxels = record.model.region, sum(item.voxels for item in record.volumes)
    brain = next((s for s in record.volumes if s.name == "brain" and s.ml > _LEAST_BRAIN_ML), None)
    if region == "head" or (region != "body" and record.input.size == "head"):
        outlines_brain = region == "head" and sum(record.millilitres.values()) > _LEAST_BRAIN_ML
        margin = _BRAIN_MARGIN_MM if outlines_brain else _STRUCTURE_MARGIN_MM
        points, only_face = labelled_points(labels, affine, voxels), False
    elif brain:
        points = labelled_points(labels, affine, brain.voxels, brain.label)
        margin, only_face = _BRAIN_MARGIN_MM, True
    else:
        return None
    factors = np.maximum(np.round(_CELL_MM / grid.spacing), 1)
    shape = tuple(int(n) for n in np.ceil(grid.shape / factors))
    cells = Grid(shape, grid.affine @ blocks(factors))
    box = tuple(slice(0, n) for n in shape)
    if only_face:  # The rest of a body would only take time and memory.
        reach = margin + _FACE_REACH_MM + 2 * cells.spacing.max()
        around = placed(np.diag(np.ptp(points, axis=0) + 2 * reach), points.min(0) - reach)
        box = cells.box_around(Grid((2, 2, 2), around))
    cells = cells[box]
    beyond = _distance_mm(cells, points, margin) - margin
    if only_face:
        steps = zip(np.indices(cells.shape, sparse=True), cells.affine[1], strict=False)
        front = sum(index * step for index, step in steps) + cells.affine[1, 3]
        beyond[(front < points[:, 1].mean()) | (beyond > _FACE_REACH_MM)] = -margin
    taps = [
        AxisTaps.interpolating((np.arange(n) + 0.5) / factor - 0.5 - part.start, size, "linear")
        for n, size, factor, part in zip(grid.shape, cells.shape, factors, box, strict=True)
    ]
    return Mapped(Stored(beyond.astype(np.float32)), taps)


def _distance_mm(cells: Grid, points: Matrix, margin: float) -> NDArray[np.float64]:
    """Return each cell's distance from the nearest point. What they enclose counts as near."""
    from scipy import ndimage

    index = np.rint(moved(np.linalg.inv(cells.affine), points)).astype(np.intp)
    far = np.ones(cells.shape, np.bool_)
    far[tuple(index[((index >= 0) & (index < cells.shape)).all(axis=1)].T)] = False
    if far.all():
        return np.full(cells.shape, 2.0 * margin)
    distance = ndimage.distance_transform_edt(far, sampling=cells.spacing)
    distance[ndimage.binary_fill_holes(distance <= margin) & (distance > margin)] = 0
    return distance
