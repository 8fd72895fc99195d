"""ResizeNearest(x): ONNX's nearest Resize on the spatial axes of 2D or 3D images of any type.

Either `size` or `scales` is given. `coordinate_mode` and `nearest_mode` are ONNX's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..core.program import Array
from .schema import Attributes, Operator, Shape, join_shape, require, split_shape

_F = np.float32
_TIE = 1e-6  # ONNX Runtime takes a position this near to a half for a tie.

# From output indices i, the scale, and the input and output sizes to positions in the input. All
# in float32, as in ONNX Runtime: the rounding decides which side a tie falls on.
COORDINATE_MODES: dict[str, Callable[[Array, Any, Any, Any], Array]] = {
    "asymmetric": lambda i, s, n, m: i / s,
    "half_pixel": lambda i, s, n, m: (i + _F(0.5)) / s - _F(0.5),
    "pytorch_half_pixel": lambda i, s, n, m: ((i + _F(0.5)) / s - _F(0.5)) * (m > 1),
    "tf_half_pixel_for_nn": lambda i, s, n, m: (i + _F(0.5)) / s,
    "align_corners": lambda i, s, n, m: i * (n - 1) / max(m - 1, _F(1)),
    "half_pixel_symmetric": lambda i, s, n, m: (
        n / 2 * (1 - m / (s * n)) + (i.astype(float) + 0.5) / s - 0.5
    ).astype(_F),
}
NEAREST_MODES: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda p: np.ceil(p - 0.5 - _TIE),
    "round_prefer_ceil": lambda p: np.floor(p + 0.5 + _TIE),
}


def _output_size(attributes: Attributes, size: Shape) -> Shape:
    given = attributes["size"] or attributes["scales"]
    require(
        len(given) == len(size) and all(n > 0 for n in given),
        f"{given} doesn't fit a size of {size}",
    )
    if attributes["size"]:
        require(0 not in size, f"a size of {size} has nothing to resize")
        return tuple(given)
    return tuple(n and int(_F(n) * _F(scale)) for n, scale in zip(size, given, strict=True))


def positions(attributes: Attributes, size: Sequence[int]) -> Iterator[Array]:
    """Yield, for each spatial axis, where in the input each output index lies."""
    output_size: Any = _output_size(attributes, tuple(size))
    to_input = COORDINATE_MODES[attributes["coordinate_mode"]]
    for axis, (n, m) in enumerate(zip(size, output_size, strict=True)):
        scale = _F(m) / _F(n) if attributes["size"] else _F(attributes["scales"][axis])
        index = np.arange(m, dtype=_F)
        same = scale == 1 or output_size == tuple(size)  # As in ONNX Runtime, whatever the scale.
        yield (index if same else to_input(index, scale, _F(n), _F(m))).astype(float)


def source_indices(attributes: Attributes, size: Sequence[int]) -> list[Array]:
    """Return, for each spatial axis, the input index that each output index reads."""
    rounded = map(NEAREST_MODES[attributes["nearest_mode"]], positions(attributes, size))
    return [index.clip(0, n - 1).astype(np.int64) for n, index in zip(size, rounded, strict=True)]


def whole_factors(attributes: Attributes, size: Shape) -> tuple[int, ...] | None:
    """Return how often cells are repeated along each axis, if the resize does nothing else."""
    if attributes["size"] and None in size:
        return None
    known = [7 if n is None else n for n in size]  # Any size that is no multiple of a factor.
    if None in size and attributes["coordinate_mode"] == "align_corners":
        return None
    factors = []
    for n, index in zip(known, source_indices(attributes, known), strict=True):
        factors.append(len(index) // n)
        if not len(index) or not np.array_equal(index, np.arange(n).repeat(factors[-1])):
            return None
    if None in size and any(s != f for s, f in zip(attributes["scales"], factors, strict=True)):
        return None
    return tuple(factors)


def _shape(attributes: Attributes, x: Shape) -> Shape:
    for name, known in (("coordinate_mode", COORDINATE_MODES), ("nearest_mode", NEAREST_MODES)):
        require(
            attributes[name] in known, f"{name} is {attributes[name]!r}; use {', '.join(known)}"
        )
    batch, channels, size = split_shape(x, attributes["channels_last"])
    return join_shape(batch, channels, _output_size(attributes, size), attributes["channels_last"])


def _reference(attributes: Attributes, x: Array) -> Array:
    first = 1 if attributes["channels_last"] else 2
    for axis, index in enumerate(source_indices(attributes, x.shape[first:][: x.ndim - 2]), first):
        x = x.take(index, axis)
    return x


_DEFAULTS = {
    "size": (),
    "scales": (),
    "coordinate_mode": "asymmetric",
    "nearest_mode": "floor",
    "channels_last": 0,
}
OPERATORS = [Operator("ResizeNearest", _DEFAULTS, _shape, _reference)]
