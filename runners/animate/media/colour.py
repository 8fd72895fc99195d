"""Converts HDR, linear and wide-gamut pictures to sRGB.

Light is counted in paper whites of 203 nits (ITU-R BT.2408). HDR is shown as it is up to `_KNEE`,
and rolled off above that, so that highlights keep their detail. Transfer curves and primaries are
named by their numbers in ITU-T H.273, as FFmpeg names them.
"""

from __future__ import annotations

import functools
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..images import Image

_LINEAR, _PQ, _HLG = CONVERTED_TRANSFERS = 8, 16, 18
WIDE_PRIMARIES = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    12: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]],
}
"""The matrices from BT.2020's and Display P3's primaries to sRGB's."""
_PAPER_WHITE_NITS = 203
_KNEE, _HLG_PEAK, _BRIGHTEST = 0.5, 1000 / _PAPER_WHITE_NITS, 16


def to_srgb(image: NDArray[Any], transfer: int, primaries: int) -> Image:
    """Convert 16-bit RGB. Given 8 bits, correct only the brightness, which is much quicker."""
    if image.dtype == np.uint8:
        greys = np.repeat(np.arange(256, dtype=np.uint16) * 257, 3).reshape(1, 256, 3)
        return np.asarray(cv2.LUT(image, to_srgb(greys, transfer, 1)[0, :, 0].copy()), np.uint8)
    light: Any = _light(transfer)[image]
    if primaries in WIDE_PRIMARIES:
        light = cv2.transform(light, np.array(WIDE_PRIMARIES[primaries]))
    if transfer == _HLG:  # Its system gamma of 1.2 acts on the luminance alone.
        luminance = cv2.transform(light, np.array([[0.2126, 0.7152, 0.0722]] * 3))
        gain = cv2.pow(luminance * np.float32(_BRIGHTEST / 65535 / _HLG_PEAK), 0.2)
        light = cv2.multiply(light, gain, dtype=cv2.CV_16U)
    return _levels(transfer in (_PQ, _HLG))[light]


@functools.cache
def _light(transfer: int) -> NDArray[np.uint16]:
    """Return the light of each 16-bit signal (ITU-R BT.2100), with `_BRIGHTEST` at 65535."""
    light = signal = np.linspace(0, 1, 1 << 16)
    if transfer == _PQ:
        power = signal ** (32 / 2523)
        nits = 1e4 * (np.maximum(128 * power - 107, 0) / (2413 - 2392 * power)) ** (8192 / 1305)
        light = nits / _PAPER_WHITE_NITS
    elif transfer == _HLG:
        high = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = _HLG_PEAK * np.where(signal <= 0.5, signal**2 / 3, high)
    elif transfer != _LINEAR:
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return np.rint(65535 * np.minimum(light / _BRIGHTEST, 1)).astype(np.uint16)


@functools.cache
def _levels(hdr: bool) -> Image:
    """Return the sRGB level for each of the values that `_light` gives."""
    light = np.linspace(0, _BRIGHTEST, 1 << 16)
    above = np.maximum(light - _KNEE, 0) / (1 - _KNEE)
    shown = np.minimum(light, _KNEE) + (1 - _KNEE) * above / (1 + above)
    shown = shown / shown[-1] if hdr else np.minimum(light, 1)
    signal = np.where(shown <= 0.0031308, 12.92 * shown, 1.055 * shown ** (1 / 2.4) - 0.055)
    return np.rint(255 * signal).astype(np.uint8)
