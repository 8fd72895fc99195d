"""Makes sure that no overflow of float16 goes unseen.

An infinity does not always reach a network's outputs: a ReLU, a sigmoid, a maximum or an ArgMax
turns it into an ordinary number. Our kernels that end a convolution or a norm therefore raise a
flag when they meet one. Here such a step is put before every other node that could hide one.
"""

from __future__ import annotations

import onnx_ir as ir

from ...graph.editor import Editor
from ...graph.values import is_constant, is_static, kind
from .endings import DOMAIN, add_shaped
from .operators import FINISH_CONV

_FINISH = f"{DOMAIN}.{FINISH_CONV}"
_WATCHING = {_FINISH, "voxwarp.Norm"}
# These only move values, and so give no infinity that they did not get.
_MOVING = {
    "Concat", "DepthToSpace", "Flatten", "Identity", "Reshape", "Slice", "SpaceToDepth", "Split",
    "Squeeze", "Transpose", "Unsqueeze", "voxwarp.ResizeNearest",
}  # fmt: skip
# These may overflow, and where an input that counts is not finite, neither is the result.
_CARRYING = {
    "Add", "AveragePool", "Conv", "ConvTranspose", "Gemm", "MatMul", "Mul", "Resize", "Sub",
    "com.microsoft.NhwcConv", "com.microsoft.SkipLayerNormalization", "voxwarp.AffineGridSample",
    "voxwarp.BiasSplitGelu", "voxwarp.GridSample", "voxwarp.ResizeLinear",
}  # fmt: skip
_BOUNDED = {"Elu", "Erf", "HardSigmoid", "Max", "MaxPool", "Min", "Relu", "Sigmoid", "Tanh"}


def watch(editor: Editor) -> None:
    unchecked: set[ir.Value] = set()
    checked_copy: dict[ir.Value, ir.Value] = {}
    for node in editor.nodes():
        name = kind(node)
        if name in _WATCHING:
            continue
        suspects = [(i, value) for i, value in enumerate(node.inputs) if value in unchecked]
        if name not in _MOVING | _CARRYING and not _only_feeds_outputs(node):
            for index, value in suspects:
                assert value is not None
                if value not in checked_copy:
                    checked_copy[value] = add_shaped(editor, _FINISH, [value], value.shape)
                node.replace_input_with(index, checked_copy[value])
        if suspects if name in _MOVING else name not in _BOUNDED:
            unchecked.update(filter(_is_computed_in_float16, node.outputs))


def _is_computed_in_float16(value: ir.Value) -> bool:
    return value.dtype == ir.DataType.FLOAT16 and is_static(value) and not is_constant(value)


def _only_feeds_outputs(node: ir.Node) -> bool:
    """Tell whether a node just hands its values to float outputs, which are always checked."""
    widens = kind(node) == "Cast" and node.outputs[0].dtype == ir.DataType.FLOAT
    users = [user for value in node.outputs for user in value.consumers()]
    return (widens or kind(node) in _MOVING) and all(map(_only_feeds_outputs, users))
