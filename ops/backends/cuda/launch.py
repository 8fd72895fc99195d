"""Checked kernel launches. CuPy itself checks neither the count nor the types of arguments."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...._common.errors import InputError
from ...core.arrays import ceil_div
from . import sources
from .gpu import Gpu, GpuArray

BLOCK = 256  # kBlock in common.cuh
MAX_BLOCKS = 1 << 20  # far more than any GPU runs at once; the kernels loop over the rest

FLOAT_NAMES = {np.dtype(np.float32): "float", np.dtype(np.float16): "half"}


class Launch:
    """A kernel with its arguments, checked once. Calling it queues the work on the GPU's stream."""

    def __init__(
        self, gpu: Gpu, kernel: str, variant: tuple[str | int, ...], /, **arguments: Any
    ) -> None:
        """The argument `blocks`, or else `count` (of threads), also sets the size of the grid."""
        parameters = sources.parameters(kernel, variant)
        if set(arguments) != {p.name for p in parameters}:
            wanted = ", ".join(p.name for p in parameters)
            raise TypeError(f"{kernel} takes {wanted}; got {', '.join(arguments)}")
        self._arguments = tuple(
            _pointer(arguments[p.name], p, gpu)
            if p.pointer
            else _by_value(arguments[p.name], p.dtype, p.name)
            for p in parameters
        )
        blocks = (
            arguments["blocks"] if "blocks" in arguments else ceil_div(arguments["count"], BLOCK)
        )
        self._blocks = min(blocks, MAX_BLOCKS)
        self.name = sources.expression(kernel, variant)
        self._function = gpu.function(kernel, variant)
        self._stream = gpu.stream

    def __call__(self) -> None:
        if self._blocks:
            self._function((self._blocks,), (BLOCK,), self._arguments, stream=self._stream)


def run(launches: Iterable[Launch]) -> None:
    for launch in launches:
        launch()


def _pointer(array: GpuArray | None, parameter: sources.Parameter, gpu: Gpu) -> Any:
    if array is None:
        return np.uint64(0)
    name, wanted = parameter.name, parameter.dtype
    if not isinstance(array, gpu.cupy.ndarray) or array.device.id != gpu.index:
        raise TypeError(f"{name} must be an array on cuda:{gpu.index}")
    if not array.flags.c_contiguous:
        raise TypeError(f"{name} must be contiguous, but has strides {array.strides}")
    if not parameter.opaque and array.dtype != wanted:
        raise TypeError(f"{name} must be {wanted}, not {array.dtype}")
    if array.data.ptr % wanted.itemsize or array.nbytes % wanted.itemsize:
        raise TypeError(f"{name} must be aligned to {wanted.itemsize} bytes")
    return array


def _by_value(value: Any, dtype: np.dtype[Any], name: str) -> Any:
    plain = _plain(value, dtype, name)
    return np.array([plain], dtype) if dtype.names else dtype.type(plain)


def _plain(value: Any, dtype: np.dtype[Any], name: str) -> Any:
    """A struct is given as a dict or a sequence of its fields, a `Divisor` as its number."""
    if dtype.names:
        if "magic" in dtype.names:
            value = _divisor(_plain(value, np.dtype(np.int64), name))
        if not isinstance(value, dict):
            value = dict(zip(dtype.names, value, strict=True))
        if set(value) != set(dtype.names):
            raise TypeError(f"{name} has the fields {', '.join(dtype.names)}")
        return tuple(_plain(value[field], dtype[field], f"{name}.{field}") for field in dtype.names)
    if not isinstance(value, numbers.Real if dtype.kind == "f" else numbers.Integral):
        raise TypeError(f"{name} must be {dtype}, not {type(value).__name__}")
    if dtype.kind == "f":
        return float(value)
    whole = int(value)  # type: ignore[call-overload]
    if not np.iinfo(dtype).min <= whole <= np.iinfo(dtype).max:
        raise InputError(f"{name} is {whole}, which is too large for the CUDA kernels")
    return whole


def _divisor(value: int) -> tuple[int, int, int, int]:
    value = max(value, 1)  # an empty axis: nothing is launched
    shift = (value - 1).bit_length()
    wide, small = (((1 << shift) - value << bits) // value + 1 for bits in (64, 32))
    return value, wide, small % (1 << 32), shift


def pack_width(length: int, *arrays: GpuArray | None) -> int:
    """How many elements of the first array move at once: what divides `length`, up to 16 bytes,
    and leaves every array aligned."""
    given = [array for array in arrays if array is not None]
    for width in (8, 4):
        fits = width * given[0].itemsize <= 16 and length % width == 0
        if fits and not any(a.data.ptr % math.gcd(width * a.itemsize, 16) for a in given):
            return width
    return 1
