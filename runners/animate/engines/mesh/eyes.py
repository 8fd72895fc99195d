"""Draws blinks and gaze, as lids that slide over an eyeball which keeps its shape."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from .....ops.arrays.faces import Blink, EyeShape, Glance, draw_eye
from ...images import Image
from . import anatomy
from .curves import Floats, clamp, ramp, shorten, soft_limit
from .eyeball import Eyeball
from .eyelid import EyeGrid, paint_shut_lid
from .palette import Palette

# In eye widths.
_PATCH = np.array([(x, y) for x in (-0.25, 1.25) for y in (-0.68, 0.52)])
_STARING = 0.41  # eyes that are nearly this wide open already widen less
_SOFTEST_EDGE, _LID_SKIN = 0.025, (0.12, 0.24)
_CLEAR_OF_CORNERS, _CLEAR_OF_LIDS = (0.02, 0.2), 0.005
_FARTHEST_GAZE, _FARTHEST_GAZE_UP, _LONGEST_GAZE, _LEAST_GAZE = 0.27, 0.1, 0.33, 0.03
_EYEBALL_REPLACED = 0, 0.03  # as the gaze moves
_LID_SEARCH, _LID_SEARCH_STEP, _LID_SEARCH_PENALTY = 0.13, 0.02, 4
# As shares of the eye's opening.
MOST_WIDENING, _LEAST_WIDENING = 0.4, 0.12
_LOWER_LID_SHARE = 0.2
_SQUINT = 0.2  # a full smile's cheeks close the eye this far before the upper lid moves
_LASHES_TURN, _LID_UNFOLDS = (0.25, 1), 0.05
# The light on the eyeball: shares of the full one, and where they are lost, in eye widths.
_UNDER_LID, _LID_SHADE, _LID_SHADE_ENDS = 0.68, 0.32, (-0.04, 0.15)
_WET_RIM_SHADE, _WET_RIM = 0.1, (0.07, 0)
_MIDDLE_LIGHT, _SIDE_SHADE = 1.04, 0.9
_BLINK_SHADOW = 0.3
# Other shares.
_UNDER_IRIS = 0.7  # of its radius
_FINEST_STEP, _BAND = 0.8, 0.6  # of a pixel, and of a step, in the search for the lower lid
_LID_EDGES = 1.5  # of a lid's soft edge, over which the eyeball comes into view
_BARE_EYEBALL = 0.3, 0.8  # of the clearance from the corners


class Eye:
    def __init__(self, image: Image, points: Floats, side: int, palette: Palette) -> None:
        upper, lower = points[anatomy.UPPER_LIDS[side]], points[anatomy.LOWER_LIDS[side]]
        corner, span = upper[0], upper[-1] - upper[0]
        self._side, self._palette = side, palette
        width = max(float(np.hypot(*span)), 1.0)
        self._axes = np.array([span, [-span[1], span[0]]], np.float32)

        def local(places: Floats) -> Floats:
            return (places - corner) @ self._axes.T / width**2

        box = corner + _PATCH @ self._axes
        edges = np.clip([box.min(axis=0), box.max(axis=0) + 1], 0, image.shape[1::-1])
        low, high = edges.astype(int)
        self.area = np.s_[low[1] : high[1], low[0] : high[0]]
        patch = image[self.area][..., :3].astype(np.float32)
        self._visible = min(patch.shape[:2]) >= 4
        if not self._visible:
            return
        y, x = np.indices(patch.shape[:2], np.float32)
        across, down = cv2.split(local(np.dstack([x, y]) + low).astype(np.float32))
        lid = _lid_curve(local(upper), across)
        gap = np.maximum(_lid_curve(local(lower), across) - lid, 0)
        room = _STARING / max(float(gap.max()), 1e-3) - 1
        self._most_widening = clamp(room, _LEAST_WIDENING, MOST_WIDENING)
        to_brow = (local(upper[4]) - local(points[anatomy.BROWS[side]]).mean(axis=0))[1]
        soft, lid_skin = max(1 / width, _SOFTEST_EDGE), clamp(to_brow / 2, *_LID_SKIN)
        self._grid = EyeGrid(patch, across, down, down - lid, gap, width, soft, lid_skin)

        iris = points[anatomy.IRISES[side]]
        self._iris = iris[0] - low, max(float(np.hypot(*(iris[1:] - iris[0]).T).mean()), 0.5)
        self._own_gaze = local(iris[0])[0] - np.float64(0.5)
        gap += self._missed_gap()
        self._inner = ramp(np.minimum(across, 1 - across), *_CLEAR_OF_CORNERS)
        maps = np.dstack([self._grid.under_lid, gap, self._inner]).astype(np.float32)
        self._shape = EyeShape(
            image[self.area].copy(), maps, self._axes[1].tolist(), soft, lid_skin
        )

    def _missed_gap(self) -> Floats:
        """Measure how much lower than its landmarks the lower lid meets the iris."""
        grid = self._grid
        arch = np.sqrt(grid.gap / max(float(grid.gap.max()), 1e-3))
        aside = np.abs(grid.across - 0.5 - self._own_gaze)
        under_iris = aside < _UNDER_IRIS * self._iris[1] / grid.width
        below, step = grid.under_lid - grid.gap, max(_LID_SEARCH_STEP, _FINEST_STEP / grid.width)
        offsets = np.arange(-step, _LID_SEARCH, step)
        bands = [under_iris & (np.abs(below - offset) < _BAND * step) for offset in offsets]
        if len(bands) < 3 or not all(band.any() for band in bands):
            return 0 * arch
        rises = np.diff([grid.patch[band, 0].mean() for band in bands])
        middles = offsets[1:] - step / 2
        return arch * max(float(middles[(rises * (1 - _LID_SEARCH_PENALTY * middles)).argmax()]), 0)

    @cached_property
    def _ball(self) -> Eyeball:
        grid = self._grid
        over_lower = grid.gap - grid.under_lid
        depth = np.minimum(grid.under_lid, over_lower)
        seen = ramp(depth, _CLEAR_OF_LIDS, _CLEAR_OF_LIDS + _LID_EDGES * grid.soft)
        seen *= ramp(self._inner, *_BARE_EYEBALL)
        light = _UNDER_LID + _LID_SHADE * ramp(grid.under_lid, *_LID_SHADE_ENDS)
        light *= 1 - _WET_RIM_SHADE * ramp(over_lower, *_WET_RIM)
        light *= _MIDDLE_LIGHT - _SIDE_SHADE * np.minimum((grid.across - 0.5) ** 2, 0.25)
        return Eyeball(grid.patch, seen, light, *self._iris, self._palette)

    @cached_property
    def _shut_lid(self) -> tuple[Floats, list[float]]:
        return paint_shut_lid(self._grid, self._side, self._palette)

    def draw(self, change: float, gaze: Floats, smile: float, out: Image) -> None:
        """Draw the eye with its opening changed by a share, and its gaze by eye widths."""
        if not self._visible or (abs(change) < 1e-3 and np.abs(gaze).max() < 1e-3):
            return
        if change > 0:
            change = soft_limit(change, self._most_widening, 0.5)
        closing = min(-float(change), 1)
        squint = min(max(closing, 0), _SQUINT * smile)
        lower_part = squint + _LOWER_LID_SHARE * (closing - squint)
        shadow = _BLINK_SHADOW * min(abs(closing - squint) * 3, 1)
        lid = self._shut_lid if closing - lower_part > _LID_UNFOLDS else ()
        blink = Blink(closing, lower_part, shadow, ramp(closing, *_LASHES_TURN), *lid)
        glance = Glance()
        if share := ramp(np.hypot(*gaze) + max(-closing, 0) / 3, *_EYEBALL_REPLACED):
            glance = Glance(self._ball.white, self._ball.iris, self._iris_move(gaze), share)
        draw_eye(self._shape, blink, glance, out[self.area])

    def _iris_move(self, gaze: Floats) -> list[float]:
        """Return the move in pixels. An iris that is in a corner goes no further into it."""
        room = max(_FARTHEST_GAZE - self._own_gaze * np.sign(gaze[0]), _LEAST_GAZE)
        gaze = np.array([soft_limit(gaze[0], room), soft_limit(gaze[1], _FARTHEST_GAZE_UP)])
        return (shorten(gaze, _LONGEST_GAZE) @ self._axes).tolist()


def _lid_curve(points: Floats, across: Floats) -> Floats:
    """Fit a smooth lid to the points and return its height, which is 0 beyond the corners."""

    def terms(x: Floats) -> list[Floats]:
        x = np.clip(x, 0, 1)
        arch, odd = x * (1 - x), 2 * x - 1
        return [arch, arch * odd, arch * odd**2]

    weights = np.linalg.lstsq(np.transpose(terms(points[:, 0])), points[:, 1], rcond=1e-3)[0]
    first, second, third = (w * t for w, t in zip(weights.tolist(), terms(across), strict=True))
    return first + second + third
