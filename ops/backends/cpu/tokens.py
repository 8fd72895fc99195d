"""Lowers what surrounds the attention of a transformer: linear layers, layer norms and windows.

Padding, rolling and cutting into windows only move whole tokens. A chain of them becomes one table
of indices, and one copy.
"""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ...core.program import VIEW, Array, Step
from ...graph.editor import Editor
from ...graph.values import (
    attributes,
    constant,
    is_constant,
    kind,
    only_user,
    operand,
    other_operand,
    per_channel,
    same_shape,
    static_shape,
)
from ...passes import activations
from ...passes.epilogues import zero_padding
from ...passes.transposes import permutation
from . import launch, steps
from .conv.layer import Machine
from .conv.parts import Output, Part, Pointwise

_LEAST_ROWS = 64
_PLAIN_WINDOW = {"strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4}


@dataclass(frozen=True, eq=False)
class MovedRows:
    """This stands for a tensor whose rows are those of `source` at `indices`, or zeros at -1."""

    source: ir.Value
    indices: Array  # Its last axis counts the rows in one of the tensor's.

    @classmethod
    def whole(cls, source: ir.Value) -> MovedRows:
        *rows, _ = static_shape(source)
        return cls(source, np.arange(math.prod(rows)).reshape(*rows, 1))

    def step(self, editor: Editor, result: ir.Value) -> Step:
        name, indices = self.source.name or "", self.indices.ravel()
        if np.array_equal(indices, MovedRows.whole(self.source).indices.ravel()):
            return Step(VIEW, [name], [result.name or ""])
        arguments = {
            "x": launch.buffer(name),
            "y": launch.buffer(result.name),
            "width": static_shape(self.source)[-1],
            "indices": launch.array(editor.constant(indices, np.int64).name or ""),
        }
        return steps.step("GatherRows", "gather_rows", arguments, result.name)


def _sliced(node: ir.Node, indices: Array) -> Array | None:
    numbers: list[Any] = [constant(value) for value in node.inputs[1:]]
    if len(numbers) < 3 or any(each is None for each in numbers):
        return None
    cuts = [slice(None)] * indices.ndim
    for start, end, axis, *step in zip(*(each.tolist() for each in numbers), strict=True):
        cuts[axis] = slice(start, end, *step)
    forwards = all((cut.step or 1) > 0 for cut in cuts)
    return indices[tuple(cuts)] if forwards and cuts[-1] == slice(None) else None


def moved(node: ir.Node, known: dict[ir.Value, MovedRows]) -> MovedRows | None:
    """Return a node's result if it only moves rows. `known` has such results of earlier nodes."""
    name, shape = kind(node), static_shape(node.outputs[0])
    if name not in ("Concat", "Pad", "Reshape", "Slice", "Transpose") or len(shape) < 3:
        return None
    values: Any = node.inputs if name == "Concat" else node.inputs[:1]
    if any(len(static_shape(value)) < 3 or is_constant(value) for value in values):
        return None
    first, *others = inputs = [known.get(value) or MovedRows.whole(value) for value in values]
    width, indices = static_shape(first.source)[-1], None
    if name == "Concat" and all(other.source is first.source for other in others):
        indices = np.concatenate([each.indices for each in inputs], attributes(node)["axis"])
    elif name == "Pad" and (amounts := zero_padding(node)) and min(amounts) >= 0:
        sides = np.reshape(amounts, (2, -1)).T
        indices = None if sides[-1].any() else np.pad(first.indices, sides, constant_values=-1)
    elif name == "Reshape" and shape[-1] % width == 0:
        indices = first.indices.reshape(*shape[:-1], -1)
    elif name == "Slice":
        indices = _sliced(node, first.indices)
    elif name == "Transpose" and (order := permutation(node)) and order[-1] == len(shape) - 1:
        indices = first.indices.transpose(order)
    return None if indices is None else MovedRows(first.source, indices)


def layer_norm(node: ir.Node) -> Step | None:
    x, given, shape = operand(node, 0), attributes(node), static_shape(node.outputs[0])
    scale, bias = (per_channel(operand(node, index), x, -1) for index in (1, 2))
    plain = given.get("axis", -1) in (-1, len(shape) - 1) and len(node.outputs) == 1
    if not plain or is_constant(x) or scale is None or (bias is None and operand(node, 2)):
        return None
    arguments = {
        "x": launch.buffer(x.name),
        "y": launch.buffer(node.outputs[0].name),
        "rows": math.prod(shape[:-1]),
        "epsilon": given.get("epsilon", 1e-5),
        "scale": scale.tolist(),
        "bias": (np.zeros_like(scale) if bias is None else bias).tolist(),
    }
    return steps.step("LayerNorm", "layer_norm", arguments, node.outputs[0].name)


def linear(
    editor: Editor, machine: Machine, node: ir.Node, seen: Container[ir.Value]
) -> Step | None:
    """Make a pointwise convolution of a MatMul with its bias, and its activation or residual.

    The residual must be among the `seen` values, which are made before the node.
    """
    x, weight, result = operand(node, 0), constant(node.inputs[1]), node.outputs[0]
    rows = math.prod(static_shape(x)[:-1])
    if weight is None or weight.ndim != 2 or is_constant(x) or rows < _LEAST_ROWS:
        return None
    activation: activations.Activation = {}
    affine, inputs = None, [x]
    add = only_user(result, "Add")
    if add and (bias := per_channel(other_operand(add, result), result, -1)) is not None:
        affine, result = np.stack([np.ones_like(bias), bias]), add.outputs[0]
    add = only_user(result, "Add")
    if (found := activations.after(result, -1)) and same_shape(found.result, result):
        activation, result = found
    elif add and (other := other_operand(add, result)) in seen and same_shape(other, result):
        inputs, result = [x, other], add.outputs[0]

    source, *residual = (Part(v.name or "", (1, 1, rows, static_shape(v)[-1])) for v in inputs)
    shape = (1, 1, rows, weight.shape[1])
    output = Output(result.name, shape, Pointwise(affine, activation), next(iter(residual), None))
    return steps.window(
        editor, machine, "Conv", _PLAIN_WINDOW, [source], weight[None, None], output
    )
