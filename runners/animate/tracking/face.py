"""One face's landmarks, and what can be measured from them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..geometry import Box, Framing, Square, rotation_angles

MESH_FRAMING = Framing(1.5)  # the mesh network expects this much around a face

# Pairs are in the picture's order: left, then right.
EYE_CORNERS = ((33, 133), (362, 263))
LID_MIDDLES = ((159, 145), (386, 374))
LIP_MIDDLES = (13, 14)
FOREHEAD, NOSE_BASE = 10, 2

# A crop is placed as LivePortrait's program places it, by the jaw and the brows. The forehead's
# points would make it too large and too high.
_JAW = [127, 234, 93, 132, 58, 172, 136, 150, 149, 176, 148, 152]
_JAW += [377, 400, 378, 379, 365, 397, 288, 361, 323, 454, 356]
_BROWS_AND_NOSE = [70, 63, 105, 66, 107, 336, 296, 334, 293, 300, 1, 4]
_EYES = [33, 133, 159, 145, 362, 263, 386, 374]
_MOUTH = [61, 291]

# Points that mirror each other across the face and that no expression moves much.
_LEFT = np.array([33, 133, 234, 127, 162, 21, 54])
_RIGHT = np.array([263, 362, 454, 356, 389, 251, 284])
# On an upright head the line from the forehead to the nose's base leans forward by 3 degrees.
_COS, _SIN = math.cos(math.radians(3)), math.sin(math.radians(3))
_UPRIGHT = np.array([[1, 0, 0], [0, _COS, -_SIN], [0, _SIN, _COS]])
# Shut lips measure up to 0.01, and open eyes from 0.2. Of the Face Research Lab's London Set, nine
# in ten neutral mouths are narrower than 0.6, and most smiles wider.
_PARTED_LIPS, _OPEN_MOUTH = 0.03, 0.08
_SHUT_EYES, _NARROW_EYES = 0.13, 0.2
_WIDE_MOUTH = 0.61
_TURNED_PITCH, _TURNED_YAW = 25, 22


@dataclass(frozen=True, eq=False)
class Face:
    """A face's (478, 3) landmarks: x and y in pixels, and z on that scale, away from the camera."""

    points: NDArray[np.float32]

    @cached_property
    def box(self) -> Box:
        x, y = self.points[:, 0], self.points[:, 1]
        return float(x.min()), float(y.min()), float(x.max()), float(y.max())

    @property
    def center(self) -> NDArray[np.float64]:
        left, top, right, bottom = self.box
        return np.array([(left + right) / 2, (top + bottom) / 2])

    @property
    def size(self) -> float:
        """The longer side of the box, in pixels."""
        left, top, right, bottom = self.box
        return max(right - left, bottom - top)

    @cached_property
    def window(self) -> Square:
        """The square in which the mesh network sees this face best."""
        dx, dy = self.points[EYE_CORNERS[1][1], :2] - self.points[EYE_CORNERS[0][0], :2]
        return Square.around_box(self.box, MESH_FRAMING, float(np.arctan2(dy, dx)))

    def square(self, framing: Framing) -> Square:
        """Return the crop around this face."""
        points = self.points[:, :2]
        outline = points[_JAW + _BROWS_AND_NOSE]
        return Square.around_points(outline, points[_EYES], points[_MOUTH], framing)

    @cached_property
    def rotation(self) -> NDArray[np.float64]:
        """A matrix whose columns are the head's own right, down and backward axes."""
        points = self.points.astype(np.float64)
        right = _unit((points[_RIGHT] - points[_LEFT]).sum(axis=0))
        back = _unit(_cross(right, points[NOSE_BASE] - points[FOREHEAD]))
        return np.array([right, _cross(back, right), back]).T @ _UPRIGHT

    @property
    def angles(self) -> tuple[float, float, float]:
        """Pitch, yaw and roll in degrees. See `rotation_matrix` for their signs."""
        pitch, yaw, roll = rotation_angles(self.rotation).tolist()
        return pitch, yaw, roll

    @property
    def eye_openness(self) -> tuple[float, float]:
        """The gap between the lids over the eye's width: about 0.3 open, under 0.1 shut."""
        left, right = (
            self._distance(*lids) / max(self._distance(*corners), 1e-6)
            for lids, corners in zip(LID_MIDDLES, EYE_CORNERS, strict=True)
        )
        return left, right

    @property
    def lip_openness(self) -> float:
        """The gap between the lips over the span of the eyes: under 0.02 shut."""
        span = self._distance(EYE_CORNERS[0][0], EYE_CORNERS[1][1])
        return self._distance(*LIP_MIDDLES) / max(span, 1e-6)

    def _distance(self, first: int, second: int) -> float:
        return math.dist(self.points[first, :2].tolist(), self.points[second, :2].tolist())


def _cross(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return one cross product, for which `np.cross` takes ten times as long."""
    (ax, ay, az), (bx, by, bz) = a.tolist(), b.tolist()
    return np.array([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx])


def _unit(vector: NDArray[np.float64]) -> NDArray[np.float64]:
    return vector / max(math.hypot(*vector.tolist()), 1e-12)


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
