"""Takes the tracker's jitter out of a driving face, using earlier frames only."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from ...images import Image
from ...tracking import Face
from ..protocol import Motion, View
from . import anatomy
from .alignment import Aligner
from .curves import Floats
from .head import Head

_EYES = np.unique(np.concatenate([anatomy.UPPER_LIDS, anatomy.LOWER_LIDS, anatomy.IRISES], axis=1))
_LIPS = np.unique(anatomy.UPPER_LIP + anatomy.LOWER_LIP)
_SKIN = np.arange(anatomy.SKIN_POINTS)
_PLACE_NOISE, _FACE_NOISE, _EYE_NOISE = 0.002, 0.0016, 0.0016
"""In face sizes."""
_SETTLE_SECONDS = 0.15
_SHARP_PIXELS, _GRAIN_PIXELS = 400, 120
"""The tracker jitters more on a face of fewer pixels than these, outright or a level of grain."""


class _Steady:
    """Follows points at once when they move well beyond `noise`, and not at all within it.

    A low-pass filter that opens with distance is followed by a little slack, as in a loose gear.
    """

    def __init__(self, points: Floats, watched: slice | Floats = slice(None)) -> None:
        self._smooth, self._held, self._watched = points, points, watched

    def __call__(self, points: Floats, noise: float, seconds: float) -> Floats:
        rate = (1 + (self._distance(points - self._smooth) / noise) ** 2) / _SETTLE_SECONDS
        self._smooth = self._smooth + (points - self._smooth) * -math.expm1(-rate * seconds)
        gap = self._smooth - self._held
        slack = 0.6 * noise
        self._held = self._held + gap * (1 - slack / max(self._distance(gap), slack))
        return self._held

    def _distance(self, change: Floats) -> float:
        watched = change[self._watched]
        return math.sqrt(np.vdot(watched, watched) / len(watched))


class SteadyReader:
    """Filters the head's place, the eyes and the rest of the face apart from each other."""

    def __init__(self, triangles: NDArray[np.int32]) -> None:
        self._triangles = triangles
        self._first: Head | None = None
        self._time = 0.0

    def read(self, view: View) -> Motion:
        assert view.face is not None
        points = view.face.points
        seconds = view.time - self._time if view.time > self._time else 1 / 30
        self._time = view.time
        if self._first is None or view.restarted:
            self._first = Head.of(points)
            self._grain = _grain(view.image, view.face)
            self._aligner = Aligner(view.image, view.face, self._triangles)
            self._place = _Steady(self._first.points, np.array(anatomy.RIGID))
            self._face = _Steady(self._first.shape, np.concatenate([_LIPS, _SKIN[::12]]))
            self._eyes = _Steady(self._first.shape[_EYES])
            return {"points": points}

        head = self._first.moved_to(self._aligner.points(view.image, view.face))
        noise = max(1, (_SHARP_PIXELS / head.size) ** 0.7, _GRAIN_PIXELS * self._grain / head.size)
        bare = Head(head.pivot, head.size, head.rotation, self._first.shape)
        place = self._first.moved_to(
            self._place(bare.points, _PLACE_NOISE * noise * head.size, seconds)
        )
        shape = self._face(head.shape, _FACE_NOISE * noise, seconds).copy()
        shape[_EYES] = self._eyes(head.shape[_EYES], _EYE_NOISE * noise, seconds)
        steady = Head(place.pivot, place.size, place.rotation, shape)
        return {"points": steady.points.astype(np.float32)}


def _grain(image: Image, face: Face) -> float:
    """The standard deviation of the face's noise, in grey levels, from its finest detail."""
    left, top, right, bottom = np.maximum(face.box, 0).astype(int)
    grey = image[top:bottom, left:right, :3] @ np.full(3, 1 / 3, np.float32)
    finest = np.diff(np.diff(grey, 2, axis=0), 2, axis=1)
    return float(np.median(np.abs(finest))) / (6 * 0.6745) if finest.size else 0.0
