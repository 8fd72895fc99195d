"""The archive of trained weights: float16 arrays in torch's convolution layout, by network."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from voxwarp._common.files import atomic_path

from .network import Conv, VoxelClassifier


def save(networks: Mapping[str, nn.Module], path: Path) -> None:
    tensors = {}
    for prefix, net in networks.items():
        for name, conv in _convolutions(net, prefix).items():
            tensors[f"{name}.weight"], tensors[f"{name}.bias"] = conv.kernel(), conv.bias
        if isinstance(net, VoxelClassifier):
            weight, tensors[f"{prefix}.out.bias"] = net.output_layer()
            tensors[f"{prefix}.out.weight"] = weight[..., None, None, None]
    arrays = {name: t.detach().cpu().half().contiguous().numpy() for name, t in tensors.items()}
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


@torch.no_grad()
def load(net: nn.Module, prefix: str, path: Path) -> None:
    """Set `net` to the archive's network `prefix`."""
    with np.load(path, allow_pickle=False) as archive:

        def read(name: str) -> Tensor:
            return torch.from_numpy(archive[name]).float()

        for name, conv in _convolutions(net, prefix).items():
            conv.kernel().copy_(read(f"{name}.weight"))
            conv.bias.copy_(read(f"{name}.bias"))
        if isinstance(net, VoxelClassifier):
            for part in ("weight", "bias"):
                cell, voxel = getattr(net.out_cell, part), getattr(net.out_voxel, part)
                whole = read(f"{prefix}.out.{part}").view(len(cell), 8, -1)
                cell.copy_(whole.mean(1).view_as(cell))
                voxel.copy_((whole - whole.mean(1, keepdim=True)).view_as(voxel))


def _convolutions(net: nn.Module, prefix: str) -> dict[str, Conv]:
    """Return all but a classifier's two output layers, which are stored as one."""
    modules = net.named_modules(prefix=prefix)
    return {name: m for name, m in modules if isinstance(m, Conv) and ".out_" not in name}
