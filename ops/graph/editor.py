"""Edits a model's graph for the passes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ..core.device import Capabilities
from ..operators import DOMAIN, VERSION
from . import shapes
from .values import OPAQUE, dims, is_static, rank, reads, subgraphs


class Editor:
    """An editor keeps a graph sorted, shaped and free of dead nodes through every change.

    Each graph output comes from an Identity of its own, so rules may replace any other value.
    New nodes go before `cursor`.
    """

    def __init__(self, model: ir.Model, target: Capabilities) -> None:
        self.model, self.graph, self.target = model, model.graph, target
        self.static = False  # Whether the input shapes are fixed.
        self.cursor: ir.Node | None = None
        self.temporaries: list[ir.Value] = []
        if "ai.onnx" in model.opset_imports:
            model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
        self.opset = model.opset_imports.setdefault("", 20)
        model.ir_version = max(model.ir_version, 4)  # Before 4, initializers had to be inputs.
        for prepare in (
            common.InlinePass(),
            common.RemoveInitializersFromInputsPass(),
            common.TopologicalSortPass(),
            common.RemoveUnusedNodesPass(),
            common.NameFixPass(),
        ):
            prepare(model)
        for value in self.graph.initializers.values():
            tensor: Any = value.const_value
            value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape)
        taken = {value.name for node in self.graph.all_nodes() for value in node.outputs}
        taken |= {v.name for g in model.graphs() for v in (*g.inputs, *g.initializers.values())}
        self._names = (name for i in itertools.count() if (name := f"_{i}") not in taken)
        self._isolate_outputs()

    def _isolate_outputs(self) -> None:
        for index, value in enumerate(list(self.graph.outputs)):
            if value.is_graph_input() or value not in self.graph.outputs[index:]:
                continue
            name, value.name = value.name, self.fresh_name()
            output = ir.Value(name=name, type=value.type, shape=value.shape)
            self.graph.append(ir.node("Identity", [value], outputs=[output]))
            for place, each in enumerate(self.graph.outputs):
                if each is value:
                    self.graph.outputs[place] = output

    def fix_inputs(self, input_shapes: Sequence[Sequence[int]]) -> None:
        """Set the inputs' shapes, and forget the other shapes so that they are inferred anew.

        A declared shape stays only where it can't be inferred and the inputs were fixed already.
        """
        declared_hold = all(map(is_static, self.graph.inputs))
        for value, shape in zip(self.graph.inputs, input_shapes, strict=True):
            value.shape = ir.Shape(shape)
        for node in self.graph:
            if not (declared_hold and node.domain not in ("", DOMAIN)):
                for output in node.outputs:
                    output.shape = None
        self.static = True

    def nodes(self) -> Iterator[ir.Node]:
        """Yield the nodes in order, moving `cursor` to each. The graph may be edited meanwhile."""
        for node in self.graph:
            self.cursor = node
            yield node

    def infer(self, node: ir.Node) -> None:
        if not all(map(is_static, node.outputs)) or node.domain == DOMAIN:
            shapes.infer(node, self.model.opset_imports)
        if self.static:
            made = [value for value in node.outputs if value.name]
            # Our kernels take no empty tensor. An empty vector is only an input left out.
            tensors = [*made, *(value for value in reads(node) if rank(value) > 1)]
            sources = filter(None, (value.producer() for value in reads(node)))
            node.meta[OPAQUE] = (
                not all(map(is_static, made))
                or any(0 in (dims(value) or ()) for value in tensors)
                or any(source.meta.get(OPAQUE) for source in sources)
            )

    def fresh_name(self) -> str:
        return next(self._names)

    def constant(self, array: Any, dtype: Any = None) -> ir.Value:
        name = self.fresh_name()
        tensor = ir.Tensor(np.asarray(array, dtype), name=name)
        value = ir.val(name, tensor.dtype, list(tensor.shape.numpy()), const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def temporary(self, shape: Sequence[int], dtype: ir.DataType) -> str:
        """Declare a tensor that passes between steps but the graph lacks, and return its name."""
        name = self.fresh_name()
        self.temporaries.append(ir.val(name, dtype, list(shape)))
        return name

    def add(self, kind: str, inputs: Sequence[ir.Value | None], **attributes: Any) -> ir.Value:
        """Add a node of one output. `kind` is "Relu", "voxwarp.Conv" and the like."""
        return self.add_many(kind, inputs, attributes, 1)[0]

    def add_many(
        self,
        kind: str,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, Any],
        count: int,
    ) -> list[ir.Value]:
        domain, _, op_type = kind.rpartition(".")
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        given = {name: value for name, value in attributes.items() if not _is_empty(value)}
        outputs = [ir.Value(name=self.fresh_name()) for _ in range(count)]
        node = ir.node(op_type, inputs, given, domain=domain, outputs=outputs, name=outputs[0].name)
        if domain:
            self.model.opset_imports.setdefault(DOMAIN, VERSION)
            self.model.opset_imports.setdefault(domain, 1)
        if domain not in ("", DOMAIN):
            node.doc_string = shapes.OURS
        assert self.cursor is not None
        self.graph.insert_before(self.cursor, node)
        self.infer(node)
        return outputs

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        old.replace_all_uses_with(new)
        self.discard(old)

    def discard(self, value: ir.Value) -> None:
        """Remove `value` if nothing reads it, and then whatever only it needed."""
        pending = [value]
        while pending:
            value = pending.pop()
            node = value.producer()
            group = [value] if node is None else node.outputs
            if any(each.uses() or each.is_graph_output() for each in group):
                continue
            if value.is_initializer():
                del self.graph.initializers[value.name or ""]
            elif node is not None and node.graph is self.graph:
                pending += reads(node)
                for inner in (inner for graph in subgraphs(node) for inner in graph.all_nodes()):
                    inner.resize_inputs(0)
                self.graph.remove(node, safe=True)


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, list | tuple | str) and not value)
