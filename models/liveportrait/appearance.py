"""image (1, 3, 256, 256) in [0, 1] -> volume (1, 32, 16, 64, 64)."""

from __future__ import annotations

from pathlib import Path

import onnx

from ..graph import GraphBuilder, Weights
from .layers import IMAGE, VOLUME, conv_norm_relu


def appearance(state: object, source: Path) -> onnx.ModelProto:
    g = GraphBuilder("appearance", Weights(state, source))
    x = conv_norm_relu(g, g.input("image", IMAGE), "first", (64, 3, 3, 3))
    for index, width in enumerate((64, 128)):
        name = f"down_blocks.{index}"
        x = g.avg_pool(conv_norm_relu(g, x, name, (2 * width, width, 3, 3)), (2, 2), label=name)
    x = g.reshape(g.conv(x, "second", shape=(512, 256, 1, 1), bias=True), VOLUME)
    for index in range(6):
        name, y = f"resblocks_3d.3dr{index}", x
        for layer in (1, 2):
            y = g.op("Relu", g.batch_norm(y, f"{name}.norm{layer}", 32))
            y = g.conv(y, f"{name}.conv{layer}", shape=(32, 32, 3, 3, 3), bias=True)
        x = g.op("Add", x, y, label=name)
    g.output(x, "volume")
    return g.model()
