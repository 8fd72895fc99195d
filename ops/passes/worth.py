"""Decides which networks the CPU leaves in ONNX Runtime's own layout."""

from __future__ import annotations

import math

import onnx_ir as ir

from ..graph.editor import Editor
from ..graph.values import attributes, dims, kind, rank

REASON = "ONNX Runtime is as fast on these convolutions, and needs no transposes"

# It is slow on these, or has to leave its blocked layout for them.
_OUR_GAIN = {"ConvTranspose", "Elu", "GroupNormalization", "InstanceNormalization", "PRelu"}
_TOO_SMALL_TO_MATTER = 2_000_000  # Multiply-adds.
_GUESSED_SIZE = 32  # Of a dynamic axis.


def _work(conv: ir.Node) -> tuple[int, bool]:
    """Return a convolution's multiply-adds, and whether we do them much faster."""
    given, (outputs, inputs, *kernel) = (
        attributes(conv),
        (n or 1 for n in dims(conv.inputs[1]) or (1, 1)),
    )
    size = (dims(conv.outputs[0]) or ())[2:] or [None] * len(kernel)
    pixels, taps = math.prod(n or _GUESSED_SIZE for n in size), math.prod(kernel)
    if len(kernel) == 3:  # It has only a slow, general way for these.
        faster = taps > 1 and (inputs > 1 or taps > 27 or given.get("group", 1) > 1)
    else:
        plain = (
            max(given.get("group", 1), *given.get("strides", [1]), *given.get("dilations", [1]))
            == 1
        )
        faster = plain and taps > 1 and inputs >= 8 and pixels >= 100
    return pixels * taps * inputs * outputs, faster


def suits_the_runtime(editor: Editor) -> bool:
    """Tell whether most work is in depthwise, 1x1 and strided convolutions, as in MobileNet.

    The choice is for the whole network: handing over a single layer would cost more in transposes
    than it gains.
    """
    for node in editor.graph:
        if kind(node) in _OUR_GAIN or (kind(node) == "Resize" and rank(node.inputs[0]) == 5):
            return False
    layers = [_work(node) for node in editor.graph if kind(node) == "Conv"]
    total = sum(work for work, _ in layers)
    return total > _TOO_SMALL_TO_MATTER and sum(work for work, ours in layers if ours) < total / 4
