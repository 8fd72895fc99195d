"""Plans a layer for conv/winograd.cpp: the algorithm along each axis, and the block of tiles."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....core.arrays import ceil_div
from ....core.program import Array
from . import costs
from .costs import WinogradCosts as Costs
from .layer import Layer, Machine, Store, count_blocks, even_blocks
from .winograd_matrices import Algorithm, algorithms

# The most that rounding errors may grow: enough for F(4) along three axes. With 21, which allows
# F(6) along two, the reference U-Net came too near to its limit of 1e-4.
_ERROR_GROWTH = 14
# More is allowed for a sum over a few channels, which has less rounding to grow, and for SPADE's
# gains and offsets: they are a side branch, where no layer amplifies the error of another.
_LOOSE_ERROR_GROWTH, _FEW_CHANNELS = 21, 8


@dataclass(frozen=True)
class _Reading:
    """This says how tiles read one axis of an input. They upsample it by `folded` themselves."""

    folded: int
    step: int
    start: int
    cells: list[int]
    live: list[int]

    def extent(self, tiles: int) -> int:
        return (tiles - 1) * self.step + self.cells[-1] + 1


@functools.cache
def _reading(algorithm: Algorithm, factor: int, pad: int) -> _Reading:
    folded = math.gcd(factor, algorithm.tile)
    cells = (np.arange(algorithm.input.shape[1]) - pad) // folded
    start, cells = int(cells[0]), cells - cells[0]
    live = np.abs(algorithm.input @ np.eye(cells[-1] + 1)[cells]).max(axis=1) > 1e-9
    return _Reading(
        folded, algorithm.tile // folded, start, cells.tolist(), live.astype(int).tolist()
    )


def _turn_cycles(unrolled: bool, inputs: int, outputs: int) -> float:
    """Estimate the cycles to transform one line of vectors along one axis."""
    if unrolled:
        return Costs.STORE_CYCLES * outputs + Costs.LOAD_CYCLES * inputs
    return Costs.MATRIX_CYCLES * inputs * max(outputs, Costs.MATRIX_ROWS)


def _unstrided(layer: Layer) -> Layer:
    """Restate a convolution at stride 1, with each box of a stride's pixels taken as one pixel."""
    if max(layer.strides) == 1:
        return layer
    return replace(
        layer,
        channels=tuple(n * math.prod(layer.strides) for n in layer.channels),
        kernel=tuple(map(ceil_div, layer.kernel, layer.strides)),
        strides=(1, 1, 1),
        pads=(0, 0, 0),
    )


def _unstrided_weight(layer: Layer, weight: Array) -> Array:
    """Rearrange weights for `_unstrided(layer)`.

    Each part's channels become (z, y, x within the box, channel).
    """
    if max(layer.strides) == 1:
        return weight
    kernel = _unstrided(layer).kernel
    sizes = list(zip(kernel, layer.strides, strict=True))
    missing = [(0, k * stride - n) for (k, stride), n in zip(sizes, layer.kernel, strict=True)]
    split = np.pad(weight, [*missing, (0, 0), (0, 0)]).reshape(*np.ravel(sizes), *weight.shape[3:])
    parts = np.split(split.transpose(0, 2, 4, 1, 3, 5, 6, 7), np.cumsum(layer.channels[:-1]), 6)
    return np.concatenate([part.reshape(*kernel, -1, weight.shape[4]) for part in parts], 3)


class Winograd:
    kernel = "winograd"

    def __init__(self, layer: Layer, machine: Machine, axes: tuple[Algorithm, ...]) -> None:
        self._given, self._machine, self._axes = layer, machine, axes
        self._layer = layer = _unstrided(layer)
        self._readings = [
            list(map(_reading, axes, factors, layer.pads)) for factors in layer.factors
        ]
        self.extent = [ceil_div(n, axis.tile) for n, axis in zip(layer.size, axes, strict=True)]
        self._vectors = sum(machine.vectors(n * layer.sums) for _, n in layer.slices())
        self._rows = sum(
            channels * math.prod(sum(reading.live) for reading in readings)
            for channels, readings in zip(layer.channels, self._readings, strict=True)
        )
        self.error_growth = math.prod(axis.error_growth for axis in axes)
        self.packed_bytes = 4 * self._rows * self._vectors * machine.lanes
        self._tile_cycles = self._rows * self._vectors / costs.PRODUCTS_A_CYCLE
        self.multiply_adds = layer.images * math.prod(self.extent) * self._rows * layer.columns
        self.least_cycles = layer.images * math.prod(self.extent) * self._tile_cycles

    def _blocks(self) -> Iterator[tuple[int, ...]]:
        sizes = [even_blocks(n, limit) for n, limit in zip(self.extent, (8, 16, 32), strict=True)]
        least = min(8, math.prod(size[-1] for size in sizes))
        return (block for block in itertools.product(*sizes) if least <= math.prod(block) <= 144)

    @functools.cached_property
    def block(self) -> tuple[int, ...]:
        return min(self._blocks(), key=self._cycles)

    @property
    def block_planes(self) -> int:
        return self.block[0] * self._axes[0].tile

    @property
    def cycles(self) -> float:
        return self._cycles(self.block)

    @property
    def description(self) -> str:
        tile, block = ("x".join(map(str, n)) for n in ([a.tile for a in self._axes], self.block))
        return f"Winograd, tile {tile}, block {block}"

    def _cycles(self, block: tuple[int, ...]) -> float:
        """Estimate the layer's time with this block: both transforms, and the products between."""
        layer, machine, (z, y, x) = self._layer, self._machine, self._axes
        tiles, slices = math.prod(block), len(layer.slices())
        blocks = layer.images * count_blocks(self.extent, block)
        filled = layer.images * math.prod(self.extent) / (tiles * blocks)  # Edge blocks are short.

        products = self._tile_cycles * (tiles * filled + Costs.WASTED_TILES)
        products += z.points * y.points * x.points * self._vectors * (tiles + Costs.PRODUCT_CYCLES)
        fetching, norm = costs.fetching(self.packed_bytes, Costs.WEIGHT_RATES), Costs.OVERLAP_NORM
        products = (products**norm + fetching**norm) ** (1 / norm)

        inputs = sum(map(machine.vectors, layer.channels))
        widest = max(inputs, self._vectors)  # Sums overwrite inputs.
        lines = y.points + z.points * y.tile * (z.points > 1)
        held = lines * x.tile * widest + x.points * (inputs + self._vectors / slices)
        doublings = math.log2(max(4 * machine.lanes * tiles * held / Costs.CACHE_BYTES, 1))
        transforms = (self._input_cycles(block) + self._output_cycles(block) * tiles) * filled
        total = blocks * (products + transforms * (1 + Costs.SPILL * doublings))
        total *= 1 + Costs.IDLE_TASKS / (blocks * slices)
        return total + machine.memory_price * self.packed_bytes / Costs.SET_UP_RATE

    def _input_cycles(self, block: tuple[int, ...]) -> float:
        """Estimate the cycles to read a block's input and transform it along z, y and x."""
        turn_z, turn_y, turn_x = (
            _turn_cycles(a.input_unrolled, *a.input.shape[::-1]) for a in self._axes
        )
        turn_z *= self._axes[0].points > 1
        total = 0.0
        for channels, (z, y, x) in zip(self._layer.channels, self._readings, strict=True):
            row = x.extent(block[2]) * channels / self._machine.lanes
            reading = z.extent(1) * (Costs.ROW_CYCLES + Costs.READ_CYCLES * row)
            total += block[0] * y.extent(block[1]) * (reading + turn_z * row)
            along_x = Costs.LINE_CYCLES + block[2] * self._machine.vectors(channels) * turn_x
            plane = block[1] * (Costs.LINE_CYCLES + row * turn_y + sum(y.live) * along_x)
            total += block[0] * sum(z.live) * plane
        return total

    def _output_cycles(self, block: tuple[int, ...]) -> float:
        """Estimate the cycles to transform one tile's sums along x, y and z, and write them."""
        layer, (z, y, x) = self._layer, self._axes
        turn_z, turn_y, turn_x = (_turn_cycles(a.unrolled, a.points, a.tile) for a in self._axes)
        row = x.tile * layer.columns / self._machine.lanes
        total = z.points * (y.points * self._vectors * turn_x + row * turn_y)
        total += y.tile * row * (turn_z * (z.points > 1) + costs.WRITE_CYCLES * z.tile)
        return total + z.tile * y.tile * len(layer.slices()) * Costs.ROW_CYCLES / block[2]

    def arguments(self, weight: Array, store: Store) -> dict[str, Any]:
        """Return the C++ kernel's arguments.

        `weight` is (*kernel, inputs, columns). The entry "sources" holds only what is to be added
        to each source's own arguments.
        """
        names = ("input", "weight", "output")
        return {
            "tiles": self.extent,
            "block": list(self.block),
            "slice_width": self._layer.slice_width(),
            "weights": store(self._layer.columns_by_slice(_unstrided_weight(self._given, weight))),
            "axes": [
                {"points": axis.points, "tile": axis.tile}
                | {name: getattr(axis, name).ravel().tolist() for name in names}
                for axis in self._axes
            ],
            "sources": [
                {
                    "factors": [f // r.folded for f, r in zip(factors, readings, strict=True)],
                    "phases": list(self._given.strides),
                    "pad": list(self._given.pads) if max(self._given.strides) > 1 else [0, 0, 0],
                    "step": [reading.step for reading in readings],
                    "start": [reading.start for reading in readings],
                    "axes": [{"cells": r.cells, "live": r.live} for r in readings],
                }
                for factors, readings in zip(self._layer.factors, self._readings, strict=True)
            ],
        }


def candidates(layer: Layer, machine: Machine) -> list[Winograd]:
    """List the variants that are precise enough, with the least arithmetic and error first."""
    plain = max(layer.dilations) == 1 and layer.group == 1 and not layer.transposed
    kernel = _unstrided(layer).kernel
    # At a stride, a short kernel saves too little for transforms of so many more channels.
    fits = max(layer.strides) == 1 or (max(kernel) > 2 and max(map(max, layer.factors)) == 1)
    if not plain or not fits or max(kernel) == 1:
        return []
    found = [Winograd(layer, machine, axes) for axes in itertools.product(*map(algorithms, kernel))]
    loose = layer.sums > 1 or sum(_unstrided(layer).channels) <= _FEW_CHANNELS
    limit = _LOOSE_ERROR_GROWTH if loose else _ERROR_GROWTH
    found = [candidate for candidate in found if candidate.error_growth <= limit]
    return sorted(found, key=lambda candidate: (candidate.least_cycles, candidate.error_growth))
