"""The inside of one portrait's mouth as two rigid layers, in its own light, grain and sharpness.

The upper jaw is fixed to the skull, and the lower one drops with the chin. Both lie on a grid that
is level with the head, and whose origin is where the middles of the resting lips meet.
"""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from . import teeth
from .curves import Floats, clamp, ramp
from .head import USUAL_MOUTH, Head
from .own_teeth import OwnTeeth
from .palette import LUMA, Palette

# In face sizes.
_GRID_X, _GRID_Y = (-0.3, 0.3), (-0.16, 0.36)
_BITE, _OVERBITE = 0.017, 0.011  # the upper teeth end this far down, and overlap the lower ones
_BEHIND_MOUSTACHE = 0.012
_BITES = 0.013, 0.04  # the range of the first, if a little of the real teeth shows
_TEETH_DEPTH, _ARCH_DEPTH = 0.02, 3.0  # behind the lips, and more by the square of x
# Where light is lost, in face sizes, and the share that is lost there.
_UNDER_TEETH, _UNDER_TEETH_SHADE = 0.011, 0.5
_TONGUE_HIDDEN, _TONGUE_SHADE = (0.24, 0.05), 0.72  # by the lips' gap
# Other shares.
_SIZES = 0.86, 1.1  # of the teeth, which follow the width of the mouth
_TONGUE_LIGHT = 0.95
_OWN_COLOUR = 0.5  # in painted teeth, if a little of the real ones shows
_SHADOW_POWERS = 0.72, 1.2  # of each channel: shadows take the colour of skin and flesh
_ENAMEL_WARMTH = 0.7  # and so does enamel, where it is half lit
_LOWER_WARMTH = 0.18  # the lower teeth are in shade throughout
_PIXEL_SIGMA, _BLUR_SIGMA = 0.35, 0.7  # of a pixel, and of the picture's blur
# In pixels to a face size. A larger face's mouth is enlarged.
_COARSEST, _FINEST = 32, 560


class MouthGrid(NamedTuple):
    """The places of the columns and the rows, and their distance, in face sizes."""

    x: Floats
    y: Floats
    pixel: float

    @classmethod
    def of(cls, head: Head) -> MouthGrid:
        pixel = 1 / clamp(head.size, _COARSEST, _FINEST)
        x, y = (np.arange(*span, pixel, dtype=np.float32) for span in (_GRID_X, _GRID_Y))
        return cls(x, y, pixel)


class Jaws:
    """`backward` is how far a point shifts on the grid for each face size that it lies deeper."""

    def __init__(
        self,
        grid: MouthGrid,
        resting: Head,
        backward: Floats,
        palette: Palette,
        own: OwnTeeth | None,
    ) -> None:
        self.palette, self._grid, self._backward = palette, grid, backward
        self._scale = clamp(resting.mouth_width / USUAL_MOUTH, *_SIZES)
        self._sigma = max(_PIXEL_SIGMA * grid.pixel, _BLUR_SIGMA * palette.blur / resting.size)
        around = (palette.skin + palette.flesh) / 2 + 1
        powers = np.clip(around @ LUMA / around, *_SHADOW_POWERS)
        self.shadows = (np.linspace(0, 1, 256)[:, None, None] ** powers).astype(np.float32)
        """The gain of each channel at each of 256 levels of light."""

        enamel, bite = palette.white, _BITE
        if own and own.layer is not None:
            enamel, bite, covered = own.colour, own.bite, own.layer[..., 3]
            colours = own.layer[..., :3] - covered[..., None] * palette.cavity
        else:
            if own:
                # Teeth that hardly show are in the lips' shade, so they tell their hue only.
                unshaded = own.colour * max(enamel @ LUMA / (own.colour @ LUMA), 1)
                enamel = enamel + _OWN_COLOUR * (unshaded - enamel)
                bite = clamp(own.bite, *_BITES)
            else:
                bite -= _BEHIND_MOUSTACHE * palette.moustache
            painting = self._place(teeth.upper_jaw(), bite)
            lit, covered = painting[..., :1], painting[..., 2]
            materials = np.array([enamel, palette.flesh]) - palette.cavity
            colours = cv2.transform(painting[..., :2], materials.T)
            colours = colours * (1 + _ENAMEL_WARMTH * (1 - lit) * lit * (1 - powers))
        self._upper = colours.astype(np.float32)
        shadow = cv2.blur(covered, (1, 2 * round(_UNDER_TEETH / grid.pixel) + 1))
        uncovered = (1 - covered) * (1 - _UNDER_TEETH_SHADE * np.minimum(2 * shadow, 1))
        self._uncovered = cv2.merge([uncovered] * 3)
        self._lower = self._place(teeth.lower_jaw(), max(bite, _BITE) - _OVERBITE)
        enamel = enamel * (1 + _LOWER_WARMTH * (1 - powers))
        self._materials = (np.array([enamel, palette.flesh, palette.flesh]) - palette.cavity).T

    def colours(self, window: tuple[slice, slice], drop: float, gap: float) -> Floats:
        """Return the RGB of a window of the grid, less that of the dark cavity.

        The lower jaw has dropped by `drop`, and light reaches the tongue through the lips' `gap`.
        """
        (rows, columns), upper = window, self._upper[window]
        shift = np.array([[1, 0, -columns.start], [0, 1, drop / self._grid.pixel - rows.start]])
        lower = cv2.warpAffine(self._lower, shift, upper.shape[1::-1])
        tongue = _TONGUE_LIGHT * (1 - _TONGUE_SHADE * ramp(gap, *_TONGUE_HIDDEN))
        behind = cv2.transform(lower, self._materials * (1, 1, tongue))
        return upper + behind * self._uncovered[window]

    def _place(self, painting: Floats, bite: float) -> Floats:
        """Lay a painting of `teeth.py` on the grid, with its biting edge at the height `bite`."""
        x, y, _ = self._grid
        # The rows curve back into the head, so on a turned one they show off centre.
        own_x = np.linspace(-teeth.HALF_WIDTH, teeth.HALF_WIDTH, painting.shape[1])
        aside, down = np.outer(self._backward, _TEETH_DEPTH + _ARCH_DEPTH * own_x**2)
        seen_x = np.maximum.accumulate(self._scale * own_x + aside)
        columns = np.interp(x, seen_x, np.arange(len(own_x)))
        heights = (y[:, None] - bite - np.interp(x, seen_x, down)) / self._scale
        rows = (heights + teeth.HALF_HEIGHT) * teeth.PIXELS
        places = np.dstack(np.broadcast_arrays(columns, rows)).astype(np.float32)
        blurred = cv2.GaussianBlur(painting, (0, 0), self._sigma * teeth.PIXELS)
        placed: Floats = cv2.remap(
            blurred, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        placed[..., :2] *= self.palette.grain_for(*placed.shape[:2])[..., None]
        return placed
