"""Questions that rules ask about values and nodes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from ..core.program import Array
from ..operators import DOMAIN, OPERATORS
from ..operators.schema import Shape

OPAQUE = "opaque"
"""This key of `node.meta` marks a node whose shapes can't be planned. Rules leave it alone."""


def kind(node: ir.Node) -> str:
    """Return the operator's name: "Conv" for ONNX's, "voxwarp.Conv" for one of another domain."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def attributes(node: ir.Node) -> dict[str, Any]:
    """Return a node's attributes, with the defaults filled in if the operator is ours."""
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    return {**OPERATORS[node.op_type].defaults, **given} if node.domain == DOMAIN else given


def operand(node: ir.Node, index: int) -> Any:
    """Return one of a node's inputs, or None if it is left out."""
    return node.inputs[index] if index < len(node.inputs) else None


def other_operand(node: ir.Node, value: ir.Value) -> Any:
    return node.inputs[1] if node.inputs[0] is value else node.inputs[0]


def constant(value: ir.Value | None) -> Array | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def is_constant(value: ir.Value | None) -> bool:
    return value is not None and value.const_value is not None


def scalar(value: ir.Value | None) -> float | None:
    """Return the number in a constant of one element, or None for any other value."""
    if value is None or value.const_value is None or value.const_value.size != 1:
        return None
    return float(value.const_value.numpy().reshape(()))


def dims(value: ir.Value | None) -> Shape | None:
    if value is None or value.shape is None:
        return None
    return tuple(n if isinstance(n, int) and n >= 0 else None for n in value.shape)


def rank(value: ir.Value | None) -> int:
    """Return the number of axes, or -1 if it is not known."""
    return -1 if value is None or value.shape is None else len(value.shape)


def numpy_dtype(value: ir.Value) -> np.dtype[Any] | None:
    """Return the data type, or None for sequences, strings and the types that NumPy lacks."""
    if not isinstance(value.type, ir.TensorType) or value.dtype in (None, ir.DataType.UNDEFINED):
        return None
    dtype = value.type.dtype.numpy()
    return dtype if dtype.isbuiltin == 1 and dtype.kind in "biuf" else None


def is_static(value: ir.Value) -> bool:
    """Tell whether a value's shape and type are known well enough to plan a buffer for it."""
    shape = dims(value)
    return shape is not None and None not in shape and numpy_dtype(value) is not None


def static_shape(value: ir.Value) -> tuple[int, ...]:
    shape: Any = dims(value)
    return shape


def same_shape(a: ir.Value, b: ir.Value) -> bool:
    """Tell whether two shapes are certain to be equal: dynamic axes must have the same name."""
    return a.shape is not None and a.shape == b.shape and not a.shape.has_unknown_dim()


def producer(value: ir.Value | None, *kinds: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and kind(node) in kinds else None


def only_user(value: ir.Value, *kinds: str) -> ir.Node | None:
    """Return the one node that reads `value`, if it is of these kinds and rules may touch it."""
    users = value.consumers()
    if len(users) != 1 or value.is_graph_output():
        return None
    user = users[0]
    usable = kind(user) in kinds and user.graph is value.graph and not user.meta.get(OPAQUE)
    return user if usable else None


def is_private(value: ir.Value) -> bool:
    """Tell whether a value is read just once, so that its maker can be merged with its reader."""
    return len(value.uses()) == 1 and not value.is_graph_output()


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.value
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.value


def reads(node: ir.Node) -> list[ir.Value]:
    """List a node's inputs, and the outer values that its subgraphs read."""
    values = [value for value in node.inputs if value is not None]
    for graph in subgraphs(node):
        inner = [value for child in graph for value in reads(child)]
        values += [value for value in (*inner, *graph.outputs) if value.graph is not graph]
    return list(dict.fromkeys(values))


def per_channel(value: ir.Value | None, like: ir.Value, axis: int) -> Array | None:
    """Return a constant as one number for each channel of `like`, if it varies in no other way."""
    shape, own = dims(like), dims(value)
    if not is_constant(value) or shape is None or own is None or len(own) > len(shape):
        return None
    own = (1,) * (len(shape) - len(own)) + own
    channels = shape[axis]
    if channels is None or any(n != 1 for i, n in enumerate(own) if i != axis % len(shape)):
        return None
    numbers: Any = constant(value)
    return np.broadcast_to(numbers.reshape(-1), channels) if own[axis] in (1, channels) else None
