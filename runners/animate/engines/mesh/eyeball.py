"""An eyeball in two layers: a white that stays, with its shading, and an iris that moves."""

from __future__ import annotations

import cv2
import numpy as np

from .....ops.arrays.raster import diffuse
from ...images import Image
from .curves import Floats, mix, ramp
from .palette import LUMA, Palette

_RADII = np.linspace(0.86, 1.5, 9)
"""As shares of the tracker's, which is too small in drawn eyes."""
_UNDER_TEETH = 0.86
"""The middle of the white is this bright against teeth in the same light."""


class Eyeball:
    """`seen` is 1 where `patch` shows the eyeball, and `light` is how a plain white would be lit.

    The iris's `centre` and `radius` are the tracker's, in the patch's pixels. `white` and `iris`
    are RGBA, and the iris's alpha is what it covers.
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
        centre, radius = _fitted_iris(red - np.maximum(blue - red, 0), seen, centre, radius)
        y, x = np.indices(grey.shape, np.float32)
        distance = np.hypot(x - float(centre[0]), y - float(centre[1])) / radius
        self.white = self.iris = _layer(patch, np.ones_like(grey))
        white = seen * (distance > 1.15)
        if white.sum() < 1 or (seen * (distance < 1)).sum() < 1:
            return

        # The white that shows is in the corners' shade. What the iris hides is in full light.
        white *= grey >= np.percentile(grey[white > 0], 65)
        guess = diffuse(patch, white)
        level = max(float(np.average(grey, weights=white)), 1)
        gain = float(np.clip(_UNDER_TEETH * palette.white @ LUMA / level, 1.03, 1.22))
        # A statue's eye has neither iris nor white.
        iris_level = float(np.average(grey, weights=seen * (distance < 1)))
        gain = 1 + (gain - 1) * ramp(iris_level / level, 0.85, 0.65)
        guess = np.minimum(guess * (gain * light * palette.grain_for(*grey.shape))[..., None], 250)
        blur = max(0.08, 0.7 / radius)
        guess = mix(guess, patch, seen * ramp(distance, 1.1 + blur, 1.5 + blur))
        self.white = _layer(guess, np.ones_like(grey))

        rings = np.minimum(distance * 6, 6).astype(int)
        colours = np.array([np.median(patch[(seen > 0) & (distance < 1)], axis=0)] * 7)
        for ring in range(6):
            if (members := (rings == ring) & (seen > 0.5)).any():
                colours[ring] = np.median(patch[members], axis=0)
        colours[6] = colours[5]
        hidden = cv2.GaussianBlur(colours[rings], (0, 0), radius / 12)
        # Where the iris's rim shows, a little of the white goes along, in case the fit is off.
        rim = 1 + 0.14 * seen
        self.iris = _layer(mix(hidden, patch, seen), ramp(distance - rim, blur, -blur))


def _layer(colours: Floats, alpha: Floats) -> Image:
    return np.asarray(cv2.convertScaleAbs(np.dstack([colours, 255 * alpha]).clip(0)), np.uint8)


def _fitted_iris(grey: Floats, seen: Floats, centre: Floats, radius: float) -> tuple[Floats, float]:
    """The circle near the tracker's across which the picture brightens the most."""
    angles = np.radians(np.r_[-40:61:10, 120:221:10])
    rays = np.column_stack([np.cos(angles), np.sin(angles)])
    steps = np.linspace(-0.24, 0.24, 7)
    trials = np.array([(x, y, r) for x in steps for y in steps[1:-1] for r in _RADII])

    def sample(picture: Floats, beyond: float) -> Floats:
        places = centre + radius * (
            trials[:, None, :2] + (trials[:, 2, None, None] + beyond) * rays
        )
        return cv2.remap(picture, places.astype(np.float32), None, cv2.INTER_LINEAR)

    weights = sample(seen, 0.05)
    rise = (weights * (sample(grey, 0.12) - sample(grey, -0.12))).sum(axis=1)
    doubt = 1 + np.square(trials - (0, 0, 1)) @ (2, 2, 0.7)
    scores = np.maximum(rise, 0) / (weights.sum(axis=1) + 4) / doubt
    # A mean of the best trials changes smoothly from one frame of a video to the next.
    best = np.maximum(scores - 0.85 * scores.max(), 0)
    x, y, scale = (best @ trials + 1e-3 * np.array([0, 0, 1])) / (best.sum() + 1e-3)
    return centre + radius * np.array([x, y]), float(radius * scale)
