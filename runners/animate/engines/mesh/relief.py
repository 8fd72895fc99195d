"""Turns the head, by treating it as a relief (a depth map) that is seen from another side."""

from __future__ import annotations

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from .....ops import grid_sample
from .....ops.arrays.faces import relief_flow
from .....ops.arrays.raster import diffuse, rasterize
from ...geometry import rotation_matrix
from . import anatomy
from .bounds import Bounds, Foreground
from .curves import Floats, clamp, distance_to, ramp, shorten, soft_limit
from .head import Head
from .topology import strip

# The volume's size, in cells.
_CELLS, _SLICES, _LEAST_BLUR, _WIDEST_BLUR = 104, 8, 0.3, 30
# The relief's shape.
_DEEPENING = 1.2  # shading does not change with the pose, so a turn needs more depth to look right
_STEEPEST = 2.4  # a steeper slope would fold over on one side and smear on the other
_FLATTER_NOSE = 0.25  # deepened in full, it would bend sideways in a turn and droop in a nod
_FLATTER_CHIN = 0.15  # the share of its depth that is taken off
_SKIRT_WIDTH = 0.2  # as a share of the face's radius
_FALLOFF_POWER = 1.5
_LEANING_HEIGHT = 0.25  # as a share of the nose's
# In degrees.
_MOST_TURN = np.array([14.0, 17.5, 20.0])  # pitch, yaw and roll: approached, and never reached
_MOST_PITCH_CORRECTION = 3.5
_TURNED_SOURCE, _BOWED_SOURCE = (10, 40), (0, 10)
# As shares of those limits.
_LOST_TURNING_BACK, _LOST_TURNING_ON = 0.6, 0.5  # by a source that is turned already
_LOST_IF_TOUCHING, _LOST_IF_BOWED = 0.55, 0.25
_ALL_AXES, _ALL_AXES_KNEE = 1.2, 0.8
_WITH_BACKGROUND = 0.6  # of roll and shift, if the background has to give way
# In face sizes.
_MOST_SHIFT, _MOST_ZOOM, _SHIFT_KNEE = 0.16, 0.08, 0.5
_TOUCHING = 0.4, 0.05  # from the face to where another person holds the picture still
_FRONT = np.array([0, 0, -0.36])
_THROAT = np.array([0, 0.55, -0.2])  # stitching limits its shift, like the pivot's
_GROUND, _FALLOFF, _RELIEF_SIGMA = 0.002, 0.4, 0.016
_NOSE_RADIUS, _NARROWEST_FALLOFF, _UNDER_SKULL = 0.12, 0.15, (0, 0.25)
_DOWN_TO_CHIN, _FALLOFF_AT_CHIN = (0.1, 0.7), 0.33
_HAIR, _HAIR_WITH_BACKGROUND = 0.6, 0.4  # how far from the face all moves with the head
_HAIR_ABOVE, _WIDE_FADE_ABOVE = (0.5, -0.2), (0.55, 0)  # heights under the ears
_NECK_FADE, _WIDER_FADE = 0.36, 0.45
_LONG_HAIR_SIGMA, _LONG_HAIR_ASIDE, _LONG_HAIR_BELOW = 0.3, (0, 0.4), (-0.7, 0)
_JAW_TUCK, _JAW_SIGMA = 0.0021, 0.27  # the first for each degree of yaw
_HEAD_WEIGHT = 0.8  # cells that follow the head by more than this share count as the head

_DEPTHS = np.linspace(-1, 1, _SLICES)
_RIM = [*range(len(anatomy.OUTLINE)), 0]
_SKIRT = strip(_RIM, [len(anatomy.OUTLINE) + i for i in _RIM])


class Relief:
    """A head's heights on a grid of cells, whose corners lie on the corners of the drawn area.

    If the `foreground` is the whole area, the background gives way around the head.
    """

    def __init__(
        self,
        head: Head,
        triangles: NDArray[np.int32],
        foreground: Foreground,
        crop_edges: Floats,
        stitching: bool,
    ) -> None:
        self._head, self._stitching = head, stitching
        self.gains = np.ones(3)
        """How far the relief turns for each degree that the head should seem to turn."""
        self.pitch_from_yaw = np.zeros(2)
        """The pitch that a yaw seems to bring with it: the factors of its square and of itself."""
        self._cut_out = not foreground.opacity.all()
        self._extent = np.maximum(np.array(foreground.opacity.shape[::-1], np.float32) - 1, 1)
        cell = float(self._extent.max()) / (_CELLS - 1)
        columns, rows = np.maximum(np.rint(self._extent / cell).astype(int) + 1, 2)
        cells = self._extent / (columns - 1, rows - 1)
        places = np.meshgrid(np.arange(columns) * cells[0], np.arange(rows) * cells[1])
        self._pixels = np.dstack(places).astype(np.float32)

        points = head.points[: anatomy.SKIN_POINTS]
        height = np.full((rows, columns), -np.inf, np.float32)
        rasterize(points[:, :2] / cells, head.pivot[2] - points[:, 2], triangles, height)
        # The cheeks' rims are too steep for the cells to catch, so a flat skirt marks their depth.
        outline = points[anatomy.OUTLINE]
        skirt = np.concatenate([outline, outline])
        skirt[len(outline) :, :2] += _SKIRT_WIDTH * (outline - outline.mean(axis=0))[:, :2]
        rasterize(skirt[:, :2] / cells, head.pivot[2] - skirt[:, 2], _SKIRT, height)
        hull = cv2.convexHull(np.rint(points[:, :2] / cells).astype(np.int32))
        outside = cv2.fillConvexPoly(np.ones((rows, columns), np.uint8), hull, 0)
        from_face = cv2.distanceTransform(outside, cv2.DIST_L2, 5).clip(0, 1e4) * (cell / head.size)
        clearance = from_face[foreground.pinned_cells((columns, rows))].min(initial=np.inf)
        self._freedom = 1 - _LOST_IF_TOUCHING * ramp(clearance, *_TOUCHING)
        roll = np.radians(head.angles[2])
        offsets = (self._pixels - head.pivot[:2].astype(np.float32)) / head.size
        down = offsets[..., 1] * np.cos(roll) - offsets[..., 0] * np.sin(roll)
        person = cv2.resize(foreground.solid.astype(np.uint8), (columns, rows)) > 0
        to_edge = distance_to(~person).clip(0, 1e4) * (cell / head.size)
        height = _round_off(height, from_face, to_edge, down, cell, head.size)

        # The slices run from just before the tip of the nose to just behind the ears.
        self._heights = np.linspace(height.max() + 1, -1, _SLICES, dtype=np.float32)
        self._volume = (self._heights[:, None, None] - height)[None, None]
        raised = self._pixels[height >= min(_GROUND * head.size, height.max())]
        self._raised_box = raised.min(axis=0), raised.max(axis=0)
        self._weight = self._head_weight(from_face, down).astype(np.float32)
        self._jaws = [
            _JAW_TUCK * head.size * self._bell(corner, _JAW_SIGMA * head.size)
            for corner in points[anatomy.JAW_CORNERS]
        ]
        self._bounds = Bounds(self._pixels, crop_edges, foreground, self._weight > _HEAD_WEIGHT)

    def _bell(self, centre: Floats, sigma: float) -> Floats:
        """Return a Gaussian over the cells, which is 1 at `centre`."""
        x, y = self._pixels[0, :, 0] - centre[0], self._pixels[:, 0, 1] - centre[1]
        return np.outer(np.exp(-((y / sigma) ** 2) / 2), np.exp(-((x / sigma) ** 2) / 2))

    def _head_weight(self, from_face: Floats, down: Floats) -> Floats:
        """Return how far each cell follows the head: 1 on face and hair, 0 far down and aside."""
        hair = (_HAIR if self._cut_out else _HAIR_WITH_BACKGROUND) * ramp(down, *_HAIR_ABOVE)
        fade = _NECK_FADE + _WIDER_FADE * ramp(down, *_WIDE_FADE_ABOVE)
        linear = np.clip(1 - (from_face - hair) / fade, 0, 1)
        weight = ((linear + ramp(linear, 0, 1)) / 2).astype(np.float32)
        # Long hair and veils bend in one wide curve.
        sigma = min(_LONG_HAIR_SIGMA * self._head.size / self._pixels[1, 1].max(), _WIDEST_BLUR)
        bend = cv2.GaussianBlur(weight, (0, 0), sigma) - weight
        return weight + bend * ramp(from_face, *_LONG_HAIR_ASIDE) * ramp(down, *_LONG_HAIR_BELOW)

    def possible_turn(self, turn: Floats) -> Floats:
        """Return as much of a turn as this head can show.

        The further the source is turned, the less there is of its far side to bring into view.
        """
        angles, turn = self._head.angles[:2], self.gains * turn
        limits = self._freedom * _MOST_TURN * (1, 1, 1 if self._cut_out else _WITH_BACKGROUND)
        lost = np.where(angles * turn[:2] < 0, _LOST_TURNING_BACK, _LOST_TURNING_ON)
        limits[:2] *= 1 - ramp(np.abs(angles), *_TURNED_SOURCE) * lost
        if turn[0] > 0:  # a face that looks down already would lose its chin
            limits[0] *= 1 - _LOST_IF_BOWED * ramp(angles[0], *_BOWED_SOURCE)
        # The axes share one allowance. Pitch, which has the least, takes its part first.
        shares = soft_limit(turn, limits) / limits
        shares[1:] = shorten(shares[1:], math.sqrt(_ALL_AXES**2 - shares[0] ** 2), _ALL_AXES_KNEE)
        return shares * limits / self.gains

    def flow(self, turn: Floats, shift: Floats) -> Floats:
        """Return, for each cell of the result, the offset in pixels to its place in the source."""
        head = self._head
        apparent = self.possible_turn(turn)
        turn = self.gains * apparent
        turn[0] -= soft_limit(self.pitch_from_yaw @ (turn[1] ** 2, turn[1]), _MOST_PITCH_CORRECTION)
        unturned = rotation_matrix(head.angles).T
        rotation = rotation_matrix(head.angles + turn) @ unturned
        slide, zoom = shift[:2], clamp(shift[2], -1, 1)
        # The deepened relief must not carry the face further than the driver's went.
        front = head.rotation @ _FRONT
        true = rotation_matrix(head.angles + apparent) @ unturned
        slide = slide + ((true @ front - front) - _DEEPENING * (rotation @ front - front))[:2]
        if self._stitching:
            slide, zoom = self._keep_on_neck(slide, zoom, rotation)

        # A cell's line of sight crosses the slice at `height` at `ground + height * slant`.
        inverse = cv2.invert(rotation[:2, :2])[1]
        pivot, linear = head.pivot[:2], inverse * np.exp(-zoom)
        offset = pivot - linear @ (pivot + slide * head.size)
        ground = cv2.transform(self._pixels, np.column_stack([linear, offset]))
        # The nearer corner of the jaw follows the chin, or its cheek would stretch like rubber.
        ground[..., 0] += turn[1] * self._jaws[int(turn[1] > 0)]
        slant = (inverse @ rotation[:2, 2]).astype(np.float32)
        rows, columns = near = self._near_head(ground, slant)
        above, corner = self._clearances(ground[near], slant), (rows.start, columns.start)
        cell = self._pixels[1, 1]
        flow = relief_flow(ground, slant, self._heights, above, corner, self._weight, cell)
        self._bounds.limit(flow)
        return flow

    def _keep_on_neck(self, slide: Floats, zoom: float, rotation: Floats) -> tuple[Floats, float]:
        most = self._freedom * _MOST_SHIFT * (1 if self._cut_out else _WITH_BACKGROUND)
        slide, zoom = shorten(slide, most, _SHIFT_KNEE), soft_limit(zoom, _MOST_ZOOM, _SHIFT_KNEE)
        if slide[1] < 0:  # the crop leaves little room above the hair
            slide = np.array([slide[0], soft_limit(slide[1], most / 2, _SHIFT_KNEE)])
        throat = self._head.rotation @ _THROAT
        pull = slide + (np.exp(zoom) * rotation @ throat - throat)[:2]
        return slide + shorten(pull, most, _SHIFT_KNEE) - pull, zoom

    def _near_head(self, ground: Floats, slant: Floats) -> tuple[slice, slice]:
        """Return the rows and columns whose lines of sight can meet anything above the ground."""
        lean, (low, high) = _LEANING_HEIGHT * self._heights[0] * slant, self._raised_box
        low, high = low - np.maximum(lean, 0), high - np.minimum(lean, 0)
        near = cv2.inRange(ground, low.astype(float), high.astype(float))
        left, top, width, height = cv2.boundingRect(near)
        return np.s_[top : top + max(height, 1), left : left + max(width, 1)]

    def _clearances(self, ground: Floats, slant: Floats) -> Floats:
        """Return how far above the relief each line of sight is, as (slices, rows, columns)."""
        scale = 2 / self._extent
        start = cv2.transform(ground, np.array([[scale[0], 0, -1], [0, scale[1], -1], [0, 0, 0]]))
        steps = np.empty((_SLICES, 3), np.float32)
        steps[:, :2], steps[:, 2] = self._heights[:, None] * (slant * scale), _DEPTHS
        rows, columns = ground.shape[:2]
        grid = start.reshape(rows, -1) + cv2.repeat(steps, 1, columns)[:, None]
        grid = grid.reshape(1, _SLICES, rows, columns, 3)
        return grid_sample(self._volume, grid, padding_mode="border", align_corners=True)[0, 0]


def _round_off(
    height: Floats, from_face: Floats, to_edge: Floats, down: Floats, cell: float, size: float
) -> Floats:
    """Close the mesh's holes, and let the head fall away to ear depth around the face.

    `from_face` and `to_edge` are each cell's distances from the face and to the person's outline.
    """
    known = np.isfinite(height)
    height = diffuse(np.where(known, _DEEPENING * np.maximum(height, 0), 0), known)
    side = 2 * round(min(_NOSE_RADIUS * size / cell, _WIDEST_BLUR)) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    height -= _FLATTER_NOSE * cv2.morphologyEx(height, cv2.MORPH_TOPHAT, disc)
    # A chin at full depth would drag the neck along, and stretch the jaw like rubber.
    chin = ramp(down, *_DOWN_TO_CHIN)
    # A round skull's outline stays put as it turns, so the hair's edge lies at ear depth.
    skull = np.clip(from_face + to_edge, _NARROWEST_FALLOFF, _FALLOFF)
    skull += (_FALLOFF - skull) * ramp(down, *_UNDER_SKULL)
    falloff = skull + (_FALLOFF_AT_CHIN - skull) * chin
    dome = np.maximum(1 - (from_face / falloff) ** _FALLOFF_POWER, 0)
    height *= dome * (1 - _FLATTER_CHIN * chin)
    neighbours = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    for _ in range(9):  # Steep slopes spread outwards, over ears and hair, where it shows least.
        height = np.maximum(height, cv2.dilate(height, neighbours) - _STEEPEST * cell)
    return cv2.GaussianBlur(height, (0, 0), max(_RELIEF_SIGMA * size / cell, _LEAST_BLUR))
