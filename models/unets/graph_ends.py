"""Reads from a user's ONNX graph what its input and its first output hold.

The output's meaning follows from the range of values that its last operators can give.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_ONLY_RESHAPES = {"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_MOVES = _ONLY_RESHAPES | {
    "CastLike", "DequantizeLinear", "Dropout", "Expand", "Flatten", "Gather", "MaxPool", "Pad",
    "QuantizeLinear", "ReduceMax", "ReduceMin", "Resize", "Slice", "Split", "Tile", "Transpose",
    "Upsample",
}  # fmt: skip
_AVERAGES = {"AveragePool", "GridSample", "ReduceMean"}
_TESTS = {"And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or", "Xor"}
_ARITHMETIC = {
    "Add": np.add,
    "Sum": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
}
_FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16}
_MOST_CHANNELS = 16  # of an input whose layout only its shape shows

Shape = list[int | str | None]


class _Values(NamedTuple):
    """What is known of a tensor's values."""

    low: float = -math.inf
    high: float = math.inf
    whole: bool = False  # They are whole numbers.
    binary: bool = False  # They are all either `low` or `high`.
    competing: bool = False  # They come from a softmax, so one channel wins at each voxel.
    logarithm: bool = False  # They are the logarithms of probabilities.


def read_ends(path: Path, channels_last: bool | None) -> dict[str, Any]:
    """Return the fields of `adapted.Ends`, as the cache stores them."""
    model = onnx.shape_inference.infer_shapes(onnx.load(path, "protobuf", load_external_data=False))
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}
    given, output = (
        next(value for value in graph.input if value.name not in stored),
        graph.output[0],
    )
    shapes = {value.name: _shape(value) for value in (*graph.value_info, given, output)}
    shape = shapes[given.name] or [None] * 5
    if channels_last is None:
        channels_last = _takes_channels_last(graph, given.name, shape)
    sides = shape[1:-1] if channels_last else shape[2:]
    name, values = output.name, _known_values(graph)
    floats = output.type.tensor_type.elem_type in _FLOATS
    last = _gives_channels_last(shapes[name], sides, channels_last)
    # The scores before an ArgMax can be blended and resampled, and its labels can't.
    if argmax := _final_argmax(graph, name):
        axis = _attributes(argmax).get("axis", 0) % len(shape)
        if axis in (1, len(shape) - 1) and len(shapes.get(argmax.input[0]) or shape) == len(shape):
            name, last, floats = argmax.input[0], axis != 1, True
    found, out = values.get(name, _Values()), shapes.get(name)
    missing = max(len(shape) - len(out), 0) if out else 0
    count = 1 if missing else out[-1 if last else 1] if out else None
    was_cut = name != output.name
    return {
        "channels_last": channels_last,
        "tensor": name,
        "output_last": last and not missing,
        "missing_axes": missing,
        "outputs": count if isinstance(count, int) else None,
        "kind": _kind(found, floats),
        "scale": found.high if found.high in (100, 255) else 1,
        "competing": was_cut or found.competing,
        "was_cut": was_cut,
    }


def _kind(found: _Values, floats: bool) -> str:
    if found.logarithm:
        return "log-probabilities"
    if found.low >= 0 and found.binary and found.high in (1, 255):
        return "masks"
    if found.low >= 0 and not found.whole and (found.high <= 1 + 1e-6 or found.high in (100, 255)):
        return "probabilities"
    return "labels" if found.whole or not floats else "unknown"


def _shape(value: onnx.ValueInfoProto) -> Shape | None:
    return [
        axis.dim_value or axis.dim_param or None for axis in value.type.tensor_type.shape.dim
    ] or None


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _takes_channels_last(graph: onnx.GraphProto, name: str, shape: Shape) -> bool:
    """Go by the first convolution or transpose that the input reaches, or else by its shape."""
    reached = {name}
    for node in graph.node:
        if reached.isdisjoint(node.input):
            continue
        if node.op_type == "Conv":  # Our own, in an optimised graph, takes its channels last.
            return node.domain == "voxwarp"
        if node.op_type == "Transpose" and len(order := _attributes(node).get("perm", ())) > 3:
            return bool(order[1] == len(shape) - 1)
        if node.op_type in (*_ARITHMETIC, "Cast", "Clip", "Identity", "Pad"):
            reached.update(node.output)
    first, last = shape[1], shape[-1]
    few = isinstance(last, int) and last <= _MOST_CHANNELS
    return few and (not isinstance(first, int) or first > int(last or 0))


def _gives_channels_last(shape: Shape | None, sides: Shape, as_input: bool) -> bool:
    if shape is None or len(shape) != len(sides) + 2:
        return as_input
    for seen in (lambda size: size, lambda size: isinstance(size, int)):
        last, first = ([*map(seen, s)] == [*map(seen, sides)] for s in (shape[1:-1], shape[2:]))
        if last != first:
            return last
    return as_input


def _final_argmax(graph: onnx.GraphProto, name: str) -> onnx.NodeProto | None:
    """Return the ArgMax that gives the tensor `name`, if only casts and reshapes follow it."""
    for node in reversed(graph.node):
        if name in node.output:
            if node.op_type not in _ONLY_RESHAPES:
                return node if node.op_type == "ArgMax" else None
            name = node.input[0]
    return None


def _known_values(graph: onnx.GraphProto) -> dict[str, _Values]:
    known = {tensor.name: _constant(tensor) for tensor in graph.initializer}
    makers: dict[str, onnx.NodeProto] = {}
    for node in graph.node:
        inputs = [known.get(name, _Values()) for name in node.input]
        found = _Values(0, 1, competing=True) if _is_softmax(node, makers) else _after(node, inputs)
        known |= dict.fromkeys(node.output, found)
        makers |= dict.fromkeys(node.output, node)
    return known


def _constant(tensor: TensorProto) -> _Values:
    small = 0 < math.prod(tensor.dims) <= 1 << 12 and tensor.data_location != TensorProto.EXTERNAL
    if not small or (array := numpy_helper.to_array(tensor)).dtype.kind not in "biuf":
        return _Values()
    low, high = float(array.min()), float(array.max())
    return _Values(low, high, bool((array % 1 == 0).all()), bool(np.isin(array, (low, high)).all()))


def _is_softmax(node: onnx.NodeProto, makers: dict[str, onnx.NodeProto]) -> bool:
    """Keras writes a softmax in 3D as `Div(Exp(x), ReduceSum(Exp(x)))`."""
    if node.op_type != "Div":
        return node.op_type == "Softmax"
    top, total = (makers.get(name, onnx.NodeProto()) for name in node.input)
    return (top.op_type, total.op_type) == ("Exp", "ReduceSum") and total.input[0] == node.input[0]


def _after(node: onnx.NodeProto, inputs: Sequence[_Values]) -> _Values:
    """Work out what is known of a node's outputs from what is known of its inputs."""
    kind, attributes, x = node.op_type, _attributes(node), inputs[0] if inputs else _Values()
    if kind == "Constant":
        return _constant(attributes["value"]) if "value" in attributes else _Values()
    if kind in ("Sigmoid", "HardSigmoid") or attributes.get("activation") == b"Sigmoid":
        return _Values(0, 1)
    if kind == "LogSoftmax" or (kind == "Log" and x.low >= 0 and x.high <= 1.001):
        return _Values(competing=x.competing or kind == "LogSoftmax", logarithm=True)
    if kind == "Exp" and x.logarithm:
        return _Values(0, 1, competing=x.competing)
    if kind in (*_TESTS, "OneHot", "Hardmax") or attributes.get("to") == TensorProto.BOOL:
        return _Values(0, 1, whole=True, binary=True)
    if kind in ("ArgMax", "ArgMin"):
        return _Values(0, whole=True)
    if kind == "Round" and x.low >= 0 and x.high <= 1:
        return _Values(0, 1, whole=True, binary=True)
    if kind == "Round":
        return _Values(whole=True)
    if kind == "Clip":
        ends = [
            value if name else _Values() for name, value in zip(node.input, inputs, strict=True)
        ]
        _, least, most = (*ends, _Values(), _Values())[:3]
        low, high = attributes.get("min", least.low), attributes.get("max", most.high)
        return x._replace(low=max(x.low, low), high=min(x.high, high))
    if kind in _MOVES:
        return x
    if kind in _AVERAGES:
        return x._replace(whole=False, binary=False)
    if kind in ("Concat", "Max", "Min", "Mean", "Where"):
        parts = inputs[1:] if kind == "Where" else inputs
        lows, highs, *flags = zip(*parts, strict=True)
        whole, binary, competing, logarithm = map(all, flags)
        whole &= kind != "Mean"
        binary &= whole and len({*lows, *highs}) <= 2
        return _Values(min(lows), max(highs), whole, binary, competing, logarithm)
    if kind in _ARITHMETIC:
        for other in inputs[1:]:
            x = _combined(kind, x, other)
        return x
    return _Values()


def _combined(kind: str, a: _Values, b: _Values) -> _Values:
    whole = a.whole and b.whole and kind != "Div"
    with np.errstate(all="ignore"):
        ends = _ARITHMETIC[kind].outer([a.low, a.high], [b.low, b.high])
    if np.isnan(ends).any() or (kind == "Div" and b.low <= 0 <= b.high):
        return _Values(whole=whole)
    binary = a.binary and b.binary and len(np.unique(ends)) <= 2
    return _Values(float(ends.min()), float(ends.max()), whole, binary, a.competing or b.competing)
