"""The three small networks that correct keypoints: x (n, inputs) -> y (n, outputs)."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from pathlib import Path

import onnx

from ..._common.errors import ModelError
from ..graph import GraphBuilder, Weights


def stitching(state: object, source: Path) -> onnx.ModelProto:
    return _perceptron(state, source, "retarget_shoulder", (126, 128, 128, 64, 65))


def eyes(state: object, source: Path) -> onnx.ModelProto:
    return _perceptron(state, source, "retarget_eye", (66, 256, 256, 128, 128, 64, 63))


def lips(state: object, source: Path) -> onnx.ModelProto:
    return _perceptron(state, source, "retarget_mouth", (65, 128, 128, 64, 63))


def _perceptron(state: object, source: Path, key: str, widths: tuple[int, ...]) -> onnx.ModelProto:
    if not isinstance(state, Mapping) or key not in state:
        raise ModelError(f"{source}: the table {key!r} is missing")
    g = GraphBuilder(key, Weights(state[key], f"{source} ({key})"))
    x = g.input("x", ("rows", widths[0]))
    for layer, (before, after) in enumerate(itertools.pairwise(widths)):
        x = g.op("Relu", x) if layer else x
        x = g.linear(x, f"mlp.{2 * layer}", shape=(after, before), bias=True)
    g.output(x, "y")
    return g.model()
