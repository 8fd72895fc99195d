"""Divides a picture between a face and its neighbours, so that no one moves another's head."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from ...geometry import Square
from ...images import Image
from ...tracking import Face, FaceFinder
from ...tracking.finder import same_face
from . import anatomy
from .curves import Area, Mask, distance_to

_SEARCH = 3  # in sides of the face's window
_WORKING_FACE = 40  # in pixels


def find_neighbours(image: Image, face: Face, finder: FaceFinder) -> list[Face]:
    own = face.window
    windows = finder.detect(image, Square(own.x, own.y, _SEARCH * own.side))
    others = (finder.confirm(image, window) for window in windows if not same_face(window, own))
    return [other for other in others if other and not same_face(other.window, own)]


def nearer_to_others(face: Face, others: Sequence[Face], area: Area) -> Mask:
    """Mark the pixels of `area` that are nearer to another face, counted in each face's size."""
    y, x = (axis.astype(np.float32) for axis in np.ogrid[area])
    own, *theirs = (
        ((x - one.center.item(0)) / one.size) ** 2 + ((y - one.center.item(1)) / one.size) ** 2
        for one in (face, *others)
    )
    return np.min(theirs, axis=0) < own


def face_mask(faces: Sequence[Face], shape: Sequence[int]) -> Mask:
    mask = np.zeros(shape, np.uint8)
    for face in faces:
        points = np.rint(face.points[: anatomy.SKIN_POINTS, :2]).astype(np.int32)
        cv2.fillConvexPoly(mask, cv2.convexHull(points), 1)
    return mask > 0


def part_of_others(people: Mask, own_face: Mask, other_faces: Mask, size: float) -> Mask:
    """Return the part of `people` that the other faces reach first, by paths within that mask."""
    scale = min(_WORKING_FACE / size, 1)
    small = [math.ceil(length * scale) for length in people.shape[::-1]]
    free, own, theirs = (
        cv2.resize(mask.astype(np.float32), small, interpolation=cv2.INTER_AREA) > 0.5
        for mask in (people & ~own_face & ~other_faces, own_face, other_faces)
    )
    left = None
    while left != (left := np.count_nonzero(free)):
        for claimed in (own, theirs):
            reached = free & (cv2.dilate(claimed.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0)
            claimed |= reached
            free ^= reached
    to_own, to_theirs = (
        cv2.resize(distance_to(claimed).clip(0, 1e4), people.shape[::-1])
        for claimed in (own, theirs)
    )
    return people & (to_theirs < to_own) & ~own_face
