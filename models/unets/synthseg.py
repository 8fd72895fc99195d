"""SynthSeg's U-Net (Billot et al. 2023), from a Keras HDF5 file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..._common.errors import ModelError
from ..graph import GraphBuilder, Weights

_LEVELS = 5
_TWO = (2, 2, 2)
_TORCH_NAMES = {
    "kernel": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def build(checkpoint: Path) -> onnx.ModelProto:
    """Build the network from (1, 1, D, H, W), in multiples of 16, to each label's probability."""
    g = GraphBuilder("synthseg", Weights(_read_keras(checkpoint), checkpoint))
    x, skips = g.input("x", (1, 1, "depth", "height", "width")), []
    for level in range(_LEVELS):
        skips.append(_pair(g, g.max_pool(x, _TWO) if level else x, f"unet_conv_downarm_{level}"))
        x = g.batch_norm(skips[-1], f"unet_bn_down_{level}", eps=1e-3)
    for level, skip in enumerate(skips[-2::-1]):
        x = _pair(g, g.concat([skip, g.upsample(x, _TWO)]), f"unet_conv_uparm_{_LEVELS + level}")
        x = g.batch_norm(x, f"unet_bn_up_{level}", eps=1e-3)
    g.output(g.op("Softmax", g.conv(x, "unet_likelihood"), axis=1), "y")
    return g.model()


def _pair(g: GraphBuilder, x: str, name: str) -> str:
    for index in range(2):
        x = g.op("Elu", g.conv(x, f"{name}_{index}"))
    return x


def _read_keras(path: Path) -> dict[str, Any]:
    """Read the U-Net's tensors, under torch's names and in its axis order."""
    import h5py

    tensors = {}

    def collect(name: str, item: Any) -> None:
        layer, _, key = name.rpartition("/")
        layer, key = layer.split("/")[0], key.partition(":")[0]
        if isinstance(item, h5py.Dataset) and layer.startswith("unet_"):
            if item.external or item.is_virtual or item.size > 1 << 28:
                raise ModelError(f"{path}: {name} is not a plain tensor")
            array = np.asarray(item)
            array = array.transpose(4, 3, 0, 1, 2).copy() if array.ndim == 5 else array
            tensors[f"{layer}.{_TORCH_NAMES.get(key, key)}"] = array

    try:
        with h5py.File(path, "r") as file:
            file.get("model_weights", file).visititems(collect)
    except (OSError, RuntimeError, KeyError) as error:
        raise ModelError(f"{path}: is not a readable Keras HDF5 file ({error})") from error
    return tensors
