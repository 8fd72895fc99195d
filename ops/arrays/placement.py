"""Moves arrays to a session's device and back, so that a job can stay there between sessions.

On the CPU nothing is copied. `device` is a `Session.device`: "cpu" or "cuda:N".
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends import open_device
from ..backends.cuda import frames
from ..backends.cuda.arrays import gpu_of, on_gpu
from ..backends.cuda.gpu import open_gpu


def resolve(device: str) -> str:
    """The `Session.device` that "auto", "cpu" or "cuda[:N]" comes to. May raise `DeviceError`."""
    return open_device(device).name


def to_device(array: NDArray[Any], device: str) -> Any:
    if device == "cpu":
        return array
    gpu = open_gpu(int(device.removeprefix("cuda:")))
    with gpu.active():
        return gpu.upload(array)


def to_host(array: Any) -> NDArray[Any]:
    if not on_gpu(array):
        return array
    with gpu_of(array).active():
        return array.get()


def to_planes(pixels: NDArray[np.uint8], device: str) -> Any:
    """From (height, width, 3) bytes to (1, 3, height, width) float32 from 0 to 1, on `device`."""
    if device == "cpu":
        return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32) / np.float32(255)
    there = to_device(pixels, device)
    gpu = gpu_of(there)
    with gpu.active():
        planes = gpu.empty((1, 3, *pixels.shape[:2]))
        frames.pixels_to_planes(gpu, there, planes)()
    return planes


def to_pixels(planes: Any) -> NDArray[np.uint8] | None:
    """The way back, onto the host, clipped and truncated. None if a value is not finite."""
    if not on_gpu(planes):
        if not np.isfinite(planes).all():
            return None
        levels = (planes[0] * np.float32(255)).clip(0, 255).astype(np.uint8)
        return np.ascontiguousarray(levels.transpose(1, 2, 0))
    gpu = gpu_of(planes)
    with gpu.active():
        pixels, not_finite = gpu.empty((*planes.shape[2:], 3), np.uint8), gpu.zeros((1,), np.int32)
        frames.planes_to_pixels(gpu, planes, pixels, not_finite)()
        return None if not_finite.get()[0] else pixels.get()
