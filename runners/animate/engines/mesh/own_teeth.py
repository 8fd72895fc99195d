"""Cuts the upper teeth out of a portrait that shows them, to be kept as they are."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from .curves import Floats, ramp
from .palette import Palette

# In face sizes.
_LEAST_GAP, _FRONT = 0.018, 0.045
_SHORTEST, _TALLEST = 0.01, 0.072  # how much of the front teeth may show
_WHOLE_HEIGHT, _WHOLE_WIDTH = 0.026, 0.15  # smaller teeth can't fill a smile
_SMOOTHING, _EDGE_STEP = 0.003, 0.003
_BEYOND_LIP = 0.006  # teeth may reach this far past the lower lip's landmarks
_SURE_ABOVE, _NONE_BELOW = (-0.002, -0.007), (0.006, 0.002)  # around the biting edge
_CROWN, _GUM_EDGE = 0.042, (-0.004, 0.006)  # gums are painted above both that and the lip
_CLEAR_OF_LIP, _COLUMN_SIGMA = 0.007, 0.004
# The biting edges that are tried: their tilt, and their rise over the square of the distance.
_TILTS, _ARCS = np.linspace(-0.12, 0.12, 9), np.linspace(0, 2.4, 9)
# Ratios of green, in which teeth differ most from lips.
_LEAST_OF_WHITE, _LEAST_OVER_LIP = 0.45, 1.1
_LIT = 0.75  # dimmer teeth lie in the lips' shade, and would make an open mouth look toothless
_IN_COLUMN, _IN_ROW = (0.45, 0.8), (0.12, 0.3)
_GUM_LIGHT = 0.85
_FRONT_PERCENTILE = 80
_LOWER_EDGE_PENALTY = 9  # for each face size, so that the first edge wins and not the lower row's


class OwnTeeth(NamedTuple):
    bite: float
    """The height at which the front teeth end."""
    colour: Floats
    layer: Floats | None
    """RGB and coverage on the mouth's grid, or None if the teeth show too little or too dimly."""


def find_own_teeth(
    picture: Floats, x: Floats, y: Floats, upper: Floats, lower: Floats, palette: Palette
) -> OwnTeeth | None:
    """Look for teeth in an RGB `picture` of the mouth, whose columns and rows lie at `x` and `y`.

    `upper` and `lower` are the heights of the lips in each column.
    """
    pixel = float(x[1] - x[0])
    front = np.abs(x) < _FRONT
    between = (y > upper) & (y < lower)
    if (lower - upper)[front].mean() < _LEAST_GAP or not (between & front).any():
        return None
    shown = picture[between & front]
    colour = shown[shown[:, 1] >= np.percentile(shown[:, 1], _FRONT_PERCENTILE)].mean(axis=0)
    if colour[1] <= max(_LEAST_OF_WHITE * palette.white[1], _LEAST_OVER_LIP * palette.lip[1]):
        return None
    green = picture[..., 1] / colour[1]
    edge = _biting_edge(green, x, y, upper, lower)

    crowns = (y > upper) & (y < edge)
    columns = cv2.GaussianBlur((green * crowns).max(axis=0)[None], (0, 0), _COLUMN_SIGMA / pixel)[0]
    heights = (crowns & (green > _IN_COLUMN[0])).sum(axis=0) * pixel
    bite = float(edge[front].mean())
    small = (
        heights[front].mean() < _WHOLE_HEIGHT or np.count_nonzero(heights) * pixel < _WHOLE_WIDTH
    )
    if small or colour[1] < _LIT * palette.white[1]:
        return OwnTeeth(bite, colour, None)

    # The outline of the tips follows their brightness. What the upper lip hid goes on as below it.
    tips = ramp(green / np.maximum(columns, 1e-3), *_IN_COLUMN) * ramp(y - edge, *_NONE_BELOW)
    covered = np.maximum(tips, ramp(y - edge, *_SURE_ABOVE)) * ramp(columns, *_IN_ROW)
    rows = (np.maximum(y, np.minimum(upper + _CLEAR_OF_LIP, (upper + edge) / 2)) - y[0]) / pixel
    places = np.dstack(np.broadcast_arrays(np.arange(len(x)), rows)).astype(np.float32)
    layer: Floats = np.dstack([picture * covered[..., None], covered]).astype(np.float32)
    layer = cv2.remap(layer, places, None, cv2.INTER_LINEAR)
    gum = ramp(np.minimum(upper, edge - _CROWN) - y, *_GUM_EDGE)[..., None]
    gum_colour = palette.flesh * layer[..., 3:] * np.minimum(columns, _GUM_LIGHT)[:, None]
    layer[..., :3] += gum * (gum_colour - layer[..., :3])
    return OwnTeeth(bite, colour, layer)


def _biting_edge(green: Floats, x: Floats, y: Floats, upper: Floats, lower: Floats) -> Floats:
    """Return the parabola along which the picture darkens the most, going down from the teeth."""
    pixel, top = float(x[1] - x[0]), float(np.interp(0, x, upper))
    smooth = cv2.GaussianBlur(green, (0, 0), _SMOOTHING / pixel, sigmaY=_SMOOTHING / pixel / 3)
    step = max(round(_EDGE_STEP / pixel), 1)
    falls = np.maximum(np.roll(smooth, step, axis=0) - np.roll(smooth, -step, axis=0), 0)
    falls = np.sqrt(falls) * ((y > upper + _EDGE_STEP) & (y < lower + _BEYOND_LIP))
    bites = np.arange(top + _SHORTEST, top + _TALLEST, pixel)
    shapes = (_TILTS[:, None, None] * x - _ARCS[:, None] * x * x).reshape(-1, len(x))
    edges = bites[:, None, None] + shapes
    rows = np.rint((edges - y[0]) / pixel).astype(int).clip(0, len(y) - 1)
    scores = falls[rows, np.arange(len(x))].sum(axis=2)
    scores *= np.exp(-_LOWER_EDGE_PENALTY * bites)[:, None]
    return np.minimum(
        edges[np.unravel_index(scores.argmax(), scores.shape)], lower + _BEYOND_LIP / 2
    )
