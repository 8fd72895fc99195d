"""Blinks and gaze: lids that slide over an eyeball which keeps its shape."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.faces import Blink, EyeShape, Glance, draw_eye
from .....ops.arrays.raster import diffuse
from ...images import Image
from . import anatomy
from .curves import Floats, ramp, shorten, soft_limit
from .eyeball import Eyeball
from .palette import LUMA, Palette

# Lengths are in eye widths.
_LASHES = 0.06
_FARTHEST_GAZE = 0.27
_LOWER_SHARE = 0.2
"""Of a blink, the lower lid does this much."""
_SQUINT = 0.2
"""A full smile's cheeks do this much of the eye's closing before the upper lid does any."""
_REACH = np.array([(x, y) for x in (-0.25, 1.25) for y in (-0.68, 0.52)])
WIDEST = 0.4
"""An opening grows by less than this share."""


class _ShutLid(NamedTuple):
    """What a blink brings into view."""

    maps: Floats
    """For each pixel: its skin's RGB, how far below the lid's edge the lashes reach, and how far
    down it goes as the eye's corners relax."""
    lash_colour: list[float]


class Eye:
    """`across` runs from 0 to 1 between the eye's corners, and `down` from their line."""

    def __init__(self, image: Image, points: Floats, side: int, palette: Palette) -> None:
        upper, lower = points[anatomy.UPPER_LIDS[side]], points[anatomy.LOWER_LIDS[side]]
        corner, span = upper[0], upper[-1] - upper[0]
        self._side, self._palette = side, palette
        self._width = width = max(float(np.hypot(*span)), 1.0)
        self._axes = np.array([span, [-span[1], span[0]]], np.float32)

        def local(places: Floats) -> Floats:
            return (places - corner) @ self._axes.T / width**2

        reach = corner + _REACH @ self._axes
        low, high = (
            np.clip(edge, 0, image.shape[1::-1]).astype(int)
            for edge in (reach.min(axis=0), reach.max(axis=0) + 1)
        )
        self.area = np.s_[low[1] : high[1], low[0] : high[0]]
        self._patch = image[self.area][..., :3].astype(np.float32)
        self.visible = min(self._patch.shape[:2]) >= 4
        if not self.visible:
            return
        self._y, self._x = np.indices(self._patch.shape[:2], np.float32)
        pixels = local(np.dstack([self._x, self._y]) + low).astype(np.float32)
        self._across, self._down = across, _ = cv2.split(pixels)
        self._upper = _lid(local(upper), across)
        self._gap = np.maximum(_lid(local(lower), across) - self._upper, 0)
        self._soft = max(1.0 / width, 0.025)
        brow = (local(upper[4]) - local(points[anatomy.BROWS[side]]).mean(axis=0))[1]
        self._span = float(np.clip(0.5 * brow, 0.12, 0.24))

        iris = points[anatomy.IRISES[side]]
        self._iris = iris[0] - low, max(float(np.hypot(*(iris[1:] - iris[0]).T).mean()), 0.5)
        self._look = local(iris[0]) - (0.5, 0)
        under_iris = np.abs(across - 0.5 - self._look[0]) < 0.7 * self._iris[1] / width
        self._gap += self._missed_gap(under_iris)
        self._inner = ramp(np.minimum(across, 1 - across), 0.02, 0.2)
        maps = np.dstack([self._down - self._upper, self._gap, self._inner]).astype(np.float32)
        down = self._axes[1].tolist()
        self._shape = EyeShape(image[self.area].copy(), maps, down, self._soft, self._span)

    def _missed_gap(self, under_iris: NDArray[np.bool_]) -> Floats:
        """How much lower the picture shows the lower lid, where it meets the iris."""
        arch = np.sqrt(self._gap / max(float(self._gap.max()), 1e-3))
        below = self._down - self._upper - self._gap
        step = max(0.02, 0.8 / self._width)
        offsets = np.arange(-step, 0.13, step)
        bands = [under_iris & (np.abs(below - offset) < 0.6 * step) for offset in offsets]
        if len(bands) < 3 or not all(band.any() for band in bands):
            return 0 * arch
        reds = [self._patch[band, 0].mean() for band in bands]
        middles = offsets[1:] - step / 2
        return arch * max(float(middles[(np.diff(reds) * (1 - 4 * middles)).argmax()]), 0)

    @cached_property
    def _ball(self) -> Eyeball:
        under_upper = self._down - self._upper
        over_lower = self._gap - under_upper
        depth = np.minimum(under_upper, over_lower)
        seen = ramp(depth, 0.005, 0.005 + 1.5 * self._soft) * ramp(self._inner, 0.3, 0.8)
        # A ball that the upper lid shades, with a wet rim along the lower one.
        light = (0.68 + 0.32 * ramp(under_upper, -0.04, 0.15)) * (
            1 - 0.1 * ramp(over_lower, 0.07, 0)
        )
        light *= 1.04 - 0.9 * np.minimum((self._across - 0.5) ** 2, 0.25)
        return Eyeball(self._patch, seen, light, *self._iris, self._palette)

    @cached_property
    def _shut_lid(self) -> _ShutLid:
        across, light = self._across, cv2.transform(self._patch, LUMA[None])
        above = self._upper - self._down
        below = -above - self._gap
        near = np.abs(across - 0.5) < 0.55
        skin = ((above > _LASHES) & (above < _LASHES + self._span)) | (np.abs(below - 0.2) < 0.08)
        colour: Floats = self._patch
        if (skin := skin & near).any():
            skin &= light >= np.percentile(light[skin], 30)
            colour = cv2.GaussianBlur(diffuse(self._patch, skin), (0, 0), 0.08 * self._width)

        # The lid lies on a ball, is creased where it was folded, and has fine lines along it.
        height = (-above / np.maximum(self._gap, 0.1)).clip(-2, 2)
        dome = np.exp(-(((across - 0.5) / 0.3) ** 2) - ((height - 0.2) / 0.45) ** 2)
        crease = np.exp(-(((above - 0.07) / (0.03 + self._soft)) ** 2))
        wave = above * 70 + 1.5 * np.sin(7 * across + 25 * above)
        lines = np.sin(wave) * np.sin(0.37 * wave + 5 * across) * float(ramp(self._width, 25, 60))
        shade = 0.9 + 0.17 * dome - 0.09 * crease + 0.025 * lines
        colour = colour * (shade * self._palette.grain_for(*shade.shape) ** 1.7)[..., None]

        rim = near & (np.abs(above) < 0.06)
        darkest = rim & (light <= np.percentile(light[rim], 20)) if rim.any() else light >= 0
        lash_colour = 0.85 * self._patch[darkest].mean(axis=0)
        outward = across if self._side else 1 - across
        slanted = outward - 0.7 * (outward - 0.3) * (below + 0.06)
        hairs = np.sin(95 * slanted + 2 * np.sin(31 * slanted)) * float(ramp(self._width, 25, 70))
        lashes = (0.035 + 0.05 * ramp(outward, 0.1, 0.7)) * (1 + 0.3 * hairs)

        corners = 0.075 * ramp(outward, 0.55, 1) + 0.025 * ramp(outward, 0.4, 0)
        sag = (
            corners * ramp(np.abs(across - 0.5), 0.74, 0.52) * ramp(np.abs(self._down), 0.42, 0.08)
        )
        sag *= min(float(self._gap.max()) / 0.33, 1.2)
        return _ShutLid(np.dstack([colour, lashes, sag]).astype(np.float32), lash_colour.tolist())

    def draw(self, change: float, gaze: Floats, smile: float, out: Image) -> None:
        """`change` is that of the opening, as a share of it; `gaze` is in eye widths."""
        if not self.visible or (abs(change) < 1e-3 and np.abs(gaze).max() < 1e-3):
            return
        closing = min(-float(change), 1) if change < 0 else -float(soft_limit(change, WIDEST, 0.5))
        squint = min(max(closing, 0), _SQUINT * smile)
        lower_part = squint + _LOWER_SHARE * (closing - squint)
        shadow = 0.3 * min(abs(closing - squint) * 3, 1)
        shut = float(ramp(closing, 0.25, 1))
        lid = self._shut_lid if closing - lower_part > 0.05 else ()
        blink, glance = Blink(closing, lower_part, shadow, shut, *lid), Glance()
        if share := float(ramp(np.hypot(*gaze) + max(-closing, 0) / 3, 0, 0.03)):
            glance = Glance(self._ball.white, self._ball.iris, self._way(gaze).tolist(), share)
        draw_eye(self._shape, blink, glance, out[self.area])

    def _way(self, gaze: Floats) -> Floats:
        """In pixels. An iris that the source already shows in a corner goes no further into it."""
        room = max(_FARTHEST_GAZE - self._look[0] * np.sign(gaze[0]), 0.03)
        gaze = shorten(np.array([soft_limit(gaze[0], room), soft_limit(gaze[1], 0.1)]), 0.33)
        return gaze @ self._axes


def _lid(points: Floats, across: Floats) -> Floats:
    """The height of a smooth lid through the points, which is 0 at and beyond the corners."""

    def terms(x: Floats) -> list[Floats]:
        x = np.clip(x, 0, 1)
        arch, odd = x * (1 - x), 2 * x - 1
        return [arch, arch * odd, arch * odd**2]

    weights = np.linalg.lstsq(np.transpose(terms(points[:, 0])), points[:, 1], rcond=1e-3)[0]
    first, second, third = (w * t for w, t in zip(weights.tolist(), terms(across), strict=True))
    return first + second + third
