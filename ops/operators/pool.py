"""Pool(x), channels-last, 2D and 3D. `mode` is "max", or "average", which counts the padding."""

from __future__ import annotations

import numpy as np

from ..core.program import Array
from . import window
from .schema import Attributes, Operator, Shape, require, split_shape


def _shape(attributes: Attributes, x: Shape) -> Shape:
    require(attributes["mode"] in ("max", "average"), f"no pooling is called {attributes['mode']}")
    batch, channels, size = split_shape(x, channels_last=True)
    return (batch, *window.output_size(attributes, size, attributes["kernel_shape"]), channels)


def _reference(attributes: Attributes, x: Array) -> Array:
    maximum = attributes["mode"] == "max"
    taps = window.taps(attributes, x, attributes["kernel_shape"], -np.inf if maximum else 0)
    seen = np.stack([values for _, values in taps])
    return seen.max(axis=0) if maximum else seen.mean(axis=0)


OPERATORS = [Operator("Pool", {}, _shape, _reference)]
