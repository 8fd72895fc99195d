"""Corrects a driver's landmarks by optical flow, so that they stick to its skin.

The network places points by what faces usually look like, a pixel or two off in every frame and
short of the full way in a smile. Warped onto the first frame by its landmarks, a frame shows that
error as a small optical flow, which is measured (Lucas and Kanade) and taken out.
"""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.faces import FLOW_CELL, fine_detail, optical_flow
from .....ops.arrays.raster import cut_picture, draw_mesh
from ...images import Image
from ...tracking import Face
from . import anatomy
from .curves import Floats, ramp, soft_limit

# In pixels of the working picture.
_FACE, _SIDE = 128, 152
_LARGEST_CORRECTION = 2.5
_SHADING_SIGMA = 3  # as in `fine_detail`
# In grey levels.
_FLAT_SKIN = 0.3  # skin with a smaller squared gradient is not moved
_OUTLIER = 4.0
# The cosine of the head's turn. Turned far, it no longer looks like the first frame.
_TRUSTED_TURN = np.cos(np.radians(35)), np.cos(np.radians(15))


class Aligner:
    def __init__(self, image: Image, face: Face, triangles: NDArray[np.int32]) -> None:
        self._first, self._triangles = face, triangles
        self._points = _working_points(face)
        self._cells = ((self._points + 0.5) / FLOW_CELL - 0.5)[None]
        covered = self._warp_to_first(np.full((_SIDE, _SIDE), 255, np.uint8), face)
        self._mask = cv2.erode(covered, np.ones((3, 3), np.uint8)).astype(np.float32) / 255
        self._coverage = cv2.GaussianBlur(self._mask, (0, 0), _SHADING_SIGMA) + 1e-4
        self._first_detail = self._detail(image, face)
        self._gradients = [np.gradient(self._first_detail, axis=axis) for axis in (1, 0)]

    def points(self, image: Image, face: Face) -> NDArray[np.float32]:
        """Return the corrected landmarks of a later frame."""
        trust = ramp((self._first.rotation.T @ face.rotation)[2, 2], *_TRUSTED_TURN)
        if not trust:
            return face.points
        detail = self._detail(image, face)
        flow = optical_flow(
            self._first_detail, self._gradients, self._mask, detail, _FLAT_SKIN, _OUTLIER
        )
        border = cv2.BORDER_REPLICATE
        errors = cv2.remap(flow, self._cells, None, cv2.INTER_LINEAR, borderMode=border)[0]
        errors[anatomy.EYES] = errors[anatomy.EYES].mean(axis=1, keepdims=True)
        to_frame = (face.rotation @ self._first.rotation.T)[:2, :2] * (trust * face.size / _FACE)
        points = face.points.copy()
        points[:, :2] += soft_limit(errors, _LARGEST_CORRECTION) @ to_frame.T
        return points

    def _detail(self, image: Image, face: Face) -> Floats:
        """Return the face without its shading, warped to the first frame's landmarks."""
        step = max(face.size, 1) / _FACE
        x, y = face.center - step * _SIDE / 2
        grey = cut_picture(image, np.array([[step, 0, x], [0, step, y]]), (_SIDE, _SIDE), 2)
        return fine_detail(self._warp_to_first(grey, face), self._mask, self._coverage)

    def _warp_to_first(self, grey: Image, face: Face) -> Image:
        out = np.zeros_like(grey)
        draw_mesh(grey, _working_points(face), self._points, self._triangles, out)
        return out


def _working_points(face: Face) -> Floats:
    points = (face.points[:, :2] - face.center) * (_FACE / max(face.size, 1)) + _SIDE / 2
    return points.astype(np.float32)
