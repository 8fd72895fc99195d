"""What acquiring a scan does to an ideal picture: bias, blur, thick slices and noise."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from .fields import blur, noise, smooth_field

THICKEST_MM = 6.5


def acquire(image: Tensor, voxel: np.ndarray, rng: Generator, noisiest: float = 0.08) -> Tensor:
    """A 1 mm cube as measured with voxels of this size, and brought back to 1 mm."""
    size, chance = image.shape[0], rng.random()
    if chance < 0.25:
        image = image + rng.uniform(0.2, 1) * (image - blur(image, (0.7, 0.7, 0.7)))
    elif chance < 0.7:
        image = blur(image, rng.uniform(0.3, 0.7) * rng.uniform(0.8, 1.2, 3))
    image = image * (rng.uniform(0, 0.12) * smooth_field(size, 2 + size // 64, rng)).exp()

    # Some scans were resampled by picking voxels, which neither averages nor interpolates.
    picked = rng.random() < 0.35
    steps = {a: _sampling(size, mm, picked, rng) for a, mm in enumerate(voxel) if mm > 1}
    for axis, (measure, _) in steps.items():
        image = (image.movedim(axis, -1) @ measure).movedim(-1, axis)
    level = 0.005 + (noisiest - 0.005) * rng.random() ** 2
    image = image + level * noise(int(rng.random() < 0.25), image.shape, rng)
    image = (image.square() + (level * rng.random()) ** 2).sqrt()
    for axis, (_, restore) in steps.items():
        image = (image.movedim(axis, -1) @ restore).movedim(-1, axis)
    return image.contiguous()


def draw_voxel(rng: Generator, coarse: float, sliced: float) -> np.ndarray:
    """A voxel's sides in mm. These shares are large all round, and thick slices; the rest 1 mm."""
    voxel, chance = np.ones(3), rng.random()
    if chance < coarse:
        voxel[:] = rng.uniform(1.5, 2.2) if rng.random() < 0.7 else rng.uniform(1.2, 3)
    elif chance < coarse + sliced:
        voxel[:] = 1 if rng.random() < 0.55 else rng.uniform(1.3, 2.2)
        voxel[rng.choice(3, p=(0.1, 0.1, 0.8))] = rng.uniform(2, THICKEST_MM)
    return voxel


def _sampling(size: int, mm: float, picked: bool, rng: Generator) -> tuple[Tensor, Tensor]:
    """Matrices from a line of 1 mm voxels to samples `mm` apart, and back."""
    fine = np.arange(size)
    centres = np.arange(-mm * rng.random(), size - 1 + mm, mm)
    width = 1.0 if picked and mm < 2.3 else max(mm * rng.uniform(0.7, 1.1), 1)
    measure = np.clip(width / 2 + 0.5 - np.abs(fine[:, None] - centres.clip(0, size - 1)), 0, 1)
    restore = _tent(centres, fine, mm)
    if picked and mm > 2.3:  # each slice was repeated on a finer grid
        between = np.arange(-2 * rng.random(), size + 1, 2)
        nearest = np.abs(centres[:, None] - between).argmin(0)
        restore = np.eye(len(centres))[:, nearest] @ _tent(between, fine, 2)
    return torch.from_numpy(measure / measure.sum(0)).float(), torch.from_numpy(restore).float()


def _tent(samples: np.ndarray, wanted: np.ndarray, step: float) -> np.ndarray:
    return np.clip(1 - np.abs(samples[:, None] - wanted) / step, 0, 1)
