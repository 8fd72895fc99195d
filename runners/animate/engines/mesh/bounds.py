"""Holds a flow back where the crop or the picture ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.faces import hold_flow
from .curves import Floats

_GIVE = 0.7
"""A way may be this share of the distance to what must stay put."""


class Figure(NamedTuple):
    """What moves in an area: the person, or else all of it."""

    opacity: NDArray[np.uint8]
    solid: NDArray[np.bool_]
    """Without the margin of background that a person takes along."""
    bystanders: Sequence[tuple[Floats, float]] = ()
    """The centre and radius of other faces, which must stay as they are."""


class Bounds:
    """`pixels` are the places of the flow's cells, and `head` marks those that go with the head.

    Each row (a, b, c) of `edges` makes a·x + b·y + c the distance inside one edge of the crop.
    """

    def __init__(
        self, pixels: Floats, edges: Floats, figure: Figure, head: NDArray[np.bool_]
    ) -> None:
        cell = float(pixels[1, 1].max())
        insides = (pixels @ edges[:, :2].T + edges[:, 2] - 1.5 * cell).astype(np.float32)
        within = insides.min(axis=2) > 0
        size = pixels.shape[1::-1]
        shown = cv2.resize(figure.opacity, size, interpolation=cv2.INTER_NEAREST) > 0

        # What crosses the crop's edge is held there. Empty space need not be.
        held = (cv2.dilate(shown.astype(np.uint8), np.ones((5, 5))) > 0) & ~within
        for centre, radius in figure.bystanders:
            held |= np.linalg.norm(pixels - centre, axis=2) < radius
        distances = cv2.distanceTransform((~held).astype(np.uint8), cv2.DIST_L2, 5)
        self._room = np.minimum(distances, 1e6) * np.float32(_GIVE * cell) * within

        walls: list[tuple[Floats, Floats]] = []
        # A head that would leave the crop is pressed against its edge.
        for edge, inside in zip(edges, np.moveaxis(insides, 2, 0), strict=True):
            gap = inside[shown & head].min(initial=1e6)
            walls.append((edge[:2], np.maximum(inside, 0) + max(0.9 * gap, 0)))
        # Nothing is known beyond the picture, so a figure that it cuts off stretches to its edge.
        for axis in (0, 1):
            for sign, index in ((-1, 0), (1, -1)):
                if (rim := figure.solid[index] if axis else figure.solid[:, index]).any():
                    depth = np.abs(pixels[..., axis] - pixels[index, index, axis])
                    aside = _distances(rim, pixels[..., 1 - axis])
                    walls.append((sign * np.eye(2)[axis], 0.6 * depth + 0.15 * aside))
        self._directions, self._walls = (np.array(x, np.float32) for x in zip(*walls, strict=True))

    def hold(self, flow: Floats) -> None:
        hold_flow(flow, self._directions, self._walls, self._room)


def _distances(marked: NDArray[np.bool_], places: Floats) -> Floats:
    """How far `places` on a line are from its nearest marked pixel."""
    distances = cv2.distanceTransform((~marked).astype(np.uint8)[None], cv2.DIST_L1, 3)[0]
    return distances[np.minimum(places.astype(int), len(marked) - 1)]
