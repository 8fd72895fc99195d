"""The activations that `Conv`, `ConvTranspose` and `Norm` can end with.

`alpha` is LeakyRelu's slope, Elu's factor and Clip's minimum; `beta` is Clip's maximum; `slopes`
has PRelu's slope for each channel. Gelu is the erf form.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..core.program import Array
from .schema import Attributes

DEFAULTS: Attributes = {"activation": "", "alpha": 0.0, "beta": 0.0, "slopes": ()}


def _sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


FUNCTIONS: dict[str, Callable[[Array, Attributes], Array]] = {
    "": lambda x, a: x,
    "Relu": lambda x, a: np.maximum(x, 0),
    "LeakyRelu": lambda x, a: np.where(x < 0, x * a["alpha"], x),
    "PRelu": lambda x, a: np.where(x < 0, x * np.asarray(a["slopes"], x.dtype), x),
    "Clip": lambda x, a: np.minimum(np.maximum(x, a["alpha"]), a["beta"]),
    "Elu": lambda x, a: np.where(x < 0, a["alpha"] * np.expm1(np.minimum(x, 0)), x),
    "Sigmoid": lambda x, a: _sigmoid(x),
    "Silu": lambda x, a: x * _sigmoid(x),
    "HardSwish": lambda x, a: x * np.clip(x / 6 + 0.5, 0, 1),
    "Gelu": lambda x, a: x * (1 + np.vectorize(math.erf, [x.dtype])(x / math.sqrt(2))) / 2,
    "Tanh": lambda x, a: np.tanh(x),
}


def activate(attributes: Attributes, x: Array) -> Array:
    """Apply the activation that `attributes` names to `x`, which has its channels last."""
    return FUNCTIONS[attributes["activation"]](x, attributes)
