"""Cuts a scan and its labels into axial, coronal and sagittal slices.

The planes are the patient's, however the scan was stored. Their levels divide the labels' extent
evenly, and a brain is turned level first, so one level shows the same anatomy in every head.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files import Scan
from ..geometry.affines import Grid, Matrix, corners, moved, placed
from ..geometry.fields import Field, Ramp
from .faces import hidden_part, labelled_points
from .record import Record

LEVELS = 19
_PIXELS = (128, 256)  # along the longest side: at least and at most
_MARGIN_MM = 25
_LEAST_BRAIN_ML = 700  # less is some structures, or a part of a brain
_BRAIN_PITCH = np.radians(10.5)  # of the brain's longest axis in the MNI templates, front up
_MOST_PITCH = np.radians(45)
_SOFT_TISSUE_HU, _BRAIN_HU = (-160.0, 240.0), (-10.0, 100.0)
# In RAS: the axis looked along, and those that run against the picture's right and its down.
# Then the letters at the left, right, top and bottom, as radiologists view them.
_PLANES = {
    "axial": (2, 0, 1, "RLAP"),
    "coronal": (1, 0, 2, "RLSI"),
    "sagittal": (0, 1, 2, "APSI"),
}


@dataclass(frozen=True)
class SliceStack:
    """The slices of one plane. SciPy's `affine_transform` would sample them much more slowly."""

    name: str
    sides: str
    grid: Grid  # its axes are the levels, the rows and the columns
    greys: tuple[NDArray[np.uint8], Matrix]  # the scan in C order with a black rim, and its affine
    marks: tuple[NDArray[Any], Matrix]  # the labels, and their affine

    def labels(self, level: int, step: int = 1) -> NDArray[np.uint16]:
        """Return the nearest label to each `step`th pixel of a slice."""
        labels, affine = self.marks
        index = np.rint(self._places(affine, level, step)).astype(np.intp)
        inside = np.clip(index, 0, np.subtract(labels.shape, 1)[:, None, None])
        return (labels[tuple(inside)] * (inside == index).all(axis=0)).astype("<u2")

    def grey(self, level: int) -> NDArray[np.uint8]:
        """Return a slice of the scan, interpolated linearly."""
        padded, affine = self.greys
        flat, strides = padded.ravel(), np.array(padded.strides, np.int32)
        last = np.array(padded.shape, np.float32)[:, None, None] - 1.01
        places = np.clip(self._places(affine, level), 0, last)
        whole = np.floor(places)
        first = (whole.astype(np.int32) * strides[:, None, None]).sum(axis=0)
        offsets = corners((2, 2, 2)) @ strides
        values = np.stack([flat[offset:].take(first) for offset in offsets]).astype(np.float32)
        for share in places - whole:
            low, high = np.split(values, 2)
            values = low + (high - low) * share
        return values[0].astype(np.uint8)

    def _places(self, affine: Matrix, level: int, step: int = 1) -> NDArray[np.float32]:
        """Return the three indices of each pixel in an array that lies at `affine`."""
        steps = (np.linalg.inv(affine) @ self.grid.affine)[:3].T.astype(np.float32)[..., None, None]
        rows, columns = (np.arange(0, n, step, dtype="f4") for n in self.grid.shape[1:])
        return rows[:, None] * steps[1] + columns * steps[2] + steps[3] + level * steps[0]


def cut_planes(
    scan: Scan, labels: NDArray[Any], affine: Matrix, record: Record, levels: int
) -> list[SliceStack]:
    head = record.model.region == "head"
    points = labelled_points(labels, affine, sum(item.voxels for item in record.volumes))
    points = points if len(points) else moved(affine, corners(labels.shape))
    is_brain = head and sum(record.millilitres.values()) > _LEAST_BRAIN_ML
    turn = _levelling(points) if is_brain else np.eye(4)
    source = Grid(scan.shape, turn @ scan.affine)
    low, high = np.percentile(moved(turn, points), (0.1, 99.9), axis=0)  # but for stray voxels
    reach = moved(source.affine, corners(scan.shape))
    start = np.maximum(low - _MARGIN_MM, reach.min(0))
    size = np.minimum(high + _MARGIN_MM, reach.max(0)) - start
    pixel = float(np.clip(min(scan.spacing), size.max() / _PIXELS[1], size.max() / _PIXELS[0])) or 1
    shape = tuple(int(n) + 1 for n in np.maximum(size, 0) / pixel)
    view = Grid(shape, placed(np.eye(3) * pixel, start))
    window = (_BRAIN_HU if head else _SOFT_TISSUE_HU) if record.input.hounsfield else None
    grey, grey_affine = _greys(scan.channels[0], source, view, window)
    unturned = Grid(grey.shape, np.linalg.inv(turn) @ grey_affine)
    if hidden := hidden_part(unturned, labels, affine, record):
        for part, beyond in hidden.chunks():
            grey[part] *= beyond <= 0
    greys, stacks = (grey, grey_affine), []
    for name, (through, across, up, sides) in _PLANES.items():
        step, origin = (high - low)[through] / levels, start + size
        origin[through] = low[through] + step / 2
        axes = np.eye(3)[:, [through, up, across]] * (step, -pixel, -pixel)
        grid = Grid((levels, shape[up], shape[across]), placed(axes, origin))
        stacks.append(SliceStack(name, sides, grid, greys, (labels, turn @ affine)))
    return stacks


def _levelling(brain: Matrix) -> Matrix:
    """Heads lie in scanners with the chin up or down by tens of degrees. This undoes that nod."""
    spread = np.cov(brain[:, 1:].T)
    pitch = np.arctan2(2 * spread[0, 1], spread[0, 0] - spread[1, 1]) / 2 - _BRAIN_PITCH
    cos, sin = (np.cos(pitch), np.sin(pitch)) if abs(pitch) < _MOST_PITCH else (1, 0)
    return placed(np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]]), 0)


def _greys(
    field: Field, grid: Grid, view: Grid, window: tuple[float, float] | None
) -> tuple[NDArray[np.uint8], Matrix]:
    """Return the part of the scan in view as bytes, about as fine as the pixels, and its affine."""
    strides = np.maximum(np.ceil(view.spacing[0] / grid.spacing - 0.2), 1).astype(int)
    x, y, z = (
        np.arange(p.start, p.stop, s) for p, s in zip(grid.box_around(view), strides, strict=True)
    )
    dark, bright = (
        window or np.percentile(field.pick([x[::3], y[::3], z[::3]]), (0.5, 99.5)).tolist()
    )
    scale = 255 / (bright - dark or 1)
    grey = np.empty((len(x), len(y), len(z)), np.uint8)
    for first in range(0, len(z), 16):
        part = slice(first, first + 16)
        grey[..., part] = field.pick([x, y, z[part]], Ramp(scale, -dark * scale, 0, 255))
    corner = np.subtract((x[0], y[0], z[0]), strides)
    return np.pad(grey, 1), grid.affine @ placed(np.diag(strides), corner)
