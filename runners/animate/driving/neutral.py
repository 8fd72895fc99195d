"""Measures how neutral a face is, and so how well it serves as the reference for motion."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..tracking import Face

# Shut lips measure up to 0.01, and open eyes from 0.2. Of the Face Research Lab's London Set, nine
# in ten neutral mouths are narrower than 0.6, and most smiles wider.
_PARTED_LIPS, _OPEN_MOUTH = 0.03, 0.08
_SHUT_EYES, _NARROW_EYES = 0.13, 0.2
_WIDE_MOUTH = 0.61
_TURNED_PITCH, _TURNED_YAW = 25, 22


class FaceMeasures(NamedTuple):
    """A face's expression and pose in a few numbers. Motion files store them in this order.

    `eyes` is their gap over their width, and the mouth is measured in spans of the eyes.
    """

    lips: float
    eyes: float
    mouth_width: float
    corners_up: float
    pitch: float
    yaw: float
    roll: float

    @classmethod
    def of(cls, face: Face) -> FaceMeasures:
        left_eye, right_eye, left, right, lip = face.points[[33, 263, 61, 291, 13]] @ face.rotation
        span = max(float(np.linalg.norm(right_eye - left_eye)), 1e-6)
        mouth = np.linalg.norm(right - left) / span, (lip - (left + right) / 2)[1] / span
        values = face.lip_openness, np.mean(face.eye_openness), *mouth, *face.angles
        return cls(*np.array(values, np.float32).tolist())

    @property
    def turn(self) -> float:
        """The degrees by which the head is turned away from the camera, all axes together."""
        return abs(self.pitch) + abs(self.yaw) + abs(self.roll) / 2

    @property
    def turned(self) -> bool:
        return abs(self.yaw) > _TURNED_YAW or abs(self.pitch) > _TURNED_PITCH

    def distance_from_neutral(self, usual: FaceMeasures | None = None) -> float:
        """Score how far it is from neutral, and from the person's `usual` face. 1 is noticeable."""
        score = self.lips / 0.015 + max(0.28 - self.eyes, 0) / 0.04 + self.turn / 10
        if usual:
            score += abs(self.mouth_width - usual.mouth_width) / 0.02
            score += abs(self.eyes - usual.eyes) / 0.03
        return score

    def why_not_neutral(self, usual: FaceMeasures | None = None, *, slight: bool = True) -> str:
        """Say what is not neutral about it. A smile or a squint shows only beside `usual`."""
        found = {
            "the mouth is open": self.lips > (_PARTED_LIPS if slight else _OPEN_MOUTH),
            "the eyes are shut": self.eyes < max(_SHUT_EYES, 0.65 * usual.eyes if usual else 0),
            "the head is turned": self.turned,
            "the face smiles": usual is not None
            and self.mouth_width > 1.08 * usual.mouth_width
            and self.corners_up > usual.corners_up + 0.015,
        }
        return " and ".join(words for words, present in found.items() if present)

    @property
    def doubtful(self) -> bool:
        """Whether more of the same face must be seen, to know if this is neutral."""
        return (
            bool(self.why_not_neutral())
            or self.eyes < _NARROW_EYES
            or self.mouth_width > _WIDE_MOUTH
        )
