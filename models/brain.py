"""The graphs of the built-in brain model. `training/network.py` is their twin in torch.

Its U-Nets work on cells of 2x2x2 voxels, whose eight values are channels.
"""

from __future__ import annotations

from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import onnx

from .._common.errors import ModelError
from .graph import GraphBuilder, Weights


def build(part: str, path: Path) -> onnx.ModelProto:
    """Build one graph, from `x` to `y`, of the weights at `path`.

    `locator` takes (1, 8, X, Y, Z) and gives (1, 5, X, Y, Z): a logit for "brain", an atlas
    position, and a logit for "inside the skull". A labeller or the `parceller` takes
    (1, 12, X, Y, Z) and gives features, (1, F, X, Y, Z). Its name with `-head` takes the features
    and inputs of N cells, (F + 12, N), and gives the logits of their voxels, (classes * 8, N).
    """
    g, (network, _, head) = GraphBuilder(f"brain-{part}", _read(path)), part.partition("-")
    if head:
        x = g.input("x", ("features", "cells"))
        y = _dense(g, g.op("Relu", _dense(g, x, f"{network}.mix")), f"{network}.out")
    elif network == "locator":
        y = g.conv(_unet(g, "locator.unet", 8), "locator.out")
    else:
        y = _unet(g, f"{network}.unet", 12)
    g.output(y, "y")
    return g.model(all_weights_used=False)


def _read(path: Path) -> Weights:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return Weights(dict(archive), path)
    except (OSError, ValueError, TypeError, EOFError, BadZipFile) as error:
        raise ModelError(f"{path}: not an archive of weights: {error}") from error


def _unet(g: GraphBuilder, name: str, channels: int) -> str:
    x = g.conv(g.input("x", (1, channels, "X", "Y", "Z")), f"{name}.enter.0")
    skips = [_residuals(g, g.op("Relu", x), f"{name}.encode.0")]
    while f"{name}.enter.{len(skips)}.weight" in g.weights:
        x = g.conv(skips[-1], f"{name}.enter.{len(skips)}", stride=2)
        skips.append(_residuals(g, g.op("Relu", x), f"{name}.encode.{len(skips)}"))
    x = skips.pop()
    for level, skip in reversed(list(enumerate(skips))):
        x = g.op("Add", skip, g.upsample(g.conv(x, f"{name}.narrow.{level}"), (2, 2, 2)))
        x = _residuals(g, x, f"{name}.decode.{level}")
    return x


def _residuals(g: GraphBuilder, x: str, name: str) -> str:
    """Each layer is relu(conv(x) + x). The added x is a 1 at the kernel's centre."""
    index = 0
    while f"{name}.{index}.weight" in g.weights:
        weight = g.weights.take(f"{name}.{index}.weight", (None, None, 3, 3, 3)).copy()
        weight[:, :, 1, 1, 1] += np.eye(*weight.shape[:2], dtype=np.float32)
        x = g.op("Relu", g.conv(x, f"{name}.{index}", weight=weight))
        index += 1
    return x


def _dense(g: GraphBuilder, x: str, name: str) -> str:
    weight = g.weights.take(f"{name}.weight", (None, None, 1, 1, 1))[:, :, 0, 0, 0]
    return g.op("Add", g.op("MatMul", weight, x), g.weights.take(f"{name}.bias")[:, None])
