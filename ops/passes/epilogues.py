"""Fuses a residual and an activation into the operator that makes their input."""

from __future__ import annotations

from typing import ClassVar

import onnx_ir as ir

from ..graph.editor import Editor
from ..graph.values import (
    attributes,
    is_private,
    kind,
    operand,
    other_operand,
    producer,
    rank,
    same_shape,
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


RULES: Rules = [FuseResidual(), ActivateNorm(), ActivateConv()]
