"""Turns a run of standard nodes into a model of its own for ONNX Runtime."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from .values import dims, is_static, numpy_dtype, operand, reads

# Smaller constants stay in the model, where ONNX Runtime's shape inference can read them.
_INLINE_BYTES = 1024
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "MultiHeadAttention", "Einsum"}


def free_values(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """List the values that the nodes read and don't make themselves."""
    made = {value for node in nodes for value in node.outputs}
    return list(dict.fromkeys(v for node in nodes for v in reads(node) if v not in made))


def extract(
    model: ir.Model, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], bound: bool = True
) -> tuple[onnx.ModelProto, list[ir.Value], list[ir.Value]]:
    """Return a model of the nodes, its inputs, and the constants that it needs from outside."""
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


def peak_bytes(nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> int:
    """Return the most memory that the nodes' results hold at once.

    `outputs` and tensors of unknown shape are not counted.
    """
    last_read = {value: index for index, node in enumerate(nodes) for value in reads(node)}
    changes = [0] * (len(nodes) + 1)
    for index, node in enumerate(nodes):
        for value in set(node.outputs) - set(outputs):
            if is_static(value) and (kind := numpy_dtype(value)) is not None:
                size = math.prod(n or 0 for n in dims(value) or ()) * kind.itemsize
                changes[index] += size
                changes[last_read.get(value, index) + 1] -= size
    return max(itertools.accumulate(changes))


def work(nodes: Sequence[ir.Node]) -> int:
    """Estimate the nodes' time, as a number of element-wise operations."""

    def size(value: ir.Value | None) -> int:
        return math.prod(n or 1 for n in dims(value) or ())

    total = 0
    for node in nodes:
        elements = max(map(size, [*node.inputs, *node.outputs]))
        if node.op_type in _PRODUCTS:
            elements *= 1 + math.isqrt(size(operand(node, 1))) // 16
        total += elements
    return total


def merge(models: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    """Build one model that can run any one of several segments, so that they share a session.

    Segment k is the branch of an If on the input "run/k". Its tensors are "in/NAME" and "out/NAME"
    outside. A segment that is not to run passes on an empty input, "nothing/TYPE", at no cost.
    """
    helper, merged = onnx.helper, onnx.ModelProto(ir_version=models[0].ir_version)
    merged.opset_import.extend(models[0].opset_import)
    inputs, weights, outer = {}, {}, merged.graph
    for index, graph in enumerate(model.graph for model in models):
        run, skip = onnx.GraphProto(name="run"), onnx.GraphProto(name="skip")
        inputs[f"run/{index}"] = helper.make_tensor_type_proto(onnx.TensorProto.BOOL, [])
        for value in graph.input:
            inputs[f"in/{value.name}"] = value.type
            run.node.append(helper.make_node("Identity", [f"in/{value.name}"], [value.name]))
        run.node.extend(graph.node)
        run.output.extend(graph.output)
        for tensor in graph.initializer:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                weights[tensor.name] = tensor
            else:
                run.initializer.append(tensor)
        for value in graph.output:
            element = value.type.tensor_type.elem_type
            nothing = f"nothing/{helper.tensor_dtype_to_np_dtype(element)}"
            inputs[nothing] = helper.make_tensor_type_proto(element, [0])
            skip.node.append(helper.make_node("Identity", [nothing], [value.name]))
            skip.output.append(helper.make_tensor_value_info(value.name, element, [0]))
            outer.output.append(helper.make_tensor_value_info(f"out/{value.name}", element, None))
        results = [f"out/{value.name}" for value in graph.output]
        branches = {"then_branch": run, "else_branch": skip}
        outer.node.append(helper.make_node("If", [f"run/{index}"], results, **branches))
    outer.name = "segments"
    outer.input.extend(helper.make_value_info(name, each) for name, each in inputs.items())
    outer.initializer.extend(weights.values())
    return merged
