"""Conv and ConvTranspose(x, weight, bias?, residual?), channels-last, 2D and 3D.

The result is activation(convolution + bias + residual). Conv's weight is (outputs, *kernel,
inputs / group); ConvTranspose's is (inputs, *kernel, outputs / group). `strides`, `dilations`,
 `pads` and `output_padding` are ONNX's and are always given.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.program import Array
from . import activation, window
from .schema import Attributes, Operator, Shape, agree, require, split_shape


def _checked(shape: Shape, bias: Shape | None, residual: Shape | None) -> Shape:
    require(bias is None or bias == shape[-1:], f"a bias {bias} doesn't fit {shape}")
    require(residual is None or agree(residual, shape), f"a residual {residual} isn't {shape}")
    return shape


def _conv_shape(
    attributes: Attributes,
    x: Shape,
    weight: Any,
    bias: Shape | None = None,
    residual: Shape | None = None,
) -> Shape:
    batch, channels, size = split_shape(x, channels_last=True)
    group = attributes["group"]
    require(
        group > 0 and channels in (None, weight[-1] * group) and weight[0] % group == 0,
        f"{channels} channels don't fit a weight {weight} in {group} groups",
    )
    size = window.output_size(attributes, size, weight[1:-1])
    return _checked((batch, *size, weight[0]), bias, residual)


def _transposed_shape(
    attributes: Attributes,
    x: Shape,
    weight: Any,
    bias: Shape | None = None,
    residual: Shape | None = None,
) -> Shape:
    batch, channels, size = split_shape(x, channels_last=True)
    group = attributes["group"]
    require(
        group > 0 and channels in (None, weight[0]) and weight[0] % group == 0,
        f"{channels} channels don't fit a weight {weight} in {group} groups",
    )
    geometry = window.axes(attributes, weight[1:-1])
    size = tuple(
        None if n is None else (n - 1) * stride + span - before - after + extra
        for n, (span, stride, before, after), extra in zip(
            size, geometry, attributes["output_padding"], strict=True
        )
    )
    require(all(n is None or n > 0 for n in size), "the padding leaves no output")
    return _checked((batch, *size, weight[-1] * group), bias, residual)


def _finish(attributes: Attributes, y: Array, *addends: Array | None) -> Array:
    return activation.activate(attributes, sum((a for a in addends if a is not None), y))


def _conv(attributes: Attributes, x: Array, weight: Array, *addends: Array | None) -> Array:
    group, y = attributes["group"], np.zeros((), x.dtype)
    for tap, seen in window.taps(attributes, x, weight.shape[1:-1], 0):
        inputs = np.split(seen, group, axis=-1)
        weights = np.split(np.moveaxis(weight, 0, -2)[tap], group)
        y = y + np.concatenate([i @ w.T for i, w in zip(inputs, weights, strict=True)], axis=-1)
    return _finish(attributes, y, *addends)


def _transposed(attributes: Attributes, x: Array, weight: Array, *addends: Array | None) -> Array:
    shape: Any = _transposed_shape(attributes, x.shape, weight.shape)
    pads = [axis[2:] for axis in window.axes(attributes, weight.shape[1:-1])]
    y = np.pad(np.zeros(shape, x.dtype), [(0, 0), *pads, (0, 0)])
    for tap in np.ndindex(*weight.shape[1:-1]):
        inputs = np.split(x, attributes["group"], axis=-1)
        weights = np.split(np.moveaxis(weight, 0, -2)[tap], attributes["group"])
        products = [i @ w for i, w in zip(inputs, weights, strict=True)]
        y[:, *window.strided(attributes, tap, x.shape[1:-1])] += np.concatenate(products, axis=-1)
    inside = [slice(pad[0], pad[0] + n) for pad, n in zip(pads, shape[1:-1], strict=True)]
    return _finish(attributes, y[:, *inside], *addends)


OPERATORS = [
    Operator("Conv", {"group": 1, **activation.DEFAULTS}, _conv_shape, _conv),
    Operator("ConvTranspose", {"group": 1, **activation.DEFAULTS}, _transposed_shape, _transposed),
]
