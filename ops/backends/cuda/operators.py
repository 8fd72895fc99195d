"""The kernel table: from one of our operators and its arrays to launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...operators.resize_nearest import source_indices
from ...operators.schema import Attributes, split_shape
from . import norms, sampling
from .gpu import Gpu, GpuArray
from .launch import Launch

RESIZE_CONCAT = "ResizeConcat"
"""A step that joins its inputs along the channels. `parts` has, for each input, the attributes of
the ResizeNearest that it goes through first, or None."""

FINISH_CONV = "FinishConv"
"""A step for `norms.finish_conv`, with the inputs x, bias and residual."""

WATCHING = ("Norm", FINISH_CONV)
"""These steps take the flag `overflow` among their attributes."""


def _grid_sample(gpu: Gpu, a: Attributes, inputs: Sequence[GpuArray], y: GpuArray) -> list[Launch]:
    options = {name: value for name, value in a.items() if name != "size"}
    options["theta" if "size" in a else "grid"] = inputs[1]
    return sampling.grid_sample(gpu, inputs[0], y, **options)


def _resize(gpu: Gpu, a: Attributes, inputs: Sequence[GpuArray], y: GpuArray) -> list[Launch]:
    last = a["channels_last"]
    parts = [
        (x, None if resize is None else source_indices(resize, split_shape(x.shape, last)[2]))
        for x, resize in zip(inputs, a.get("parts", [a]), strict=True)
    ]
    return sampling.resize_nearest(gpu, parts, y, channels_last=last)


KERNELS: dict[str, Callable[[Gpu, Attributes, Sequence[GpuArray], GpuArray], list[Launch]]] = {
    "GridSample": _grid_sample,
    "AffineGridSample": _grid_sample,
    "ResizeNearest": _resize,
    RESIZE_CONCAT: _resize,
    "Norm": lambda gpu, a, inputs, y: norms.norm(gpu, inputs[0], y, *inputs[1:], **a),
    FINISH_CONV: lambda gpu, a, inputs, y: norms.finish_conv(gpu, inputs[0], y, *inputs[1:], **a),
    "BiasSplitGelu": lambda gpu, a, inputs, y: norms.bias_split_gelu(gpu, inputs[0], inputs[1], y),
}
