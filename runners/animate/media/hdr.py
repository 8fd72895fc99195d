"""Brings PQ and HLG video to the ordinary range.

Light is counted in paper whites, 203 nits (ITU-R BT.2408). Up to `_KNEE` it is shown as it is, and
above that it is rolled off, so that highlights keep their detail.
"""

from __future__ import annotations

import functools
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..images import Image

_PQ, _HLG = HDR_TRANSFERS = 16, 18
_BT2020 = 9
_PAPER_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000
_KNEE = 0.5
_BRIGHTEST = 16
"""Anything brighter is white."""
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
"""From BT.2020's primaries (ITU-R BT.2407)."""


def to_sdr(image: NDArray[Any], transfer: int, primaries: int) -> Image:
    """RGB of 16 bits in full. Of 8 bits, it gets only its brightness right, which is quicker."""
    if image.dtype == np.uint8:
        return np.asarray(cv2.LUT(image, _levels()[_light(transfer)[::257]]), np.uint8)
    light = _light(transfer)[image]
    if primaries == _BT2020:
        light = cv2.transform(light, _TO_BT709)
    return _levels()[light]


@functools.cache
def _light(transfer: int) -> NDArray[np.uint16]:
    """For each 16-bit signal its light (ITU-R BT.2100), as a 16-bit share of `_BRIGHTEST`."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == _PQ:
        power = signal ** (32 / 2523)
        nits = 1e4 * (np.maximum(128 * power - 107, 0) / (2413 - 2392 * power)) ** (8192 / 1305)
    else:
        high = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = _HLG_PEAK_NITS * np.where(signal <= 0.5, signal**2 / 3, high) ** 1.2
    return np.rint(65535 * np.minimum(nits / _PAPER_WHITE_NITS / _BRIGHTEST, 1)).astype(np.uint16)


@functools.cache
def _levels() -> Image:
    """For each of `_light`'s values, its level on a BT.1886 screen."""
    light = np.linspace(0, _BRIGHTEST, 1 << 16)
    above = np.maximum(light - _KNEE, 0) / (1 - _KNEE)
    shown = np.minimum(light, _KNEE) + (1 - _KNEE) * above / (1 + above)
    return np.rint(255 * (shown / shown[-1]) ** (1 / 2.4)).astype(np.uint8)
