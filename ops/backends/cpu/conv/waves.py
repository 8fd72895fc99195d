"""Lets a large 3D result overwrite its own input.

The kernel goes through the depth in waves, and finishes each before the next begins. A result that
starts far enough before an input then only ever covers planes that no later wave reads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .layer import Layer, ceil_div
from .parts import Part

_WORTH_BYTES = 1 << 24
_MOST_WAVES = 8
_LEAST_BLOCKS = 128  # In a wave, to keep many cores busy.


@dataclass(frozen=True)
class Waves:
    layer: Layer
    blocks: int  # In a wave.
    planes: int  # Of the output, in a wave.

    @classmethod
    def of(cls, layer: Layer, counts: list[int], planes: int) -> Waves | None:
        """For `counts` blocks along each axis, each of which writes `planes` in depth."""
        across = counts[1] * counts[2]
        deep = max(ceil_div(counts[0], _MOST_WAVES), ceil_div(_LEAST_BLOCKS, across))
        small = 4 * math.prod(layer.size) * layer.outputs < _WORTH_BYTES
        if layer.images > 1 or small or deep >= counts[0]:
            return None
        return cls(layer, deep * across, deep * planes)

    def leads(self, parts: Sequence[Part], residual: Part | None) -> dict[str, int]:
        """How many bytes before each of these inputs the output must start."""
        found = [(self._lead(part, self._first_read), part.name) for part in parts]
        if residual:
            found.append((self._lead(residual, lambda z: z), residual.name))
        return {name: lead for lead, name in sorted(found)}  # Of several readings, the longest.

    def _lead(self, part: Part, first_read: Callable[[int], int]) -> int:
        layer, depth = self.layer, self.layer.size[0]
        written = 4 * math.prod(layer.size[1:]) * layer.outputs
        stored = 4 * math.prod(part.shape[2:])
        return max(
            min(z + self.planes, depth) * written
            - max(first_read(z), 0) // part.factors[0] * stored
            for z in range(0, depth, self.planes)
        )

    def _first_read(self, z: int) -> int:
        layer = self.layer
        if layer.transposed:
            reach = (layer.kernel[0] - 1) * layer.dilations[0]
            return (z + layer.pads[0] - reach) // layer.strides[0]
        return z * layer.strides[0] - layer.pads[0]
