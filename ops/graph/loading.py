"""Reads a model, refuses what is not one, and says what it takes and gives."""

from __future__ import annotations

import copy
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..._common.errors import ModelError
from ..core.program import Signature, TensorSpec
from ..operators import DOMAIN, OPERATORS, VERSION
from .shapes import OURS
from .values import numpy_dtype

_PROMISING = {
    "Conv",
    "ConvTranspose",
    "GridSample",
    "GroupNormalization",
    "InstanceNormalization",
    "Resize",
    "Upsample",
}
# ONNX Runtime fuses these with their neighbours, which a cut would prevent.
_QUANTIZED = {"QuantizeLinear", "DequantizeLinear"}


def load(source: Path | onnx.ModelProto, name: str) -> ir.Model:
    """Load a copy of the model that we may edit. External data is mapped only when it is used."""
    # It would print a line for each flaw of a model that is then refused in one.
    logging.getLogger("onnx_ir.serde").setLevel(logging.ERROR)
    try:
        if isinstance(source, Path):
            model = ir.load(source, format="protobuf")
        else:
            model = ir.from_proto(source)
    except OSError as error:
        raise ModelError(f"{name}: {error.strerror or error}") from error
    except MemoryError:
        raise
    except Exception as error:
        raise ModelError(f"{name}: not an ONNX model, or a damaged one") from error
    if not model.graph.outputs or not model.opset_imports:
        raise ModelError(f"{name}: not an ONNX model: it has no graph with outputs")
    if model.opset_imports.get(DOMAIN, VERSION) > VERSION or any(
        node.domain == DOMAIN and node.op_type not in OPERATORS for node in model.graph
    ):
        raise ModelError(f"{name}: optimised by a later voxwarp; upgrade to run it")
    for tensor in _external_tensors(model):
        _check_external(tensor, source, name)
    return model


def separate_tensors(model: ir.Model) -> None:
    """Give each tensor memory of its own, so that it is freed once a pass has replaced it.

    As they are parsed, they share one block that lasts as long as any of them.
    """

    def separate(tensor: Any) -> Any:
        parsed = isinstance(tensor, ir.TensorProtoTensor)
        return ir.TensorProtoTensor(copy.deepcopy(tensor.raw)) if parsed else tensor

    for value in _initializers(model):
        value.const_value = separate(value.const_value)
    for node, attribute in _tensor_attributes(model):
        node.attributes[attribute.name] = ir.AttrTensor(attribute.name, separate(attribute.value))


def _initializers(model: ir.Model) -> list[ir.Value]:
    return [value for graph in model.graphs() for value in graph.initializers.values()]


def _tensor_attributes(model: ir.Model) -> list[tuple[ir.Node, ir.Attr]]:
    bodies: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    return [
        (node, attribute)
        for body in bodies
        for node in body.all_nodes()
        for attribute in node.attributes.values()
        if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref()
    ]


def _external_tensors(model: ir.Model) -> Iterator[ir.ExternalTensor]:
    tensors: list[Any] = [value.const_value for value in _initializers(model)]
    tensors += [attribute.value for _, attribute in _tensor_attributes(model)]
    return (tensor for tensor in tensors if isinstance(tensor, ir.ExternalTensor))


def _check_external(tensor: ir.ExternalTensor, source: Path | onnx.ModelProto, name: str) -> None:
    location = str(tensor.location)
    if not isinstance(source, Path):
        raise ModelError(f"{name}: its weights are in {location!r}; give the model as a path")
    path = source.parent / location
    # Hub caches link both files into one folder of blobs.
    folders = (source.parent.resolve(), source.resolve().parent)
    if (
        "\0" in location
        or Path(location).is_absolute()
        or not any(path.resolve().is_relative_to(folder) for folder in folders)
    ):
        raise ModelError(f"{name}: its external data {location!r} lies outside the model's folder")
    if not path.is_file():
        raise ModelError(f"{name}: its external data {location!r} is missing")
    if path.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
        raise ModelError(f"{name}: its external data {location!r} is truncated")


def _spec(value: ir.Value) -> TensorSpec:
    dtype, shape = numpy_dtype(value), None
    if value.shape is not None:
        shape = tuple(
            (n if n >= 0 else None) if isinstance(n, int) else n.value for n in value.shape
        )
    return TensorSpec(value.name or "", np.dtype(object) if dtype is None else dtype, shape)


def signature(model: ir.Model) -> Signature:
    graph = model.graph
    inputs = tuple(_spec(value) for value in graph.inputs if not value.is_initializer())
    outputs = tuple(map(_spec, graph.outputs))
    op_types = {node.op_type for body in (graph, *model.functions.values()) for node in body}
    return Signature(
        inputs,
        outputs,
        defaults=tuple(value.name or "" for value in graph.inputs if value.is_initializer()),
        has_fast_operators=bool(op_types & _PROMISING)
        and not op_types & _QUANTIZED
        and all(spec.dtype != object for spec in (*inputs, *outputs)),
        optimized=any(node.domain == DOMAIN or node.doc_string == OURS for node in graph),
        external_files=tuple(sorted({str(t.location) for t in _external_tensors(model)})),
    )
