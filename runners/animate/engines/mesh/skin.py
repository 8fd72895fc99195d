"""Expression: the face's triangles, moved in the source's own pose."""

from __future__ import annotations

import numpy as np

from .....ops.arrays.faces import relax_edges
from .....ops.arrays.raster import draw_mesh
from ...images import Image
from . import anatomy
from .curves import Floats, clamp, ramp, soft_limit
from .head import Head, lip_gap
from .topology import MeshTopology, strip

_COUNT = anatomy.SKIN_POINTS
_WIDEST_GAP, _WIDEST_MOUTH = 0.29, 0.47
_FARTHEST = 0.27
"""No point moves further than this, in face sizes."""
_SHORTEST = 0.45
"""No edge shrinks below this share of its length."""
_BORDER = 0.3
"""The picture around the face gives way over this many face sizes."""
_UNSEEN_WAY = 0.02
"""In pixels. The picture around the face is left alone where its outline moves less."""
_UPPER, _LOWER = np.array([anatomy.UPPER_LIP, anatomy.LOWER_LIP])[:, 1:-1]
_OUTER_UPPER, _OUTER_LOWER = anatomy.OUTER_UPPER_LIP[5], anatomy.OUTER_LOWER_LIP[5]
_USUAL_LIPS = 0.036, 0.056
"""The upper and the lower one's thickness, in face sizes."""


class Skin:
    def __init__(self, head: Head, topology: MeshTopology) -> None:
        self._head, self._topology = head, topology
        points = head.points[:_COUNT]
        self._points = points[:, :2]
        self._down = head.rotation[:2, 1] / max(np.hypot(*head.rotation[:2, 1]), 1e-6)

        corners = self._points[topology.triangles]
        (ax, ay), (bx, by) = (corners[:, 1] - corners[:, 0]).T, (corners[:, 2] - corners[:, 0]).T
        areas = ax * by - ay * bx
        facing = areas * np.sign(areas.sum()) > 0
        order = np.lexsort([-points[topology.triangles, 2].sum(axis=1), facing])
        self.border = self._border_points()
        ring, border = anatomy.OUTLINE, list(range(_COUNT, _COUNT + len(anatomy.OUTLINE)))
        self._triangles = np.concatenate(
            [
                strip([*ring, ring[0]], [*border, border[0]]),
                strip(anatomy.UPPER_LIP, anatomy.LOWER_LIP),
                topology.triangles[order],
            ]
        ).astype(np.int32)
        self._around = self._triangles[: 2 * len(ring)]
        self._places = np.concatenate([self._points, self.border])

        heights = head.shape[:, 1]
        thickness = heights[[_UPPER[4], _OUTER_LOWER]] - heights[[_OUTER_UPPER, _LOWER[4]]]
        self._fullness = 0.4 * np.clip(thickness - _USUAL_LIPS, 0, 0.04)

        self._edges = topology.edges.astype(np.int32)
        spans = np.diff(self._points[self._edges], axis=1)[:, 0]
        lengths = np.hypot(*spans.T)
        self._directions = spans / np.maximum(lengths, 1e-6)[:, None]
        self._give = 0.3 * ~topology.pinned
        self._spare = (1 - _SHORTEST) * lengths + 0.002 * head.size

    def _border_points(self) -> Floats:
        outline = self._points[anatomy.OUTLINE]
        outward = outline - outline.mean(axis=0)
        outward /= np.maximum(np.hypot(*outward.T), 1e-6)[:, None]
        return outline + _BORDER * self._head.size * outward

    def move(self, change: Floats) -> Floats:
        """Each point's (468, 2) way in pixels, held to what skin can do."""
        head = self._head
        change = change * self._share(change)
        change[:, 1] += self._thinning(change)
        overlap = -(max(head.lip_gap, 0) + lip_gap(change))
        change = change + max(overlap, 0) * self._topology.opening
        ways = np.ascontiguousarray(head.size * change @ head.rotation[:2].T, np.float64)
        relax_edges(ways, self._edges, self._directions, self._spare, self._give, rounds=12)

        gaps = np.maximum((self._points[_LOWER] - self._points[_UPPER]) @ self._down, 0)
        left = gaps + (ways[_LOWER] - ways[_UPPER]) @ self._down
        excess = np.minimum(left, 0)
        if head.lip_gap > 0.012:  # parted lips that meet in the middle meet at the corners too
            excess += np.maximum(left, 0) * ramp(left[4] / (head.lip_gap * head.size), 0.3, 0)
        ways[_UPPER] += excess[:, None] * self._down / 2
        ways[_LOWER] -= excess[:, None] * self._down / 2
        return ways

    def _thinning(self, change: Floats) -> Floats:
        """Full lips flatten more than thin ones as they are drawn wide."""
        wider = change[anatomy.UPPER_LIP[-1], 0] - change[anatomy.UPPER_LIP[0], 0]
        return self._topology.thinning @ self._fullness * ramp(wider, 0, 0.1)

    def _share(self, change: Floats) -> float:
        """How much of a change this face can take, on top of the expression that it has."""
        head, corners = self._head, change[[anatomy.UPPER_LIP[0], anatomy.UPPER_LIP[-1]]]
        # Seen from the side, a moving mouth would have to leave the face's outline.
        frontal = 1 - 0.45 * ramp(abs(head.angles[1]), 12, 40)
        demands = (
            (np.hypot(*change[:, :2].T).max(), _FARTHEST),
            (lip_gap(change), max(_WIDEST_GAP - 1.5 * head.lip_gap, 0.08)),
            (corners[1, 0] - corners[0, 0], clamp(_WIDEST_MOUTH - head.mouth_width, 0.06, 0.16)),
        )
        shares = [soft_limit(need, frontal * most) / need for need, most in demands if need > 0]
        return float(min(shares, default=1))

    def draw(self, ways: Floats, before: Image, out: Image) -> None:
        """Draws the skin of `before`, moved, over `out`."""
        places = self._places.copy()
        places[:_COUNT] += ways
        moves = np.abs(places - self._places) @ (1, 1) > _UNSEEN_WAY
        drawn = np.ones(len(self._triangles), bool)
        drawn[: len(self._around)] = moves[self._around].any(axis=1)
        draw_mesh(before, self._places, places, self._triangles.compress(drawn, axis=0), out)
