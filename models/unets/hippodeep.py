"""The three networks of hippodeep (Thyreau et al. 2018)."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from ..checkpoint import read_checkpoint
from ..graph import GraphBuilder, Weights

_TWO = (2, 2, 2)
_BOX = (107, 72, 68)


def _builder(name: str, checkpoint: Path) -> GraphBuilder:
    return GraphBuilder(name, Weights(read_checkpoint(checkpoint), checkpoint))


def build_head(checkpoint: Path) -> onnx.ModelProto:
    """Build the network from a head at 64^3 to four probability maps. The first is the brain."""
    g = _builder("hippodeep_head", checkpoint)
    x, skips = g.input("x", (1, 1, 64, 64, 64)), []
    for level in range(4):
        x = g.op("Elu", g.conv(g.max_pool(x, _TWO) if level else x, f"conv{level}a"))
        x = g.op("Elu", g.batch_norm(g.conv(x, f"conv{level}b"), f"bn{level}a"))
        skips.append(x)
    for level in (2, 1, 0):
        x = g.op("Elu", g.conv(g.upsample(x, _TWO), f"conv{level}u"))
        x = g.conv(g.concat([x, skips[level]]), f"conv{level}v")
        x = g.op("Elu", g.batch_norm(x, f"bn{level}u"))
    g.output(g.op("Sigmoid", g.conv(x, "conv1x", shape=(4, 8, 1, 1, 1))), "y")
    return g.model()


def build_affine(checkpoint: Path) -> onnx.ModelProto:
    """Build the network from those maps to the 3x4 affine from MNI space, less the identity."""
    g = _builder("hippodeep_affine", checkpoint)
    maps = g.input("x", (1, 4, 64, 64, 64))
    x = g.concat([g.slice(maps, 1, 1, 2), g.slice(maps, 1, 3, 4)])
    x = g.op("Mul", x, g.slice(maps, 1, 0, 1))
    x = g.max_pool(g.op("Relu", g.conv(x, "convaff1")), _TWO)
    for level, side in ((2, 32), (3, 16), (4, 8)):
        norm = (g.weights.take(f"bnaff{level}.{key}", (side,) * 3) for key in ("weight", "bias"))
        x = g.op("LayerNormalization", g.conv(x, f"convaff{level}"), *norm, axis=2, epsilon=1e-5)
        x = g.max_pool(g.op("Relu", x), _TWO)
    x = g.op("Relu", g.conv(x, "convaff5"))
    g.output(g.conv(x, "convaff6", shape=(12, 128, 4, 4, 4), padding=0), "y")
    return g.model()


def build_hippocampi(checkpoint: Path) -> onnx.ModelProto:
    """Build the network from a 107x72x68 box of MNI space in LAS to soft masks, left and right."""
    g = _builder("hippodeep_hippocampi", checkpoint)
    box = g.slice(g.input("x", (1, 1, *_BOX)), 4, 2, 66)
    masks = []
    for mirrored in (True, False):  # the network knows only the right side
        x = _mirror(g, box) if mirrored else box
        x = _hippocampus(g, g.slice(x, 2, 6, 54))
        stretched = g.op("Min", g.op("Sub", g.op("Mul", x, 2.0), 0.5), 1.0)
        x = g.op("Where", g.op("Greater", x, 0.5), stretched, 0.0)
        x = g.op("Pad", x, [0, 0, 8, 2, 4, 0, 0, _BOX[0] - 52, 2, 4])
        masks.append(_mirror(g, x) if mirrored else x)
    g.output(g.concat(masks), "y")
    return g.model()


def _mirror(g: GraphBuilder, x: str) -> str:
    return g.op("Gather", x, np.arange(_BOX[0], dtype=np.int64)[::-1].copy(), axis=2)


def _hippocampus(g: GraphBuilder, x: str) -> str:
    for name in ("conv0a_0", "conv0a_1", "conv0a", "convf1"):
        x = g.op("Relu", g.conv(x, name, padding=0))
    features = x
    for norm, first, second in (("bn1", "convout0", "convout1"), ("bn2", "convout2p", "convout2")):
        pooled = g.max_pool(x, _TWO)
        x = g.conv(g.op("Relu", g.conv(g.batch_norm(pooled, norm), first)), second)
        x = g.op("Relu", g.op("Add", x, pooled))
    x = g.op("Relu", g.conv(x, "convlx3"))
    for name in ("convlx5", "convlx7"):
        x = g.op("Relu", g.conv(g.upsample(x, _TWO), name))
    coarse = g.op("Sigmoid", g.conv(x, "convlx8"))
    x = g.op("Mul", g.op("Sigmoid", g.conv(coarse, "blur")), features)
    x = g.op("LeakyRelu", g.conv(x, "conv_extract"), alpha=0.01)
    x = g.op("Relu", g.conv(g.concat([coarse, x]), "convmix"))
    return g.op("Sigmoid", g.conv(x, "convout1x"))
