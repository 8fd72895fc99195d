"""Launches for instance and group norm, SPADE, the ends of convolutions and the gated GELU."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...core.arrays import ceil_div
from ...operators.activation import FUNCTIONS
from ...operators.schema import split_shape
from .gpu import Gpu, GpuArray
from .launch import BLOCK, FLOAT_NAMES, Launch, pack_width

_ACTIVATIONS = [name for name in FUNCTIONS if name != "PRelu"]  # As in activation.cuh.
_BUSY_BLOCKS = 1024


def _code(activation: str) -> int:
    return 0 if activation == "PRelu" else _ACTIVATIONS.index(activation)


def norm(
    gpu: Gpu,
    x: GpuArray,
    y: GpuArray,
    weight: GpuArray,
    bias: GpuArray,
    gain: GpuArray | None = None,
    offset: GpuArray | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    gain_bias: float | Sequence[float] = 0.0,
    offset_bias: float | Sequence[float] = 0.0,
    channels_last: bool = False,
    activation: str = "",
    alpha: float = 0.0,
    beta: float = 0.0,
    slopes: Sequence[float] = (),
    overflow: GpuArray | None = None,
) -> list[Launch]:
    """The operator `Norm`, in three launches: partial statistics, coefficients, result."""
    if not x.size:
        return []
    batch, channels, size = split_shape(x.shape, channels_last)
    points, kind = math.prod(size), FLOAT_NAMES[x.dtype]
    width = pack_width(channels if channels_last else points, x, y, gain, offset)
    # Channels first, a group is one stretch of memory: a sample whose pixels are single packs.
    samples, packs = (batch, channels // width) if channels_last else (batch * groups, 1)
    pixels = x.size // (samples * packs * width)
    lanes = ceil_div(packs, ceil_div(packs, BLOCK))
    tiles = ceil_div(packs, lanes)
    steps = min(max(x.size // (width * BLOCK * _BUSY_BLOCKS), 16), 256)
    chunks = ceil_div(pixels, steps * (BLOCK // lanes))
    parts = gpu.empty((batch * groups, samples * packs * width * chunks // (batch * groups), 3))
    scale, shift = gpu.empty((batch, channels)), gpu.empty((batch, channels))
    row, rows = (channels, points) if channels_last else (points, channels)

    def table(values: float | Sequence[float], needed: bool) -> GpuArray | None:
        return gpu.upload(np.broadcast_to(values, scale.shape), np.float32) if needed else None

    return [
        Launch(
            gpu, "partial_moments", (kind, width), x=x, parts=parts, pixels=pixels, packs=packs,
            lanes=lanes, steps=steps, tiles=tiles, chunks=chunks, blocks=samples * chunks * tiles,
        ),
        Launch(
            gpu, "norm_coefficients", (), parts=parts, weight=weight, bias=bias,
            scale=scale, shift=shift,
            parts_per_group=parts.shape[1], channels_per_group=channels // groups, groups=groups,
            epsilon=epsilon, blocks=batch * groups,
        ),
        Launch(
            gpu, "normalise", (kind, width), x=x, scale=scale, shift=shift, gain=gain,
            offset=offset, gain_bias=table(gain_bias, gain is not None),
            offset_bias=table(offset_bias, gain is not None), y=y,
            slopes=table(slopes, activation == "PRelu"),
            activation=(_code(activation), alpha, beta), overflow=overflow,
            channels_last=channels_last, packs=row // width, rows=rows, count=x.size // width,
        ),
    ]  # fmt: skip


def finish_conv(
    gpu: Gpu,
    x: GpuArray,
    y: GpuArray,
    bias: GpuArray | None = None,
    residual: GpuArray | None = None,
    *,
    activation: str = "",
    alpha: float = 0.0,
    beta: float = 0.0,
    slopes: Sequence[float] = (),
    overflow: GpuArray | None = None,
) -> list[Launch]:
    """Add a bias and a residual and activate, with the channels last.

    If `y` has more channels than `x`, they are zeros, and if it has fewer, they are the first.
    The int32 `overflow` is set to 1 if a value does not fit float16.
    """
    if x.shape == y.shape and bias is None and not slopes:  # Flat, any shape moves in wide packs.
        x, y, residual = (a if a is None else a.reshape(-1) for a in (x, y, residual))
    pitch, channels = x.shape[-1], min(x.shape[-1], y.shape[-1])
    width = pack_width(y.shape[-1], y, x, bias, residual)
    return [
        Launch(
            gpu, "finish_conv", (FLOAT_NAMES[x.dtype], width), x=x, bias=bias, residual=residual,
            slopes=gpu.upload(np.array(slopes), np.float32) if activation == "PRelu" else None,
            activation=(_code(activation), alpha, beta), y=y, channels=channels, pitch=pitch,
            whole=pitch % width == 0, packs=y.shape[-1] // width, count=y.size // width,
            overflow=overflow,
        )
    ]  # fmt: skip


def bias_split_gelu(gpu: Gpu, x: GpuArray, bias: GpuArray, y: GpuArray) -> list[Launch]:
    width = pack_width(y.shape[-1], x, y, bias)
    return [
        Launch(
            gpu, "bias_split_gelu", (FLOAT_NAMES[x.dtype], width), x=x, y=y,
            bias=bias, packs=y.shape[-1] // width, count=y.size // width,
        )
    ]  # fmt: skip


def find_not_finite(gpu: Gpu, x: GpuArray, found: GpuArray) -> Launch:
    """Sets the int32 `found` to 1 if `x` holds a NaN or an infinity."""
    width = pack_width(x.size, x)
    variant = (FLOAT_NAMES[x.dtype], width)
    return Launch(gpu, "find_not_finite", variant, x=x, found=found, count=x.size // width)
