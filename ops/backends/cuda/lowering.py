"""Fits an optimised graph to CUDA: cuDNN keeps the convolutions, our kernels take the rest."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir

from ...compile.partition import EXACT, as_step
from ...core.program import Step
from ...graph.editor import Editor
from ...graph.values import (
    OPAQUE,
    attributes,
    is_private,
    kind,
    numpy_dtype,
    operand,
    producer,
    rank,
    static_shape,
)
from ...operators import DOMAIN
from ...passes import epilogues
from ...passes.precision import coordinate_nodes, to_float16
from ...passes.rule import Report, apply
from . import endings, expansions, overflow
from .operators import RESIZE_CONCAT

# From opset 22 on, ONNX Runtime puts Elu, MaxPool and others on the CPU.
_LAST_GOOD_OPSET = 21
_LARGE_CONCAT_ELEMENTS = 1 << 20
_PRODUCTS = ("MatMul", "Gemm", "Einsum")


def lower(editor: Editor, precision: str) -> Iterator[Step | ir.Node]:
    if precision == "fp16":
        to_float16(editor)
    # Only now, since what must stay float32 can't be fused into a float16 convolution.
    apply(editor, epilogues.RULES, Report())
    endings.take_from_cudnn(editor)
    expansions.to_runtime_operators(editor)
    for node in editor.nodes():
        _drop_unit_batch(editor, node)
        expansions.mend_average_pool(editor, node)
    if precision == "fp16":
        overflow.watch(editor)
    for node in coordinate_nodes(editor.graph):
        if node.op_type in _PRODUCTS and node.outputs[0].dtype == ir.DataType.FLOAT:
            node.meta[EXACT] = True
    if editor.opset > _LAST_GOOD_OPSET and all(map(_reads_the_same_earlier, editor.graph)):
        editor.opset = editor.model.opset_imports[""] = _LAST_GOOD_OPSET
    for node in editor.graph:
        # A resize that a concatenation has taken in is left without readers, and is not planned.
        ours = node.domain in (DOMAIN, endings.DOMAIN)
        yield as_step(node) if ours else _concat_step(node) or node


def _drop_unit_batch(editor: Editor, node: ir.Node) -> None:
    """For a matrix times a stack of one matrix, ONNX Runtime would upload pointers on each run."""
    if kind(node) != "MatMul" or node.meta.get(OPAQUE) or rank(operand(node, 0)) != 2:
        return
    *batch, rows, columns = 1, *static_shape(operand(node, 1))
    if len(batch) > 1 and math.prod(batch) == 1:
        right = editor.add(
            "Reshape", [operand(node, 1), editor.constant([rows, columns], np.int64)]
        )
        product = editor.add("MatMul", [operand(node, 0), right])
        shape = editor.constant(static_shape(node.outputs[0]), np.int64)
        editor.replace(node.outputs[0], editor.add("Reshape", [product, shape]))


def _reads_the_same_earlier(node: ir.Node) -> bool:
    """Later opsets mostly add number types, which a tensor of ours does not have."""
    if node.domain:
        return True
    if node.meta.get(OPAQUE) or not onnx.defs.has(node.op_type, _LAST_GOOD_OPSET):
        return False
    schema = onnx.defs.get_schema(node.op_type, _LAST_GOOD_OPSET)
    typed = all(numpy_dtype(value) is not None for value in node.inputs if value is not None)
    return typed and node.attributes.keys() <= schema.attributes.keys()


def _concat_step(node: ir.Node) -> Step | None:
    """With a resize, or where our wide accesses are worth a cut between segments."""
    if kind(node) != "Concat" or node.meta.get(OPAQUE) or rank(node.outputs[0]) not in (4, 5):
        return None
    count = rank(node.outputs[0])
    axis = attributes(node)["axis"] % count
    if axis not in (1, count - 1):
        return None
    names, parts = [], []
    for value in filter(None, node.inputs):
        resize = producer(value, "voxwarp.ResizeNearest")
        fused = resize and is_private(value) and attributes(resize)["channels_last"] == (axis != 1)
        names.append((operand(resize, 0) if resize and fused else value).name or "")
        parts.append(attributes(resize) if resize and fused else None)
    if not any(parts) and math.prod(static_shape(node.outputs[0])) < _LARGE_CONCAT_ELEMENTS:
        return None
    details = {"parts": parts, "channels_last": axis != 1}
    return Step(RESIZE_CONCAT, names, [node.outputs[0].name or ""], details)
