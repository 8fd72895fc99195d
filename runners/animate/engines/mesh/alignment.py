"""Makes a driver's landmarks stick to its skin.

The network places points by what faces usually look like, a pixel or two off in every frame and
short of the full way in a smile. Laid back onto the first frame by its landmarks, a frame shows
that error as a small optical flow, which is measured (Lucas and Kanade) and taken out.
"""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.raster import draw_mesh
from ...images import Image
from ...tracking import Face
from . import anatomy
from .curves import Floats, ramp, soft_limit

# In pixels of the working picture.
_FACE, _SIDE = 128, 152
_CELL = 4
_FARTHEST = 2.5

_STIFFNESS = 0.3
"""Skin whose squared gradient is below this is not moved."""
_OUTLIER_LEVELS = 4.0
_EYES = np.concatenate([anatomy.UPPER_LIDS, anatomy.LOWER_LIDS, anatomy.IRISES], axis=1)
_GRID = np.dstack(np.meshgrid(range(_SIDE), range(_SIDE))).astype(np.float32)


class Aligner:
    def __init__(self, image: Image, face: Face, triangles: NDArray[np.int32]) -> None:
        self._first, self._triangles = face, triangles
        self._places = _placed(face)
        grey, covered = self._laid_back(image, face)
        self._mask = cv2.erode(covered, np.ones((3, 3), np.uint8)).astype(np.float32) / 255
        self._coverage = cv2.GaussianBlur(self._mask, (0, 0), 3) + 1e-4
        self._detail = self._without_shading(grey)
        self._dy, self._dx = np.gradient(self._detail)

    def points(self, image: Image, face: Face) -> NDArray[np.float32]:
        turn = self._first.rotation.T @ face.rotation
        # A head that has turned far no longer looks like the first frame.
        trust = ramp(turn[2, 2], np.cos(np.radians(35)), np.cos(np.radians(15)))
        if not trust:
            return face.points
        flow = self._flow(self._without_shading(self._laid_back(image, face)[0]))
        ways = cv2.remap(flow, self._places[None], None, cv2.INTER_LINEAR)[0]
        ways[_EYES] = ways[_EYES].mean(axis=1, keepdims=True)
        onward = (face.rotation @ self._first.rotation.T)[:2, :2] * (trust * face.size / _FACE)
        points = face.points.copy()
        points[:, :2] += soft_limit(ways, _FARTHEST) @ onward.T
        return points

    def _laid_back(self, image: Image, face: Face) -> tuple[Floats, Floats]:
        """The face in grey with its points where the first frame has them, and what it covers."""
        scale = 2 * _FACE / max(face.size, 1)
        matrix = np.column_stack([scale * np.eye(2), _SIDE + 0.5 - scale * face.center])
        large = cv2.warpAffine(image, matrix, (2 * _SIDE, 2 * _SIDE))
        small = cv2.resize(large, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        picture = np.asarray(cv2.cvtColor(small[..., :3], cv2.COLOR_RGB2RGBA), np.uint8)
        out = np.zeros_like(picture)
        draw_mesh(picture, _placed(face), self._places, self._triangles, out)
        return cv2.cvtColor(out, cv2.COLOR_RGBA2GRAY), out[..., 3]

    def _without_shading(self, grey: Floats) -> Floats:
        masked = grey * self._mask
        shading = cv2.GaussianBlur(masked, (0, 0), 3) / self._coverage
        return cv2.GaussianBlur(masked - shading * self._mask, (5, 5), 0.8)

    def _flow(self, detail: Floats) -> Floats:
        dx, dy, flow = self._dx, self._dy, np.zeros_like(_GRID)
        for _ in range(2):
            error = cv2.remap(detail, _GRID + flow, None, cv2.INTER_LINEAR) - self._detail
            weight = self._mask / (1 + cv2.blur(error * error, (5, 5)) / _OUTLIER_LEVELS**2)
            wanted = dx * flow[..., 0] + dy * flow[..., 1] - error
            wx, wy = weight * dx, weight * dy
            xx, xy, yy, x, y = map(_pooled, (wx * dx, wx * dy, wy * dy, wx * wanted, wy * wanted))
            xx, yy = xx + _STIFFNESS, yy + _STIFFNESS
            coarse = np.dstack([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy * xy)[..., None]
            flow = cv2.resize(coarse, (_SIDE, _SIDE))
        return flow


def _placed(face: Face) -> Floats:
    places = (face.points[:, :2] - face.center) * (_FACE / max(face.size, 1)) + _SIDE / 2
    return places.astype(np.float32)


def _pooled(values: Floats) -> Floats:
    cells = cv2.resize(values, (_SIDE // _CELL,) * 2, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(cells, (7, 7), 1.0)
