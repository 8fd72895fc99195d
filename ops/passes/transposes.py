"""Merges and cancels transposes."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from ..graph.editor import Editor
from ..graph.values import attributes, is_private, operand, producer, rank
from .rule import Rule, Rules


def to_last(ndim: int) -> list[int]:
    return [0, *range(2, ndim), 1]


def to_first(ndim: int) -> list[int]:
    return [0, ndim - 1, *range(1, ndim - 1)]


def permutation(node: ir.Node | None) -> list[int] | None:
    """Return a Transpose's order of axes, or None if there is no node or its rank is unknown."""
    if node is None:
        return None
    return list(attributes(node).get("perm", range(rank(node.inputs[0]))[::-1])) or None


def transpose(editor: Editor, x: ir.Value, order: list[int]) -> ir.Value:
    return x if order == sorted(order) else editor.add("Transpose", [x], perm=order)


def channels_first(editor: Editor, x: ir.Value) -> ir.Value:
    return transpose(editor, x, to_first(rank(x)))


def channels_last(editor: Editor, x: ir.Value) -> ir.Value:
    return transpose(editor, x, to_last(rank(x)))


class _Permuted(NamedTuple):
    x: ir.Value
    order: list[int]


class MergeTransposes(Rule[_Permuted]):
    name = "transposes merged or cancelled"
    kinds = ("Transpose",)

    def check(self, editor: Editor, node: ir.Node) -> _Permuted | None:
        before = producer(node.inputs[0], "Transpose")
        first, second = permutation(before), permutation(node)
        if second is None:
            return None
        if before is not None and first is not None:
            return _Permuted(operand(before, 0), [first[axis] for axis in second])
        return _Permuted(operand(node, 0), second) if second == sorted(second) else None

    def rewrite(self, editor: Editor, node: ir.Node, match: _Permuted) -> None:
        editor.replace(node.outputs[0], transpose(editor, match.x, match.order))


class SoftmaxBeforeTranspose(Rule[_Permuted]):
    """This rule moves a softmax before a transpose, if it then runs along the last axis.

    There it means the same in every opset.
    """

    name = "softmax moved to the last axis"
    kinds = ("Softmax",)

    def check(self, editor: Editor, node: ir.Node) -> _Permuted | None:
        before = producer(node.inputs[0], "Transpose")
        order = permutation(before)
        if before is None or order is None or not is_private(before.outputs[0]):
            return None
        last = len(order) - 1
        axis = attributes(node).get("axis", -1 if editor.opset >= 13 else 1) % len(order)
        one_axis = editor.opset >= 13 or axis == last
        return _Permuted(operand(before, 0), order) if one_axis and order[axis] == last else None

    def rewrite(self, editor: Editor, node: ir.Node, match: _Permuted) -> None:
        softmax = editor.add("Softmax", [match.x], axis=len(match.order) - 1)
        editor.replace(node.outputs[0], transpose(editor, softmax, match.order))


RULES: Rules = [MergeTransposes(), SoftmaxBeforeTranspose()]
