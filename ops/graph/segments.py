"""Turns a run of standard nodes into a model of its own for ONNX Runtime."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from .values import dims, is_static, numpy_dtype, operand, reads

# Smaller constants stay in the model, where ONNX Runtime's shape inference can read them.
_INLINE_BYTES = 1024
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "MultiHeadAttention", "Einsum"}


def free_values(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """What the nodes read and don't make themselves."""
    made = {value for node in nodes for value in node.outputs}
    return list(dict.fromkeys(v for node in nodes for v in reads(node) if v not in made))


def extract(
    model: ir.Model, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], bound: bool = True
) -> tuple[onnx.ModelProto, list[ir.Value], list[ir.Value]]:
    """The model, its inputs, and the constants that it needs as external initializers."""
    proto = onnx.ModelProto(ir_version=model.ir_version)
    proto.opset_import.extend(
        onnx.helper.make_opsetid(*pair) for pair in model.opset_imports.items()
    )
    graph = proto.graph
    graph.name = "segment"
    for node in nodes:
        ir.serde.serialize_node_into(graph.node.add(), node)
    inputs, weights = [], []
    for value in free_values(nodes):
        tensor = value.const_value
        if tensor is None:
            inputs.append(value)
            ir.serde.serialize_value_into(graph.input.add(), value)
        elif tensor.nbytes > _INLINE_BYTES and numpy_dtype(value) is not None:
            weights.append(value)
            stub = graph.initializer.add(name=value.name, dims=tensor.shape.numpy())
            stub.data_type, stub.data_location = tensor.dtype.value, onnx.TensorProto.EXTERNAL
            stub.external_data.add(key="location", value="memory")
        else:
            graph.initializer.append(onnx.numpy_helper.from_array(tensor.numpy(), value.name))
    for value in outputs:
        if bound and is_static(value):
            ir.serde.serialize_value_into(graph.output.add(), value)
        else:
            graph.output.add(name=value.name)
    return proto, inputs, weights


def work(nodes: Sequence[ir.Node]) -> int:
    """A rough count of element-wise operations that would take as long."""

    def size(value: ir.Value | None) -> int:
        return math.prod(n or 1 for n in dims(value) or ())

    total = 0
    for node in nodes:
        elements = max(map(size, [*node.inputs, *node.outputs]))
        if node.op_type in _PRODUCTS:
            elements *= 1 + math.isqrt(size(operand(node, 1))) // 16
        total += elements
    return total
