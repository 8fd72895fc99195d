"""Blinks and gaze: lids that slide over an eyeball which keeps its shape."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from ...images import Image
from . import anatomy
from .curves import Floats, mix, ramp, shorten, soft_limit
from .filling import diffuse

# Lengths are in eye widths.
_LASHES = 0.06
_LOWER_SPAN = 0.3
_FARTHEST_GAZE = 0.27
_UPPER_SHARE = 0.9
"""Of a blink, the upper lid does this much."""
WIDEST = 0.3
"""An opening grows by less than this share."""


class Eye:
    """`across` runs from 0 to 1 between the eye's corners, and `down` from their line."""

    def __init__(self, image: Image, points: Floats, side: int) -> None:
        upper, lower = points[anatomy.UPPER_LIDS[side]], points[anatomy.LOWER_LIDS[side]]
        corner, span = upper[0], upper[-1] - upper[0]
        self._width = width = max(float(np.hypot(*span)), 1.0)
        self._axes = np.array([span, [-span[1], span[0]]], np.float32)

        def local(places: Floats) -> Floats:
            return (places - corner) @ self._axes.T / width**2

        low, high = (
            np.clip(corner + span / 2 + reach * width, 0, image.shape[1::-1]).astype(int)
            for reach in (-0.95, 0.95)
        )
        self._area = np.s_[low[1] : high[1], low[0] : high[0]]
        self._patch = image[self._area][..., :3].astype(np.float32)
        self.visible = min(self._patch.shape[:2]) >= 4
        if not self.visible:
            return
        self._pixels = np.indices(self._patch.shape[:2], np.float32)[::-1].transpose(1, 2, 0).copy()
        across, self._down = local(self._pixels + low).astype(np.float32).transpose(2, 0, 1)
        self._upper = _lid(local(upper), across)
        self._gap = np.maximum(_lid(local(lower), across) - self._upper, 0)
        self._soft = max(1.0 / width, 0.025)
        brow = (local(upper[4]) - local(points[anatomy.BROWS[side]]).mean(axis=0))[1]
        self._span = float(np.clip(0.5 * brow, 0.12, 0.24))

        iris = points[anatomy.IRISES[side]]
        radius = max(float(np.hypot(*(iris[1:] - iris[0]).T).mean()), 0.5)
        self._gap += self._missed_gap(np.abs(across - local(iris[0])[0]) < 0.7 * radius / width)
        self._inner = ramp(np.minimum(across, 1 - across), 0.02, 0.2)
        self._ball = self._whole_eyeball(iris[0] - low, radius)
        self._look = local(iris[0]) - (0.5, 0)
        self._lid_colour = self._skin_colour(across)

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

    def _whole_eyeball(self, centre: Floats, radius: float) -> Floats:
        """The eyeball, carried on under the lids: the iris ring by ring, the white by diffusion."""
        depth = np.minimum(self._down - self._upper, self._upper + self._gap - self._down)
        seen = ramp(depth, 0.005, 0.005 + 1.5 * self._soft) * ramp(self._inner, 0.3, 0.8)
        distance = np.hypot(*(self._pixels - centre).transpose(2, 0, 1)) / radius
        white = seen * (distance > 1.15)
        if white.sum() < 1 or (seen * (distance < 1)).sum() < 1:
            return self._patch
        light = self._patch.sum(axis=2)
        white *= light >= np.median(light[white > 0])
        rings = np.minimum(distance * 6, 6).astype(int)
        colours = np.array([np.median(self._patch[(seen > 0) & (distance < 1)], axis=0)] * 7)
        for ring in range(6):
            if (members := (rings == ring) & (seen > 0.5)).any():
                colours[ring] = np.median(self._patch[members], axis=0)
        colours[6] = colours[5]
        iris = cv2.GaussianBlur(colours[rings], (0, 0), radius / 12)
        edge = max(0.08, 0.7 / radius)
        shade = 0.8 + 0.16 * ramp(depth, -0.08, 0.08)
        guess = mix(
            shade[..., None] * diffuse(self._patch, white), iris, ramp(distance, 1 + edge, 1 - edge)
        )
        return mix(guess, self._patch, seen).astype(np.float32)

    def _skin_colour(self, across: Floats) -> Floats:
        """The skin around the eye without its creases, for the lid that a blink unfolds."""
        above = self._upper - self._down
        below = self._down - self._upper - self._gap
        skin = ((above > _LASHES) & (above < _LASHES + self._span)) | (np.abs(below - 0.2) < 0.08)
        skin &= np.abs(across - 0.5) < 0.55
        if not skin.any():
            return self._patch
        light = self._patch.sum(axis=2)
        skin &= light >= np.percentile(light[skin], 30)
        return cv2.GaussianBlur(diffuse(self._patch, skin), (0, 0), 0.08 * self._width)

    def draw(self, change: float, gaze: Floats, out: Image) -> None:
        """`change` is that of the opening, as a share of it; `gaze` is in eye widths."""
        if not self.visible or (abs(change) < 1e-3 and np.abs(gaze).max() < 1e-3):
            return
        closing = (
            min(-float(change), 1.0) if change < 0 else -float(soft_limit(change, WIDEST, 0.5))
        )
        drop, rise = (
            self._gap * (closing * _UPPER_SHARE),
            self._gap * (closing * (1 - _UPPER_SHARE)),
        )
        above = self._upper + drop - self._down
        below = self._down - (self._upper + self._gap - rise)

        # The lashes keep their thickness; the skin beyond them stretches.
        unfolded = np.clip((above - _LASHES) / np.maximum(self._span + drop, 0.05), 0, 1)
        pulled = np.clip(1 - below / _LOWER_SPAN, 0, 1)
        # Shut lids also swallow a rim of eyeball that the landmarks may have missed.
        tucked = 0.04 * float(ramp(closing, 0.4, 1)) * ramp(self._gap, 0, 0.2)
        way = np.where(above > below, -drop * (1 - unfolded), (rise + tucked) * pulled)
        lids = self._sample(self._patch, way[..., None] * self._axes[1])
        if closing > 0:
            fresh = ramp(unfolded, 0, 0.12) * ramp(unfolded, 1.0, 0.7) * ramp(drop, 0.02, 0.25)
            lids = mix(lids, self._lid_colour, 0.85 * fresh)

        opening = ramp(above, self._soft, -self._soft) - ramp(below, -self._soft, self._soft)
        opening = np.maximum(opening, 0)
        share = float(ramp(np.hypot(*gaze) + max(-closing, 0) / 3, 0, 0.03)) * self._inner
        rim = ramp(self._down - self._upper - np.minimum(drop, 0), -0.01, 0.06)
        ball = mix(lids if closing < 0 else self._patch, self._eyeball(gaze), share * rim)
        shadow = 1 - 0.3 * min(abs(closing) * 3, 1) * ramp(above, -0.12, 0)
        picture = mix(lids, ball * shadow[..., None], opening)
        if closing > 0.5:
            line = ramp(np.abs(above), 0.04 + self._soft, 0.005) * ramp(self._gap, 0, 0.1)
            picture *= (1 - 0.5 * float(ramp(closing, 0.5, 1)) * line)[..., None]
        out[self._area][..., :3] = np.clip(picture + 0.5, 0, 255)

    def _eyeball(self, gaze: Floats) -> Floats:
        # An iris that the source already shows in a corner goes no further into it.
        room = max(_FARTHEST_GAZE - self._look[0] * np.sign(gaze[0]), 0.03)
        gaze = shorten(np.array([soft_limit(gaze[0], room), soft_limit(gaze[1], 0.1)]), 0.33)
        return self._sample(self._ball, -(gaze @ self._axes).astype(np.float32))

    def _sample(self, picture: Floats, way: Floats) -> Floats:
        places = (self._pixels + way).astype(np.float32, copy=False)
        return cv2.remap(picture, places, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _lid(points: Floats, across: Floats) -> Floats:
    """The height of a smooth lid through the points, which is 0 at and beyond the corners."""

    def terms(x: Floats) -> Floats:
        x = np.clip(x, 0, 1)
        arch, odd = x * (1 - x), 2 * x - 1
        return np.stack([arch, arch * odd, arch * odd**2], axis=-1)

    weights = np.linalg.lstsq(terms(points[:, 0]), points[:, 1], rcond=1e-3)[0]
    return (terms(across) * weights).sum(axis=-1).astype(np.float32)
