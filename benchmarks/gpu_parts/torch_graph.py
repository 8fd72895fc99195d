"""The ONNX graphs of the benchmark as plain torch calls, which `torch.compile` can trace."""

import functools

import onnx
import torch
from onnx import numpy_helper
from torch.nn import functional as F

_TYPES = {onnx.TensorProto.FLOAT: torch.float32, onnx.TensorProto.FLOAT16: torch.float16}


def _pads(a, rank):
    pads = a.get("pads", [0] * 2 * rank)
    assert pads[:rank] == pads[rank:], "uneven padding"
    return pads[:rank]


def _conv(a, x, weight, bias=None):
    window = a.get("strides", 1), _pads(a, x.ndim - 2), a.get("dilations", 1), a.get("group", 1)
    return (F.conv2d if x.ndim == 4 else F.conv3d)(x, weight, bias, *window)


def _conv_transpose(a, x, weight, bias=None):
    window = a.get("strides", 1), _pads(a, x.ndim - 2), a.get("output_padding", 0)
    return (F.conv_transpose2d if x.ndim == 4 else F.conv_transpose3d)(x, weight, bias, *window)


def _pool(kind, a, x):
    window = a["kernel_shape"], a.get("strides", 1), _pads(a, x.ndim - 2)
    wide = x.float() if x.device.type == "cpu" else x  # which lacks some of these in float16
    return getattr(F, f"{kind}_pool{x.ndim - 2}d")(wide, *window).to(x.dtype)


def _slice(a, x, starts, ends, axes):
    for start, end, axis in zip(starts, ends, axes, strict=True):
        x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end),)]
    return x


def _reduce(function, a, x, axes):
    return function(x, axes, bool(a.get("keepdims", 1)))


def _layer_norm(a, x, scale, bias):
    return F.layer_norm(x, scale.shape, scale, bias, a.get("epsilon", 1e-5))


def _sample(a, x, grid):
    padding, corners = a.get("padding_mode", "zeros"), bool(a.get("align_corners"))
    return F.grid_sample(x.to(grid.dtype), grid, "bilinear", padding, corners)


OPERATORS = {
    "Add": lambda a, x, y: x + y,
    "AveragePool": functools.partial(_pool, "avg"),
    "BatchNormalization": lambda a, x, s, b, m, v: F.batch_norm(x, m, v, s, b, eps=a["epsilon"]),
    "Cast": lambda a, x: x.to(_TYPES[a["to"]]),
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DepthToSpace": lambda a, x: F.pixel_shuffle(x, a["blocksize"]),
    "Div": lambda a, x, y: x / y,
    "Exp": lambda a, x: x.exp(),
    "Gelu": lambda a, x: F.gelu(x),
    "Gemm": lambda a, x, w, b=None: F.linear(x, w if a.get("transB") else w.T, b),
    "GridSample": _sample,
    "Identity": lambda a, x: x,
    "InstanceNormalization": lambda a, x, s, b: F.instance_norm(x, weight=s, bias=b),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda a, x: F.leaky_relu(x, a.get("alpha", 0.01)),
    "MatMul": lambda a, x, y: x @ y,
    "Max": lambda a, x, y: torch.maximum(x, y),
    "MaxPool": functools.partial(_pool, "max"),
    "Mul": lambda a, x, y: x * y,
    "NhwcConv": lambda a, x, w, b=None: _conv(a, x.movedim(-1, 1), w.movedim(-1, 1), b).movedim(
        1, -1
    ),
    "ReduceMean": functools.partial(_reduce, torch.mean),
    "ReduceSum": functools.partial(_reduce, torch.sum),
    "Relu": lambda a, x: x.relu(),
    "Reshape": lambda a, x, shape: x.reshape(shape),
    "Resize": lambda a, x, roi, scales: F.interpolate(x, scale_factor=scales[2:]),
    "Sigmoid": lambda a, x: x.sigmoid(),
    "SkipLayerNormalization": lambda a, x, skip, *affine: _layer_norm(a, x + skip, *affine),
    "Slice": _slice,
    "Softmax": lambda a, x: x.softmax(a.get("axis", -1)),
    "Sqrt": lambda a, x: x.sqrt(),
    "Sub": lambda a, x, y: x - y,
    "Tile": lambda a, x, repeats: x.repeat(repeats),
    "Transpose": lambda a, x: x.permute(a["perm"]),
}


def to_torch(model, device, weights=None, *, half=False):
    """A function from the model's inputs, in order, to its outputs.

    `weights` has the external ones. `half` stores convolutions' weights in float16, for autocast.
    """
    graph, known = model.graph, {"": None}
    convolved = {name for node in graph.node if "Conv" in node.op_type for name in node.input[1:]}
    scales = {node.input[2] for node in graph.node if node.op_type == "Resize"}
    transposed = {node.input[1] for node in graph.node if node.op_type == "ConvTranspose"}
    for stored in graph.initializer:
        name = stored.name
        array = weights[name] if name in (weights or ()) else numpy_helper.to_array(stored)
        if array.dtype.kind == "i" or name in scales:
            known[name] = array.tolist()
            continue
        tensor = torch.from_numpy(array.copy()).to(device)
        if name in transposed:  # Channels last, as its input is.
            tensor = tensor.movedim(1, -1).contiguous().movedim(-1, 1)
        known[name] = tensor.half() if half and name in convolved else tensor
    steps = [
        (OPERATORS[node.op_type], _attributes(node), list(node.input), node.output[0])
        for node in graph.node
    ]
    inputs, outputs = ([value.name for value in side] for side in (graph.input, graph.output))

    def run(*arguments):
        values = {**known, **dict(zip(inputs, arguments, strict=True))}
        for function, attributes, reads, result in steps:
            values[result] = function(attributes, *[values[name] for name in reads])
        return [values[name] for name in outputs]

    return run


def _attributes(node):
    values = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}
