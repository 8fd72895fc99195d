"""Fits an optimised graph to CUDA: cuDNN keeps the convolutions, our kernels take the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ...compile.partition import as_step
from ...core.program import Step
from ...graph.editor import Editor
from ...graph.values import (
    OPAQUE,
    attributes,
    constant,
    is_private,
    kind,
    numpy_dtype,
    operand,
    producer,
    rank,
    static_shape,
)
from ...operators import DOMAIN
from ...passes.precision import to_float16
from ...passes.transposes import channels_first, channels_last
from .operators import RESIZE_CONCAT

# From opset 22 on, ONNX Runtime puts Elu, MaxPool and others on the CPU.
_LAST_GOOD_OPSET = 21
_LARGE_CONCAT_ELEMENTS = 1 << 20


def lower(editor: Editor, precision: str) -> Iterator[Step | ir.Node]:
    if precision == "fp16":
        to_float16(editor)
    to_runtime_operators(editor)
    for node in editor.nodes():
        _drop_unit_batch(editor, node)
    if editor.opset > _LAST_GOOD_OPSET and all(map(_reads_the_same_earlier, editor.graph)):
        editor.opset = editor.model.opset_imports[""] = _LAST_GOOD_OPSET
    for node in editor.graph:
        # A resize that a concatenation has taken in is left without readers, and is not planned.
        yield as_step(node) if node.domain == DOMAIN else _concat_step(node) or node


def to_runtime_operators(editor: Editor) -> None:
    """Our channels-last convolutions and pooling, as operators that ONNX Runtime gives to cuDNN."""
    for node in editor.nodes():
        if (expand := _EXPANSIONS.get(kind(node))) is not None:
            editor.replace(node.outputs[0], expand(editor, node))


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


def _geometry(node: ir.Node, *more: str) -> dict[str, Any]:
    return {name: attributes(node)[name] for name in ("strides", "dilations", "pads", *more)}


def _conv(editor: Editor, node: ir.Node) -> ir.Value:
    x, weight, bias = (operand(node, index) for index in range(3))
    # Without kernel_shape, ONNX Runtime infers a wrong shape for a 3D NhwcConv.
    geometry = _geometry(node, "group") | {"kernel_shape": list(weight.shape[1:-1])}
    return _finish(
        editor, node, editor.add("com.microsoft.NhwcConv", [x, weight, bias], **geometry)
    )


def _conv_transpose(editor: Editor, node: ir.Node) -> ir.Value:
    """ONNX Runtime has it channels-last only inside, and cancels these Transposes to get there."""
    x, weight, bias = (operand(node, index) for index in range(3))
    taps = constant(weight)
    weight = (
        channels_first(editor, weight)
        if taps is None
        else editor.constant(np.ascontiguousarray(np.moveaxis(taps, -1, 1)))
    )
    inputs = [channels_first(editor, x), weight, bias]
    # Uneven pads would send it to the CPU, so what is uneven is cut off afterwards.
    geometry = _geometry(node, "output_padding")
    before, after = np.reshape(geometry["pads"], (2, -1))
    even = np.minimum(before, after)
    geometry["pads"] = even.tolist() * 2
    y = channels_last(editor, editor.add("ConvTranspose", inputs, **geometry))
    if (before != after).any():
        ends = np.where(after > even, even - after, np.iinfo(np.int64).max)
        bounds = (before - even, ends, 1 + np.arange(len(even)))
        y = editor.add("Slice", [y, *(editor.constant(each, np.int64) for each in bounds)])
    return _finish(editor, node, y)


def _pool(editor: Editor, node: ir.Node) -> ir.Value:
    geometry = _geometry(node, "kernel_shape")
    if set(geometry["dilations"]) == {1}:
        del geometry["dilations"]  # Older opsets don't know it.
    x = channels_first(editor, operand(node, 0))
    if attributes(node)["mode"] == "max":
        return channels_last(editor, editor.add("MaxPool", [x], **geometry))
    return channels_last(editor, editor.add("AveragePool", [x], count_include_pad=1, **geometry))


def _finish(editor: Editor, node: ir.Node, y: ir.Value) -> ir.Value:
    """The residual and the activation, as operators that every opset has on CUDA."""
    if (residual := operand(node, 3)) is not None:
        y = editor.add("Add", [y, residual])
    given = attributes(node)

    def number(value: Any) -> ir.Value:
        with np.errstate(over="ignore"):
            return editor.constant(np.asarray(value).astype(numpy_dtype(y)))

    match name := given["activation"]:
        case "":
            return y
        case "LeakyRelu" | "Elu":
            return editor.add(name, [y], alpha=given["alpha"])
        case "PRelu":
            return editor.add(name, [y, number(given["slopes"])])
        case "Clip":
            return editor.add(
                "Min", [editor.add("Max", [y, number(given["alpha"])]), number(given["beta"])]
            )
        case "Silu":
            return editor.add("Mul", [y, editor.add("Sigmoid", [y])])
        case "HardSwish":
            return editor.add("Mul", [y, editor.add("HardSigmoid", [y], alpha=1 / 6, beta=0.5)])
        case "Gelu":
            erf = editor.add("Erf", [editor.add("Div", [y, number(2**0.5)])])
            doubled = editor.add("Mul", [y, editor.add("Add", [erf, number(1)])])
            return editor.add("Mul", [doubled, number(0.5)])  # ONNX Runtime fuses this form.
    return editor.add(name, [y])


_EXPANSIONS: dict[str, Callable[[Editor, ir.Node], ir.Value]] = {
    "voxwarp.Conv": _conv,
    "voxwarp.ConvTranspose": _conv_transpose,
    "voxwarp.Pool": _pool,
}
