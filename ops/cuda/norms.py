"""Launches for instance and group norm, SPADE and the gated GELU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .gpu import Array, Gpu
from .launch import BLOCK, FLOAT_NAMES, Launch, ceil_div, pack_width
from .sampling import split_shape

ACTIVATIONS = ("none", "relu", "leaky_relu", "elu", "silu", "sigmoid", "gelu")
_BUSY_BLOCKS = 1024


def norm(
    gpu: Gpu,
    x: Array,
    y: Array,
    weight: NDArray[Any],
    bias: NDArray[Any],
    *,
    groups: int,
    epsilon: float = 1e-5,
    activation: str = "none",
    alpha: float = 0.0,
    gamma: Array | None = None,
    beta: Array | None = None,
    gamma_bias: float = 0.0,
    channels_last: bool = False,
) -> list[Launch]:
    """y = activation(group_norm(x) * (gamma + gamma_bias) + beta), with SPADE's gamma and beta."""
    if not x.size:
        return []
    batch, channels, size = split_shape(x, channels_last)
    points, kind = math.prod(size), FLOAT_NAMES[x.dtype]
    width = pack_width(channels if channels_last else points, x, y, gamma, beta)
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
    return [
        Launch(
            gpu, "partial_moments", (kind, width), x=x, parts=parts, pixels=pixels, packs=packs,
            lanes=lanes, steps=steps, tiles=tiles, chunks=chunks, blocks=samples * chunks * tiles,
        ),
        Launch(
            gpu, "norm_coefficients", (), parts=parts, weight=gpu.upload(weight, np.float32),
            bias=gpu.upload(bias, np.float32), scale=scale, shift=shift,
            parts_per_group=parts.shape[1], channels_per_group=channels // groups, groups=groups,
            epsilon=epsilon, blocks=batch * groups,
        ),
        Launch(
            gpu, "normalise", (kind, width), x=x, scale=scale, shift=shift, gamma=gamma, beta=beta,
            gamma_bias=gamma_bias, y=y, activation=(ACTIVATIONS.index(activation), alpha),
            channels_last=channels_last, packs=row // width, rows=rows, count=x.size // width,
        ),
    ]  # fmt: skip


def bias_split_gelu(gpu: Gpu, x: Array, bias: NDArray[Any], y: Array) -> list[Launch]:
    width = pack_width(y.shape[-1], x, y)
    return [
        Launch(
            gpu, "bias_split_gelu", (FLOAT_NAMES[x.dtype], width), x=x, y=y,
            bias=gpu.upload(bias, np.float32), packs=y.shape[-1] // width, count=y.size // width,
        )
    ]  # fmt: skip


def find_not_finite(gpu: Gpu, x: Array, found: Array) -> Launch:
    """Sets the int32 `found` to 1 if `x` holds a NaN or an infinity."""
    width = pack_width(x.size, x)
    variant = (FLOAT_NAMES[x.dtype], width)
    return Launch(gpu, "find_not_finite", variant, x=x, found=found, count=x.size // width)
