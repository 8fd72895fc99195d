"""The gated GELU and the attention of transformer blocks, as torch's exporters write them."""

from __future__ import annotations

from dataclasses import dataclass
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
    only_user,
    operand,
    other_operand,
    per_channel,
    producer,
    rank,
    scalar,
)
from . import activations
from .rule import Rule, Rules, need, need_float
from .transposes import permutation


def _last_axis_range(value: ir.Value) -> tuple[ir.Value, range] | None:
    """Return the tensor of which `value` is a piece along the last axis, and that piece's range."""
    node = producer(value, "Split", "Slice")
    if node is None or not (width := (dims(node.inputs[0]) or (None,))[-1]):
        return None
    whole = operand(node, 0)
    if kind(node) == "Split":
        widths: Any = [(dims(output) or (None,))[-1] for output in node.outputs]
        if attributes(node).get("axis", 0) not in (-1, rank(whole) - 1) or None in widths:
            return None
        start = sum(widths[: value.index()])
        return whole, range(start, start + widths[value.index()])
    numbers = [constant(operand(node, index)) for index in (1, 2, 3)]
    if any(n is None or n.size != 1 for n in numbers):
        return None
    start, end, axis = (n.item() for n in numbers if n is not None)
    plain = operand(node, 4) is None or scalar(node.inputs[4]) == 1
    return (whole, range(width)[start:end]) if plain and axis in (-1, rank(whole) - 1) else None


class _GatedGelu(NamedTuple):
    x: ir.Value
    bias: Array
    product: ir.Node


class FuseBiasSplitGelu(Rule[_GatedGelu]):
    name = "BiasSplitGelu fused"
    kinds = ("Split", "Slice")

    def check(self, editor: Editor, node: ir.Node) -> _GatedGelu | None:
        gate = node.outputs[-1]
        gelu, right = activations.after(gate, -1), _last_axis_range(gate)
        if gelu is None or right is None or gelu.activation["activation"] != "Gelu":
            return None
        product = only_user(gelu.result, "Mul")
        left = None if product is None else _last_axis_range(other_operand(product, gelu.result))
        if product is None or left is None or left[0] is not right[0]:
            return None
        x: Any = right[0]
        width = x.shape[-1]
        halves = (left[1], right[1]) == (range(width // 2), range(width // 2, width))
        need(halves and width % 2 == 0, "the pieces are not the left and the right half")
        need_float(editor, x)
        if (add := producer(x, "Add")) is not None:
            for value in add.inputs:
                unbiased = other_operand(add, value)  # type: ignore[arg-type]
                if (bias := per_channel(value, unbiased, -1)) is not None:
                    return _GatedGelu(unbiased, bias, product)
        return _GatedGelu(x, np.zeros(x.shape[-1], x.dtype.numpy()), product)

    def rewrite(self, editor: Editor, node: ir.Node, match: _GatedGelu) -> None:
        x, bias, product = match
        fused = editor.add("voxwarp.BiasSplitGelu", [x, editor.constant(bias.copy())])
        editor.replace(product.outputs[0], fused)


@dataclass
class _Heads:
    """This is a (batch, tokens, width) tensor split into heads, scaled, with axes in `order`."""

    tokens: ir.Value
    count: int
    scale: float
    order: list[int]


def unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    """Return what `value` is a constant multiple of, and the factor."""
    scale = 1.0
    while (node := producer(value, "Mul", "Div")) is not None:
        factor = (
            node.inputs[0]
            if kind(node) == "Mul" and is_constant(node.inputs[0])
            else node.inputs[1]
        )
        if not (number := scalar(factor)) or rank(factor) > 1:
            break
        scale *= number if kind(node) == "Mul" else 1 / number
        value = other_operand(node, factor)  # type: ignore[arg-type]
    return value, scale


def _swap_through_3d(value: ir.Value) -> ir.Value | None:
    """Match the dynamo exporter's swap of the last two of four axes, and return its input."""
    outer = producer(value, "Reshape")
    swap = outer and producer(outer.inputs[0], "Transpose")
    inner = swap and producer(swap.inputs[0], "Reshape")
    if inner is None or permutation(swap) != [0, 2, 1] or rank(inner.inputs[0]) != 4:
        return None
    before, flat, after = (dims(v) or () for v in (inner.inputs[0], inner.outputs[0], value))
    swapped = (
        None not in before and flat[1:] == before[2:] and after == (*before[:2], *before[:1:-1])
    )
    return inner.inputs[0] if swapped else None


def _heads(value: ir.Value) -> _Heads | None:
    order, scale = [0, 1, 2, 3], 1.0
    while True:
        value, factor = unscaled(value)
        scale *= factor
        if (swapped := _swap_through_3d(value)) is not None:
            value, step = swapped, [0, 1, 3, 2]
        elif (node := producer(value, "Transpose")) is not None and rank(value) == 4:
            value, step = operand(node, 0), permutation(node) or []
        else:
            break
        order = [step[axis] for axis in order]
    split = producer(value, "Reshape")
    if split is None or rank(value) != 4:
        return None
    tokens, factor = unscaled(operand(split, 0))
    before, after = dims(tokens) or (), dims(value) or ()
    need(None not in (*before, *after), "its shapes are dynamic; it is fused once they are known")
    fits = len(before) == 3 and before[:2] == after[:2]
    return _Heads(tokens, after[2] or 0, scale * factor, order) if fits else None


class _Attention(NamedTuple):
    query: _Heads
    key: _Heads
    value: _Heads
    scale: float


class FuseAttention(Rule[_Attention]):
    """This rule fuses attention, which it finds from the transpose that joins the heads again."""

    name = "attention fused into MultiHeadAttention"
    kinds = ("Transpose",)

    def check(self, editor: Editor, node: ir.Node) -> _Attention | None:
        if permutation(node) != [0, 2, 1, 3] or (found := self._operands(operand(node, 0))) is None:
            return None
        *operands, key_order, scale = found
        query, key, value = heads = [_heads(each) for each in operands]
        if query is None or key is None or value is None:
            return None
        orders = [query.order, key.order, value.order]
        need(orders == [[0, 2, 1, 3], key_order, [0, 2, 1, 3]], "its axes are in another order")
        alike = {(h.count, h.tokens.shape[0]) for h in heads}  # type: ignore[union-attr,index]
        need(len(alike) == 1, "its keys or values are shared between heads or images")
        need_float(editor, query.tokens)
        scale = (scale or (operands[0].shape[3]) ** -0.5) * query.scale * key.scale
        need(value.scale == 1 and scale > 0, "its values are scaled, or its scores negated")
        return _Attention(query, key, value, scale)

    def _operands(self, result: ir.Value) -> tuple[Any, ...] | None:
        """Return query, key and value, the order of the key's axes, and the scale of the scores."""
        if (node := producer(result, "Attention")) is not None:
            given = attributes(node)
            plain = (
                not any(node.inputs[3:]) and not given.get("is_causal") and not given.get("softcap")
            )
            need(plain and len(node.outputs) == 1, "it has a mask or a cache")
            return *node.inputs[:3], [0, 2, 1, 3], given.get("scale")
        weighted = producer(result, "MatMul")
        softmax = weighted and producer(_without_nan_guard(operand(weighted, 0)), "Softmax")
        if (
            weighted is None
            or softmax is None
            or attributes(softmax).get("axis", -1) not in (-1, 3)
        ):
            return None
        need(not producer(softmax.inputs[0], "Add"), "it has a mask")
        scores, scale = unscaled(operand(softmax, 0))
        if (product := producer(scores, "MatMul")) is None or rank(scores) != 4:
            return None
        need(is_private(operand(weighted, 0)), "its weights are also used elsewhere")
        return *product.inputs, weighted.inputs[1], [0, 2, 3, 1], scale

    def rewrite(self, editor: Editor, node: ir.Node, match: _Attention) -> None:
        query, key, value, scale = match
        packed = _packed(editor, key, value) if editor.target.packed_attention else None
        inputs = [query.tokens, packed] if packed else [query.tokens, key.tokens, value.tokens]
        fused = editor.add(
            "com.microsoft.MultiHeadAttention", inputs, num_heads=query.count, scale=scale
        )
        shape = editor.constant([0, 0, query.count, -1], np.int64)
        editor.replace(node.outputs[0], editor.add("Reshape", [fused, shape]))


def _without_nan_guard(weights: ir.Value) -> ir.Value:
    """Skip torch's zeroing of the rows that a mask hides wholly. Without a mask there are none."""
    guard = producer(weights, "Where")
    test = guard and producer(guard.inputs[0], "IsNaN")
    if guard and test and scalar(guard.inputs[1]) == 0 and test.inputs[0] is guard.inputs[2]:
        return operand(guard, 2)
    return weights


def _packed(editor: Editor, key: _Heads, value: _Heads) -> ir.Value | None:
    """Project keys and values at once, to (batch, tokens, heads, 2, head size), if inputs match."""
    first, second = (producer(each.tokens, "MatMul") for each in (key, value))
    if first is None or second is None or first.inputs[0] is not second.inputs[0]:
        return None
    weights: Any = [constant(node.inputs[1]) for node in (first, second)]
    if any(w is None or w.ndim != 2 for w in weights) or weights[0].shape != weights[1].shape:
        return None
    both = np.stack([w.reshape(len(w), key.count, -1) for w in weights], axis=2)
    projected = editor.add(
        "MatMul", [first.inputs[0], editor.constant(both.reshape(len(both), -1))]
    )
    return editor.add("Reshape", [projected, editor.constant([0, 0, *both.shape[1:]], np.int64)])


RULES: Rules = [FuseBiasSplitGelu(), FuseAttention()]
