"""Builders of segmentation networks. Only a cold start imports them, and with them `onnx`."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from ..cache import cached_graph

if TYPE_CHECKING:
    import onnx

BUILDERS = {
    "deepbet": ("deepbet", "build"),
    "hippodeep-affine": ("hippodeep", "build_affine"),
    "hippodeep-head": ("hippodeep", "build_head"),
    "hippodeep-hippocampi": ("hippodeep", "build_hippocampi"),
    "synthseg": ("synthseg", "build"),
    "synthstrip": ("synthstrip", "build"),
}


def built_graph(builder: str, checkpoint: Path) -> Path:
    """Return the cached ONNX file that one of `BUILDERS` makes of a checkpoint."""
    module, function = BUILDERS[builder]

    def build() -> onnx.ModelProto:
        return getattr(importlib.import_module(f".{module}", __name__), function)(checkpoint)

    return cached_graph(builder, [checkpoint], build)


def sampler_graph(shape: tuple[int, ...]) -> Path:
    """Return a graph that samples a volume "x" at `shape` points under the affine "theta"."""

    def build() -> onnx.ModelProto:
        from ..graph import GraphBuilder

        g = GraphBuilder("affine_sampler")
        x = g.input("x", (1, "channels", "depth", "height", "width"))
        grid = g.op("AffineGrid", g.input("theta", (1, 3, 4)), [1, 1, *shape], align_corners=1)
        g.output(g.op("GridSample", x, grid, mode="linear", align_corners=1), "y")
        return g.model()

    return cached_graph("affine-sampler", [], build, options=shape)
