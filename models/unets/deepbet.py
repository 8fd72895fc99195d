"""deepbet's LinkNet (Fisch et al. 2024). Both of its stages have this architecture."""

from __future__ import annotations

from pathlib import Path

import onnx

from ..checkpoint import read_checkpoint
from ..graph import GraphBuilder, Weights

_WIDTHS = (16, 32, 64, 128)


def build(checkpoint: Path) -> onnx.ModelProto:
    """Build the network from (1, 1, D, H, W), in multiples of 32, to the brain's logits."""
    g = GraphBuilder("deepbet", Weights(read_checkpoint(checkpoint), checkpoint))
    x = g.input("x", (1, 1, "depth", "height", "width"))
    x = _activate(g, g.conv(x, "init.0", shape=(16, 1, 7, 7, 7), stride=2), 16)
    skips = [g.max_pool(x, (3, 3, 3), strides=(2, 2, 2), pads=[1] * 6)]
    for level, width in enumerate(_WIDTHS):
        x = _residual(g, skips[-1], f"down{level}.block1", width, stride=2 if level else 1)
        skips.append(_residual(g, x, f"down{level}.block2", width, stride=1))
    x = skips.pop()
    for level, width in enumerate(_WIDTHS[::-1]):
        name, stride = f"up{level}", 2 if level < 3 else 1
        x = _activate(g, g.conv(x, f"{name}.conv1.0"), width // 4)
        x = _activate(g, _enlarge(g, x, f"{name}.tp_conv.0", stride), width // 4)
        x = _activate(g, g.conv(x, f"{name}.conv2.0"), max(width // 2, 16))
        x = g.op("Add", x, skips.pop())
    x = _activate(g, _enlarge(g, x, "tp_conv1.0", 2), 8)
    x = _activate(g, g.conv(x, "conv.0"), 8)
    # A softmax over two classes is the sigmoid of their difference: one channel says it all.
    weight = g.weights.take("tp_conv2.weight", (8, 2, 2, 2, 2))
    bias = g.weights.take("tp_conv2.bias", (2,))
    difference = weight[:, 1:] - weight[:, :1], bias[1:] - bias[:1]
    g.output(g.op("ConvTranspose", x, *difference, kernel_shape=[2] * 3, strides=[2] * 3), "y")
    return g.model()


def _activate(g: GraphBuilder, x: str, channels: int) -> str:
    return g.op("Relu", g.instance_norm(x, None, channels))


def _enlarge(g: GraphBuilder, x: str, name: str, stride: int) -> str:
    return g.conv_transpose(x, name, stride=stride, padding=1, output_padding=stride - 1)


def _residual(g: GraphBuilder, x: str, name: str, width: int, stride: int) -> str:
    y = _activate(g, g.conv(x, f"{name}.double_conv.0", stride=stride), width)
    y = g.instance_norm(g.conv(y, f"{name}.double_conv.3"), None, width)
    if stride > 1:
        x = g.instance_norm(g.conv(x, f"{name}.downsample.0", stride=stride), None, width)
    return g.op("Relu", g.op("Add", y, x))
