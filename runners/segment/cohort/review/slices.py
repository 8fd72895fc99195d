"""Slices of a scan and its labels in three planes, stored as a script that slices.js loads.

The planes are the patient's, however the scan was stored. Their levels divide the labels' extent
evenly, and a brain is turned level first, so one level shows the same anatomy in every head.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...files import Scan
from ...geometry.affines import Grid, Matrix, corners, moved, placed
from ...geometry.fields import Ramp
from ...geometry.oblique import PlacedField
from ...results import records
from .planes import linear_planes, nearest_planes

FOLDER = "review"
_VERSION = 1
_PIXELS = (128, 256)  # along the longest side: at least and at most
_MARGIN_MM = 25
_POINTS = 50_000  # labelled voxels that are enough to find their extent
_LEAST_BRAIN_ML = 700  # less is some structures, or a part of a brain
_BRAIN_PITCH = np.radians(10.5)  # of the brain's longest axis in the MNI templates, front up
_MOST_PITCH = np.radians(45)
_SOFT_TISSUE_HU, _BRAIN_HU = (-160.0, 240.0), (-10.0, 100.0)
_JPEG_QUALITY = 85
# In RAS: the axis looked along, and those that run against the picture's right and its down.
# Then the letters at the left, right, top and bottom, as radiologists view them.
_PLANES = {
    "axial": (2, 0, 1, "RLAP"),
    "coronal": (1, 0, 2, "RLSI"),
    "sagittal": (0, 1, 2, "APSI"),
}


def result_id(labels: str) -> str:
    """From a result's path below the cohort's folder."""
    return hashlib.sha256(os.fsencode(labels)).hexdigest()[:16]


def slices_path(folder: Path, labels: str) -> Path:
    return folder / FOLDER / f"{result_id(labels)}.js"


def stamp(record: dict[str, Any]) -> str:
    """Changes with the scan, and whenever its labels do in any but a freak way."""
    content = [record["input"].get("sha256"), [item["voxels"] for item in record["volumes"]]]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def _first_line(record: dict[str, Any]) -> bytes:
    return f"// voxwarp slices {_VERSION} {stamp(record)}\n".encode()


def are_current(path: Path, record: dict[str, Any]) -> bool:
    try:
        with path.open("rb") as file:
            return file.readline(99) == _first_line(record)
    except OSError:
        return False


def write_slices(path: Path, slices: dict[str, Any], record: dict[str, Any]) -> None:
    call = f"voxwarpSlices({json.dumps(slices)});\n"
    records.write_bytes(path, _first_line(record) + call.encode())


def cut_slices(
    scan: Scan,
    labels: NDArray[Any],
    affine: Matrix,
    record: dict[str, Any],
    *,
    head: bool,
    levels: int = 19,
) -> dict[str, Any]:
    """What slices.js unpacks. `head` says that the model is one for heads."""
    points = _labelled_points(labels, affine, sum(item["voxels"] for item in record["volumes"]))
    is_brain = head and sum(item["ml"] for item in record["volumes"]) > _LEAST_BRAIN_ML
    turn = _levelling(points) if is_brain else np.eye(4)
    source, affine = PlacedField(scan.channels[0], turn @ scan.affine), turn @ affine
    low, high = np.percentile(moved(turn, points), (0.1, 99.9), axis=0)  # but for stray voxels
    reach = moved(source.affine, corners(scan.shape))
    start = np.maximum(low - _MARGIN_MM, reach.min(0))
    size = np.minimum(high + _MARGIN_MM, reach.max(0)) - start
    pixel = float(np.clip(min(scan.spacing), size.max() / _PIXELS[1], size.max() / _PIXELS[0])) or 1
    view = Grid(
        tuple(int(n) + 1 for n in np.maximum(size, 0) / pixel), placed(np.eye(3) * pixel, start)
    )
    window = (_BRAIN_HU if head else _SOFT_TISSUE_HU) if record["input"]["hounsfield"] else None
    grey, grey_affine = _grey(source, view, window)
    planes = []
    for name, (through, across, up, sides) in _PLANES.items():
        step, origin = (high - low)[through] / levels, start + size
        origin[through] = low[through] + step / 2
        axes = np.eye(3)[:, [through, up, across]] * (step, -pixel, -pixel)
        grid = Grid((levels, view.shape[up], view.shape[across]), placed(axes, origin))
        marks = nearest_planes(labels, affine, grid)
        planes.append(
            {
                "name": name,
                "sides": sides,
                "height": grid.shape[1],
                "width": grid.shape[2],
                "greys": list(map(_jpeg, linear_planes(grey, grey_affine, grid))),
                "labels": base64.b64encode(zlib.compress(marks.tobytes(), 4)).decode(),
            }
        )
    return {"version": _VERSION, "planes": planes}


def _labelled_points(labels: NDArray[Any], affine: Matrix, count: int) -> Matrix:
    """An even sample of them in RAS, or the grid's corners if there are none."""
    stride = max(int((count / _POINTS) ** (1 / 3)), 1)
    points = np.argwhere(labels[::stride, ::stride, ::stride]) * stride
    return moved(affine, points if len(points) else corners(labels.shape))


def _levelling(brain: Matrix) -> Matrix:
    """Heads lie in scanners with the chin up or down by tens of degrees. This undoes that nod."""
    spread = np.cov(brain[:, 1:].T)
    pitch = np.arctan2(2 * spread[0, 1], spread[0, 0] - spread[1, 1]) / 2 - _BRAIN_PITCH
    cos, sin = (np.cos(pitch), np.sin(pitch)) if abs(pitch) < _MOST_PITCH else (1, 0)
    return placed(np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]]), 0)


def _grey(
    source: PlacedField, view: Grid, window: tuple[float, float] | None
) -> tuple[NDArray[np.uint8], Matrix]:
    """The part of the scan in view, as bytes about as fine as the pixels, with a black rim."""
    field, grid = source.field, source.grid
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
    return np.pad(grey, 1), source.affine @ placed(np.diag(strides), corner)


def _jpeg(picture: NDArray[np.uint8]) -> str:
    import cv2

    _, data = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return base64.b64encode(data.tobytes()).decode()
