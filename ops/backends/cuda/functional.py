"""`grid_sample` and `resize_nearest` for CuPy and torch arrays on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._common.errors import InputError
from ...execute import checks
from ...operators import OPERATORS
from ...operators.schema import Attributes
from . import launch
from .arrays import gpu_of, on_gpu
from .gpu import Array
from .operators import KERNELS


def call(function: str, op: str, attributes: Attributes, given: Sequence[Any], out: Any) -> Any:
    """Contiguous and channels-last arrays are used where they lie. The result follows `x`."""
    if not all(on_gpu(array) for array in (*given, *([] if out is None else [out]))):
        raise InputError(f"{function}: some arrays are on a GPU and some are not")
    gpu = gpu_of(given[0])
    with gpu.active():
        arrays = [gpu.borrow(array, f"{function}: an array") for array in given]
        x, *rest = arrays
        usable = all(a.dtype in launch.FLOAT_NAMES for a in arrays)
        if not (usable if op == "GridSample" else x.dtype.kind in "biufc" and x.itemsize <= 8):
            types = " and ".join(str(array.dtype) for array in arrays)
            raise InputError(f"{function} can't take arrays of {types} on a GPU")
        try:
            shape: Any = OPERATORS[op].shape(attributes, *(array.shape for array in arrays))
        except (ValueError, OverflowError) as error:
            raise InputError(f"{function}: {error}") from None
        to_last, to_first = (0, *range(2, x.ndim), 1), (0, x.ndim - 1, *range(1, x.ndim - 1))
        last = out is None and not x.flags.c_contiguous and x.transpose(to_last).flags.c_contiguous
        if out is None:
            y = gpu.empty(np.take(shape, to_last).tolist() if last else shape, x.dtype)
        else:
            y = gpu.borrow(out, f"{function}: out")
            checks.writable(f"{function}: out", y, shape, x.dtype, ())
            if any(_overlap(y, array) for array in arrays):
                raise InputError(f"{function}: out overlaps another array of this call")
        if y.size:
            inputs = [gpu.contiguous(a) for a in (x.transpose(to_last) if last else x, *rest)]
            launch.run(KERNELS[op](gpu, {**attributes, "channels_last": last}, inputs, y))
        result = gpu.lend(y.transpose(to_first) if last else y, given[0] if out is None else out)
    return result if out is None else out


def _overlap(dense: Array, other: Array) -> bool:
    reach = [(size - 1) * stride for size, stride in zip(other.shape, other.strides, strict=True)]
    low = other.data.ptr + sum(r for r in reach if r < 0)
    high = other.data.ptr + sum(r for r in reach if r > 0) + other.itemsize
    return bool(dense.size and low < dense.data.ptr + dense.nbytes and dense.data.ptr < high)
