"""Recognises activations, of one node or written out in several, as our operators' attributes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import onnx_ir as ir

from ..graph.values import (
    OPAQUE,
    attributes,
    kind,
    only_user,
    operand,
    other_operand,
    per_channel,
    scalar,
)

Activation = dict[str, Any]


class Activated(NamedTuple):
    activation: Activation
    result: ir.Value


def of_node(node: ir.Node, channel_axis: int) -> Activation | None:
    """Return what the node does to its first input, if that is an activation that we have."""
    name, given = kind(node), attributes(node)
    if name in ("Relu", "Sigmoid", "Tanh", "HardSwish"):
        return {"activation": name}
    if name == "Gelu" and given.get("approximate", "none") == "none":
        return {"activation": name}
    if name == "Swish" and given.get("alpha", 1) == 1:
        return {"activation": "Silu"}
    if name in ("LeakyRelu", "Elu"):
        return {"activation": name, "alpha": given.get("alpha", 1.0 if name == "Elu" else 0.01)}
    if name == "PRelu":
        slopes = per_channel(node.inputs[1], operand(node, 0), channel_axis)
        if slopes is not None and (slopes == slopes[0]).all():
            return {"activation": "LeakyRelu", "alpha": float(slopes[0])}
        return None if slopes is None else {"activation": name, "slopes": slopes.tolist()}
    if name == "Clip":
        low, high = (
            given.get(key, default) if operand(node, index) is None else scalar(node.inputs[index])
            for index, key, default in ((1, "min", -math.inf), (2, "max", math.inf))
        )
        return None if None in (low, high) else {"activation": name, "alpha": low, "beta": high}
    return None


def after(x: ir.Value, channel_axis: int) -> Activated | None:
    """Return the activation of `x` and its result, if nothing else reads `x`."""
    users = x.consumers()
    if x.is_graph_output() or any(u.graph is not x.graph or u.meta.get(OPAQUE) for u in users):
        return None
    if len(users) == 1:
        found = of_node(users[0], channel_axis) if users[0].inputs[0] is x else None
        return None if found is None else Activated(found, users[0].outputs[0])
    if len(users) == 2:
        for gate in users:
            if (result := _gated(x, gate)) is not None:
                return result
    return None


def _is(value: ir.Value | None, number: float) -> bool:
    found = scalar(value)
    return found is not None and math.isclose(found, number, rel_tol=1e-6)


def _gated(x: ir.Value, gate: ir.Node) -> Activated | None:
    """Match `x * f(x)`, such as SiLU, where `gate` is the first node of `f`."""
    given, factor = attributes(gate), gate.outputs[0]
    if kind(gate) == "Sigmoid":
        name = "Silu"
    elif kind(gate) == "HardSigmoid":
        if (
            not math.isclose(given.get("alpha", 0.2), 1 / 6, rel_tol=1e-6)
            or given.get("beta", 0.5) != 0.5
        ):
            return None
        name = "HardSwish"
    else:
        return _gelu(x, gate)
    product = only_user(factor, "Mul")
    if product is None or other_operand(product, factor) is not x:
        return None
    return Activated({"activation": name}, product.outputs[0])


def _gelu(x: ir.Value, gate: ir.Node) -> Activated | None:
    """Match GELU written as `(1 + erf(x / sqrt 2)) * x * 0.5`, with the product in any order."""
    divides = kind(gate) == "Div" and _is(gate.inputs[1], math.sqrt(2))
    if not divides and not (kind(gate) == "Mul" and _is(other_operand(gate, x), math.sqrt(0.5))):
        return None
    erf = only_user(gate.outputs[0], "Erf")
    add = erf and only_user(erf.outputs[0], "Add")
    if erf is None or add is None or not _is(other_operand(add, erf.outputs[0]), 1):
        return None
    result, factors = add.outputs[0], list[ir.Value]()
    while len(factors) < 2 and (product := only_user(result, "Mul")) is not None:
        factor = other_operand(product, result)
        inner = factor.producer()
        nested = inner is not None and kind(inner) == "Mul" and only_user(factor, "Mul") is product
        factors += inner.inputs if nested and factor is not x else [factor]
        result = product.outputs[0]
    if len(factors) != 2 or x not in factors or not any(_is(factor, 0.5) for factor in factors):
        return None
    return Activated({"activation": "Gelu"}, result)
