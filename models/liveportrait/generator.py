"""features (1, 256, 64, 64) -> image (1, 3, 512, 512) in [0, 1]: a SPADE decoder."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from ..._common.errors import ModelError
from ..graph import GraphBuilder, Weights

_GUIDE, _HIDDEN = 256, 128
_SLOPE = 0.2


def generator(state: object, source: Path, *, folded: bool = False) -> onnx.ModelProto:
    g = GraphBuilder("generator", Weights(state, source))
    guide = g.input("features", (1, _GUIDE, 64, 64))
    x = g.conv(guide, "fc", shape=(512, _GUIDE, 3, 3), bias=True)
    for index in range(6):
        x = _block(g, x, guide, f"G_middle_{index}", 512, 512, folded)
    for index, (before, after) in enumerate(((512, 256), (256, 64))):
        larger = g.upsample(guide, (2 << index,) * 2)
        x = _block(g, g.upsample(x, (2, 2)), larger, f"up_{index}", before, after, folded)
    x = g.conv(g.op("LeakyRelu", x, alpha=_SLOPE), "conv_img.0", shape=(12, 64, 3, 3), bias=True)
    x = g.op("DepthToSpace", x, blocksize=2, mode="CRD", label="conv_img")
    g.output(g.op("Sigmoid", x), "image")
    return g.model()


def generator_folded(state: object, source: Path) -> onnx.ModelProto:
    """Build the generator with each shortcut's 1x1 convolution folded into the offset before it."""
    return generator(state, source, folded=True)


def _block(
    g: GraphBuilder, x: str, guide: str, name: str, before: int, after: int, folded: bool
) -> str:
    y, width = x, before
    for layer in (0, 1):
        y = g.op("LeakyRelu", _spade(g, y, guide, f"{name}.norm_{layer}", width), alpha=_SLOPE)
        weight = _spectral(g.weights, f"{name}.conv_{layer}", (after, width, 3, 3))
        y, width = g.conv(y, f"{name}.conv_{layer}", weight=weight, bias=True), after
    if before != after:
        x = _shortcut(g, x, guide, name, (after, before, 1, 1), folded)
    return g.op("Add", x, y, label=name)


def _shortcut(
    g: GraphBuilder, x: str, guide: str, name: str, shape: tuple[int, ...], folded: bool
) -> str:
    norm, conv, width = f"{name}.norm_s", f"{name}.conv_s", shape[1]
    weight = _spectral(g.weights, conv, shape)
    if not folded:
        return g.conv(_spade(g, x, guide, norm, width), conv, weight=weight, bias=False)
    scaled, hidden = _scaled(g, x, guide, norm, width)
    mix = weight[:, :, 0, 0].astype(np.float64)
    kernel = g.weights.take(f"{norm}.mlp_beta.weight", (width, _HIDDEN, 3, 3))
    bias = g.weights.take(f"{norm}.mlp_beta.bias", (width,))
    offset = g.op(
        "Conv", hidden, np.tensordot(mix, kernel, 1), mix @ bias, label=f"{norm}.mlp_beta",
        kernel_shape=(3, 3), pads=(1, 1, 1, 1),
    )  # fmt: skip
    return g.op("Add", g.conv(scaled, conv, weight=weight, bias=False), offset)


def _spade(g: GraphBuilder, x: str, guide: str, name: str, width: int) -> str:
    scaled, hidden = _scaled(g, x, guide, name, width)
    offset = g.conv(hidden, f"{name}.mlp_beta", shape=(width, _HIDDEN, 3, 3), bias=True)
    return g.op("Add", scaled, offset, label=name)


def _scaled(g: GraphBuilder, x: str, guide: str, name: str, width: int) -> tuple[str, str]:
    """Return a SPADE norm without its offset, and the hidden layer that makes the offset."""
    hidden = g.conv(guide, f"{name}.mlp_shared.0", shape=(_HIDDEN, _GUIDE, 3, 3), bias=True)
    hidden = g.op("Relu", hidden)
    gamma = g.conv(hidden, f"{name}.mlp_gamma", shape=(width, _HIDDEN, 3, 3), bias=True)
    gain = g.op("Add", gamma, np.float32(1))
    return g.op("Mul", g.instance_norm(x, None, width), gain), hidden


def _spectral(weights: Weights, name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Return a weight divided by its spectral norm, as the stored vectors give that."""
    weight = weights.take(f"{name}.weight_orig", shape)
    matrix = weight.reshape(len(weight), -1)
    left = weights.take(f"{name}.weight_u", matrix.shape[:1])
    right = weights.take(f"{name}.weight_v", matrix.shape[1:])
    sigma = left.astype(np.float64) @ matrix @ right
    if abs(sigma) < 1e-12:
        raise ModelError(f"{weights.source}: the spectral norm of {name!r} is zero")
    return weight / np.float32(sigma)
