"""Finds instance norm, group norm and SPADE in the forms that exporters write."""

from __future__ import annotations

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
import onnx_ir as ir

from ..graph.editor import Editor
from ..graph.values import (
    attributes,
    constant,
    dims,
    is_constant,
    is_private,
    kind,
    operand,
    other_operand,
    producer,
    rank,
    same_shape,
    scalar,
    static_shape,
)
from .rule import Rule, Rules, need, need_float
from .weights import AFFINE_KINDS, Scaled, channel_affine


def _need_takeable(editor: Editor, x: ir.Value, norm: ir.Node) -> int:
    """Refuse a norm that our operator can't compute, or else return its number of channels."""
    shape: Any = dims(x)
    need(rank(x) in (4, 5) and shape[1], "it is not on 2D or 3D images with known channels")
    need(all(map(is_constant, norm.inputs[1:])), "its scale and bias are not constant")
    need_float(editor, x)
    return shape[1]


class _Normed(NamedTuple):
    x: ir.Value
    norm: ir.Node
    groups: int


class TakeNorm(Rule[_Normed]):
    name = "instance or group norm on our kernel"
    kinds: ClassVar[tuple[str, ...]] = ("InstanceNormalization", "GroupNormalization")

    def check(self, editor: Editor, node: ir.Node) -> _Normed | None:
        x = operand(node, 0)
        if rank(x) == 3 and producer(x, "Reshape"):
            return None  # For TakeReshapedNorm.
        channels = _need_takeable(editor, x, node)
        return _Normed(x, node, attributes(node).get("num_groups", channels))

    def rewrite(self, editor: Editor, node: ir.Node, match: _Normed) -> None:
        channels = static_shape(match.x)[1]
        vectors: Any = [constant(value) for value in match.norm.inputs[1:]]
        scale, bias = (editor.constant(v.repeat(channels // v.size), np.float32) for v in vectors)
        given = {"groups": match.groups, "epsilon": attributes(match.norm).get("epsilon", 1e-5)}
        editor.replace(node.outputs[0], editor.add("voxwarp.Norm", [match.x, scale, bias], **given))


class TakeReshapedNorm(TakeNorm):
    """This rule finds group norm as torch writes it before opset 21: an instance norm of (batch,
    groups, rest) between two reshapes.
    """

    kinds = ("Reshape",)

    def check(self, editor: Editor, node: ir.Node) -> _Normed | None:
        norm = producer(node.inputs[0], "InstanceNormalization")
        split = norm and producer(norm.inputs[0], "Reshape")
        if norm is None or split is None or rank(split.outputs[0]) != 3:
            return None
        x, grouped = operand(split, 0), split.outputs[0]
        channels = _need_takeable(editor, x, norm)
        groups = math.prod(operand(norm, 1).shape)
        target = constant(split.inputs[1])
        keeps_batch = (
            target is not None and target[0] == 0 and not attributes(split).get("allowzero")
        )
        same_batch = keeps_batch or (isinstance(x.shape[0], int) and grouped.shape[0] == x.shape[0])  # type: ignore[index]
        need(same_batch and channels % groups == 0, "the reshape doesn't group the channels")
        measured = producer(node.inputs[1], "Shape")
        restores = (
            measured is not None
            and measured.inputs[0] is x
            and not any(attributes(measured).values())
        )
        need(restores or same_shape(node.outputs[0], x), "the result has another shape")
        return _Normed(x, norm, groups)


def _bare_norm(value: ir.Value | None, inputs: int = 3) -> ir.Node | None:
    norm = producer(value, "voxwarp.Norm")
    bare = norm is not None and len(norm.inputs) == inputs and not attributes(norm)["activation"]
    return norm if bare else None


class AffineIntoNorm(Rule[Scaled]):
    name = "scaling folded into a norm"
    kinds = AFFINE_KINDS

    def check(self, editor: Editor, node: ir.Node) -> Scaled | None:
        norm = next(filter(None, map(_bare_norm, node.inputs)), None)
        if norm is None or not is_private(norm.outputs[0]):
            return None
        affine = channel_affine(node, -1 if attributes(norm)["channels_last"] else 1)
        return affine and Scaled(norm, *affine[1:])

    def rewrite(self, editor: Editor, node: ir.Node, match: Scaled) -> None:
        norm, scale, shift = match
        vectors: Any = scale * constant(norm.inputs[1]), scale * constant(norm.inputs[2]) + shift
        inputs = [norm.inputs[0], *(editor.constant(vector, np.float32) for vector in vectors)]
        editor.replace(node.outputs[0], editor.add(kind(norm), inputs, **attributes(norm)))


class _Modulated(NamedTuple):
    norm: ir.Node
    by: ir.Value  # The gain or the offset.
    gain_bias: float = 0.0


class FuseGain(Rule[_Modulated]):
    """This rule fuses SPADE's gain into a norm.

    A norm that others read too is repeated, which costs less than a pass over its result.
    """

    name = "SPADE gain fused into a norm"
    kinds = ("Mul",)

    def check(self, editor: Editor, node: ir.Node) -> _Modulated | None:
        norm = next(filter(None, map(_bare_norm, node.inputs)), None)
        if norm is None or not same_shape(
            gain := other_operand(node, norm.outputs[0]), norm.outputs[0]
        ):
            return None
        if (add := producer(gain, "Add")) is not None:
            for value in add.inputs:
                if (number := scalar(value)) is not None and rank(value) < rank(gain):
                    return _Modulated(norm, other_operand(add, value), number)  # type: ignore[arg-type]
        return _Modulated(norm, gain)

    def rewrite(self, editor: Editor, node: ir.Node, match: _Modulated) -> None:
        norm, gain, number = match
        given = attributes(norm) | {"gain_bias": number}
        editor.replace(node.outputs[0], editor.add(kind(norm), [*norm.inputs, gain], **given))


class FuseOffset(Rule[_Modulated]):
    name = "SPADE offset fused into a norm"
    kinds = ("Add",)

    def check(self, editor: Editor, node: ir.Node) -> _Modulated | None:
        norm = next(filter(None, (_bare_norm(value, inputs=4) for value in node.inputs)), None)
        if norm is None:
            return None
        offset = other_operand(node, norm.outputs[0])
        need(is_private(norm.outputs[0]), "the product is also used elsewhere")
        need(same_shape(offset, norm.outputs[0]), "the offset is broadcast")
        return _Modulated(norm, offset)

    def rewrite(self, editor: Editor, node: ir.Node, match: _Modulated) -> None:
        norm, offset = match.norm, match.by
        fused = editor.add(kind(norm), [*norm.inputs, offset], **attributes(norm))
        editor.replace(node.outputs[0], fused)


RULES: Rules = [TakeNorm(), TakeReshapedNorm(), AffineIntoNorm()]
SPADE_RULES: Rules = [FuseGain(), FuseOffset()]
