"""Plans a layer for conv/direct.cpp: the blocks, the tables of taps and the packed weights.

A position is the unit of work: one output pixel, or several where the convolution is transposed or
neighbours are joined. A block is a box of positions whose input is staged in the cache at once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....core.arrays import ceil_div
from ....core.program import Array
from . import costs, integers
from .costs import DirectCosts as Costs
from .layer import Blocks, Layer, Machine, Products, Store, all_blocks, count_blocks

_TAPS_A_PASS = 512  # So that a pass's weights stay in the second-level cache.


@dataclass(frozen=True)
class _Axis:
    """Along one axis, each position writes one output for each phase, from that phase's taps."""

    phases: tuple[dict[int, int], ...]  # Distance from the position's first input: kernel index.
    step: int  # Inputs from one position to the next.
    pad: int

    @property
    def span(self) -> int:
        return 1 + max(distance for taps in self.phases for distance in taps)

    def folded(self, count: int) -> _Axis:
        """Return this axis with `count` neighbouring positions taken as one."""
        phases = tuple(
            {distance + i * self.step: index for distance, index in taps.items()}
            for i in range(count)
            for taps in self.phases
        )
        return _Axis(phases, self.step * count, self.pad)


def _axis(layer: Layer, axis: int) -> _Axis:
    stride, pad = layer.strides[axis], layer.pads[axis]
    reach = {index * layer.dilations[axis]: index for index in range(layer.kernel[axis])}
    if not layer.transposed:
        return _Axis((reach,), stride, pad)
    # Output p * stride + phase takes input p + (phase + pad - reach) / stride, where that is whole.
    first = ceil_div(pad - max(reach), stride)
    phases = tuple(
        {(at - r) // stride - first: index for r, index in reach.items() if (at - r) % stride == 0}
        for at in range(pad, pad + stride)
    )
    return _Axis(phases, 1, -first)


class Direct:
    """This plans a layer for the direct kernel. `mode` is "dense", "channelwise" or "maximum"."""

    kernel = "direct"

    def __init__(
        self, layer: Layer, machine: Machine, mode: str, products: Products = Products.FLOATS
    ) -> None:
        self._layer, self._machine, self._mode, self.products = layer, machine, mode, products
        self._inputs, self.is_rough = sum(layer.channels), bool(products)
        self.multiply_adds = 0 if mode == "maximum" else layer.multiply_adds
        self._pitch = 8 * ceil_div(self._inputs, 16) if products else self._inputs
        # Pixels a multiple of 1 KB apart would crowd into a few cache sets.
        self._pitch += 0 if self._pitch % 256 or (layer.pointwise and not products) else 16
        self._axes = [_axis(layer, axis) for axis in range(3)]
        self._slices = layer.slices() if mode == "dense" else [(0, layer.outputs)]
        self._joined = False
        along_x = (
            self._fold() if mode == "dense" else machine.vectors(layer.outputs) * layer.kernel[2]
        )
        # Folded positions must not reach past the end of a row.
        whole = layer.size[2] % len(self._axes[2].phases) == 0
        self._in_place = mode == "dense" and layer.pointwise and whole and not products
        rows = math.prod(sum(map(len, axis.phases)) for axis in self._axes[:2])
        self.extent = [
            ceil_div(n, len(a.phases)) for n, a in zip(layer.size, self._axes, strict=True)
        ]
        blocks = all_blocks(self.extent, (16, 64, 512))
        arithmetic = math.prod(self.extent) * rows * along_x / machine.speed(products)
        cycles = self._cycles(list(blocks), arithmetic)
        self.cycles, self.block = float(cycles.min()), tuple(blocks[:, cycles.argmin()].tolist())

    @property
    def description(self) -> str:
        return f"direct, block {'x'.join(map(str, self.block))}" + ", int16" * bool(self.products)

    @property
    def tasks(self) -> int:
        return self._layer.images * math.prod(self.counts) * len(self._slices)

    @property
    def counts(self) -> list[int]:
        return list(map(ceil_div, self.extent, self.block))

    @property
    def block_planes(self) -> int:
        return self._summed(self.block)[0]

    def _product_cost(self, columns: int) -> float:
        """Estimate the cost of a product with this many columns, in multiply-adds of vectors."""
        vectors = (self._machine.vectors(n) for _, n in self._machine.panels(columns))
        return sum(max(count, Costs.LEAST_VECTORS) for count in vectors)

    def _fold(self) -> float:
        """Take neighbours along x as more outputs, where outputs are too few to fill the vectors.

        Returns the multiply-adds for a position and one row of the kernel.
        """
        layer, plain = self._layer, self._axes[2]
        columns, depth = layer.columns, self._inputs / layer.group
        passes_a_row = math.prod(
            len(axis.phases) / sum(map(len, axis.phases)) for axis in self._axes[:2]
        )
        storing = (
            Costs.STORE_TAPS * passes_a_row * (Costs.INTEGER_STORE_FACTOR if self.products else 1)
        )
        may_join = layer.group == len(self._slices) == 1 and not self.products
        taps = depth * sum(map(len, plain.phases)) + storing * len(plain.phases)
        best = taps * self._product_cost(columns)
        per_output = best / len(plain.phases)
        for count in (1, 2, 4, 8, 16) if may_join else ():
            axis = plain.folded(count)
            width = len(axis.phases) * columns
            taps = depth * len(set[int]().union(*axis.phases)) + storing
            cost = taps * self._product_cost(width)
            each = cost / len(axis.phases)
            if width <= 2 * self._machine.lanes and each < Costs.FOLD_GAIN * per_output:
                self._axes[2], self._joined, best, per_output = axis, True, cost, each
        return best

    def _staged(self, block: Blocks) -> list[int]:
        return [(n - 1) * axis.step + axis.span for n, axis in zip(block, self._axes, strict=True)]

    def _summed(self, block: Blocks) -> list[int]:
        return [n * len(axis.phases) for n, axis in zip(block, self._axes, strict=True)]

    def _cycles(self, block: Blocks, arithmetic: float) -> Any:
        """Estimate the layer's time with this block, given the time of its multiply-adds alone."""
        layer, lanes, slices = self._layer, self._machine.lanes, len(self._slices)
        (z, y, x), summed = self._staged(block), self._summed(block)
        columns, blocks = layer.columns, count_blocks(self.extent, block)
        read = Costs.ROW_CYCLES * len(layer.channels) + costs.READ_CYCLES * x * self._inputs / lanes
        read *= Costs.IN_PLACE_FACTOR if self._in_place else 1
        if self.products:
            read += Costs.ROW_CYCLES + costs.ROUND_CYCLES * x * (self._inputs / lanes + 1)
        write = Costs.ROW_CYCLES * slices + costs.WRITE_CYCLES * summed[2] * columns / lanes
        pitch = self._pitch + (self._inputs if self.products and not layer.pointwise else 0)
        held = 4 * (z * y * x * pitch + math.prod(summed) * self._slices[0][1] * layer.sums)
        room = Costs.CACHE_BYTES if self._mode == "dense" else Costs.ONE_PASS_BYTES
        beyond = np.maximum(held / room - 1, 0)
        cache = np.where(held < Costs.NEAR_BYTES, Costs.NEAR_FACTOR, 1 + beyond * Costs.SPILL)
        weights = (
            (2 if self.products else 4)
            * math.prod(layer.kernel)
            * self._inputs
            / layer.group
            * columns
        )
        moving = (z * y * read + summed[0] * summed[1] * write) * cache
        moving += costs.fetching(weights, Costs.WEIGHT_RATES) + Costs.BLOCK_CYCLES
        idle = Costs.IDLE_TASKS / (layer.images * blocks * slices)
        arithmetic *= 1 + Costs.WASTED_POSITIONS / math.prod(block) + idle
        total = layer.images * (arithmetic + blocks * moving)
        return costs.with_idle_cores(total, layer.images * blocks * slices)

    def _panels(self, columns: int) -> Iterator[tuple[int, int]]:
        per_group = self._layer.outputs // self._layer.group
        narrow = self._mode != "dense" or (
            self._layer.group > 1 and per_group <= self._machine.lanes
        )
        if narrow:
            lanes = self._machine.lanes
            yield from ((first, min(lanes, columns - first)) for first in range(0, columns, lanes))
        else:
            yield from self._machine.panels(columns)

    def _dense_part(self, weight: Array, first: int, width: int) -> tuple[Array, int]:
        """Return some weight columns over the input channels they read, and the first channel."""
        part, depth = weight[..., first : first + width], weight.shape[3]
        if self._mode != "dense":
            return part, first
        if self._layer.group == 1:
            return part, 0
        groups = np.arange(first, first + width) // (self._layer.outputs // self._layer.group)
        member = groups == np.unique(groups)[:, None, None]
        spread = np.where(member, part[:, :, :, None], 0)
        return spread.reshape(*part.shape[:3], -1, width), int(groups[0]) * depth

    def _passes(
        self, weight: Array, first: int, columns: int
    ) -> Iterator[tuple[int, Array, Array]]:
        """Yield, for one slice of outputs, where sums go, the inputs' offsets and their weights.

        For integer products an offset is that of a pair, and has two rows of weights.
        """
        _, staged_y, staged_x = self._staged(self.block)
        _, summed_y, summed_x = self._summed(self.block)
        z_axis, y_axis, x_axis = self._axes
        x_groups = [x_axis.phases] if self._joined else [(taps,) for taps in x_axis.phases]
        for start, width in [(0, columns)] if self._joined else self._panels(columns):
            part, channel = self._dense_part(weight, first + start, width)
            channels = channel + np.arange(part.shape[3])
            for (z, z_taps), (y, y_taps), (x, group) in itertools.product(
                enumerate(z_axis.phases), enumerate(y_axis.phases), enumerate(x_groups)
            ):
                x_taps = sorted(set[int]().union(*group))
                rows = part[list(z_taps.values())][:, list(y_taps.values())]
                matrix = np.zeros(
                    (*rows.shape[:2], len(x_taps), len(channels), len(group), width), "f"
                )
                for phase, taps in enumerate(group):
                    for distance, index in taps.items():
                        matrix[:, :, x_taps.index(distance), :, phase] = rows[:, :, index]
                at_z, at_y, at_x = np.ix_(list(z_taps), list(y_taps), x_taps)
                pixels = (at_z * staged_y + at_y) * staged_x + at_x
                items = channels[::2] // 2 if self.products else channels
                offsets = (pixels[..., None] * self._pitch + items).ravel()
                target = ((z * summed_y + y) * summed_x + x) * columns + start
                yield target, offsets, matrix.reshape(-1, len(group) * width)

    def arguments(self, weight: Array, store: Store) -> dict[str, Any]:
        """Return the C++ kernel's arguments. `weight` is (*kernel, inputs / group, columns)."""
        layer, lanes = self._layer, self._machine.lanes
        weight, balance = layer.columns_by_slice(weight), None
        if self.products:
            weight, balance = integers.balanced(weight)
            weight = np.pad(weight, [(0, 0)] * 3 + [(0, self._inputs % 2), (0, 0)])
        # The more pixels a pass sums over, the fewer bits it leaves for each.
        window = math.prod(max(map(len, axis.phases)) for axis in self._axes)
        pixels = min(window, 2 * _TAPS_A_PASS / self._inputs + 1)
        input_length = integers.INPUT_LENGTH * min(2 / pixels**0.25, 1)
        tables: dict[bytes, int] = {}
        taps, packed, slices, tap_count, weight_count = [], [], [], 0, 0
        for first, channels in self._slices:
            passes = []
            for target, offsets, matrix in self._passes(
                weight, first * layer.sums, channels * layer.sums
            ):
                if (first_tap := tables.setdefault(offsets.tobytes(), tap_count)) == tap_count:
                    taps.append(offsets)
                    tap_count += len(offsets)
                width = matrix.shape[1]
                matrix = np.pad(matrix, [(0, 0), (0, -width % lanes)])
                pieces = ceil_div(len(offsets), _TAPS_A_PASS) if self._mode == "dense" else 1
                cuts = np.linspace(0, len(offsets), max(pieces, 1) + 1).astype(int).tolist()
                for begin, end in itertools.pairwise(cuts):
                    passes.append(
                        {"output_offset": target, "width": width, "first_tap": first_tap + begin}
                        | {"taps": end - begin, "weight_offset": weight_count}
                        | {"accumulate": begin > 0, "is_last": end == len(offsets)}
                    )
                    piece = matrix[begin:end]
                    if self.products:
                        pairs = matrix.reshape(-1, 2, matrix.shape[1])[begin:end]
                        piece = integers.rounded(
                            pairs, offsets[begin:end] // self._pitch, input_length
                        )
                    packed.append(piece.ravel())
                    weight_count += piece.size
            slices.append({"first": first, "channels": channels, "passes": passes})
        slides = layer.strides[2] == layer.dilations[2] == 1 and not layer.transposed
        return {
            "mode": self._mode,
            "products": int(self.products),
            "balance": balance,
            "input_length": input_length,
            "positions": self.extent,
            "block": list(self.block),
            "input_step": [axis.step for axis in self._axes],
            "output_step": [len(axis.phases) for axis in self._axes],
            "span": [axis.span for axis in self._axes],
            "pad": [axis.pad for axis in self._axes],
            "pitch": self._pitch,
            "may_read_in_place": self._in_place,
            "sliding_width": layer.kernel[2] if slides else 0,
            "slices": slices,
            "taps": store(np.concatenate(taps).astype(np.int64)),
            "weights": store(np.concatenate(packed)),
        }
