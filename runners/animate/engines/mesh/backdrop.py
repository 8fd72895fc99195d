"""Parts the person from the background, so that the head can move in front of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.raster import diffuse
from ...images import Image
from . import anatomy
from .bounds import Figure
from .curves import Floats, ramp
from .filling import quilt
from .head import Head

Area = tuple[slice, slice]

# Lengths are in face sizes.
_SURROUNDINGS = 1.7
_MARGINS, _FEATHER = (0.014, 0.08), 0.022
"""The person takes this much of a busy or a plain background along, so as to leave no hair."""
_UNCOVERED = 0.3
_PATCH = 0.26
_LONGEST_STRAY = 0.45
_HAIR_CONTRAST = 5
"""In grey levels."""

_LARGEST_FACE, _LARGEST_SIDE = 400, 1600
"""Anything of more pixels is split and filled in on a smaller copy."""


class Layers(NamedTuple):
    figure: Figure
    background: Image
    """The picture, filled in wherever the figure's opacity is 255."""


def split(
    image: Image, head: Head, area: Area, find_person: Callable[[Image], Floats]
) -> Layers | None:
    """The layers of `area`, or None if the person can't be told from the background."""
    rows, columns = (
        slice(
            max(min(int(middle - _SURROUNDINGS * head.size), span.start), 0),
            max(int(middle + _SURROUNDINGS * head.size), span.stop),
        )
        for middle, span in zip(head.pivot[1::-1], area, strict=True)
    )
    around = image[rows, columns]
    scale = min(_LARGEST_FACE / head.size, _LARGEST_SIDE / max(around.shape), 1)
    size = [max(round(length * scale), 1) for length in around.shape[1::-1]]
    small = np.ascontiguousarray(_resized(around, size)[..., :3])
    points = (head.points - (columns.start, rows.start, 0)) * scale
    if (parts := _split_small(small, Head.of(points), find_person(small))) is None:
        return None
    inner = tuple(
        slice(span.start - outer.start, span.stop - outer.start)
        for span, outer in zip(area, (rows, columns), strict=True)
    )
    solid, opacity, filled = (_resized(part, around.shape[1::-1])[inner] for part in parts)
    np.copyto(filled, image[area][..., :3], where=opacity[..., None] < 255)
    return Layers(Figure(opacity, solid > 0), filled)


def _resized(image: Image, size: Sequence[int]) -> Image:
    method = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, size, interpolation=method), np.uint8)


def _split_small(picture: Image, head: Head, chance: Floats) -> tuple[Image, Image, Image] | None:
    face = np.zeros(picture.shape[:2], np.uint8)
    points = head.points[: anatomy.SKIN_POINTS, :2]
    cv2.fillConvexPoly(face, cv2.convexHull(np.rint(points).astype(np.int32)), 1)
    away = cv2.distanceTransform(1 - face, cv2.DIST_L2, 3) / head.size

    y = (np.arange(len(picture), dtype=np.float32)[:, None] - head.pivot[1]) / head.size
    if not _trusted(chance, face > 0, (away < 0.7) & (y < 0.4)):
        return None
    person = (chance > 0.3) | (face > 0)
    distance = cv2.distanceTransform((~person).astype(np.uint8), cv2.DIST_L2, 5)
    margin = np.maximum(_margins(picture, distance / head.size, head.size) * head.size, 1)
    if (strays := _stray_hair(picture, distance / head.size, head.size) & (y < 0.9)).any():
        to_strays = cv2.distanceTransform((~strays).astype(np.uint8), cv2.DIST_L2, 5)
        distance = np.minimum(distance, to_strays + np.maximum(margin - 0.02 * head.size, 0))
    opacity = ramp(distance, margin + max(_FEATHER * head.size, 2), margin)
    # Where the network doubts, hair and background look alike, and a wide blend hides best.
    opacity = np.maximum(opacity, ramp(chance, 0.12, 0.3))
    opacity = np.rint(255 * opacity).astype(np.uint8)
    hidden = opacity == 255
    depth = cv2.distanceTransform(hidden.astype(np.uint8), cv2.DIST_L2, 3)
    wanted = (depth < _UNCOVERED * head.size * ramp(y, 1.1, 0.3)) & (away < 0.8)
    return (
        (chance > 0.6).astype(np.uint8),
        opacity,
        quilt(picture, hidden, wanted, _PATCH * head.size),
    )


def _stray_hair(picture: Image, distance: Floats, size: float) -> NDArray[np.bool_]:
    """Thin lines that run out from the person over a plain background. The network misses them."""
    grey = cv2.GaussianBlur(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), (3, 3), 0)
    contrast = cv2.absdiff(grey, cv2.medianBlur(grey, 2 * int(0.025 * size) + 3))
    marked = (contrast > _HAIR_CONTRAST).astype(np.uint8)
    around = (distance > _MARGINS[1]) & (distance < _LONGEST_STRAY)
    if not around.any() or marked[around].mean() > 0.1:
        return np.zeros_like(around)
    marked &= (distance > 0) & (distance < _LONGEST_STRAY)
    _, parts = cv2.connectedComponents(cv2.dilate(marked, np.ones((int(0.02 * size) + 1,) * 2)))
    # A line that runs on and on is the background's own, such as the edge of a door.
    own = np.setdiff1d(parts[distance < _MARGINS[1]], parts[distance > 0.95 * _LONGEST_STRAY])
    return np.isin(parts, own) & (marked > 0)


def _margins(picture: Image, distance: Floats, size: float) -> Floats:
    """Wide where the background is plain: stray hair would show there, and a margin does not."""
    narrow, wide = _MARGINS
    grey = cv2.GaussianBlur(picture.mean(axis=2, dtype=np.float32), (0, 0), 0.008 * size)
    steepness = np.hypot(*np.gradient(grey)) * size
    busy = cv2.blur(
        diffuse(steepness, (distance > wide) & (distance < 2 * wide)), (int(0.1 * size) + 1,) * 2
    )
    return narrow + (wide - narrow) * ramp(busy, 170, 70)


def _trusted(chance: Floats, face: NDArray[np.bool_], near: NDArray[np.bool_]) -> bool:
    """The face is taken for a person, and around the head there is background and little doubt."""
    if not face.any() or chance[face].mean() < 0.9 or (chance[near] < 0.1).sum() < 0.1 * face.sum():
        return False
    return bool((np.abs(chance[near] - 0.5) < 0.35).sum() < 0.7 * face.sum())
