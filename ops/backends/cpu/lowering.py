"""Turns the optimised graph into the CPU's steps.

Concatenation, upsampling, scaling, norms and activations get no step of their own. They are noted
as `Part`s, which the next kernel applies as it reads, and are written out only for a reader that
can't do that. A norm's statistics are taken by the kernel that writes its input.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ...._common.errors import ModelError
from ...compile.partition import as_step, is_view
from ...core.arrays import triple
from ...core.program import Array, Step
from ...graph.editor import Editor
from ...graph.values import (
    OPAQUE,
    attributes,
    constant,
    dims,
    is_constant,
    is_private,
    kind,
    only_user,
    operand,
    producer,
    rank,
    reads,
    static_shape,
)
from ...operators import DOMAIN
from ...operators.resize_nearest import whole_factors
from ...passes import activations, transposes
from ...passes.epilogues import zero_padding
from ...passes.weights import channel_affine
from . import attention, launch, steps, storage, tokens
from .conv import costs
from .conv.layer import Machine
from .conv.parts import Output, Part, Pointwise

_MAX_PARTS = 16
_CLASSIFIER_WEIGHTS = 8192  # They have to stay in the first cache.


def lower(editor: Editor, machine: Machine) -> Iterable[Step | ir.Node]:
    results = (node.outputs[0] for node in editor.graph if kind(node) == "voxwarp.Conv")
    largest = max(
        (4 * math.prod(n or 0 for n in dims(value) or ()) for value in results), default=0
    )
    lowering = _Lowering(editor, replace(machine, memory_price=costs.memory_price(largest)))
    for node in editor.graph:
        lowering.visit(node)
    items = _needed(editor, lowering.items)
    halves = storage.store_halves(editor, items) if machine.sixteen_bits else ()
    storage.store_lines(items)
    for item in items:
        if isinstance(item, Step):
            steps.settle_leads(item, halves)
    return items


def _needed(editor: Editor, items: list[Step | ir.Node]) -> list[Step | ir.Node]:
    """Drop the nodes whose work a later step has taken over."""
    needed, kept = {_name(value) for value in editor.graph.outputs}, []
    for item in reversed(items):
        if isinstance(item, Step):
            inputs, outputs = item.inputs, item.outputs
        else:
            inputs, outputs = [*map(_name, reads(item))], [*map(_name, item.outputs)]
        if needed.intersection(outputs):
            needed.update(inputs)
            kept.append(item)
    return kept[::-1]


def _name(value: ir.Value) -> str:
    return value.name or ""


def _kernel_weight(conv: ir.Node) -> Array:
    """Return a convolution's weights as (*kernel, inputs / group, outputs)."""
    weight: Any = constant(conv.inputs[1])
    if conv.op_type == "Conv":
        return np.moveaxis(weight, 0, -1)
    groups = weight.reshape(attributes(conv)["group"], -1, *weight.shape[1:])
    return np.moveaxis(groups, (0, 1), (-2, -3)).reshape(*weight.shape[1:-1], groups.shape[1], -1)


def _bias(conv: ir.Node) -> Array:
    bias = constant(operand(conv, 2))
    return np.zeros(static_shape(conv.outputs[0])[-1], np.float32) if bias is None else bias


def _shifted(bias: Array, node: ir.Node) -> Pointwise:
    return Pointwise(np.stack([np.ones_like(bias), bias]) if bias.any() else None, attributes(node))


def _normalises_only(norm: ir.Node, conv: ir.Node) -> bool:
    """Tell whether the norm is all that reads the convolution's sums, as they are."""
    result = conv.outputs[0]
    return norm.inputs[0] is result and is_private(result) and not attributes(conv)["activation"]


def _is_padded(value: ir.Value, part: Part) -> bool:
    size = np.multiply(triple(part.shape[1:-1]), part.factors).tolist()
    return size != triple(static_shape(value)[1:-1])


def _norm_limit(norm: ir.Node) -> float:
    """Return the largest size that a norm can give: n values have none over sqrt(n) deviations."""
    count = math.prod(static_shape(norm.outputs[0])[1:]) / attributes(norm)["groups"]
    scale, bias = (np.abs(np.asarray(constant(value))) for value in norm.inputs[1:3])
    return float((scale * math.sqrt(count) + bias).max())


def _modulating_convs(norm: ir.Node) -> list[ir.Node]:
    """Return the convolutions that make a norm's gain and offset, if one kernel can do it all."""
    convs: list[Any] = [producer(value, "voxwarp.Conv") for value in norm.inputs[3:]]
    for conv in convs:
        if conv is None or not is_private(conv.outputs[0]) or operand(conv, 3) is not None:
            return []
        given, first = attributes(conv), convs[0]
        alike = conv.inputs[0] is first.inputs[0] and conv.inputs[1].shape == first.inputs[1].shape
        if given["activation"] or given["group"] > 1 or not alike or given != attributes(first):
            return []
    return convs


class _Lowering:
    def __init__(self, editor: Editor, machine: Machine) -> None:
        self.items: list[Step | ir.Node] = []
        self._editor, self._machine = editor, machine
        self._pending: dict[ir.Value, list[Part]] = {}
        self._stored: set[ir.Value] = set()  # Pending values that were written out as well.
        self._writers: dict[str, Step] = {}
        self._has_attention = attention.is_in(editor)
        self._moved: dict[ir.Value, tokens.MovedRows] = {}
        self._seen = set(editor.graph.inputs)
        self._offsets: dict[str, Array] = {}  # Biases that are left to a norm, by tensor.

    def visit(self, node: ir.Node) -> None:
        if node.domain == DOMAIN:
            _check_supported(node)
        if _name(node.outputs[0]) not in self._writers:  # An earlier step may have taken it over.
            self._lower(node)
        self._seen.update(node.outputs)

    def _lower(self, node: ir.Node) -> None:
        output = node.outputs[0]
        floats = output.dtype == ir.DataType.FLOAT and not node.meta.get(OPAQUE)
        if floats and self._has_attention and self._transformer(node):
            return
        for value in reads(node):
            self._gather(value)
        handler = _HANDLERS.get(kind(node), _Lowering._activation)
        if floats and rank(output) in (4, 5) and handler(self, node):
            return
        for value in reads(node):
            if value in self._pending:
                self._store(value)
        if node.domain == DOMAIN:
            self._emit(as_step(node))
        else:
            self.items.append(node)

    def _transformer(self, node: ir.Node) -> bool:
        editor, step = self._editor, None
        if (moved := tokens.moved(node, self._moved)) is not None:
            self._moved[node.outputs[0]] = moved
            return True
        if kind(node) == "LayerNormalization":
            step = tokens.layer_norm(node)
        elif kind(node) == "MatMul":
            step = attention.as_step(editor, node, self._machine.lanes, self._writers)
            step = step or tokens.linear(editor, self._machine, node, self._seen)
        if step is None:
            return False
        for value in [v for v in (*self._moved, *self._pending) if v.name in step.inputs]:
            self._gather(value)
            self._store(value)
        return self._emit(step)

    def _gather(self, value: ir.Value) -> None:
        """Write a value out if it is only noted as the moved rows of another."""
        if value in self._moved and value not in self._stored:
            self._store(self._moved[value].source)
            self.items.append(self._moved[value].step(self._editor, value))
            self._stored.add(value)

    def _is_ours(self, node: ir.Node) -> bool:
        """Tell whether a standard node lies next to our kernels, so that we may as well take it."""
        if any(v in self._pending or (v and v.name in self._writers) for v in node.inputs):
            return True
        return only_user(node.outputs[0], "voxwarp.Conv", "voxwarp.Norm") is not None

    def _emit(self, step: Step) -> bool:
        self.items.append(step)
        self._writers.update(dict.fromkeys(step.outputs, step))
        return True

    def _store(self, value: ir.Value) -> Part:
        part = Part(_name(value), static_shape(value))
        if value in self._pending and value not in self._stored:
            self._emit(
                steps.combine(self._editor, self._pending[value], Output(part.name, part.shape))
            )
            self._stored.add(value)
        return part

    def _parts(
        self, value: ir.Value, usable: Callable[[Part], bool] = lambda part: True
    ) -> list[Part]:
        parts = self._pending.get(value, [])
        worth_it = value not in self._stored or any(max(part.factors) > 1 for part in parts)
        fits = all(usable(part) and not _is_padded(value, part) for part in parts)
        return parts if parts and worth_it and fits else [self._store(value)]

    def _part(self, value: ir.Value, usable: Callable[[Part], bool] = lambda part: True) -> Part:
        parts = self._parts(value, usable)
        return parts[0] if len(parts) == 1 else self._store(value)

    def _defer(self, node: ir.Node, parts: list[Part]) -> bool:
        self._pending[node.outputs[0]] = parts
        return True

    def _window(self, node: ir.Node, weight: Array, output: Output, **more: Any) -> bool:
        given, parts = attributes(node) | more, self._parts(operand(node, 0))
        return self._emit(
            steps.window(self._editor, self._machine, node.op_type, given, parts, weight, output)
        )

    def _output(self, node: ir.Node, *args: Any, **more: Any) -> Output:
        return Output(_name(node.outputs[0]), static_shape(node.outputs[0]), *args, **more)

    def _conv(self, node: ir.Node) -> bool:
        norm = only_user(node.outputs[0], "voxwarp.Norm")
        if norm is not None and node in _modulating_convs(norm):
            return True
        if self._classifier(node):
            return True
        residual = operand(node, 3) and self._part(operand(node, 3))
        bias = _bias(node)
        if norm is not None and _normalises_only(norm, node):
            # Left to the norm, a bias can't swamp the digits of small sums.
            self._offsets[_name(node.outputs[0])], bias = bias, np.zeros_like(bias)
        output = self._output(node, _shifted(bias, node), residual)
        return self._window(node, _kernel_weight(node), output)

    def _classifier(self, node: ir.Node) -> bool:
        """Take a pointwise convolution together with the softmax and the transpose after it."""
        given, weight, result = attributes(node), _kernel_weight(node), node.outputs[0]
        plain = max(*weight.shape[:-2], *given["strides"], given["group"]) == 1 and not any(
            given["pads"]
        )
        if not plain or node.op_type != "Conv" or operand(node, 3) is not None or given["slopes"]:
            return False
        softmax = only_user(result, "Softmax")
        if softmax is not None and attributes(softmax).get("axis") in (-1, rank(result) - 1):
            result = softmax.outputs[0]
        last = only_user(result, "Transpose")
        if (
            last is None
            or is_view(last)
            or transposes.permutation(last) != transposes.to_first(rank(result))
        ):
            return False
        if weight.size > _CLASSIFIER_WEIGHTS:
            return False
        output = Output(_name(last.outputs[0]), static_shape(result), Pointwise(None, given))
        parts = self._parts(operand(node, 0))
        return self._emit(
            steps.classifier(self._editor, parts, weight, _bias(node), output, softmax is not None)
        )

    def _pool(self, node: ir.Node) -> bool:
        kernel, output = attributes(node)["kernel_shape"], self._output(node)
        weight = np.full((*kernel, 1, output.shape[-1]), 1 / math.prod(kernel), np.float32)
        return self._window(node, weight, output, group=output.shape[-1])

    def _moments(self, part: Part) -> str:
        """Have a tensor's writer sum its moments, and return their name. Upsampling keeps them."""
        writer = self._writers.get(part.name)
        if writer is None or "output" not in writer.attributes.get("arguments", ()):
            writer = steps.combine(
                self._editor, [Part(part.name, part.shape)], Output(None, part.shape)
            )
            self.items.append(writer)
            self._writers[part.name] = writer
        output = writer.attributes["arguments"]["output"]
        if output["moments"] is None:
            name = self._editor.temporary((part.shape[0], 2, part.channels), ir.DataType.DOUBLE)
            output["moments"] = launch.buffer(name)
            writer.outputs.append(name)
        return writer.outputs[-1]

    def _norm(self, node: ir.Node) -> bool:
        given = attributes(node)
        part = self._part(operand(node, 0), lambda part: part.pointwise.is_identity)
        affine = self._editor.temporary((part.shape[0], 2, part.channels), ir.DataType.FLOAT)
        arguments = {
            "moments": launch.buffer(self._moments(part)),
            "affine": launch.buffer(affine),
            "images": part.shape[0],
            "groups": given["groups"],
            "epsilon": given["epsilon"],
            "scale": launch.array(_name(operand(node, 1))),
            "bias": launch.array(_name(operand(node, 2))),
            "offset": self._offsets.get(part.name, np.zeros(part.channels)).tolist(),
        }
        self.items.append(steps.step("Normalizer", "normalizer", arguments, affine))
        normalised = replace(part, pointwise=Pointwise(affine, limit=_norm_limit(node)))
        if len(node.inputs) == 3:
            return self._defer(node, [normalised.activated(given)])

        convs, zeros = _modulating_convs(node), np.zeros(part.channels, np.float32)
        gain_bias, offset_bias, *_ = *map(_bias, convs), zeros, zeros
        output = self._output(
            node,
            _shifted(offset_bias, node),
            normalised,
            gain_bias + given["gain_bias"],
            has_offsets=len(node.inputs) == 5,
        )
        if convs:
            weight = np.concatenate([_kernel_weight(conv) for conv in convs], axis=-1)
            return self._window(convs[0], weight, output)
        maps = [part for value in _operands(node)[3:] for part in self._parts(value)]
        return self._emit(steps.combine(self._editor, maps, output))

    def _resize(self, node: ir.Node) -> bool:
        x, given = operand(node, 0), attributes(node)
        factors = given["channels_last"] and whole_factors(given, static_shape(x)[1:-1])
        if not factors:
            return False
        return self._defer(node, [part.upsampled(factors) for part in self._parts(x)])

    def _pad(self, node: ir.Node) -> bool:
        if (amounts := zero_padding(node)) is None or not self._is_ours(node):
            return False
        before, after = np.reshape(amounts, (2, -1))
        if min(amounts) < 0 or (before + after)[[0, -1]].any():
            return False
        origin = tuple(triple(before[1:-1].tolist(), 0))
        return self._defer(node, [replace(p, origin=origin) for p in self._parts(operand(node, 0))])

    def _concat(self, node: ir.Node) -> bool:
        if attributes(node)["axis"] not in (-1, rank(node.outputs[0]) - 1) or not self._is_ours(
            node
        ):
            return False
        values = _operands(node)
        if sum(len(self._pending.get(value, [value])) for value in values) > _MAX_PARTS:
            return self._defer(node, [self._part(value) for value in values])
        return self._defer(node, [part for value in values for part in self._parts(value)])

    def _by_part(self, parts: list[Part], vectors: Array) -> Iterable[tuple[Part, Array]]:
        ends = np.cumsum([part.channels for part in parts])
        return zip(parts, np.split(vectors, ends[:-1], axis=-1), strict=True)

    def _activation(self, node: ir.Node) -> bool:
        found = activations.of_node(node, -1)
        if kind(node) == "Gelu" and found is None:  # Our stored operators have only the erf form.
            found = {"activation": "TanhGelu"}
        if found is None or not self._is_ours(node):
            return False
        parts = self._parts(operand(node, 0), lambda part: part.pointwise.is_linear)
        shares = self._by_part(parts, np.array(found.get("slopes", ())))
        return self._defer(node, [p.activated(found | {"slopes": s.tolist()}) for p, s in shares])

    def _arithmetic(self, node: ir.Node) -> bool:
        if not self._is_ours(node):
            return False
        if (affine := channel_affine(node, -1)) is not None:
            parts = self._parts(
                affine[0],
                lambda p: p.pointwise.is_linear and not isinstance(p.pointwise.affine, str),
            )
            shares = self._by_part(parts, np.stack(affine[1:]))
            return self._defer(node, [part.scaled(share) for part, share in shares])
        return kind(node) in ("Add", "Mul") and self._two_tensors(node)

    def _two_tensors(self, node: ir.Node) -> bool:
        """Lower an operator on two tensors.

        One may be broadcast along spatial axes, which is treated as upsampling.
        """
        shape, operands = static_shape(node.outputs[0]), _operands(node)
        own = [static_shape(value) for value in operands]
        if any(len(s) != len(shape) or (s[0], s[-1]) != (shape[0], shape[-1]) for s in own):
            return False
        first, second = (np.floor_divide(shape, s)[1:-1].tolist() for s in own)
        if own[0] == own[1] == shape and producer(operands[1], "Pad"):
            operands.reverse()
        if own[0] == shape and producer(operands[0], "Pad") and operands[0] in self._pending:
            parts = self._pending[operands[0]]
        else:
            parts = [part.upsampled(first) for part in self._parts(operands[0])]
        other = self._part(operands[1]).upsampled(second)
        gain_bias = np.zeros(shape[-1]) if kind(node) == "Mul" else None
        output = self._output(node, other=other, gain_bias=gain_bias)
        return self._emit(steps.combine(self._editor, parts, output))

    def _transpose(self, node: ir.Node) -> bool:
        x, order = operand(node, 0), transposes.permutation(node)
        to_first = order == transposes.to_first(rank(x))
        if is_view(node) or not (to_first or order == transposes.to_last(rank(x))):
            return False
        softmax = producer(x, "Softmax")
        if softmax is not None and self._softmax(softmax):
            x = operand(softmax, 0)
        elif not self._is_ours(node) and not any(u.domain == DOMAIN for u in node.successors()):
            return False
        fused = x is not node.inputs[0]
        part, y = self._store(x), _name(node.outputs[0])
        return self._emit(steps.transpose(part.name, y, part.shape, to_first, fused))

    def _softmax(self, node: ir.Node) -> bool:
        """Tell whether a softmax can be left to the transpose that follows it."""
        user, ndim = only_user(node.outputs[0], "Transpose"), rank(node.outputs[0])
        if (
            user is None
            or is_view(user)
            or transposes.permutation(user) != transposes.to_first(ndim)
        ):
            return False
        return attributes(node).get("axis") in (-1, ndim - 1) and self._is_ours(node)


def _operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def _check_supported(node: ir.Node) -> None:
    floats = all(value.dtype == ir.DataType.FLOAT for value in reads(node))
    weights = node.inputs[1:3] if node.op_type in ("Conv", "ConvTranspose", "Norm") else ()
    layout = {"Norm": 1, "GridSample": 0, "AffineGridSample": 0}.get(node.op_type)
    if (
        not (floats or node.op_type == "ResizeNearest")
        or not all(value is None or is_constant(value) for value in weights)
        or (layout is not None and attributes(node)["channels_last"] != layout)
    ):
        raise ModelError(
            f"the model's {node.op_type} was optimised for another device than the CPU"
        )


_HANDLERS: dict[str, Callable[[_Lowering, ir.Node], bool]] = {
    "voxwarp.Conv": _Lowering._conv,
    "voxwarp.ConvTranspose": _Lowering._conv,
    "voxwarp.Norm": _Lowering._norm,
    "voxwarp.Pool": _Lowering._pool,
    "voxwarp.ResizeNearest": _Lowering._resize,
    "Concat": _Lowering._concat,
    "Pad": _Lowering._pad,
    "Softmax": _Lowering._softmax,
    "Transpose": _Lowering._transpose,
    **dict.fromkeys(("Add", "Div", "Mul", "Sub"), _Lowering._arithmetic),
}
