"""Pose: the head as a relief in a volume, looked at from another side."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from .....ops import grid_sample
from .....ops.arrays.faces import relief_flow
from .....ops.arrays.raster import diffuse, rasterize
from ...geometry import rotation_matrix
from . import anatomy
from .bounds import Bounds, Figure
from .curves import Floats, clamp, ramp, shorten, soft_limit
from .head import Head
from .topology import strip

_CELLS = 104
_SLICES = 8
_DEPTHS = np.linspace(-1, 1, _SLICES)
_RIM = [*range(len(anatomy.OUTLINE)), 0]
_SKIRT = strip(_RIM, [len(anatomy.OUTLINE) + i for i in _RIM])
_DEPTH = 1.2
"""Shading does not change with the pose, so a turn looks right only if the relief is deepened."""
_STEEPEST = 1.9
"""Steeper flanks would fold over on one side and smear on the other."""
_OUTWARD = 0.85
"""This share of a flank's easing falls on the ears and the hair, where a stretch shows least."""
_TURNS = np.array([15.0, 20.0, 20.0])
"""The pitch, yaw and roll, in degrees, that are approached and never reached."""
_DEEPEST_NOD = 3.5
_SHIFT, _ZOOM = 0.16, 0.08
_FRONT = np.array([0, 0, -0.36])
_THROAT = np.array([0, 0.55, -0.2])
"""Stitching keeps this point, like the pivot, within `_SHIFT` face sizes of its place."""


class Relief:
    """Covers an area with a grid of cells, whose corners lie on the area's corners.

    If the `figure` is the whole area, the background gives way around
    the head, which therefore slides and rolls less.
    """

    def __init__(
        self,
        head: Head,
        triangles: NDArray[np.int32],
        figure: Figure,
        crop_edges: Floats,
        stitching: bool,
    ) -> None:
        self._head, self._stitching = head, stitching
        self.gains = np.ones(3)
        """How far the relief turns for each degree that the head should seem to turn."""
        self.nod = np.zeros(2)
        """The pitch that a yaw seems to bring with it: the factors of its square and of itself."""
        self._alone = not figure.opacity.all()
        self._extent = np.maximum(np.array(figure.opacity.shape[::-1], np.float32) - 1, 1)
        cell = float(self._extent.max()) / (_CELLS - 1)
        columns, rows = np.maximum(np.rint(self._extent / cell).astype(int) + 1, 2)
        cells = self._extent / (columns - 1, rows - 1)
        self._pixels = (np.dstack(np.meshgrid(range(columns), range(rows))) * cells).astype(
            np.float32
        )

        points = head.points[: anatomy.SKIN_POINTS]
        height = np.full((rows, columns), -np.inf, np.float32)
        rasterize(points[:, :2] / cells, head.pivot[2] - points[:, 2], triangles, height)
        # The cheeks' rims are too steep for the cells to catch, so a flat skirt marks their depth.
        outline = points[anatomy.OUTLINE]
        skirt = np.concatenate([outline, outline])
        skirt[len(outline) :, :2] += 0.2 * (outline - outline.mean(axis=0))[:, :2]
        rasterize(skirt[:, :2] / cells, head.pivot[2] - skirt[:, 2], _SKIRT, height)
        face = np.zeros((rows, columns), np.uint8)
        hull = cv2.convexHull(np.rint(points[:, :2] / cells).astype(np.int32))
        cv2.fillConvexPoly(face, hull, 1)
        away = cv2.distanceTransform(1 - face, cv2.DIST_L2, 5).clip(0, 1e4) * (cell / head.size)
        height = _round_off(height, away, cell, head.size)

        # The slices run from just before the tip of the nose to just behind the ears.
        self._heights = np.linspace(height.max() + 1, -1, _SLICES, dtype=np.float32)
        self._volume = (self._heights[:, None, None] - height)[None, None]
        raised = self._pixels[height >= min(0.002 * head.size, height.max())]
        self._raised = np.array([raised.min(axis=0), raised.max(axis=0)])
        self._weight = self._following(away).astype(np.float32)
        self._bounds = Bounds(self._pixels, crop_edges, figure, self._weight > 0.8)

    def _following(self, away: Floats) -> Floats:
        """1 on the head and its hair, falling to 0 down the neck and far to the sides."""
        head = self._head
        roll = np.radians(head.angles[2])
        offsets = (self._pixels - head.pivot[:2].astype(np.float32)) / head.size
        down = offsets[..., 1] * np.cos(roll) - offsets[..., 0] * np.sin(roll)
        hair = (0.6 if self._alone else 0.4) * ramp(down, 0.5, -0.2)
        reach = 0.36 + 0.45 * ramp(down, 0.55, 0)
        left = np.clip(1 - (away - hair) / reach, 0, 1)
        weight = ((left + ramp(left, 0, 1)) / 2).astype(np.float32)
        # Long hair and veils bend in one wide curve.
        wide = cv2.GaussianBlur(weight, (0, 0), min(0.3 * head.size / self._pixels[1, 1].max(), 30))
        return weight + (wide - weight) * ramp(away, 0, 0.4) * ramp(down, -0.7, 0)

    def shown(self, turn: Floats) -> Floats:
        """As much of a turn as this head can show.

        The further the source is turned, the less there is of its far side to bring into view.
        """
        angles, turn = self._head.angles[:2], self.gains * turn
        limits = _TURNS * (1, 1, 1 if self._alone else 0.6)
        limits[:2] *= 1 - ramp(np.abs(angles), 10, 40) * np.where(angles * turn[:2] < 0, 0.6, 0.5)
        return shorten(soft_limit(turn, limits) / limits, 1.15, 0.8) * limits / self.gains

    def flow(self, turn: Floats, shift: Floats) -> Floats:
        """For each cell of the result, the way in pixels to what it shows in the source."""
        head = self._head
        seeming = self.shown(turn)
        turn = self.gains * seeming
        turn[0] -= soft_limit(self.nod @ (turn[1] ** 2, turn[1]), _DEEPEST_NOD)
        unturned = rotation_matrix(head.angles).T
        rotation = rotation_matrix(head.angles + turn) @ unturned
        slide, zoom = shift[:2], clamp(shift[2], -1, 1)
        # The deepened relief must not carry the face further than the driver's went.
        front = head.rotation @ _FRONT
        true = rotation_matrix(head.angles + seeming) @ unturned
        slide = slide + ((true @ front - front) - _DEPTH * (rotation @ front - front))[:2]
        if self._stitching:
            reach = _SHIFT * (1 if self._alone else 0.6)
            slide, zoom = shorten(slide, reach, 0.5), soft_limit(zoom, _ZOOM, 0.5)
            if slide[1] < 0:  # the crop leaves little room above the hair
                slide = np.array([slide[0], soft_limit(slide[1], reach / 2, 0.5)])
            throat = head.rotation @ _THROAT
            pull = slide + (np.exp(zoom) * rotation @ throat - throat)[:2]
            slide = slide + shorten(pull, reach, 0.5) - pull

        # A pixel's line of sight crosses the slice at `height` at `foot + height * slant`.
        # A flat relief would narrow as it turns, where a round head brings its sides into view.
        widths, left, right = cv2.SVDecomp(rotation[:2, :2])
        inverse = right.T / widths.T**0.7 @ left.T
        pivot, linear = head.pivot[:2], inverse * np.exp(-zoom)
        offset = pivot - linear @ (pivot + slide * head.size)
        foot = cv2.transform(self._pixels, np.column_stack([linear, offset]))
        slant = (inverse @ rotation[:2, 2]).astype(np.float32)
        rows, columns = near = self._near_head(foot, slant)
        above, corner = self._clearances(foot[near], slant), (rows.start, columns.start)
        cell = self._pixels[1, 1]
        flow = relief_flow(foot, slant, self._heights, above, corner, self._weight, cell)
        self._bounds.hold(flow)
        return flow

    def _near_head(self, foot: Floats, slant: Floats) -> tuple[slice, slice]:
        """The rows and columns whose lines of sight can meet anything above the ground."""
        lean = 0.25 * self._heights[0] * slant
        low, high = self._raised[0] - np.maximum(lean, 0), self._raised[1] - np.minimum(lean, 0)
        left, top, width, height = cv2.boundingRect(
            cv2.inRange(foot, low.astype(float), high.astype(float))
        )
        return np.s_[top : top + max(height, 1), left : left + max(width, 1)]

    def _clearances(self, foot: Floats, slant: Floats) -> Floats:
        """(slices, rows, columns): how far above the relief each line of sight crosses a slice."""
        scale = 2 / self._extent
        start = cv2.transform(foot, np.array([[scale[0], 0, -1], [0, scale[1], -1], [0, 0, 0]]))
        steps = np.empty((_SLICES, 3), np.float32)
        steps[:, :2], steps[:, 2] = self._heights[:, None] * (slant * scale), _DEPTHS
        rows, columns = foot.shape[:2]
        grid = start.reshape(rows, -1) + cv2.repeat(steps, 1, columns)[:, None]
        grid = grid.reshape(1, _SLICES, rows, columns, 3)
        return grid_sample(self._volume, grid, padding_mode="border", align_corners=True)[0, 0]


def _round_off(height: Floats, away: Floats, cell: float, size: float) -> Floats:
    """Closes the mesh's holes and lets the head fall away to ear depth around the face."""
    known = np.isfinite(height)
    height = diffuse(np.where(known, _DEPTH * np.maximum(height, 0), 0), known)
    height *= np.maximum(1 - (away / 0.4) ** 1.5, 0)
    neighbours = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    high = low = height
    for _ in range(12):
        high = np.maximum(high, cv2.dilate(high, neighbours) - _STEEPEST * cell)
        low = np.minimum(low, cv2.erode(low, neighbours) + _STEEPEST * cell)
    height = low + _OUTWARD * (high - low)
    return cv2.GaussianBlur(height, (0, 0), max(0.016 * size / cell, 0.3))
