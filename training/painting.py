"""Paints part of a label map. Doing so before warping gives edges their partial volumes."""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from .anatomy import FAR, Anatomy
from .contrast import Palette
from .fields import noise
from .masses import Blob, paint_blob
from .tissues import T

Box = tuple[slice, ...]


def paint(
    head: Anatomy,
    box: Box,
    family: str,
    palette: Palette,
    rng: Generator,
    *,
    variants: bool = True,
    blob: Blob | None = None,
) -> tuple[Tensor, NDArray[np.uint8]]:
    """Return an ideal picture of a box of the map, and the classes of its voxels.

    With `variants`, the skull may be stripped and the sulci closed. A `blob` is a cavity or a mass.
    """
    tissue, classes = head.tissue[box].copy(), head.classes[box]
    shown = tissue
    young = 0.15 if family == "flair" else 0.3
    if variants and rng.random() < young:  # the banks of the sulci touch
        classes = np.where(tissue == T.SULCUS, np.uint8(T.CORTEX), classes)
        mean = palette.mean
        mean[T.SULCUS] += (mean[T.CORTEX] - mean[T.SULCUS]) * rng.uniform(0.6, 1)
    stripped = variants and rng.random() < 0.2  # tightly or loosely
    if stripped:
        shown = shown * (head.distance[box] <= min(int(rng.exponential(2.5)), FAR - 1))

    index = torch.from_numpy(shown).int().flatten()

    def lookup(values: NDArray[np.float32]) -> Tensor:
        return torch.from_numpy(values).index_select(0, index).view(tissue.shape)

    picture = lookup(palette.mean)
    picture.addcmul_(lookup(palette.fine), noise(int(rng.integers(1, 3)), tissue.shape, rng))
    picture.addcmul_(lookup(palette.broad), noise(int(rng.integers(3, 5)), tissue.shape, rng))
    if rng.random() < {"t1": 0.4, "t2": 0.6, "flair": 0.85}[family]:
        prone = np.zeros(len(T), np.float32)
        prone[[T.WHITE, T.LESION, T.SUBCORTICAL, T.CLAUSTRUM]] = 1, 1, 0.25, 0.3
        prone[T.BY_STRIATUM] = 0.6
        if family == "flair":  # on a T1, lesions beside the caudate pass for a part of it
            prone[[T.CAUDATE, T.CAUDATE_RIM, T.BY_STRIATUM]] = rng.uniform(0.1, 1), 1, 1
        share = _lesions(head.from_ventricle[box], rng).mul_(lookup(prone))
        picture.addcmul_(share, palette.lesion - picture)
    if blob:
        classes = paint_blob(blob, picture, classes, head, box, family, palette, rng)
    if family == "t1" and not stripped and rng.random() < 0.1:
        # MP2RAGE is a ratio of two signals, and so pure noise where both are weak.
        weak = np.zeros(len(T), np.float32)
        weak[[T.AIR, T.BONE, T.DURA, T.MARROW]] = 1, rng.uniform(0.6, 1), *rng.uniform(0, 0.6, 2)
        middle = rng.uniform(0.5, 0.75)
        speckle = middle * (1 + (rng.uniform(0.4, 1.2) * noise(0, tissue.shape, rng)).tanh())
        picture.lerp_(speckle, lookup(weak))
    return picture.abs_(), classes


def _lesions(from_ventricle: NDArray[np.uint8], rng: Generator) -> Tensor:
    """From 0 to 1, how diseased white matter is: a lining, caps, patches and specks."""
    distance = torch.from_numpy(from_ventricle).float()
    reach = 1 + 13 * rng.random() ** 1.5
    score = noise(4, distance.shape, rng) * rng.uniform(0.4, 1)
    score.add_(noise(3, distance.shape, rng), alpha=rng.uniform(0.2, 0.6))
    score += 3 * (-distance / reach).exp() - rng.uniform(1.1, 2.6)
    return score.mul_(rng.uniform(2, 6)).sigmoid_()
