"""How neutral a face is, and so how well it serves as the reference for motion."""

from __future__ import annotations

import numpy as np

from ..tracking import Face


def strain(face: Face) -> tuple[float, str | None]:
    """How far a face is from neutral, and in words what is clearly not neutral about it."""
    pitch, yaw, roll = np.abs(face.angles)
    eyes = float(np.mean(face.eye_openness))
    score = face.lip_openness / 0.015 + max(0.28 - eyes, 0) / 0.04 + (pitch + yaw + roll / 2) / 10
    faults = (
        (face.lip_openness > 0.08, "the mouth is open"),
        (eyes < 0.13, "the eyes are shut"),
        (yaw > 22 or pitch > 25, "the head is turned"),
    )
    return float(score), " and ".join(words for found, words in faults if found) or None
