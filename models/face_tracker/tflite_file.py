"""Reads a TFLite file into plain operators and arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers
from numpy.typing import NDArray

_DTYPES = {
    tflite.TensorType.FLOAT32: "<f4",
    tflite.TensorType.FLOAT16: "<f2",
    tflite.TensorType.INT32: "<i4",
}
_INDEX_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}
_MOST_TENSORS, _MOST_VALUES = 10_000, 50_000_000
_OPTION_NAMES = {code: name for name, code in vars(tflite.BuiltinOptions).items() if name[0] != "_"}


@dataclass(frozen=True)
class TfliteOperator:
    """An operator's `options` are the schema's table, or a dict if it is a custom one."""

    kind: str
    inputs: list[int]
    output: int
    options: Any


@dataclass(frozen=True)
class Network:
    """A network numbers its tensors. Its shapes are channels last, and its constants dense."""

    operators: list[TfliteOperator]
    shapes: list[tuple[int, ...]]
    constants: dict[int, NDArray[Any]]
    input: int
    outputs: dict[str, int]


def read_network(path: Path) -> Network:
    model = tflite.Model.GetRootAs(path.read_bytes())
    graph = model.Subgraphs(0)
    tensors = [graph.Tensors(i) for i in _count(graph.TensorsLength(), _MOST_TENSORS)]
    shapes = [tuple(t.Shape(i) for i in _count(t.ShapeLength(), 4)) for t in tensors]
    sizes = [math.prod(max(length, 1) for length in shape) for shape in shapes]
    if sum(sizes) > _MOST_VALUES or any(length < 1 for shape in shapes for length in shape):
        raise ValueError("its tensors have impossible sizes")
    constants = {}
    for number, tensor in enumerate(tensors):
        buffer = model.Buffers(tensor.Buffer())
        if buffer.DataLength():
            values = buffer.DataAsNumpy().view(_DTYPES[tensor.Type()])
            if tensor.Sparsity():
                values = _densify(values, tensor.Sparsity(), shapes[number])
            dtype = np.float32 if values.dtype.kind == "f" else np.int64
            constants[number] = values.astype(dtype).reshape(shapes[number])

    operators = []
    for index in _count(graph.OperatorsLength(), _MOST_TENSORS):
        operator = _operator(model, graph.Operators(index))
        if operator.kind in ("DEQUANTIZE", "DENSIFY"):
            constants[operator.output] = constants[operator.inputs[0]]
        else:
            operators.append(operator)
    outputs = {tensors[i].Name().decode(): i for i in graph.OutputsAsNumpy().tolist()}
    return Network(operators, shapes, constants, graph.Inputs(0), outputs)


def _count(length: int, most: int) -> range:
    if length > most:
        raise ValueError(f"it has a list of {length} entries where {most} is the most")
    return range(length)


def _operator(model: Any, operator: Any) -> TfliteOperator:
    code = model.OperatorCodes(operator.OpcodeIndex())
    kind = tflite.opcode2name(code.BuiltinCode())
    options = None
    if kind == "CUSTOM":
        kind = code.CustomCode().decode()
        if kind == "Landmarks2TransformMatrix":
            options = flexbuffers.Loads(operator.CustomOptionsAsNumpy().tobytes())
    elif operator.BuiltinOptionsType():
        schema = getattr(tflite, _OPTION_NAMES[operator.BuiltinOptionsType()])
        options = _view(schema, operator.BuiltinOptions())
    return TfliteOperator(kind, operator.InputsAsNumpy().tolist(), operator.Outputs(0), options)


def _view(schema: Any, table: Any) -> Any:
    view = schema()
    view.Init(table.Bytes, table.Pos)
    return view


def _densify(values: NDArray[Any], sparsity: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    """Expand rows that are compressed along the last axis."""
    axis = sparsity.DimMetadata(len(shape) - 1)
    starts = _view(_INDEX_VECTORS[axis.ArraySegmentsType()], axis.ArraySegments()).ValuesAsNumpy()
    columns = _view(_INDEX_VECTORS[axis.ArrayIndicesType()], axis.ArrayIndices()).ValuesAsNumpy()
    dense = np.zeros((math.prod(shape[:-1]), shape[-1]), values.dtype)
    if len(starts) != len(dense) + 1 or starts[0] or starts[-1] != len(values):
        raise ValueError("a sparse tensor's rows don't fit its values")
    dense[np.repeat(np.arange(len(dense)), np.diff(starts.astype(np.int64))), columns] = values
    return dense
