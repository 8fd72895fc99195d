"""The geometry that convolution and pooling share. `pads` has all beginnings, then all ends."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core.program import Array
from .schema import Attributes, Shape, require


def axes(attributes: Attributes, kernel: Sequence[Any]) -> list[tuple[int, int, int, int]]:
    """Return each spatial axis's window span, stride, and padding before and after."""
    strides, dilations, pads = (attributes[name] for name in ("strides", "dilations", "pads"))
    rank = len(kernel)
    require(
        len(strides) == len(dilations) == rank
        and len(pads) == 2 * rank
        and min(*kernel, *strides, *dilations) > 0
        and min(pads) >= 0,
        f"strides {strides}, dilations {dilations} and pads {pads} don't fit a kernel {kernel}",
    )
    return [
        ((kernel[i] - 1) * dilations[i] + 1, strides[i], pads[i], pads[rank + i])
        for i in range(rank)
    ]


def output_size(attributes: Attributes, size: Shape, kernel: Sequence[Any]) -> Shape:
    result = tuple(
        None if n is None else (n + before + after - span) // stride + 1
        for n, (span, stride, before, after) in zip(size, axes(attributes, kernel), strict=True)
    )
    require(all(n is None or n > 0 for n in result), f"a size of {size} is less than the window")
    return result


def taps(
    attributes: Attributes, x: Array, kernel: Sequence[int], fill: float
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Yield each place in the kernel, with what it sees of channels-last `x` at every output."""
    geometry = axes(attributes, kernel)
    size: Any = output_size(attributes, x.shape[1:-1], kernel)
    x = np.pad(x, [(0, 0), *(axis[2:] for axis in geometry), (0, 0)], constant_values=fill)
    for tap in np.ndindex(*kernel):
        yield tap, x[:, *strided(attributes, tap, size)]


def strided(attributes: Attributes, tap: Sequence[int], count: Sequence[int]) -> list[slice]:
    return [
        slice(t * dilation, t * dilation + (n - 1) * stride + 1, stride)
        for t, n, stride, dilation in zip(
            tap, count, attributes["strides"], attributes["dilations"], strict=True
        )
    ]
