"""Paints what the label maps lack: the cavity of a resection, and a tumour with its oedema."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from .anatomy import Anatomy
from .contrast import Palette
from .fields import noise, resize
from .tissues import T


@dataclass(frozen=True)
class Blob:
    """A roughly round cavity or mass, in the voxels of a label map."""

    kind: T
    centre: NDArray[np.float64]
    radius: float


def draw_blob(head: Anatomy, near: NDArray[np.float64], rng: Generator) -> Blob:
    """Draw a cavity or a mass in the cerebrum, close to the voxel `near`."""
    places = rng.choice(np.concatenate(head.sites[[T.WHITE, T.CORTEX]]), 12)
    centre = places[np.linalg.norm(places - near, axis=1).argmin()].astype(float)
    if rng.random() < 0.45:
        return Blob(T.CAVITY, centre, rng.uniform(9, 34))
    return Blob(T.MASS, centre, rng.uniform(8, 28))


def pushed_aside(grid: Tensor, blob: Blob, rng: Generator) -> Tensor:
    """Bend a (3, X, Y, Z) grid of map voxels so that a mass presses on the tissue around it."""
    if blob.kind != T.MASS:
        return grid
    outwards = grid - torch.from_numpy(blob.centre).float().view(3, 1, 1, 1)
    closeness = (-outwards.square().sum(0) / (2 * (1.3 * blob.radius) ** 2)).exp()
    return grid - rng.uniform(0, 0.4) * closeness * outwards


def paint_blob(
    blob: Blob,
    picture: Tensor,
    classes: NDArray[np.uint8],
    head: Anatomy,
    box: tuple[slice, ...],
    family: str,
    palette: Palette,
    rng: Generator,
) -> NDArray[np.uint8]:
    """Paint the blob into `picture`, which shows `box`, and return the classes with it.

    A ventricle that a cavity opens into stays a ventricle, and oedema stays white matter.
    """
    axes = [np.arange(n)[part] for n, part in zip(head.tissue.shape, box, strict=True)]
    outside = _distance_outside(blob, axes, rng)
    in_brain = torch.from_numpy(head.distance[box] <= 1)
    ventricle = torch.from_numpy(np.isin(classes, (T.VENTRICLE, T.HORN, T.THIRD, T.FOURTH)))
    fluid = float(palette.mean[T.VENTRICLE])

    def texture(strength: float) -> Tensor:
        return strength * rng.random() * noise(int(rng.integers(2, 5)), classes.shape, rng)

    if rng.random() < 0.7:  # oedema around a mass, or a scar around a cavity
        reach = rng.uniform(2, 20 if blob.kind == T.MASS else 5)
        swollen = ((reach - outside) / rng.uniform(1, 3) + texture(2)).sigmoid()
        picture.lerp_(torch.tensor(palette.lesion), swollen * torch.from_numpy(classes == T.WHITE))
    if blob.kind == T.CAVITY:
        protein = rng.uniform(0, 0.5) * (rng.random() < 0.3)  # brightens the fluid
        filling = fluid + protein * (palette.lesion - fluid) + texture(0.05)
        share = (-outside / 0.4).sigmoid() * in_brain
    else:
        filling = _tumour(outside, family, palette, rng) * (1 + texture(0.2))
        share = (-outside / rng.uniform(0.4, 2)).sigmoid() * (in_brain & ~ventricle)
    picture.lerp_(filling, share)
    return np.where(((share > 0.5) & ~ventricle).numpy(), np.uint8(blob.kind), classes)


def _distance_outside(blob: Blob, axes: list[NDArray[np.intp]], rng: Generator) -> Tensor:
    """Return about how many mm each voxel lies outside the blob's uneven surface."""
    shape, stretch = tuple(map(len, axes)), np.exp(rng.normal(0, 0.15, 3))
    offsets = [(axes[k] - blob.centre[k]) * stretch[k] for k in range(3)]
    x, y, z = (torch.from_numpy(along).float().square() for along in np.ix_(*offsets))
    lumps = resize(torch.from_numpy(rng.standard_normal((1, 7, 7, 7), np.float32)), shape)[0]
    uneven = rng.uniform(0, 0.25) * blob.radius * lumps + rng.uniform(0, 1.5) * noise(4, shape, rng)
    return (x + y + z).sqrt() - blob.radius + uneven


def _tumour(outside: Tensor, family: str, palette: Palette, rng: Generator) -> Tensor:
    """Return the brightness of a solid tumour, or of one with a dead core inside a living rim."""
    cortex, fluid = (float(palette.mean[tissue]) for tissue in (T.CORTEX, T.VENTRICLE))
    if family != "t1":
        solid = max(palette.lesion, 1.15 * cortex) * rng.uniform(0.85, 1.35)
    elif rng.random() < 0.3:  # it has taken up a contrast agent
        solid = rng.uniform(1.1, 2)
    else:
        solid = cortex + (fluid - cortex) * rng.uniform(-0.2, 0.5)
    dead = fluid + (palette.lesion - fluid) * rng.uniform(0.15, 1)
    rim = rng.uniform(2, 10) if rng.random() < 0.55 else 100
    core = (-outside - rim + rng.uniform(0, 4) * noise(3, outside.shape, rng)).sigmoid()
    return solid + (dead - solid) * core
