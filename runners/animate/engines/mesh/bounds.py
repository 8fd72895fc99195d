"""Damps the head's flow field near the edges of the crop and the picture, and near other faces."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .....ops.arrays.faces import limit_flow
from .curves import Floats, Mask, distance_to

# How far a pixel may move, as a share of its distance from each thing.
_FROM_FIXED = 0.7  # from what must stay put
_FROM_CROP_EDGE = 0.9  # the head's, towards that edge
_FROM_PICTURE_EDGE, _FROM_CUT = 0.6, 0.15  # and along that edge, from where it cuts the person
_CROP_MARGIN = 1.5  # in cells


class Foreground(NamedTuple):
    """The part of an area that moves: the person, or else all of it."""

    opacity: NDArray[np.uint8]
    solid: Mask
    """The person without the margin of background that they take along."""
    pinned: Mask | None = None
    """The pixels that must stay, because they are or touch another person."""

    def pinned_cells(self, size: tuple[int, ...]) -> Mask:
        if self.pinned is None:
            return np.zeros(size[::-1], bool)
        return cv2.resize(self.pinned.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0


class Bounds:
    """The limits of a flow whose cells lie at `pixels`. `head` marks the cells of the head.

    Each row (a, b, c) of `edges` makes a·x + b·y + c the distance inside one edge of the crop.
    """

    def __init__(self, pixels: Floats, edges: Floats, foreground: Foreground, head: Mask) -> None:
        cell = float(pixels[1, 1].max())
        insides = (pixels @ edges[:, :2].T + edges[:, 2] - _CROP_MARGIN * cell).astype(np.float32)
        within = insides.min(axis=2) > 0
        size = pixels.shape[1::-1]
        shown = cv2.resize(foreground.opacity, size, interpolation=cv2.INTER_NEAREST) > 0

        # What crosses the crop's edge is fixed there. Empty space need not be.
        fixed = (cv2.dilate(shown.astype(np.uint8), np.ones((5, 5))) > 0) & ~within
        fixed |= foreground.pinned_cells(size)
        self._longest = (
            np.minimum(distance_to(fixed), 1e6) * np.float32(_FROM_FIXED * cell) * within
        )

        limits: list[tuple[Floats, Floats]] = []
        # A head that would leave the crop is pressed against its edge.
        for edge, inside in zip(edges, np.moveaxis(insides, 2, 0), strict=True):
            gap = inside[shown & head].min(initial=1e6)
            limits.append((edge[:2], np.maximum(inside, 0) + max(_FROM_CROP_EDGE * gap, 0)))
        # Nothing is known beyond the picture, so a person whom it cuts off stretches to its edge.
        for axis in (0, 1):
            for sign, index in ((-1, 0), (1, -1)):
                if (cut := foreground.solid[index] if axis else foreground.solid[:, index]).any():
                    depth = np.abs(pixels[..., axis] - pixels[index, index, axis])
                    aside = distance_to(cut[None])[0].take(pixels[..., 1 - axis].astype(int))
                    limit = _FROM_PICTURE_EDGE * depth + _FROM_CUT * aside
                    limits.append((sign * np.eye(2)[axis], limit))
        self._directions = np.array([direction for direction, _ in limits], np.float32)
        self._limits = np.array([limit for _, limit in limits], np.float32)

    def limit(self, flow: Floats) -> None:
        limit_flow(flow, self._directions, self._limits, self._longest)
