"""Writes the trained networks as one archive of float16 arrays, in torch's convolution layout."""

from pathlib import Path

import numpy as np
from torch import nn

from voxwarp._common.files import atomic_path

from .network import Conv, Labeller, Locator


def export(locator: Locator, labeller: Labeller, path: Path) -> None:
    tensors = {}
    for name, module in nn.ModuleDict({"locator": locator, "labeller": labeller}).named_modules():
        if isinstance(module, Conv) and not name.startswith("labeller.out_"):
            tensors[f"{name}.weight"], tensors[f"{name}.bias"] = module.kernel(), module.bias
    weight, tensors["labeller.out.bias"] = labeller.output_layer()
    tensors["labeller.out.weight"] = weight[..., None, None, None]
    arrays = {name: t.detach().cpu().half().contiguous().numpy() for name, t in tensors.items()}
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
