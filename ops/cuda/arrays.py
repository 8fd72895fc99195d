"""Tells arrays on a GPU from those on the host, without importing CuPy."""

from __future__ import annotations

from typing import Any

from .gpu import Gpu, open_gpu

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13


def on_gpu(array: Any) -> bool:
    where = getattr(array, "__dlpack_device__", None)
    return where is not None and where()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)


def gpu_of(array: Any) -> Gpu:
    return open_gpu(int(array.__dlpack_device__()[1]))
