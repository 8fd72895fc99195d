"""Moves arrays to a session's device and back, so that a job can stay there between sessions.

On the CPU nothing is copied. `device` is a `Session.device`: "cpu" or "cuda:N".
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends import kernels_for, kernels_on, open_device
from ..core.arrays import Pending


def resolve(device: str) -> str:
    """Turn "auto", "cpu" or "cuda[:N]" into a device's name. May raise `DeviceError`."""
    return open_device(device).name


def has_own_memory(device: str) -> bool:
    """Tell whether a device computes beside the host, in memory of its own, as a GPU does."""
    return not open_device(device).shares_memory


def to_device(array: NDArray[Any], device: str) -> Any:
    return kernels_on(device).upload(array)


def to_host(array: Any) -> NDArray[Any]:
    return kernels_for(array).download(array)


def to_planes(pixels: NDArray[np.uint8], device: str) -> Any:
    """Turn (height, width, 3) bytes into (1, 3, height, width) float32, 0 to 1, on `device`."""
    return kernels_on(device).to_planes(pixels)


def to_pixels(planes: Any) -> Pending[NDArray[np.uint8]]:
    """Turn (1, 3, height, width) floats into bytes on the host, clipped and truncated."""
    return kernels_for(planes).to_pixels(planes)
