"""Plans a layer for conv/winograd.cpp: the algorithm along each axis, and the block of tiles."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....core.arrays import ceil_div
from ....core.program import Array
from . import costs, integers
from .costs import WinogradCosts as Costs
from .layer import Blocks, Layer, Machine, Products, Store, all_blocks, count_blocks
from .winograd_matrices import Algorithm, algorithms

# The most that rounding errors may grow: enough for F(4) along three axes. With 21, which allows
# F(6) along two, the reference U-Net came too near to its limit of 1e-4.
_ERROR_GROWTH = 14
# More is allowed for a sum over a few channels, which has less rounding to grow, and for SPADE's
# gains and offsets: they are a side branch, where no layer amplifies the error of another.
_LOOSE_ERROR_GROWTH, _FEW_CHANNELS = 21, 8
# Beside 16-bit tensors, float32 products may have F(8) along three axes.
_ROUGH_ERROR_GROWTH = 2400
# The relative error of integer products is 1e-5 times the growth times the root of the channels.
# This limit on the last two keeps it to half of that of a plain sum in bfloat16, which is 2.3e-3.
# SPADE's side branch may again have more.
_INTEGER_ERROR = 120
_LONGEST_POINTS = 10  # Of F(8), whose transforms are held up by their arithmetic.
# F(8) gains little where its weights are larger than the result in halves, which is taken to lie
# between these sizes: small weights cost nothing, and large ones come from main memory.
_LONGEST_BYTES = (4.2e6, 2e7)
_MOST_TILES, _MOST_ROWS = 144, 12  # In a block, and in a register tile.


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
        folded,
        algorithm.tile * algorithm.stride // folded,
        start,
        cells.tolist(),
        live.astype(int).tolist(),
    )


def _turn_cycles(unrolled: bool, inputs: int, outputs: int) -> float:
    """Estimate the cycles to transform one line of vectors along one axis."""
    if unrolled:
        moving = Costs.STORE_CYCLES * outputs + Costs.LOAD_CYCLES * inputs
        return moving * (Costs.LONG_FACTOR if inputs == _LONGEST_POINTS else 1)
    return Costs.MATRIX_CYCLES * inputs * max(outputs, Costs.MATRIX_ROWS)


def _has_phases(layer: Layer) -> bool:
    """Tell whether the kernel is strided, and so long that it is best restated at stride 1."""
    return max(layer.strides) > 1 and max(map(ceil_div, layer.kernel, layer.strides)) > 2


def _restated(layer: Layer) -> Layer:
    """Restate a convolution as the tiles see it.

    A dilated one becomes a plain one on each lattice, and the lattices along z and y count as
    images. For a long kernel at a stride, each box of a stride's pixels is taken as one pixel.
    """
    if max(layer.dilations) > 1:
        return replace(
            layer,
            images=layer.images * math.prod(layer.dilations[:2]),
            size=tuple(map(ceil_div, layer.size, layer.dilations)),
            dilations=(1, 1, 1),
            pads=(0, 0, 0),
        )
    if not _has_phases(layer):
        return layer
    return replace(
        layer,
        channels=tuple(n * math.prod(layer.strides) for n in layer.channels),
        kernel=tuple(map(ceil_div, layer.kernel, layer.strides)),
        strides=(1, 1, 1),
        pads=(0, 0, 0),
    )


def _restated_weight(layer: Layer, weight: Array) -> Array:
    """Rearrange weights for `_restated(layer)`.

    Each part's channels become (z, y, x within the box, channel).
    """
    if not _has_phases(layer):
        return weight
    kernel = _restated(layer).kernel
    sizes = list(zip(kernel, layer.strides, strict=True))
    missing = [(0, k * stride - n) for (k, stride), n in zip(sizes, layer.kernel, strict=True)]
    split = np.pad(weight, [*missing, (0, 0), (0, 0)]).reshape(*np.ravel(sizes), *weight.shape[3:])
    parts = np.split(split.transpose(0, 2, 4, 1, 3, 5, 6, 7), np.cumsum(layer.channels[:-1]), 6)
    return np.concatenate([part.reshape(*kernel, -1, weight.shape[4]) for part in parts], 3)


class Winograd:
    kernel = "winograd"

    def __init__(
        self,
        layer: Layer,
        machine: Machine,
        axes: tuple[Algorithm, ...],
        products: Products = Products.FLOATS,
    ) -> None:
        self._given, self._machine, self._axes, self.products = layer, machine, axes, products
        self._layer = layer = _restated(layer)
        self._readings = [
            list(map(_reading, axes, factors, layer.pads)) for factors in layer.factors
        ]
        self.extent = [ceil_div(n, axis.tile) for n, axis in zip(layer.size, axes, strict=True)]
        self._vectors = sum(machine.vectors(n * layer.sums) for _, n in layer.slices())
        self._rows = sum(
            channels * math.prod(sum(reading.live) for reading in readings)
            for channels, readings in zip(layer.channels, self._readings, strict=True)
        )
        # A block takes all lattices along x, so a position there is a group of this many tiles.
        self._group = self._given.dilations[2]
        self.error_growth = math.prod(axis.error_growth for axis in axes)
        loose = layer.sums > 1 or sum(layer.channels) <= _FEW_CHANNELS
        limit = _LOOSE_ERROR_GROWTH if loose else _ERROR_GROWTH
        self.is_rough = bool(products) or self.error_growth > limit
        # The lattices that have a tile more than the others, along each axis.
        self._longer = [
            min(n - (tiles - 1) * axis.tile * d, d)
            for n, d, tiles, axis in zip(
                self._given.size, self._given.dilations, self.extent, axes, strict=True
            )
        ]
        self._tiles = self._given.images * math.prod(
            (tiles - 1) * d + longer
            for tiles, d, longer in zip(
                self.extent, self._given.dilations, self._longer, strict=True
            )
        )
        distinct = math.prod(1 - sum(axis.repeats) / axis.points for axis in axes)
        self.packed_bytes = round(
            (2 if products else 4) * distinct * self._rows * self._vectors * machine.lanes
        )
        self._tile_cycles = self._rows * self._vectors / machine.speed(products)
        if products:
            points = math.prod(axis.points for axis in axes)
            self._tile_cycles += costs.ROUND_CYCLES * (self._rows / machine.lanes + points)
            self._tile_cycles += costs.SCALE_CYCLES * points * self._vectors
        self.multiply_adds = self._tiles * self._rows * layer.columns
        self.least_cycles = self._tiles * self._tile_cycles

    @property
    def is_allowed(self) -> bool:
        """Tell whether its rounding errors and its weights stay within their limits."""
        longest = any(axis.points == _LONGEST_POINTS and axis.unrolled for axis in self._axes)
        result_bytes = 2 * self._given.images * math.prod(self._given.size) * self._given.outputs
        if longest and self.packed_bytes > np.clip(result_bytes, *_LONGEST_BYTES):
            return False
        if self.products:
            error = self.error_growth * math.sqrt(sum(self._layer.channels))
            return self._axes[2].input_unrolled and error <= _INTEGER_ERROR * self._layer.sums
        if self._machine.sixteen_bits:
            return self.error_growth <= _ROUGH_ERROR_GROWTH
        return not self.is_rough

    @functools.cached_property
    def _best(self) -> tuple[float, tuple[int, ...]]:
        blocks = all_blocks(self.extent, (8, 16, 32))
        tiles = blocks.prod(0) * self._group
        blocks = blocks[:, (tiles >= min(8, tiles.max())) & (tiles <= _MOST_TILES)]
        cycles = self._cycles(list(blocks))
        return float(cycles.min()), tuple(blocks[:, cycles.argmin()].tolist())

    @functools.cached_property
    def block(self) -> tuple[int, ...]:
        return self._best[1]

    @property
    def block_planes(self) -> int:
        return self.block[0] * self._axes[0].tile * self._given.dilations[0]

    @property
    def tasks(self) -> int:
        return self._given.images * math.prod(self.counts) * len(self._layer.slices())

    @property
    def counts(self) -> list[int]:
        """Count the slabs of `block_planes`, and the blocks of one along y and along x."""
        z, y, x = map(ceil_div, self.extent, self.block)
        return [z, y, x * math.prod(self._given.dilations[:2])]

    @property
    def cycles(self) -> float:
        return self._best[0]

    @property
    def description(self) -> str:
        tile, block = ("x".join(map(str, n)) for n in ([a.tile for a in self._axes], self.block))
        return f"Winograd, tile {tile}, block {block}" + ", int16" * bool(self.products)

    def _cycles(self, block: Blocks) -> Any:
        """Estimate the layer's time with this block: both transforms, and the products between."""
        layer, machine, (z, y, x) = self._layer, self._machine, self._axes
        tiles, slices = math.prod(block) * self._group, len(layer.slices())
        blocks = layer.images * count_blocks(self.extent, block)
        filled = self._tiles / (tiles * blocks)  # Edge blocks are short.

        products = self._tile_cycles * (self._busy_rows(tiles) * filled + Costs.WASTED_TILES)
        products += z.points * y.points * x.points * self._vectors * (tiles + Costs.PRODUCT_CYCLES)
        fetching, norm = costs.fetching(self.packed_bytes, Costs.WEIGHT_RATES), Costs.OVERLAP_NORM
        products = (products**norm + fetching**norm) ** (1 / norm)

        inputs = sum(map(machine.vectors, layer.channels))
        lines = y.points + z.points * y.tile * (z.points > 1)
        spread = y.stride * x.stride  # At a stride, a tile reads more pixels than it writes.
        widest = max(spread * inputs, self._vectors)  # Sums overwrite inputs.
        held = lines * x.tile * widest + x.points * (inputs + self._vectors / slices)
        wide = machine.lanes > 8
        cache = Costs.WIDE_CACHE_BYTES if wide else Costs.CACHE_BYTES
        doublings = np.log2(np.maximum(4 * machine.lanes * tiles * held / cache, 1))
        transforms = (self._input_cycles(block) + self._output_cycles(block) * tiles) * filled
        transforms *= Costs.NARROW_FACTOR if layer.columns < min(machine.lanes, 8) else 1
        gentle = not wide and all(axis.unrolled for axis in self._axes)
        spill = Costs.SPILL if gentle else Costs.STEEP_SPILL
        total = blocks * (products + transforms * (1 + spill * doublings))
        total *= 1 + Costs.IDLE_TASKS / (blocks * slices)
        plain_bytes = 4 * math.prod(layer.kernel) * sum(layer.channels) * layer.columns
        memory = (machine.memory_price - 1) * max(self.packed_bytes - plain_bytes, 0)
        rate = Costs.WIDE_SET_UP_RATE if wide else Costs.SET_UP_RATE
        return costs.with_idle_cores(total + (self.packed_bytes + memory) / rate, blocks * slices)

    def _busy_rows(self, tiles: Any) -> Any:
        """Count a product's rows, and those that register tiles with too few sums spend waiting."""
        if self.products == Products.PAIRS:  # Their sums are additions, which don't wait.
            return tiles
        layer, machine = self._layer, self._machine
        _, width = next(machine.panels(layer.slice_width() * layer.sums))
        vectors = machine.vectors(width)
        groups = ceil_div(tiles, min((machine.registers - 1) // vectors - 1, _MOST_ROWS))
        return np.maximum(tiles, groups * Costs.LEAST_SUMS / vectors)

    def _input_cycles(self, block: Blocks) -> Any:
        """Estimate the cycles to read a block's input and transform it along z, y and x."""
        turn_z, turn_y, turn_x = (
            _turn_cycles(a.input_unrolled, *a.input.shape[::-1]) for a in self._axes
        )
        turn_z *= self._axes[0].points > 1
        total = 0.0
        for channels, (z, y, x) in zip(self._layer.channels, self._readings, strict=True):
            row = x.extent(block[2]) * self._group * channels / self._machine.lanes
            reading = z.extent(1) * (Costs.ROW_CYCLES + Costs.READ_CYCLES * row)
            total += block[0] * y.extent(block[1]) * (reading + turn_z * row)
            turns = block[2] * self._group * self._machine.vectors(channels)
            along_x = Costs.LINE_CYCLES * (block[2] if self._group > 1 else 1) + turns * turn_x
            plane = block[1] * (Costs.LINE_CYCLES + row * turn_y + sum(y.live) * along_x)
            total += block[0] * sum(z.live) * plane
        return total

    def _output_cycles(self, block: Blocks) -> Any:
        """Estimate the cycles to transform one tile's sums along x, y and z, and write them."""
        layer, (z, y, x) = self._layer, self._axes
        turn_z, turn_y, turn_x = (_turn_cycles(a.unrolled, a.points, a.tile) for a in self._axes)
        row = x.tile * layer.columns / self._machine.lanes
        total = z.points * (y.points * self._vectors * turn_x + row * turn_y)
        total += y.tile * row * (turn_z * (z.points > 1) + costs.WRITE_CYCLES * z.tile)
        rows = z.tile * y.tile * len(layer.slices())
        return total + rows * Costs.ROW_CYCLES / (block[2] * self._group)

    def arguments(self, weight: Array, store: Store) -> dict[str, Any]:
        """Return the C++ kernel's arguments.

        `weight` is (*kernel, inputs, columns). The entry "sources" holds only what is to be added
        to each source's own arguments.
        """
        given, weight, balance = self._given, _restated_weight(self._given, weight), None
        if self.products:
            weight, balance = integers.balanced(weight)
        return {
            "tiles": self.extent,
            "lattices": [*given.dilations[:2], 1],
            "longer_lattices": [*self._longer[:2], 1],
            "x_dilation": self._group,
            "last_group": self._longer[2],
            "products": int(self.products),
            "balance": balance,
            "block": list(self.block),
            "slice_width": self._layer.slice_width(),
            "weights": store(self._layer.columns_by_slice(weight)),
            "axes": [axis.arguments() for axis in self._axes],
            "sources": [
                {
                    "factors": [f // r.folded for f, r in zip(factors, readings, strict=True)],
                    "phases": list(given.strides) if _has_phases(given) else [1, 1, 1],
                    "pad": [0, 0, 0] if given is self._layer else list(given.pads),
                    "step": [reading.step for reading in readings],
                    "start": [reading.start for reading in readings],
                    "axes": [{"cells": r.cells, "live": r.live} for r in readings],
                }
                for factors, readings in zip(self._layer.factors, self._readings, strict=True)
            ],
        }


def candidates(layer: Layer, machine: Machine) -> list[Winograd]:
    """List the variants that are precise enough, with the least arithmetic and error first."""
    restated = _restated(layer)
    # Strides, dilations and upsampling each move the tiles in their own way, and don't combine.
    ways = sum(max(sizes) > 1 for sizes in (layer.strides, layer.dilations, sum(layer.factors, ())))
    if ways > 1 or layer.group > 1 or layer.transposed or max(restated.kernel) == 1:
        return []
    # Interleaved tiles must not spill a whole pixel's sums into their neighbours.
    narrow = layer.slices()[-1][1] * layer.sums < machine.lanes
    if layer.dilations[2] > (1 if narrow else _MOST_TILES):
        return []
    found = [
        candidate
        for axes in itertools.product(*map(algorithms, restated.kernel, restated.strides))
        for products in machine.arithmetics(restated)
        if (candidate := Winograd(layer, machine, axes, products)).is_allowed
    ]
    return sorted(found, key=lambda candidate: (candidate.least_cycles, candidate.error_growth))
