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
from .winograd_matrices import Algorithm, algorithms

_TILE, _POINTS, _GROUP = 4, 6, 6  # As in rowwise.cpp.
# F(4, 3) at the points 0, 1, -1, 2, -2 and infinity.
_TO_FREQUENCIES = np.array(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
)
_MOST_CHANNELS = 128
_LINE_FLOATS = 2048  # Of all channels, so that one frequency's lines stay in the first cache.
_SLAB_PLANES, _LEAST_PLANES = 32, 4


def _takes(layer: Layer) -> bool:
    plain = max(layer.strides) == layer.group == layer.sums == 1 and not layer.transposed
    narrow = max(sum(layer.channels), layer.outputs) <= _MOST_CHANNELS
    return plain and narrow and layer.kernel[1] == 3


def candidates(layer: Layer, machine: Machine) -> list[Rowwise]:
    """List the variants that take the layer. Along z, longer tiles than F(4)'s gain nothing."""
    depths = (None, algorithms(3)[1]) if layer.kernel[0] == 3 else (None,)
    return [Rowwise(layer, machine, depth) for depth in depths if _takes(layer)]


class Rowwise:
    """This plans a layer for the row-wise kernel.

    A block has `planes` planes and one tile of rows, each a dilation apart, and is `width` wide.
    `depth` is the fast algorithm along z, if there is one.
    """

    kernel, products, is_rough = "rowwise", Products.FLOATS, False
    block: tuple[int, ...] = (1, 1, 1)

    def __init__(self, layer: Layer, machine: Machine, depth: Algorithm | None = None) -> None:
        self._layer, self._machine, self._depth = layer, machine, depth
        self._tile = tile = depth.tile if depth else 1
        self._span = depth.points if depth else layer.kernel[0]
        (length, height, width), (dz, dy, _), step = layer.size, layer.dilations, 2 * machine.lanes
        planes = min(max(_SLAB_PLANES // dz, _LEAST_PLANES), ceil_div(length, dz))
        self._planes = ceil_div(planes, tile) * tile
        columns = ceil_div(width, max(_LINE_FLOATS // sum(layer.channels), 2 * step))
        self._width = ceil_div(width, columns * step) * step
        self.block_planes = self._planes * dz
        tiles = dz * dy * ceil_div(height, _TILE * dy)
        self.extent = [ceil_div(length, self.block_planes), tiles, ceil_div(width, self._width)]
        self.counts, self.tasks = self.extent, layer.images * math.prod(self.extent)
        self._groups = np.array_split(np.arange(layer.outputs), ceil_div(layer.outputs, _GROUP))
        self.multiply_adds = (
            layer.multiply_adds * _POINTS * self._span // (3 * _TILE * tile * layer.kernel[0])
        )
        self.description = f"along rows, block {self._planes}x{_TILE}x{self._width}"
        self.description += f", tile {tile} deep" * (tile > 1)

    @property
    def cycles(self) -> float:
        layer, lanes, kx = self._layer, self._machine.lanes, self._layer.kernel[2]
        inputs, vectors = sum(layer.channels), self._width / lanes
        outputs = sum(max(len(group), Costs.LEAST_OUTPUTS) for group in self._groups)
        lines = _POINTS * self._span / self._tile * vectors  # Of one channel, for each plane.
        taps = kx * inputs + Costs.STORE_TAPS / (1 if self._depth else self._span)
        products = lines * taps * outputs / costs.PRODUCTS_A_CYCLE

        def row(channels: int, vectors: float) -> float:
            turning = self._machine.vectors(channels) * lanes * Costs.TURN_CYCLES
            return Costs.ROW_CYCLES + vectors * (turning + channels * Costs.MOVE_CYCLES)

        reading = _POINTS * row(inputs, vectors + (kx - 1) * layer.dilations[2] / lanes)
        plane = products * Costs.PRODUCT_FACTOR + _TILE * row(layer.outputs, vectors)
        if self._depth:
            plane += lines * (inputs + layer.outputs) * Costs.DEPTH_CYCLES
        block = self._planes * plane + (self._planes + self._span - self._tile) * reading
        return costs.with_idle_cores(self.tasks * block, self.tasks)

    def arguments(self, weight: Array, store: Store) -> dict[str, Any]:
        """Return the C++ kernel's arguments. `weight` is (*kernel, inputs, outputs)."""
        layer = self._layer
        spectra = np.einsum("fy,zyxio->fzixo", _TO_FREQUENCIES / 24, weight)
        if self._depth:
            spectra = np.concatenate(np.einsum("az,fzixo->faixo", self._depth.weight, spectra))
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
            "weights": store(np.concatenate(packed, dtype=np.float32)),
            "depth": self._depth and self._depth.arguments(),
        }
