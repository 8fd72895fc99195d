"""Writes TFLite operators, MediaPipe's custom ones among them, as standard ONNX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from ..graph import GraphBuilder
from .tflite_file import Network, TfliteOperator

_CHANNELS_FIRST = [0, 3, 1, 2]
_CHANNELS_LAST = [0, 2, 3, 1]


def ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def _floats(values: Any) -> NDArray[np.float32]:
    return np.array(values, np.float32)


class Translation:
    """This writes a TFLite network into `graph`. Tensors of four axes become channels first."""

    def __init__(self, network: Network, graph: GraphBuilder) -> None:
        self.network = network
        self.graph = graph
        shape = network.shapes[network.input]
        self._values = {network.input: graph.input("image", [shape[i] for i in _CHANNELS_FIRST])}
        self._spatial_pads: dict[int, tuple[int, NDArray[Any]]] = {}
        self._writers: dict[str, Callable[[TfliteOperator], str]] = {
            "ADD": lambda op: self.graph.op("Add", *map(self.value, op.inputs)),
            "MUL": lambda op: self.graph.op("Mul", *map(self.value, op.inputs)),
            "HARD_SWISH": lambda op: self.graph.op("HardSwish", self.value(op.inputs[0])),
            "LOGISTIC": lambda op: self.graph.op("Sigmoid", self.value(op.inputs[0])),
            "RELU": lambda op: self.graph.op("Relu", self.value(op.inputs[0])),
            "AVERAGE_POOL_2D": lambda op: self._pool("AveragePool", op),
            "CONV_2D": self._convolution,
            "DEPTHWISE_CONV_2D": self._convolution,
            "DEPTH_TO_SPACE": self._depth_to_space,
            "MAX_POOL_2D": lambda op: self._pool("MaxPool", op),
            "PAD": self._pad,
            "PRELU": self._prelu,
            "RESHAPE": self._reshape,
            "RESIZE_BILINEAR": self._resize,
            "STRIDED_SLICE": self._slice,
            "Convolution2DTransposeBias": self._transposed_convolution,
            "Landmarks2TransformMatrix": self._patch_matrix,
            "TransformLandmarks": lambda op: self._move(*map(self.value, op.inputs)),
            "TransformTensorBilinear": self._sample_patch,
        }
        for operator in network.operators:
            self._values[operator.output] = self._write(operator)

    def value(self, tensor: int) -> str:
        """Return the graph's name for one of the network's tensors."""
        if tensor not in self._values:
            self._values[tensor] = self.graph.constant(self.network.constants[tensor])
        return self._values[tensor]

    def _write(self, operator: TfliteOperator) -> str:
        if operator.kind not in self._writers:
            raise ValueError(f"the TFLite operator {operator.kind} is not supported")
        result = self._writers[operator.kind](operator)
        activation = getattr(operator.options, "FusedActivationFunction", lambda: 0)()
        if activation == tflite.ActivationFunctionType.RELU:
            return self.graph.op("Relu", result)
        if activation:
            raise ValueError(f"the TFLite activation number {activation} is not supported")
        return result

    def _convolution(self, op: TfliteOperator) -> str:
        source, options = op.inputs[0], op.options
        weight, bias = (self.network.constants[i] for i in op.inputs[1:])
        depthwise = op.kind == "DEPTHWISE_CONV_2D"
        weight = weight.transpose([3, 0, 1, 2] if depthwise else _CHANNELS_FIRST)
        strides = [options.StrideH(), options.StrideW()]
        pads = self._same_padding(op, weight.shape[2:], strides)
        if source in self._spatial_pads:
            source, amounts = self._spatial_pads[source]
            pads += amounts
        return self.graph.op(
            "Conv",
            self.value(source),
            np.ascontiguousarray(weight),
            bias,
            kernel_shape=list(weight.shape[2:]),
            strides=strides,
            pads=pads.tolist(),
            group=len(weight) if depthwise else 1,
        )

    def _transposed_convolution(self, op: TfliteOperator) -> str:
        """Translate a transposed convolution, whose stride must equal its kernel."""
        weight, bias = (self.network.constants[i] for i in op.inputs[1:])
        kernel = list(weight.shape[1:3])
        weight = np.ascontiguousarray(weight.transpose(3, 0, 1, 2))
        source = self.value(op.inputs[0])
        return self.graph.op(
            "ConvTranspose", source, weight, bias, kernel_shape=kernel, strides=kernel
        )

    def _same_padding(
        self, op: TfliteOperator, kernel: Any, strides: list[int]
    ) -> NDArray[np.int64]:
        """Return the pads of TensorFlow's SAME, which puts an odd row and column at the end."""
        if op.options.Padding() != tflite.Padding.SAME:
            return ints(0, 0, 0, 0)
        before, after = (ints(*self.network.shapes[i][1:3]) for i in (op.inputs[0], op.output))
        total = np.maximum((after - 1) * strides + kernel - before, 0)
        return np.concatenate([total // 2, total - total // 2])

    def _pool(self, kind: str, op: TfliteOperator) -> str:
        kernel = [op.options.FilterHeight(), op.options.FilterWidth()]
        strides = [op.options.StrideH(), op.options.StrideW()]
        pads = self._same_padding(op, kernel, strides).tolist()
        source = self.value(op.inputs[0])
        return self.graph.op(kind, source, kernel_shape=kernel, strides=strides, pads=pads)

    def _pad(self, op: TfliteOperator) -> str:
        source, amounts = op.inputs[0], self.network.constants[op.inputs[1]]
        readers = {other.kind for other in self.network.operators if op.output in other.inputs}
        if not amounts[[0, 3]].any() and readers <= {"CONV_2D", "DEPTHWISE_CONV_2D"}:
            self._spatial_pads[op.output] = (source, amounts[1:3].T.ravel())
            return self.value(source)
        if not amounts[:3].any() and not amounts[3, 0]:
            # More channels, as a convolution: a Pad would cut the network's kernels in two runs.
            before, after = (self.network.shapes[i][3] for i in (source, op.output))
            weight = np.eye(after, before, dtype=np.float32)[..., None, None]
            return self.graph.op("Conv", self.value(source), weight, kernel_shape=[1, 1])
        return self.graph.op("Pad", self.value(source), amounts[_CHANNELS_FIRST].T.ravel())

    def _prelu(self, op: TfliteOperator) -> str:
        slope = self.network.constants[op.inputs[1]].reshape(-1, 1, 1)
        return self.graph.op("PRelu", self.value(op.inputs[0]), slope)

    def _depth_to_space(self, op: TfliteOperator) -> str:
        source = self.value(op.inputs[0])
        return self.graph.op("DepthToSpace", source, blocksize=op.options.BlockSize(), mode="DCR")

    def _reshape(self, op: TfliteOperator) -> str:
        value, shape = self.value(op.inputs[0]), self.network.shapes[op.output]
        source_shape = self.network.shapes[op.inputs[0]]
        if len(source_shape) == 4 and source_shape[1:3] != (1, 1):
            value = self.graph.op("Transpose", value, perm=_CHANNELS_LAST)
        value = self.graph.op("Reshape", value, ints(*shape))
        if len(shape) == 4:
            value = self.graph.op("Transpose", value, perm=_CHANNELS_FIRST)
        return value

    def _resize(self, op: TfliteOperator) -> str:
        mode = "half_pixel" if op.options.HalfPixelCenters() else "asymmetric"
        return self.graph.op(
            "Resize",
            self.value(op.inputs[0]),
            None,
            None,
            ints(*self.network.shapes[op.output])[_CHANNELS_FIRST],
            mode="linear",
            coordinate_transformation_mode="align_corners" if op.options.AlignCorners() else mode,
        )

    def _slice(self, op: TfliteOperator) -> str:
        shape = ints(*self.network.shapes[op.output])
        starts, steps = (self.network.constants[op.inputs[i]] for i in (1, 3))
        axes = np.argsort(_CHANNELS_FIRST) if len(shape) == 4 else np.arange(len(shape))
        source = self.value(op.inputs[0])
        return self.graph.op("Slice", source, starts, starts + shape * steps, axes, steps)

    def _patch_matrix(self, op: TfliteOperator) -> str:
        """Compute the 4x4 map from a patch to the levelled, enlarged box around some points."""
        write, options = self.graph.op, op.options
        patch = _floats([options["output_width"], options["output_height"]])
        margin = _floats([options["scale_x"], options["scale_y"]])
        landmarks = write("Reshape", self.value(op.inputs[0]), ints(-1, 3))
        points = write("Slice", landmarks, ints(0), ints(2), ints(1))
        left, right = (
            write("Gather", points, ints(options[f"{side}_rotation_idx"]))
            for side in ("left", "right")
        )
        along = write("Sub", right, left)
        along = write("Div", along, write("Add", write("ReduceL2", along), _floats(1e-12)))
        across = write("MatMul", along, _floats([[0, 1], [-1, 0]]))
        axes = write("Concat", along, across, axis=0)
        subset = write("Gather", points, ints(*options["subset_idxs"]))
        levelled = write("Gemm", subset, axes, transB=1)
        low, high = (write(kind, levelled, ints(0)) for kind in ("ReduceMin", "ReduceMax"))
        extent = write("Mul", write("Sub", high, low), margin)
        corner = write("Mul", write("Sub", write("Add", low, high), extent), _floats(0.5))
        scale = write("Mul", write("Div", extent, patch), np.eye(2, dtype=np.float32))
        rows = write("Concat", scale, np.zeros((1, 2), np.float32), corner, axis=0)
        top = write("Transpose", write("MatMul", rows, axes))
        matrix = write("Concat", top, np.eye(4, dtype=np.float32)[2:], axis=0)
        return write("Reshape", matrix, ints(1, 4, 4))

    def _move(self, points: str | NDArray[np.float32], matrix: str) -> str:
        """Apply a (1, 4, 4) matrix to (1, n, 2) points."""
        write = self.graph.op
        columns = write("Transpose", matrix, perm=[0, 2, 1])
        linear = write("Slice", columns, ints(0, 0), ints(2, 2), ints(1, 2))
        shift = write("Slice", columns, ints(3, 0), ints(4, 2), ints(1, 2))
        return write("Add", write("MatMul", points, linear), shift)

    def _sample_patch(self, op: TfliteOperator) -> str:
        write = self.graph.op
        _, height, width, _ = self.network.shapes[op.output]
        centres = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1) + 0.5
        moved = self._move(_floats(centres).reshape(1, -1, 2), self.value(op.inputs[1]))
        source_size = _floats(self.network.shapes[op.inputs[0]][2:0:-1])
        grid = write("Sub", write("Mul", moved, 2 / source_size), _floats(1))
        grid = write("Reshape", grid, ints(1, height, width, 2))
        return write("GridSample", self.value(op.inputs[0]), grid, align_corners=0)
