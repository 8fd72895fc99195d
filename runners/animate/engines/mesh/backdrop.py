"""Separates the person from the background, so that the head can move in front of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .....ops.arrays.raster import diffuse
from ...images import Image
from ...tracking import Face
from .bounds import Foreground
from .curves import Area, Floats, Mask, distance_to, ramp
from .filling import quilt
from .head import Head
from .neighbours import face_mask, part_of_others

# In face sizes.
_SURROUNDINGS = 1.7
_NARROW_MARGIN, _WIDE_MARGIN = 0.014, 0.08  # of background, taken along so as to leave no hair
_FEATHER = 0.022
_UNCOVERED = 0.3  # how deep behind the person a move can uncover the background
_UNCOVERED_BELOW = 1.1, 0.3  # under the ears
_PATCH = 0.26
_NEAR_FACE, _QUILTED_NEAR_FACE, _SHOULDERS = 0.7, 0.8, 0.4
_LONGEST_STRAY, _LOWEST_STRAY, _THICKEST_STRAY, _STRAY_GAP = 0.45, 0.9, 0.025, 0.02
_RUNS_ON = 0.43
_RINGS = 0.1, 0.25  # from the person: where the background's texture is measured
_LOOSE = 0.18  # the network may miss a tuft or a collar of this size
_TOUCHING, _CLEAR_OF_OTHERS, _OWN_WITHIN = 0.01, (0.25, 0.4), (0.7, 0.6)
_TEXTURE_SIGMA, _TEXTURE_WINDOW = 0.008, 0.1
# The network's probability of a person.
_BACKGROUND, _PERSON, _SOLID, _FACE = 0.1, 0.3, 0.6, 0.9
_DOUBTFUL_HAIR, _SURE = (0.12, _PERSON), (0.55, 0.75)
_DOUBT = 0.35  # to either side of a half
# Areas, as shares of the face's.
_LEAST_BACKGROUND, _MOST_DOUBT = 0.1, 0.7
# Texture.
_HAIR_CONTRAST, _LOOSE_CONTRAST = 5, 7  # in grey levels
_MOST_LINES = 0.1  # the share of a plain background's pixels that may look like hair
_FURTHER_OFF = 220  # more grey levels for each face size from the person
_HAIR_SHOWS = 0.85  # the least plainness
_UNLIKE = 12, 30  # in grey levels
_PLAIN = 130, 60  # the gradient, in grey levels to a face size
# In pixels. Anything larger is split and filled in on a smaller copy.
_LARGEST_FACE, _LARGEST_SIDE = 400, 1600


class Layers(NamedTuple):
    foreground: Foreground
    background: Image
    """The picture, filled in wherever the foreground is opaque."""


def split(
    image: Image,
    face: Face,
    others: Sequence[Face],
    area: Area,
    find_person: Callable[[Image], Floats],
) -> Layers | None:
    """Return the layers of `area`, or None if the person can't be told from the background.

    The people whose faces are the `others` stay in the background.
    """
    head = Head.of(face.points)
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
    faces = [Face((one.points - (columns.start, rows.start, 0)) * scale) for one in (face, *others)]
    if (parts := _split_small(small, faces, find_person(small))) is None:
        return None
    inner = tuple(
        slice(span.start - outer.start, span.stop - outer.start)
        for span, outer in zip(area, (rows, columns), strict=True)
    )
    solid, opacity, touching, filled = (
        _resized(part, around.shape[1::-1])[inner] for part in parts
    )
    np.copyto(filled, image[area][..., :3], where=opacity[..., None] < 255)
    return Layers(Foreground(opacity, solid > 0, touching > 0), filled)


def _resized(image: Image, size: Sequence[int]) -> Image:
    method = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, size, interpolation=method), np.uint8)


def _split_small(picture: Image, faces: list[Face], matte: Floats) -> tuple[Image, ...] | None:
    """Separate the person whose face is the first.

    Return their mask, their layer's opacity, where they touch others, and the background.
    """
    head, face = Head.of(faces[0].points), face_mask(faces[:1], matte.shape)
    size = head.size
    from_face = distance_to(face, 3) / size
    y = (np.arange(len(picture), dtype=np.float32)[:, None] - head.pivot[1]) / size
    if not _is_trusted(matte, face, (from_face < _NEAR_FACE) & (y < _SHOULDERS)):
        return None

    others = face_mask(faces[1:], matte.shape)
    people = (matte > _PERSON) | face | others
    to_own = to_anyone = distance_to(people) / size
    to_others: Floats = np.full_like(to_own, np.inf)
    if others.any():
        others = part_of_others(people, face, others, size)
        to_own, to_others = distance_to(people & ~others) / size, distance_to(others) / size
    opacity = _opacity(picture, np.maximum(matte, face | others), to_anyone, to_others, y, size)
    hidden = np.rint(255 * opacity) == 255
    if others.any():
        opacity *= ramp((to_others - to_own) * size, -1, 1) * ramp(to_own, *_OWN_WITHIN)
    solid = (matte > _SOLID) & ~others
    touching = solid & (to_others < _TOUCHING + 1 / size)
    opacity = np.rint(255 * opacity).astype(np.uint8)
    depth = distance_to(opacity < 255, 3)
    wanted = (depth > 0) & (depth < _UNCOVERED * size * ramp(y, *_UNCOVERED_BELOW))
    filled = quilt(picture, hidden, wanted & (from_face < _QUILTED_NEAR_FACE), _PATCH * size)
    return solid.astype(np.uint8), opacity, touching.astype(np.uint8), filled


def _opacity(
    picture: Image, matte: Floats, distance: Floats, to_others: Floats, y: Floats, size: float
) -> Floats:
    """Correct the matte, from whose edge `distance` counts, so that a move leaves no debris.

    Over a plain background, all that stands out near the person goes along, within a soft margin.
    Over a busy one a margin would show, so whatever looks like the background stays. It is also
    narrow where it could come to lie over another person.
    """
    grey = cv2.GaussianBlur(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), (3, 3), 0)
    smooth = cv2.medianBlur(grey, 2 * int(_THICKEST_STRAY * size) + 3)
    plain = _plainness(smooth, distance, size)
    loose = _contrast(picture, distance > _LOOSE) > _LOOSE_CONTRAST + _FURTHER_OFF * distance
    loose &= distance < _LOOSE * plain
    lines = cv2.absdiff(grey, smooth) > _HAIR_CONTRAST
    loose |= _stray_hair(lines, distance, size) & (y < _LOWEST_STRAY) & (plain > _HAIR_SHOWS)
    margin = _WIDE_MARGIN * plain * ramp(to_others, *_CLEAR_OF_OTHERS)
    beyond = np.minimum(distance, distance_to(loose) / size) - max(_NARROW_MARGIN, 1 / size)
    opacity = ramp(beyond / (max(_FEATHER, 2 / size) + margin), 1, 0)
    # Where the network doubts, hair and background look alike, and a wide blend hides best.
    opacity = np.maximum(opacity, ramp(matte, *_DOUBTFUL_HAIR))
    unlike = np.maximum(ramp(_contrast(picture, opacity < 0.5), *_UNLIKE), ramp(matte, *_SURE))
    unlike = cv2.blur(cv2.dilate(unlike, np.ones((3, 3), np.uint8)), (3, 3))
    return opacity * np.maximum(unlike, plain)


def _contrast(picture: Image, background: Mask) -> Floats:
    """Return how far each pixel differs from a smooth continuation of the `background`."""
    guess = cv2.convertScaleAbs(diffuse(picture, background))
    red, green, blue = cv2.split(cv2.absdiff(cv2.blur(picture, (3, 3)), guess))
    return np.maximum(np.maximum(red, green), blue).astype(np.float32)


def _stray_hair(lines: Mask, distance: Floats, size: float) -> Mask:
    """Find the thin `lines` that are hairs, which the network misses."""
    around = (distance > _WIDE_MARGIN) & (distance < _LONGEST_STRAY)
    if not around.any() or lines[around].mean() > _MOST_LINES:
        return np.zeros_like(around)
    lines = lines & (distance > 0) & (distance < _LONGEST_STRAY)
    joined = cv2.dilate(lines.astype(np.uint8), np.ones((int(_STRAY_GAP * size) + 1,) * 2))
    _, parts = cv2.connectedComponents(joined)
    # A line that runs on and on is the background's own, such as the edge of a door.
    hairs = np.setdiff1d(parts[distance < _WIDE_MARGIN], parts[distance > _RUNS_ON])
    return np.isin(parts, hairs) & lines


def _plainness(grey: Floats, distance: Floats, size: float) -> Floats:
    """Return 1 where the background around the person is plain, and 0 where it is busy."""
    blurred = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), _TEXTURE_SIGMA * size)
    gradient = np.hypot(*np.gradient(blurred)) * size
    plain = np.zeros_like(blurred)
    # A tuft of hair may reach the nearer ring, and an object further off the other one.
    for start in _RINGS:
        if (ring := (distance > start) & (distance < start + _TEXTURE_WINDOW)).any():
            texture = cv2.blur(diffuse(gradient, ring), (int(_TEXTURE_WINDOW * size) + 1,) * 2)
            _, nearest = cv2.distanceTransformWithLabels(
                (~ring).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
            )
            plain = np.maximum(plain, ramp(texture[ring], *_PLAIN)[nearest - 1])
    return cv2.blur(plain, (int(_TEXTURE_WINDOW * size) + 1,) * 2)


def _is_trusted(matte: Floats, face: Mask, near: Mask) -> bool:
    """Check that the matte covers the face, and shows background and little doubt around it."""
    return bool(
        face.any()
        and matte[face].mean() >= _FACE
        and (matte[near] < _BACKGROUND).sum() >= _LEAST_BACKGROUND * face.sum()
        and (np.abs(matte[near] - 0.5) < _DOUBT).sum() < _MOST_DOUBT * face.sum()
    )
