"""Chooses how tensors between the kernels are stored, once all steps are known."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from ...core.program import Step
from ...graph.editor import Editor
from ...graph.values import reads, static_shape
from .launch import Arguments, buffer

_WORTH_BYTES = 1 << 22  # As float32.


def _sources(step: Step) -> Iterator[Arguments]:
    arguments = step.attributes.get("arguments", {})
    if "sources" in arguments:
        yield from filter(None, (*arguments["sources"], arguments.get("output", {}).get("other")))


def _read_plainly(items: Sequence[Step | ir.Node], kernel: str | None = None) -> set[str | None]:
    """Name the tensors that are read other than through a `Source` (of `kernel`, if given)."""
    names: set[str | None] = set()
    for item in items:
        if not isinstance(item, Step):
            names |= {value.name for value in reads(item)}
        elif kernel in (None, item.attributes.get("kernel")):
            names |= set(item.inputs) - {source["x"]["@buffer"] for source in _sources(item)}
        else:
            names |= set(item.inputs)
    return names


def store_halves(editor: Editor, items: Sequence[Step | ir.Node]) -> set[str]:
    """Store tensors as float16 that are too large for the caches, and return their names.

    A kernel must write them through an `Output`, and only kernels may read them, through a
    `Source`. Each gets a `Range` (conv/source.h), which is a small tensor beside it.
    """
    steps = [item for item in items if isinstance(item, Step)]
    as_floats = _read_plainly(items) | {value.name for value in editor.graph.outputs}
    values = {value.name: value for node in editor.graph for value in node.outputs}
    ranges: dict[str, str] = {}
    for step in steps:
        for source in _sources(step):
            if name := ranges.get(source["x"]["@buffer"]):
                source["range"] = buffer(name)
                step.inputs.append(name)
        output, name = step.attributes.get("arguments", {}).get("output"), step.outputs[0]
        if not output or not output["y"] or name in as_floats or not math.isfinite(output["gain"]):
            continue
        if 4 * math.prod(static_shape(values[name])) >= _WORTH_BYTES:
            values[name].type = ir.TensorType(ir.DataType.FLOAT16)
            ranges[name] = editor.temporary([2], ir.DataType.FLOAT)
            output["range"] = buffer(ranges[name])
            step.outputs.append(ranges[name])
    return set(ranges)


def store_lines(items: Sequence[Step | ir.Node]) -> None:
    """Store tensors between two row-wise kernels as (z, y, channel, x), which spares transposing.

    Their `Source` and `Output` then see one channel and that many times the rows, so nothing but a
    bias may differ between the channels. The kernel adds that itself, and does a ReLU too.
    """
    steps = [i for i in items if isinstance(i, Step) and i.attributes.get("kernel") == "rowwise"]
    others = _read_plainly(items, "rowwise")
    readers: dict[str, list[tuple[Arguments, Arguments]]] = {}
    for step in steps:
        for source in _sources(step):
            readers.setdefault(source["x"]["@buffer"], []).append(
                (step.attributes["arguments"], source)
            )
    for step in steps:
        writer, found = step.attributes["arguments"], readers.get(step.outputs[0], [])
        output, first = writer["output"], writer["sources"][0]
        if writer["inputs"] == 1 and _reads_alone(writer, first):  # Both layouts are the same.
            writer["reads_lines"] = True
        if step.outputs[0] in others or output["moments"] or output["other"] or output["slopes"]:
            continue
        if not all(_reads_alone(*reader) for reader in found):
            continue
        writer["writes_lines"], writer["bias"], output["affine"] = True, output["affine"], None
        if output["activation"] == "Relu":
            writer["relu"], output["activation"] = True, ""
        for reader, _ in found:
            reader["reads_lines"] = True
        for side in (output, *(source for _, source in found)):
            depth, height, width = side["size"]
            side |= {"size": [depth, height * side["channels"], width], "channels": 1}


def _reads_alone(reader: Arguments, source: Arguments) -> bool:
    """Tell whether a kernel's whole input is this source, as it is stored."""
    plain = not source["affine"] and not source["activation"] and max(source["factors"]) == 1
    return plain and len(reader["sources"]) == 1 and reader["sources"][0] is source
