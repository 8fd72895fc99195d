"""The turned square of a picture that a network looks at."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from .face import EYE_CORNERS, Box, Face, Image

SIDE = 192
"""Both networks take this many pixels a side."""

MARGIN = 1.5
"""The mesh network expects a window of this many face sizes."""


@dataclass(frozen=True)
class Window:
    """Centre and side in pixels; `angle` in radians, clockwise on the screen."""

    x: float
    y: float
    side: float
    angle: float = 0.0

    @classmethod
    def around_box(cls, box: Box, angle: float = 0.0) -> Window:
        left, top, right, bottom = box
        side = MARGIN * max(right - left, bottom - top, 1.0)
        return cls((left + right) / 2, (top + bottom) / 2, side, angle)

    @classmethod
    def around(cls, face: Face) -> Window:
        dx, dy = face.points[EYE_CORNERS[1][1], :2] - face.points[EYE_CORNERS[0][0], :2]
        return cls.around_box(face.box, float(np.arctan2(dy, dx)))

    def distance(self, other: Window) -> float:
        """How far the two are apart, as a share of the side."""
        shift = np.hypot(self.x - other.x, self.y - other.y) / self.side
        return float(
            max(shift, abs(np.log(other.side / self.side)) / 2, abs(self._turn(other)) / 2)
        )

    def toward(self, other: Window, share: float) -> Window:
        return Window(
            self.x + share * (other.x - self.x),
            self.y + share * (other.y - self.y),
            self.side + share * (other.side - self.side),
            self.angle + share * self._turn(other),
        )

    def _turn(self, other: Window) -> float:
        return (other.angle - self.angle + np.pi) % (2 * np.pi) - np.pi

    def _matrix(self, pixels: int) -> NDArray[np.float64]:
        """Takes a point of a crop, `pixels` wide and with its corner at 0, into the picture."""
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        linear = np.array([[cos, -sin], [sin, cos]]) * (self.side / pixels)
        return np.column_stack([linear, (self.x, self.y) - linear.sum(axis=1) * (pixels / 2)])

    def to_picture(self, points: NDArray[np.float32]) -> NDArray[np.float32]:
        """Takes (..., 2) points from a network's output into the picture."""
        matrix = self._matrix(SIDE)
        return (points @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32)

    def crop(self, image: Image, border: int) -> NDArray[np.float32]:
        """A (1, 3, SIDE, SIDE) network input in [0, 1]."""
        # Averaging four samples a pixel keeps sensor noise and aliasing out of the landmarks.
        pixels = 2 * SIDE if self.side > 1.5 * SIDE else SIDE
        matrix = self._matrix(pixels)
        matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crop = cv2.warpAffine(image, matrix, (pixels, pixels), flags=flags, borderMode=border)
        crop = cv2.resize(crop, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        planes = np.stack(cv2.split(crop)[:3])[None]
        return np.multiply(planes, np.float32(1 / 255), dtype=np.float32)
