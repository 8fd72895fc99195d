"""Saves trained networks as one archive of float16 arrays, in torch's convolution layout."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from torch import Tensor

from voxwarp._common.files import atomic_path
from voxwarp.models.brain import VERSION

from .network import Conv, Locator, VoxelClassifier


def save(networks: Mapping[str, Locator | VoxelClassifier], path: Path) -> None:
    layers: dict[str, tuple[Tensor, Tensor]] = {}
    for prefix, net in networks.items():
        modules = net.named_modules(prefix=prefix)
        layers |= {name: module.folded() for name, module in modules if isinstance(module, Conv)}
        weight, bias = net.output_layer()
        layers[f"{prefix}.out"] = weight[..., None, None, None], bias
    arrays = {
        f"{name}.{part}": tensor.detach().cpu().half().contiguous().numpy()
        for name, layer in layers.items()
        for part, tensor in zip(("weight", "bias"), layer, strict=True)
    }
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, version=np.float16(VERSION), **arrays)
