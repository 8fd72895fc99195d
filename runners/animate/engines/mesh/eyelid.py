"""Paints the skin and lashes of a shut lid, which a picture of an open eye does not show."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from .....ops.arrays.raster import diffuse
from .curves import Floats, clamp, ramp
from .palette import LUMA, Palette

# In eye widths.
_LASHES, _NEAR, _LINE_SIGMA = 0.06, 0.55, 0.04
_UNDER_EYE, _UNDER_EYE_BAND, _SKIN_SIGMA = 0.2, 0.08, 0.08  # where the lid's colour is taken
_CREASE_HEIGHT, _CREASE_WIDTH, _DOME_WIDTH, _LOWEST_DOME = 0.07, 0.03, 0.3, 0.1
_INNER_LASHES, _LONGER_OUTSIDE, _LASHES_GROW = 0.035, 0.05, (0.1, 0.7)
_OUTER_SAG, _OUTER_CORNER, _INNER_SAG, _INNER_CORNER = 0.075, (0.55, 1), 0.025, (0.4, 0)
_SAG_ASIDE, _SAG_ABOVE, _USUAL_GAP = (0.74, 0.52), (0.42, 0.08), 0.33
_UPRIGHT_LASH = 0.3  # the others fan out from this one
# As shares of the skin's brightness.
_LID_LIGHT, _DOME_LIGHT, _CREASE_SHADE, _LINES_SHADE = 0.9, 0.17, 0.09, (0.025, 0.22)
# Other shares.
_DOME_MIDDLE, _DOME_HEIGHT = 0.2, 0.45  # of the lids' gap
_LASH_LIGHT, _LASH_FAN, _LASH_RAGGEDNESS, _MOST_SAG, _GRAIN_POWER = 0.85, 0.7, 0.3, 1.2, 1.7
_DARKEST_SKIN, _LIGHTEST_LASH = 30, 20  # percentiles
# The eye's width in pixels, from which fine detail shows.
_LINES_SHOW, _HAIRS_SHOW = (25, 60), (25, 70)


class EyeGrid(NamedTuple):
    """An eye's RGB patch, and where each of its pixels lies. Lengths are in eye widths."""

    patch: Floats
    across: Floats
    """From 0 at the left corner to 1 at the right one."""
    down: Floats
    """From the line between the corners."""
    under_lid: Floats
    gap: Floats
    width: float
    """In pixels."""
    soft: float
    """The width of a lid's edge."""
    lid_skin: float
    """How much skin above the lashes stretches in a blink."""


def paint_shut_lid(eye: EyeGrid, side: int, palette: Palette) -> tuple[Floats, list[float]]:
    """Return the `lid` and the `lash_colour` of a `Blink`."""
    across, light = eye.across, cv2.transform(eye.patch, LUMA[None])
    above, below = -eye.under_lid, eye.under_lid - eye.gap
    near = np.abs(across - 0.5) < _NEAR
    skin = (above > _LASHES) & (above < _LASHES + eye.lid_skin)
    skin = near & (skin | (np.abs(below - _UNDER_EYE) < _UNDER_EYE_BAND))
    colour: Floats = eye.patch
    depth = _LINES_SHADE[0]
    if skin.any():
        # The lid is as deeply lined as the skin around the eye.
        smooth = cv2.GaussianBlur(light, (0, 0), _LINE_SIGMA * eye.width)
        depth = clamp(np.median((np.abs(light - smooth) / (smooth + 10))[skin]), *_LINES_SHADE)
        skin &= light >= np.percentile(light[skin], _DARKEST_SKIN)
        colour = cv2.GaussianBlur(diffuse(eye.patch, skin), (0, 0), _SKIN_SIGMA * eye.width)

    # The lid lies on a ball, is creased where it was folded, and has fine lines along it.
    height = (eye.under_lid / np.maximum(eye.gap, _LOWEST_DOME)).clip(-2, 2) - _DOME_MIDDLE
    dome = np.exp(-(((across - 0.5) / _DOME_WIDTH) ** 2) - (height / _DOME_HEIGHT) ** 2)
    crease = np.exp(-(((above - _CREASE_HEIGHT) / (_CREASE_WIDTH + eye.soft)) ** 2))
    # The waves' frequencies here and below are arbitrary. They only have to look irregular.
    wave = above * 70 + 1.5 * np.sin(7 * across + 25 * above)
    lines = np.sin(wave) * np.sin(0.37 * wave + 5 * across) * ramp(eye.width, *_LINES_SHOW)
    shade = _LID_LIGHT + _DOME_LIGHT * dome - _CREASE_SHADE * crease + depth * lines
    colour = colour * (shade * palette.grain_for(*shade.shape) ** _GRAIN_POWER)[..., None]

    rim = near & (np.abs(above) < _LASHES)
    rim = rim & (light <= np.percentile(light[rim], _LIGHTEST_LASH)) if rim.any() else light >= 0
    lash_colour = _LASH_LIGHT * eye.patch[rim].mean(axis=0)
    outward = across if side else 1 - across
    slanted = outward - _LASH_FAN * (outward - _UPRIGHT_LASH) * (below + _LASHES)
    hairs = np.sin(95 * slanted + 2 * np.sin(31 * slanted)) * ramp(eye.width, *_HAIRS_SHOW)
    lashes = _INNER_LASHES + _LONGER_OUTSIDE * ramp(outward, *_LASHES_GROW)
    lashes *= 1 + _LASH_RAGGEDNESS * hairs

    # The eye's corners sink as it shuts.
    sag = _OUTER_SAG * ramp(outward, *_OUTER_CORNER) + _INNER_SAG * ramp(outward, *_INNER_CORNER)
    sag = sag * ramp(np.abs(across - 0.5), *_SAG_ASIDE) * ramp(np.abs(eye.down), *_SAG_ABOVE)
    sag *= min(float(eye.gap.max()) / _USUAL_GAP, _MOST_SAG)
    return np.dstack([colour, lashes, sag]).astype(np.float32), lash_colour.tolist()
