"""Makes a driver's landmarks stick to its skin.

The network places points by what faces usually look like, a pixel or two off in every frame and
short of the full way in a smile. Laid back onto the first frame by its landmarks, a frame shows
that error as a small optical flow, which is measured (Lucas and Kanade) and taken out.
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
_FARTHEST = 2.5

_STIFFNESS = 0.3
"""Skin whose squared gradient is below this is not moved."""
_OUTLIER_LEVELS = 4.0
_EYES = np.concatenate([anatomy.UPPER_LIDS, anatomy.LOWER_LIDS, anatomy.IRISES], axis=1)


class Aligner:
    def __init__(self, image: Image, face: Face, triangles: NDArray[np.int32]) -> None:
        self._first, self._triangles = face, triangles
        self._places = _placed(face)
        self._cells = ((self._places + 0.5) / FLOW_CELL - 0.5)[None]
        covered = self._laid_back(np.full((_SIDE, _SIDE), 255, np.uint8), face)
        self._mask = cv2.erode(covered, np.ones((3, 3), np.uint8)).astype(np.float32) / 255
        self._coverage = cv2.GaussianBlur(self._mask, (0, 0), 3) + 1e-4
        self._first_detail = self._detail(image, face)
        self._slopes = [np.gradient(self._first_detail, axis=axis) for axis in (1, 0)]

    def points(self, image: Image, face: Face) -> NDArray[np.float32]:
        turn = self._first.rotation.T @ face.rotation
        # A head that has turned far no longer looks like the first frame.
        trust = ramp(turn[2, 2], np.cos(np.radians(35)), np.cos(np.radians(15)))
        if not trust:
            return face.points
        detail = self._detail(image, face)
        flow = optical_flow(
            self._first_detail, self._slopes, self._mask, detail, _STIFFNESS, _OUTLIER_LEVELS
        )
        border = cv2.BORDER_REPLICATE
        ways = cv2.remap(flow, self._cells, None, cv2.INTER_LINEAR, borderMode=border)[0]
        ways[_EYES] = ways[_EYES].mean(axis=1, keepdims=True)
        onward = (face.rotation @ self._first.rotation.T)[:2, :2] * (trust * face.size / _FACE)
        points = face.points.copy()
        points[:, :2] += soft_limit(ways, _FARTHEST) @ onward.T
        return points

    def _detail(self, image: Image, face: Face) -> Floats:
        """The face without its shading, and with its points where the first frame has them."""
        step = max(face.size, 1) / _FACE
        x, y = face.center - step * _SIDE / 2
        grey = cut_picture(image, np.array([[step, 0, x], [0, step, y]]), (_SIDE, _SIDE), 2)
        return fine_detail(self._laid_back(grey, face), self._mask, self._coverage)

    def _laid_back(self, grey: Image, face: Face) -> Image:
        out = np.zeros_like(grey)
        draw_mesh(grey, _placed(face), self._places, self._triangles, out)
        return out


def _placed(face: Face) -> Floats:
    places = (face.points[:, :2] - face.center) * (_FACE / max(face.size, 1)) + _SIDE / 2
    return places.astype(np.float32)
