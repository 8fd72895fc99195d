"""Moves channels last: wraps operators in transposes, pushes those on, and cancels pairs.

Convolutions and norms are converted wherever they are, between two transposes. Operators that work
in either layout follow them, which moves the transposes on until they meet and cancel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph.editor import Editor
from ..graph.values import (
    constant,
    dims,
    is_constant,
    kind,
    operand,
    producer,
    rank,
)
from . import layouts, transposes
from .rule import Refusal, Report, Rule, apply, sweep


class _ToChannelsLast(Rule[layouts.Form]):
    name = "converted to channels-last"
    kinds = (*layouts.ANCHORS, *layouts.FOLLOWERS)

    def __init__(self, editor: Editor) -> None:
        self._twins: dict[ir.Value, ir.Value] = {}
        self._leads_to_anchor: set[ir.Node] = set()
        for node in reversed(editor.graph):
            onward = any(user in self._leads_to_anchor for user in node.successors())
            try:
                if (kind(node) in layouts.ANCHORS or onward) and layouts.convert(editor, node):
                    self._leads_to_anchor.add(node)
            except Refusal:
                continue

    def check(self, editor: Editor, node: ir.Node) -> layouts.Form | None:
        if kind(node) in layouts.ANCHORS:
            return layouts.convert(editor, node)
        onward = node in self._leads_to_anchor
        if not any(map(self._twin, node.inputs)) and not (onward and kind(node) == layouts.RESIZE):
            return None
        form = layouts.convert(editor, node)
        if form is None or onward:
            return form
        moved = [item.value for item in form.inputs if isinstance(item, layouts.Moved)]
        return form if all(self._twin(value) or _is_free(value) for value in moved) else None

    def rewrite(self, editor: Editor, node: ir.Node, match: layouts.Form) -> None:
        ndim = rank(node.outputs[0])
        inputs = [self._input(editor, item, ndim) for item in match.inputs]
        outputs = editor.add_many(match.kind, inputs, match.attributes, len(node.outputs))
        if match.shift is not None:
            outputs = [editor.add("Add", [outputs[0], editor.constant(match.shift)])]
        for old, new in zip(node.outputs, outputs, strict=True):
            if old.uses():
                editor.replace(old, transposes.transpose(editor, new, transposes.to_first(ndim)))

    def _twin(self, value: ir.Value | None) -> ir.Value | None:
        """Return the same tensor with its channels last, if the graph has it already."""
        before = producer(value, "Transpose")
        if before is not None and transposes.permutation(before) == transposes.to_first(
            rank(value)
        ):
            return operand(before, 0)
        twin = self._twins.get(value) if value is not None else None
        return twin if twin is not None and twin.uses() else None

    def _input(self, editor: Editor, item: Any, ndim: int) -> ir.Value | None:
        if isinstance(item, np.ndarray):
            return editor.constant(item)
        if not isinstance(item, layouts.Moved):
            return item
        value, order = item.value, transposes.to_last(ndim)
        if (array := constant(value)) is not None:
            if array.size == 1:
                return value
            return editor.constant(array[(None,) * (ndim - array.ndim)].transpose(order))
        if rank(value) == 0:
            return value
        if (twin := self._twin(value)) is None:
            twin = self._twins[value] = transposes.transpose(editor, value, order)
        return twin


def _is_free(value: ir.Value) -> bool:
    """Tell whether a value's channels can go last without moving data at run time."""
    shape: Sequence[int | None] = dims(value) or ()
    return is_constant(value) or not shape or shape[1] == 1 or set(shape[2:]) == {1}


def to_channels_last(editor: Editor, report: Report) -> None:
    sweep(editor, [_ToChannelsLast(editor)], report)
    apply(editor, transposes.RULES, report)
