"""Lets a graph that was optimised for one device run on the other."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph.editor import Editor
from ..graph.shapes import OURS
from ..graph.values import attributes, constant, kind, operand
from ..operators import DOMAIN
from . import transposes

_HALF, _SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT


def retarget(editor: Editor) -> None:
    """Replace what the target device lacks by its equivalent. Shapes must be inferred already."""
    target = editor.target
    expansions = {
        "com.microsoft.NhwcConv": _conv,
        "com.microsoft.MultiHeadAttention": None if target.packed_attention else _unpacked,
        "voxwarp.ResizeLinear": None if target.linear_resize else _resize,
    }
    for node in editor.nodes():
        expand = expansions.get(kind(node))
        ours = node.domain == DOMAIN or node.doc_string == OURS
        if expand and ours and (result := expand(editor, node)) is not None:
            editor.replace(node.outputs[0], result)
    halves = (node.domain == DOMAIN and node.outputs[0].dtype == _HALF for node in editor.graph)
    if not target.float16 and any(halves):
        _to_float32(editor)


def _conv(editor: Editor, node: ir.Node) -> ir.Value:
    given = {name: value for name, value in attributes(node).items() if name != "kernel_shape"}
    return editor.add("voxwarp.Conv", node.inputs, **given)


def _unpacked(editor: Editor, node: ir.Node) -> ir.Value | None:
    if len(node.inputs) != 2:
        return None
    flat = editor.constant([0, 0, -1], np.int64)
    halves = [
        editor.add("Gather", [node.inputs[1], editor.constant(index, np.int64)], axis=3)
        for index in (0, 1)
    ]
    key, value = (editor.add("Reshape", [half, flat]) for half in halves)
    return editor.add(kind(node), [node.inputs[0], key, value], **attributes(node))


def _resize(editor: Editor, node: ir.Node) -> ir.Value:
    given = attributes(node)
    x: Any = transposes.channels_first(editor, operand(node, 0))
    nothing = editor.constant([], np.float32) if editor.opset < 13 else None
    if given["size"]:
        target = [nothing, editor.constant([*x.shape[:2], *given["size"]], np.int64)]
    else:
        target = [editor.constant([1, 1, *given["scales"]], np.float32)]
    modes = {"mode": "linear", "coordinate_transformation_mode": given["coordinate_mode"]}
    y = editor.add("Resize", [x, nothing, *target], **modes)
    return transposes.channels_last(editor, y)


def _to_float32(editor: Editor) -> None:
    """Compute a float16 graph in float32.

    The weights keep their rounding, and the model's inputs and outputs keep their types.
    """
    widened: dict[ir.Value, ir.Value] = {}
    for node in editor.nodes():
        if node.outputs[0].is_graph_output():
            if node.outputs[0].dtype == _HALF:
                node.replace_input_with(0, editor.add("Cast", node.inputs, to=int(_HALF)))
            continue
        for index, value in enumerate(node.inputs):
            if value is not None and value.dtype == _HALF:
                if value not in widened and (array := constant(value)) is not None:
                    widened[value] = editor.constant(array, np.float32)
                elif value not in widened:
                    widened[value] = editor.add("Cast", [value], to=int(_SINGLE))
                node.replace_input_with(index, widened[value])
                editor.discard(value)
        if kind(node) == "Cast" and attributes(node)["to"] == _HALF:
            node.attributes["to"] = ir.AttrInt64("to", int(_SINGLE))
        for output in node.outputs:
            if output.dtype == _HALF:
                output.type = ir.TensorType(_SINGLE)
