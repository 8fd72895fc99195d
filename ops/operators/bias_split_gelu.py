"""BiasSplitGelu(x, bias): along the last axis, the left half of x + bias times Gelu(right)."""

from __future__ import annotations

import numpy as np

from ..core.program import Array
from .activation import FUNCTIONS
from .schema import Attributes, Operator, Shape, agree, require


def _shape(attributes: Attributes, x: Shape, bias: Shape) -> Shape:
    require(len(x) > 0 and agree(bias, x[-1:]), f"a bias {bias} doesn't fit {x}")
    require((bias[0] or 0) % 2 == 0, f"a width of {bias[0]} can't be halved")
    return (*x[:-1], bias[0] and bias[0] // 2)


def _reference(attributes: Attributes, x: Array, bias: Array) -> Array:
    left, right = np.split(x + bias, 2, axis=-1)
    return left * FUNCTIONS["Gelu"](right, {})


OPERATORS = [Operator("BiasSplitGelu", {}, _shape, _reference, same_type=(0, 1))]
