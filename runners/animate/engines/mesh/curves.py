"""Smooth ramps, limits and means, and distances and boxes in a picture."""

from __future__ import annotations

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]  # of single or double precision
Mask = NDArray[np.bool_]
Area = tuple[slice, slice]


def ramp(x: Any, start: Any, end: Any) -> Any:
    """Rise smoothly from 0 at `start` to 1 at `end`, which may be the smaller (smoothstep)."""
    t = (x - start) / (end - start)
    t = t.clip(0, 1, out=t) if isinstance(t, np.ndarray) else min(max(float(t), 0.0), 1.0)
    return t * t * (3 - 2 * t)


def clamp(x: Any, low: Any, high: Any) -> float:
    """Clip a single number, on which `np.clip` takes twenty times as long."""
    return float(min(max(x, low), high))


def soft_limit(x: Any, limit: Any, knee: float = 0.7) -> Any:
    """Keep `x` up to `knee` times the limit, and bend what is larger towards the limit."""
    size, straight = abs(x), knee * limit
    if isinstance(size, float) and isinstance(straight, float) and size <= straight:
        return x
    rest = limit - straight
    if isinstance(size, float) and isinstance(rest, float):
        return math.copysign(straight + rest * math.tanh((size - straight) / rest), x)
    bent = rest * np.tanh(np.maximum(size - straight, 0) / rest)
    return np.sign(x) * (np.minimum(size, straight) + bent)


def shorten(vector: Floats, limit: float, knee: float = 0.7) -> Floats:
    """Apply `soft_limit` to a vector's length."""
    length = math.hypot(*vector.tolist())
    return vector * (soft_limit(length, limit, knee) / length) if length else vector


def mix(below: Any, above: Any, share: Any) -> Any:
    """Lay colours `above` over colours `below`; `share` has no axis of channels."""
    return below + (above - below) * share[..., None]


def distance_to(mask: Mask, precision: int = 5) -> Floats:
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, precision)


def box_around(points: Floats, margin: int = 0) -> Area:
    left, top, width, height = cv2.boundingRect(points.astype(np.float32))
    rows = slice(max(top - margin, 0), max(top + height + margin, 0))
    return rows, slice(max(left - margin, 0), max(left + width + margin, 0))


class RunningMean:
    """A mean over time in which a value's weight falls to a third after about `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._weight, self._time = seconds, 0.0, 0.0
        self._mean: Floats = np.zeros(())

    def add(self, value: Floats, time: float) -> Floats:
        self._weight = 1 + self._weight * math.exp(-abs(time - self._time) / self._seconds)
        self._mean, self._time = self._mean + (value - self._mean) / self._weight, time
        return self._mean
