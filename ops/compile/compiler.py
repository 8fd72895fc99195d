"""Compiles a model for its input shapes into a program."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx
from onnx_ir.passes import PassError

from ..._common.errors import ModelError
from .. import passes
from ..core.device import Capabilities, Device
from ..core.program import SEGMENT, VIEW, Program
from ..graph import loading
from ..graph.editor import Editor
from ..graph.shapes import ShapeConflict
from ..graph.values import OPAQUE
from ..operators import DOMAIN
from . import partition


def edit(source: Path | onnx.ModelProto, name: str, target: Capabilities) -> Editor:
    model = loading.load(source, name)
    loading.separate_tensors(model)
    try:
        return Editor(model, target)
    except (PassError, ValueError) as error:
        raise ModelError(f"{name}: its graph is malformed: {error}") from error


def compile_model(
    source: Path | onnx.ModelProto,
    name: str,
    shapes: Sequence[Sequence[int]],
    device: Device,
    optimize: bool,
) -> Program:
    """Compile a model. The program is empty if the model is best left to ONNX Runtime whole."""
    editor = edit(source, name, device.capabilities)
    optimized = loading.signature(editor.model).optimized
    nothing = Program([], [], [], {}, {})
    try:
        editor.fix_inputs(shapes)
        if optimize:
            passes.optimize(editor)
        else:
            passes.prepare(editor, passes.Report())
        if any(node.domain == DOMAIN and node.meta[OPAQUE] for node in editor.graph):
            raise ShapeConflict("a tensor is empty, or its shape depends on values")
    except ShapeConflict as error:
        if not optimized:
            return nothing  # ONNX Runtime runs it, or says what is wrong with it.
        raise ModelError(f"{name} can't run on inputs of shapes {list(shapes)}: {error}") from error
    program = partition.to_program(editor, device.lower(editor))
    ours = optimized or any(step.op not in (SEGMENT, VIEW) for step in program.steps)
    ends = (program.tensors[name].nbytes for name in program.outputs if name in program.tensors)
    nothing.runtime_bytes = program.runtime_bytes + sum(ends)
    return program if ours or device.capabilities.planning_always_pays else nothing
