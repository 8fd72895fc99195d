"""Spares the passes over memory that would follow each of cuDNN's convolutions.

ONNX Runtime adds a bias, adds a residual and activates in three passes. Here a bias is dropped or
handed to the norm or sum that follows, and what is left becomes one step of ours. That step also
pads float16 channels to multiples of 8, without which cuDNN does not use the tensor cores.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph.editor import Editor
from ...graph.values import (
    attributes,
    constant,
    is_constant,
    is_private,
    kind,
    only_user,
    operand,
    producer,
    static_shape,
)
from ...operators import activation
from .operators import FINISH_CONV

DOMAIN = "voxwarp.cuda"
"""Of nodes that only stand for a step, and are never stored."""

_CONVOLUTIONS = ("voxwarp.Conv", "voxwarp.ConvTranspose")
_TENSOR_CORE_CHANNELS = 8
# A step of ours cuts a segment in two, which costs more than a pass over fewer elements.
_WORTH_FUSING, _WORTH_A_BIAS_STEP = 1 << 14, 1 << 18


def take_from_cudnn(editor: Editor) -> None:
    """Leaves convolutions with a bias, residual or activation only where they are small."""
    for node in editor.nodes():
        if kind(node) == "voxwarp.Norm" and len(node.inputs) > 3:
            _bias_into_spade(editor, node)
        elif kind(node) == "LayerNormalization":
            _bias_into_layer_norm(editor, node)
        elif kind(node) in _CONVOLUTIONS and (other := _linear_conv(operand(node, 3))):
            total = _take_bias(editor, other) + _take_bias(editor, node)
            node.replace_input_with(2, editor.constant(total))
    padded: dict[ir.Value, ir.Value] = {}
    for node in editor.nodes():
        if kind(node) in _CONVOLUTIONS:
            if not attributes(node)["activation"] and _mean_is_removed(node.outputs[0]):
                _take_bias(editor, node)
            _split(editor, node, padded)


def _take_bias(editor: Editor, conv: ir.Node) -> Any:
    if (bias := operand(conv, 2)) is None:
        return 0.0
    array: Any = constant(bias)
    conv.replace_input_with(2, None)
    editor.discard(bias)
    return array


def _mean_is_removed(value: ir.Value) -> bool:
    """Whether only instance norms read it, which cancel any bias."""
    return all(
        kind(user) == "voxwarp.Norm"
        and index == 0
        and attributes(user)["channels_last"]
        and attributes(user)["groups"] == static_shape(value)[-1]
        for user, index in value.uses()
    )


def _linear_conv(value: ir.Value | None) -> ir.Node | None:
    """The convolution that makes `value`, if its one reader may add the bias in its place."""
    conv = producer(value, *_CONVOLUTIONS)
    if conv is None or attributes(conv)["activation"] or not is_private(conv.outputs[0]):
        return None
    return conv if is_constant(operand(conv, 2)) else None


def _bias_into_spade(editor: Editor, norm: ir.Node) -> None:
    given = attributes(norm)
    for name, index in (("gain_bias", 3), ("offset_bias", 4)):
        if given["channels_last"] and (conv := _linear_conv(operand(norm, index))):
            total = _take_bias(editor, conv).astype(float) + given.get(name, 0)
            norm.attributes[name] = ir.AttrFloat32s(name, total.tolist())


def _bias_into_layer_norm(editor: Editor, norm: ir.Node) -> None:
    """As in ConvNeXt. ONNX Runtime has a layer norm of a sum, for three axes."""
    x, y, given = operand(norm, 0), norm.outputs[0], attributes(norm)
    conv = _linear_conv(x)
    if conv is None or len(norm.outputs) > 1 or only_user(x, kind(norm)) is None:
        return
    images, *size, channels = shape = static_shape(x)
    vectors = all(v is not None and v.shape == [channels] for v in norm.inputs[1:])
    if given.get("axis", -1) not in (-1, len(shape) - 1) or not vectors:
        return
    rows = images, math.prod(size), channels
    bias = editor.constant(np.ascontiguousarray(np.broadcast_to(_take_bias(editor, conv), rows)))
    inputs = [editor.add("Reshape", [x, editor.constant(rows, np.int64)]), bias, *norm.inputs[1:]]
    epsilon = given.get("epsilon", 1e-5)
    fused = add_shaped(
        editor, "com.microsoft.SkipLayerNormalization", inputs, rows, epsilon=epsilon
    )
    editor.replace(y, editor.add("Reshape", [fused, editor.constant(shape, np.int64)]))


def add_shaped(editor: Editor, name: str, inputs: list[Any], shape: Any, **given: Any) -> ir.Value:
    """Add a node whose shape can't be inferred."""
    y: Any = editor.add(name, inputs, **given)
    y.type, y.shape = inputs[0].type, ir.Shape(shape)
    editor.infer(y.producer())
    return y


def _split(editor: Editor, conv: ir.Node, padded: dict[ir.Value, ir.Value]) -> None:
    """Into the bare convolution and our step. `padded` has the inputs that were padded so far."""
    x, weight, bias, residual = (operand(conv, index) for index in range(4))
    given, shape, step = attributes(conv), static_shape(conv.outputs[0]), f"{DOMAIN}.{FINISH_CONV}"
    if max(math.prod(shape), math.prod(static_shape(x))) < _WORTH_FUSING:
        return
    more_in, more_out = (-n % _TENSOR_CORE_CHANNELS for n in (static_shape(x)[-1], shape[-1]))
    taps = constant(weight)
    if x.dtype != ir.DataType.FLOAT16 or given.get("group", 1) > 1 or taps is None:
        more_in = more_out = 0
    elif more_in or more_out:
        first, last = (more_out, more_in) if kind(conv) == "voxwarp.Conv" else (more_in, more_out)
        weight = editor.constant(np.pad(taps, [(0, first), *[(0, 0)] * (taps.ndim - 2), (0, last)]))
    if more_in:
        *size, channels = static_shape(x)
        if x not in padded:
            padded[x] = add_shaped(editor, step, [x], (*size, channels + more_in))
        x = padded[x]
    passes = (bias is not None) + (residual is not None) + bool(given["activation"])
    if more_out or passes > 1 or (bias is not None and math.prod(shape) >= _WORTH_A_BIAS_STEP):
        ending = {name: given.pop(name) for name in activation.DEFAULTS}
        bare = editor.add(kind(conv), [x, weight], **given)
        editor.replace(
            conv.outputs[0], add_shaped(editor, step, [bare, bias, residual], shape, **ending)
        )
    elif more_in:
        inputs = [x, weight, bias, residual]
        editor.replace(conv.outputs[0], editor.add(kind(conv), inputs, **given))
