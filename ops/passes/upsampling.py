"""Nearest upsampling followed by a convolution, as work at the low resolution.

Both rules write standard operators only.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ..core.program import Array
from ..graph.editor import Editor
from ..graph.values import attributes, constant, dims, is_constant, operand, producer, rank
from ..operators.resize_nearest import whole_factors
from .rule import Refusal, Rule, need
from .sampling import nearest_resize
from .windows import geometry


class _Upsampled(NamedTuple):
    low: ir.Value
    factors: tuple[int, ...]


def _upsampled(editor: Editor, value: ir.Value) -> _Upsampled | None:
    """Return a Resize's input and factors, if `value` repeats each of its cells equally often."""
    resize = producer(value, "Resize")
    try:
        found = resize and editor.opset >= 11 and nearest_resize(editor, resize)
    except Refusal:
        return None
    if not found or resize is None:
        return None
    low = operand(resize, 0)
    factors = whole_factors(found, (dims(low) or ())[2:])
    return _Upsampled(low, factors) if factors and max(factors) > 1 else None


class PointwiseFirst(Rule[_Upsampled]):
    name = "1x1 convolution moved before upsampling"
    kinds = ("Conv",)

    def check(self, editor: Editor, node: ir.Node) -> _Upsampled | None:
        kernel = (dims(node.inputs[1]) or ())[2:]
        if set(kernel) != {1} or (match := _upsampled(editor, operand(node, 0))) is None:
            return None
        window = geometry(node, [1] * len(kernel))
        need(max(window["strides"]) == 1 and not any(window["pads"]), "it has a stride or padding")
        return match

    def rewrite(self, editor: Editor, node: ir.Node, match: _Upsampled) -> None:
        low, factors = match
        inputs = [
            editor.add("Conv", [low, *node.inputs[1:]], **attributes(node)),
            editor.constant([], np.float32) if editor.opset < 13 else None,
            editor.constant([1, 1, *factors], np.float32),
        ]
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        editor.replace(node.outputs[0], editor.add("Resize", inputs, mode="nearest", **modes))


class _JoinedInput(NamedTuple):
    parts: list[Any]
    sources: list[_Upsampled | None]  # Of each part.
    pads: list[int]


class ToTransposedConv(Rule[_JoinedInput]):
    """This rule folds nearest upsampling into the convolution after it.

    Repeating f times and then a kernel of k taps is a transposed convolution of stride f with k + f
    - 1 taps. Across a concatenation, each part gets its share of the weights.
    """

    name = "upsampling folded into a transposed convolution"
    kinds = ("Conv",)

    def check(self, editor: Editor, node: ir.Node) -> _JoinedInput | None:
        x = operand(node, 0)
        concat = producer(x, "Concat")
        along_channels = concat is not None and attributes(concat)["axis"] in (1, 1 - rank(x))
        parts: Any = concat.inputs if concat is not None and along_channels else [x]
        sources = [_upsampled(editor, part) for part in parts]
        if not any(sources):
            return None
        need(is_constant(node.inputs[1]), "the weights are not constant")
        need(all((dims(part) or (0, 0))[1] for part in parts), "the channels are not known")
        kernel: Any = (dims(node.inputs[1]) or ())[2:]
        window = geometry(node, kernel)
        need(attributes(node).get("group", 1) == 1, "the convolution has groups")
        need(max(window["strides"] + window["dilations"]) == 1, "it has a stride or dilation")
        need(all(np.less(window["pads"], kernel * 2)), "its padding is wider than its kernel")
        return _JoinedInput(parts, sources, window["pads"])

    def rewrite(self, editor: Editor, node: ir.Node, match: _JoinedInput) -> None:
        parts, sources, pads = match
        weight: Any = constant(node.inputs[1])
        shares = np.split(weight, np.cumsum([part.shape[1] for part in parts])[:-1], axis=1)
        bias, total = operand(node, 2), None
        for part, source, share in zip(parts, sources, shares, strict=True):
            if source is None:
                term = editor.add("Conv", [part, editor.constant(share), bias], pads=pads)
            else:
                low, factors = source
                term = editor.add(
                    "ConvTranspose",
                    [low, editor.constant(_spread(share, factors), weight.dtype), bias],
                    strides=list(factors),
                    pads=(np.array(weight.shape[2:] * 2) - 1 - pads).tolist(),
                )
            bias, total = None, term if total is None else editor.add("Add", [total, term])
        assert total is not None
        editor.replace(node.outputs[0], total)


def _spread(weight: Array, factors: tuple[int, ...]) -> Array:
    """Flip a kernel, and sum it over a window as wide as the factor along each axis."""
    weight = weight.astype(float).swapaxes(0, 1)
    for axis, factor in enumerate(factors, 2):
        flipped, padding = np.flip(weight, axis), np.zeros((factor, weight.ndim, 2), int)
        padding[:, axis] = [(shift, factor - 1 - shift) for shift in range(factor)]
        weight = np.sum([np.pad(flipped, amounts) for amounts in padding], axis=0)
    return weight
