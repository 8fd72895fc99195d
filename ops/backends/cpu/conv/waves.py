"""Lets a large 3D result overwrite its own input.

Threads take a kernel's blocks in any order, so normally its output must lie apart from its inputs.
Here the blocks are grouped into waves, each a slab of depth, and a wave ends before the next one
begins. Input planes before a wave's reach are then never read again, and the output may cover
them. The lead is how far before the input the output must start for that to hold in every wave.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ....core.arrays import ceil_div
from .layer import Layer
from .parts import Part

_WORTH_BYTES = 1 << 24  # Of the result.
_MOST_WAVES = 8  # Threads wait for each other after each.
_LEAST_BLOCKS = 64  # In a wave, to keep many cores busy.


@dataclass(frozen=True)
class Waves:
    layer: Layer
    blocks: int  # In a wave.
    planes: int  # Of the output, in a wave.

    @classmethod
    def of(cls, layer: Layer, counts: list[int], planes: int) -> Waves | None:
        """Plan waves for `counts` blocks along each axis, each `planes` deep, if waves pay."""
        per_slab = counts[1] * counts[2]
        slabs = max(ceil_div(counts[0], _MOST_WAVES), ceil_div(_LEAST_BLOCKS, per_slab))
        small = 4 * math.prod(layer.size) * layer.outputs < _WORTH_BYTES
        if layer.images > 1 or small or slabs >= counts[0]:
            return None
        return cls(layer, slabs * per_slab, slabs * planes)

    def leads(
        self, parts: Sequence[Part], residual: Part | None, output: str, halves: Collection[str]
    ) -> dict[str, int]:
        """Return, for each input, how many bytes before it the output must start.

        `halves` names the tensors that are stored as float16.
        """
        layer, depth = self.layer, self.layer.size[0]
        output_plane = (2 if output in halves else 4) * math.prod(layer.size[1:]) * layer.outputs

        def lead(part: Part, first_read: Callable[[int], int]) -> int:
            """Return how far, at most, a wave's last written byte lies past the first it reads."""
            input_plane = (2 if part.name in halves else 4) * math.prod(part.shape[2:])
            return max(
                min(z + self.planes, depth) * output_plane
                - max(first_read(z), 0) // part.factors[0] * input_plane
                for z in range(0, depth, self.planes)
            )

        found = [(lead(part, self._first_read), part.name) for part in parts]
        if residual:
            found.append((lead(residual, lambda z: z), residual.name))
        return {name: lead for lead, name in sorted(found)}  # Of several readings, the longest.

    def _first_read(self, z: int) -> int:
        """Return the first input plane that the output plane `z` reads."""
        layer = self.layer
        if layer.transposed:
            reach = (layer.kernel[0] - 1) * layer.dilations[0]
            return (z + layer.pads[0] - reach) // layer.strides[0]
        return z * layer.strides[0] - layer.pads[0]
