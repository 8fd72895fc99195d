"""Fills the opening between the lips, in the portrait's own light, grain and sharpness."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from ...images import Image
from . import anatomy, teeth
from .curves import Floats, clamp, ramp
from .head import Head
from .palette import LUMA, Palette, colours_at

# Lengths are in face sizes, along the head's own axes, from the middle of the source's upper lip.
_BITE = 0.022
"""Behind shut lips, the upper teeth end this far down."""
_GRINNING = 0.285
"""A mouth this wide smiles already."""
_FINEST = 560
"""A larger face's mouth is painted with this many pixels to a face size, and enlarged."""
_LIPS = np.array([anatomy.UPPER_LIP, anatomy.LOWER_LIP])


def snap_lips(image: Image, head: Head) -> Floats:
    """The head's points, with shut lips moved onto the dark line that the picture shows."""
    points = head.points.copy()
    if head.lip_gap > 0.012:
        return points
    upper, lower = anatomy.UPPER_LIP, anatomy.LOWER_LIP
    seam = (points[upper] + points[lower]) / 2
    offsets = np.linspace(-1, 1, 17)
    down = 0.011 * head.size * head.rotation[:, 1]
    light: Floats = colours_at(image, seam[:, None, :2] + offsets[:, None] * down[:2]) @ LUMA
    light = cv2.GaussianBlur(light, (3, 3), 0)
    cost = light + 0.5 * np.ptp(light, axis=1, keepdims=True) * offsets**2
    best = np.convolve(np.pad(offsets[cost.argmin(axis=1)], 1, "edge"), [0.25, 0.5, 0.25], "valid")
    seam += best[:, None] * down
    points[upper], points[lower] = seam - 0.02 * down, seam + 0.02 * down
    return points


class _Opening(NamedTuple):
    """The drawn lips on a level grid: `y` is a column, and the other arrays are rows."""

    x: Floats
    y: Floats
    upper: Floats
    lower: Floats
    along: Floats
    """From 0 at the left corner to 1 at the right one."""
    width: float
    gap: float


class _OwnTeeth(NamedTuple):
    bite: float
    colour: Floats


class Mouth:
    def __init__(self, image: Image, head: Head, palette: Palette) -> None:
        self._image, self._size, self._palette = image, head.size, palette
        self._points = head.points[_LIPS, :2]
        self._origin = self._points[0, 5]
        self._axes = head.size * head.rotation[:2, :2].T
        self._inverse = np.linalg.pinv(self._axes)
        self._lips = _smooth((self._points - self._origin) @ self._inverse)
        self._width = max(float(np.ptp(self._lips[0, 0])), 1e-3)
        self._gap = max(head.lip_gap, 0)
        self._scale = clamp(head.mouth_width / 0.24, 0.9, 1.15)
        # Teeth lie behind the lips, so on a turned head they show off centre.
        self._middle = float((0.03 * head.size * head.rotation[:2, 2] @ self._inverse)[0])
        self._pixel = 1 / clamp(head.size, 16, _FINEST)
        self._blur = palette.blur / head.size

    def draw(self, moves: Floats, out: Image) -> None:
        """The face's points have gone `moves` pixels."""
        parting = np.abs(moves[_LIPS[1]] - moves[_LIPS[0]]).max() / self._size
        if parting < 1e-4:
            return
        lips = self._opening(self._points + moves[_LIPS])
        if lips.gap < 1e-3:
            return
        own = self._own_teeth
        # The few dim teeth behind relaxed lips can't fill a grin.
        kept = float(ramp(lips.width / self._width, 1.2, 1.1)) if self._width < _GRINNING else 1.0
        if own is None or not kept:
            inside = self._inside(lips, None)
        else:
            inside = self._inside(lips, own)
            if kept < 1:
                inside += (1 - kept) * (self._inside(lips, None) - inside)

        soft = max(0.9 * self._pixel, 1.3 * self._blur, 0.003)
        cover = ramp(lips.y - lips.upper, -soft, soft) - ramp(lips.y - lips.lower, -soft, soft)
        self._paste(inside, np.maximum(cover, 0) * float(ramp(parting, 0, 0.006)), lips, out)

    def _inside(self, lips: _Opening, own: _OwnTeeth | None) -> Floats:
        palette, painting = self._palette, self._paint(lips, own)
        white = own.colour if own else palette.white
        if not own and self._own_teeth:
            white = 0.6 * white + 0.4 * np.minimum(1.2 * self._own_teeth.colour, white)
        colours = np.stack([white, palette.flesh]) - palette.cavity
        matrix = np.column_stack([*colours, palette.cavity])
        inside: Floats = cv2.transform(cv2.merge(list(painting)), matrix)
        if (blur := (self._blur / self._pixel) ** 2 - 0.8) > 0.1:
            inside = cv2.GaussianBlur(inside, (0, 0), 0.8 * blur**0.5)
        inside *= palette.grain_for(*inside.shape[:2])[..., None]
        if self._gap > 0.012:
            self._keep_own(inside, lips, own)
        return inside

    def _opening(self, points: Floats) -> _Opening:
        curves = _smooth((points - self._origin) @ self._inverse)
        # The grid stays where it is in the face, so that still teeth are drawn alike.
        low, high = (
            np.rint(edge.clip(-1, 1) / self._pixel + sign * (2 + 0.012 / self._pixel))
            for edge, sign in ((curves.min(axis=(0, 2)), -1), (curves.max(axis=(0, 2)), 1))
        )
        x, y = (np.arange(low[i], high[i] + 1, dtype=np.float32) * self._pixel for i in (0, 1))
        upper, lower = (np.interp(x, *curve).astype(np.float32) for curve in curves)
        left, right = curves[0, 0, [0, -1]].tolist()
        width = max(right - left, 1e-3)
        gap = float((lower - upper).max())
        return _Opening(x, y[:, None], upper, lower, (x - left) / width, width, gap)

    def _paste(self, inside: Floats, cover: Floats, lips: _Opening, out: Image) -> None:
        linear = self._axes.T * self._pixel
        corner = self._origin + np.array([lips.x[0], lips.y[0, 0]]) @ self._axes
        rows, columns = cover.shape
        corners = np.array([[0, 0], [columns, 0], [0, rows], [columns, rows]]) @ linear.T + corner
        low, high = (
            np.clip(edge, 0, out.shape[1::-1]).astype(int)
            for edge in (corners.min(axis=0), corners.max(axis=0))
        )
        if (high - low).min() < 2:
            return
        matrix, size = np.column_stack([linear, corner - low]), (high - low).tolist()
        colours = cv2.cvtColor(cv2.convertScaleAbs(inside), cv2.COLOR_RGB2RGBA)
        colours = cv2.warpAffine(colours, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        cover = cv2.warpAffine(cover, matrix, size)
        area = out[low[1] : high[1], low[0] : high[0]]
        colours[..., 3] = area[..., 3]
        area[:] = cv2.blendLinear(colours, area, cover, 1 - cover)

    def _paint(self, lips: _Opening, own: _OwnTeeth | None) -> Floats:
        """The upper teeth are fixed to the skull. Lips that stretch wide bare the lower ones."""
        x, y = (lips.x - self._middle) / self._scale, lips.y
        middle = np.abs(lips.along - 0.5) < 0.2 + self._pixel / lips.width
        top, bottom = float(lips.upper[middle].mean()), float(lips.lower[middle].max())
        bite = self._bite(top, own)
        stretch = float(ramp(lips.width / self._width, 0.95, 1.25))
        # An upper lip that lifts far while the mouth does not widen is a snarl.
        bared = max(stretch, float(ramp(-top, 0.022, 0.045)))
        lower_bite = max(bite - 0.006, bottom - 0.008 - 0.028 * bared)

        painting = teeth.tongue(x, y, max(bite + 0.01, bottom - 0.6 * lips.gap), lips.gap)
        curve = teeth.CURVE * (0.55 + 0.45 * stretch) * x * x
        spread = 1 + 3 * clamp(lower_bite - bite, 0, 0.15)
        teeth.lay_row(painting, x, y - (lower_bite - spread * curve), False, self._pixel)
        painting[0] *= 0.65 + 0.35 * bared
        painting *= 1 - 0.55 * ramp(y - (bite - curve), 0.012, 0)
        if not own:
            teeth.lay_row(painting, x, bite - curve - y, True, self._pixel)
        # In speech the lips shade the teeth. Fully lit, they would look like a grimace.
        corners = ramp(np.minimum(lips.along, 1 - lips.along), -0.04, 0.36 - 0.16 * stretch)
        lit = (0.3 + (0.56 + 0.14 * stretch) * float(ramp(lips.gap, 0, 0.045))) * corners
        painting[1] += 0.3 * (1 - lit) * painting[0] + 0.08 * (1 - painting[0])
        painting[0] *= lit
        return painting * self._rim_shadow(lips)

    def _bite(self, top: float, own: _OwnTeeth | None) -> float:
        """Where the upper teeth end, if the middle of the upper lip is at `top`."""
        if own:
            return clamp(own.bite, top + own.bite, top + max(own.bite, teeth.HEIGHT))
        return clamp(_BITE + 0.3 * self._gap, top + 0.012, top + teeth.HEIGHT + 0.002)

    def _rim_shadow(self, lips: _Opening) -> Floats:
        """The lips shade what lies close behind them, the upper one most."""
        near = np.minimum((lips.y - lips.upper) / 0.011, (lips.lower - lips.y) / 0.005)
        return 1 - 0.5 * ramp(near, 1, -0.3)

    @cached_property
    def _own_teeth(self) -> _OwnTeeth | None:
        """The upper teeth that the source shows. They end where their brightness first falls."""
        if self._gap < 0.022:
            return None
        x, y = np.meshgrid(np.linspace(-0.04, 0.04, 17), np.arange(0, self._gap + 0.004, 0.002))
        colours = colours_at(self._image, np.dstack([x, y]) @ self._axes + self._origin)
        colours = np.percentile(colours, 60, axis=1)
        light = colours[:, 1]
        peak = int(light[: min(int(0.7 * len(light)), 22)].argmax())
        if light[peak] < max(0.5 * self._palette.white[1], 1.1 * self._palette.lip[1]):
            return None
        falls = np.flatnonzero(light[peak:] < 0.8 * light[peak])
        bite = y[peak + falls[0], 0] if len(falls) else self._gap
        return _OwnTeeth(min(float(bite), 1.2 * teeth.HEIGHT), colours[peak])

    def _keep_own(self, inside: Floats, lips: _Opening, own: _OwnTeeth | None) -> None:
        """Lays over `inside` what the source shows between its parted lips.

        As they part further only its upper teeth stay, drawn out as far as the lip has lifted.
        """
        x = self._lips[0, 0, 0] + lips.along * self._width
        top, bottom = (np.interp(x, *curve).astype(np.float32) for curve in self._lips)
        under = lips.y - lips.upper
        grown = float(ramp(lips.gap - (bottom - top).max(), 0, 0.015))
        if not own:
            grown = max(grown, float(ramp(lips.width / self._width, 1, 1.1)))
        kept: Floats = np.float32(1 - grown) * np.ones_like(under)
        if own:
            now = float(np.interp(0.5, lips.along, lips.upper))
            under = under * np.float32(own.bite / (self._bite(now, own) - now))
            # The teeth widen less than the lips do.
            x = x + 0.6 * (lips.x - x) * ramp(np.abs(lips.along - 0.5), 0.5, 0.2)
            top, bottom = (np.interp(x, *curve).astype(np.float32) for curve in self._lips)
        places = np.dstack([np.broadcast_to(x, under.shape), top + under])
        colours = colours_at(self._image, places @ self._axes + self._origin)
        if own:
            beyond = top + under - np.minimum(own.bite - 0.5 * teeth.CURVE * x * x, bottom - 0.002)
            toothy = ramp(colours[..., 1] / max(own.colour[1], 1), 0.35, 0.75)
            kept += grown * ramp(beyond - 0.006 * toothy, -0.002, -0.007)
        inside += (colours - inside) * kept[..., None]


def _subdivision() -> Floats:
    """The matrix that puts three points of a smooth curve between each two of a lip's."""
    curve = np.eye(len(anatomy.UPPER_LIP))
    for _ in range(2):
        ends = np.concatenate([2 * curve[:1] - curve[1:2], curve, 2 * curve[-1:] - curve[-2:-1]])
        between = (9 * (ends[1:-2] + ends[2:-1]) - ends[:-3] - ends[3:]) / 16
        curve = np.insert(curve, np.arange(1, len(curve)), between, axis=0)
    return curve


_SUBDIVISION = _subdivision()


def _smooth(lips: Floats) -> Floats:
    """From (2, 11, 2) points to (2, 2, n): each lip's x, which never falls, and its y."""
    curves = (_SUBDIVISION @ lips).transpose(0, 2, 1)
    curves[:, 0] = np.maximum.accumulate(curves[:, 0], axis=1)
    return curves
