"""A convolution or pool as the CPU's algorithms see it, and what they make of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....core.arrays import ceil_div
from ....core.program import Array


@dataclass(frozen=True)
class Machine:
    lanes: int  # Floats in a vector.
    registers: int
    memory_price: float = 1  # A factor on what the memory of transformed weights counts.

    @property
    def max_vectors(self) -> int:
        return 4 if self.registers == 32 else 3

    def vectors(self, floats: int) -> int:
        return -(-floats // self.lanes)

    def panels(self, columns: int) -> Iterator[tuple[int, int]]:
        """Yield each register tile's first column and width, as `panel_vectors` in product.cpp
        does.
        """
        first = 0
        while (left := self.vectors(columns - first)) > 0:
            wide = 2 if self.registers == 16 else 3 if left == 5 else 4
            width = min((left if left <= self.max_vectors else wide) * self.lanes, columns - first)
            yield first, width
            first += width


@dataclass(frozen=True)
class Layer:
    """A layer is a convolution or a pool, with all its spatial sizes as (z, y, x)."""

    images: int
    channels: tuple[int, ...]  # Of each part of the input.
    factors: tuple[tuple[int, ...], ...]  # By which each part is upsampled.
    outputs: int
    size: tuple[int, ...]  # Of the output.
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]  # Before each axis.
    group: int = 1
    transposed: bool = False
    pointwise: bool = False  # Each output pixel reads one input pixel, never padding.
    sums: int = 1  # For each output: 2 for SPADE's gain and offset.

    @property
    def columns(self) -> int:
        return self.outputs * self.sums

    @property
    def multiply_adds(self) -> int:
        """Count the multiply-adds of the plain convolution, before any algorithm saves some."""
        taps = math.prod(self.kernel) * sum(self.channels) // self.group
        skipped = math.prod(self.strides) if self.transposed else 1
        return self.images * math.prod(self.size) * self.columns * taps // skipped

    def slice_width(self) -> int:
        """Return how many outputs to compute at a time: whole cache lines that fit the cache."""
        most = 64 // self.sums
        if self.outputs <= most * 3 // 2:
            return self.outputs
        if math.prod(self.size) <= 128 and ceil_div(self.outputs, most) % 2:
            most //= 2  # Slices are all that threads can share here, and an odd few share badly.
        return ceil_div(self.outputs, 16 * ceil_div(self.outputs, most)) * 16

    def slices(self) -> list[tuple[int, int]]:
        width = self.slice_width()
        return [
            (first, min(width, self.outputs - first)) for first in range(0, self.outputs, width)
        ]

    def columns_by_slice(self, weight: Array) -> Array:
        """Reorder SPADE's columns, all gains then all offsets, so that each slice has its own
        together.
        """
        if self.sums == 1:
            return weight
        starts = [(at + first, n) for first, n in self.slices() for at in (0, self.outputs)]
        return np.concatenate([weight[..., start : start + n] for start, n in starts], axis=-1)


Store = Callable[[Array], Any]
"""A store keeps an array with the program, and returns its placeholder for a kernel's arguments."""


def even_blocks(size: int, limit: int) -> list[int]:
    """List block sizes up to `limit` that cut `size` about evenly, each some 1.4 times the last."""
    wanted = {math.ceil(2 ** (step / 2)) for step in range(2 * limit.bit_length())}
    return sorted({n for w in wanted if (n := ceil_div(size, ceil_div(size, w))) <= limit})


def count_blocks(extent: Sequence[int], block: Sequence[int]) -> int:
    return math.prod(map(ceil_div, extent, block))
