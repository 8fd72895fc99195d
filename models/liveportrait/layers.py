"""The block that the appearance and warping networks share."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..graph import GraphBuilder

VOLUME = (1, 32, 16, 64, 64)
IMAGE = (1, 3, 256, 256)
KEYPOINTS = (1, 21, 3)


def conv_norm_relu(
    g: GraphBuilder,
    x: str,
    name: str,
    shape: tuple[int, ...],
    order: NDArray[np.intp] | None = None,
) -> str:
    """Add the three layers. `order` lists the checkpoint's input channels as `x` has them."""
    weight = g.weights.take(f"{name}.conv.weight", shape)
    x = g.conv(x, f"{name}.conv", weight=weight if order is None else weight[:, order], bias=True)
    return g.op("Relu", g.batch_norm(x, f"{name}.norm", shape[0]), label=name)
