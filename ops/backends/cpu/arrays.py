"""The `ArrayKernels` of the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._common.errors import InputError
from ...core.arrays import Box, Pending, Table, host_array
from ...core.device import Slot
from ...core.program import Array, Step
from ...execute import checks
from ...operators import OPERATORS
from ...operators.schema import Attributes
from . import launch
from .device import Cpu
from .native import kernels


def volume_kernel(name: str, array: Array) -> Any:
    """Return the build of a C++ kernel in volume/ that takes the data type of `array`."""
    if not hasattr(kernels(), full := f"volume_{name}_{array.dtype.name}"):
        raise ValueError(f"{name} does not take {array.dtype}")
    return getattr(kernels(), full)


def has_dense_rows(array: Array) -> bool:
    return array.shape[-1] == 1 or array.strides[-1] == array.itemsize


def dense_rows(array: Array) -> Array:
    fits = array.dtype == np.float32 and has_dense_rows(array)
    return array if fits else np.ascontiguousarray(array, np.float32)


class HostKernels:
    def upload(self, array: Array) -> Array:
        return array

    download = upload

    def zeros(self, shape: Sequence[int]) -> Array:
        return np.zeros(shape, np.float32)

    def has_room(self, nbytes: int) -> bool:
        return True

    def to_planes(self, pixels: Array) -> Array:
        return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32) / np.float32(255)

    def to_pixels(self, planes: Array) -> Pending[Array]:
        if not np.isfinite(planes).all():
            return Pending(np.empty(0, np.uint8), lambda: False)
        levels = (planes[0] * np.float32(255)).clip(0, 255).astype(np.uint8)
        return Pending(np.ascontiguousarray(levels.transpose(1, 2, 0)))

    def add_window(
        self, sums: Array, totals: Array, box: Box, values: Array, weights: Array, picks: Array
    ) -> None:
        kernels().volume_accumulate(sums[:, *box], values, picks, dense_rows(weights))
        totals[box] += weights

    def finish_mean(self, sums: Array, totals: Array, projection: Array | None) -> Array:
        sums /= totals
        if projection is None:
            return sums
        mixed = projection[:, :-1] @ sums.reshape(len(sums), -1)
        mixed += projection[:, -1:]
        return mixed.reshape(-1, *totals.shape)

    def decide(
        self, scores: Array, tables: list[Table], labels: Array, out: Array, threshold: float | None
    ) -> Pending[None]:
        distinct, rows = [], []
        for index, weight in tables:  # Equal neighbours are computed once.
            fresh = np.r_[True, ((index[1:] != index[:-1]) | (weight[1:] != weight[:-1])).any(1)]
            distinct.append((index[fresh], weight[fresh]))
            rows.append(np.cumsum(fresh, dtype=np.int64) - 1)
        kernel = volume_kernel("decide", out)
        finite = kernel(dense_rows(scores), distinct, rows, labels, threshold, out)
        return Pending(None, lambda: finite)

    def run_operator(
        self, function: str, op: str, attributes: Attributes, given: list[Any], out: Any
    ) -> Any:
        arrays = [host_array(array) for array in given]
        for array in arrays:
            if array.dtype.kind not in ("f" if op == "GridSample" else "biufc"):
                raise InputError(f"{function} can't take an array of {array.dtype}")
        shape = checks.result_shape(function, op, attributes, arrays)
        if out is None:
            result = np.empty(shape, arrays[0].dtype)
        else:
            result = host_array(out) if hasattr(out, "__dlpack__") else out
            checks.writable(f"{function}: out", result, shape, arrays[0].dtype, arrays)
        if result.size:
            (_sample if op == "GridSample" else _run)(op, attributes, arrays, result)
        if out is None and type(given[0]).__module__.partition(".")[0] == "torch":
            import torch

            return torch.from_numpy(result)
        return result if out is None else out


def _sample(op: str, attributes: Attributes, arrays: list[Array], result: Array) -> None:
    """Run a float32 kernel. Narrower types are converted for it, and wider ones go to NumPy."""
    if result.dtype.itemsize > 4:
        result[...] = OPERATORS[op].reference(attributes, *(a.astype(result.dtype) for a in arrays))
        return
    single = result if result.dtype == np.float32 else np.empty(result.shape, np.float32)
    with np.errstate(over="ignore"):
        _run(op, attributes, [a.astype(np.float32, copy=False) for a in arrays], single)
    if single is not result:
        result[...] = single


def _run(op: str, attributes: Attributes, inputs: list[Array], out: Array) -> None:
    cpu = Cpu()
    arrays = {str(i): cpu.constant(array) for i, array in enumerate(inputs)}
    step = Step(op, list(arrays), ["y"], dict(attributes))
    slots = {n: Slot(a.shape, a.dtype, cpu.buffer(a), a) for n, a in (arrays | {"y": out}).items()}
    launch.Kernel(kernels(), 0, step, slots)()
