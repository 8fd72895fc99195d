"""One face's landmarks, and what can be measured from them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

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
