"""The graphs of the built-in brain model. `training/network.py` is their twin in torch.

Its three U-Nets work on cells of 2x2x2 voxels, whose eight values are channels.
"""

from __future__ import annotations

from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import onnx

from .._common.errors import ModelError
from .graph import GraphBuilder, Weights

VERSION = 2
"""The layout of an archive of weights. Those of other versions belong to other networks."""


def build(part: str, path: Path) -> onnx.ModelProto:
    """Build one graph, from `x` to `y`, of the weights at `path`.

    `locator` takes (1, 8, X, Y, Z) and gives (1, 11, X, Y, Z): a logit for "brain", an atlas
    position, a logit for "inside the skull", and the directions of the head's front and top.
    `labeller` and `parceller` take (1, 12, X, Y, Z) and give features, (1, F, X, Y, Z).
    `labeller-head` and `parceller-head` take the features and inputs of N cells, (F + 12, N), and
    give the logits of their voxels, (classes * 8, N).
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
            arrays = dict(archive)
    except (OSError, ValueError, TypeError, EOFError, BadZipFile) as error:
        raise ModelError(f"{path}: not an archive of weights: {error}") from error
    if not np.array_equal(arrays.pop("version", None), VERSION):
        raise ModelError(
            f"{path}: these weights are for the brain model of another release; "
            "use the built-in ones, or train them again"
        )
    return Weights(arrays, path)


def _unet(g: GraphBuilder, name: str, channels: int) -> str:
    x, skips = g.input("x", (1, channels, "X", "Y", "Z")), list[str]()
    while not skips or f"{name}.enter.{len(skips)}.weight" in g.weights:
        x = g.conv(x, f"{name}.enter.{len(skips)}", stride=2 if skips else 1)
        x = _stack(g, g.op("Relu", x), f"{name}.encode.{len(skips)}")
        skips.append(x)
    for level, skip in reversed(list(enumerate(skips[:-1]))):
        x = g.op("Add", skip, g.upsample(g.conv(x, f"{name}.narrow.{level}"), (2, 2, 2)))
        x = _stack(g, x, f"{name}.decode.{level}")
    return x


def _stack(g: GraphBuilder, x: str, name: str) -> str:
    index = 0
    while f"{name}.{index}.weight" in g.weights:
        x = g.op("Relu", g.conv(x, f"{name}.{index}"))
        index += 1
    return x


def _dense(g: GraphBuilder, x: str, name: str) -> str:
    weight = g.weights.take(f"{name}.weight", (None, None, 1, 1, 1))[:, :, 0, 0, 0]
    return g.op("Add", g.op("MatMul", weight, x), g.weights.take(f"{name}.bias")[:, None])
