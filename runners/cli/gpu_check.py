"""`voxwarp doctor --gpu`: our kernels and a small U-Net on the user's card, against the CPU."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...models.graph import GraphBuilder
from ...ops import Session, grid_sample, resize_nearest
from ...ops.arrays import placement, volume
from ...ops.core.device import PRECISIONS
from ..segment.steps.geometry import AxisChange

# Of the range. A network multiplies in float16 or TF32, which both have ten bits.
_KERNEL_LIMIT, _NETWORK_LIMIT = 1e-4, 2e-2
_SIDE = 32

Work = Callable[[str], Any]
"""A piece of work takes a device's name, and returns an array."""


def check() -> Iterator[dict[str, Any]]:
    """Yield a row for each check. Raises `DeviceError` if no GPU can be used at all."""
    device = placement.resolve("cuda")
    checks: list[tuple[str, Work, float]] = [
        (name, work, _KERNEL_LIMIT) for name, work in _KERNELS.items()
    ]
    checks += [(f"U-Net in {p}", functools.partial(_unet, p), _NETWORK_LIMIT) for p in PRECISIONS]
    for name, work, limit in checks:
        row: dict[str, Any] = {"check": name, "passed": False}
        try:
            expected = work("cpu").astype(float)
            error = np.abs(placement.to_host(work(device)) - expected).max() / np.ptp(expected)
            row["passed"] = bool(error <= limit)
            row["result"] = f"{error:.1e} of the range from the CPU's"
        except Exception as failure:  # whatever goes wrong belongs in the report
            row["result"] = f"{type(failure).__name__}: {failure}"
        yield row


def _noise(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _sample(device: str) -> Any:
    arrays = _noise(1, 8, 6, 7, 8), _noise(1, 5, 6, 7, 3) / 2
    x, grid = (placement.to_device(array, device) for array in arrays)
    return grid_sample(x, grid)


def _pixels(device: str) -> Any:
    image = np.arange(4 * 8 * 3, dtype=np.uint8).reshape(4, 8, 3)
    pixels = placement.to_pixels(placement.to_planes(image, device))
    return pixels.value * pixels.wait()


def _labels(device: str) -> Any:
    scores = placement.to_device(_noise(3, 4, 5, 6), device)
    mean, labels = volume.weighted_mean(scores, (6, 5, 6)), np.zeros((12, 10, 12), np.uint8)
    for first in (0, 2):
        mean.add(np.s_[first : first + 4, :, :], scores, 1 + _noise(4, 5, 6) ** 2)
    taps = [AxisChange(size, size // 2).backward("linear").taps for size in labels.shape]
    volume.decide(mean.finish(), taps, range(3), labels)
    return labels


_KERNELS: dict[str, Work] = {
    "grid_sample": _sample,
    "resize_nearest": lambda on: resize_nearest(placement.to_device(_noise(1, 4, 5, 6, 7), on), 2),
    "frames": _pixels,
    "window sums and labels": _labels,
}


def _unet(precision: str, device: str) -> Any:
    """Run a U-Net with norms, fused endings, padded channels, pooling and upsampling."""
    g, seeds = GraphBuilder("check"), itertools.count()

    def conv(x: str, inputs: int, outputs: int) -> str:
        rng = np.random.default_rng(next(seeds))
        weight = rng.normal(0, (27 * inputs) ** -0.5, (outputs, inputs, 3, 3, 3))
        return g.op("Conv", x, weight, rng.normal(0, 0.1, outputs), pads=[1] * 6)

    x = conv(g.input("x", (1, 1, _SIDE, _SIDE, _SIDE)), 1, 12)
    skip = g.op("LeakyRelu", g.instance_norm(x, None, 12))
    low = g.max_pool(skip, (2, 2, 2))
    low = g.op("Relu", g.op("Add", conv(low, 12, 12), low))
    g.output(conv(g.concat([g.upsample(low, (2, 2, 2)), skip]), 24, 3), "y")
    session = Session(g.model(), device, precision=precision)
    return session.run({"x": _noise(1, 1, _SIDE, _SIDE, _SIDE)})["y"]
