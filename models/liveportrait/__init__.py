"""LivePortrait's networks (Guo et al., 2024), built from its checkpoints without torch."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ..._common.progress import Monitor
from ..cache import cached_graph
from .files import Folder as Folder
from .files import checkpoint_file

if TYPE_CHECKING:
    import onnx

# Network: its checkpoint, and the module that builds it in a function of the network's name.
_NETWORKS = {
    "appearance": ("appearance_feature_extractor.pth", "appearance"),
    "motion": ("motion_extractor.pth", "motion"),
    "warping": ("warping_module.pth", "warping"),
    "warping_source": ("warping_module.pth", "warping"),
    "warping_frame": ("warping_module.pth", "warping"),
    "generator": ("spade_generator.pth", "generator"),
    "generator_folded": ("spade_generator.pth", "generator"),
    "stitching": ("stitching_retargeting_module.pth", "retargeting"),
    "eyes": ("stitching_retargeting_module.pth", "retargeting"),
    "lips": ("stitching_retargeting_module.pth", "retargeting"),
}


def graphs(
    networks: Iterable[str],
    weights: Folder = None,
    *,
    animal: bool = False,
    monitor: Monitor | None = None,
) -> dict[str, Path]:
    """Return the ONNX file of each network. Only the checkpoints that they need are fetched.

    `warping` and `generator` are the networks as published. `warping_source` with `warping_frame`,
    and `generator_folded`, compute the same with less work.
    """
    monitor = monitor or Monitor()
    files = {
        name: checkpoint_file(_NETWORKS[name][0], weights, animal, monitor) for name in networks
    }
    return {name: _graph(name, path, monitor) for name, path in files.items()}


def landmark_graph(weights: Folder = None, monitor: Monitor | None = None) -> Path:
    """Return the path of the 203-point landmark model, which is published as ONNX."""
    return checkpoint_file("landmark.onnx", weights, False, monitor or Monitor())


def build(network: str, checkpoint: Path) -> onnx.ModelProto:
    from ..checkpoint import read_checkpoint

    module = importlib.import_module(f".{_NETWORKS[network][1]}", __name__)
    return getattr(module, network)(read_checkpoint(checkpoint), checkpoint)


def _graph(network: str, checkpoint: Path, monitor: Monitor) -> Path:
    def announced() -> onnx.ModelProto:
        monitor.step("converting the weights (first use only)", 0, None)
        return build(network, checkpoint)

    return cached_graph(f"liveportrait-{network}", [checkpoint], announced)
