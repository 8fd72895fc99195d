"""A plain graph in float64: ONNX's reference evaluator, with torch for the heavy operators."""

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun


def _torch(name, function):
    def run(self, *arrays, **attributes):
        tensors = [a if a is None else torch.from_numpy(np.array(a, float)) for a in arrays]
        return (function(*tensors, **attributes).numpy(),)

    return type(name, (OpRun,), {"_run": run, "op_domain": ""})


def _window(x, strides=None, pads=None, **_):
    rank = x.ndim - 2
    assert pads is None or pads[:rank] == pads[rank:]
    return strides or [1] * rank, (pads or [0] * rank)[:rank]


def _conv(x, weight, bias=None, *, group, **attributes):
    strides, pads = _window(x, **attributes)
    if x.ndim == 4:
        return F.conv2d(x, weight, bias, strides, pads, groups=group)
    # A slice at a time: in float64 torch would unfold the whole volume.
    slabs = F.pad(x, [0, 0, 0, 0, pads[0], pads[0]]).unfold(2, weight.shape[2], strides[0])
    flat = weight.flatten(1, 2)
    return torch.stack(
        [
            F.conv2d(slab.movedim(-1, 2).flatten(1, 2), flat, bias, strides[1:], pads[1:], 1, group)
            for slab in slabs.unbind(2)
        ],
        2,
    )


def _pool(functions):
    return lambda x, kernel_shape, **a: functions[x.ndim - 4](x, kernel_shape, *_window(x, **a))


_OPERATORS = {
    "AveragePool": _pool([F.avg_pool2d, F.avg_pool3d]),
    "Conv": _conv,
    "ConvTranspose": lambda x, weight, bias=None, *, output_padding, **a: F.conv_transpose3d(
        x, weight, bias, *_window(x, **a), output_padding or 0
    ),
    "GridSample": lambda x, grid, align_corners, **_: F.grid_sample(
        x, grid, align_corners=bool(align_corners)
    ),
    "MaxPool": _pool([F.max_pool2d, F.max_pool3d]),
    "Resize": lambda x, roi, scales, **_: F.interpolate(x, scale_factor=scales[2:].tolist()),
    "Sigmoid": torch.sigmoid,
}


def evaluate(path, feeds):
    """For the benchmarks' networks; it knows only the attributes that they use."""
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            array = onnx.numpy_helper.to_array(tensor).astype(float)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    evaluator = ReferenceEvaluator(model, new_ops=[_torch(*item) for item in _OPERATORS.items()])
    return evaluator.run(None, {name: array.astype(float) for name, array in feeds.items()})


def error(found, exact):
    """The largest difference, relative to the largest exact value."""
    return max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(found, exact, strict=True))
