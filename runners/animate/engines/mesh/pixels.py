"""What is taken from a driver's pixels: the shading of its skin and the inside of its mouth.

A motion holds them beside its points, and motion files leave them out:

- `grey`: the face in grey, where `skin_matrix` puts it
- `mouth`: how much tooth and how much flesh each pixel shows, with the head level.
  `FULL` is as bright as a front tooth. It is empty while the lips are shut.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.faces import hold_still
from .....ops.arrays.raster import cut_picture
from ...geometry import Matrix
from ...images import Image
from ...tracking import Face
from ..protocol import Motion
from . import anatomy
from .curves import Floats, clamp, ramp
from .head import Head
from .palette import LUMA, Palette

FULL = 200
SKIN_FACE, SKIN_SIDE = 144, 160
"""The face's size and the picture's, in pixels."""
_MOUTH_AREA = np.array([0.52, 0.4])
"""In face sizes."""
_FINEST_MOUTH = 440
"""In pixels to a face size."""
_LIPS = anatomy.UPPER_LIP + anatomy.LOWER_LIP[::-1]


def skin_matrix(points: Floats) -> Matrix:
    """From the driver's frame to its `grey` picture."""
    left, top, right, bottom = Face(points).box
    scale = SKIN_FACE / max(right - left, bottom - top, 1e-3)
    x, y = (SKIN_SIDE - scale * (left + right)) / 2, (SKIN_SIDE - scale * (top + bottom)) / 2
    return np.array([[scale, 0, x], [0, scale, y]])


def _mouth_matrix(head: Head, width: int) -> Matrix:
    """From the driver's frame to its `mouth` picture of this width, in which the head is level."""
    x, y = head.rotation[:2, 0].tolist()
    scale = width / _MOUTH_AREA[0] / head.size / max(math.hypot(x, y), 1e-6)
    matrix = scale * np.array([[x, y, 0], [-y, x, 0]])
    left, middle, right = (head.points[anatomy.UPPER_LIP[::5]] @ matrix.T).tolist()
    matrix[:, 2] = (width - left[0] - right[0]) / 2, 0.17 * width - middle[1]
    return matrix


def lips_in_picture(head: Head, width: int) -> Floats:
    """(2, 11, 2): the upper and the lower inner lip in a `mouth` picture of this width."""
    lips = head.points[[anatomy.UPPER_LIP, anatomy.LOWER_LIP], :2]
    return cv2.transform(lips, _mouth_matrix(head, width))


class DriversMouth(NamedTuple):
    picture: Image
    lips: Floats

    @property
    def pixels(self) -> float:
        """How many of the picture's make a face size."""
        return float(self.picture.shape[1] / _MOUTH_AREA[0])

    def toothiness(self) -> float:
        """How much tooth most of the opening shows, from 0 to about 1."""
        outline = np.rint(np.concatenate([self.lips[0], self.lips[1, ::-1]])).astype(np.int32)
        if not len(self.picture):
            return 0
        between = cv2.fillPoly(np.zeros(self.picture.shape[:2], np.uint8), [outline], 1) > 0
        return float(np.percentile(self.picture[between, 0], 60)) / FULL if between.any() else 0


class _Denoiser:
    """Holds each pixel still until its surroundings change by more than the sensor's noise.

    The pictures may differ in height.
    """

    def __init__(self, noise: float) -> None:
        self._levels = 0.4 + 0.7 * noise, 1.5 + 2 * noise
        self._held: Image | None = None

    def __call__(self, picture: Image) -> Image:
        if self._held is not None:
            held = np.concatenate([self._held[: len(picture)], picture[len(self._held) :]])
            picture = hold_still(picture, held, *self._levels)
        self._held = picture
        return picture


class PixelReader:
    """Follows one shot. `grain` is the standard deviation of its noise, in grey levels."""

    def __init__(self, image: Image, head: Head, grain: float) -> None:
        palette = Palette.of(image, head)
        self._expected = self._teeth = max(float(palette.white @ LUMA), 1)
        self._teeth_seen = 0.0
        lip, skin, white = (_redness(*c[:2]) for c in (palette.lip, palette.skin, palette.white))
        flesh = float(np.clip(lip, skin + 0.03, skin + 0.1))
        tooth = max(0.35 * flesh, min(float(white) + 0.04, 0.65 * flesh))
        self._rednesses = tooth, 1.15 * flesh
        self._in_colour = flesh > 0.045
        self._mouth_size = (_MOUTH_AREA * np.clip(head.size, 32, _FINEST_MOUTH)).astype(int)
        self._skin = _Denoiser(grain * min(1.5 * SKIN_FACE / head.size, 1))
        self._mouth = _Denoiser(grain)

    def read(self, image: Image, head: Head) -> Motion:
        skin = _cut(image, skin_matrix(head.points), (SKIN_SIDE, SKIN_SIDE))
        return {"grey": self._skin(skin), "mouth": self._inside(image, head)}

    def _inside(self, image: Image, head: Head) -> Image:
        width, height = self._mouth_size.tolist()
        if head.lip_gap < 0.003:
            return np.zeros((0, width, 2), np.uint8)
        matrix = _mouth_matrix(head, width)
        lips = cv2.transform(head.points[None, _LIPS, :2], matrix)[0]
        rows = int(clamp(lips[:, 1].max() + 0.04 * width, 4, height))
        picture = self._mouth(_cut(image, matrix, (rows, width, 3)))
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
        if self._in_colour:
            red, green, _ = cv2.split(cv2.blur(picture, (3, 3)).astype(np.float32))
            flesh = ramp(_redness(red, green), *self._rednesses)
        else:
            flesh = ramp(grey / self._expected, 0.7, 0.4)
        between = cv2.fillPoly(np.zeros(grey.shape, np.uint8), [np.rint(lips).astype(np.int32)], 1)
        self._learn_teeth(grey[(between > 0) & (flesh < 0.5) & (grey > 0.45 * self._expected)])
        amounts = cv2.merge([grey * (1 - flesh), grey * flesh])
        return np.asarray(cv2.convertScaleAbs(amounts, alpha=FULL / self._teeth), np.uint8)

    def _learn_teeth(self, greys: NDArray[np.float32]) -> None:
        """A running mean of the teeth's brightness, to which wide smiles add the most."""
        weight = min(len(greys) / (0.02 * int(self._mouth_size.prod())), 1) ** 2
        if weight > 0.01:
            level = (
                clamp(np.sort(greys)[len(greys) * 9 // 10] / self._expected, 0.65, 1.4)
                * self._expected
            )
            self._teeth_seen = min(self._teeth_seen + weight, 30)
            change = (float(level) - self._teeth) * weight / (self._teeth_seen + 0.05)
            self._teeth += change if abs(level - self._teeth) > 3 else 0


def _redness(red: Floats, green: Floats) -> Floats:
    return (red - green) / (red + green + 20)


def _cut(image: Image, matrix: Matrix, shape: tuple[int, ...]) -> Image:
    samples = 2 if np.hypot(*matrix[0, :2]) < 0.55 else 1
    return cut_picture(image, cv2.invertAffineTransform(matrix), shape, samples)
