"""The folds and highlights that an expression brings, as a change of the skin's brightness.

Strokes along the face's usual folds are laid on as far as the mesh has moved. They are logarithms,
on a chart: the source's face seen from the front.
"""

from __future__ import annotations

from functools import cached_property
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
from .head import Head
from .palette import LUMA, Palette

SKIN_FACE, SKIN_SIDE = 144, 160
"""The face's size and the chart's, in pixels."""
_DARKEST, _LIGHTEST = 0.5, 0.14
_LEVELS, _MIDDLE = 250, 180
"""A logarithm travels through `draw_mesh` as this many levels to 1, about this one."""


class _Stroke(NamedTuple):
    """A soft line through mesh points, on the picture's left and on its right."""

    left: list[int]
    right: list[int]
    depths: list[float]
    """The change at each point. Negative is darker."""
    width: float
    """A Gaussian's sigma, in face sizes."""
    outer_width: float | None = None
    """On the side away from the nose, where a cheek rolls into its fold."""


_FOLD = [209, 129, 203, 206, 216, 212, 202, 204], [429, 358, 423, 426, 436, 432, 422, 424]
_SMILE = [
    _Stroke(*_FOLD, [0, -0.2, -0.26, -0.27, -0.22, -0.13, -0.05, 0], 0.007, 0.02),
    _Stroke([98, 165, 92, 186], [327, 391, 322, 410], [-0.03, -0.06, -0.08, -0.07], 0.02),
    _Stroke([61, 57], [291, 287], [-0.26, -0.08], 0.011),
    _Stroke([36, 205, 50], [266, 425, 280], [0.04, 0.075, 0.05], 0.034),
    _Stroke([147, 187, 207, 214], [376, 411, 427, 434], [0, -0.04, -0.06, 0], 0.022),
    _Stroke([31, 228, 229, 230, 231, 232], [261, 448, 449, 450, 451, 452],
            [0, -0.1, -0.15, -0.15, -0.1, 0], 0.006, 0.012),
    _Stroke([110, 24, 23, 22], [339, 254, 253, 252], [0, 0.06, 0.07, 0], 0.007),
    _Stroke([130, 35, 143], [359, 265, 372], [-0.08, -0.09, 0], 0.004),
    _Stroke([25, 31, 111], [255, 261, 340], [0, -0.09, 0], 0.004),
    _Stroke([194, 208, 199], [418, 428, 199], [0.02, 0.03, 0.02], 0.03),
]  # fmt: skip
_SNARL = [
    _Stroke(*_FOLD, [-0.12, -0.26, -0.26, -0.17, -0.07, 0, 0, 0], 0.007, 0.018),
    _Stroke([245, 188, 174, 236], [465, 412, 399, 456], [0, -0.12, -0.1, 0], 0.005),
    _Stroke([100, 36], [329, 266], [0.04, 0.05], 0.025),
]
_FROWN = [
    _Stroke([108, 107, 55, 193], [337, 336, 285, 417], [0, -0.05, -0.09, 0], 0.016),
]
_POUT = [
    _Stroke([147, 207, 216, 57], [376, 427, 436, 287], [0, -0.08, -0.06, -0.08], 0.03),
    _Stroke([182, 83, 18], [406, 313, 18], [0, -0.12, -0.08], 0.012),
]
_TELLING = np.array([anatomy.OUTER_UPPER_LIP[::10], anatomy.UPPER_LIP[3::4], anatomy.INNER_BROWS])
"""The mouth's corners, the sides of the upper lip and the brows' inner ends."""


def strengths(skin: Floats) -> Floats:
    """How far a change of shape is a smile, a snarl, a frown, a pout and a lift of the brows.

    The result is (5, 2): about 1 for the full expression, on the picture's left and its right.
    """
    corners, lips, brows = skin.take(_TELLING, axis=0).tolist()
    narrower = (corners[0][0] - corners[1][0]) / 2
    sides = []
    for sign, corner, lip, brow in zip((1, -1), corners, lips, brows, strict=True):
        inward = (sign * corner[0] + narrower) / 2
        smile = clamp(-(inward + corner[1]) / 0.075, 0, 1.25)
        snarl = ramp(-lip[1], 0.008, 0.04) * ramp(smile, 0.9, 0.2) * ramp(inward, 0.02, 0)
        frown, pout = ramp(brow[1] + sign * brow[0], 0.004, 0.028), ramp(inward, 0.008, 0.045)
        sides.append([smile, snarl, frown, pout, ramp(-brow[1], 0.012, 0.045)])
    return np.array(sides).T


class Creases:
    """One serves all frames of a source video."""

    def __init__(self, head: Head, triangles: NDArray[np.int32], palette: Palette) -> None:
        shape = head.shape[: anatomy.SKIN_POINTS]
        left, top, right, bottom = Face(shape).box
        scale = SKIN_FACE / max(right - left, bottom - top, 1e-3)
        x, y = (SKIN_SIDE - scale * (left + right)) / 2, (SKIN_SIDE - scale * (top + bottom)) / 2
        matrix = np.array([[scale, 0, x], [0, scale, y]])
        self._places = cv2.transform(shape[None, :, :2], matrix)[0]
        self._triangles = triangles
        # Light that scatters in the skin keeps its shadows a little more saturated.
        blood = 0.6 * palette.skin + 0.4 * palette.lip + 1
        powers = np.append(np.clip(blood @ LUMA / blood, 0.84, 1.12) ** 1.3, 0)
        # Skin that is nearly white in the picture has little contrast left.
        powers *= 1 - 0.45 * ramp(palette.skin @ LUMA, 170, 240)
        # Folds that the source has already do not come a second time.
        self._room = 1 - 0.7 * float(ramp(head.seeming_smile, 0.012, 0.04))
        logarithms = (np.arange(256)[:, None] - _MIDDLE) / _LEVELS
        self._gains = np.exp(logarithms * powers).astype(np.float32)

    def draw(self, amounts: Floats, points: Floats, out: Image) -> None:
        """Shades the face that `out` shows at `points`. `amounts` are as from `strengths`."""
        layers = []
        for index, (left, right) in enumerate(amounts.tolist()):
            if max(left, right) > 0.01:
                layers.append(self._stroked(index) * (left + (right - left) * self._right_side))
        box = np.reshape(cv2.boundingRect(points.astype(np.float32)), (2, 2)).cumsum(axis=0)
        low, high = box.clip(0, out.shape[1::-1])
        if not layers or (high - low).min() < 4:
            return
        shading = np.clip(self._room * sum(layers[1:], layers[0]), -_DARKEST, _LIGHTEST)
        chart = cv2.convertScaleAbs(shading, alpha=_LEVELS, beta=_MIDDLE)
        size = np.maximum((high - low) * min(SKIN_SIDE / (high - low).max(), 1), 2).astype(int)
        laid = np.full((size[1], size[0]), _MIDDLE, np.uint8)
        places = (points - low + 0.5) * size / (high - low) - 0.5
        draw_mesh(np.asarray(chart, np.uint8), self._places, places, self._triangles, laid)
        shade(laid, self._gains, out[low[1] : high[1], low[0] : high[0]])

    @cached_property
    def _inner(self) -> Floats:
        """Falls to 0 at the face's outline."""
        outline = np.rint(self._places[anatomy.OUTLINE]).astype(np.int32)
        face = cv2.fillPoly(np.zeros((SKIN_SIDE, SKIN_SIDE), np.uint8), [outline], 1)
        return ramp(cv2.distanceTransform(face, cv2.DIST_L2, 3) / SKIN_FACE, 0.03, 0.11)

    @cached_property
    def _right_side(self) -> Floats:
        x = np.arange(SKIN_SIDE, dtype=np.float32) - float(self._places[anatomy.NOSE[0], 0])
        return ramp(x / SKIN_FACE, -0.08, 0.08)

    def _stroked(self, index: int) -> Floats:
        if index not in self._strokes:
            self._strokes[index] = self._inner * self._paint(index)
        return self._strokes[index]

    @cached_property
    def _strokes(self) -> dict[int, Floats]:
        return {}

    def _paint(self, index: int) -> Floats:
        chart, places = np.zeros((SKIN_SIDE, SKIN_SIDE), np.float32), self._places
        nose = places[anatomy.NOSE[1]]
        for stroke in [_SMILE, _SNARL, _FROWN, _POUT, []][index]:
            for side in (stroke.left, stroke.right):
                _add_line(chart, places[side], stroke, nose)
        if index == 2:  # two furrows between the brows
            for brow in anatomy.INNER_BROWS:
                foot = places[8] + 0.4 * (places[brow] - places[8])
                line = foot + SKIN_FACE * np.outer([0.025, 0, -0.035, -0.08], (0, 1))
                _add_line(chart, line, _Stroke([], [], [0, -0.2, -0.17, 0], 0.0055), nose)
        if index == 4:  # lines across the forehead
            low, high = (
                places[[63, 105, 66, 9, 296, 334, 293]],
                places[[54, 103, 67, 10, 297, 332, 284]],
            )
            for share, depth in ((0.33, 0.09), (0.54, 0.11), (0.75, 0.07)):
                depths = [-depth * part for part in (0, 0.7, 1, 0.7, 1, 0.7, 0)]
                _add_line(chart, low + share * (high - low), _Stroke([], [], depths, 0.005), nose)
        return chart


def _add_line(chart: Floats, points: Floats, stroke: _Stroke, nose: Floats) -> None:
    """Adds a stroke along `points`, with their corners rounded off."""
    line = np.column_stack([points, stroke.depths])
    for _ in range(3):
        cuts = np.stack([0.75 * line[:-1] + 0.25 * line[1:], 0.25 * line[:-1] + 0.75 * line[1:]], 1)
        line = np.concatenate([line[:1], cuts.reshape(-1, 3), line[-1:]])
    inner, outer = SKIN_FACE * stroke.width, SKIN_FACE * (stroke.outer_width or stroke.width)
    low = np.clip(points.min(axis=0) - 3 * outer, 0, SKIN_SIDE).astype(int)
    high = np.clip(points.max(axis=0) + 3 * outer + 1, 0, SKIN_SIDE).astype(int)
    y, x = np.ogrid[low[1] : high[1], low[0] : high[0]]
    squares = (x[..., None] - line[:, 0]) ** 2 + (y[..., None] - line[:, 1]) ** 2
    near_x, near_y, depth = np.moveaxis(line[squares.argmin(axis=2)], 2, 0)
    beyond = (x - near_x) * (near_x - nose[0]) + (y - near_y) * np.abs(near_y - nose[1]) > 0
    falloff = np.exp(-0.5 * squares.min(axis=2) / np.where(beyond, outer, inner) ** 2)
    chart[low[1] : high[1], low[0] : high[0]] += depth * falloff
