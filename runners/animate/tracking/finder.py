"""Finds faces and their landmarks in single pictures."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from ...._common.progress import Monitor
from ....configs import load_config
from ....models import face_tracker
from ....models.store import fetch
from ....ops import Session
from ....ops.arrays.raster import cut_planes
from ..geometry import Box, Square
from ..images import Image
from .face import MESH_FRAMING, Face

# The networks' inputs, in pixels a side.
_SIDE, _PERSON_SIDE = 192, 256
_CELLS = 48
_ANCHORS = (np.indices((_CELLS, _CELLS))[::-1].reshape(2, -1).T + 0.5) * (_SIDE / _CELLS)
# Presence logits. Clear faces score over 20; coins, wheels and the like up to 12.
_LIKELY, _CERTAIN = 4.0, 18.0
# In sides of a window.
_SAME_FACE = 0.3  # windows whose centres are closer show one face
_AROUND_BOX, _SECOND_LOOK = 1.5, 2.5
_TILE_STEP = 0.76
# How many tiles span the picture, in the first search for small faces and in the last.
_COARSE_TILES, _FINE_TILES = 2.5, 5


class FaceFinder:
    """Runs the detector and the mesh network. It keeps no state, and threads may share it."""

    def __init__(
        self, weights: str | os.PathLike[str] | None = None, monitor: Monitor | None = None
    ) -> None:
        config = load_config("face-tracker")
        self._files = fetch(config, weights=weights, monitor=monitor or Monitor())
        # Networks this small gain nothing from more threads or from a GPU, and only the one that
        # runs on every frame repays the time that optimising it takes.
        self._detector = Session(
            face_tracker.detector_graph(self._files), threads=1, optimize=False
        )
        self._mesh = Session(face_tracker.mesh_graph(self._files), threads=1)

    @cached_property
    def triangles(self) -> NDArray[np.int32]:
        """The mesh's triangles as (n, 3) point numbers, with holes at the eyes and the mouth."""
        return face_tracker.read_triangles(self._files)

    @cached_property
    def _person(self) -> Session:
        return Session(face_tracker.person_graph(self._files), threads=1, optimize=False)

    def person(self, image: Image) -> NDArray[np.float32]:
        """Return the probability that each pixel of a head-and-shoulders picture is a person's."""
        small = cv2.resize(image, (_PERSON_SIDE, _PERSON_SIDE), interpolation=cv2.INTER_AREA)
        planes = small.transpose(2, 0, 1)[None] / np.float32(255)
        straight, mirrored = (
            self._person.run({"image": np.ascontiguousarray(x)})["person"][0, 0]
            for x in (planes, planes[..., ::-1])
        )
        return cv2.resize((straight + mirrored[:, ::-1]) / 2, image.shape[1::-1])

    def find(self, image: Image) -> list[Face]:
        """Return every face in the picture, the largest first."""
        faces = self._find_in(image, views(image)) or self._find_in(
            image, _tiles(image, _FINE_TILES)
        )
        return sorted(faces, key=lambda face: -face.size)

    def _find_in(self, image: Image, places: Iterable[Square]) -> list[Face]:
        faces: list[Face] = []
        for view in places:
            for window in self.detect(image, view):
                if any(same_face(window, face.window) for face in faces):
                    continue
                face = self.confirm(image, window)
                if face and not any(same_face(face.window, f.window) for f in faces):
                    faces.append(face)
        return faces

    def fit(self, image: Image, box: Box) -> Face | None:
        """Return the face in a box that was given by hand, if the networks can see one there."""
        window = Square.around_box(box, MESH_FRAMING)
        left, top, right, bottom = box
        found = self.detect(image, Square(window.x, window.y, _AROUND_BOX * window.side))
        inside = [w for w in found if left <= w.x <= right and top <= w.y <= bottom]
        for candidate in [*sorted(inside, key=window.distance), window]:
            if face := self.settle(image, candidate):
                return face
        return None

    def detect(self, image: Image, view: Square) -> list[Square]:
        """Return a window around each likely face in `view`, the surest first."""
        result = self._detector.run({"image": _planes(image, view, repeat=False) * 2 - 1})
        logits = result["logits"].ravel()
        kept = np.flatnonzero(logits > 0)
        kept = kept[np.argsort(-logits[kept])]
        scores = 1 / (1 + np.exp(-logits[kept]))
        rows = result["boxes"][0, kept].reshape(-1, 8, 2)
        sizes = rows[:, 1].max(axis=1)
        places = _to_picture(rows[:, [0, 2, 3]] + _ANCHORS[kept, None], view)
        sizes = np.maximum(sizes * (view.side / _SIDE), 1)

        windows = []
        free = np.ones(len(kept), bool)
        while free.any():
            best = int(free.argmax())
            near = free & (np.hypot(*(places[:, 0] - places[best, 0]).T) < sizes[best] / 2)
            centre, left_eye, right_eye = np.average(places[near], axis=0, weights=scores[near])
            side = MESH_FRAMING.scale * np.average(sizes[near], weights=scores[near])
            angle = np.arctan2(*(right_eye - left_eye)[::-1])
            windows.append(Square(float(centre[0]), float(centre[1]), float(side), float(angle)))
            free &= ~near
        return windows

    def landmarks(self, image: Image, window: Square, least: float = 0) -> Face | None:
        """Run the mesh network once. A face must score a presence logit above `least`."""
        result = self._mesh.run({"image": _planes(image, window, repeat=True)})
        points = result["points"]
        if not (result["presence"][0] > least and np.isfinite(points).all()):
            return None
        depth = points[:, 2] * np.float32(window.side / _SIDE)
        return Face(np.column_stack([_to_picture(points[:, :2], window), depth]))

    def settle(self, image: Image, window: Square) -> Face | None:
        """Run the mesh network from a rough window until the window fits the face."""
        face = self.landmarks(image, window)
        for _ in range(2):
            face = face and self.landmarks(image, face.window)
        return face

    def confirm(self, image: Image, window: Square) -> Face | None:
        """Settle on the face in a window, unless it is something that only resembles one."""
        if (face := self.settle(image, window)) is None:
            return None
        window = face.window
        if self.landmarks(image, window, _CERTAIN):
            return face
        again = self.detect(image, replace(window, side=_SECOND_LOOK * window.side))
        seen = any(same_face(window, other) for other in again)
        return face if seen and self.landmarks(image, window, _LIKELY) else None


def same_face(first: Square, second: Square) -> bool:
    apart = np.hypot(first.x - second.x, first.y - second.y)
    return bool(apart < _SAME_FACE * max(first.side, second.side))


def views(image: Image) -> Iterator[Square]:
    """Yield where to look: the whole, a wider view for close-ups, then parts for small faces."""
    height, width = image.shape[:2]
    longest = max(height, width)
    yield Square((width - 1) / 2, (height - 1) / 2, longest)
    yield Square((width - 1) / 2, (height - 1) / 2, 2 * longest)
    yield from _tiles(image, _COARSE_TILES)


def _tiles(image: Image, zoom: float) -> Iterator[Square]:
    height, width = image.shape[:2]
    side = max(height, width) / zoom
    if side < _SIDE:
        return
    columns, rows = (
        np.linspace(side / 2, length - side / 2, math.ceil((length / side - 1) / _TILE_STEP) + 1)
        if length > side
        else [length / 2]
        for length in (width, height)
    )
    yield from (Square(float(x), float(y), side) for y in rows for x in columns)


def _to_picture(points: NDArray[np.float32], window: Square) -> NDArray[np.float32]:
    """Take (..., 2) points from a network's output into the picture."""
    matrix = window.inverse(_SIDE)
    return (points @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32)


def _planes(image: Image, window: Square, *, repeat: bool) -> NDArray[np.float32]:
    """Cut a network's input, from 0 to 1. Beyond the picture its edge repeats, or all is black."""
    # Averaging four samples a pixel keeps sensor noise and aliasing out of the landmarks.
    samples = 2 if window.side > 1.5 * _SIDE else 1
    matrix = window.inverse(_SIDE)
    matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2
    return cut_planes(image, matrix, _SIDE, samples, repeat)[None]
