"""Tells arrays on a GPU from those on the host, without importing CuPy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .gpu import Gpu, open_gpu

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13


def on_gpu(array: Any) -> bool:
    where = getattr(array, "__dlpack_device__", None)
    return callable(where) and where()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)


def gpu_of(array: Any) -> Gpu:
    return open_gpu(int(array.__dlpack_device__()[1]))


def hand_back(
    results: dict[str, Any], inputs: Mapping[str, Any], out: Mapping[str, Any]
) -> dict[str, Any]:
    """A session's results on the GPU as the caller's kind of array, ordered with its stream."""
    like = next(filter(on_gpu, inputs.values()), None)
    for name, array in results.items():
        if on_gpu(array):
            gpu = gpu_of(array)
            with gpu.active():
                lent = gpu.lend(array, out.get(name, like))
            results[name] = out.get(name, lent)
    return results
