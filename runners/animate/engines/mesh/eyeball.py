"""Splits an eyeball into two layers: a white that stays in place, and an iris that moves."""

from __future__ import annotations

import cv2
import numpy as np

from .....ops.arrays.raster import diffuse
from ...images import Image
from .curves import Floats, mix, ramp
from .palette import BRIGHTEST, LUMA, Palette

# In radii of the iris.
_WHITE_BEYOND, _GUESSED_WITHIN, _KEPT_BEYOND = 1.15, 1.1, 1.5
_EDGE_BLUR, _RING_BLUR = 0.08, 1 / 12
_RIM = 0.14  # this much of the white goes along with the iris, in case the fit is off
_TRIAL_SHIFTS = np.linspace(-0.24, 0.24, 7)
_TRIAL_RADII = np.linspace(0.86, 1.5, 9)  # the tracker's radius is too small in drawn eyes
_EDGE_STEP, _SEEN_STEP = 0.12, 0.05
# Ratios of brightness.
_WHITE_OVER_TEETH, _WHITE_GAINS = 0.835, (1.03, 1.22)
_IRIS_OVER_WHITE = 0.85, 0.65  # a statue's eye has neither
_LIT_PERCENTILE = 65
# The fit of the iris.
_RAYS = np.radians(np.r_[-40:61:10, 120:221:10])  # to the sides, where no lid covers the iris
_PENALTIES = 2, 2, 0.7  # for the squares of the shift and of the change of radius
_FEWEST_RAYS, _NEARLY_BEST = 4, 0.85
_RINGS = 6
_LEAST_BLUR = 0.7  # in pixels


class Eyeball:
    """The RGBA layers `white` and `iris` of the eye that `patch` shows.

    `seen` is 1 where the lids leave the eyeball bare, and `light` is how a plain white would be
    lit. The iris's `centre` and `radius` are the tracker's, in the patch's pixels.
    """

    def __init__(
        self,
        patch: Floats,
        seen: Floats,
        light: Floats,
        centre: Floats,
        radius: float,
        palette: Palette,
    ) -> None:
        grey = cv2.transform(patch, LUMA[None])
        # In grey, a blue iris would be as light as the white, and its pupil would be taken for it.
        red, _, blue = cv2.split(patch)
        centre, radius = _fit_iris(red - np.maximum(blue - red, 0), seen, centre, radius)
        y, x = np.indices(grey.shape, np.float32)
        distance = np.hypot(x - float(centre[0]), y - float(centre[1])) / radius
        self.white = self.iris = _layer(patch, np.ones_like(grey))
        white, iris = seen * (distance > _WHITE_BEYOND), seen * (distance < 1)
        if white.sum() < 1 or iris.sum() < 1:
            return

        # The white that shows is in the corners' shade. What the iris hides is in full light.
        white *= grey >= np.percentile(grey[white > 0], _LIT_PERCENTILE)
        level = max(float(np.average(grey, weights=white)), 1)
        gain = float(np.clip(_WHITE_OVER_TEETH * palette.white @ LUMA / level, *_WHITE_GAINS))
        iris_level = float(np.average(grey, weights=iris))
        gain = 1 + (gain - 1) * ramp(iris_level / level, *_IRIS_OVER_WHITE)
        guess = diffuse(patch, white) * (gain * light * palette.grain_for(*grey.shape))[..., None]
        blur = max(_EDGE_BLUR, _LEAST_BLUR / radius)
        kept = seen * ramp(distance, _GUESSED_WITHIN + blur, _KEPT_BEYOND + blur)
        self.white = _layer(mix(np.minimum(guess, BRIGHTEST), patch, kept), np.ones_like(grey))

        # Under the lids, the iris goes on in rings of the colours that it shows.
        rings = np.minimum(distance * _RINGS, _RINGS - 1).astype(int)
        colours = np.tile(_median_colour(patch[iris > 0]), (_RINGS, 1))
        shown = (distance < 1) & (seen > 0.5)
        shown_rings, shown_colours = rings[shown], patch[shown]
        for ring in np.unique(shown_rings):
            colours[ring] = _median_colour(shown_colours[shown_rings == ring])
        hidden = cv2.GaussianBlur(colours[rings], (0, 0), radius * _RING_BLUR)
        alpha = ramp(distance - (1 + _RIM * seen), blur, -blur)
        self.iris = _layer(mix(hidden, patch, seen), alpha)


def _median_colour(colours: Floats) -> Floats:
    """Take each channel's median. On so few pixels, `np.median` takes five times as long."""
    ranked = np.sort(colours, axis=0)
    return (ranked[len(ranked) // 2] + ranked[(len(ranked) - 1) // 2]) / 2


def _layer(colours: Floats, alpha: Floats) -> Image:
    return np.asarray(cv2.convertScaleAbs(np.dstack([colours, 255 * alpha]).clip(0)), np.uint8)


def _fit_iris(grey: Floats, seen: Floats, centre: Floats, radius: float) -> tuple[Floats, float]:
    """Find the circle near the tracker's across which the picture brightens the most."""
    rays = np.column_stack([np.cos(_RAYS), np.sin(_RAYS)])
    shifts = _TRIAL_SHIFTS
    trials = np.array([(x, y, r) for x in shifts for y in shifts[1:-1] for r in _TRIAL_RADII])

    def sample(picture: Floats, beyond: float) -> Floats:
        circles = trials[:, None, :2] + (trials[:, 2, None, None] + beyond) * rays
        places = (centre + radius * circles).astype(np.float32)
        return cv2.remap(picture, places, None, cv2.INTER_LINEAR)

    weights = sample(seen, _SEEN_STEP)
    rise = (weights * (sample(grey, _EDGE_STEP) - sample(grey, -_EDGE_STEP))).sum(axis=1)
    penalty = 1 + np.square(trials - (0, 0, 1)) @ _PENALTIES
    scores = np.maximum(rise, 0) / (weights.sum(axis=1) + _FEWEST_RAYS) / penalty
    # A mean of the best trials changes smoothly from one frame of a video to the next.
    best = np.maximum(scores - _NEARLY_BEST * scores.max(), 0)
    x, y, scale = (best @ trials + 1e-3 * np.array([0, 0, 1])) / (best.sum() + 1e-3)
    return centre + radius * np.array([x, y]), float(radius * scale)
