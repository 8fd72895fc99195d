"""Paints the inside of a mouth where no picture shows it.

Lengths are in face sizes. A painting has two channels: how much lit tooth and how much lit flesh
a pixel shows. The rest is the dark of the mouth.
"""

from __future__ import annotations

import functools

import cv2
import numpy as np

from .curves import Floats, ramp

HEIGHT = 0.054
"""Of an upper front tooth."""
CURVE = 1.15
"""The biting edge rises by this times the square of the distance from the middle."""

_PIXELS = 640
_WIDTH, _ROOT, _TIP = 0.2, 0.1, 0.0125
"""How far a row's picture reaches to each side, into the gums, and past the biting edge."""

# For each tooth from the middle outwards, as seen from the front: its far border, how much
# shorter it is than the first, how round its tip is, and its brightness.
_UPPER = [
    (0.043, 0.000, 0.0045, 1.00),
    (0.074, 0.002, 0.0060, 0.97),
    (0.099, -0.003, 0.0110, 0.91),
    (0.118, -0.002, 0.0100, 0.79),
    (0.134, -0.003, 0.0090, 0.64),
    (0.149, -0.004, 0.0070, 0.45),
    (0.162, -0.004, 0.0060, 0.22),
]
_LOWER = [
    (0.026, 0.000, 0.0025, 0.86),
    (0.053, 0.000, 0.0030, 0.84),
    (0.079, -0.001, 0.0070, 0.77),
    (0.101, 0.001, 0.0070, 0.64),
    (0.119, 0.001, 0.0060, 0.48),
    (0.135, 0.001, 0.0050, 0.30),
    (0.149, 0.001, 0.0050, 0.14),
]


@functools.lru_cache(maxsize=8)
def _row(upper: bool, shrink: int) -> Floats:
    """Tooth, flesh and their coverage, from past the biting edge (the first row) to the gums."""
    far, shorter, rounded, lights = np.array(_UPPER if upper else _LOWER).T
    borders = np.array([0, *far])
    x = np.arange(-_WIDTH * _PIXELS, _WIDTH * _PIXELS + 1) / _PIXELS
    up = np.arange(-_TIP * _PIXELS, _ROOT * _PIXELS)[:, None] / _PIXELS
    # No two sides of a real mouth are quite alike.
    side = np.abs(x) * np.where(x < 0, 1.015, 0.985)
    place = np.interp(side, borders, np.arange(len(borders)))
    tooth = np.minimum(place.astype(int), len(far) - 1)
    across = 2 * (place - tooth) - 1
    pointed = np.abs(across) ** np.where(tooth < 2, 5, 2)
    height = up - shorter[tooth] - rounded[tooth] * pointed - 0.0008 * np.sin(55 * x + 1)
    covered = ramp(height, -0.0015, 0.0015) * ramp(side, far[-1], far[-2])

    crown = (HEIGHT if upper else 0.044) * (1 - 1.3 * side) - 0.013 * np.abs(across) ** 2.5
    gum = ramp(up - crown, -0.003, 0.003)
    to_border = (1 - np.abs(across)) * np.diff(borders)[tooth] / 2
    crack = np.exp(-((to_border / 0.0019) ** 2)) * (0.2 + 0.16 * ramp(height, 0.012, 0) + side)
    light = 0.5 * lights[tooth] + 0.5 * np.interp(side, (borders[:-1] + far) / 2, lights)
    light = light * (1 - (0.05 + 0.9 * side) * (across + 0.25) ** 2 / 1.5) * (1 - crack)
    light *= (0.9 + 0.1 * ramp(height, 0, 0.01)) * (1 - 0.1 * ramp(up - crown, -0.025, 0))
    light += 0.07 * light * np.exp(-(((across + 0.2) / 0.4) ** 2) - ((up - 0.024) / 0.01) ** 2)
    # What shades a tooth is lip and cheek, so its shadows are warm.
    warmth = 0.35 * (1 - light).clip(0) * np.sqrt(lights[tooth])
    flesh = warmth + gum * (0.95 * np.sqrt(lights[tooth]) - warmth)
    picture = np.dstack([(light - 0.25 * warmth) * (1 - gum), flesh, np.ones_like(gum)])
    picture = (picture * covered[..., None]).astype(np.float32)
    return cv2.GaussianBlur(picture, (0, 0), 0.4 * shrink)


def lay_row(painting: Floats, x: Floats, up: Floats, upper: bool, pixel: float) -> None:
    """`x` is each column's way from the middle, and `up` each pixel's from the biting edge."""
    rows = np.flatnonzero(up.max(axis=1) > -_TIP)
    if not len(rows):
        return
    part = slice(rows[0], rows[-1] + 1)
    down = (up[part] + _TIP) * np.float32(_PIXELS)
    across = np.broadcast_to((x + _WIDTH) * np.float32(_PIXELS), down.shape)
    picture = _row(upper, int(np.clip(round(pixel * _PIXELS), 1, 4)))
    row = cv2.remap(picture, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    tooth, flesh, covered = cv2.split(row)
    painting[0, part] = painting[0, part] * (1 - covered) + tooth
    painting[1, part] = painting[1, part] * (1 - covered) + flesh


def tongue(x: Floats, y: Floats, top: float, gap: float) -> Floats:
    """A painting of a tongue that rises to `top`, the better lit the wider the lips' `gap`."""
    below = y - (top + 3.5 * x * x)
    light = ramp(below, -0.012, 0.25 * gap + 0.03) * (0.45 + 0.4 * float(ramp(gap, 0.04, 0.2)))
    light *= ramp(np.abs(x), 0.14, 0.04) * (1 - 0.12 * np.exp(-((x / 0.012) ** 2)))
    return np.stack([np.zeros_like(light), light])
