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

# The tracker's jitter on a large, clean face, in face sizes.
_POSE_NOISE, _FACE_NOISE = 0.002, 0.0016
# It grows on a face of fewer pixels than these: outright, or for each grey level of noise.
_SHARP_PIXELS, _SMALLNESS_POWER, _NOISY_PIXELS = 400, 0.7, 120
_DEAD_BAND = 0.6  # as a share of the jitter
_SETTLE_SECONDS = 0.15

_EYES = np.unique(anatomy.EYES)
_WATCHED = np.concatenate([np.unique(anatomy.INNER_LIPS), range(0, anatomy.SKIN_POINTS, 12)])


class _JitterFilter:
    """Follows points at once when they move well beyond `noise`, and not at all within it.

    It is a low-pass filter that opens with distance, and then a dead band. The distance is that
    of the `watched` points.
    """

    def __init__(self, points: Floats, watched: slice | Floats = slice(None)) -> None:
        self._smooth, self._held, self._watched = points, points, watched

    def __call__(self, points: Floats, noise: float, seconds: float) -> Floats:
        rate = (1 + (self._distance(points - self._smooth) / noise) ** 2) / _SETTLE_SECONDS
        self._smooth = self._smooth + (points - self._smooth) * -math.expm1(-rate * seconds)
        gap, band = self._smooth - self._held, _DEAD_BAND * noise
        self._held = self._held + gap * (1 - band / max(self._distance(gap), band))
        return self._held

    def _distance(self, change: Floats) -> float:
        watched = change[self._watched]
        return math.sqrt(np.vdot(watched, watched) / len(watched))


class SteadyReader:
    """Reads a face's landmarks, with a filter each for its pose, its eyes and the rest."""

    def __init__(self, triangles: NDArray[np.int32]) -> None:
        self._triangles = triangles
        self._first: Head | None = None
        self._time = 0.0

    def read(self, view: View) -> Motion:
        assert view.face is not None
        seconds = view.time - self._time if view.time > self._time else 1 / 30
        self._time = view.time
        if self._first is None or view.restarted:
            self._first = Head.of(view.face.points)
            self._noise = _sensor_noise(view.image, view.face)
            self._aligner = Aligner(view.image, view.face, self._triangles)
            self._pose = _JitterFilter(self._first.points, np.array(anatomy.RIGID))
            self._face = _JitterFilter(self._first.shape, _WATCHED)
            self._eyes = _JitterFilter(self._first.shape[_EYES])
            return {"points": view.face.points}

        head = self._first.moved_to(self._aligner.points(view.image, view.face))
        smallness = (_SHARP_PIXELS / head.size) ** _SMALLNESS_POWER
        noise = max(1, smallness, _NOISY_PIXELS * self._noise / head.size)
        posed = head.with_shape(self._first.shape).points
        pose = self._first.moved_to(self._pose(posed, _POSE_NOISE * noise * head.size, seconds))
        shape = self._face(head.shape, _FACE_NOISE * noise, seconds).copy()
        shape[_EYES] = self._eyes(head.shape[_EYES], _FACE_NOISE * noise, seconds)
        return {"points": pose.with_shape(shape).points.astype(np.float32)}


def _sensor_noise(image: Image, face: Face) -> float:
    """Estimate the noise's standard deviation in grey levels, from the face's finest detail."""
    left, top, right, bottom = np.maximum(face.box, 0).astype(int)
    grey = image[top:bottom, left:right, :3] @ np.full(3, 1 / 3, np.float32)
    finest = np.diff(np.diff(grey, 2, axis=0), 2, axis=1)
    # The differences amplify noise 6 times, and a normal distribution's median size is 0.6745.
    return float(np.median(np.abs(finest))) / (6 * 0.6745) if finest.size else 0.0
