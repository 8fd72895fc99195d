"""Reads a model, refuses what is not one, and says what it takes and gives."""

from __future__ import annotations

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


def _external_tensors(model: ir.Model) -> Iterator[ir.ExternalTensor]:
    tensors: list[Any] = [v.const_value for g in model.graphs() for v in g.initializers.values()]
    bodies: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for body in bodies:
        for node in body.all_nodes():
            attributes = (a for a in node.attributes.values() if a.type == ir.AttributeType.TENSOR)
            tensors += [attribute.value for attribute in attributes]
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
