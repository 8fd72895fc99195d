"""Reads the attributes of ONNX's convolutions and pools into the explicit form that ours take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from ..graph.values import attributes, dims
from .rule import need


def geometry(node: ir.Node, kernel: Sequence[int]) -> dict[str, list[int]]:
    """Return a node's explicit `strides`, `dilations` and `pads`. May raise `Refusal`."""
    given, rank = attributes(node), len(kernel)
    strides = list(given.get("strides", [1] * rank))
    dilations = list(given.get("dilations", [1] * rank))
    pads = list(given.get("pads", [0] * 2 * rank))
    mode = given.get("auto_pad", "NOTSET")
    need(len(strides) == len(dilations) == rank and len(pads) == 2 * rank, "malformed attributes")
    need(min(pads) >= 0 and min(*strides, *dilations) > 0, "malformed attributes")
    if mode == "VALID":
        pads = [0] * 2 * rank
    elif mode != "NOTSET":
        need(node.op_type != "ConvTranspose" and max(dilations) == 1, f"auto_pad is {mode}")
        shape: Any = dims(node.inputs[0]) or [None] * (rank + 2)
        for axis, (size, stride) in enumerate(zip(shape[2:], strides, strict=True)):
            need(size is not None or stride == 1, "its padding depends on a dynamic size")
            total = kernel[axis] - 1 - ((size or 1) - 1) % stride
            need(total >= 0, "its stride is larger than its window")
            pads[axis] = total // 2 if mode == "SAME_UPPER" else total - total // 2
            pads[rank + axis] = total - pads[axis]
    return {"strides": strides, "dilations": dilations, "pads": pads}
