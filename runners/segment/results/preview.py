"""One picture of the labels over the scan, with a slice of each plane."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from .colours import Colour, overlay_colours
from .planes import SliceStack

_SIDE = 400
_FILL_OPACITY, _OUTLINE_OPACITY = 0.3, 0.9


def preview_png(planes: Sequence[SliceStack], colours: Mapping[int, Colour]) -> bytes:
    """Draw the planes side by side, to one scale."""
    palette = np.zeros((max(colours, default=0) + 1, 3), np.float32)
    for label, colour in overlay_colours(colours).items():
        palette[label] = colour[::-1]
    scale = _SIDE / max(max(plane.grid.shape[1:]) for plane in planes)
    picture = np.hstack([_panel(plane, scale, palette) for plane in planes])
    return cv2.imencode(".png", picture, [cv2.IMWRITE_PNG_COMPRESSION, 3])[1].tobytes()


def _richest_level(plane: SliceStack) -> int:
    """Choose the slice with the most labels, each counted by the root of its area."""
    count = plane.grid.shape[0]
    levels = sorted(range(count), key=lambda level: abs(level - count // 2))  # ties go inwards
    return max(levels, key=lambda n: np.sqrt(np.bincount(plane.labels(n, 2).ravel())[1:]).sum())


def _panel(plane: SliceStack, scale: float, palette: NDArray[np.float32]) -> NDArray[np.uint8]:
    level = _richest_level(plane)
    size = [max(round(n * scale), 1) for n in plane.grid.shape[:0:-1]]
    grey = cv2.resize(plane.grey(level), size)[..., None]
    labels = cv2.resize(plane.labels(level), size, interpolation=cv2.INTER_NEAREST_EXACT)
    around = np.pad(labels, 1, mode="edge")
    neighbours = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
    outline = np.any([labels != other for other in neighbours], axis=0)
    opacity = (np.where(outline, _OUTLINE_OPACITY, _FILL_OPACITY) * (labels > 0))[..., None]
    picture = np.round(grey * (1 - opacity) + palette[labels.astype(int)] * opacity).astype(
        np.uint8
    )
    margins = [((_SIDE - n) // 2, (_SIDE - n + 1) // 2) for n in labels.shape]
    panel = np.pad(picture, [*margins, (0, 0)])
    for letter, at in zip(
        plane.sides[::2], ((4, _SIDE // 2 + 6), (_SIDE // 2 - 6, 16)), strict=True
    ):
        cv2.putText(
            panel, letter, at, cv2.FONT_HERSHEY_SIMPLEX, 0.5, (80, 230, 255), 1, cv2.LINE_AA
        )
    return panel
