"""Hands GridSample, AffineGrid and nearest Resize to our kernels."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from ..graph.editor import Editor
from ..graph.values import (
    attributes,
    constant,
    dims,
    is_constant,
    numpy_dtype,
    operand,
    producer,
    rank,
)
from ..operators.grid_sample import MODES, PADDING_MODES
from ..operators.resize_nearest import COORDINATE_MODES, NEAREST_MODES
from ..operators.schema import Attributes
from .rule import Rule, Rules, need, need_float


class TakeGridSample(Rule[Attributes]):
    name = "GridSample on our kernel"
    kinds = ("GridSample", "com.microsoft.GridSample")

    def check(self, editor: Editor, node: ir.Node) -> Attributes | None:
        given, (x, grid) = attributes(node), (operand(node, 0), operand(node, 1))
        mode = given.get("mode", "linear").removeprefix("bi")
        padding = given.get("padding_mode", "zeros")
        need(mode in MODES and padding in PADDING_MODES, f"its mode is {mode}, {padding}")
        need(rank(x) in (4, 5), "it is not 2D or 3D")
        need_float(editor, x)
        need_float(editor, grid)
        return {
            "mode": mode,
            "padding_mode": padding,
            "align_corners": given.get("align_corners", 0),
        }

    def rewrite(self, editor: Editor, node: ir.Node, match: Attributes) -> None:
        editor.replace(node.outputs[0], editor.add("voxwarp.GridSample", node.inputs, **match))


class FuseAffineGrid(Rule[ir.Node]):
    name = "AffineGrid fused into GridSample"
    kinds = ("voxwarp.GridSample",)

    def check(self, editor: Editor, node: ir.Node) -> ir.Node | None:
        grid = producer(node.inputs[1], "AffineGrid")
        if grid is not None:
            need(is_constant(grid.inputs[1]), "the grid's size is not constant")
        return grid

    def rewrite(self, editor: Editor, node: ir.Node, match: ir.Node) -> None:
        size: Any = constant(match.inputs[1])
        fused = editor.add(
            "voxwarp.AffineGridSample",
            [node.inputs[0], match.inputs[0]],
            size=size[2:].tolist(),
            grid_align_corners=attributes(match).get("align_corners", 0),
            **attributes(node),
        )
        editor.replace(node.outputs[0], fused)


def nearest_resize(editor: Editor, node: ir.Node) -> dict[str, Any] | None:
    """Return our ResizeNearest's attributes for a nearest Resize. May raise `Refusal`."""
    return (
        resize_attributes(editor, node)
        if attributes(node).get("mode", "nearest") == "nearest"
        else None
    )


def resize_attributes(editor: Editor, node: ir.Node) -> dict[str, Any]:
    given, shape = attributes(node), dims(node.inputs[0])
    need(shape is not None and len(shape) in (4, 5), "it is not 2D or 3D")
    assert shape is not None
    old = editor.opset < 11
    scales, sizes = (operand(node, 1), None) if old else (operand(node, 2), operand(node, 3))
    by_size = sizes is not None and dims(sizes) != (0,)
    numbers: Any = constant(sizes if by_size else scales)
    need(numbers is not None, "its size is not constant")
    need(not old or numbers.min() >= 1, "it shrinks, by the rules of opset 10")
    need(given.get("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the aspect ratio")
    values = list(shape) if by_size else [1.0] * len(shape)
    unchanged, axes = values[:2], given.get("axes", range(len(shape)))
    need(len(axes) == len(numbers), "malformed attributes")
    for axis, number in zip(axes, numbers.tolist(), strict=True):
        values[axis] = number
    need(values[:2] == unchanged, "it resizes the batch or the channels")
    need(None not in values[2:], "its size is not constant")
    coordinates = "asymmetric" if old else given.get("coordinate_transformation_mode", "half_pixel")
    rounding = "floor" if old else given.get("nearest_mode", "round_prefer_floor")
    need(
        coordinates in COORDINATE_MODES and rounding in NEAREST_MODES, f"its mode is {coordinates}"
    )
    modes = {"coordinate_mode": coordinates, "nearest_mode": rounding}
    return {"size": (), "scales": (), "size" if by_size else "scales": values[2:], **modes}


class TakeResize(Rule[Attributes]):
    name = "nearest Resize on our kernel"
    kinds = ("Resize", "Upsample")

    def check(self, editor: Editor, node: ir.Node) -> Attributes | None:
        match = nearest_resize(editor, node)
        return match if numpy_dtype(operand(node, 0)) is not None else None

    def rewrite(self, editor: Editor, node: ir.Node, match: Attributes) -> None:
        editor.replace(
            node.outputs[0], editor.add("voxwarp.ResizeNearest", node.inputs[:1], **match)
        )


RULES: Rules = [TakeGridSample(), FuseAffineGrid(), TakeResize()]
