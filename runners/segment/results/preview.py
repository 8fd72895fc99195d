"""Three planes through the labels, drawn over the scan."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files import Scan
from ..geometry.affines import Grid
from ..geometry.fields import Mapped, Stored
from ..geometry.image import WorkingImage
from ..geometry.orientation import reorientation
from ..geometry.taps import AxisTaps
from ..steps.geometry import AxisChange
from .colours import Colour, overlay_colours
from .measures import scan_on

_SIDE = 400
_OPACITY = 0.3
_SOFT_TISSUE_HU = (-160.0, 240.0)
# In RAS: the axis looked along, those running right and up, and the letters at left and top.
_PLANES = ((2, 0, 1, "RA"), (1, 0, 2, "RS"), (0, 1, 2, "AS"))


def preview_png(
    scan: Scan, labels: NDArray[Any], grid: Grid, colours: Mapping[int, Colour], *, is_ct: bool
) -> bytes:
    """Axial, coronal and sagittal, as radiologists view them, to one scale."""
    import cv2

    turn = reorientation(scan.affine, "RAS")
    fields = [scan_on(grid, scan), Stored(labels)]
    image = WorkingImage.of(fields, grid.affine, grid.spacing.tolist()).reoriented(*turn)
    coarse = image.read(tuple(slice(None, None, max(n // 96, 1)) for n in image.shape))[0]
    window = _SOFT_TISSUE_HU if is_ct else tuple(np.percentile(coarse[0], (0.5, 99.5)))
    palette = np.zeros((max(colours, default=0) + 1, 3), np.float32)
    for label, colour in overlay_colours(colours).items():
        palette[label] = colour[::-1]
    panels = []
    for through, across, up, letters in _PLANES:
        index = _richest_plane(coarse[1], through) * max(image.shape[through] // 96, 1)
        grey, marks = _plane(image, through, index, across, up)
        panel = _overlay(grey, marks.astype(np.intp), window, palette)
        for letter, at in zip(letters, ((4, _SIDE // 2 + 6), (_SIDE // 2 - 6, 16)), strict=True):
            cv2.putText(panel, letter, at, cv2.FONT_HERSHEY_SIMPLEX, 0.5, (80, 230, 255), 1, 16)
        panels.append(panel)
    return cv2.imencode(".png", np.hstack(panels), [cv2.IMWRITE_PNG_COMPRESSION, 3])[1].tobytes()


def _richest_plane(labels: NDArray[np.float32], axis: int) -> int:
    """With the most labels, each by the root of its area; the middle one if there are none."""
    planes = np.moveaxis(labels, axis, 0).astype(np.intp)
    richness = [np.sqrt(np.bincount(plane.ravel())[1:]).sum() for plane in planes]
    return int(np.argmax(richness)) if any(richness) else len(planes) // 2


def _plane(
    image: WorkingImage, through: int, index: int, across: int, up: int
) -> list[NDArray[Any]]:
    """The scan's and the labels' pixels. Both picture axes run against RAS."""
    lengths = np.multiply(image.shape, image.spacing)
    pictures = []
    for field, order in zip(image.channels, ("linear", "nearest"), strict=True):
        taps = [AxisTaps.picking([index])] * 3
        for axis in (across, up):
            pixels = max(round(_SIDE * lengths[axis] / lengths.max()), 1)
            taps[axis] = AxisChange(image.shape[axis], pixels).forward(order)[::-1]  # type: ignore[arg-type]
        pictures.append(Mapped(field, taps).read().transpose(through, up, across)[0])
    return pictures


def _overlay(
    values: NDArray[Any], labels: NDArray[Any], window: tuple[float, ...], palette: NDArray[Any]
) -> NDArray[np.uint8]:
    grey = np.clip((values - window[0]) / max(window[1] - window[0], 1e-30), 0, 1)[..., None] * 255
    around = np.pad(labels, 1, mode="edge")
    neighbours = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
    outline = np.any([labels != other for other in neighbours], axis=0)
    opacity = (np.where(outline, 0.9, _OPACITY) * (labels > 0))[..., None]
    picture = np.round(grey * (1 - opacity) + palette[labels] * opacity).astype(np.uint8)
    margins = [((_SIDE - n) // 2, (_SIDE - n + 1) // 2) for n in labels.shape]
    return np.pad(picture, [*margins, (0, 0)])
