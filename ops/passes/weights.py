"""Rules that move work into a convolution's weights and attributes. Standard operators only."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ..core.program import Array
from ..graph.editor import Editor
from ..graph.values import (
    attributes,
    constant,
    dims,
    is_constant,
    is_private,
    kind,
    operand,
    per_channel,
    producer,
    scalar,
)
from .rule import Rule, Rules, need
from .windows import geometry

AFFINE_KINDS = ("Add", "Sub", "Mul", "Div", "BatchNormalization")


def channel_affine(node: ir.Node, axis: int) -> tuple[ir.Value, Array, Array] | None:
    """Return (x, scale, shift) in float64, if the node is `x * scale + shift` by channel."""
    if kind(node) == "BatchNormalization":
        given = attributes(node)
        if (
            axis != 1
            or len(node.outputs) > 1
            or given.get("training_mode")
            or not given.get("spatial", 1)
        ):
            return None
        if not all(map(is_constant, node.inputs[1:])):
            return None
        gain, bias, mean, variance = (np.asarray(constant(v), float) for v in node.inputs[1:])
        scale = gain / np.sqrt(variance + given.get("epsilon", 1e-5))
        return operand(node, 0), scale, bias - mean * scale
    flipped = is_constant(node.inputs[0])
    x, other = node.inputs[::-1] if flipped else node.inputs
    if x is None or x.dtype is None or not x.dtype.is_floating_point() or len(dims(x) or ()) < 3:
        return None
    numbers = per_channel(other, x, axis)
    if numbers is None or not np.isfinite(numbers := numbers.astype(float)).all():
        return None
    one, zero = np.ones_like(numbers), np.zeros_like(numbers)
    if kind(node) == "Div":
        return None if flipped or not numbers.all() else (x, 1 / numbers, zero)
    if kind(node) == "Sub":
        return (x, -one, numbers) if flipped else (x, one, -numbers)
    return (x, one, numbers) if kind(node) == "Add" else (x, numbers, zero)


def has_constant_weights(conv: ir.Node) -> bool:
    return all(value is None or is_constant(value) for value in conv.inputs[1:3])


class Scaled(NamedTuple):
    """This matches a node whose result is multiplied and shifted, channel by channel."""

    node: ir.Node
    scale: Array
    shift: Array


class AffineIntoConv(Rule[Scaled]):
    name = "batch norm or scaling folded into weights"
    kinds = AFFINE_KINDS

    def check(self, editor: Editor, node: ir.Node) -> Scaled | None:
        affine = channel_affine(node, 1)
        if affine is None or (conv := producer(affine[0], "Conv", "ConvTranspose")) is None:
            return None
        need(has_constant_weights(conv), "the weights are not constant")
        need(is_private(affine[0]), "the convolution's output is also used elsewhere")
        need(kind(conv) == "Conv" or attributes(conv).get("group", 1) == 1, "it has groups")
        return Scaled(conv, *affine[1:])

    def rewrite(self, editor: Editor, node: ir.Node, match: Scaled) -> None:
        conv, scale, shift = match
        weight = operand(conv, 1)
        dtype = weight.dtype.numpy()
        if (scale != 1).any():
            array: Any = constant(weight)
            factors = scale.reshape(-1, *[1] * (array.ndim - (1 if kind(conv) == "Conv" else 2)))
            weight = editor.constant(array * factors.astype(np.promote_types(dtype, "f")), dtype)
        if (bias := constant(operand(conv, 2))) is not None:
            shift = shift + bias * scale
        inputs = [conv.inputs[0], weight, editor.constant(shift, dtype)]
        editor.replace(node.outputs[0], editor.add(kind(conv), inputs, **attributes(conv)))


class _Padded(NamedTuple):
    x: ir.Value
    window: dict[str, list[int]]


class PadIntoConv(Rule[_Padded]):
    name = "padding folded into a convolution"
    kinds = ("Conv",)

    def check(self, editor: Editor, node: ir.Node) -> _Padded | None:
        pad, weight = producer(node.inputs[0], "Pad"), dims(node.inputs[1])
        if pad is None or weight is None or None in weight:
            return None
        amounts, fill = constant(operand(pad, 1)), operand(pad, 2)
        if amounts is None or operand(pad, 3) is not None:
            return None
        amounts = amounts.reshape(2, -1)
        zeros = attributes(pad).get("mode", "constant") == "constant" and (
            fill is None or scalar(fill) == 0
        )
        need(zeros, "it is not with zeros")
        need(amounts.min() >= 0 and not amounts[:, :2].any(), "it crops, or pads the channels")
        window = geometry(node, weight[2:])  # type: ignore[arg-type]
        window["pads"] = (window["pads"] + amounts[:, 2:].ravel()).tolist()
        return _Padded(operand(pad, 0), window)

    def rewrite(self, editor: Editor, node: ir.Node, match: _Padded) -> None:
        given = {"group": attributes(node).get("group", 1), **match.window}
        editor.replace(node.outputs[0], editor.add("Conv", [match.x, *node.inputs[1:]], **given))


RULES: Rules = [AffineIntoConv(), PadIntoConv()]
