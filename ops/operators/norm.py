"""Norm(x, scale, bias, gain?, offset?): instance or group norm, with SPADE's modulation.

    n = (x - mean) / sqrt(variance + epsilon) * scale + bias
    y = activation(n * (gain + gain_bias) + offset)

The statistics are over space and each of `groups` runs of channels. `scale` and `bias` are float32
with a value for each channel; `gain` and `offset` have the shape of x, and `offset` needs `gain`.
"""

from __future__ import annotations

import numpy as np

from ..core.program import Array
from . import activation
from .schema import Attributes, Operator, Shape, agree, require, split_shape


def _shape(
    attributes: Attributes, x: Shape, scale: Shape, bias: Shape, *maps: Shape | None
) -> Shape:
    _, channels, _ = split_shape(x, attributes["channels_last"])
    groups = attributes["groups"]
    require(
        scale == bias
        and agree(scale, (channels,))
        and groups > 0
        and (scale[0] or 0) % groups == 0,
        f"{channels} channels don't fit a scale {scale} and bias {bias} in {groups} groups",
    )
    require(all(m is None or agree(m, x) for m in maps), f"a gain or offset isn't {x}")
    return x


def _reference(
    attributes: Attributes,
    x: Array,
    scale: Array,
    bias: Array,
    gain: Array | None = None,
    offset: Array | None = None,
) -> Array:
    axis = -1 if attributes["channels_last"] else 1
    x = np.moveaxis(x, axis, -1)
    groups = x.reshape(len(x), -1, attributes["groups"], len(scale) // attributes["groups"])
    groups = groups - groups.mean((1, 3), keepdims=True)
    groups = groups / np.sqrt(groups.var((1, 3), keepdims=True) + attributes["epsilon"])
    y = groups.reshape(x.shape) * scale + bias
    if gain is not None:
        y = y * (np.moveaxis(gain, axis, -1) + attributes["gain_bias"])
    if offset is not None:
        y = y + np.moveaxis(offset, axis, -1)
    return np.moveaxis(activation.activate(attributes, y), -1, axis)


_DEFAULTS = {"epsilon": 1e-5, "gain_bias": 0.0, "channels_last": 0, **activation.DEFAULTS}
OPERATORS = [Operator("Norm", _DEFAULTS, _shape, _reference, same_type=(0, 3, 4))]
