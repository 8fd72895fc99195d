"""Launches for grid_sample and nearest resize."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import ceil_div, triple
from ...operators.schema import split_shape
from .gpu import Gpu, GpuArray
from .launch import FLOAT_NAMES, Launch, pack_width

_PADDINGS = ("zeros", "border", "reflection")
_ITEMS = {1: "u8", 2: "u16", 4: "u32", 8: "u64", 16: "u128"}
_SLICES = 4  # kSlices in resize_nearest.cu
_BUSY_THREADS = 1 << 18  # about what the largest GPUs hold at once

Tables = Sequence[NDArray[Any]]
"""For each spatial axis, the source index of each output index."""


def grid_sample(
    gpu: Gpu,
    x: GpuArray,
    y: GpuArray,
    *,
    grid: GpuArray | None = None,
    theta: GpuArray | None = None,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    grid_align_corners: bool = False,
    channels_last: bool = False,
) -> list[Launch]:
    """Sample `x` into `y` at a stored `grid`, or at the grid of the affine matrices `theta`."""
    batch, channels, size = split_shape(x.shape, channels_last)
    out, rank = triple(split_shape(y.shape, channels_last)[2]), len(size)
    points = math.prod(out)
    half_grid = grid is not None and grid.dtype == np.float16
    sampling = {
        "in": triple(size), "out": out, "out_x": out[2], "out_y": out[1], "points": points,
        "linear": mode != "nearest", "padding": _PADDINGS.index(padding_mode),
        "corners": align_corners, "grid_corners": grid_align_corners,
    }  # fmt: skip
    common = {"x": x, "theta": theta, "y": y, "s": sampling}
    common |= {"grid": None if half_grid else grid, "half_grid": grid if half_grid else None}
    kind = FLOAT_NAMES[x.dtype]
    if channels_last:
        width = pack_width(channels, x, y)
        sizes = {"packs": channels // width, "count": y.size // width}
        return [Launch(gpu, "sample_pixels", (kind, rank, width), **common, **sizes)]
    run = max(4, ceil_div(channels, ceil_div(_BUSY_THREADS, max(batch * points, 1))))
    runs = ceil_div(channels, run)
    sizes = {"channels": channels, "run": run, "runs": runs, "count": batch * runs * points}
    return [Launch(gpu, "sample_planes", (kind, rank), **common, **sizes)]


def resize_nearest(
    gpu: Gpu,
    parts: Sequence[tuple[GpuArray, Tables | None]],
    y: GpuArray,
    *,
    channels_last: bool = False,
) -> list[Launch]:
    """Resize each part straight into its share of `y`'s channels. None copies a part as it is."""
    batch, total, out = split_shape(y.shape, channels_last)
    launches, first = [], 0
    for x, tables in parts:
        _, channels, size = split_shape(x.shape, channels_last)
        tables = [np.arange(n) for n in size] if tables is None else tables
        from_z, from_y, from_x = (
            gpu.upload(table, np.int32) for table in [*[np.zeros(1)] * (3 - len(size)), *tables]
        )
        out_z, out_y, out_x = triple(out)
        variant: tuple[str | int, ...]
        if channels_last:
            offsets = (n * x.itemsize for n in (channels, first, total))
            item = math.gcd(16, x.data.ptr, y.data.ptr, *offsets)
            planes, offset, row = (n * x.itemsize // item for n in (channels, first, total))
            kernel, variant = "resize_pixels", (_ITEMS[item],)
            slices, skip, threads = batch * out_z, row - planes, out_y * out_x * planes
        else:
            width = pack_width(out_x, y)
            kernel, variant = "resize_planes", (_ITEMS[x.itemsize], min(width, 4 * x.itemsize))
            planes, offset = channels, first * math.prod(out)
            slices, skip = batch * channels * out_z, (total - channels) * math.prod(out)
            out_x //= int(variant[1])
            threads = out_y * out_x
        resizing = {
            "in": triple(size), "out_z": out_z, "out_y": out_y, "out_x": out_x,
            "planes": planes, "slices": slices, "skip": skip,
        }  # fmt: skip
        launches.append(
            Launch(
                gpu, kernel, variant, x=x, from_z=from_z, from_y=from_y, from_x=from_x, y=y,
                offset=offset, r=resizing, count=ceil_div(slices, _SLICES) * threads,
            )
        )  # fmt: skip
        first += channels
    return launches
