"""Single kernels on arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._common.errors import InputError, UsageError
from . import backends
from .operators import OPERATORS
from .operators.schema import Attributes


def grid_sample(
    x: Any,
    grid: Any,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    out: Any = None,
) -> Any:
    """Sample `x` at the points of `grid`, like `torch.nn.functional.grid_sample`.

    `x` is (N, C, H, W) or (N, C, D, H, W). `grid` is (N, H', W', 2) or (N, D', H', W', 3), with x
    first and -1 to 1 spanning the input. `mode` is "bilinear" (or "linear") or "nearest";
    `padding_mode` is "zeros", "border" or "reflection". The result has the type of `x`; float32 is
    the fast one. A NaN coordinate reads 0 with "zeros" padding and the first cell otherwise.
    """
    if mode not in ("bilinear", "linear", "nearest"):
        raise InputError(f"grid_sample: mode is {mode!r}; use bilinear, linear, nearest")
    attributes = {
        "mode": "nearest" if mode == "nearest" else "linear",
        "padding_mode": padding_mode,
        "align_corners": int(bool(align_corners)),
    }
    return _call("grid_sample", "GridSample", attributes, [x, grid], out)


def resize_nearest(
    x: Any,
    scales: float | Sequence[float] | None = None,
    out: Any = None,
    *,
    size: int | Sequence[int] | None = None,
    coordinate_mode: str = "asymmetric",
    nearest_mode: str = "floor",
) -> Any:
    """Resize the spatial axes of `x`, (N, C, H, W) or (N, C, D, H, W), of any number type.

    Give `scales` or `size`, with a value for each spatial axis or one for all. The modes are those
    of ONNX's Resize; the defaults are torch's "nearest".
    """
    if (scales is None) == (size is None):
        raise UsageError("resize_nearest: give either scales or size")
    given: Any
    name, given, number = (
        ("scales", scales, float) if size is None else ("size", size, operator.index)
    )
    try:
        values = np.full(max(np.ndim(x) - 2, 1), given) if np.ndim(given) == 0 else given
        attributes = {name: tuple(map(number, values))}
    except (TypeError, ValueError):
        raise InputError(f"resize_nearest: {name} can't be {given!r}") from None
    modes = {"coordinate_mode": coordinate_mode, "nearest_mode": nearest_mode}
    return _call("resize_nearest", "ResizeNearest", attributes | modes, [x], out)


def _call(function: str, op: str, attributes: Attributes, given: list[Any], out: Any) -> Any:
    attributes = {**OPERATORS[op].defaults, **attributes}
    if len({backends.home_of(array)[0].name for array in (*given, out) if array is not None}) > 1:
        raise InputError(f"{function}: some arrays are on a GPU and some are not")
    return backends.kernels_for(given[0]).run_operator(function, op, attributes, given, out)
