"""Write stand-in LivePortrait checkpoints whose values depend only on a seed.

    python -m tests.liveportrait.seeded --seed 1 --out DIR

DIR gets the five human-model files (about 520 MB) in the layout of the model
repository. They draw no faces. They exist so that two implementations can be
compared, and are scaled so that every layer leaves a mark on the output.

Values come from ``numpy.random.RandomState``, whose streams are frozen, one
stream per tensor name, with no BLAS call. PyTorch is needed only for saving.
Changing any constant here invalidates the reference files.
"""

from __future__ import annotations

import argparse
import json
import math
import zlib
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.models.training_state import training_state

Array = NDArray[Any]
Shapes = Mapping[str, Sequence[int]]

MANIFEST = Path(__file__).with_name("tensors.json")
RELU_GAIN = math.sqrt(2.0)

# Layer name ending -> (weight gain, bias deviation). The first match wins.
LAYER_SCALES: dict[str, tuple[float, float]] = {
    "first.conv": (4.0, 0.1),
    "second": (1.2, 0.1),
    "conv2": (0.5, 0.05),
    "downsample_layers.0.0": (3.0, 0.05),
    ".1.1": (1.0, 0.05),
    ".2.1": (1.0, 0.05),
    ".3.1": (1.0, 0.05),
    "dwconv": (1.0, 0.05),
    "pwconv1": (1.0, 0.1),
    "pwconv2": (0.6, 0.03),
    "fc_kp": (0.04, 0.0),
    "fc_exp": (0.04, 0.005),
    "fc_t": (0.05, 0.02),
    "fc_scale": (0.1, 0.0),
    "fc_pitch": (0.5, 0.2),
    "fc_yaw": (0.5, 0.2),
    "fc_roll": (0.5, 0.2),
    "compress": (1.0, 0.1),
    "mask": (4.5, 0.3),
    "occlusion": (2.2, 0.1),
    "fourth": (2.0, 0.1),
    "fc": (1.0, 0.1),
    "mlp_gamma": (0.5, 0.1),
    "mlp_beta": (0.5, 0.1),
    "conv_img.0": (0.9, 0.1),
    "retarget_shoulder/mlp.6": (0.04, 0.005),
    "retarget_mouth/mlp.6": (0.04, 0.005),
    "retarget_eye/mlp.10": (0.04, 0.005),
}

# Convolution name ending -> name ending of the batch norm that follows it.
FOLLOWING_NORM = {".conv": ".norm", ".conv1": ".norm2", ".compress": ".norm"}


def _stream(seed: int, label: str) -> np.random.RandomState:
    return np.random.RandomState([seed, zlib.crc32(label.encode())])


def _unit(vector: Array) -> Array:
    return vector / math.sqrt(math.fsum(vector * vector))


def _channel_spread(seed: int, norm: str, channels: int) -> Array:
    """Size of each channel entering a batch norm; small ones expose its epsilon."""
    return 0.04 + 1.5 * _stream(seed, norm + "#spread").uniform(size=channels) ** 2


def _batch_norm(seed: int, layer: str, channels: int) -> dict[str, Array]:
    rng = _stream(seed, layer)
    after_conv = not layer.endswith("norm1")
    spread = _channel_spread(seed, layer, channels) if after_conv else np.ones(channels)
    # The four compressed channels must all survive their ReLU.
    lift = 0.6 if layer.endswith("dense_motion_network.norm") else 0.05
    return {
        "weight": rng.uniform(0.75, 1.3, channels),
        "bias": rng.normal(lift, 0.15, channels),
        "running_mean": rng.normal(0.0, 0.2, channels) * spread,
        "running_var": rng.uniform(0.6, 1.4, channels) * spread * spread,
        "num_batches_tracked": np.array(1000 + seed),
    }


def _spectral_conv(seed: int, layer: str, shape: Sequence[int]) -> dict[str, Array]:
    """Sigma is 1.5 to 3 and, on purpose, not the largest singular value."""
    rng = _stream(seed, layer)
    rows, fan_in = shape[0], math.prod(shape[1:])
    matrix = rng.normal(0.0, rng.uniform(1.5, 3.0) / math.sqrt(fan_in), (rows, fan_in))
    u = _unit(rng.normal(size=rows))
    return {
        "weight_orig": matrix.reshape(shape),
        "weight_u": u,
        "weight_v": _unit((matrix * u[:, None]).sum(axis=0)),
        "bias": rng.normal(0.0, 0.1, rows),
    }


def _affine(seed: int, layer: str, shape: Sequence[int], norm: str | None) -> dict[str, Array]:
    """A convolution or a fully connected layer."""
    rng = _stream(seed, layer)
    matches = (scales for end, scales in LAYER_SCALES.items() if layer.endswith(end))
    gain, bias_deviation = next(matches, (RELU_GAIN, 0.1))
    rows, fan_in = shape[0], math.prod(shape[1:])
    weight = rng.normal(0.0, gain / math.sqrt(fan_in), (rows, fan_in))
    # Mostly centred, so the mean of a ReLU does not drown the signal; not fully,
    # or a wrong offset on the input would go unseen.
    weight -= 0.7 * weight.mean(axis=1, keepdims=True)
    bias = rng.normal(0.0, bias_deviation, rows)

    if norm is not None:
        spread = _channel_spread(seed, norm, rows)
        weight *= spread[:, None]
        bias *= spread
    elif layer.endswith("fc_kp"):
        bias += (rng.uniform(-1.0, 1.0, (rows // 3, 3)) * (0.5, 0.5, 0.35)).ravel()
    elif layer.endswith("fc_scale"):
        bias += 1.05
    elif layer.endswith("occlusion"):
        bias += 0.3
    elif layer.endswith(("fc_pitch", "fc_yaw", "fc_roll")):
        # A bell over the bins, whose peak slides with one direction of the features.
        offset = np.arange(rows) - (rows - 1) / 2
        bias -= offset * offset / 50.0
        weight += offset[:, None] * rng.normal(0.0, 0.15 / math.sqrt(fan_in), fan_in)
    elif layer.endswith("mlp.0") and fan_in < 126:
        weight[:, 63:] *= 5.0  # let the two or three ratios compete with 63 coordinates
    return {"weight": weight.reshape(shape), "bias": bias}


def _layer(seed: int, layer: str, shapes: Shapes) -> dict[str, Array]:
    if f"{layer}.running_var" in shapes:
        return _batch_norm(seed, layer, shapes[f"{layer}.running_var"][0])
    if f"{layer}.weight_orig" in shapes:
        return _spectral_conv(seed, layer, shapes[f"{layer}.weight_orig"])
    rng = _stream(seed, layer)
    if f"{layer}.gamma" in shapes:
        shape = shapes[f"{layer}.gamma"]
        return {"gamma": rng.normal(0.0, 0.4, shape), "beta": rng.normal(0.0, 0.05, shape)}
    shape = shapes[f"{layer}.weight"]
    if len(shape) == 1:
        return {"weight": rng.uniform(0.7, 1.3, shape), "bias": rng.normal(0.0, 0.05, shape)}
    norms = (
        layer.removesuffix(conv) + norm
        for conv, norm in FOLLOWING_NORM.items()
        if layer.endswith(conv)
    )
    return _affine(seed, layer, shape, next(norms, None))


def seeded_tensors(seed: int, scope: str, tensors: Mapping[str, Any]) -> dict[str, Array]:
    """Fill one ``tensors`` table of the manifest.

    ``scope`` is the table's top-level key in a nested file, and otherwise the
    checkpoint's name without its extension.
    """
    shapes = {f"{scope}/{name}": shape for name, (_, shape) in tensors.items()}
    result: dict[str, Array] = {}
    current: str | None = None
    values: dict[str, Array] = {}
    for name, (dtype, _) in tensors.items():
        layer, _, field = f"{scope}/{name}".rpartition(".")
        if layer != current:
            current, values = layer, _layer(seed, layer, shapes)
        result[name] = values[field].astype(dtype)
    return result


def write_checkpoints(seed: int, out: Path) -> None:
    """Save all five checkpoints below ``out``."""
    import torch

    for file_name, entry in json.loads(MANIFEST.read_text())["checkpoints"].items():
        tables: dict[str | None, Any] = {}
        for table in entry["tables"]:
            arrays = seeded_tensors(seed, table["key"] or Path(file_name).stem, table["tensors"])
            state = OrderedDict(
                (table["prefix"] + name, torch.from_numpy(array)) for name, array in arrays.items()
            )
            # A saved state dict carries this attribute, so readers have to cope with it.
            vars(state)["_metadata"] = OrderedDict({"": {"version": 1}})
            tables[table["key"]] = state
            if table["key"]:  # the published file with several tables has more than their weights
                tables |= training_state(state.values(), f"{table['key']}_")
        path = out / entry["path"]
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(tables.get(None, tables), path)


def seeded_field(seed: int, shape: Sequence[int]) -> NDArray[np.float32]:
    """Noise of deviation near 0.7, smooth along the last two axes (multiples of 4)."""
    rng = _stream(seed, "field")
    field = rng.normal(size=(*shape[:-2], shape[-2] // 4, shape[-1] // 4))
    for axis in (-2, -1):
        field = np.repeat(field, 4, axis=axis)
        field = (np.roll(field, 1, axis) + field + np.roll(field, -1, axis)) / 3.0
    return (0.8 * field + rng.normal(0.0, 0.2, tuple(shape))).astype(np.float32)


def seeded_image(seed: int, index: int, height: int = 256, width: int = 256) -> NDArray[np.uint8]:
    """An RGB cartoon head on stripes; place, tilt, colours and mouth follow ``index``."""
    rng = _stream(seed, f"image{index}")
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")

    def stripes(top_frequency: float) -> Array:
        fx, fy, phase = rng.uniform(-top_frequency, top_frequency, 3)
        wave: Array = 2.0 * np.abs((fx * x + fy * y + phase) % 1.0 * 2.0 - 1.0)[..., None] - 1.0
        return wave

    image = rng.uniform(0.15, 0.85, 3) + stripes(3.0) * rng.uniform(-0.25, 0.25, 3)
    cx, cy, tilt = rng.uniform(-0.2, 0.2, 3)
    u, v = (x - cx) + tilt * (y - cy), (y - cy) - tilt * (x - cx)
    eye, mouth = rng.uniform(0.03, 0.12, 2)
    for px, py, rx, ry in (
        (0.0, -0.25, 0.62, 0.55),
        (0.0, 0.08, 0.52, 0.66),
        (-0.22, -0.1, 0.12, eye),
        (0.22, -0.1, 0.12, eye),
        (0.03, 0.15, 0.06, 0.12),
        (0.0, 0.42, 0.22, mouth),
    ):
        radius = ((u - px) / rx) ** 2 + ((v - py) / ry) ** 2
        cover = np.clip((1.0 - radius) * 6.0, 0.0, 1.0)[..., None]
        image += cover * (rng.uniform(0.05, 0.95, 3) - image)
    image += stripes(14.0) * rng.uniform(-0.08, 0.08, 3)
    return np.asarray(np.rint(np.clip(image, 0.0, 1.0) * 255.0), dtype=np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write seeded LivePortrait checkpoints.")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    write_checkpoints(args.seed, args.out)


if __name__ == "__main__":
    main()
