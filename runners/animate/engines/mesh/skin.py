"""Draws an expression by moving the face's triangles, in the source's own pose."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from .....ops.arrays.faces import relax_edges
from .....ops.arrays.raster import draw_mesh
from ...images import Image
from . import anatomy
from .blendshapes import MOUTH_HANDLES, Blendshapes
from .curves import Floats, clamp, ramp, soft_limit
from .head import PARTED_LIPS, Head, lip_gap
from .topology import strip

# In face sizes.
_FARTHEST_MOVE = 0.27
_WIDEST_GAP, _LEAST_OPENING = 0.265, 0.08
_WIDEST_MOUTH, _WIDENING = 0.47, (0.06, 0.16)
_BORDER = 0.3  # the picture around the face gives way over this distance
_USUAL_LIPS, _MOST_FULLNESS = (0.036, 0.056), 0.04  # the upper and the lower one's thickness
_FLATTENING = 0, 0.1  # of full lips, as the mouth widens or gapes
_EDGE_SLACK = 0.002
_OPENED, _EVENED = (0, 0.05), (0.005, 0.06)
_ARCH_WIDTH = 0.13  # from the middle to where the teeth curve back
# Shares.
_SHORTEST_EDGE = 0.45  # of its length in the source
_RELAXATION, _RELAXATION_ROUNDS = 0.3, 12
_FULLNESS_LOST, _FAR_RISE_LOST = 0.4, 0.6
_STEEPEST, _BACK_WITH_JAW = 1.3, 0.3  # how far skin goes back as it moves outwards, and down
_MOST_NARROWING, _MOST_WIDENING = 0.29, 0.52  # of the mouth's width
_GAPING, _ROUND_WIDTH = (0.2, 0.8), 0.93  # the gap over the width; the width that an oval keeps
_SQUARENESS = 2.5, 2.15  # the exponents of that oval, above and below; an ellipse has 2
_DROOP_LOST = 0.6  # of a downturned mouth's, as it stretches
_CHIN_GIVES = 0.3  # of its length
_CORNERS_MEET = 0.3, 0  # of the source's gap
# Seen from the side, a moving mouth would have to leave the face's outline.
_PROFILE, _LOST_IN_PROFILE = (12, 40), 0.45  # in degrees of yaw, and as a share of each limit
# In pixels. The picture around the face is left alone where its outline moves less.
_UNSEEN_MOVE = 0.02

_COUNT = anatomy.SKIN_POINTS
_UPPER, _LOWER = np.array([anatomy.UPPER_LIP, anatomy.LOWER_LIP])[:, 1:-1]
_LIP_LINES = np.reshape(anatomy.INNER_LIPS + anatomy.OUTER_LIPS, (4, -1))
_OUTER_UPPER, _OUTER_LOWER = anatomy.OUTER_UPPER_LIP[5], anatomy.OUTER_LOWER_LIP[5]
_CHIN = anatomy.CHIN[2]
_RING, _OUTER_RING = anatomy.OUTLINE, [_COUNT + i for i in range(len(anatomy.OUTLINE))]
_AROUND = strip(_RING + _RING[:1], _OUTER_RING + _OUTER_RING[:1])
_BETWEEN_LIPS = strip(anatomy.UPPER_LIP, anatomy.LOWER_LIP)


class Skin:
    """One face's mesh. `border` is a ring of points around it, which never move.

    `resting` is the same face with its mouth at rest.
    """

    def __init__(self, head: Head, resting: Head, shapes: Blendshapes) -> None:
        self._head, self._resting, self._shapes = head, resting, shapes
        points, topology = head.points[:_COUNT], shapes.topology
        self._points = points[:, :2]
        self._down = head.rotation[:2, 1] / max(np.hypot(*head.rotation[:2, 1]), 1e-6)
        outline = self._points[anatomy.OUTLINE]
        outward = outline - outline.mean(axis=0)
        outward /= np.maximum(np.hypot(*outward.T), 1e-6)[:, None]
        self.border = outline + _BORDER * head.size * outward
        self._vertices = np.concatenate([self._points, self.border])

        # Triangles that face the camera are drawn last, and the nearest of them on top.
        corners = self._points[topology.triangles]
        (ax, ay), (bx, by) = (corners[:, 1] - corners[:, 0]).T, (corners[:, 2] - corners[:, 0]).T
        areas = ax * by - ay * bx
        facing = areas * np.sign(areas.sum()) > 0
        order = np.lexsort([-points[topology.triangles, 2].sum(axis=1), facing])
        triangles = _AROUND, _BETWEEN_LIPS, topology.triangles[order]
        self._triangles = np.concatenate(triangles).astype(np.int32)

        across = head.shape[:_COUNT, 0] / _ARCH_WIDTH
        self._slopes = _STEEPEST * np.tanh(across)
        self._turned = ramp(abs(head.angles[1]), *_PROFILE)
        # A turned face's far side is foreshortened, so a full smile there would bend like a hook.
        self._far_side = (
            _FAR_RISE_LOST * self._turned * ramp(np.sign(head.angles[1]) * across, 0, -1)
        )
        heights = head.shape[:, 1]
        thickness = heights[[_UPPER[4], _OUTER_LOWER]] - heights[[_OUTER_UPPER, _LOWER[4]]]
        self._fullness = _FULLNESS_LOST * np.clip(thickness - _USUAL_LIPS, 0, _MOST_FULLNESS)

        edges = topology.edges.astype(np.int32)
        spans = np.diff(self._points[edges], axis=1)[:, 0]
        lengths = np.hypot(*spans.T)
        directions = spans / np.maximum(lengths, 1e-6)[:, None]
        slack = (1 - _SHORTEST_EDGE) * lengths + _EDGE_SLACK * head.size
        level = np.abs(spans @ (self._down[1], -self._down[0]))
        self._lip_lengths = level * topology.lips[edges].all(axis=1)
        self._springs = edges, directions, slack, _RELAXATION * ~topology.pinned

    def move(self, change: Floats, rest: Floats) -> Floats:
        """Return each landmark's (468, 2) move in pixels, limited to what skin can do.

        The change `rest` only relaxes the face, and is always made in full.
        """
        head = self._head
        change = change * self._possible_share(change, head.lip_gap + lip_gap(rest))
        change[:, 1] -= self._far_side * np.minimum(change[:, 1], 0)
        change += rest
        narrower = change[anatomy.UPPER_LIP[0], 0] - change[anatomy.UPPER_LIP[-1], 0]
        if narrower > 0:
            change[:, 0] *= soft_limit(narrower, _MOST_NARROWING * head.mouth_width) / narrower
        if share := ramp(max(-narrower, lip_gap(change)), *_EVENED):
            change[:, 1] += share * self._evening
        if gaping := self._gaping(change):
            change += gaping * self._rounding(change)
        wider = change[anatomy.UPPER_LIP[-1], 0] - change[anatomy.UPPER_LIP[0], 0]
        stretch = max(wider, lip_gap(change) / 2)
        change[:, 1] += self._shapes.thin_lips @ self._fullness * ramp(stretch, *_FLATTENING)
        self._make_room_for_lip(change[:, 1])
        overlap = -(max(head.lip_gap, 0) + lip_gap(change))
        change = change + max(overlap, 0) * self._shapes.jaw_open
        moves = self._in_picture(change)
        edges, directions, slack, mobility = self._springs
        # The edges of gaping lips turn upright, and held to their level length they make corners.
        slack = slack + gaping * self._lip_lengths
        if rest.any():
            first, second = self._in_picture(rest).take(edges.T, axis=0)
            slack = slack + np.maximum(np.einsum("ij,ij->i", first - second, directions), 0)
        relax_edges(moves, edges, directions, slack, mobility, _RELAXATION_ROUNDS)

        gaps = np.maximum((self._points[_LOWER] - self._points[_UPPER]) @ self._down, 0)
        gaps += (moves[_LOWER] - moves[_UPPER]) @ self._down
        excess = np.minimum(gaps, 0)
        if head.lip_gap > PARTED_LIPS:  # lips that meet in the middle meet at the corners too
            meeting = ramp(gaps[4] / (head.lip_gap * head.size), *_CORNERS_MEET)
            excess += np.maximum(gaps, 0) * meeting
        moves[_UPPER] += excess[:, None] * self._down / 2
        moves[_LOWER] -= excess[:, None] * self._down / 2
        return moves

    @cached_property
    def _evening(self) -> Floats:
        """The (468,) move down that makes the line between the lips one level, even curve.

        Stretched lips lose their tilt and their waves. Kept, those would turn a smile into a sneer.
        """
        line = self._resting.shape[_LIP_LINES[:2], :2].mean(axis=0)
        (across, down), corners = (line - line[5]).T, line[[0, -1]] - line[5]
        squares = (across / np.maximum(np.abs(corners[1 * (across > 0), 0]), 1e-3)) ** 2
        droop = corners[:, 1].mean()
        even = (droop - _DROOP_LOST * max(droop, 0)) * squares
        moves = np.zeros(_COUNT)
        moves[_LIP_LINES] = even - down
        return self._shapes.mouth_handles @ moves[MOUTH_HANDLES]

    def _make_room_for_lip(self, down: Floats) -> None:
        """Lower the chin and the skin under the lip where they would fold over it, in place."""
        heights, lip = self._head.shape[:, 1], anatomy.OUTER_LOWER_LIP[1:-1]
        room = _CHIN_GIVES * (heights[_CHIN] - heights[_OUTER_LOWER])
        if (squashed := down[_OUTER_LOWER] - down[_CHIN] - room) > 0:
            down += squashed * self._shapes.chin
        rooms = _CHIN_GIVES * np.abs(heights[anatomy.UNDER_LIP] - heights[lip])
        down[anatomy.UNDER_LIP] = np.maximum(down[anatomy.UNDER_LIP], down[lip] - rooms)

    def _in_picture(self, change: Floats) -> Floats:
        """Skin slides around the teeth, so a turned face's far corner stays inside its outline."""
        back = self._slopes * change[:, 0] + _BACK_WITH_JAW * np.maximum(change[:, 1], 0)
        return self._head.size * np.column_stack([change, back]) @ self._head.rotation[:2].T

    def _gaping(self, change: Floats) -> float:
        """Return how far a change takes the mouth from a slit to a round opening, from 0 to 1."""
        left, right = anatomy.UPPER_LIP[::10]
        width = self._head.mouth_width + change[right, 0] - change[left, 0]
        roundness = (self._head.lip_gap + lip_gap(change)) / max(width, 1e-3)
        return float(ramp(roundness, *_GAPING) * ramp(lip_gap(change), *_OPENED))

    def _rounding(self, change: Floats) -> Floats:
        """Return the change that rounds a wide-open mouth, whose corners were sharp when shut."""
        ring = self._head.shape[anatomy.INNER_LIPS, :2] + change[anatomy.INNER_LIPS]
        low, high = ring.min(axis=0), ring.max(axis=0)
        radii = (high - low) / 2 * (_ROUND_WIDTH, 1) + 1e-6
        offsets = ring - (low + high) / 2
        moves = np.zeros((_COUNT, 2))
        powers = np.where(offsets[:, 1:] < 0, *_SQUARENESS)
        reach = (np.abs(offsets / radii) ** powers).sum(axis=1) ** (1 / powers[:, 0])
        outward = 1 / np.maximum(reach, 0.5) - 1
        moves[anatomy.INNER_LIPS] = moves[anatomy.OUTER_LIPS] = outward[:, None] * offsets
        return self._shapes.mouth_handles @ moves[MOUTH_HANDLES]

    def _possible_share(self, change: Floats, gap: float) -> float:
        """Return how much of a change this face can take, if its lips start `gap` apart."""
        head, corners = self._head, change[[anatomy.UPPER_LIP[0], anatomy.UPPER_LIP[-1]]]
        frontal = 1 - _LOST_IN_PROFILE * self._turned
        room = clamp(_WIDEST_MOUTH - head.mouth_width, *_WIDENING)
        demands = (
            (np.hypot(*change.T).max(), _FARTHEST_MOVE),
            (lip_gap(change), max(_WIDEST_GAP - gap, _LEAST_OPENING)),
            (corners[1, 0] - corners[0, 0], min(room, _MOST_WIDENING * head.mouth_width)),
        )
        shares = [soft_limit(need, frontal * most) / need for need, most in demands if need > 0]
        return float(min(shares, default=1))

    def draw(self, moves: Floats, before: Image, out: Image) -> None:
        """Draw the skin of `before`, moved, over `out`."""
        moved = self._vertices.copy()
        moved[:_COUNT] += moves
        seen = np.abs(moved - self._vertices) @ (1, 1) > _UNSEEN_MOVE
        drawn = np.ones(len(self._triangles), bool)
        drawn[: len(_AROUND)] = seen[_AROUND].any(axis=1)
        draw_mesh(before, self._vertices, moved, self._triangles.compress(drawn, axis=0), out)
