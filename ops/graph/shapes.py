"""Shape inference, one node at a time, through ONNX's operators and ours."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..operators import DOMAIN, OPERATORS
from ..operators.schema import Shape
from .values import attributes, constant, dims, is_constant, is_static, kind, operand, subgraphs

_SHAPE_DATA_ELEMENTS = 64


class ShapeConflict(Exception):
    """A node's inputs don't fit together."""


def _attention_shape(
    attributes: Any, query: Shape, key: Any = None, value: Any = None, *_: Any
) -> Shape:
    return (*query[:2], value[2] if value is not None and len(value) == 3 else query[2])


def _nhwc_conv_shape(attributes: Any, x: Shape, weight: Shape, *_: Any) -> Shape:
    return OPERATORS["Conv"].shape({"group": 1, **attributes}, x, weight)


# ONNX Runtime's own operators, in the forms that our passes write.
_CONTRIB: dict[str, Callable[..., Shape]] = {
    "com.microsoft.MultiHeadAttention": _attention_shape,
    "com.microsoft.NhwcConv": _nhwc_conv_shape,
}
OURS = "voxwarp 1"
"""We mark the nodes that we wrote with this doc string, to tell them from other forms of the same
operator.

Optimised graphs store it.
"""


def infer(node: ir.Node, opsets: dict[str, int]) -> None:
    """Set what can be known of the types and shapes of the node's outputs."""
    if node.domain == DOMAIN:
        _infer_by(node, OPERATORS[node.op_type].shape)
    elif kind(node) in _CONTRIB and node.doc_string == OURS:
        _infer_by(node, _CONTRIB[kind(node)])
    elif not any(subgraphs(node)) and all(v is None or v.type is not None for v in node.inputs):
        _infer_standard(node, opsets)
        if kind(node) in ("Resize", "Upsample"):
            _round_like_the_runtime(node)
        elif kind(node) == "Reshape":
            _check_element_count(node)
        elif kind(node) in ("AveragePool", "LpPool", "MaxPool"):
            _distrust_windows_in_the_padding(node)


def _infer_by(node: ir.Node, function: Callable[..., Shape]) -> None:
    first, output = operand(node, 0), node.outputs[0]
    output.type = first.type
    if any(value is not None and value.shape is None for value in node.inputs):
        return
    try:
        shape = function(attributes(node), *map(dims, node.inputs))
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise ShapeConflict(f"{node.op_type}: {error}") from error
    output.shape = first.shape.copy() if node.op_type == "Norm" else ir.Shape(shape)


def _infer_standard(node: ir.Node, opsets: dict[str, int]) -> None:
    types, data = {}, {}
    for value in filter(None, node.inputs):
        types[value.name or ""] = proto = onnx.TypeProto()
        ir.serde.serialize_type_into(proto, value.type)  # type: ignore[arg-type]
        if value.shape is not None:
            ir.serde.serialize_shape_into(proto, value.shape)
        if value.const_value is not None and value.const_value.size <= _SHAPE_DATA_ELEMENTS:
            data[value.name or ""] = ir.serde.serialize_tensor(value.const_value)
    try:
        schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
        inferred = onnx.shape_inference.infer_node_outputs(
            schema,
            ir.serde.serialize_node(node),
            types,
            data,
            opset_imports=[onnx.helper.make_opsetid(*pair) for pair in opsets.items()],
        )
    except Exception:  # Whatever ONNX can't work out, ONNX Runtime will run or report.
        return
    for output in node.outputs:
        if (found := inferred.get(output.name or "")) is not None:
            output.type = ir.serde.deserialize_type_proto_for_type(found) or output.type
            if (shape := ir.serde.deserialize_type_proto_for_shape(found)) is not None:
                output.shape = shape


def _check_element_count(node: ir.Node) -> None:
    """Refuse a reshape to another element count, whose view would overrun its memory."""
    before, after = (dims(value) or () for value in (node.inputs[0], node.outputs[0]))
    known = all(is_static(value) for value in (operand(node, 0), node.outputs[0]))
    if known and math.prod(n or 0 for n in before) != math.prod(n or 0 for n in after):
        raise ShapeConflict(f"Reshape: {before} can't become {after}")


def _round_like_the_runtime(node: ir.Node) -> None:
    """Round a Resize's sizes in float32, as ONNX Runtime does.

    ONNX's inference uses float64, in which 10 * 0.7 gives another size.
    """
    scales = operand(node, 1 if len(node.inputs) == 2 else 2)
    before, after = dims(node.inputs[0]), node.outputs[0].shape
    if not is_constant(scales) or before is None or after is None:
        return
    factors: Any = constant(scales)
    shape = list(after)
    for axis, factor in zip(
        attributes(node).get("axes", range(len(before))), factors, strict=False
    ):
        if (size := before[axis]) is not None:
            shape[axis] = int(np.float32(size) * np.float32(factor))
    node.outputs[0].shape = ir.Shape(shape)


def _distrust_windows_in_the_padding(node: ir.Node) -> None:
    """Forget the shape of a pool whose last window begins past its input.

    Before opset 22 ONNX counts that window. ONNX Runtime expects that shape of a bound output and
    then computes another, so no buffer can be planned.
    """
    given, before, after = attributes(node), dims(node.inputs[0]), dims(node.outputs[0])
    if not given.get("ceil_mode") or before is None or after is None:
        return
    strides, pads = given.get("strides", [1] * len(before)), given.get("pads", [0] * len(before))
    for size, count, stride, pad in zip(before[2:], after[2:], strides, pads, strict=False):
        if size and count and (count - 1) * stride >= size + pad:
            node.outputs[0].shape = None
