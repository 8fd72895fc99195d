"""Turned squares of a picture, the crops that they cut from it, and rotations in space."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .images import Image

CROP = 512
"""A crop's side in pixels."""

Matrix = NDArray[np.float64]
"""(2, 3), from the picture's pixels to the crop's. Pixel centres lie at whole coordinates."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

_ALIASES_BELOW = 0.4


@dataclass(frozen=True)
class Framing:
    """A square's side in face sizes, and its offset right and down as a share of that side."""

    scale: float
    x: float = 0.0
    y: float = 0.0


@dataclass(frozen=True)
class Square:
    """A square by its centre and side in pixels. `angle` is in radians, clockwise on the screen."""

    x: float
    y: float
    side: float
    angle: float = 0.0

    @classmethod
    def around_points(
        cls, points: NDArray[Any], eyes: NDArray[Any], mouth: NDArray[Any], framing: Framing
    ) -> Square:
        """The line from the mean of `eyes` to the mean of `mouth` points down the square."""
        down = mouth.mean(axis=0, dtype=np.float64) - eyes.mean(axis=0, dtype=np.float64)
        angle = math.atan2(-down[0], down[1]) if np.hypot(*down) > 1e-3 else 0.0
        axes = _axes(angle)
        upright = points @ axes.T
        low, high = upright.min(axis=0), upright.max(axis=0)
        side = max(framing.scale * float((high - low).max()), 1e-3)
        x, y = ((low + high) / 2 + side * np.array([framing.x, framing.y])) @ axes
        return cls(float(x), float(y), side, angle)

    @classmethod
    def around_box(cls, box: Box, framing: Framing, angle: float = 0.0) -> Square:
        left, top, right, bottom = box
        side = framing.scale * max(right - left, bottom - top, 1.0)
        x, y = (left + right) / 2 + framing.x * side, (top + bottom) / 2 + framing.y * side
        return cls(x, y, side, angle)

    def upright(self) -> Square:
        return Square(self.x, self.y, self.side)

    def matrix(self, pixels: int = CROP) -> Matrix:
        linear = _axes(self.angle) * (pixels / self.side)
        return np.column_stack([linear, pixels / 2 - linear @ (self.x, self.y)])

    def inverse(self, pixels: int) -> Matrix:
        """Return the matrix from the crop's pixels back to the picture's."""
        cos, sin = (self.side / pixels * f(self.angle) for f in (math.cos, math.sin))
        x, y = self.x - (cos - sin) * pixels / 2, self.y - (sin + cos) * pixels / 2
        return np.array([[cos, -sin, x], [sin, cos, y]])

    def distance(self, other: Square) -> float:
        """Return how far the two squares are apart, as a share of the side."""
        shift = np.hypot(self.x - other.x, self.y - other.y) / self.side
        return float(
            max(shift, abs(np.log(other.side / self.side)) / 2, abs(self._turn(other)) / 2)
        )

    def toward(self, other: Square, share: float) -> Square:
        return Square(
            self.x + share * (other.x - self.x),
            self.y + share * (other.y - self.y),
            self.side + share * (other.side - self.side),
            self.angle + share * self._turn(other),
        )

    def _turn(self, other: Square) -> float:
        return (other.angle - self.angle + np.pi) % (2 * np.pi) - np.pi

    def following(self, other: Square) -> Square:
        """Move and resize this square just enough to keep the face of `other` well inside."""
        side = min(max(self.side, other.side / 1.4), other.side * 1.4)
        x, y = (
            min(max(own, theirs - 0.2 * side), theirs + 0.2 * side)
            for own, theirs in ((self.x, other.x), (self.y, other.y))
        )
        return Square(x, y, side)


class MeanSquare:
    """The upright mean of squares that come one at a time."""

    def __init__(self) -> None:
        self._sum = np.zeros(4)

    def add(self, square: Square) -> None:
        self._sum += (square.x, square.y, square.side, 1)

    def value(self) -> Square:
        return Square(*(self._sum[:3] / self._sum[3]).tolist())


def whole(shape: Sequence[int]) -> Matrix:
    """Return the crop that is a whole picture of this shape, stretched to a square."""
    across, down = CROP / shape[1], CROP / shape[0]
    return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]])


def widened(matrix: Matrix, factor: float) -> Matrix:
    """Return the crop with the same centre and `factor` times the side."""
    if factor == 1:
        return matrix
    return (matrix - [0, 0, CROP / 2]) / factor + [0, 0, CROP / 2]


def cut(image: Image, matrix: Matrix, pixels: int = CROP) -> Image:
    """Cut the crop out of the picture. It is black where it leaves the picture."""
    if is_whole(image, matrix):
        return resize(image, pixels, pixels)
    scale = math.sqrt(abs(np.linalg.det(matrix[:, :2])))
    if scale >= _ALIASES_BELOW:
        return np.asarray(cv2.warpAffine(image, matrix, (pixels, pixels)), np.uint8)
    samples = min(math.ceil(1 / scale), 8)
    finer = matrix * samples
    finer[:, 2] += (samples - 1) / 2
    large = cv2.warpAffine(image, finer, (pixels * samples,) * 2)
    return np.asarray(cv2.resize(large, (pixels,) * 2, interpolation=cv2.INTER_AREA), np.uint8)


def is_whole(image: Image, matrix: Matrix) -> bool:
    return np.array_equal(matrix, whole(image.shape))


def resize(image: Image, width: int, height: int) -> Image:
    """Resize bilinearly, as LivePortrait does, unless that would skip most of the pixels."""
    aliases = width < image.shape[1] * _ALIASES_BELOW / 2
    method = cv2.INTER_AREA if aliases else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=method), np.uint8)


def bounds(matrix: Matrix, shape: Sequence[int]) -> tuple[slice, slice]:
    """Return the rows and columns of a picture that its crop can touch."""
    corners = np.array([[x, y, 1] for x in (-1, CROP) for y in (-1, CROP)])
    corners = corners @ cv2.invertAffineTransform(matrix).T
    left, top = np.clip(np.floor(corners.min(axis=0)), 0, shape[1::-1]).astype(int).tolist()
    right, bottom = np.clip(np.ceil(corners.max(axis=0)), 0, shape[1::-1]).astype(int).tolist()
    return slice(top, bottom), slice(left, right)


def uncut(
    crop: NDArray[Any], matrix: Matrix, area: tuple[slice, slice], border: int = cv2.BORDER_CONSTANT
) -> NDArray[Any]:
    """Lay a crop back over an area of its picture, by default with zeros around it."""
    rows, columns = area
    local = np.column_stack([matrix[:, :2], matrix @ (columns.start, rows.start, 1)])
    size = columns.stop - columns.start, rows.stop - rows.start
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(crop, local, size, flags=flags, borderMode=border)


def limited_size(height: int, width: int, limit: int | None) -> tuple[int, int]:
    longer = max(height, width)
    if not limit or longer <= limit:
        return height, width
    return max(int(height * limit // longer), 1), max(int(width * limit // longer), 1)


def rotation_matrix(angles: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the rotation by pitch, then yaw, then roll, all in degrees.

    Positive pitch looks down, positive yaw turns the nose to the picture's left, and positive
    roll is clockwise on the screen.
    """
    radians = np.radians(angles)
    (cp, cy, cr), (sp, sy, sr) = np.cos(radians).tolist(), np.sin(radians).tolist()
    turned = np.array([[cy, sy * sp, sy * cp], [0, cp, -sp], [-sy, cy * sp, cy * cp]])
    return np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]]) @ turned


def rotation_angles(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the pitch, yaw and roll from which `rotation_matrix` makes this matrix."""
    (xx, _, _), (yx, _, _), (zx, zy, zz) = matrix.tolist()
    return np.degrees([math.atan2(zy, zz), math.atan2(-zx, math.hypot(xx, yx)), math.atan2(yx, xx)])


def _axes(angle: float) -> NDArray[np.float64]:
    """Return a square's right and down directions, as rows."""
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[cos, sin], [-sin, cos]])
