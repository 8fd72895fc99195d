"""The channels-last form of each operator that has one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from ..core.program import Array
from ..graph.editor import Editor
from ..graph.values import OPAQUE, attributes, constant, dims, is_constant, kind, operand, rank
from .rule import need, need_float
from .sampling import resize_attributes
from .transposes import to_last
from .weights import channel_affine, has_constant_weights
from .windows import geometry

RESIZE = "voxwarp.ResizeNearest"


@dataclass
class Moved:
    """This marks an input whose channels are to be moved last."""

    value: ir.Value


@dataclass
class Form:
    kind: str
    inputs: list[Any]  # Each a `Moved`, an array for a new constant, or a value to keep.
    attributes: dict[str, Any] = field(default_factory=dict)
    shift: Array | None = None  # To add to the result.


def convert(editor: Editor, node: ir.Node) -> Form | None:
    """Return a node's channels-last form without changing the graph. May raise `Refusal`."""
    function = ANCHORS.get(kind(node)) or FOLLOWERS.get(kind(node))
    if function is None or node.meta.get(OPAQUE) or rank(node.outputs[0]) not in (4, 5):
        return None
    return function(editor, node)


def _like(node: ir.Node, *rest: Any, **changes: Any) -> Form:
    """Return the same operator on its moved first input, and on `rest` or its other inputs."""
    inputs = [Moved(operand(node, 0)), *(rest or node.inputs[1:])]
    return Form(kind(node), inputs, attributes(node) | changes)


def _new_axis(node: ir.Node, axis: int) -> int:
    ndim = rank(node.outputs[0])
    return to_last(ndim).index(axis % ndim)


def _conv(editor: Editor, node: ir.Node) -> Form | None:
    given = attributes(node)
    need_float(editor, operand(node, 0))
    need(has_constant_weights(node), "the weights are not constant")
    weight: Any = constant(node.inputs[1])
    window: dict[str, Any] = dict(geometry(node, weight.shape[2:]))
    if kind(node) == "Conv" or given.get("group", 1) > 1:
        window["group"] = given.get("group", 1)
    if kind(node) == "ConvTranspose":
        grouped = "group" not in window or editor.target.grouped_transposed
        need(grouped, "a transposed convolution has groups")
        need("output_shape" not in given, "a transposed convolution has an output_shape")
        window["output_padding"] = list(given.get("output_padding", [0] * (weight.ndim - 2)))
    inputs = [Moved(operand(node, 0)), np.moveaxis(weight, 1, -1), operand(node, 2)]
    return Form(f"voxwarp.{node.op_type}", inputs, window)


def _own(editor: Editor, node: ir.Node) -> Form | None:
    if attributes(node)["channels_last"]:
        return None
    maps = [value and Moved(value) for value in node.inputs[3:]]
    return _like(node, *node.inputs[1:3], *maps, channels_last=1)


def _pool(editor: Editor, node: ir.Node) -> Form | None:
    given, kernel = attributes(node), list(attributes(node)["kernel_shape"])
    need_float(editor, operand(node, 0))
    need(len(node.outputs) == 1, "a pool gives its indices")
    window = geometry(node, kernel)
    pads, ndim = window["pads"], len(kernel)
    if given.get("ceil_mode"):
        size, result = (dims(node.inputs[0]) or ())[2:], (dims(node.outputs[0]) or ())[2:]
        need(size and None not in size, "a pool rounds up a dynamic size")
        for axis, (n, m) in enumerate(zip(size, result, strict=True)):
            start = ((m or 0) - 1) * window["strides"][axis] - pads[axis]
            end = start + (kernel[axis] - 1) * window["dilations"][axis] + 1 - (n or 0)
            need(
                kind(node) == "MaxPool" or end <= pads[ndim + axis], "an average has short windows"
            )
            pads[ndim + axis] = max(end, pads[ndim + axis])
    counts_all = kind(node) == "MaxPool" or given.get("count_include_pad") or not any(pads)
    need(counts_all, "an average leaves out its padding")
    mode = "max" if kind(node) == "MaxPool" else "average"
    return Form(
        "voxwarp.Pool", [Moved(operand(node, 0))], {"mode": mode, "kernel_shape": kernel, **window}
    )


def _resize_linear(editor: Editor, node: ir.Node) -> Form | None:
    given = attributes(node)
    if not editor.target.linear_resize or given.get("mode") != "linear" or given.get("antialias"):
        return None
    need_float(editor, operand(node, 0))
    found = resize_attributes(editor, node)
    del found["nearest_mode"]
    return Form("voxwarp.ResizeLinear", [Moved(operand(node, 0))], found)


def _global_average(editor: Editor, node: ir.Node) -> Form | None:
    x, axes = Moved(operand(node, 0)), list(range(1, rank(node.outputs[0]) - 1))
    if editor.opset >= 18:
        return Form("ReduceMean", [x, np.array(axes, np.int64)])
    return Form("ReduceMean", [x], {"axes": axes})


def _batch_norm(editor: Editor, node: ir.Node) -> Form | None:
    if (affine := channel_affine(node, 1)) is None or affine[0].dtype is None:
        return None
    scale, shift = (vector.astype(affine[0].dtype.numpy()) for vector in affine[1:])
    return Form("Mul", [Moved(affine[0]), scale], shift=shift)


def _broadcasting(editor: Editor, node: ir.Node) -> Form | None:
    ndim = rank(node.outputs[0])
    if not all(is_constant(value) or rank(value) in (0, ndim) for value in node.inputs):
        return None
    return Form(kind(node), [value and Moved(value) for value in node.inputs], attributes(node))


def _concat(editor: Editor, node: ir.Node) -> Form | None:
    axis = _new_axis(node, attributes(node)["axis"])
    return Form("Concat", [value and Moved(value) for value in node.inputs], {"axis": axis})


def _split(editor: Editor, node: ir.Node) -> Form | None:
    return _like(node, axis=_new_axis(node, attributes(node).get("axis", 0)))


def _slice(editor: Editor, node: ir.Node) -> Form | None:
    if (axes := constant(operand(node, 3))) is None:
        return None
    moved = np.array([_new_axis(node, axis) for axis in axes], axes.dtype)
    return _like(node, *node.inputs[1:3], moved, operand(node, 4))


def _pad(editor: Editor, node: ir.Node) -> Form | None:
    if (amounts := constant(operand(node, 1))) is None or operand(node, 3) is not None:
        return None
    moved = amounts.reshape(2, -1)[:, to_last(rank(node.outputs[0]))].ravel()
    return _like(node, moved, operand(node, 2))


_Convert = Callable[[Editor, ir.Node], Form | None]
_UNARY = """Abs Cast Ceil Celu Clip Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log
Mish Neg Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Swish Tanh"""
_BROADCASTING = "Add Div Max Mean Min Mul Pow PRelu Sub Sum"

ANCHORS: dict[str, _Convert] = {"Conv": _conv, "ConvTranspose": _conv, "voxwarp.Norm": _own}
FOLLOWERS: dict[str, _Convert] = {
    **dict.fromkeys(_UNARY.split(), lambda editor, node: _like(node)),
    **dict.fromkeys(_BROADCASTING.split(), _broadcasting),
    "AveragePool": _pool,
    "BatchNormalization": _batch_norm,
    "Concat": _concat,
    "GlobalAveragePool": _global_average,
    "MaxPool": _pool,
    "Pad": _pad,
    "Resize": _resize_linear,
    "Slice": _slice,
    "Split": _split,
    RESIZE: _own,
}
