"""Makes the steps of the channels-last kernels, choosing each convolution's algorithm."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.arrays import triple
from ...core.program import LEADS, ROUGH, Array, Step
from ...graph.editor import Editor
from ...operators.schema import Attributes
from . import launch
from .conv import costs, rowwise, winograd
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
    """Return the quickest method, with narrower slices where tasks for many cores are scarce."""
    best = _quickest(layer, machine, mode)
    for columns in (32, 16):
        few = best.tasks < 2 * costs.ENOUGH_TASKS and best.cycles > costs.WORTH_TASKS_CYCLES
        if few and columns >= 2 * machine.lanes:
            narrow = _quickest(replace(layer, slice_columns=columns), machine, mode)
            best = narrow if narrow.cycles < best.cycles else best
    return best


def _quickest(layer: Layer, machine: Machine, mode: str) -> Method:
    arithmetics = machine.arithmetics(layer, mode)
    best: Method = min(
        (Direct(layer, machine, mode, products) for products in arithmetics),
        key=lambda method: method.cycles,
    )
    if mode != "dense":
        return best
    best = min([best, *rowwise.candidates(layer, machine)], key=lambda method: method.cycles)
    for candidate in winograd.candidates(layer, machine):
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
    gain = 1.0
    if machine.sixteen_bits:
        gain = float(np.abs(weight).sum(tuple(range(ndim + 1))).max())
        machine = replace(machine, sixteen_bits=math.isfinite(gain))
    plan = choose(layer, machine, mode)

    def store(array: Array) -> Arguments:
        return launch.array(editor.constant(np.ascontiguousarray(array)).name or "")

    arguments = plan.arguments(weight.reshape(*layer.kernel, *weight.shape[ndim:]), store)
    extras = arguments.get("sources", [{}] * len(parts))
    arguments["sources"] = [p.arguments(editor) | x for p, x in zip(parts, extras, strict=True)]
    arguments["output"] = output.arguments(editor, gain)
    inputs = "+".join(f"{p.channels}{' upsampled' * (max(p.factors) > 1)}" for p in parts)
    kernel = "x".join(map(str, weight.shape[:ndim]))
    details: dict[str, Any] = {"description": f"{kernel} of {inputs}, {plan.description}"}
    details["multiply_adds"], details[ROUGH] = plan.multiply_adds, plan.is_rough
    details["tasks"] = plan.tasks
    if waves := Waves.of(layer, plan.counts, plan.block_planes):
        details["tasks"] = plan.tasks * waves.blocks // math.prod(plan.counts)
        arguments["wave"] = waves.blocks
        details[LEADS] = functools.partial(waves.leads, parts, output.other, output.name or "")
    if isinstance(plan, winograd.Winograd):
        details["packed_bytes"] = plan.packed_bytes
    return step(
        "Spade" if output.gain_bias is not None else op,
        plan.kernel,
        arguments,
        output.name,
        **details,
    )


def settle_leads(step: Step, halves: Collection[str]) -> None:
    """Work out a step's `LEADS`, which had to wait until all tensors' types were known."""
    if LEADS in step.attributes:
        step.attributes[LEADS] = step.attributes[LEADS](halves)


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


def classifier(
    editor: Editor, parts: Sequence[Part], weight: Array, bias: Array, output: Output, softmax: bool
) -> Step:
    """Make the step of a pointwise convolution whose `output` is stored with its channels first."""
    matrix = np.vstack([weight.reshape(weight.shape[-2:]), bias])
    arguments = {
        "sources": [part.arguments(editor) for part in parts],
        "y": buffer(output.name),
        "images": output.shape[0],
        "classes": len(bias),
        "size": triple(output.shape[1:-1]),
        "softmax": softmax,
        "weights": launch.array(editor.constant(np.ascontiguousarray(matrix)).name or ""),
        **output.pointwise.arguments(editor, 1),
    }
    description = f"pointwise of {len(matrix) - 1}, to channels first" + " with softmax" * softmax
    work = math.prod(output.shape) * (len(matrix) - 1)
    return step(
        "Conv", "classifier", arguments, output.name, description=description, multiply_adds=work
    )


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
