"""Splits a face's landmarks into the pose of the head and the shape of the face."""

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

# In face sizes.
_RIGID_SPREAD = 0.345  # the rigid landmarks' distance from their middle (root mean square)
USUAL_MOUTH = 0.255  # its width at rest
PARTED_LIPS = 0.012
CLEAR_SMILE = FAINT_SMILE, FULL_SMILE = 0.012, 0.04  # how far the mouth's corners rise
_GAPING, _NOT_WIDENED, _CURVED_UP = (0.02, 0.08), (0.03, 0), (-0.015, 0.015)
# What the lips' gap, their curve and their width add to a smile.
_GAP_WEIGHT, _CURVE_WEIGHT, _WIDTH_WEIGHT = 0.45, 0.85, 0.3
_IRIS_SHOWS = 0.08, 0.2  # the lids' gap over the eye's width

_RIGID = np.array(anatomy.RIGID)
_MEAN = np.full(len(_RIGID), 1 / len(_RIGID))
_LIDS = np.array([anatomy.UPPER_LIDS, anatomy.LOWER_LIDS])
_EYE_CORNERS = _LIDS[0][:, [0, -1]]
_IRISES = np.array(anatomy.IRISES)[:, 0]


@dataclass(frozen=True)
class Head:
    """A face's landmarks, as `points = pivot + size * shape @ rotation.T`.

    The pivot lies between the ears, and a size is about the distance from forehead to chin.
    """

    pivot: Floats
    size: float
    rotation: Floats
    shape: Floats

    @classmethod
    def of(cls, points: Floats) -> Head:
        rigid = _centred(points)[1]
        size = max(math.sqrt(np.vdot(rigid, rigid) / len(rigid)) / _RIGID_SPREAD, 1e-3)
        rotation = Face(points.astype(np.float32)).rotation
        pivot = np.add(points[anatomy.EARS[0]], points[anatomy.EARS[1]], dtype=np.float64) / 2
        return cls(pivot, size, rotation, (points - pivot) @ (rotation / size))

    def moved_to(self, points: Floats) -> Head:
        """Return the same head in another frame, placed by the best rigid fit."""
        (our_middle, ours), (their_middle, theirs) = self._rigid, _centred(points)
        weights, left, right = cv2.SVDecomp(theirs.T @ ours)
        if cv2.determinant(left @ right) < 0:
            left[:, 2], weights[2] = -left[:, 2], -weights[2]
        rotation: Floats = left @ right
        size = max(float(weights.sum() / max(np.vdot(ours, ours), 1e-9)), 1e-3)
        pivot = their_middle - size * rotation @ our_middle
        return Head(pivot, size, rotation, (points - pivot) @ (rotation / size))

    def with_shape(self, shape: Floats) -> Head:
        return Head(self.pivot, self.size, self.rotation, shape)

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

    @cached_property
    def gaze(self) -> Floats:
        """How far right and down the irises lie, in eye widths. The wider eye counts for more."""
        offsets = (self.shape[_IRISES] - self.shape[_EYE_CORNERS].sum(axis=1) / 2)[:, :2]
        weights = ramp(self.eyes, *_IRIS_SHOWS) + 1e-3
        return weights @ (offsets / self.eye_widths[:, None]) / weights.sum()

    @property
    def lip_gap(self) -> float:
        return lip_gap(self.shape)

    @cached_property
    def mouth_width(self) -> float:
        left, right = self.shape[anatomy.UPPER_LIP[0]], self.shape[anatomy.UPPER_LIP[-1]]
        return max(math.dist(left.tolist(), right.tolist()), 1e-3)

    @cached_property
    def apparent_smile(self) -> float:
        """How far the mouth's corners seem to have risen, with no neutral face to compare with."""
        heights, wider = self.shape[anatomy.UPPER_LIP, 1], self.mouth_width - USUAL_MOUTH
        curve = heights[5] - (heights[0] + heights[-1]) / 2 + _GAP_WEIGHT * max(self.lip_gap, 0)
        # Parted lips that are not drawn wide are no smile, however they curve.
        rise = curve * (1 - ramp(self.lip_gap, *_GAPING) * ramp(wider, *_NOT_WIDENED))
        return float(
            _CURVE_WEIGHT * rise + _WIDTH_WEIGHT * max(wider, 0) * ramp(curve, *_CURVED_UP)
        )


def _centred(points: Floats) -> tuple[Floats, Floats]:
    """Return the middle of the rigid landmarks, and their offsets from it."""
    rigid = points.take(_RIGID, axis=0)
    middle = _MEAN @ rigid
    return middle, rigid - middle


def lip_gap(shape: Floats) -> float:
    """Return the gap between the lips' middles, or its change if `shape` is a change."""
    return float(shape[anatomy.LOWER_LIP[5], 1] - shape[anatomy.UPPER_LIP[5], 1])
