"""Makes the steps of the channels-last kernels, choosing each convolution's algorithm."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...core.arrays import ceil_div, triple
from ...core.program import LEADS, Array, Step
from ...graph.editor import Editor
from ...operators.schema import Attributes
from . import launch
from .conv import rowwise, winograd
from .conv.direct import Direct
from .conv.layer import Layer, Machine
from .conv.parts import Output, Part
from .conv.waves import Waves
from .launch import Arguments, buffer

Method = Direct | rowwise.Rowwise | winograd.Winograd


def _tensors(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (value[key] for key in ("@buffer", "@array") if key in value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, dict | list):
                yield from _tensors(item)


def step(op: str, kernel: str, arguments: Arguments, output: str | None, **details: Any) -> Step:
    inputs = [name for name in dict.fromkeys(_tensors(arguments)) if name != output]
    details |= {"kernel": kernel, "arguments": arguments}
    return Step(op, inputs, [output] if output else [], details)


@functools.lru_cache(256)
def choose(layer: Layer, machine: Machine, mode: str) -> Method:
    best: Method = Direct(layer, machine, mode)
    if mode == "dense" and rowwise.takes(layer):
        best = min(best, rowwise.Rowwise(layer, machine), key=lambda method: method.cycles)
    for candidate in winograd.candidates(layer, machine) if mode == "dense" else ():
        if candidate.least_cycles < best.cycles and candidate.cycles < best.cycles:
            best = candidate
    return best


def window(
    editor: Editor,
    machine: Machine,
    op: str,
    attributes: Attributes,
    parts: Sequence[Part],
    weight: Array,
    output: Output,
) -> Step:
    """Make the step of a convolution or a pool. `weight` is (*kernel, inputs / group, columns)."""
    ndim, group = weight.ndim - 2, attributes.get("group", 1)
    layer = Layer(
        images=output.shape[0],
        channels=tuple(part.channels for part in parts),
        factors=tuple(part.factors for part in parts),
        outputs=output.shape[-1],
        size=tuple(triple(output.shape[1:-1])),
        kernel=tuple(triple(weight.shape[:ndim])),
        strides=tuple(triple(attributes["strides"])),
        dilations=tuple(triple(attributes["dilations"])),
        pads=tuple(triple(attributes["pads"][:ndim], 0)),
        group=group,
        transposed=op == "ConvTranspose",
        pointwise=op == "Conv" and max(weight.shape[:ndim]) == 1 and not any(attributes["pads"]),
        sums=1 + output.has_offsets,
    )
    by_channel = group > 1 and weight.shape[-2:] == (1, group)
    mode = (
        "maximum" if attributes.get("mode") == "max" else "channelwise" if by_channel else "dense"
    )
    plan = choose(layer, machine, mode)

    def store(array: Array) -> Arguments:
        return launch.array(editor.constant(np.ascontiguousarray(array)).name or "")

    arguments = plan.arguments(weight.reshape(*layer.kernel, *weight.shape[ndim:]), store)
    extras = arguments.get("sources", [{}] * len(parts))
    arguments["sources"] = [p.arguments(editor) | x for p, x in zip(parts, extras, strict=True)]
    arguments["output"] = output.arguments(editor)
    inputs = "+".join(f"{p.channels}{' upsampled' * (max(p.factors) > 1)}" for p in parts)
    kernel = "x".join(map(str, weight.shape[:ndim]))
    details: dict[str, Any] = {"description": f"{kernel} of {inputs}, {plan.description}"}
    details["multiply_adds"] = plan.multiply_adds
    if waves := Waves.of(layer, list(map(ceil_div, plan.extent, plan.block)), plan.block_planes):
        arguments["wave"], details[LEADS] = waves.blocks, waves.leads(parts, output.other)
    if isinstance(plan, winograd.Winograd):
        details["packed_bytes"] = plan.packed_bytes
    return step(
        "Spade" if output.gain_bias is not None else op,
        plan.kernel,
        arguments,
        output.name,
        **details,
    )


def combine(editor: Editor, parts: Sequence[Part], output: Output) -> Step:
    _, height, width = triple(output.shape[1:-1])
    channels = sum(part.channels for part in parts)
    columns = min(width, max(4096 // channels, 1))
    arguments = {
        "sources": [part.arguments(editor) for part in parts],
        "output": output.arguments(editor),
        "block": [1, min(height, max(32768 // (columns * channels), 1)), columns],
    }
    return step("Combine" if output.name else "Moments", "combine", arguments, output.name)


def transpose(x: str, y: str, shape: Sequence[int], to_first: bool, softmax: bool) -> Step:
    cut = -1 if to_first else 2
    arguments = {
        "x": buffer(x),
        "y": buffer(y),
        "images": shape[0],
        "rows": math.prod(shape[1:cut]),
        "columns": math.prod(shape[cut:]),
        "softmax": softmax,
    }
    return step("Transpose", "transpose", arguments, y, description="with softmax" * softmax)
