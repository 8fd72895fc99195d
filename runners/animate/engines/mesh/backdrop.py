"""Separates the person from the background, so that the head can move in front of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.raster import diffuse
from ...images import Image
from . import anatomy
from .bounds import Foreground
from .curves import Floats, ramp
from .filling import quilt
from .head import Head

Area = tuple[slice, slice]

# In face sizes.
_SURROUNDINGS = 1.7
_NARROW_MARGIN, _WIDE_MARGIN = 0.014, 0.08  # of background, taken along so as to leave no hair
_FEATHER = 0.022
_UNCOVERED = 0.3  # how deep behind the person a move can uncover the background
_UNCOVERED_BELOW = 1.1, 0.3  # under the ears
_PATCH = 0.26
_NEAR_FACE, _QUILTED_NEAR_FACE, _SHOULDERS = 0.7, 0.8, 0.4
_LONGEST_STRAY, _LOWEST_STRAY, _THICKEST_STRAY, _STRAY_GAP = 0.45, 0.9, 0.025, 0.02
_TEXTURE_SIGMA, _TEXTURE_WINDOW = 0.008, 0.1
# The network's probability of a person.
_BACKGROUND, _PERSON, _SOLID, _FACE = 0.1, 0.3, 0.6, 0.9
_DOUBTFUL_HAIR = 0.12, _PERSON
_DOUBT = 0.35  # to either side of a half
# Areas, as shares of the face's.
_LEAST_BACKGROUND, _MOST_DOUBT = 0.1, 0.7
# Texture.
_HAIR_CONTRAST = 5  # in grey levels
_MOST_LINES = 0.1  # the share of a plain background's pixels that may look like hair
_PLAIN = 170, 70  # the gradient, in grey levels to a face size
# In pixels. Anything larger is split and filled in on a smaller copy.
_LARGEST_FACE, _LARGEST_SIDE = 400, 1600


class Layers(NamedTuple):
    foreground: Foreground
    background: Image
    """The picture, filled in wherever the foreground is opaque."""


def split(
    image: Image, head: Head, area: Area, find_person: Callable[[Image], Floats]
) -> Layers | None:
    """Return the layers of `area`, or None if the person can't be told from the background."""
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
    return Layers(Foreground(opacity, solid > 0), filled)


def _resized(image: Image, size: Sequence[int]) -> Image:
    method = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, size, interpolation=method), np.uint8)


def _distance_to(mask: NDArray[np.bool_], precision: int = 5) -> Floats:
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, precision)


def _split_small(picture: Image, head: Head, matte: Floats) -> tuple[Image, Image, Image] | None:
    """Return the person's mask, the foreground's opacity and the filled-in background."""
    size, points = head.size, np.rint(head.points[: anatomy.SKIN_POINTS, :2]).astype(np.int32)
    face = cv2.fillConvexPoly(np.zeros(matte.shape, np.uint8), cv2.convexHull(points), 1) > 0
    from_face = _distance_to(face, 3) / size
    y = (np.arange(len(picture), dtype=np.float32)[:, None] - head.pivot[1]) / size
    if not _is_trusted(matte, face, (from_face < _NEAR_FACE) & (y < _SHOULDERS)):
        return None

    distance = _distance_to((matte > _PERSON) | face)
    margin = np.maximum(_margins(picture, distance / size, size) * size, 1)
    if (strays := _stray_hair(picture, distance / size, size) & (y < _LOWEST_STRAY)).any():
        to_strays = _distance_to(strays) + np.maximum(margin - _STRAY_GAP * size, 0)
        distance = np.minimum(distance, to_strays)
    opacity = ramp(distance, margin + max(_FEATHER * size, 2), margin)
    # Where the network doubts, hair and background look alike, and a wide blend hides best.
    opacity = np.rint(255 * np.maximum(opacity, ramp(matte, *_DOUBTFUL_HAIR))).astype(np.uint8)
    hidden = opacity == 255
    wanted = _distance_to(~hidden, 3) < _UNCOVERED * size * ramp(y, *_UNCOVERED_BELOW)
    filled = quilt(picture, hidden, wanted & (from_face < _QUILTED_NEAR_FACE), _PATCH * size)
    return (matte > _SOLID).astype(np.uint8), opacity, filled


def _stray_hair(picture: Image, distance: Floats, size: float) -> NDArray[np.bool_]:
    """Find the hairs that stand out over a plain background, which the network misses."""
    grey = cv2.GaussianBlur(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), (3, 3), 0)
    contrast = cv2.absdiff(grey, cv2.medianBlur(grey, 2 * int(_THICKEST_STRAY * size) + 3))
    lines = (contrast > _HAIR_CONTRAST).astype(np.uint8)
    around = (distance > _WIDE_MARGIN) & (distance < _LONGEST_STRAY)
    if not around.any() or lines[around].mean() > _MOST_LINES:
        return np.zeros_like(around)
    lines &= (distance > 0) & (distance < _LONGEST_STRAY)
    joined = cv2.dilate(lines, np.ones((int(_STRAY_GAP * size) + 1,) * 2))
    _, parts = cv2.connectedComponents(joined)
    # A line that runs on and on is the background's own, such as the edge of a door.
    hairs = np.setdiff1d(parts[distance < _WIDE_MARGIN], parts[distance > 0.95 * _LONGEST_STRAY])
    return np.isin(parts, hairs) & (lines > 0)


def _margins(picture: Image, distance: Floats, size: float) -> Floats:
    """Choose a wide margin over a plain background: it does not show there, and lost hair would."""
    grey = cv2.GaussianBlur(picture.mean(axis=2, dtype=np.float32), (0, 0), _TEXTURE_SIGMA * size)
    gradient = np.hypot(*np.gradient(grey)) * size
    outside = diffuse(gradient, (distance > _WIDE_MARGIN) & (distance < 2 * _WIDE_MARGIN))
    texture = cv2.blur(outside, (int(_TEXTURE_WINDOW * size) + 1,) * 2)
    return _NARROW_MARGIN + (_WIDE_MARGIN - _NARROW_MARGIN) * ramp(texture, *_PLAIN)


def _is_trusted(matte: Floats, face: NDArray[np.bool_], near: NDArray[np.bool_]) -> bool:
    """Check that the matte covers the face, and shows background and little doubt around it."""
    return bool(
        face.any()
        and matte[face].mean() >= _FACE
        and (matte[near] < _BACKGROUND).sum() >= _LEAST_BACKGROUND * face.sum()
        and (np.abs(matte[near] - 0.5) < _DOUBT).sum() < _MOST_DOUBT * face.sum()
    )
