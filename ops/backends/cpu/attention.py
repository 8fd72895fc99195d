"""Finds attention with constant biases or masks, as Swin has it, for kernels/attention.cpp.

ONNX Runtime would store all scores several times over. The kernel stores none, and reads and
writes through the transposes that split and join the heads.
"""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ...core.program import Step
from ...graph.editor import Editor
from ...graph.values import (
    OPAQUE,
    attributes,
    constant,
    is_constant,
    is_private,
    kind,
    only_user,
    operand,
    other_operand,
    producer,
    rank,
    static_shape,
)
from ...passes import folding
from ...passes.diffusion import unscaled
from ...passes.transposes import permutation
from . import launch, steps
from .launch import Arguments

_LEAST_TOKENS = 16
_PANEL_VECTORS = 3  # kVectors
_TO_POWERS_OF_TWO = 1 / math.log(2)


@dataclass(frozen=True)
class _View:
    """This is a stored tensor seen through transposes and indexing. Strides count floats."""

    tensor: ir.Value
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int = 0
    scale: float = 1

    @classmethod
    def whole(cls, tensor: ir.Value) -> _View:
        shape = static_shape(tensor)
        return cls(tensor, shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))

    def with_axes(self, axes: Any) -> _View:
        shape, strides = (tuple(sizes[i] for i in axes) for sizes in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def arguments(self, batch: tuple[int, ...]) -> Arguments:
        starts = self.start + np.tensordot(self.strides[:-2], np.indices(self.shape[:-2]), 1)
        return {
            "tensor": launch.buffer(self.tensor.name),
            "starts": np.broadcast_to(starts, batch).ravel().tolist(),
            "row_stride": self.strides[-2],
            "column_stride": self.strides[-1],
        }


def _view(value: ir.Value, written: Container[str]) -> _View:
    inner, scale = unscaled(value)
    if inner.name in written:  # Its own input may have been fused away.
        view = _View.whole(inner)
    elif (node := producer(inner, "Transpose")) is not None:
        view = _view(operand(node, 0), written).with_axes(permutation(node))
    elif (
        (node := producer(inner, "Gather")) and is_constant(at := node.inputs[1]) and rank(at) == 0
    ):
        view = _view(operand(node, 0), written)
        axes = list(range(len(view.shape)))
        axis = axes.pop(attributes(node).get("axis", 0))
        index = int(np.asarray(constant(at))) % view.shape[axis]
        view = replace(view, start=view.start + index * view.strides[axis]).with_axes(axes)
    else:
        view = _View.whole(inner)
    return replace(view, scale=view.scale * scale)


@dataclass(frozen=True)
class _Bias:
    value: ir.Value
    shape: tuple[int, ...]  # Of the scores that it is added to.
    scale: float

    def arguments(self, editor: Editor, lanes: int) -> Arguments | None:
        """Lay out its distinct matrices. Of Swin's hundreds of masks, only eight differ."""
        if (array := folding.evaluated(editor, self.value)) is None:
            return None
        array = array[(None,) * (len(self.shape) - array.ndim)]
        numbers: dict[bytes, int] = {}
        matrices = array.reshape(-1, *array.shape[-2:])
        choices = np.array([numbers.setdefault(m.tobytes(), len(numbers)) for m in matrices])
        tables = matrices[np.unique(choices, return_index=True)[1]].astype(np.float64)
        # A mask of float32's least number must stay finite, as it is in the plain graph.
        most = np.where(np.isinf(tables), np.inf, np.finfo(np.float32).max)
        tables = np.clip(tables * self.scale * _TO_POWERS_OF_TWO, -most, most).astype(np.float32)
        (queries, keys), panel = self.shape[-2:], _PANEL_VECTORS * lanes
        tables = np.broadcast_to(tables, (len(tables), queries, keys))
        tables = np.pad(tables, [(0, 0), (0, -queries % panel), (0, 0)])
        tables = np.ascontiguousarray(tables.reshape(len(tables), -1, panel, keys).swapaxes(2, 3))
        choices = np.broadcast_to(choices.reshape(array.shape[:-2]), self.shape[:-2])
        return {
            "tables": launch.array(editor.constant(tables).name or ""),
            "choices": choices.ravel().tolist(),
        }


def _scores(value: ir.Value) -> tuple[ir.Node, float, list[_Bias]] | None:
    """Follow a softmax's input back to a product. Return that, its scale, and the biases."""
    scale, biases, size = 1.0, list[_Bias](), static_shape(value)
    while is_private(value):
        inner, factor = unscaled(value)
        node, scale = producer(inner, "MatMul", "Add", "Reshape"), scale * factor
        shape = static_shape(inner)
        if node is None or shape[-2:] != size[-2:] or math.prod(shape) != math.prod(size):
            break
        if node.op_type == "MatMul":
            return (node, scale, biases) if is_private(inner) else None
        value = operand(node, 0)
        if node.op_type == "Add":
            if (bias := next(filter(folding.is_computable, node.inputs), None)) is None:
                break
            value = other_operand(node, bias)
            biases.insert(0, _Bias(bias, shape, scale))
    return None


def _match(editor: Editor, node: ir.Node) -> tuple[ir.Node, float, list[_Bias]] | None:
    softmax = producer(node.inputs[0], "Softmax") if kind(node) == "MatMul" else None
    if softmax is None or node.meta.get(OPAQUE) or node.outputs[0].dtype != ir.DataType.FLOAT:
        return None
    weights, size = softmax.outputs[0], static_shape(softmax.outputs[0])
    axis = attributes(softmax).get("axis", -1 if editor.opset >= 13 else 1)
    if axis not in (-1, len(size) - 1) or not is_private(weights) or len(size) < 3:
        return None
    return _scores(operand(softmax, 0)) if min(size[-2:]) >= _LEAST_TOKENS else None


def is_in(editor: Editor) -> bool:
    """Tell whether the graph has such attention."""
    return any(_match(editor, node) for node in editor.graph)


def as_step(editor: Editor, node: ir.Node, lanes: int, written: Container[str]) -> Step | None:
    """Make a step of the attention that ends in this MatMul, and of a Transpose after it.

    `written` names the tensors that earlier steps store.
    """
    if (found := _match(editor, node)) is None:
        return None
    (product, scale, biases), result, size = found, node.outputs[0], static_shape(operand(node, 0))
    operands = [operand(product, 0), operand(product, 1), operand(node, 1)]
    if min(map(rank, operands)) < 3 or static_shape(result)[:-1] != size[:-1]:
        return None
    tables = [bias.arguments(editor, lanes) for bias in biases]
    if None in tables:
        return None

    query, key, value = (_view(each, written) for each in operands)
    if value.scale != 1:
        value = _View.whole(operands[2])
    target = _View.whole(result)
    if (joining := only_user(result, "Transpose")) is not None:
        target = _View.whole(joining.outputs[0]).with_axes(np.argsort(permutation(joining) or []))
    batch = static_shape(product.outputs[0])[:-2]
    arguments = {
        "query": query.arguments(batch),
        "key": key.with_axes([*range(len(key.shape) - 2), -1, -2]).arguments(batch),
        "value": value.arguments(size[:-2]),
        "result": target.arguments(size[:-2]),
        "queries": size[-2],
        "keys": size[-1],
        "depth": query.shape[-1],
        "width": value.shape[-1],
        "scale": scale * query.scale * key.scale * _TO_POWERS_OF_TWO,
        "biases": tables,
    }
    details = {
        "description": f"{math.prod(batch)} of {size[-2]}x{size[-1]}",
        "multiply_adds": math.prod(size) * (query.shape[-1] + value.shape[-1]),
    }
    return steps.step("Attention", "attention", arguments, target.tensor.name, **details)
