"""Shades the skin with the folds and highlights that an expression brings.

Soft strokes along the face's usual folds are laid on as far as the mesh has moved. They are
logarithms of brightness, painted on a texture that shows the source's face from the front.
"""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.faces import shade
from .....ops.arrays.raster import draw_mesh
from ...images import Image
from ...tracking import Face
from . import anatomy
from .curves import Floats, clamp, ramp
from .head import CLEAR_SMILE, Head
from .palette import LUMA, Palette

# In pixels of the texture.
_FACE, _SIDE = 144, 160
# In logarithms of brightness.
_DARKEST, _LIGHTEST = 0.5, 0.14
_LEVELS, _ZERO_LEVEL = 250, 180  # as which they pass through `draw_mesh`
# The moves that make each expression, in face sizes.
_FULL_SMILE = 0.075  # of a corner of the mouth: outwards plus up
_SNARL_LIFT, _SNARL_INWARD = (0.008, 0.04), (0.02, 0)
_FROWN_MOVE, _POUT_MOVE, _BROW_LIFT = (0.004, 0.028), (0.008, 0.045), (0.012, 0.045)
# Other lengths, in face sizes.
_FADE_AT_OUTLINE, _LEFT_TO_RIGHT = (0.03, 0.11), (-0.08, 0.08)
# As shares of a full expression.
_FAINTEST, _WIDEST_SMILE, _SNARL_UNLESS_SMILE = 0.01, 1.25, (0.9, 0.2)
_ALREADY_CREASED = 0.7  # what a smiling source shows of its folds, and does not get again
# Deep folds would age flawless skin. A turned face shows only one of them, which makes a sneer.
_LOST_ON_SMOOTH_SKIN, _SMOOTH_SKIN = 0.4, (0.0055, 0.002)  # the standard deviation of its grain
_LOST_IF_TURNED, _TURNED = 0.4, (12, 35)  # degrees of yaw
# Light that scatters in skin keeps its shadows saturated: each channel has its own power.
_BLOOD_FROM_SKIN, _BLOOD_FROM_LIP = 0.6, 0.4
_CHANNEL_RATIOS, _SATURATION = (0.84, 1.12), 1.3
_NEARLY_WHITE, _CONTRAST_LOST = (170, 240), 0.45  # in grey levels, and the share that goes there


class _Stroke(NamedTuple):
    """A soft line through landmarks, on the picture's left and on its right."""

    left: list[int]
    right: list[int]
    depths: list[float]
    """The logarithm of the change of brightness at each landmark."""
    width: float
    """A Gaussian's sigma, in face sizes."""
    outer_width: float | None = None
    """The same on the side away from the nose, where a cheek rolls into its fold."""


_FOLD = [209, 129, 203, 206, 216, 212, 202, 204], [429, 358, 423, 426, 436, 432, 422, 424]
_STROKES = {
    "smile": [
        _Stroke(*_FOLD, [0, -0.2, -0.26, -0.27, -0.22, -0.13, -0.05, 0], 0.007, 0.02),
        _Stroke([98, 165, 92, 186], [327, 391, 322, 410], [-0.03, -0.06, -0.08, -0.07], 0.02),
        _Stroke([61, 57], [291, 287], [-0.38, -0.1], 0.011),
        _Stroke([36, 205, 50], [266, 425, 280], [0.04, 0.075, 0.05], 0.034),
        _Stroke([147, 187, 207, 214], [376, 411, 427, 434], [0, -0.04, -0.06, 0], 0.022),
        _Stroke([31, 228, 229, 230, 231, 232], [261, 448, 449, 450, 451, 452],
                [0, -0.1, -0.15, -0.15, -0.1, 0], 0.006, 0.012),
        _Stroke([110, 24, 23, 22], [339, 254, 253, 252], [0, 0.06, 0.07, 0], 0.007),
        _Stroke([130, 35, 143], [359, 265, 372], [-0.08, -0.09, 0], 0.004),
        _Stroke([25, 31, 111], [255, 261, 340], [0, -0.09, 0], 0.004),
        _Stroke([194, 208, 199], [418, 428, 199], [0.02, 0.03, 0.02], 0.03),
    ],
    "snarl": [
        _Stroke(*_FOLD, [-0.12, -0.26, -0.26, -0.17, -0.07, 0, 0, 0], 0.007, 0.018),
        _Stroke([245, 188, 174, 236], [465, 412, 399, 456], [0, -0.12, -0.1, 0], 0.005),
        _Stroke([100, 36], [329, 266], [0.04, 0.05], 0.025),
    ],
    "frown": [_Stroke([108, 107, 55, 193], [337, 336, 285, 417], [0, -0.05, -0.09, 0], 0.016)],
    "pout": [
        _Stroke([147, 207, 216, 57], [376, 427, 436, 287], [0, -0.08, -0.06, -0.08], 0.03),
        _Stroke([182, 83, 18], [406, 313, 18], [0, -0.12, -0.08], 0.012),
    ],
    "raised_brows": [],
}  # fmt: skip
# A frown's two furrows stand this share of the way from between the brows to each one.
_FURROW, _FURROW_SHARE = _Stroke([], [], [0, -0.2, -0.17, 0], 0.0055), 0.4
_FURROW_HEIGHTS, _BETWEEN_BROWS = (0.025, 0, -0.035, -0.08), 8
# Lines across the forehead: each one's share of the way from brows to hairline, and its depth.
_FOREHEAD_LINES = (0.33, 0.09), (0.54, 0.11), (0.75, 0.07)
_FOREHEAD_PROFILE, _FOREHEAD_WIDTH = (0, 0.7, 1, 0.7, 1, 0.7, 0), 0.005
_OVER_BROWS, _HAIRLINE = [63, 105, 66, 9, 296, 334, 293], [54, 103, 67, 10, 297, 332, 284]

_PROBES = np.array([anatomy.OUTER_UPPER_LIP[::10], anatomy.UPPER_LIP[3::4], anatomy.INNER_BROWS])


def expressions(skin: Floats) -> dict[str, tuple[float, float]]:
    """Measure each expression in a change of shape, on the left and the right. 1 is a full one."""
    corners, lips, brows = skin.take(_PROBES, axis=0).tolist()
    narrower = (corners[0][0] - corners[1][0]) / 2
    sides = []
    for sign, corner, lip, brow in zip((1, -1), corners, lips, brows, strict=True):
        inward = (sign * corner[0] + narrower) / 2
        smile = clamp(-(inward + corner[1]) / _FULL_SMILE, 0, _WIDEST_SMILE)
        snarl = ramp(-lip[1], *_SNARL_LIFT) * ramp(smile, *_SNARL_UNLESS_SMILE)
        snarl *= ramp(inward, *_SNARL_INWARD)
        frown, pout = ramp(brow[1] + sign * brow[0], *_FROWN_MOVE), ramp(inward, *_POUT_MOVE)
        sides.append([smile, snarl, frown, pout, ramp(-brow[1], *_BROW_LIFT)])
    return dict(zip(_STROKES, zip(*sides, strict=True), strict=True))


class Creases:
    """The creases of one face. All frames of a source video share them."""

    def __init__(self, head: Head, triangles: NDArray[np.int32], palette: Palette) -> None:
        face = Face(head.shape[: anatomy.SKIN_POINTS])
        scale = _FACE / max(face.size, 1e-3)
        matrix = np.column_stack([scale * np.eye(2), _SIDE / 2 - scale * face.center])
        self._points = cv2.transform(face.points[None, :, :2], matrix)[0]
        self._triangles = triangles
        self._textures: dict[str, Floats] = {}
        x = np.arange(_SIDE, dtype=np.float32) - float(self._points[anatomy.NOSE[0], 0])
        self._right_side = ramp(x / _FACE, *_LEFT_TO_RIGHT)
        self._strength = 1 - _ALREADY_CREASED * ramp(head.apparent_smile, *CLEAR_SMILE)
        self._strength *= 1 - _LOST_ON_SMOOTH_SKIN * ramp(palette.grain.std(), *_SMOOTH_SKIN)
        self._strength *= 1 - _LOST_IF_TURNED * ramp(abs(head.angles[1]), *_TURNED)

        blood = _BLOOD_FROM_SKIN * palette.skin + _BLOOD_FROM_LIP * palette.lip + 1
        powers = np.zeros(4)  # alpha stays
        powers[:3] = np.clip(blood @ LUMA / blood, *_CHANNEL_RATIOS) ** _SATURATION
        powers *= 1 - _CONTRAST_LOST * ramp(palette.skin @ LUMA, *_NEARLY_WHITE)
        logarithms = (np.arange(256)[:, None] - _ZERO_LEVEL) / _LEVELS
        self._gains = np.exp(logarithms * powers).astype(np.float32)

    def draw(self, amounts: dict[str, tuple[float, float]], points: Floats, out: Image) -> None:
        """Shade the face that `out` shows at `points`, by the amounts that `expressions` gave."""
        layers = [
            self._texture(name) * (left + (right - left) * self._right_side)
            for name, (left, right) in amounts.items()
            if max(left, right) > _FAINTEST
        ]
        box = np.reshape(cv2.boundingRect(points.astype(np.float32)), (2, 2)).cumsum(axis=0)
        low, high = box.clip(0, out.shape[1::-1])
        if not layers or (high - low).min() < 4:
            return
        shading = np.clip(self._strength * sum(layers[1:], layers[0]), -_DARKEST, _LIGHTEST)
        texture = cv2.convertScaleAbs(shading, alpha=_LEVELS, beta=_ZERO_LEVEL)
        size = np.maximum((high - low) * min(_SIDE / (high - low).max(), 1), 2).astype(int)
        warped = np.full((size[1], size[0]), _ZERO_LEVEL, np.uint8)
        targets = (points - low + 0.5) * size / (high - low) - 0.5
        draw_mesh(np.asarray(texture, np.uint8), self._points, targets, self._triangles, warped)
        shade(warped, self._gains, out[low[1] : high[1], low[0] : high[0]])

    def _texture(self, name: str) -> Floats:
        if name in self._textures:
            return self._textures[name]
        points = self._points
        lines = [(points[side], stroke) for stroke in _STROKES[name] for side in stroke[:2]]
        if name == "frown":
            for brow in points[anatomy.INNER_BROWS]:
                foot = points[_BETWEEN_BROWS] + _FURROW_SHARE * (brow - points[_BETWEEN_BROWS])
                lines.append((foot + _FACE * np.outer(_FURROW_HEIGHTS, (0, 1)), _FURROW))
        if name == "raised_brows":
            low, high = points[_OVER_BROWS], points[_HAIRLINE]
            for share, depth in _FOREHEAD_LINES:
                depths = [-depth * part for part in _FOREHEAD_PROFILE]
                lines.append((low + share * (high - low), _Stroke([], [], depths, _FOREHEAD_WIDTH)))
        texture = np.zeros((_SIDE, _SIDE), np.float32)
        for line, stroke in lines:
            _add_line(texture, line, stroke, points[anatomy.NOSE[1]])
        outline = np.rint(points[anatomy.OUTLINE]).astype(np.int32)
        face = cv2.fillPoly(np.zeros(texture.shape, np.uint8), [outline], 1)
        texture *= ramp(cv2.distanceTransform(face, cv2.DIST_L2, 3) / _FACE, *_FADE_AT_OUTLINE)
        return self._textures.setdefault(name, texture)


def _add_line(texture: Floats, points: Floats, stroke: _Stroke, nose: Floats) -> None:
    """Add a stroke along `points`, with their corners rounded off by Chaikin's method."""
    line = np.column_stack([points, stroke.depths])
    for _ in range(3):
        cuts = np.stack([0.75 * line[:-1] + 0.25 * line[1:], 0.25 * line[:-1] + 0.75 * line[1:]], 1)
        line = np.concatenate([line[:1], cuts.reshape(-1, 3), line[-1:]])
    inner, outer = _FACE * stroke.width, _FACE * (stroke.outer_width or stroke.width)
    low = np.clip(points.min(axis=0) - 3 * outer, 0, _SIDE).astype(int)
    high = np.clip(points.max(axis=0) + 3 * outer + 1, 0, _SIDE).astype(int)
    y, x = np.ogrid[low[1] : high[1], low[0] : high[0]]
    squares = (x[..., None] - line[:, 0]) ** 2 + (y[..., None] - line[:, 1]) ** 2
    near_x, near_y, depth = np.moveaxis(line[squares.argmin(axis=2)], 2, 0)
    beyond = (x - near_x) * (near_x - nose[0]) + (y - near_y) * np.abs(near_y - nose[1]) > 0
    falloff = np.exp(-0.5 * squares.min(axis=2) / np.where(beyond, outer, inner) ** 2)
    texture[low[1] : high[1], low[0] : high[0]] += depth * falloff
