"""Tracks the lips in clips of the GRID corpus (Cooke, Barker, Cunningham and Shao 2006)."""

from __future__ import annotations

from pathlib import Path

import av
import numpy as np

from voxwarp.runners.animate.tracking import FaceFinder, FaceTracker

from .examples import LABEL_RATE

_FPS = 25
_WIDE_OPENING = 0.28
"""The first speaker's gap over his mouth's width, for a wide ah."""
_USUAL_WIDTH, _ROUNDED_BY = 0.595, 0.07
"""Of his mouth, in spans of his eyes."""


def landmarks(clip: Path, finder: FaceFinder) -> np.ndarray | None:
    """Return (frames, 478, 3) points, or None if the face is ever lost."""
    tracker = FaceTracker(finder)
    with av.open(clip) as container:
        faces = [tracker.track(f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]
    return np.array([face.points for face in faces]) if all(faces) else None


def shapes(points: np.ndarray, length: int) -> np.ndarray:
    """Return the opening (1 is a wide ah) and the rounding, `length` values at `LABEL_RATE`."""

    def distance(first: int, second: int) -> np.ndarray:
        lengths = np.linalg.norm(points[:, first, :2] - points[:, second, :2], axis=1)
        return np.interp(np.arange(length) * _FPS / LABEL_RATE, np.arange(len(points)), lengths)

    width = distance(61, 291)
    opening = distance(13, 14) / np.median(width) / _WIDE_OPENING
    return np.array([opening, (_USUAL_WIDTH - width / distance(33, 263)) / _ROUNDED_BY])
