"""From a device's name to a GPU that has been seen to work, or to the reason why none does."""

from __future__ import annotations

import functools
import logging

from ...._common.errors import DeviceError, DeviceMemoryError
from ...core.device import DeviceSettings
from . import driver, norms, sessions
from .device import Cuda
from .gpu import Gpu, open_gpu

_log = logging.getLogger("voxwarp")


def open_cuda(number: int | None, settings: DeviceSettings) -> Cuda | None:
    gpu = _automatic() if number is None else _working_gpu(number)
    return None if gpu is None else Cuda(gpu, settings)


def describe() -> str:
    """Each card and whether it works, for `voxwarp doctor`."""
    try:
        cards = driver.cards()
    except DeviceError as error:
        return str(error)
    states = []
    for card in cards:
        try:
            _working_gpu(card.index)
            states.append(f"{card} works")
        except DeviceError as error:
            states.append(str(error))
    return "; ".join(states)


def details() -> dict[str, str]:
    """Of the first card, for a bug report."""
    card, (free, total) = driver.cards()[0], open_gpu(0).memory()
    return {
        "compute capability": ".".join(map(str, card.capability)),
        "driver for CUDA": f"{card.driver // 1000}.{card.driver % 1000 // 10}",
        "memory": f"{free / 1e9:.1f} of {total / 1e9:.1f} GB free",
    }


@functools.cache
def _automatic() -> Gpu | None:
    problems = []
    try:
        for card in driver.cards():
            try:
                return _working_gpu(card.index)
            except DeviceError as error:
                problems.append(error)
    except driver.NoGpu:
        return None
    except DeviceError as error:
        problems.append(error)
    _log.warning("using the CPU: %s", problems[0])
    return None


@functools.cache
def _working_gpu(index: int) -> Gpu:
    try:
        cards = driver.cards()
    except DeviceError as error:
        raise DeviceError(f"CUDA can't be used: {error}") from error
    if index >= len(cards):
        raise DeviceError(f"there is no cuda:{index}, only {', '.join(map(str, cards))}")
    try:
        cards[index].check()
        return _try_out(index)
    except DeviceMemoryError:
        raise
    except Exception as error:  # CuPy and ONNX Runtime fail in many ways, with no common base
        raise DeviceError(f"{cards[index]} can't be used: {error}") from error


def _try_out(index: int) -> Gpu:
    """cuDNN and NVRTC are loaded late, and ONNX Runtime lacks code for some cards. So run each."""
    gpu = open_gpu(index)
    with gpu.active():
        sessions.trial(gpu)()
        norms.find_not_finite(gpu, gpu.zeros((1,)), gpu.zeros((1,), "int32"))()
        gpu.stream.synchronize()
    return gpu
