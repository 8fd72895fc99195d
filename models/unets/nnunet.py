"""nnU-Net's plain and residual-encoder U-Nets (Isensee et al. 2021, 2024)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx

from ..._common.errors import ModelError
from ..graph import GraphBuilder, PerAxis, Weights
from .nnunet_layout import Architecture, read_fold


def build_fold(path: Path, architecture: Architecture) -> onnx.ModelProto:
    saved, tensors = read_fold(path)
    source = f"{path} (from {saved.get('trainer_name', 'an unnamed trainer')})"
    for side, strides in zip(
        architecture.window, zip(*architecture.strides, strict=True), strict=True
    ):
        if side % math.prod(strides):
            raise ModelError(f"{source}: the window {architecture.window} doesn't fit its strides")
    weights = Weights(tensors, source, ignore=["decoder.seg_layers.*"])
    return _UNet(GraphBuilder("nnunet", weights), architecture).build()


class _UNet:
    def __init__(self, g: GraphBuilder, architecture: Architecture) -> None:
        self.g, self.a = g, architecture
        self._ones, self._any = (1,) * len(architecture.window), (None,) * len(architecture.window)

    def build(self) -> onnx.ModelProto:
        g, a = self.g, self.a
        first = "encoder.stem.convs.0" if a.residual else "encoder.stages.0.0.convs.0"
        g.weights.take(f"{first}.conv.weight", (None, a.channels, *self._any))
        x, skips = g.input("x", (1, a.channels, *a.window)), []
        if a.residual:
            x = self._stack(x, "encoder.stem")
        for stage, stride in enumerate(a.strides):
            if a.residual:
                names = self._numbered(f"encoder.stages.{stage}.blocks", "conv1.conv")
                for index, name in enumerate(names):
                    x = self._residual(x, name, self._ones if index else stride)
            else:
                x = self._stack(x, f"encoder.stages.{stage}.0", stride)
            skips.append(x)
        for stage, (skip, stride) in enumerate(zip(skips[-2::-1], a.strides[:0:-1], strict=True)):
            name = f"decoder.transpconvs.{stage}"
            x = g.conv_transpose(x, name, shape=(None, None, *stride), stride=stride)
            x = self._stack(g.concat([x, skip]), f"decoder.stages.{stage}")
        head = f"decoder.seg_layers.{len(a.strides) - 2}"
        weight = g.weights.take(f"{head}.weight", (a.classes, None, *self._ones))
        g.output(x if a.headless else g.conv(x, head, weight=weight), "y")
        return g.model()

    def _numbered(self, prefix: str, member: str) -> Iterator[str]:
        """Yield the numbered layers. The first always comes, so that its absence is reported."""
        names = (f"{prefix}.{index}" for index in itertools.count(1))
        yield f"{prefix}.0"
        yield from itertools.takewhile(lambda n: f"{n}.{member}.weight" in self.g.weights, names)

    def _stack(self, x: str, name: str, stride: PerAxis = 1) -> str:
        for index, block in enumerate(self._numbered(f"{name}.convs", "conv")):
            x = self._block(x, block, self._ones if index else stride)
        return x

    def _residual(self, x: str, name: str, stride: Sequence[int]) -> str:
        y = self._block(self._block(x, f"{name}.conv1", stride), f"{name}.conv2", activate=False)
        pooled = max(stride) > 1
        if pooled:
            x = self.g.avg_pool(x, stride)
        if f"{name}.skip.{int(pooled)}.conv.weight" in self.g.weights:
            x = self._block(x, f"{name}.skip.{int(pooled)}", activate=False)
        return self._activate(self.g.op("Add", y, x))

    def _block(self, x: str, name: str, stride: PerAxis = 1, *, activate: bool = True) -> str:
        g, norm = self.g, f"{name}.norm"
        weight = g.weights.take(f"{name}.conv.weight", (None, None, *self._any))
        x = g.conv(x, f"{name}.conv", stride=stride, weight=weight)
        if activate and self.a.activation_first:
            x, activate = self._activate(x), False
        if f"{norm}.running_mean" in g.weights:  # a trainer can swap the plans' norm for this
            x = g.batch_norm(x, norm, len(weight), eps=self.a.eps)
        elif self.a.normalised:
            affine = norm if f"{norm}.weight" in g.weights else None
            x = g.instance_norm(x, affine, len(weight), eps=self.a.eps)
        return self._activate(x) if activate else x

    def _activate(self, x: str) -> str:
        return (
            self.g.op("LeakyRelu", x, alpha=self.a.slope) if self.a.slope else self.g.op("Relu", x)
        )
