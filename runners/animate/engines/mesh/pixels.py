"""What is taken from a driver's pixels: the shading of its skin and the inside of its mouth.

A motion holds them beside its points, and motion files leave them out:

- `grey`: the face in grey, where `skin_matrix` puts it
- `mouth`: how much tooth and how much flesh each pixel shows, with the head level.
  `FULL` is as bright as a front tooth. It is empty while the lips are shut.
"""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ...geometry import Matrix
from ...images import Image
from ..protocol import Motion
from . import anatomy
from .curves import Floats, ramp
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
    planes = np.ascontiguousarray(points[:, :2].T)
    low, high = planes.min(axis=1), planes.max(axis=1)
    scale = SKIN_FACE / max(float((high - low).max()), 1e-3)
    return np.column_stack([scale * np.eye(2), SKIN_SIDE / 2 - scale * (low + high) / 2])


def _mouth_matrix(head: Head, width: int) -> Matrix:
    """From the driver's frame to its `mouth` picture of this width, in which the head is level."""
    right = head.rotation[:2, 0] / max(np.hypot(*head.rotation[:2, 0]), 1e-6)
    linear = np.array([right, [-right[1], right[0]]]) * (width / _MOUTH_AREA[0] / head.size)
    lips = head.points[anatomy.UPPER_LIP, :2] @ linear.T
    anchor = (lips[0, 0] + lips[-1, 0]) / 2, lips[5, 1]
    return np.column_stack([linear, np.array([0.5, 0.17]) * width - anchor])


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
    """Holds each pixel still until its surroundings change by more than the sensor's noise."""

    def __init__(self, noise: float) -> None:
        levels = np.arange(256) / 8
        self._shares = ramp(levels, 0.4 + 0.7 * noise, 1.5 + 2 * noise).astype(np.float32)
        self._held: Image | None = None

    def __call__(self, picture: Image) -> Image:
        if self._held is not None:
            change = cv2.absdiff(picture, self._held)
            change = cv2.cvtColor(change, cv2.COLOR_RGB2GRAY) if change.ndim == 3 else change
            share = cv2.LUT(cv2.blur(cv2.convertScaleAbs(change, alpha=8), (5, 5)), self._shares)
            picture = np.asarray(cv2.blendLinear(picture, self._held, share, 1 - share), np.uint8)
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
        skin = _cut(image, skin_matrix(head.points), SKIN_SIDE, SKIN_SIDE)
        return {
            "grey": self._skin(np.asarray(cv2.cvtColor(skin, cv2.COLOR_RGB2GRAY), np.uint8)),
            "mouth": self._inside(image, head),
        }

    def _inside(self, image: Image, head: Head) -> Image:
        width, height = self._mouth_size.tolist()
        matrix = _mouth_matrix(head, width)
        lips = cv2.transform(head.points[None, _LIPS, :2], matrix)[0]
        if head.lip_gap < 0.003:
            return np.zeros((0, width, 2), np.uint8)
        picture = self._mouth(_cut(image, matrix, width, height))
        picture = picture[: int(np.clip(lips[:, 1].max() + 0.04 * width, 4, height))]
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
                np.clip(np.sort(greys)[len(greys) * 9 // 10] / self._expected, 0.65, 1.4)
                * self._expected
            )
            self._teeth_seen = min(self._teeth_seen + weight, 30)
            change = (float(level) - self._teeth) * weight / (self._teeth_seen + 0.05)
            self._teeth += change if abs(level - self._teeth) > 3 else 0


def _redness(red: Floats, green: Floats) -> Floats:
    return (red - green) / (red + green + 20)


def _cut(image: Image, matrix: Matrix, width: int, height: int) -> Image:
    samples = 2 if np.hypot(*matrix[0, :2]) < 0.55 else 1
    finer = samples * matrix + [0, 0, (samples - 1) / 2]
    size = samples * width, samples * height
    large = cv2.warpAffine(image, finer, size, borderMode=cv2.BORDER_REPLICATE)
    small = cv2.resize(large, (width, height), interpolation=cv2.INTER_AREA)
    return np.asarray(small[..., :3], np.uint8)
