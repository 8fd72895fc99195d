"""A random-walk Kalman smoother that needs only a few frames of the future."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from ..engines.protocol import UNSMOOTHED, Target

_PROCESS_VARIANCE = 1e-5
_NEGLIGIBLE = 1e-6
_LONGEST_LAG = 32


def lag_for(variance: float) -> int:
    """Return how many frames ahead still matter. Each weighs less by a fixed factor."""
    q = _PROCESS_VARIANCE
    settled = (math.sqrt(q * q + 4 * q * variance) - q) / 2
    if settled <= 0:
        return 0
    return min(math.ceil(math.log(_NEGLIGIBLE) / math.log(settled / (settled + q))), _LONGEST_LAG)


@dataclass(frozen=True)
class _Estimate:
    target: Target
    variance: float
    continues: bool


class Smoother:
    """Each `pop` gives the oldest target, smoothed with all that has been pushed since."""

    def __init__(self, variance: float) -> None:
        self._variance = variance
        self._last: _Estimate | None = None
        self._waiting: deque[_Estimate | None] = deque()

    def push(self, target: Target | None, restarted: bool) -> None:
        last = None if restarted else self._last
        self._last = None
        if target is not None:
            prior = last.variance + _PROCESS_VARIANCE if last else 1.0
            gain = prior / (prior + self._variance)
            if last and self._variance:
                target = _moved(target, last.target, 1 - gain)
            self._last = _Estimate(target, (1 - gain) * prior, last is not None)
        self._waiting.append(self._last)

    def pop(self) -> Target | None:
        first = self._waiting.popleft()
        if first is None:
            return None
        run = [first]
        for estimate in self._waiting:
            if estimate is None or not estimate.continues:
                break
            run.append(estimate)
        later = run.pop().target
        for estimate in reversed(run):
            share = estimate.variance / (estimate.variance + _PROCESS_VARIANCE)
            later = _moved(estimate.target, later, share)
        return later


def _moved(target: Target, toward: Target, share: float) -> Target:
    return {
        name: value + share * (toward[name] - value)
        if np.asarray(value).dtype.kind == "f" and not name.startswith(UNSMOOTHED)
        else value
        for name, value in target.items()
    }
