"""Plans a layer for conv/rowwise.cpp, whose vectors run along the row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....core.arrays import ceil_div
from ....core.program import Array
from . import costs
from .costs import RowwiseCosts as Costs
from .layer import Layer, Machine, Products, Store

_TILE, _POINTS, _GROUP = 4, 6, 6  # As in rowwise.cpp.
# F(4, 3) at the points 0, 1, -1, 2, -2 and infinity.
_TO_FREQUENCIES = np.array(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
)
_MOST_CHANNELS = 128
_LINE_FLOATS = 2048  # Of all channels, so that one frequency's lines stay in the first cache.
_SLAB_PLANES, _LEAST_PLANES = 32, 4


def takes(layer: Layer) -> bool:
    plain = max(layer.strides) == layer.group == layer.sums == 1 and not layer.transposed
    narrow = max(sum(layer.channels), layer.outputs) <= _MOST_CHANNELS
    return plain and narrow and layer.kernel[1] == 3


class Rowwise:
    """This plans a layer for the row-wise kernel.

    A block has `planes` planes and one tile of rows, each a dilation apart, and is `width` wide.
    """

    kernel, products = "rowwise", Products.FLOATS
    block: tuple[int, ...] = (1, 1, 1)

    def __init__(self, layer: Layer, machine: Machine) -> None:
        self._layer, self._machine = layer, machine
        (depth, height, width), (dz, dy, _), step = layer.size, layer.dilations, 2 * machine.lanes
        self._planes = min(max(_SLAB_PLANES // dz, _LEAST_PLANES), ceil_div(depth, dz))
        columns = ceil_div(width, max(_LINE_FLOATS // sum(layer.channels), 2 * step))
        self._width = ceil_div(width, columns * step) * step
        self.block_planes = self._planes * dz
        tiles = dz * dy * ceil_div(height, _TILE * dy)
        self.extent = [ceil_div(depth, self.block_planes), tiles, ceil_div(width, self._width)]
        self.counts, self.tasks = self.extent, layer.images * math.prod(self.extent)
        self._groups = np.array_split(np.arange(layer.outputs), ceil_div(layer.outputs, _GROUP))
        self.multiply_adds = layer.multiply_adds * _POINTS // (3 * _TILE)
        self.description = f"along rows, block {self._planes}x{_TILE}x{self._width}"

    @property
    def cycles(self) -> float:
        layer, lanes, (kz, _, kx) = self._layer, self._machine.lanes, self._layer.kernel
        inputs, vectors = sum(layer.channels), self._width / lanes
        outputs = sum(max(len(group), Costs.LEAST_OUTPUTS) for group in self._groups)
        products = _POINTS * kz * kx * inputs * outputs * vectors / costs.PRODUCTS_A_CYCLE

        def row(channels: int, vectors: float) -> float:
            turning = self._machine.vectors(channels) * lanes * Costs.TURN_CYCLES
            return Costs.ROW_CYCLES + vectors * (turning + channels * Costs.MOVE_CYCLES)

        reading = _POINTS * row(inputs, vectors + (kx - 1) * layer.dilations[2] / lanes)
        plane = products * Costs.PRODUCT_FACTOR + _TILE * row(layer.outputs, vectors)
        block = self._planes * plane + (self._planes + kz - 1) * reading
        return costs.with_idle_cores(self.tasks * block, self.tasks)

    def arguments(self, weight: Array, store: Store) -> dict[str, Any]:
        """Return the C++ kernel's arguments. `weight` is (*kernel, inputs, outputs)."""
        layer = self._layer
        spectra = np.einsum("fy,zyxio->fzixo", _TO_FREQUENCIES / 24, weight).astype(np.float32)
        packed = [spectrum[..., group].ravel() for spectrum in spectra for group in self._groups]
        return {
            "positions": self.extent,
            "block": [1, 1, 1],
            "kernel": list(layer.kernel),
            "dilation": list(layer.dilations),
            "pad": list(layer.pads),
            "planes": self._planes,
            "inputs": sum(layer.channels),
            "outputs": layer.outputs,
            "width": self._width,
            "groups": [len(group) for group in self._groups],
            "weights": store(np.concatenate(packed)),
        }
