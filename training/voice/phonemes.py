"""Gives each phoneme the lip shape of a table, and blends it with its neighbours'."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

SILENCE = "SIL"

# For each group of ARPAbet phonemes: opening (1 is a wide ah), rounding, and how firmly it keeps
# its shape against its neighbours'. The weighting is that of Cohen and Massaro's dominance model.
_GROUPS = {
    "P B M": (0, 0, 6),
    "F V": (0.05, -0.05, 3),
    "W": (0.1, 1, 2.5),
    "UW": (0.22, 0.95, 1.5),
    "UH": (0.3, 0.75, 1.2),
    "OW": (0.5, 0.8, 1.5),
    "AO OY": (0.55, 0.65, 1.5),
    "R ER": (0.28, 0.35, 1),
    "SH ZH CH JH": (0.4, 0.35, 1.2),
    "S Z": (0.35, -0.25, 0.6),
    "T D N": (0.35, -0.05, 0.25),
    "L": (0.5, 0, 0.5),
    "TH DH": (0.3, 0, 0.6),
    "K G NG HH": (0.55, 0, 0.25),
    "IY Y": (0.5, -0.55, 1),
    "IH": (0.55, -0.3, 0.7),
    "EH EY": (0.8, -0.35, 1.3),
    "AE": (1, -0.3, 1.5),
    "AA AY AW": (0.95, 0, 1.5),
    "AH": (0.6, 0, 0.7),
    SILENCE: (0.35, 0, 0.1),
}
_SHAPES = {name: shape for group, shape in _GROUPS.items() for name in group.split()}
_GLIDES = {"AY": "IH", "EY": "IH", "OY": "IH", "AW": "UH", "OW": "UH"}
"""The shape of a diphthong's last third."""
_BLENDING, _LIPS_LEAD = 2.7, 1
"""In hundredths of a second."""


class Phoneme(NamedTuple):
    name: str
    start: int
    end: int
    """In hundredths of a second, like `start`."""


def shapes(phonemes: Sequence[Phoneme], length: int) -> np.ndarray:
    """Return the opening and the rounding, `length` values of each."""
    table = np.full((length, 3), _SHAPES[SILENCE])
    for name, start, end in phonemes:
        table[start:end] = _SHAPES[name]
        table[end - (end - start) // 3 : end] = _SHAPES[_GLIDES.get(name, name)]
    *wanted, firmness = np.roll(table, -_LIPS_LEAD, axis=0).T
    *sums, weights = ndimage.gaussian_filter1d([*(wanted * firmness), firmness], _BLENDING)
    return sums / weights


def closure(phonemes: Sequence[Phoneme], length: int) -> np.ndarray:
    """Return 1 where the lips meet. They part before a stop's burst, and long before a p ends."""
    shut = np.zeros(length)
    for name, start, end in phonemes:
        if share := {"P": 0.6, "B": 0.8, "M": 1}.get(name):
            shut[max(start - 2, 0) : start + max(round(share * (end - start)) - 1, 2)] = 1
    return shut


def around_speech(phonemes: Sequence[Phoneme], length: int, before: int, after: int) -> np.ndarray:
    """Return a track that eases up to 1 so long `before` any phoneme, and down so long `after`."""
    near = np.zeros(length)
    for _, start, end in phonemes:
        near[max(start - before, 0) : end + after] = 1
    return ndimage.gaussian_filter1d(near, 3)
