"""Grids, interpolation, blur and noise on small volumes."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

_NOISE_SIZE = 176


def blur(image: Tensor, sigmas: Sequence[float] | NDArray[np.floating]) -> Tensor:
    """Three taps an axis, with the variance asked for, up to that of a box."""
    for axis, sigma in enumerate(sigmas):
        side, n = min(float(sigma) ** 2 / 2, 1 / 3), image.shape[axis] - 1
        step = image.diff(dim=axis)
        image = image.clone()
        image.narrow(axis, 0, n).add_(step, alpha=side)
        image.narrow(axis, 1, n).sub_(step, alpha=side)
    return image


def lattice(linear: NDArray[np.float64], centre: NDArray[np.float64], size: int) -> Tensor:
    steps = torch.arange(size) - (size - 1) / 2
    x, y, z = torch.from_numpy(linear).float().T.reshape(3, 3, 1, 1, 1)
    origin = torch.from_numpy(centre).float().view(3, 1, 1, 1)
    return origin + x * steps[:, None, None] + y * steps[:, None] + z * steps


def sample(volume: Tensor, grid: Tensor) -> Tensor:
    """Trilinear values of a (C, X, Y, Z) volume at (3, ...) voxel indices."""
    unit = [grid[axis] * (2 / (volume.shape[axis + 1] - 1)) - 1 for axis in (2, 1, 0)]
    return F.grid_sample(volume[None], torch.stack(unit, -1)[None], "bilinear", "border", True)[0]


def resize(
    volume: Tensor, shape: Sequence[int] | NDArray[np.integer], corners: bool = False
) -> Tensor:
    """Trilinear, as a matrix product an axis, which is several times quicker than torch's own."""
    for size in shape:
        eye = torch.eye(volume.shape[1])[None]
        weights = F.interpolate(eye, int(size), mode="linear", align_corners=corners)[0]
        volume = volume.movedim(1, -1) @ weights
    return volume


def smooth_field(size: int, knots: int, rng: Generator) -> Tensor:
    values = torch.from_numpy(rng.standard_normal((1, knots, knots, knots), np.float32))
    return resize(values, (size, size, size), corners=True)[0]


def noise(grain: int, shape: Sequence[int], rng: Generator) -> Tensor:
    """A random window on stored unit noise; grain 0 is white, 4 the broadest."""
    field = _noise_field(grain, _NOISE_SIZE if max(shape) <= _NOISE_SIZE else max(shape))
    starts = rng.integers(0, np.subtract(field.shape, shape) + 1)
    return field[tuple(slice(a, a + n) for a, n in zip(starts, shape, strict=True))]


@cache
def _noise_field(grain: int, size: int) -> Tensor:
    knots = round(size / (1, 1.5, 2.5, 5, 11)[grain])
    field = smooth_field(size, knots, np.random.default_rng(grain))
    return field / field.std()
