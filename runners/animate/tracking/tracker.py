"""Follows one face through a clip."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..geometry import Square
from ..images import Image
from .face import Face
from .finder import FaceFinder, same_face, views

_THUMBNAIL = 24  # in pixels a side
# A cut changes a thumbnail, and its sorted colours, by more grey levels than these.
_CUT_LEVELS, _CUT_COLOURS = 22.0, 10.0
_CUT_OVER_USUAL, _USUAL_FOLLOWS = 3, 0.3  # and by this many times a running mean of its change
_OTHER_SHOT_LEVELS = 18
# In sides of the window.
_SLACK = 0.012  # the window stays put within this, so that it feeds no noise back
_REFIT = 0.06  # a face this far from its window is measured again from a better one
_SURVEY_FRAMES = 15  # other faces are looked for this often, so that none is later taken for ours


class FaceTracker:
    """Stays on one face: `start`, or else the largest in the first frame that has any.

    After a loss or a cut it takes the face nearest to where its own was, but never one that
    it has seen beside its own. `restarted` is true for the first face after a start, a loss or
    a cut: earlier frames say nothing of that one, so smoothing should begin anew. `shot` goes
    up by one whenever the face returns in a picture that looks different.
    """

    def __init__(self, finder: FaceFinder, start: Face | None = None) -> None:
        self.restarted, self.shot = False, 0
        self._last_seen_in: Image | None = None
        self._finder = finder
        self._window = start.window if start else None
        self._locked = False
        self._others: list[Square] = []
        self._frames = 0
        self._thumbnail: NDArray[np.float32] | None = None
        self._usual_change = 0.0

    def track(self, frame: Image) -> Face | None:
        """Return the face in the next frame, or None while it is absent."""
        self._frames += 1
        cut = self._is_cut(frame)
        face = self._follow(frame) if self._locked and not cut else None
        self.restarted = face is None
        if face is None:
            face = self._search(frame)
            self.restarted = self._locked = face is not None
            if face:
                self._window = face.window
        if face and (self.restarted or self._frames % _SURVEY_FRAMES == 0):
            found = self._finder.detect(frame, next(views(frame)))
            self._others = [w for w in found if not same_face(w, face.window)]
        if self.restarted and self._last_seen_in is not None:
            change = _thumbnail(frame) - _thumbnail(self._last_seen_in)
            self.shot += bool(np.abs(change - change.mean()).mean() > _OTHER_SHOT_LEVELS)
        self._last_seen_in = frame if face else self._last_seen_in
        return face

    def _follow(self, frame: Image) -> Face | None:
        assert self._window is not None
        face = self._finder.landmarks(frame, self._window)
        if face and self._window.distance(face.window) > _REFIT:
            self._window = face.window
            face = self._finder.landmarks(frame, self._window)
        if face is None:
            return None
        fitted = face.window
        if any(other.distance(fitted) < _REFIT for other in self._others):
            return None
        distance = self._window.distance(fitted)
        if distance > _SLACK:
            self._window = self._window.toward(fitted, 1 - _SLACK / distance)
        return face

    def _search(self, frame: Image) -> Face | None:
        last = self._window
        # The whole frame every time, and the other views in turn, to keep absent frames cheap.
        whole, *parts = views(frame)
        if last is None and self._frames == 1:
            return next(iter(self._finder.find(frame)), None)
        places = [whole, parts[self._frames % len(parts)]]
        if last is not None:
            places.insert(0, Square(last.x, last.y, 2 * last.side))
        found = [window for view in places for window in self._finder.detect(frame, view)]
        self._others = [
            min((w for w in found if same_face(w, other)), key=other.distance, default=other)
            for other in self._others
        ]
        found = [w for w in found if not any(same_face(w, other) for other in self._others)]
        found.sort(key=last.distance if last else lambda window: -window.side)
        return next(filter(None, (self._finder.confirm(frame, w) for w in found)), None)

    def _is_cut(self, frame: Image) -> bool:
        sparse: Any = cv2.resize(frame, (4 * _THUMBNAIL,) * 2, interpolation=cv2.INTER_NEAREST)
        previous, self._thumbnail = self._thumbnail, _thumbnail(sparse)
        if previous is None:
            return False
        changes = np.abs(self._thumbnail - previous)
        change = float(changes.sum()) / changes.size
        slight = change <= max(_CUT_LEVELS, _CUT_OVER_USUAL * self._usual_change)
        if slight or _same_colours(previous, self._thumbnail):
            self._usual_change += _USUAL_FOLLOWS * (change - self._usual_change)
            return False
        self._usual_change = change / _CUT_OVER_USUAL
        # A bystander whose part of the picture did not change is still there.
        scale = _THUMBNAIL / np.array(frame.shape[:2])
        self._others = [
            w for w in self._others if _change_around(changes, w, scale) < _CUT_LEVELS / 2
        ]
        return True


def _thumbnail(image: Image) -> NDArray[np.float32]:
    return cv2.resize(image, (_THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA).astype(np.float32)


def _same_colours(first: NDArray[np.float32], second: NDArray[np.float32]) -> bool:
    """Tell motion within a scene, which moves colours about, from a cut, which brings new ones."""
    before, after = (np.sort(x.reshape(-1, 3), axis=0) for x in (first, second))
    return bool(np.abs(after - before).mean() < _CUT_COLOURS)


def _change_around(
    changes: NDArray[np.float32], window: Square, scale: NDArray[np.float64]
) -> float:
    centre, reach = np.array([window.y, window.x]), window.side / 3
    top, left = np.clip((centre - reach) * scale, 0, _THUMBNAIL - 1).astype(int)
    bottom, right = np.clip((centre + reach) * scale, 0, _THUMBNAIL - 1).astype(int)
    return float(changes[top : bottom + 1, left : right + 1].mean())
