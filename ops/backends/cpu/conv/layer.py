"""A convolution or pool as the CPU's algorithms see it, and what they make of it."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....core.arrays import ceil_div
from ....core.program import Array
from . import costs


class Products(enum.IntEnum):
    """This says how a kernel multiplies, as in conv/integers.h."""

    FLOATS = 0
    PAIRS = 1
    FUSED_PAIRS = 2


@dataclass(frozen=True)
class Machine:
    lanes: int  # Floats in a vector.
    registers: int
    memory_price: float = 1  # A factor on what the memory of transformed weights counts.
    sixteen_bits: bool = False  # Whether results may be as rough as 16-bit numbers make them.
    pairs: Products = Products.PAIRS  # How it would multiply integers.
    integer_speed: float = 1  # Of those products, over that of float32's.

    def arithmetics(self, layer: Layer, mode: str = "dense") -> tuple[Products, ...]:
        """List the products that a layer may use. Integers are for sums over many channels."""
        wide = mode == "dense" and layer.group == 1 and sum(layer.channels) >= 8
        return (Products.FLOATS, self.pairs) if self.sixteen_bits and wide else (Products.FLOATS,)

    def speed(self, products: Products) -> float:
        """Return how many vectors of multiply-adds these products do in a cycle."""
        return costs.PRODUCTS_A_CYCLE * (self.integer_speed if products else 1)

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
    slice_columns: int = 64  # About how many a slice should have.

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
        most = max(self.slice_columns // self.sums, 16)
        if self.outputs <= most * 3 // 2:
            return self.outputs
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


@functools.cache
def even_blocks(size: int, limit: int) -> list[int]:
    """List block sizes up to `limit` that cut `size` about evenly, each some 1.4 times the last."""
    wanted = {math.ceil(2 ** (step / 2)) for step in range(2 * limit.bit_length())}
    return sorted({n for w in wanted if (n := ceil_div(size, ceil_div(size, w))) <= limit})


Blocks = Sequence[Any]
"""These are a block's sizes along z, y and x, or arrays of them for many blocks at once."""


def all_blocks(extent: Sequence[int], limits: Sequence[int]) -> Array:
    """Return the `even_blocks` in all combinations, as an array of shape (3, blocks)."""
    return np.array(np.meshgrid(*map(even_blocks, extent, limits), indexing="ij")).reshape(3, -1)


def count_blocks(extent: Sequence[int], block: Blocks) -> Any:
    return math.prod(map(ceil_div, extent, block))
