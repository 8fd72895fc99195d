"""Finds the source's inner lips, and retouches their edges for when they move apart."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from .....ops.arrays.raster import diffuse
from ...images import Image
from . import anatomy
from .curves import Floats, Mask, box_around, distance_to, mix, ramp
from .head import PARTED_LIPS, Head
from .palette import LUMA, Palette, colours_at

# In face sizes.
_SEAM_SEARCH, _SEAM_GAP = 0.011, 0.00044
_INNER_EDGE = 0.012, 0.002  # where a parted lip turns away from the light
_DIMPLES, _DIMPLE_HEIGHT = (0.06, 0.03), 0.05  # the first from the mouth's corners
_SEAM, _STRAY_TEETH, _RETOUCH_SIGMA = 0.004, 0.014, 0.0015  # beyond the inner lips' landmarks
# Shares.
_ROUND_CORNERS = 0.2, 0.6  # the opening's height over its width
_SEAM_PENALTY = 0.5  # of the contrast, at the end of the search
_INNER_EDGE_LIGHT, _INNER_EDGE_FLESH, _RETOUCHED_IN_FULL = 0.82, 0.5, 0.8
_DIMPLES_LOST = 0.25, 0.85  # on the lips, and beside them
_TEXTURE_PERCENTILE = 75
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
        margin = int(_DIMPLES[0] * head.size)
        self._area = rows, columns = box_around(head.points[_OUTER_RING, :2], margin)
        self._source = self._bare = image[self._area]
        self._dimples: tuple[Floats, Mask, float] | None = None
        if min(self._source.shape[:2]) < 2:
            return
        rings = head.points[[_INNER_RING, _OUTER_RING], :2] - (columns.start, rows.start)
        inner, outer = (
            cv2.fillPoly(np.zeros(self._source.shape[:2], np.uint8), [ring], 1, shift=4) > 0
            for ring in np.rint(16 * rings).astype(np.int32)
        )
        distance = distance_to(inner, 3) / head.size
        colours = self._source[..., :3].astype(np.float32)
        covered = distance < _SEAM
        if head.lip_gap > PARTED_LIPS:
            teeth = _looks_like_teeth(colours, palette) & (distance < _STRAY_TEETH)
            covered |= cv2.dilate(teeth.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
        if not (known := outer & ~covered).any():
            return
        filled = diffuse(colours, known) * palette.grain_for(*known.shape)[..., None]
        share = cv2.GaussianBlur(
            (covered & outer).astype(np.float32), (0, 0), _RETOUCH_SIGMA * head.size
        )
        colours = mix(colours, filled, ramp(share, 0, _RETOUCHED_IN_FULL))
        # The inner edge is darker and redder, which keeps even the thinnest lips in view.
        near = outer & (distance < _INNER_EDGE[0])
        edge = _INNER_EDGE_LIGHT * colours[near]
        edge += _INNER_EDGE_FLESH * np.minimum(palette.flesh - colours[near], 0)
        colours[near] = mix(colours[near], edge, ramp(distance[near], *_INNER_EDGE))
        self._bare = np.dstack([cv2.convertScaleAbs(colours.clip(0)), self._source[..., 3]])
        self._dimples = rings[0, [0, len(anatomy.UPPER_LIP) - 1]], outer, head.size

    @cached_property
    def _round(self) -> Image:
        return _without_dimples(self._bare, *self._dimples) if self._dimples else self._bare

    def draw(self, share: float, rounded: float, out: Image) -> None:
        """Retouch `out` by a `share`. The dimples fade as far as the mouth is `rounded`."""
        if not self._source.size:
            return
        bare: Floats = self._bare
        if rounded:
            bare = cv2.addWeighted(self._round, rounded, bare, 1 - rounded, 0)
        out[self._area] = cv2.addWeighted(bare, share, self._source, 1 - share, 0)


def _without_dimples(picture: Image, corners: Floats, lips: Mask, size: float) -> Image:
    """Fade the shadows at the mouth's corners, which a round mouth would draw out to blots."""
    upright = np.ones((2 * round(_DIMPLE_HEIGHT * size / 2) + 1, 1), np.uint8)
    depths = cv2.morphologyEx(picture[..., :3], cv2.MORPH_BLACKHAT, upright).astype(np.float32)
    # Wrinkles and stubble are as deep all around the mouth, and stay.
    if not lips.all():
        depths = np.maximum(depths - np.percentile(depths[~lips, 1], _TEXTURE_PERCENTILE), 0)
    y, x = np.indices(lips.shape, np.float32)
    distance = np.min([np.hypot(x - at_x, y - at_y) for at_x, at_y in corners.tolist()], axis=0)
    lost = cv2.blur(np.where(lips, *_DIMPLES_LOST), (3, 3)) * ramp(distance / size, *_DIMPLES)
    faded = picture.copy()
    faded[..., :3] += (depths * lost[..., None]).astype(np.uint8)
    return faded


def _looks_like_teeth(colours: Floats, palette: Palette) -> Floats:
    lip, white = palette.lip, palette.white
    if (redder := _redness(lip) - _redness(white)) < _LEAST_REDDER:
        return colours[..., 1] > lip[1] + _TOOTH_BRIGHTNESS * (white[1] - lip[1])
    pale = _redness(colours) < _redness(white) + _TOOTH_REDNESS * redder
    return pale & (colours[..., 1] > lip[1])
