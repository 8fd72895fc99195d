"""ResizeLinear(x): ONNX's linear Resize without antialiasing, channels-last, 2D and 3D.

`size`, `scales` and `coordinate_mode` are those of ResizeNearest.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.program import Array
from . import resize_nearest
from .schema import Attributes, Operator, Shape


def neighbours(attributes: Attributes, size: Sequence[int]) -> list[tuple[Array, Array, Array]]:
    """Return, by spatial axis and output index, the two input indices and the second's weight."""
    found = []
    for n, position in zip(size, resize_nearest.positions(attributes, size), strict=True):
        position = position.clip(0, n - 1)
        low = position.astype(np.int64)
        found.append((low, low + (position > low), (position - low).astype(np.float32)))
    return found


def _shape(attributes: Attributes, x: Shape) -> Shape:
    nearest = resize_nearest.OPERATORS[0]
    return nearest.shape({**nearest.defaults, **attributes, "channels_last": 1}, x)


def _reference(attributes: Attributes, x: Array) -> Array:
    for axis, (low, high, weight) in enumerate(neighbours(attributes, x.shape[1:-1]), 1):
        weight = weight.reshape(-1, *[1] * (x.ndim - axis - 1)).astype(x.dtype)
        x = x.take(low, axis) * (1 - weight) + x.take(high, axis) * weight
    return x


_DEFAULTS = {"size": (), "scales": (), "coordinate_mode": "half_pixel"}
OPERATORS = [Operator("ResizeLinear", _DEFAULTS, _shape, _reference)]
