"""Infers all shapes, and computes now what doesn't depend on the inputs' values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..core import runtime
from ..core.program import Array
from ..graph import segments
from ..graph.editor import Editor
from ..graph.values import attributes, constant, dims, is_constant, kind, operand, scalar, subgraphs
from .rule import Report

_NEVER = {
    "AffineGrid",  # Better fused into the sampling than stored.
    "Bernoulli",
    "DequantizeLinear",
    "Dropout",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
# A result may have this many more elements than its inputs.
_GROWTH = 1 << 20


def fold(editor: Editor, report: Report | None = None) -> None:
    for node in editor.nodes():
        if kind(node) == "If" and is_constant(node.inputs[0]):
            _inline_branch(editor, node)
            continue
        editor.infer(node)
        output = node.outputs[0]
        if output.is_graph_output():
            continue
        if _passes_through(node):
            editor.replace(output, node.inputs[0])  # type: ignore[arg-type]
        elif (results := _evaluate(editor, node)) is not None:
            if report is not None and kind(node) != "Constant":
                report.applied["constant folded"] += 1
            for value, result in zip(node.outputs, results, strict=True):
                if value.uses():
                    editor.replace(value, editor.constant(result))


def _passes_through(node: ir.Node) -> bool:
    if kind(node) == "Dropout":
        training = (
            len(node.inputs) > 2 and node.inputs[2] is not None and scalar(node.inputs[2]) != 0
        )
        return not training and not any(mask.uses() for mask in node.outputs[1:])
    if kind(node) == "Cast":
        return node.inputs[0].dtype == attributes(node)["to"]  # type: ignore[union-attr]
    if kind(node) == "Pad":  # As MONAI's U-Nets have, for sizes that don't halve evenly.
        amounts = constant(operand(node, 1))
        return amounts is not None and not amounts.any()
    return kind(node) == "Identity"


def _evaluate(editor: Editor, node: ir.Node) -> list[Any] | None:
    if kind(node) == "Constant":
        tensor = None
        if "sparse_value" not in node.attributes:
            tensor = ir.convenience.get_const_tensor(node.outputs[0])
        return None if tensor is None or tensor.dtype == ir.DataType.STRING else [tensor.numpy()]
    if kind(node) in ("Shape", "Size"):
        shape: Any = dims(node.inputs[0])
        if shape is not None:
            shape = shape[attributes(node).get("start") : attributes(node).get("end")]
        if shape is None or None in shape:
            return None
        return [np.array(shape if kind(node) == "Shape" else math.prod(shape), np.int64)]
    inputs = [value for value in node.inputs if value is not None]
    if not _may_fold(node) or not all(map(is_constant, inputs)):
        return None
    if sum(map(_elements, node.outputs)) > sum(map(_elements, inputs)) + _GROWTH:
        return None
    return _run(editor, [node], node.outputs)


def _may_fold(node: ir.Node) -> bool:
    plain = not node.domain and node.op_type not in _NEVER and not any(subgraphs(node))
    return plain and all(value.name for value in node.outputs)


def _makers(value: ir.Value | None) -> set[ir.Node] | None:
    """Return the nodes that compute a value from constants, or None if it depends on an input."""
    found, pending = set[ir.Node](), [value]
    while pending:
        if (value := pending.pop()) is None or is_constant(value) or value.producer() in found:
            continue
        if (node := value.producer()) is None or not _may_fold(node):
            return None
        found.add(node)
        pending += node.inputs
    return found


def is_computable(value: ir.Value | None) -> bool:
    """Tell whether a value is a constant, or would be one if it were not too large to fold."""
    return _makers(value) is not None


def evaluated(editor: Editor, value: ir.Value) -> Array | None:
    """Return the numbers of a value that `is_computable`, or None if ONNX Runtime fails on it."""
    if not (makers := _makers(value)):
        return constant(value)
    results = _run(editor, [node for node in editor.graph if node in makers], [value])
    return results[0] if results else None


def _elements(value: ir.Value) -> int:
    return math.prod(n or 1 for n in dims(value) or ())


def _run(editor: Editor, nodes: list[ir.Node], outputs: Sequence[ir.Value]) -> list[Any] | None:
    """Compute nodes in ONNX Runtime, so that the results are those the plain graph would give."""
    model, _, weights = segments.extract(editor.model, nodes, outputs, bound=False)
    try:
        with runtime.failures():
            arrays = {v.name or "": np.ascontiguousarray(constant(v)) for v in weights}
            options, _alive = runtime.session_options(1, arrays)
            ort = runtime.onnxruntime()
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            session = ort.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
            )
            results = session.run(None, {})
    except runtime.RuntimeFailure:
        return None
    numbers = all(isinstance(r, np.ndarray) and r.dtype.kind in "biuf" for r in results)
    return [result.copy() for result in results] if numbers else None


def _inline_branch(editor: Editor, node: ir.Node) -> None:
    """Replace an If by the branch that it takes. Its nodes go after the If, to be visited next."""
    taken = "then_branch" if scalar(node.inputs[0]) else "else_branch"
    branch = node.attributes[taken].as_graph()
    results, children = list(branch.outputs), list(branch)
    branch.outputs.clear()
    for name in list(branch.initializers):
        value = branch.initializers.pop(name)
        value.name = editor.fresh_name()
        editor.graph.register_initializer(value)
    branch.remove(children)
    for value in (value for child in children for value in child.outputs if value.name):
        value.name, value.shape = editor.fresh_name(), None
    editor.graph.insert_after(node, children)
    for output, result in zip(node.outputs, results, strict=True):
        output.replace_all_uses_with(result)
    editor.discard(node.outputs[0])
