"""A face taken apart into where the head is and what the face does."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...geometry import rotation_angles
from ...tracking.face import Face
from . import anatomy
from .curves import Floats, ramp

_SPREAD = 0.345
"""The rigid points' distance from their middle (root mean square), in face sizes."""
_USUAL_MOUTH = 0.255
"""The width of a mouth at rest, in face sizes."""
_LIDS = np.array([anatomy.UPPER_LIDS, anatomy.LOWER_LIDS])
_EYE_CORNERS = _LIDS[0][:, [0, -1]]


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
        rigid = points[anatomy.RIGID].astype(np.float64)
        size = max(float(np.sqrt(rigid.var(axis=0).sum())) / _SPREAD, 1e-3)
        rotation = Face(points.astype(np.float32)).rotation
        pivot = points[anatomy.EARS].mean(axis=0, dtype=np.float64)
        return cls(pivot, size, rotation, (points - pivot) @ rotation / size)

    def moved_to(self, points: Floats) -> Head:
        """The same head in another frame, placed by the best rigid fit."""
        ours, theirs = self.shape[anatomy.RIGID], points[anatomy.RIGID].astype(np.float64)
        our_middle, their_middle = ours.mean(axis=0), theirs.mean(axis=0)
        left, weights, right = np.linalg.svd((theirs - their_middle).T @ (ours - our_middle))
        flip = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
        rotation = left * flip @ right
        size = max(float(weights @ flip / max(np.square(ours - our_middle).sum(), 1e-9)), 1e-3)
        pivot = their_middle - size * rotation @ our_middle
        return Head(pivot, size, rotation, (points - pivot) @ rotation / size)

    @property
    def points(self) -> Floats:
        return self.pivot + self.size * self.shape @ self.rotation.T

    @cached_property
    def angles(self) -> Floats:
        return rotation_angles(self.rotation)

    @cached_property
    def eye_widths(self) -> Floats:
        spans = np.diff(self.shape[_EYE_CORNERS], axis=1)[:, 0]
        return np.maximum(np.linalg.norm(spans, axis=1), 1e-3)

    @cached_property
    def eyes(self) -> Floats:
        """Each eye's gap over its width."""
        upper, lower = self.shape[_LIDS[..., 3:6], 1].mean(axis=2)
        return np.maximum(lower - upper, 0) / self.eye_widths

    @property
    def gaze(self) -> Floats:
        """How far right and down the irises lie, in eye widths. The wider eye counts for more."""
        irises = self.shape[[iris[0] for iris in anatomy.IRISES]]
        offsets = (irises - self.shape[_EYE_CORNERS].mean(axis=1))[:, :2]
        weights = ramp(self.eyes, 0.08, 0.2) + 1e-3
        return weights @ (offsets / self.eye_widths[:, None]) / weights.sum()

    @property
    def lip_gap(self) -> float:
        """In face sizes."""
        return lip_gap(self.shape)

    @property
    def mouth_width(self) -> float:
        left, right = self.shape[[anatomy.UPPER_LIP[0], anatomy.UPPER_LIP[-1]]]
        return max(float(np.linalg.norm(right - left)), 1e-3)

    @property
    def smile(self) -> float:
        """How far the mouth's corners lie above the middle of the upper lip, in face sizes."""
        heights = self.shape[anatomy.UPPER_LIP, 1]
        return float(heights[5] - (heights[0] + heights[-1]) / 2 + 0.45 * max(self.lip_gap, 0))

    @property
    def seeming_smile(self) -> float:
        """How far the mouth's corners seem to have risen, with no neutral face to compare with."""
        wider = self.mouth_width - _USUAL_MOUTH
        # Parted lips that are not drawn wide are no smile, however they curve.
        curve = self.smile * (1 - ramp(self.lip_gap, 0.02, 0.08) * ramp(wider, 0.03, 0))
        return float(0.85 * curve + 0.3 * max(wider, 0) * ramp(self.smile, -0.015, 0.015))


def lip_gap(shape: Floats) -> float:
    """The gap between the lips' middles, or its change if `shape` is a change."""
    return float(shape[anatomy.LOWER_LIP[5], 1] - shape[anatomy.UPPER_LIP[5], 1])
