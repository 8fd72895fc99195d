"""A U-Net that the benchmarks build for themselves, without torch."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


def write_reference_unet(path: Path, side: int = 96, first: int = 32, last: int = 512) -> None:
    """Input 1x1x96^3; twice (3^3 convolution, instance norm, leaky ReLU) a level; max pooling down;
    nearest x2 and concatenation up; four classes. The widths double from `first` to `last`."""
    rng = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def op(name: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                weights.append(numpy_helper.from_array(value.astype("f"), f"w{len(weights)}"))
            names.append(value if isinstance(value, str) else weights[-1].name)
        nodes.append(helper.make_node(name, names, [f"t{len(nodes)}"], **attributes))  # type: ignore[arg-type]
        return nodes[-1].output[0]

    def conv(x: str, inputs: int, outputs: int, size: int) -> str:
        weight = rng.normal(0, (2 / inputs / size**3) ** 0.5, (outputs, inputs, size, size, size))
        return op("Conv", x, weight, rng.normal(0, 0.1, outputs), pads=[size // 2] * 6)

    def level(x: str, inputs: int, outputs: int) -> str:
        for width in (inputs, outputs):
            scale, bias = rng.normal(1, 0.1, outputs), rng.normal(0, 0.1, outputs)
            x = op("InstanceNormalization", conv(x, width, outputs, 3), scale, bias)
            x = op("LeakyRelu", x, alpha=0.01)
        return x

    x, width, skips = level("x", 1, first), first, []
    while width < last:
        skips.append(x)
        x = level(op("MaxPool", x, kernel_shape=[2] * 3, strides=[2] * 3), width, 2 * width)
        width *= 2
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    for skip in reversed(skips):
        x = op("Resize", x, "", np.array([1, 1, 2, 2, 2]), mode="nearest", **modes)
        x = level(op("Concat", x, skip, axis=1), width * 3 // 2, width // 2)
        width //= 2
    y = conv(x, width, 4, 1)

    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 1, *[side] * 3])]
    outputs = [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, [1, 4, *[side] * 3])]
    graph = helper.make_graph(nodes, "reference_unet", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    onnx.save(model, path)
