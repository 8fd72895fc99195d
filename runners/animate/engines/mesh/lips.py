"""Finds the source's inner lips, and retouches their edges for when they move apart."""

from __future__ import annotations

import cv2
import numpy as np

from .....ops.arrays.raster import diffuse
from ...images import Image
from . import anatomy
from .curves import Floats, ramp
from .head import PARTED_LIPS, Head
from .palette import LUMA, Palette, colours_at

# In face sizes.
_SEAM_SEARCH, _SEAM_GAP = 0.011, 0.00044
_SEAM, _STRAY_TEETH, _RETOUCH_SIGMA = 0.004, 0.014, 0.0015  # beyond the inner lips' landmarks
# Shares.
_ROUND_CORNERS = 0.2, 0.6  # the opening's height over its width
_SEAM_PENALTY = 0.5  # of the contrast, at the end of the search
_INNER_EDGE_LIGHT, _RETOUCHED_IN_FULL = 0.85, 0.8
_TOOTH_BRIGHTNESS = 0.35  # of the way from the lips' green to the teeth's
_TOOTH_REDNESS = 0.65  # of the way from the teeth's redness to the lips'
_LEAST_REDDER = 0.04  # lips that are no redder than teeth are in a grey picture

_INNER_RING = anatomy.UPPER_LIP + anatomy.LOWER_LIP[::-1]
_OUTER_RING = anatomy.OUTER_UPPER_LIP + anatomy.OUTER_LOWER_LIP[::-1]


def snap_lips(image: Image, head: Head) -> Floats:
    """Return the head's landmarks, with shut lips moved onto the dark line between them."""
    points = head.points.copy()
    if head.lip_gap > PARTED_LIPS:
        return points
    upper, lower = anatomy.UPPER_LIP, anatomy.LOWER_LIP
    seam, down = (points[upper] + points[lower]) / 2, head.size * head.rotation[:, 1]
    offsets = np.linspace(-1, 1, 17)
    places = seam[:, None, :2] + _SEAM_SEARCH * offsets[:, None] * down[:2]
    light = cv2.GaussianBlur(colours_at(image, places) @ LUMA, (3, 3), 0)
    cost = light + _SEAM_PENALTY * np.ptp(light, axis=1, keepdims=True) * offsets**2
    best = np.convolve(np.pad(offsets[cost.argmin(axis=1)], 1, "edge"), [0.25, 0.5, 0.25], "valid")
    seam += _SEAM_SEARCH * best[:, None] * down
    points[upper], points[lower] = seam - _SEAM_GAP / 2 * down, seam + _SEAM_GAP / 2 * down
    return points


def _subdivision() -> Floats:
    """Return the matrix that puts three points of a smooth curve between each two of a lip's.

    It takes the lip's 11 points and one more beyond each end. The method is the four-point scheme
    of Dyn, Levin and Gregory.
    """
    curve = np.eye(len(anatomy.UPPER_LIP) + 2)
    for _ in range(2):
        ends = np.concatenate([2 * curve[:1] - curve[1:2], curve, 2 * curve[-1:] - curve[-2:-1]])
        between = (9 * (ends[1:-2] + ends[2:-1]) - ends[:-3] - ends[3:]) / 16
        curve = np.insert(curve, np.arange(1, len(curve)), between, axis=0)
    return curve[4:-4]


_SUBDIVISION = _subdivision()


def lip_curves(lips: Floats) -> Floats:
    """Turn the (2, 11, 2) points of level lips into (2, 2, n) curves of x and y. No x ever falls.

    The corners are sharp in a narrow opening, and round in a wide one.
    """
    width, height = np.ptp(lips, axis=(0, 1)).tolist()
    straight_on, other_lip = 2 * lips[:, [0, -1]] - lips[:, [1, -2]], lips[::-1, [1, -2]]
    ends = straight_on + ramp(height / (width + 1e-6), *_ROUND_CORNERS) * (other_lip - straight_on)
    curves = (_SUBDIVISION @ np.hstack([ends[:, :1], lips, ends[:, 1:]])).transpose(0, 2, 1)
    curves[:, 0] = np.maximum.accumulate(curves[:, 0], axis=1)
    return curves


def _redness(colours: Floats) -> Floats:
    red, green = colours[..., 0], colours[..., 1]
    return (red - green) / (red + green + 20)


class BareLips:
    """The source's lips without what lies between them, which would stick to them as they part.

    That is the dark line of shut lips, or slivers of teeth that the landmarks missed.
    """

    def __init__(self, image: Image, head: Head, palette: Palette) -> None:
        left, top, width, height = cv2.boundingRect(head.points[_OUTER_RING, :2].astype(np.float32))
        left, top = max(left, 0), max(top, 0)
        self._area = np.s_[top : top + height, left : left + width]
        self._source = self._bare = image[self._area]
        if min(self._source.shape[:2]) < 2:
            return
        inner, outer = (
            cv2.fillPoly(np.zeros(self._source.shape[:2], np.uint8), [ring], 1, shift=4)
            for ring in np.rint(
                16 * (head.points[[_INNER_RING, _OUTER_RING], :2] - (left, top))
            ).astype(np.int32)
        )
        distance = cv2.distanceTransform(1 - inner, cv2.DIST_L2, 3) / head.size
        colours = self._source[..., :3].astype(np.float32)
        covered = distance < _SEAM
        if head.lip_gap > PARTED_LIPS:
            teeth = _looks_like_teeth(colours, palette) & (distance < _STRAY_TEETH)
            covered |= cv2.dilate(teeth.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
        if not (known := (outer > 0) & ~covered).any():
            return
        filled = diffuse(colours, known) * palette.grain_for(*known.shape)[..., None]
        filled *= _INNER_EDGE_LIGHT
        share = cv2.GaussianBlur(
            (covered & (outer > 0)).astype(np.float32), (0, 0), _RETOUCH_SIGMA * head.size
        )
        colours += (filled - colours) * ramp(share, 0, _RETOUCHED_IN_FULL)[..., None]
        self._bare = np.dstack([cv2.convertScaleAbs(colours), self._source[..., 3]])

    def draw(self, share: float, out: Image) -> None:
        if self._source.size:
            out[self._area] = cv2.addWeighted(self._bare, share, self._source, 1 - share, 0)


def _looks_like_teeth(colours: Floats, palette: Palette) -> Floats:
    lip, white = palette.lip, palette.white
    if (redder := _redness(lip) - _redness(white)) < _LEAST_REDDER:
        return colours[..., 1] > lip[1] + _TOOTH_BRIGHTNESS * (white[1] - lip[1])
    pale = _redness(colours) < _redness(white) + _TOOTH_REDNESS * redder
    return pale & (colours[..., 1] > lip[1])
