"""Small models for the CUDA tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from voxwarp.models.graph import GraphBuilder

RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def conv(g, x, inputs, outputs, rank, size=3, gain=1.0, **attributes):
    weight = gain * noise(outputs, inputs, *[size] * rank) / np.float32(inputs * size**rank) ** 0.5
    return g.op("Conv", x, weight, noise(outputs), pads=[size // 2] * 2 * rank, **attributes)


def mixed():
    """Every kind of step: convolutions, norms, pooling, resizing, sampling and plain operators."""
    g = GraphBuilder("mixed")
    x, theta = g.input("x", (2, 4, 4, 6, 8)), g.input("theta", (2, 3, 4))
    skip = g.op("Elu", g.instance_norm(conv(g, x, 4, 8, 3), None, 8))
    low = g.op("Relu", conv(g, g.max_pool(skip, (2, 2, 2)), 8, 8, 3))
    low = g.op(
        "Add",
        low,
        g.op("ConvTranspose", g.avg_pool(low, (2, 1, 2)), noise(8, 8, 2, 1, 2), strides=[2, 1, 2]),
    )
    joined = g.group_norm(g.concat([g.upsample(low, (2, 2, 2)), skip]), None, 16, 2, rank=3)
    grid = g.op("AffineGrid", theta, [2, 16, 3, 5, 7])
    g.output(g.op("Softmax", conv(g, g.op("GridSample", joined, grid), 16, 3, 3), axis=1), "y")
    return g.model(), {"x": noise(2, 4, 4, 6, 8), "theta": noise(2, 3, 4) / 2}


def transformer(head_size):
    """Cross attention with two heads, then a gated GELU."""
    g, width = GraphBuilder("transformer"), 2 * head_size
    x, context = g.input("x", (2, 12, width)), g.input("context", (2, 7, 6))

    def heads(tokens, inputs, *order):
        projected = g.op("MatMul", tokens, noise(inputs, width) / np.float32(inputs**0.5))
        return g.transpose(g.reshape(projected, (2, -1, 2, head_size)), *order)

    scores = g.op("MatMul", heads(x, width, 0, 2, 1, 3), heads(context, 6, 0, 2, 3, 1))
    shares = g.op("Softmax", g.op("Mul", scores, head_size**-0.5))
    mixed = g.transpose(g.op("MatMul", shares, heads(context, 6, 0, 2, 1, 3)), 0, 2, 1, 3)
    wide = g.op("MatMul", g.reshape(mixed, (2, 12, width)), noise(width, 24) / 4)
    left, right = g.multi_op(
        "Split", g.op("Add", wide, noise(24)), outputs=2, axis=2, num_outputs=2
    )
    g.output(g.op("Mul", left, g.op("Gelu", right)), "y")
    return g.model(), {"x": noise(2, 12, width), "context": noise(2, 7, 6)}


def overflowing():
    """Its hidden values pass 65504 when the input is about 1000."""
    g = GraphBuilder("overflowing")
    hidden = g.op("Relu", conv(g, g.input("x", (1, 4, 6, 6)), 4, 8, 2, gain=1000))
    g.output(conv(g, g.instance_norm(hidden, None, 8), 8, 2, 2), "y")
    return g.model()


def small_unet():
    """For volumes of any even size. Some of its tensors lie in ONNX Runtime's own arena."""
    g = GraphBuilder("net")
    x = g.input("x", (1, 1, "d", "h", "w"))
    skip = g.op("Relu", g.instance_norm(conv(g, x, 1, 16, 3), None, 16))
    low = g.op("Softsign", conv(g, g.max_pool(skip, (2, 2, 2)), 16, 16, 3))
    joined = g.concat([g.upsample(low, (2, 2, 2)), skip])
    g.output(conv(g, g.instance_norm(conv(g, joined, 32, 16, 3), None, 16), 16, 3, 3, size=1), "y")
    return g.model()


def parsed(text, opset=20):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')


def reference_unet(folder, side):
    """The benchmarks' U-Net with its real widths, on a smaller volume."""
    from benchmarks.networks import write_reference_unet

    write_reference_unet(path := folder / "unet.onnx", side)
    return path


def one_node(case):
    names = ["" if a is None else f"in{i}" for i, a in enumerate(case.inputs)]
    arrays = {name: array for name, array in zip(names, case.inputs, strict=True) if name}
    weights = {name: arrays.pop(name) for i in case.constants if (name := names[i])}
    given = {name: value for name, value in case.attributes.items() if value not in ("", ())}
    graph = helper.make_graph(
        [helper.make_node(case.op, names, ["y"], domain="voxwarp", **given)],
        "case",
        [helper.make_tensor_value_info(name, 1, a.shape) for name, a in arrays.items()],
        [helper.make_tensor_value_info("y", 1, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("voxwarp", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9), arrays
