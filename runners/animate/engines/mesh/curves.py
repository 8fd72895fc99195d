"""Ramps and limits without corners."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
"""Single or double precision."""


def ramp(x: Any, start: Any, end: Any) -> Any:
    """0 at `start` and 1 at `end`, which may be the smaller, and flat beyond them."""
    t = (x - start) / (end - start)
    t = t.clip(0, 1, out=t) if isinstance(t, np.ndarray) else min(max(float(t), 0.0), 1.0)
    return t * t * (3 - 2 * t)


def clamp(x: Any, low: Any, high: Any) -> float:
    """For single numbers, on which `np.clip` takes twenty times as long."""
    return float(min(max(x, low), high))


def soft_limit(x: Any, limit: Any, knee: float = 0.7) -> Any:
    """`x` itself up to `knee` times the limit, then ever closer to plus or minus the limit."""
    size, straight = abs(x), knee * limit
    if isinstance(size, float) and isinstance(straight, float) and size <= straight:
        return x
    rest = limit - straight
    if isinstance(size, float) and isinstance(rest, float):
        return math.copysign(straight + rest * math.tanh((size - straight) / rest), x)
    bent = rest * np.tanh(np.maximum(size - straight, 0) / rest)
    return np.sign(x) * (np.minimum(size, straight) + bent)


def shorten(vector: Floats, limit: float, knee: float = 0.7) -> Floats:
    """The vector with its length softly limited."""
    length = math.hypot(*vector.tolist())
    return vector * (soft_limit(length, limit, knee) / length) if length else vector


def mix(below: Any, above: Any, share: Any) -> Any:
    """Lays colours `above` over colours `below`; `share` has no axis of channels."""
    return below + (above - below) * share[..., None]
