"""Mixed precision: layers with weights compute in float16, and what is sensitive does not.

Three kinds of node: those with weights become float16; those that only move or bend values follow
their inputs; and all others (softmax, reductions, division, powers and so on) stay float32, as do
attention, sampling coordinates, and the model's inputs and outputs.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ..graph.editor import Editor
from ..graph.values import OPAQUE, constant, is_constant, kind, operand, reads, subgraphs
from ..operators import DOMAIN, OPERATORS

_WEIGHTED = {
    "Conv", "ConvTranspose", "Gemm", "MatMul", "com.microsoft.NhwcConv",
    "voxwarp.Conv", "voxwarp.ConvTranspose",
}  # fmt: skip
_ATTENTION = {"MatMul", "com.microsoft.MultiHeadAttention"}
_FOLLOWING = {
    "Add", "Sub", "Mul", "Concat", "Relu", "LeakyRelu", "PRelu", "Elu", "Gelu", "MaxPool",
    "AveragePool", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Split",
    "Slice", "DepthToSpace", "SpaceToDepth",
}  # fmt: skip
# These follow their first input. Only the listed inputs change type.
_PARTLY_FOLLOWING = {
    **{f"{DOMAIN}.{name}": operator.same_type for name, operator in OPERATORS.items()},
    "Resize": (0,),
}
_SAMPLERS = {"GridSample", "voxwarp.GridSample", "voxwarp.AffineGridSample"}
# A weight tensor's largest value must be within these, or float16 loses it.
_SMALLEST, _LARGEST = 1e-3, 65504

_HALF, _SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT


def to_float16(editor: Editor, *, attention: bool = False) -> int:
    """Returns how many nodes changed. With `attention`, its products become float16 too."""
    pinned = _pinned(editor.graph)
    halved: set[ir.Value] = set()
    copies: dict[ir.Value, ir.Value] = {}
    changed = 0
    for node in editor.nodes():
        places = [] if node in pinned else _half_inputs(node, halved, attention)
        for index, value in enumerate(node.inputs):
            if value is not None and (index in places) != (value in halved):
                if value not in copies:
                    copies[value] = _converted(editor, value)
                node.replace_input_with(index, copies[value])
                editor.discard(value)
        if places:
            changed += 1
            for output in node.outputs:
                if output.dtype == _SINGLE:
                    output.type = ir.TensorType(_HALF)
                    halved.add(output)
    return changed


def _converted(editor: Editor, value: ir.Value) -> ir.Value:
    if (array := constant(value)) is not None:
        return editor.constant(array, np.float16)
    return editor.add("Cast", [value], to=int(_SINGLE if value.dtype == _HALF else _HALF))


def _has_weights(node: ir.Node) -> bool:
    return kind(node) in _WEIGHTED and is_constant(operand(node, 1))


def _pinned(graph: ir.Graph) -> set[ir.Node]:
    """Nodes that stay float32 because of who reads them."""
    seen = [*graph.outputs, *(v for node in graph if any(subgraphs(node)) for v in reads(node))]
    pinned = {node for value in seen if (node := value.producer()) is not None}
    return pinned | coordinate_nodes(graph)


def coordinate_nodes(graph: ir.Graph) -> set[ir.Node]:
    """Those that work out where a sampler reads."""
    coordinates: set[ir.Node] = set()
    pending = [operand(node, 1) for node in graph if kind(node) in _SAMPLERS]
    while pending:  # back to the convolutions that predict them
        node = pending.pop().producer()
        if node and node not in coordinates and not (_has_weights(node) and "Conv" in node.op_type):
            coordinates.add(node)
            pending += reads(node)
    return coordinates


def _half_inputs(node: ir.Node, halved: set[ir.Value], attention: bool) -> list[int]:
    """The inputs that the node takes in float16; none if it stays float32."""
    name, inputs = kind(node), dict(enumerate(node.inputs))
    floats = {i: v for i, v in inputs.items() if v in halved or (v and v.dtype == _SINGLE)}
    if node.meta.get(OPAQUE) or node.outputs[0].dtype != _SINGLE or 0 not in floats:
        return []
    computed = [value for value in floats.values() if not is_constant(value)]
    if name in _PARTLY_FOLLOWING and name not in _WEIGHTED:
        floats = {i: v for i, v in floats.items() if i in _PARTLY_FOLLOWING[name]}
        wanted = floats[0] in halved
    elif name in _FOLLOWING:
        squares = name == "Mul" and inputs[0] is inputs[1]
        feeds_weights = name == "Concat" and all(map(_has_weights, node.outputs[0].consumers()))
        wanted = bool(computed) and not squares and (feeds_weights or halved.issuperset(computed))
    else:
        wanted = _has_weights(node) or (attention and name in _ATTENTION)
    for index, value in floats.items() if wanted else ():
        if (array := constant(value)) is not None:
            peak = max(array.max(initial=0), -array.min(initial=0))
            is_factor = name == "Mul" or (index == 1 and name in _WEIGHTED)
            wanted &= bool(peak <= _LARGEST and not (is_factor and 0 < peak < _SMALLEST))
    return list(floats) if wanted else []
