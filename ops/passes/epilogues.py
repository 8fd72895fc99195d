"""Fuses a residual and an activation into the operator that makes their input."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
import onnx_ir as ir

from ..graph.editor import Editor
from ..graph.values import (
    attributes,
    constant,
    is_private,
    kind,
    operand,
    other_operand,
    producer,
    rank,
    same_shape,
    scalar,
)
from . import activations
from .rule import Rule, Rules, need

_CONVOLUTIONS = ("voxwarp.Conv", "voxwarp.ConvTranspose")


class ActivateNorm(Rule[activations.Activated]):
    name = "activation fused"
    kinds: ClassVar[tuple[str, ...]] = ("voxwarp.Norm",)

    def check(self, editor: Editor, node: ir.Node) -> activations.Activated | None:
        given, output = attributes(node), node.outputs[0]
        if given["activation"]:
            return None
        match = activations.after(output, -1 if given.get("channels_last", 1) else 1)
        return match if match and rank(match.result) == rank(output) else None

    def rewrite(self, editor: Editor, node: ir.Node, match: activations.Activated) -> None:
        given = attributes(node) | match.activation
        editor.replace(match.result, editor.add(kind(node), node.inputs, **given))


class ActivateConv(ActivateNorm):
    kinds = _CONVOLUTIONS


class FuseResidual(Rule[ir.Node]):
    name = "residual fused into a convolution"
    kinds = ("Add",)

    def check(self, editor: Editor, node: ir.Node) -> ir.Node | None:
        convs = [
            conv
            for conv in (producer(value, *_CONVOLUTIONS) for value in node.inputs[::-1])
            if conv is not None and operand(conv, 3) is None and not attributes(conv)["activation"]
        ]
        if not convs:
            return None
        need(same_shape(operand(node, 0), operand(node, 1)), "the sum broadcasts, or may")
        private = [conv for conv in convs if is_private(conv.outputs[0])]
        need(private, "the convolution's output is also used elsewhere")
        return private[0]

    def rewrite(self, editor: Editor, node: ir.Node, match: ir.Node) -> None:
        inputs = [*(operand(match, i) for i in range(3)), other_operand(node, match.outputs[0])]
        editor.replace(node.outputs[0], editor.add(kind(match), inputs, **attributes(match)))


def zero_padding(node: ir.Node | None) -> list[int] | None:
    """Return the amounts of a Pad that fills with zeros and names no axes, or else None."""
    if node is None or attributes(node).get("mode", "constant") != "constant":
        return None
    amounts, fill = constant(operand(node, 1)), operand(node, 2)
    plain = operand(node, 3) is None and (fill is None or scalar(fill) == 0)
    return np.ravel(amounts).tolist() if plain and amounts is not None else None


class AddBeforePadding(Rule[list[ir.Node]]):
    """This rule adds two tensors before they are padded alike, where the sum may be fused."""

    name = "sum moved before padding"
    kinds = ("Add",)

    def check(self, editor: Editor, node: ir.Node) -> list[ir.Node] | None:
        first, second = (producer(value, "Pad") for value in node.inputs)
        if (
            first is None
            or second is None
            or not all(map(is_private, (*first.outputs, *second.outputs)))
        ):
            return None
        alike = zero_padding(first) is not None and zero_padding(first) == zero_padding(second)
        return (
            [first, second] if alike and same_shape(operand(first, 0), operand(second, 0)) else None
        )

    def rewrite(self, editor: Editor, node: ir.Node, match: list[ir.Node]) -> None:
        total = editor.add("Add", [pad.inputs[0] for pad in match])
        editor.replace(node.outputs[0], editor.add("Pad", [total, match[0].inputs[1]]))


RULES: Rules = [AddBeforePadding(), FuseResidual(), ActivateNorm(), ActivateConv()]
