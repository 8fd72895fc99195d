"""Which networks the CPU leaves in ONNX Runtime's own blocked layout."""

from __future__ import annotations

import math

from ..graph.editor import Editor
from ..graph.values import attributes, dims, kind

REASON = "ONNX Runtime is faster on a network of depthwise and 1x1 convolutions"

# It has no blocked form of these, so each costs it two changes of layout.
_UNBLOCKED = {"Elu", "GroupNormalization", "InstanceNormalization", "PRelu"}


def suits_the_runtime(editor: Editor) -> bool:
    """True for MobileNet and its kind, where Winograd has next to nothing to save.

    The choice is for the whole network: handing over a single layer would cost more in transposes
    than it gains.
    """
    depthwise = savable = total = 0
    for node in editor.graph:
        weight = dims(node.inputs[1]) if kind(node) == "Conv" else None
        if kind(node) in _UNBLOCKED or (weight and len(weight) != 4):
            return False
        if weight is None:
            continue
        given, (_, inputs, *kernel) = attributes(node), (n or 1 for n in weight)
        pixels = (dims(node.outputs[0]) or ())[2:]
        work = math.prod(n or 1 for n in (*weight, *pixels))
        dense, strided = given.get("group", 1) == 1, max(given.get("strides", [1])) > 1
        depthwise += not dense and inputs == 1
        savable += work * (dense and not strided and max(kernel) > 1)
        total += work
    return depthwise >= 4 and savable < total / 4
