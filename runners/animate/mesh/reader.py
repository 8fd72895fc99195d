"""Takes the tracker's jitter out of a driving face, using earlier frames only."""

from __future__ import annotations

import numpy as np

from ..engine import Motion, View
from . import anatomy
from .curves import Floats
from .head import Head

_EYES = np.unique(np.concatenate([anatomy.UPPER_LIDS, anatomy.LOWER_LIDS, anatomy.IRISES], axis=1))
_LIPS = np.unique(anatomy.UPPER_LIP + anatomy.LOWER_LIP)
_SKIN = np.arange(anatomy.SKIN_POINTS)
_SETTLE_SECONDS = 0.15
_SHARP_PIXELS = 160
"""The tracker jitters more on a face smaller than this."""


class _Steady:
    """Follows points at once when they move well beyond `noise`, and not at all within it.

    A low-pass filter that opens with distance is followed by a little slack, as in a loose gear.
    """

    def __init__(self, points: Floats, watched: slice | list[int] | Floats = slice(None)) -> None:
        self._smooth, self._held, self._watched = points, points, watched

    def __call__(self, points: Floats, noise: float, seconds: float) -> Floats:
        rate = (1 + (self._distance(points - self._smooth) / noise) ** 2) / _SETTLE_SECONDS
        self._smooth = self._smooth + (points - self._smooth) * -np.expm1(-rate * seconds)
        gap = self._smooth - self._held
        slack = 0.6 * noise
        self._held = self._held + gap * (1 - slack / max(self._distance(gap), slack))
        return self._held

    def _distance(self, change: Floats) -> float:
        return float(np.sqrt(np.square(change[self._watched]).sum(axis=1).mean()))


class SteadyReader:
    """Filters the head's place, the eyes and the rest of the face apart from each other."""

    def __init__(self) -> None:
        self._first: Head | None = None
        self._time = 0.0

    def read(self, view: View) -> Motion:
        assert view.face is not None
        points = view.face.points
        seconds = view.time - self._time if view.time > self._time else 1 / 30
        self._time = view.time
        if self._first is None or view.restarted:
            self._first = Head.of(points)
            self._place = _Steady(self._first.points, anatomy.RIGID)
            self._face = _Steady(self._first.shape, np.concatenate([_LIPS, _SKIN[::12]]))
            self._eyes = _Steady(self._first.shape[_EYES])
            return {"points": points}

        head = self._first.moved_to(points)
        noise = max(1, _SHARP_PIXELS / head.size) ** 0.7
        bare = Head(head.pivot, head.size, head.rotation, self._first.shape)
        place = self._first.moved_to(self._place(bare.points, 0.005 * noise * head.size, seconds))
        shape = self._face(head.shape, 0.003 * noise, seconds).copy()
        shape[_EYES] = self._eyes(head.shape[_EYES], 0.002 * noise, seconds)
        steady = Head(place.pivot, place.size, place.rotation, shape)
        return {"points": steady.points.astype(np.float32)}
