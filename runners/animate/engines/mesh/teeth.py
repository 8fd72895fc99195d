"""Paints the two jaws for a mouth that no picture shows: teeth, gums and tongue.

Each painting is made once and never bent, so teeth keep their shape. It holds amounts of materials,
which `jaws.py` colours in the portrait's own light. Lengths are in face sizes, to the right of the
middle and down from the biting edge of the front teeth.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import cv2
import numpy as np

from .curves import Floats, ramp

PIXELS = 640  # to a face size
HALF_WIDTH, HALF_HEIGHT = 0.175, 0.17


class _Row(NamedTuple):
    teeth: list[tuple[float, float, float, float]]
    """From the middle outwards: each tooth's far border, how much shorter it is than the first,
    how far its corners are rounded off, and its share of the front teeth's light."""
    crown: float
    """The height of a front tooth."""
    arc: float
    """The biting edge recedes by this times the square of the distance from the middle."""


_UPPER = _Row(
    [
        (0.046, 0.0000, 0.0050, 1.00),
        (0.078, 0.0035, 0.0070, 0.98),
        (0.104, -0.0020, 0.0120, 0.91),
        (0.122, -0.0005, 0.0110, 0.72),
        (0.136, -0.0010, 0.0090, 0.48),
        (0.148, -0.0020, 0.0070, 0.24),
        (0.157, -0.0020, 0.0060, 0.08),
    ],
    crown=0.06,
    arc=1.15,
)
_LOWER = _Row(
    [
        (0.026, 0.0000, 0.0028, 0.84),
        (0.053, 0.0008, 0.0035, 0.81),
        (0.079, -0.0015, 0.0075, 0.68),
        (0.099, 0.0010, 0.0075, 0.48),
        (0.115, 0.0010, 0.0060, 0.26),
        (0.129, 0.0010, 0.0050, 0.15),
        (0.140, 0.0010, 0.0050, 0.06),
    ],
    crown=0.058,
    arc=-1.5,
)
# In face sizes.
_EDGE, _GUM_EDGE, _PAPILLA, _CRACK = 0.0014, 0.0025, 0.017, 0.0017
_UNEVEN_LENGTH = 0.0011
_THIN_ENAMEL, _NECK = 0.011, 0.03  # how far the tip looks greyer, and the root warmer
_GLINT_HEIGHT, _GLINT_LENGTH = 0.026, 0.009
_TONGUE_RADII, _TONGUE_MIDDLE, _TONGUE_GROOVE = (0.115, 0.108), 0.04, 0.012
_TONGUE_ROOT, _WALLS_ASIDE, _WALLS_HEIGHT = (0.01, 0.13), (-0.08, 0.12), (0.16, 0.05)
_TONGUE_TIP, _TONGUE_BUMPS, _TONGUE_SHEEN = (-0.006, 0.014), 0.003, (0.035, 0.035, 0.014)
# As shares of a tooth's light.
_UNEVEN_LIGHT = 0.025
_CRACK_SHADE, _CRACK_SHADE_AT_ENDS, _CRACK_SHADE_ASIDE = 0.2, 0.3, 1.7
_ROUNDNESS, _ROUNDNESS_ASIDE = 0.033, 0.87  # the second ones grow with the distance from the middle
_TIP_SHADE, _NECK_SHADE, _GLINT = 0.06, 0.08, 0.12
_WARM_SHADOW, _GUM_LIGHT = 0.3, 0.95  # what shades a tooth is lip and cheek, so shadows are warm
_GROOVE_SHADE, _BUMPS_SHADE, _SHEEN = 0.1, 0.035, 0.18
_DOME_SHADE, _ROOT_SHADE, _WALLS_LIGHT = 0.42, 0.52, 0.17
# Other shares.
_UNEVEN_SIDES = 0.018  # of the row's width
_TONGUE_EDGE, _TONGUE_DIP = (1.12, 0.8), 0.07  # of its radii
_PAPILLA_POWER = 2.5
_CROWN_SHRINKS = 2.0  # for each face size from the middle
_GLINT_PLACE, _GLINT_WIDTH = -0.25, 0.3  # of half a tooth's width


def _grid() -> tuple[Floats, Floats]:
    x, y = (np.arange(-(n := round(half * PIXELS)), n + 1) for half in (HALF_WIDTH, HALF_HEIGHT))
    return x / PIXELS, y[:, None] / PIXELS


def _paint_row(row: _Row, x: Floats, rootward: Floats, seed: int) -> Floats:
    """Return the amounts of lit enamel and of lit gum, and how much the two cover."""
    far, shorter, rounded, lights = np.array(row.teeth).T
    borders = np.array([0, *far])
    side = np.abs(x) * (1 - _UNEVEN_SIDES * np.sign(x))
    place = np.interp(side, borders, np.arange(len(borders)))
    tooth = np.minimum(place.astype(int), len(far) - 1)
    across = 2 * (place - tooth) - 1  # from -1 at a tooth's inner border to 1 at its outer one
    # No two teeth of a real mouth are quite alike.
    chance = np.random.RandomState(seed).uniform(-1, 1, (3, 2, len(far)))[:, 1 * (x > 0), tooth]
    up = rootward - row.arc * x * x
    corners = rounded[tooth] * np.abs(across) ** np.where(tooth < 2, 5, 2) * (1 + across / 4)
    from_tip = up - shorter[tooth] - corners - _UNEVEN_LENGTH * (chance[0] + chance[1] * across)
    covered = ramp(from_tip, -_EDGE, _EDGE) * ramp(side, far[-1], far[-2])
    from_gum = (
        row.crown * (1 - _CROWN_SHRINKS * side) - _PAPILLA * np.abs(across) ** _PAPILLA_POWER - up
    )
    gum = ramp(from_gum, _GUM_EDGE, -_GUM_EDGE)

    at_ends = ramp(np.minimum(from_tip, from_gum), _THIN_ENAMEL, 0)
    crack = np.exp(-(((1 - np.abs(across)) * np.diff(borders)[tooth] / 2 / _CRACK) ** 2))
    crack = crack * (_CRACK_SHADE + _CRACK_SHADE_AT_ENDS * at_ends + _CRACK_SHADE_ASIDE * side)
    depth = np.interp(side, (borders[:-1] + far) / 2, lights)
    light = (lights[tooth] + depth) / 2 * (1 + _UNEVEN_LIGHT * chance[2]) * (1 - crack)
    light *= 1 - (_ROUNDNESS + _ROUNDNESS_ASIDE * side) * (across - _GLINT_PLACE) ** 2
    light *= 1 - _NECK_SHADE * ramp(from_gum, _NECK, 0)
    warmth = _WARM_SHADOW * (1 - light).clip(0) * np.sqrt(depth)
    light *= 1 - _TIP_SHADE * ramp(from_tip, _THIN_ENAMEL, 0)
    glint = ((across * np.sign(x) - _GLINT_PLACE) / _GLINT_WIDTH) ** 2
    light *= 1 + _GLINT * np.exp(-glint - ((up - _GLINT_HEIGHT) / _GLINT_LENGTH) ** 2)
    enamel = (light - warmth / 3).clip(0) * (1 - gum)
    flesh = warmth + gum * (_GUM_LIGHT * depth - warmth)
    return np.dstack([enamel * covered, flesh * covered, covered]).astype(np.float32)


@functools.cache
def upper_jaw() -> Floats:
    """Return the amounts of enamel and gum, and how much they cover of what lies behind."""
    x, y = _grid()
    return _paint_row(_UPPER, x, -y, seed=3)


@functools.cache
def lower_jaw() -> Floats:
    """Return the amounts of enamel, gum and tongue."""
    x, y = _grid()
    painting = _paint_row(_LOWER, x, y, seed=1)
    # The tongue is a dome behind the teeth, in a cavity whose walls catch a little light.
    back = _LOWER.arc * x * x - y
    (across, length), middle = _TONGUE_RADII, _TONGUE_MIDDLE
    radius = np.hypot(x / across, (y + middle) / length)
    dip = _TONGUE_DIP * np.exp(-((x / (2 * _TONGUE_GROOVE)) ** 2))
    tongue = ramp(radius + dip, *_TONGUE_EDGE) * (1 - _DOME_SHADE * radius.clip(0, 1) ** 2)
    tongue *= ramp(back, *_TONGUE_TIP) * (1 - _ROOT_SHADE * ramp(back, *_TONGUE_ROOT))
    tongue *= 1 - _GROOVE_SHADE * np.exp(-((x / _TONGUE_GROOVE) ** 2)) * ramp(back, 0, 2 * _NECK)
    bumps = np.random.RandomState(0).normal(size=tongue.shape)
    bumps = cv2.GaussianBlur(bumps, (0, 0), _TONGUE_BUMPS * PIXELS)
    middle, width, length = _TONGUE_SHEEN
    sheen = np.exp(-(((np.abs(x) - middle) / width) ** 2) - ((back - middle) / length) ** 2)
    tongue *= 1 + _BUMPS_SHADE * bumps / bumps.std() + _SHEEN * sheen
    walls = _WALLS_LIGHT * ramp(np.abs(x), *_WALLS_ASIDE) * ramp(-y, *_WALLS_HEIGHT)
    painting[..., 2] = np.maximum(tongue, walls) * (1 - painting[..., 2])
    return painting
