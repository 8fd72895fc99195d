"""The quality score: an estimate of the mean Dice that the labels would have against the truth."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...geometry.fields import Floats
from .labels import NUMBERS, STRUCTURES

LOW = 0.65
"""A lower score is a warning."""

# A least-squares line through the signs, and its intercept. `python -m training.quality` fits it.
_LINE = (0.888, 0.604, -0.541)
_CLASSES = NUMBERS.shape[1]
_CLASS_OF = np.zeros(256, np.uint8)
_CLASS_OF[NUMBERS] = np.arange(_CLASSES)


@dataclass(frozen=True)
class Signs:
    """What can be seen of the labels' quality without the truth. Both are mean Dice overlaps."""

    confidence: float  # the one to expect if the network's probabilities are right
    agreement: float  # between the labels of the scan and of its mirror image

    @property
    def score(self) -> float:
        return float(np.clip(np.dot(_LINE, (*astuple(self), 1)), 0, 1))


def confidence(best: NDArray[np.uint8], runner_up: NDArray[np.uint8], lead: Floats) -> float:
    """Return the Dice to expect if each voxel's lead gives the odds of its two best labels."""
    first, second = (_CLASS_OF[x[::2, ::2, ::2].ravel()] for x in (best, runner_up))
    doubt = 1 / (1 + np.exp(np.minimum(lead[::2, ::2, ::2].ravel(), 30)))
    hits = np.bincount(first, 1 - doubt, _CLASSES)
    true = hits + np.bincount(second, doubt, _CLASSES)
    return _mean_dice(hits, true + np.bincount(first, minlength=_CLASSES))


def agreement(a: NDArray[np.intp], b: NDArray[np.intp]) -> float:
    """Return the mean Dice of two arrays of classes."""
    hits, *sizes = (np.bincount(x, minlength=_CLASSES) for x in (a[a == b], a, b))
    return _mean_dice(hits, sizes[0] + sizes[1])


def _mean_dice(hits: NDArray[Any], both_sizes: NDArray[Any]) -> float:
    return float(np.mean((2 * hits / np.maximum(both_sizes, 1))[1 : STRUCTURES + 1]))
