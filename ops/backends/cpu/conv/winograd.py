"""Plans a layer for conv/winograd.cpp: the algorithm along each axis, and the block of tiles."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....operators.schema import Array
from .layer import Layer, Machine, Store, ceil_div, count_blocks, even_blocks
from .winograd_matrices import Algorithm, algorithms

# The most that rounding errors may grow: enough for F(4) along three axes. With 21, which allows
# F(6) along two, the reference U-Net came too near to its limit of 1e-4.
_ERROR_GROWTH = 14
_CACHE_BYTES = 600_000


@dataclass(frozen=True)
class _Reading:
    """How tiles read one axis of an input that is upsampled by `folded` times something."""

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


def _turn_cycles(algorithm: Algorithm, inputs: int, outputs: int) -> float:
    """One turn of a transform is bound by its stores if it is unrolled, else by arithmetic."""
    return 2.0 * outputs + 0.5 * inputs if algorithm.unrolled else 0.6 * inputs * max(outputs, 8)


class Winograd:
    kernel = "winograd"

    def __init__(self, layer: Layer, machine: Machine, axes: tuple[Algorithm, ...]) -> None:
        self._layer, self._machine, self._axes = layer, machine, axes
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
        self.least_cycles = layer.images * math.prod(self.extent) * self._rows * self._vectors / 2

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
        layer, lanes, (z, y, x) = self._layer, self._machine.lanes, self._axes
        tiles, blocks = math.prod(block), count_blocks(self.extent, block)
        filled = math.prod(self.extent) / (tiles * blocks)

        forward = 0.0
        turns = [_turn_cycles(axis, *axis.input.shape[::-1]) for axis in self._axes]
        for channels, (along_z, along_y, along_x) in zip(
            layer.channels, self._readings, strict=True
        ):
            row = along_x.extent(block[2]) * channels / lanes
            planes = block[0] * sum(along_z.live)
            forward += (
                block[0]
                * along_y.extent(block[1])
                * (along_z.extent(1) * (100 + 3 * row) + (turns[0] * row if z.points > 1 else 0))
            )
            along = sum(along_y.live) * (30 + block[2] * self._machine.vectors(channels) * turns[2])
            forward += planes * block[1] * (30 + row * turns[1] + along)

        turns = [_turn_cycles(axis, axis.points, axis.tile) for axis in self._axes]
        floats = x.tile * layer.outputs * layer.sums / lanes
        back = z.points * (y.points * self._vectors * turns[2] + floats * turns[1])
        back += y.tile * floats * ((turns[0] if z.points > 1 else 0) + 3 * z.tile)
        back += z.tile * y.tile * len(layer.slices()) * 100 / block[2]

        frequencies = z.points * y.points * x.points
        products = self._rows * self._vectors / 2 * (tiles * filled + 1)
        products += frequencies * self._vectors * (tiles + 20)
        bytes_a_cycle = 30 if self.packed_bytes < 4e5 else 14 if self.packed_bytes < 1e7 else 4
        products = (products**3 + (self.packed_bytes / bytes_a_cycle) ** 3) ** (1 / 3)

        chunks = sum(map(self._machine.vectors, layer.channels))
        waiting = self._vectors if z.points > 1 else self._vectors / len(layer.slices())
        held = y.points * x.points * chunks + z.points * y.tile * x.tile * (chunks + waiting)
        spill = 1 + 0.3 * math.log2(max(4 * lanes * tiles * held / _CACHE_BYTES, 1))
        total = layer.images * blocks * (products + (forward + back * tiles) * filled * spill)
        total *= 1 + 0.15 / (layer.images * blocks * len(layer.slices()))
        # Transformed weights also cost memory, and time when the plan is bound.
        return total + self.packed_bytes / 1.5

    def arguments(self, weight: Array, store: Store) -> dict[str, Any]:
        """`weight` is (*kernel, inputs, columns). "sources" has only what to add to each."""
        names = ("input", "weight", "output")
        return {
            "tiles": self.extent,
            "block": list(self.block),
            "slice_width": self._layer.slice_width(),
            "weights": store(self._layer.columns_by_slice(weight)),
            "axes": [
                {"points": axis.points, "tile": axis.tile}
                | {name: getattr(axis, name).ravel().tolist() for name in names}
                for axis in self._axes
            ],
            "sources": [
                {
                    "factors": [f // r.folded for f, r in zip(factors, readings, strict=True)],
                    "step": [reading.step for reading in readings],
                    "start": [reading.start for reading in readings],
                    "axes": [{"cells": r.cells, "live": r.live} for r in readings],
                }
                for factors, readings in zip(self._layer.factors, self._readings, strict=True)
            ],
        }


def candidates(layer: Layer, machine: Machine) -> list[Winograd]:
    """Every way that is precise enough, from the least arithmetic and the least error up."""
    plain = max(layer.strides + layer.dilations) == 1 and layer.group == 1 and not layer.transposed
    if not plain or max(layer.kernel) == 1:
        return []
    found = [
        Winograd(layer, machine, axes) for axes in itertools.product(*map(algorithms, layer.kernel))
    ]
    found = [candidate for candidate in found if candidate.error_growth <= _ERROR_GROWTH]
    return sorted(found, key=lambda candidate: (candidate.least_cycles, candidate.error_growth))
