"""Cuts a lowered graph into steps: our kernels, and between them segments for ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..core.program import SEGMENT, VIEW, Program, Step, Tensor
from ..graph import segments
from ..graph.editor import Editor
from ..graph.values import (
    OPAQUE,
    attributes,
    constant,
    is_static,
    kind,
    numpy_dtype,
    reads,
    static_shape,
)

_RESHAPES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}

EXACT = "exact"
"""This key of `node.meta` marks a product that needs all its digits, and so its own segment."""


def is_view(node: ir.Node) -> bool:
    """Tell whether a node's output is its first input's bytes in the same order."""
    if node.meta.get(OPAQUE) or kind(node) not in (*_RESHAPES, "Transpose"):
        return False
    if kind(node) in _RESHAPES:
        return True
    shape = static_shape(node.inputs[0])  # type: ignore[arg-type]
    moved = [i for i in attributes(node).get("perm", range(len(shape))[::-1]) if shape[i] != 1]
    return moved == sorted(moved)


def as_step(node: ir.Node) -> Step:
    """Make a step of one of our operators, without changing it."""
    inputs = [value.name or "" if value is not None else "" for value in node.inputs]
    return Step(node.op_type, inputs, [node.outputs[0].name or ""], attributes(node))


def _names(values: Iterable[ir.Value]) -> list[str]:
    return [value.name for value in values if value.name]


def _group(items: Iterable[Step | ir.Node]) -> tuple[list[Step | list[ir.Node]], list[ir.Node]]:
    """Group the standard nodes into as few segments as the steps between them allow.

    Those whose shapes depend on values come last, apart.
    """
    groups: list[Step | list[ir.Node]] = []
    waiting: list[ir.Node] = []
    unmade: set[str] = set()
    tail = []
    for item in items:
        if isinstance(item, Step):
            if unmade.intersection(item.inputs):
                groups.append(waiting)
                waiting, unmade = [], set()
            groups.append(item)
        elif item.meta.get(OPAQUE):
            tail.append(item)
        elif is_view(item) and (source := _names(reads(item))[0]) not in unmade:
            groups.append(Step(VIEW, [source], _names(item.outputs)))
        else:
            if waiting and waiting[0].meta.get(EXACT) != item.meta.get(EXACT):
                groups.append(waiting)
                waiting, unmade = [], set()
            waiting.append(item)
            unmade.update(_names(item.outputs))
    return [*groups, *([waiting] if waiting else [])], tail


def to_program(editor: Editor, items: Iterable[Step | ir.Node]) -> Program:
    """Build the program. `items` may name the graph's values and the editor's `temporaries`."""
    groups, tail = _group(items)
    graph = editor.graph
    values = {v.name: v for node in graph for v in node.outputs}
    values |= {
        v.name: v for v in (*graph.inputs, *graph.initializers.values(), *editor.temporaries)
    }
    program = Program(_names(graph.inputs), _names(graph.outputs), [], {}, {})

    needed = set(program.outputs)
    for group in reversed([*groups, tail]):
        step = group if isinstance(group, Step) else _segment(editor, program, group, needed)
        if step is not None and needed.intersection(step.outputs):
            program.steps.insert(0, step)
            needed.update(step.inputs, step.outputs, step.attributes.get("weights", ()))

    late = program.steps[-1].outputs if tail else []
    for name in sorted(needed.union(program.inputs).difference(late, [""])):
        value = values[name]
        dtype: Any = numpy_dtype(value)
        assert is_static(value), f"{name} has no fixed shape"
        program.tensors[name] = Tensor(static_shape(value), dtype)
        if (array := constant(value)) is not None:
            program.constants[name] = array
    _share_sessions(editor, program)
    return program


def _share_sessions(editor: Editor, program: Program) -> None:
    most = editor.target.segments_a_session
    bound = [step for step in program.steps if step.op == SEGMENT and step.attributes["bound"]]
    for exact in (False, True):
        steps = [step for step in bound if step.attributes["exact"] == exact]
        for group in (steps[first : first + most] for first in range(0, len(steps), most)):
            if len(group) > 1:
                models = (program.constants[step.attributes["model"]].tobytes() for step in group)
                merged = segments.merge([*map(onnx.load_from_string, models)])
                name = _store(editor, program, merged)
                for step in group:
                    step.attributes["shared"] = name


def _store(editor: Editor, program: Program, proto: onnx.ModelProto) -> str:
    name = editor.fresh_name()
    program.constants[name] = model = np.frombuffer(proto.SerializeToString(), np.uint8)
    program.tensors[name] = Tensor(model.shape, model.dtype)
    return name


def _segment(
    editor: Editor, program: Program, nodes: list[ir.Node], needed: set[str]
) -> Step | None:
    outputs = [value for node in nodes for value in node.outputs if value.name in needed]
    if not outputs:
        return None
    bound = not nodes[0].meta.get(OPAQUE)
    program.runtime_bytes = max(program.runtime_bytes, segments.peak_bytes(nodes, outputs))
    proto, inputs, weights = segments.extract(editor.model, nodes, outputs, bound)
    details = {
        "model": _store(editor, program, proto),
        "weights": _names(weights),
        "op_types": [node.op_type for node in nodes if node.op_type != "Identity"],
        "work": segments.work(nodes),
        "bound": bound,
        "exact": bool(nodes[0].meta.get(EXACT)),
    }
    return Step(SEGMENT, _names(inputs), _names(outputs), details)
