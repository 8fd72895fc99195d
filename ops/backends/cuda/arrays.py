"""The `ArrayKernels` of a GPU."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._common.errors import InputError
from ...core.arrays import Box, Pending, Table
from ...core.program import Array
from ...execute import checks
from ...operators.schema import Attributes
from . import frames, launch, volume
from .gpu import Gpu, GpuArray
from .operators import KERNELS


class GpuKernels:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def upload(self, array: Array) -> GpuArray:
        with self._gpu.active():
            return self._gpu.upload(array)

    def download(self, array: GpuArray) -> Array:
        with self._gpu.active():
            return array.get()

    def zeros(self, shape: Sequence[int]) -> GpuArray:
        with self._gpu.active():
            return self._gpu.zeros(shape)

    def has_room(self, nbytes: int) -> bool:
        """Whether that much more leaves an eighth of the card for the network's results."""
        return self._gpu.free_bytes() - nbytes > self._gpu.memory()[1] // 8

    def to_planes(self, pixels: Array) -> GpuArray:
        with (gpu := self._gpu).active():
            planes = gpu.empty((1, 3, *pixels.shape[:2]))
            frames.pixels_to_planes(gpu, gpu.upload(pixels), planes)()
        return planes

    def to_pixels(self, planes: GpuArray) -> Pending[Array]:
        with (gpu := self._gpu).active():
            pixels, not_finite = gpu.empty((*planes.shape[2:], 3), "u1"), gpu.zeros((1,), "i4")
            frames.planes_to_pixels(gpu, planes, pixels, not_finite)()
            image = np.empty(pixels.shape, np.uint8)
            queued = gpu.download([pixels], functools.partial(np.copyto, image), not_finite)
        return Pending(image, queued.wait, queued.is_ready)

    def add_window(
        self, sums: Any, totals: Any, box: Box, values: Any, weights: Any, picks: Array
    ) -> None:
        with self._gpu.active():
            volume.add_window(self._gpu, sums, totals, box, values, weights, picks)

    def finish_mean(self, sums: GpuArray, totals: GpuArray, projection: Array | None) -> GpuArray:
        with self._gpu.active():
            return volume.finish_mean(self._gpu, sums, totals, projection)

    def decide(
        self, scores: Any, tables: list[Table], labels: Array, out: Array, threshold: float | None
    ) -> Pending[None]:
        with self._gpu.active():
            return volume.decide(self._gpu, scores, tables, labels, out, threshold)

    def run_operator(
        self, function: str, op: str, attributes: Attributes, given: list[Any], out: Any
    ) -> Any:
        """Contiguous and channels-last arrays are used where they lie. The result follows `x`."""
        with (gpu := self._gpu).active():
            x, *rest = arrays = [gpu.borrow(array, f"{function}: an array") for array in given]
            usable = all(a.dtype in launch.FLOAT_NAMES for a in arrays)
            if not (usable if op == "GridSample" else x.dtype.kind in "biufc" and x.itemsize <= 8):
                types = " and ".join(str(array.dtype) for array in arrays)
                raise InputError(f"{function} can't take arrays of {types} on a GPU")
            shape = checks.result_shape(function, op, attributes, arrays)
            to_last, to_first = (0, *range(2, x.ndim), 1), (0, x.ndim - 1, *range(1, x.ndim - 1))
            moved = x.transpose(to_last)
            last = out is None and not x.flags.c_contiguous and moved.flags.c_contiguous
            if out is None:
                y = gpu.empty(np.take(shape, to_last).tolist() if last else shape, x.dtype)
            else:
                y = gpu.borrow(out, f"{function}: out")
                checks.writable(f"{function}: out", y, shape, x.dtype, ())
                if any(_overlap(y, array) for array in arrays):
                    raise InputError(f"{function}: out overlaps another array of this call")
            if y.size:
                inputs = [gpu.contiguous(a) for a in (moved if last else x, *rest)]
                launch.run(KERNELS[op](gpu, {**attributes, "channels_last": last}, inputs, y))
            result = gpu.lend(
                y.transpose(to_first) if last else y, given[0] if out is None else out
            )
        return result if out is None else out


def _overlap(dense: GpuArray, other: GpuArray) -> bool:
    reach = [(size - 1) * stride for size, stride in zip(other.shape, other.strides, strict=True)]
    low = other.data.ptr + sum(r for r in reach if r < 0)
    high = other.data.ptr + sum(r for r in reach if r > 0) + other.itemsize
    return bool(dense.size and low < dense.data.ptr + dense.nbytes and dense.data.ptr < high)
