"""The cached graph of an nnU-Net fold. `onnx` is imported only to build it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ..cache import cached_graph
from .nnunet_layout import Architecture

if TYPE_CHECKING:
    import onnx


def fold_graph(path: Path, architecture: Architecture) -> Path:
    def build() -> onnx.ModelProto:
        from .nnunet import build_fold

        return build_fold(path, architecture)

    return cached_graph("nnunet", [path], build, options=architecture)
