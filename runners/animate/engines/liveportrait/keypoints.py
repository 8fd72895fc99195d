"""How LivePortrait combines a driver's motion with a source's. Keypoints are (21, 3) rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...geometry import rotation_matrix
from ...options import Region
from ..protocol import Motion

Floats = NDArray[np.floating[Any]]

LAYOUT = {
    "R": ("float32", (3, 3)),
    "exp": ("float32", (21, 3)),
    "t": ("float32", (3,)),
    "scale": ("float32", (1,)),
    "eyes": ("float32", (2,)),
    "lips": ("float32", (1,)),
}
POSE = ("R", "exp", "t", "scale")

# The expression of a face with closed lips: LivePortrait's `lip_array` (MIT licence).
CLOSED_LIPS = 1e-6 * np.array([
    [-94.524, 242.22, -40.0974], [208.596, 468.054, 12.7464], [-124.602, 324.972, 4.425],
    [119.652, -456.624, 54.0852], [-265.254, -74.598, -15.528], [-33.4884, -183.036, -3.49404],
    [-0.475428, -0.452466, 1.59498], [-541.296, 2632.8, 7.2486], [-11.694, 5.00502, 9.9888],
    [0.80286, 5.19132, -409.344], [166.878, -19.815, -88.548], [-15.1536, 82.506, 5.94012],
    [-0.261054, 2.7591, 2.21028], [-66.282, -68.286, -3.45318], [-832.62, -1795.92, -2.59176],
    [6.9714, 36.5514, -1.8978], [-4.80876, 7.1148, -10.3236], [-636.84, -1166.1, 56.2314],
    [283.29, -14.5656, 10.9746], [-4.16022, -15090.6, -2549.4], [222.474, 5627.88, 2726.46],
])  # fmt: skip


def _entries(points: list[int]) -> NDArray[np.bool_]:
    return np.isin(np.indices((21, 3))[0], points)


_REGIONS = {
    "pose": _entries([]),
    "lips": _entries([6, 12, 14, 17, 19, 20]),
    "eyes": _entries([11, 13, 15, 16, 18]),
}
# The entries that carry expression but not the shape of the driver's head.
_EXPRESSIVE = _entries([1, 2, 6, *range(11, 21)])
_EXPRESSIVE[[3, 4, 9], 1] = _EXPRESSIVE[[5, 8, 9], 2] = True


def degrees(logits: Floats) -> Floats:
    """Return the mean angle of a histogram of 66 bins, three degrees each."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return 3 * (weights @ np.arange(66)) / weights.sum(axis=-1) - 97.5


def rotation(angles: Floats) -> Floats:
    """Turn pitch, yaw and roll in degrees into a matrix that multiplies rows from the right."""
    return rotation_matrix(np.asarray(angles, np.float64)).T


def from_heads(heads: Mapping[str, Floats]) -> Motion:
    """Turn the motion network's outputs into a pose, with the face's own `kp` and its `angles`."""
    angles = degrees(np.concatenate([heads[name] for name in ("pitch", "yaw", "roll")]))
    return {
        "R": rotation(angles).astype(np.float32),
        "exp": heads["exp"].reshape(21, 3),
        "t": heads["t"].ravel(),
        "scale": heads["scale"].ravel(),
        "kp": heads["kp"].reshape(21, 3),
        "angles": angles,
    }


def place(shape: Floats, pose: Motion) -> Floats:
    """Return a face's keypoints in a pose."""
    return pose["scale"] * (shape @ pose["R"] + pose["exp"]) + pose["t"] * (1, 1, 0)


def relative_pose(
    source: Motion, driver: Motion, reference: Motion | None, region: Region, *, video: bool
) -> Motion:
    """Return the source's pose, changed as the driver has changed since its reference."""
    if reference is None:
        neutral = 0 * CLOSED_LIPS if region == "eyes" and not video else CLOSED_LIPS
        reference = {**driver, "exp": neutral}
    pose = {
        "R": driver["R"].astype(np.float64) @ reference["R"].T @ source["R"],
        "exp": source["exp"] + (driver["exp"] - reference["exp"]),
        "t": source["t"],
        "scale": source["scale"],
    }
    if not video:
        pose["t"] = source["t"] + (driver["t"] - reference["t"])
        pose["scale"] = source["scale"] * (driver["scale"] / reference["scale"])
    return pose


def absolute_pose(source: Motion, driver: Motion) -> Motion:
    return {"R": driver["R"], "exp": driver["exp"], "t": driver["t"], "scale": source["scale"]}


def within_region(source: Motion, pose: Motion, region: Region, *, whole_face: bool) -> Motion:
    """Take the parts of `pose` that belong to the region, and the rest from the source."""
    entries = _REGIONS.get(region, _EXPRESSIVE | whole_face)
    moved = pose if region in ("all", "pose") else source
    return {
        "R": moved["R"],
        "t": moved["t"],
        "scale": (pose if region == "all" else source)["scale"],
        "exp": np.where(entries, pose["exp"], source["exp"]),
    }


def hull_gain(source: Floats, first: Floats) -> float:
    """Return the factor that fits a driver's motion to keypoints that span another volume."""
    from scipy.spatial import ConvexHull, QhullError

    try:
        return float(np.sqrt(ConvexHull(source).volume / ConvexHull(first).volume))
    except QhullError:  # all in one plane
        return 1.0


def openness(landmarks: Floats) -> Motion:
    """Measure each eye's and the lips' gap over its width, from the 203 landmarks."""

    def ratio(top: int, bottom: int, left: int, right: int) -> float:
        gap, width = np.linalg.norm(landmarks[[top, left]] - landmarks[[bottom, right]], axis=1)
        return float(gap / (width + 1e-6))

    return {
        "eyes": np.array([ratio(6, 18, 0, 12), ratio(30, 42, 24, 36)], np.float32),
        "lips": np.array([ratio(90, 102, 48, 66)], np.float32),
    }
