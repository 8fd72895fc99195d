"""Writes plain ONNX graphs straight from checkpoint tensors."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from .._common.errors import ModelError
from .unpickle import Unknown

OPSET = 20
IR_VERSION = 9

Shape = Sequence[int | None]
"""The sizes that a tensor must have; None matches any."""
PerAxis = int | Sequence[int]


class Weights:
    """This hands out a state dict's tensors, and names any that is missing, bad or left over."""

    def __init__(self, tensors: Any, source: object, *, ignore: Iterable[str] = ()) -> None:
        """`source` names the file in errors. `ignore` has glob patterns of unneeded tensors."""
        self.source = str(source)
        if not isinstance(tensors, Mapping) or not tensors:
            raise ModelError(f"{source}: holds no named tensors")
        self._tensors = {str(name): value for name, value in tensors.items()}
        if all(name.startswith("module.") for name in self._tensors):  # saved from DataParallel
            self._tensors = {name[7:]: value for name, value in self._tensors.items()}
        self._ignore = ["*num_batches_tracked", *ignore]
        self._unused = {n: None for n, v in self._tensors.items() if isinstance(v, np.ndarray)}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def names(self) -> list[str]:
        return list(self._tensors)

    def take(self, name: str, shape: Shape | None = None) -> NDArray[np.float32]:
        """Return a tensor as float32, after checking its shape and that it is finite."""
        tensor = self._tensors.get(name)
        if isinstance(tensor, Unknown):
            raise ModelError(
                f"{self.source}: {name!r} is no plain tensor but the Python object "
                f"{tensor.name!r}, which is never run"
            )
        if not isinstance(tensor, np.ndarray) or tensor.dtype.kind not in "fiub":
            raise ModelError(f"{self.source}: the tensor {name!r} is missing")
        if shape is not None and (
            len(shape) != tensor.ndim
            or any(want not in (None, got) for want, got in zip(shape, tensor.shape, strict=True))
        ):
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise ModelError(
                f"{self.source}: the tensor {name!r} has shape {tensor.shape}, not ({wanted})"
            )
        if not np.isfinite(tensor).all():
            raise ModelError(f"{self.source}: the tensor {name!r} holds NaN or infinite values")
        self._unused.pop(name, None)
        return tensor.astype(np.float32, copy=False)

    def optional(self, name: str, shape: Shape | None = None) -> NDArray[np.float32] | None:
        return self.take(name, shape) if name in self else None

    def check_all_used(self) -> None:
        """Fail if the file has tensors that nothing took: it is then another architecture."""
        extra = [
            n for n in self._unused if not any(fnmatch.fnmatchcase(n, p) for p in self._ignore)
        ]
        if extra:
            more = f" and {len(extra) - 1} more" if len(extra) > 1 else ""
            raise ModelError(f"{self.source}: unexpected tensor {extra[0]!r}{more}")


class GraphBuilder:
    """A builder collects nodes. Values are names, and layers read `NAME.weight` as torch saves it.

    >>> g = GraphBuilder("net", Weights(state_dict, path))
    >>> x = g.input("x", (1, 1, "depth", "height", "width"))
    >>> g.output(g.op("Relu", g.conv(x, "stem", shape=(8, 1, 3, 3, 3))), "y")
    >>> model = g.model()
    """

    def __init__(self, name: str, weights: Weights | None = None) -> None:
        self._name = name
        self._weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, NDArray[Any]] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    @property
    def weights(self) -> Weights:
        assert self._weights is not None, "this builder was made without weights"
        return self._weights

    def input(self, name: str, shape: Sequence[int | str], dtype: DTypeLike = np.float32) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, value: str, name: str) -> None:
        """Publish `value` under `name`. Its type and shape are inferred."""
        self._nodes.append(helper.make_node("Identity", [value], [name], name=f"output_{name}"))
        self._outputs.append(helper.make_empty_tensor_value_info(name))

    def constant(self, value: Any, label: str = "constant") -> str:
        """Add a constant. Python's floats become float32 and its integers int64."""
        array = np.asarray(value)
        name = f"{label}_{len(self._constants)}"
        self._constants[name] = array.astype(np.float32) if array.dtype == np.float64 else array
        return name

    def op(self, kind: str, *inputs: Any, label: str | None = None, **attributes: Any) -> str:
        """Add any operator. An input is a value, None if it is left out, or data for `constant`."""
        return self.multi_op(kind, *inputs, outputs=1, label=label, **attributes)[0]

    def multi_op(
        self, kind: str, *inputs: Any, outputs: int, label: str | None = None, **attributes: Any
    ) -> list[str]:
        """Add an operator with several results, as `op` adds one with a single result."""
        name = f"{label or kind}_{len(self._nodes)}"
        names = ["" if v is None else v if isinstance(v, str) else self.constant(v) for v in inputs]
        while names and not names[-1]:
            names.pop()
        results = [f"{name}:{index}" for index in range(outputs)]
        self._nodes.append(helper.make_node(kind, names, results, name=name, **attributes))
        return results

    def conv(
        self,
        x: str,
        name: str,
        *,
        shape: Shape | None = None,
        stride: PerAxis = 1,
        padding: PerAxis | None = None,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool | None = None,
        weight: NDArray[Any] | None = None,
    ) -> str:
        """Add a convolution of any rank. Without `padding`, an odd kernel keeps the size.

        `bias` None takes one if the file has it. `weight` replaces `NAME.weight`.
        """
        w = self.weights.take(f"{name}.weight", shape) if weight is None else weight
        kernel, dilations = w.shape[2:], _per_axis(dilation, w.ndim - 2)
        if padding is None:
            padding = [d * (k - 1) // 2 for k, d in zip(kernel, dilations, strict=True)]
        return self.op(
            "Conv", x, w, self._bias(name, len(w), bias), label=name, kernel_shape=kernel,
            strides=_per_axis(stride, len(kernel)), pads=_per_axis(padding, len(kernel)) * 2,
            dilations=dilations, group=groups,
        )  # fmt: skip

    def conv_transpose(
        self,
        x: str,
        name: str,
        *,
        shape: Shape | None = None,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        bias: bool | None = None,
    ) -> str:
        w = self.weights.take(f"{name}.weight", shape)
        rank = w.ndim - 2
        return self.op(
            "ConvTranspose", x, w, self._bias(name, w.shape[1], bias), label=name,
            kernel_shape=w.shape[2:], strides=_per_axis(stride, rank),
            pads=_per_axis(padding, rank) * 2, output_padding=_per_axis(output_padding, rank),
        )  # fmt: skip

    def linear(
        self, x: str, name: str, *, shape: Shape = (None, None), bias: bool | None = None
    ) -> str:
        """Add a linear layer along the last axis. `shape` is (outputs, inputs)."""
        w = self.weights.take(f"{name}.weight", shape)
        y, b = self.op("MatMul", x, w.T, label=name), self._bias(name, len(w), bias)
        return y if b is None else self.op("Add", y, b)

    def batch_norm(
        self, x: str, name: str, channels: int | None = None, *, eps: float = 1e-5
    ) -> str:
        mean = self.weights.take(f"{name}.running_mean", (channels,))
        rest = (self.weights.take(f"{name}.{k}", mean.shape) for k in ("weight", "bias"))
        variance = self.weights.take(f"{name}.running_var", mean.shape)
        return self.op("BatchNormalization", x, *rest, mean, variance, label=name, epsilon=eps)

    def instance_norm(self, x: str, name: str | None, channels: int, *, eps: float = 1e-5) -> str:
        """Add an instance norm. With None as its `name`, it has no scale and bias."""
        scale, bias = self._affine(name, channels)
        return self.op("InstanceNormalization", x, scale, bias, label=name, epsilon=eps)

    def group_norm(
        self, x: str, name: str | None, channels: int, groups: int, rank: int, *, eps: float = 1e-5
    ) -> str:
        """Add a group norm as torch's exporters write it. `rank` counts the spatial axes."""
        y = self.instance_norm(self.reshape(x, (0, groups, -1)), None, groups, eps=eps)
        y = self.op("Reshape", y, self.op("Shape", x))
        scale, bias = (v.reshape(-1, *[1] * rank) for v in self._affine(name, channels))
        return self.op("Add", self.op("Mul", y, scale), bias)

    def layer_norm(self, x: str, name: str, channels: int, *, eps: float = 1e-5) -> str:
        """Add a layer norm over the last axis."""
        scale, bias = self._affine(name, channels)
        return self.op("LayerNormalization", x, scale, bias, label=name, axis=-1, epsilon=eps)

    def max_pool(self, x: str, kernel: Sequence[int], **attributes: Any) -> str:
        """Add a max pool, whose stride is its kernel unless `strides` is given."""
        return self.op("MaxPool", x, kernel_shape=kernel, **{"strides": kernel, **attributes})

    def avg_pool(self, x: str, kernel: Sequence[int], **attributes: Any) -> str:
        return self.op("AveragePool", x, kernel_shape=kernel, **{"strides": kernel, **attributes})

    def upsample(self, x: str, scales: Sequence[float]) -> str:
        """Add torch's nearest interpolation, with a scale for each spatial axis."""
        return self.op(
            "Resize", x, None, np.array([1, 1, *scales], np.float32), mode="nearest",
            coordinate_transformation_mode="asymmetric", nearest_mode="floor",
        )  # fmt: skip

    def concat(self, values: Sequence[Any], axis: int = 1) -> str:
        return self.op("Concat", *values, axis=axis)

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.op("Reshape", x, np.array(shape, np.int64))

    def transpose(self, x: str, *axes: int) -> str:
        return self.op("Transpose", x, perm=axes)

    def slice(self, x: str, axis: int, start: int, stop: int) -> str:
        return self.op("Slice", x, [start], [stop], [axis])

    def model(self, *, all_weights_used: bool = True) -> onnx.ModelProto:
        """Return the finished graph, with its shapes inferred and checked."""
        if self._weights is not None and all_weights_used:
            self._weights.check_all_used()
        # Inference copies the model twice, so it sees the large tensors only as typed inputs.
        large = {name: array for name, array in self._constants.items() if array.size > 1024}
        small = [
            numpy_helper.from_array(a, n) for n, a in self._constants.items() if n not in large
        ]
        stand_ins = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in large.items()
        ]
        graph = helper.make_graph(
            self._nodes, self._name, [*self._inputs, *stand_ins], self._outputs, small
        )
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="voxwarp",
        )
        try:
            model = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
        except onnx.shape_inference.InferenceError as error:
            source = self._weights.source if self._weights else self._name
            first = str(error).splitlines()[0]
            raise ModelError(f"{source}: the tensors don't fit together: {first}") from error
        del model.graph.input[len(self._inputs) :]
        del model.graph.value_info[:]
        model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in large.items())
        return model

    def _bias(self, name: str, channels: int, wanted: bool | None) -> NDArray[np.float32] | None:
        if wanted is False:
            return None
        take = self.weights.take if wanted else self.weights.optional
        return take(f"{name}.bias", (channels,))

    def _affine(self, name: str | None, channels: int) -> tuple[NDArray[Any], NDArray[Any]]:
        if name is None:
            return np.ones(channels, np.float32), np.zeros(channels, np.float32)
        take = self.weights.take
        return take(f"{name}.weight", (channels,)), take(f"{name}.bias", (channels,))


def _per_axis(value: PerAxis, rank: int) -> list[int]:
    return [value] * rank if isinstance(value, int) else list(value)
