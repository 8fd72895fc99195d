"""SynthStrip's U-Net (Hoopes et al. 2022)."""

from __future__ import annotations

from pathlib import Path

import onnx

from ..checkpoint import read_checkpoint
from ..graph import GraphBuilder, Weights

_LEVELS = 6
_TWO = (2, 2, 2)


def build(checkpoint: Path) -> onnx.ModelProto:
    """Build the network from (1, 1, D, H, W), in multiples of 64, to depth in the brain in mm."""
    saved = read_checkpoint(checkpoint)
    state = saved.get("model_state_dict", saved) if isinstance(saved, dict) else saved
    g = GraphBuilder("synthstrip", Weights(state, checkpoint))
    x, skips = g.input("x", (1, 1, "depth", "height", "width")), []
    for level in range(_LEVELS):
        skips.append(_pair(g, x, f"encoder.{level}"))
        x = g.max_pool(skips[-1], _TWO)
    for level in range(_LEVELS):
        x = g.concat([g.upsample(_pair(g, x, f"decoder.{level}"), _TWO), skips.pop()])
    x = _pair(g, x, "remaining")
    weight = g.weights.take("remaining.2.conv.weight", (1, None, 3, 3, 3))
    bias = g.weights.take("remaining.2.conv.bias", (1,))
    g.output(g.op("Conv", x, -weight, -bias, kernel_shape=[3] * 3, pads=[1] * 6), "y")
    return g.model()


def _pair(g: GraphBuilder, x: str, name: str) -> str:
    for index in range(2):
        x = g.op("LeakyRelu", g.conv(x, f"{name}.{index}.conv"), alpha=0.2)
    return x
