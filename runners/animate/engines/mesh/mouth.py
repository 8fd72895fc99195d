"""Fills the opening between the lips, which uncover and shade the jaws but never bend them."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from ...images import Image
from . import anatomy
from .curves import Floats, ramp
from .head import PARTED_LIPS, Head
from .jaws import Jaws, MouthGrid
from .lips import BareLips, lip_curves
from .own_teeth import OwnTeeth, find_own_teeth
from .palette import Palette, colours_at

# In face sizes.
_MARGIN = 0.012
_SOFTEST_EDGE = 0.0022
_MOVED, _OUTGROWN, _SEAM_OPENS = (0, 0.005), (0.012, 0.028), (0.012, 0.06)
_ROUNDED = 0.02, 0.1  # how far the lips have parted and their corners drawn in
_SEAM_WIDTH, _SEAM_FADES, _SEAM_ENDS = 0.002, (0.014, 0.002), (-0.01, 0.012)
# Where light is lost, in face sizes, and the share that is lost there.
_UNDER_LIP, _UNDER_LIP_SHADE = (0.011, -0.003), 0.55
_UNDER_HAIR, _UNDER_HAIR_SHADE = (0.075, 0), 0.48
_OVER_LIP, _OVER_LIP_SHADE = (0.006, -0.002), 0.3
_IN_CORNER, _CORNER_SHADE = (0.055, 0.005), 0.9
_IN_SLIT, _SLIT_SHADE = (0.047, 0.005), 0.75
_PURSED, _PURSED_SHADE = (0.85, 0.6), 0.5  # here, as shares of the mouth's resting width
_SEAM_SHADE = 0.62
# Other shares.
_JAW_OVER_CHIN = 1.42  # the chin also swings back, so it drops less than the teeth
_JAW_OVER_LIP = 0.91  # but they never drop further than this, or a gape would show none
_MOST_UNSHADED = 0.7  # of a portrait's own teeth
_PIXEL_EDGE, _BLUR_EDGE = 0.8, 1.2  # of a pixel, and of the picture's blur

_LIPS = np.array([anatomy.UPPER_LIP, anatomy.LOWER_LIP])


class _Opening(NamedTuple):
    """The lips over a window of the grid. `y` is a column, and the other arrays are rows."""

    window: tuple[slice, slice]
    x: Floats
    y: Floats
    upper: Floats
    lower: Floats
    from_corner: Floats


class Mouth:
    """The mouth of one source face. `resting` is the same face with its mouth at rest.

    All frames of a video's shot share the painted jaws of its `first` mouth. Only a `still` keeps
    its own teeth: cut out of each frame anew, they would flicker.
    """

    def __init__(
        self,
        image: Image,
        head: Head,
        resting: Head,
        palette: Palette,
        still: bool,
        first: Mouth | None,
    ) -> None:
        self._image, self._head, self._resting, self._palette = image, head, resting, palette
        self._still, self._first = still, first
        self._grid: MouthGrid = first._grid if first else MouthGrid.of(head)
        self._origin = resting.points[anatomy.UPPER_LIP[5], :2]
        self._axes = head.size * head.rotation[:2, :2].T
        self._to_grid = np.linalg.pinv(self._axes)
        self._resting_chin = resting.points[anatomy.CHIN, :2].mean(axis=0)
        self._resting_width = np.ptp(resting.points[_LIPS[0], :2] @ self._to_grid[:, 0]) + 1e-6
        self._parted, self._retouched = head.lip_gap > PARTED_LIPS, False

    def replaced(self, moves: Floats, rest: float) -> float:
        """Return how far the drawn mouth takes the place of the source's, from 0 to 1.

        The landmarks make these `moves` in pixels, with this share of the way to `rest`.
        """
        if self._still or not self._parted:  # a slight move must make no jump
            return ramp(np.abs(moves[_LIPS]).max() / self._head.size, *_MOVED)
        # A video whose own speech goes on keeps its own teeth and tongue, if they still fit.
        return max(rest, ramp(abs(self._parting(moves)), *_OUTGROWN))

    def _parting(self, moves: Floats) -> float:
        upper, lower = moves[_LIPS[:, 5]] @ self._to_grid[:, 1]
        return float(lower - upper)

    def draw_lips(self, moves: Floats, replaced: float, out: Image) -> None:
        """Retouch the lips of the unmoved picture `out`."""
        share = replaced if self._parted else ramp(self._parting(moves), *_SEAM_OPENS)
        self._retouched |= share > 0  # from then on, `out` may hold an earlier frame's lips
        if self._retouched:
            left, right = moves[_LIPS[0, [0, -1]]] @ self._to_grid[:, 0]
            rounded = ramp(self._parting(moves) + (left - right), *_ROUNDED)
            self._bare_lips.draw(share, rounded, out)

    def draw(self, moves: Floats, replaced: float, out: Image) -> None:
        """Fill the mouth of `out`, in which the landmarks have moved."""
        if replaced < 1e-3:
            return
        points = self._head.points[: len(moves), :2] + moves
        lips = self._opening(points)
        gaps = lips.lower - lips.upper
        if len(lips.x) < 2 or len(lips.y) < 2 or (gaps.max() < 1e-3 and not self._parted):
            return
        chin = (points[anatomy.CHIN].mean(axis=0) - self._resting_chin) @ self._to_grid
        drop = min(_JAW_OVER_CHIN * float(chin[1]), _JAW_OVER_LIP * float(lips.lower.max()))
        inside = self._inside(lips, max(drop, 0))

        # A steep edge needs a longer blend down its column to look as soft as a level one.
        blur = self._palette.blur / self._head.size
        soft = max(_PIXEL_EDGE * self._grid.pixel, _BLUR_EDGE * blur, _SOFTEST_EDGE)
        upper, lower = (
            ramp((lips.y - lip) / np.hypot(1, np.gradient(lip) / self._grid.pixel), -soft, soft)
            for lip in (lips.upper, lips.lower)
        )
        cover = np.maximum(upper - lower, 0)
        if self._parted:  # lips that the source shows apart have no dark line where they meet
            seam = np.exp(-(((lips.y - (lips.upper + lips.lower) / 2) / (_SEAM_WIDTH + soft)) ** 2))
            seam *= _SEAM_SHADE * ramp(gaps, *_SEAM_FADES) * ramp(lips.from_corner, *_SEAM_ENDS)
            total = cover + seam * (1 - cover)
            inside += (self._palette.cavity - inside) * (seam / (total + 1e-6))[..., None]
            cover = total
        self._paste(inside, cover * replaced, lips, out)

    def _opening(self, points: Floats) -> _Opening:
        curves = lip_curves((points[_LIPS] - self._origin) @ self._to_grid)
        margin = _MARGIN + 2 * self._grid.pixel
        columns, rows = (
            slice(*np.searchsorted(axis, (curve.min() - margin, curve.max() + margin)))
            for axis, curve in ((self._grid.x, curves[:, 0]), (self._grid.y, curves[:, 1]))
        )
        x, (left, right) = self._grid.x[columns], curves[0, 0, [0, -1]].tolist()
        upper, lower = (np.interp(x, *curve).astype(np.float32) for curve in curves)
        y = self._grid.y[rows, None]
        return _Opening((rows, columns), x, y, upper, lower, np.minimum(x - left, right - x))

    def _inside(self, lips: _Opening, drop: float) -> Floats:
        """Return the colours between the lips, with the lower jaw dropped by `drop`."""
        jaws, gap = (self._first or self)._jaws, float((lips.lower - lips.upper).max())
        light = _light(2 * lips.from_corner.max() / self._resting_width, _PURSED, _PURSED_SHADE)
        light *= _light(gap, _IN_SLIT, _SLIT_SHADE)
        warmed = jaws.shadows[round(255 * float(light)), 0]
        light = np.sqrt(light * warmed)  # half as warm as the rest
        gain = (light * (self._palette.white + 1) / (jaws.palette.white + 1)).astype(np.float32)
        levels = cv2.convertScaleAbs(_lips_light(lips, self._palette.moustache), alpha=255)
        gains = cv2.LUT(cv2.merge([levels] * 3), jaws.shadows * gain)
        return jaws.colours(lips.window, drop, gap) * gains + self._palette.cavity

    def _paste(self, inside: Floats, cover: Floats, lips: _Opening, out: Image) -> None:
        linear = self._axes.T * self._grid.pixel
        corner = self._origin + np.array([lips.x[0], lips.y[0, 0]]) @ self._axes
        rows, columns = cover.shape
        corners = np.array([[0, 0], [columns, 0], [0, rows], [columns, rows]]) @ linear.T + corner
        box = np.clip([corners.min(axis=0), corners.max(axis=0)], 0, out.shape[1::-1])
        low, high = box.astype(int)
        if (high - low).min() < 2:
            return
        matrix, size = np.column_stack([linear, corner - low]), (high - low).tolist()
        colours = cv2.cvtColor(cv2.convertScaleAbs(inside), cv2.COLOR_RGB2RGBA)
        colours = cv2.warpAffine(colours, matrix, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
        cover = cv2.warpAffine(cover, matrix, size)
        area = out[low[1] : high[1], low[0] : high[0]]
        colours[..., 3] = area[..., 3]
        area[:] = cv2.blendLinear(colours, area, cover, 1 - cover)

    @cached_property
    def _bare_lips(self) -> BareLips:
        return BareLips(self._image, self._head, self._palette)

    @cached_property
    def _jaws(self) -> Jaws:
        if not self._still:  # a video's head turns to either side
            return Jaws(self._grid, self._resting, np.zeros(2), self._palette, None)
        backward = self._head.size * self._head.rotation[:2, 2] @ self._to_grid
        own = self._own_teeth() if self._parted else None
        return Jaws(self._grid, self._resting, backward, self._palette, own)

    def _own_teeth(self) -> OwnTeeth | None:
        x, y, lips = self._grid.x, self._grid.y[:, None], self._opening(self._head.points[:, :2])
        if len(lips.x) < 2:
            return None
        upper, lower, from_corner = (np.interp(x, lips.x, row) for row in lips[3:])
        places = np.dstack(np.broadcast_arrays(x, y)) @ self._axes + self._origin
        own = find_own_teeth(colours_at(self._image, places), x, y, upper, lower, self._palette)
        if own and own.layer is not None:  # take out the lips' shade, which they will cast again
            y = np.maximum(y, upper + _UNDER_LIP[0] / 2)
            light = _lips_light(_Opening(np.s_[:, :], x, y, upper, lower, from_corner))
            colours, brightest = own.layer[..., :3], own.colour * own.layer[..., 3:]
            unshaded = colours / np.maximum(light, _MOST_UNSHADED)[..., None]
            colours[:] = np.maximum(np.minimum(unshaded, brightest), colours)
        return own


def _light(distance: Floats | float, ends: tuple[float, float], shade: float) -> Floats:
    return 1 - shade * ramp(distance, *ends)


def _lips_light(lips: _Opening, moustache: float = 0) -> Floats:
    """Return the share of the light that the lips let through to each pixel."""
    columns = _light(lips.from_corner, _IN_CORNER, _CORNER_SHADE)
    light = _light(lips.y - lips.upper, _UNDER_LIP, _UNDER_LIP_SHADE)
    if moustache:
        light *= _light(lips.y - lips.upper, _UNDER_HAIR, _UNDER_HAIR_SHADE * moustache)
    return light * _light(lips.lower - lips.y, _OVER_LIP, _OVER_LIP_SHADE) * columns
