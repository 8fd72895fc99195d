"""image (1, 3, 256, 256) in [0, 1] -> the heads in `HEADS`. The trunk is ConvNeXt V2 tiny."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from ..graph import GraphBuilder, Weights
from .layers import IMAGE

HEADS = {"pitch": 66, "yaw": 66, "roll": 66, "t": 3, "scale": 1, "exp": 63, "kp": 63}
_STAGES = ((96, 3), (192, 3), (384, 9), (768, 3))
_EPS = 1e-6


def motion(state: object, source: Path) -> onnx.ModelProto:
    g = GraphBuilder("motion", Weights(state, source))
    x, before = g.input("image", IMAGE), 3
    for stage, (width, blocks) in enumerate(_STAGES):
        entry = f"detector.downsample_layers.{stage}"
        if stage == 0:
            x = g.conv(x, f"{entry}.0", shape=(width, 3, 4, 4), stride=4, padding=0, bias=True)
            x = _channel_norm(g, x, f"{entry}.1", width)
        else:
            x = _channel_norm(g, x, f"{entry}.0", before)
            x = g.conv(x, f"{entry}.1", shape=(width, before, 2, 2), stride=2, padding=0, bias=True)
        for block in range(blocks):
            x = _block(g, x, f"detector.stages.{stage}.{block}", width)
        before = width
    x = g.layer_norm(g.op("ReduceMean", x, [2, 3], keepdims=0), "detector.norm", before, eps=_EPS)
    for head, size in HEADS.items():
        g.output(g.linear(x, f"detector.fc_{head}", shape=(size, before), bias=True), head)
    return g.model()


def _channel_norm(g: GraphBuilder, x: str, name: str, width: int) -> str:
    x = g.layer_norm(g.transpose(x, 0, 2, 3, 1), name, width, eps=_EPS)
    return g.op("Transpose", x, perm=(0, 3, 1, 2), label=name)


def _block(g: GraphBuilder, x: str, name: str, width: int) -> str:
    y = g.conv(x, f"{name}.dwconv", shape=(width, 1, 7, 7), groups=width, bias=True)
    y = g.layer_norm(g.transpose(y, 0, 2, 3, 1), f"{name}.norm", width, eps=_EPS)
    y = g.op("Gelu", g.linear(y, f"{name}.pwconv1", shape=(4 * width, width), bias=True))
    y = _response_norm(g, y, f"{name}.grn", 4 * width)
    y = g.linear(y, f"{name}.pwconv2", shape=(width, 4 * width), bias=True)
    return g.op("Add", x, g.transpose(y, 0, 3, 1, 2), label=name)


def _response_norm(g: GraphBuilder, x: str, name: str, width: int) -> str:
    gamma, beta = (g.weights.take(f"{name}.{k}", (1, 1, 1, width)) for k in ("gamma", "beta"))
    # ONNX Runtime's ReduceL2 over these axes is not vectorised; its ReduceSum is.
    size = g.op("Sqrt", g.op("ReduceSum", g.op("Mul", x, x), [1, 2]))
    share = g.op("Div", size, g.op("Add", g.op("ReduceMean", size, [3]), np.float32(_EPS)))
    gain = g.op("Add", g.op("Mul", share, gamma), np.float32(1))
    return g.op("Add", g.op("Mul", x, gain), beta, label=name)
