"""Our convolutions and pooling as operators that ONNX Runtime gives to cuDNN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph.editor import Editor
from ...graph.values import OPAQUE, attributes, constant, kind, numpy_dtype, operand, static_shape
from ...passes.rule import Refusal
from ...passes.transposes import channels_first, channels_last
from ...passes.windows import geometry as read_geometry


def to_runtime_operators(editor: Editor) -> None:
    for node in editor.nodes():
        if (expand := _EXPANSIONS.get(kind(node))) is not None:
            editor.replace(node.outputs[0], expand(editor, node))


def mend_average_pool(editor: Editor, node: ir.Node) -> None:
    """With uneven pads or dilations, some releases of the CUDA provider get an average wrong.

    It becomes a sum by depthwise convolution, over the number of cells that count.
    """
    if kind(node) != "AveragePool" or node.meta.get(OPAQUE):
        return
    given, x, kernel = attributes(node), operand(node, 0), attributes(node)["kernel_shape"]
    try:
        window = read_geometry(node, kernel)
    except Refusal:
        return
    (_, channels, *size), result = static_shape(x), static_shape(node.outputs[0])[2:]
    pads, rank, counts = window["pads"], len(kernel), []
    if rank > 3 or (pads[:rank] == pads[rank:] and max(window["dilations"]) == 1):
        return
    for axis, (n, stride, step) in enumerate(zip(size, window["strides"], window["dilations"])):  # noqa: B905
        cells = np.add.outer(np.arange(result[axis]) * stride, np.arange(kernel[axis]) * step)
        cells -= pads[axis]
        low, high = (
            (-pads[axis], n + pads[rank + axis]) if given.get("count_include_pad") else (0, n)
        )
        counts.append(((low <= cells) & (cells < high)).sum(axis=1))
        pads[rank + axis] = max(pads[rank + axis], int(cells.max()) + 1 - n)  # For `ceil_mode`.
    dtype, taps = numpy_dtype(x), math.prod(kernel)
    weight = editor.constant(np.full((channels, 1, *kernel), 1 / taps), dtype)
    y = editor.add("Conv", [x, weight], group=channels, **window)
    if ((cells := math.prod(np.ix_(*counts))) != taps).any():  # type: ignore[attr-defined]
        y = editor.add("Mul", [y, editor.constant(taps / np.maximum(cells, 1), dtype)])
    editor.replace(node.outputs[0], y)


def _geometry(node: ir.Node, *more: str) -> dict[str, Any]:
    return {name: attributes(node)[name] for name in ("strides", "dilations", "pads", *more)}


def _conv(editor: Editor, node: ir.Node) -> ir.Value:
    x, weight, bias = (operand(node, index) for index in range(3))
    # Without kernel_shape, ONNX Runtime infers a wrong shape for a 3D NhwcConv.
    geometry = _geometry(node, "group") | {"kernel_shape": list(weight.shape[1:-1])}
    return _finish(
        editor, node, editor.add("com.microsoft.NhwcConv", [x, weight, bias], **geometry)
    )


def _conv_transpose(editor: Editor, node: ir.Node) -> ir.Value:
    """ONNX Runtime has it channels-last only inside, and cancels these Transposes to get there."""
    x, weight, bias = (operand(node, index) for index in range(3))
    taps = constant(weight)
    weight = (
        channels_first(editor, weight)
        if taps is None
        else editor.constant(np.ascontiguousarray(np.moveaxis(taps, -1, 1)))
    )
    inputs = [channels_first(editor, x), weight, bias]
    # Uneven pads would send it to the CPU, so what is uneven is cut off afterwards.
    geometry = _geometry(node, "output_padding", "group")
    before, after = np.reshape(geometry["pads"], (2, -1))
    even = np.minimum(before, after)
    geometry["pads"] = even.tolist() * 2
    y = channels_last(editor, editor.add("ConvTranspose", inputs, **geometry))
    if (before != after).any():
        ends = np.where(after > even, even - after, np.iinfo(np.int64).max)
        bounds = (before - even, ends, 1 + np.arange(len(even)))
        y = editor.add("Slice", [y, *(editor.constant(each, np.int64) for each in bounds)])
    return _finish(editor, node, y)


def _pool(editor: Editor, node: ir.Node) -> ir.Value:
    geometry = _geometry(node, "kernel_shape")
    if set(geometry["dilations"]) == {1}:
        del geometry["dilations"]  # Older opsets don't know it.
    x = channels_first(editor, operand(node, 0))
    if attributes(node)["mode"] == "max":
        return channels_last(editor, editor.add("MaxPool", [x], **geometry))
    return channels_last(editor, editor.add("AveragePool", [x], count_include_pad=1, **geometry))


def _finish(editor: Editor, node: ir.Node, y: ir.Value) -> ir.Value:
    """The residual and the activation, as operators that every opset has on CUDA."""
    if (residual := operand(node, 3)) is not None:
        y = editor.add("Add", [y, residual])
    given = attributes(node)

    def number(value: Any) -> ir.Value:
        with np.errstate(over="ignore"):
            return editor.constant(np.asarray(value).astype(numpy_dtype(y)))

    match name := given["activation"]:
        case "":
            return y
        case "LeakyRelu" | "Elu":
            return editor.add(name, [y], alpha=given["alpha"])
        case "PRelu":
            return editor.add(name, [y, number(given["slopes"])])
        case "Clip":
            return editor.add(
                "Min", [editor.add("Max", [y, number(given["alpha"])]), number(given["beta"])]
            )
        case "Silu":
            return editor.add("Mul", [y, editor.add("Sigmoid", [y])])
        case "HardSwish":
            return editor.add("Mul", [y, editor.add("HardSigmoid", [y], alpha=1 / 6, beta=0.5)])
        case "Gelu":
            erf = editor.add("Erf", [editor.add("Div", [y, number(2**0.5)])])
            doubled = editor.add("Mul", [y, editor.add("Add", [erf, number(1)])])
            return editor.add("Mul", [doubled, number(0.5)])  # ONNX Runtime fuses this form.
    return editor.add(name, [y])


_EXPANSIONS: dict[str, Callable[[Editor, ir.Node], ir.Value]] = {
    "voxwarp.Conv": _conv,
    "voxwarp.ConvTranspose": _conv_transpose,
    "voxwarp.Pool": _pool,
}
