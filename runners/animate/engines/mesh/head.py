"""A face taken apart into where the head is and what the face does."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ...geometry import rotation_angles
from ...tracking.face import Face
from . import anatomy
from .curves import Floats, ramp

_SPREAD = 0.345
"""The rigid points' distance from their middle (root mean square), in face sizes."""
_USUAL_MOUTH = 0.255
"""The width of a mouth at rest, in face sizes."""
_RIGID = np.array(anatomy.RIGID)
_MEAN = np.full(len(_RIGID), 1 / len(_RIGID))
_LIDS = np.array([anatomy.UPPER_LIDS, anatomy.LOWER_LIDS])
_EYE_CORNERS = _LIDS[0][:, [0, -1]]
_IRISES = np.array(anatomy.IRISES)[:, 0]


@dataclass(frozen=True)
class Head:
    """`points = pivot + size * shape @ rotation.T`.

    The pivot lies between the ears, and a size is about the distance from forehead to chin.
    """

    pivot: Floats
    size: float
    rotation: Floats
    shape: Floats

    @classmethod
    def of(cls, points: Floats) -> Head:
        rigid = _centred(points)[1]
        size = max(math.sqrt(np.vdot(rigid, rigid) / len(rigid)) / _SPREAD, 1e-3)
        rotation = Face(points.astype(np.float32)).rotation
        pivot = np.add(points[anatomy.EARS[0]], points[anatomy.EARS[1]], dtype=np.float64) / 2
        return cls(pivot, size, rotation, (points - pivot) @ (rotation / size))

    def moved_to(self, points: Floats) -> Head:
        """The same head in another frame, placed by the best rigid fit."""
        (our_middle, ours), (their_middle, theirs) = self._rigid, _centred(points)
        weights, left, right = cv2.SVDecomp(theirs.T @ ours)
        if cv2.determinant(left @ right) < 0:
            left[:, 2], weights[2] = -left[:, 2], -weights[2]
        rotation: Floats = left @ right
        size = max(float(weights.sum() / max(np.vdot(ours, ours), 1e-9)), 1e-3)
        pivot = their_middle - size * rotation @ our_middle
        return Head(pivot, size, rotation, (points - pivot) @ (rotation / size))

    @cached_property
    def _rigid(self) -> tuple[Floats, Floats]:
        return _centred(self.shape)

    @cached_property
    def points(self) -> Floats:
        return self.pivot + self.shape @ (self.size * self.rotation.T)

    @cached_property
    def angles(self) -> Floats:
        return rotation_angles(self.rotation)

    @cached_property
    def eye_widths(self) -> Floats:
        return np.array([max(math.dist(*eye), 1e-3) for eye in self.shape[_EYE_CORNERS].tolist()])

    @cached_property
    def eyes(self) -> Floats:
        """Each eye's gap over its width."""
        upper, lower = self.shape[_LIDS[..., 3:6], 1].sum(axis=2) / 3
        return np.maximum(lower - upper, 0) / self.eye_widths

    @property
    def gaze(self) -> Floats:
        """How far right and down the irises lie, in eye widths. The wider eye counts for more."""
        offsets = (self.shape[_IRISES] - self.shape[_EYE_CORNERS].sum(axis=1) / 2)[:, :2]
        weights = ramp(self.eyes, 0.08, 0.2) + 1e-3
        return weights @ (offsets / self.eye_widths[:, None]) / weights.sum()

    @property
    def lip_gap(self) -> float:
        """In face sizes."""
        return lip_gap(self.shape)

    @property
    def mouth_width(self) -> float:
        left, right = self.shape[anatomy.UPPER_LIP[0]], self.shape[anatomy.UPPER_LIP[-1]]
        return max(math.dist(left.tolist(), right.tolist()), 1e-3)

    @property
    def smile(self) -> float:
        """How far the mouth's corners lie above the middle of the upper lip, in face sizes."""
        heights = self.shape[anatomy.UPPER_LIP, 1]
        return float(heights[5] - (heights[0] + heights[-1]) / 2 + 0.45 * max(self.lip_gap, 0))

    @cached_property
    def seeming_smile(self) -> float:
        """How far the mouth's corners seem to have risen, with no neutral face to compare with."""
        wider = self.mouth_width - _USUAL_MOUTH
        # Parted lips that are not drawn wide are no smile, however they curve.
        curve = self.smile * (1 - ramp(self.lip_gap, 0.02, 0.08) * ramp(wider, 0.03, 0))
        return float(0.85 * curve + 0.3 * max(wider, 0) * ramp(self.smile, -0.015, 0.015))


def _centred(points: Floats) -> tuple[Floats, Floats]:
    """The middle of the rigid points, and their ways from it."""
    rigid = points.take(_RIGID, axis=0)
    middle = _MEAN @ rigid
    return middle, rigid - middle


def lip_gap(shape: Floats) -> float:
    """The gap between the lips' middles, or its change if `shape` is a change."""
    return float(shape[anatomy.LOWER_LIP[5], 1] - shape[anatomy.UPPER_LIP[5], 1])
