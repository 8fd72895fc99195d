"""Draws a result's preview: the richest slice of each plane, with its labels on it."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from .colours import overlay_colours
from .planes import SliceStack
from .record import Structure

_SIDE = 400  # pixels, of each plane in the preview
_FILL_OPACITY, _OUTLINE_OPACITY = 0.3, 0.9
_YELLOW = (80, 230, 255)
_LETTER_PLACES = ((4, _SIDE // 2 + 6), (_SIDE // 2 - 6, 16))  # at the left and at the top


def preview_png(planes: Sequence[SliceStack], structures: Sequence[Structure]) -> bytes:
    """Draw the planes side by side, to one scale."""
    palette = np.zeros((max((item.label for item in structures), default=0) + 1, 3), np.float32)
    for item, rgb in zip(structures, overlay_colours(structures), strict=True):
        palette[item.label] = rgb[::-1]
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
    picture = np.round(grey * (1 - opacity) + palette[labels.astype(int)] * opacity)
    margins = [((_SIDE - n) // 2, (_SIDE - n + 1) // 2) for n in labels.shape]
    panel = np.pad(picture.astype(np.uint8), [*margins, (0, 0)])
    for letter, place in zip(plane.sides[::2], _LETTER_PLACES, strict=True):
        cv2.putText(panel, letter, place, cv2.FONT_HERSHEY_SIMPLEX, 0.5, _YELLOW, 1, cv2.LINE_AA)
    return panel
