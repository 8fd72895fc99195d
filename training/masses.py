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
    if rng.random() < 0.3:
        return Blob(T.CAVITY, centre, rng.uniform(9, 34))
    return Blob(T.MASS, centre, rng.uniform(7, 26))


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

    A mass includes its oedema, since most contrasts show no border between the two. A ventricle
    that a cavity opens into stays a ventricle, and a cavity's scar stays white matter.
    """
    axes = [np.arange(n)[part] for n, part in zip(head.tissue.shape, box, strict=True)]
    outside = _distance_outside(blob, axes, rng)
    in_brain = torch.from_numpy(head.distance[box] <= 1)
    ventricle = torch.from_numpy(np.isin(classes, (T.VENTRICLE, T.HORN, T.THIRD, T.FOURTH)))
    if blob.kind == T.CAVITY:
        share = _paint_cavity(picture, classes, outside, in_brain, palette, rng)
    else:
        oedema = _paint_oedema(picture, classes, outside, ~ventricle, family, palette, rng)
        core = _paint_tumour(picture, outside, in_brain & ~ventricle, family, palette, rng)
        share = torch.maximum(core, oedema)
    return np.where(((share > 0.5) & ~ventricle).numpy(), np.uint8(blob.kind), classes)


def _paint_cavity(
    picture: Tensor,
    classes: NDArray[np.uint8],
    outside: Tensor,
    allowed: Tensor,
    palette: Palette,
    rng: Generator,
) -> Tensor:
    """Paint a cavity with a scar around it, and return the cavity's share of each voxel."""
    fluid = float(palette.mean[T.VENTRICLE])
    scar = (rng.uniform(-3, 5) - outside) / rng.uniform(1, 3) + _texture(2, picture, rng)
    white = torch.from_numpy(classes == T.WHITE)
    picture.lerp_(torch.tensor(palette.lesion), scar.sigmoid() * white)
    protein = rng.uniform(0, 0.5) * (rng.random() < 0.3)  # brightens the fluid
    share = (-outside / 0.4).sigmoid() * allowed
    picture.lerp_(fluid + protein * (palette.lesion - fluid) + _texture(0.05, picture, rng), share)
    return share


def _paint_oedema(
    picture: Tensor,
    classes: NDArray[np.uint8],
    outside: Tensor,
    allowed: Tensor,
    family: str,
    palette: Palette,
    rng: Generator,
) -> Tensor:
    """Paint fingers of oedema, mostly in the white matter, and return its share of each voxel."""
    prone = torch.from_numpy(np.where(classes == T.WHITE, 1, 0.3 * rng.random() * (classes > 0)))
    reach = rng.uniform(-4, 18) + _texture(5, picture, rng)
    share = ((reach - outside) / rng.uniform(0.7, 3)).sigmoid() * prone.float() * allowed
    picture.lerp_(_waterlogged(family, palette, rng) * (1 + _texture(0.08, picture, rng)), share)
    return share


def _paint_tumour(
    picture: Tensor, outside: Tensor, allowed: Tensor, family: str, palette: Palette, rng: Generator
) -> Tensor:
    """Paint a tumour, and return its share of each voxel. The folds may show through it."""
    share = (-outside / rng.uniform(0.4, 2)).sigmoid() * allowed
    tumour = _tumour(outside, family, palette, rng) * (1 + _texture(0.2, picture, rng))
    picture.lerp_(tumour, share * min(rng.uniform(0.55, 1.5), 1))
    return share


def _texture(strength: float, picture: Tensor, rng: Generator) -> Tensor:
    return strength * rng.random() * noise(int(rng.integers(2, 5)), picture.shape, rng)


def _distance_outside(blob: Blob, axes: list[NDArray[np.intp]], rng: Generator) -> Tensor:
    """Return about how many mm each voxel lies outside the blob's uneven surface."""
    shape, stretch = tuple(map(len, axes)), np.exp(rng.normal(0, 0.15, 3))
    offsets = [(axes[k] - blob.centre[k]) * stretch[k] for k in range(3)]
    x, y, z = (torch.from_numpy(along).float().square() for along in np.ix_(*offsets))
    lumps = resize(torch.from_numpy(rng.standard_normal((1, 7, 7, 7), np.float32)), shape)[0]
    uneven = rng.uniform(0, 0.25) * blob.radius * lumps + rng.uniform(0, 1.5) * noise(4, shape, rng)
    return (x + y + z).sqrt() - blob.radius + uneven


def _waterlogged(family: str, palette: Palette, rng: Generator) -> float:
    """Return a brightness that oedema, or a tumour without a contrast agent, may have."""
    cortex, fluid = (float(palette.mean[tissue]) for tissue in (T.CORTEX, T.VENTRICLE))
    if family == "t1":
        return cortex + (fluid - cortex) * rng.uniform(-0.25, 0.45)
    if family == "flair":
        return max(cortex, 1) * rng.uniform(1.2, 2.1)
    return max(cortex + (fluid - cortex) * rng.uniform(0.15, 0.9), 1.12 * cortex)


def _tumour(outside: Tensor, family: str, palette: Palette, rng: Generator) -> Tensor:
    """Return the brightness of a solid or a mottled tumour, which may have a dead core."""
    cortex, fluid = (float(palette.mean[tissue]) for tissue in (T.CORTEX, T.VENTRICLE))
    wet = _waterlogged(family, palette, rng)
    enhanced = family == "t1" and rng.random() < 0.35  # It has taken up a contrast agent.
    living = rng.uniform(1.1, 2) if enhanced else wet
    # Packed cells and old blood are about as bright as the cortex.
    other = wet if enhanced else cortex * rng.uniform(0.7, 1.25)
    mottle = 3 * noise(int(rng.integers(3, 5)), outside.shape, rng) + rng.uniform(-9, 2)
    solid = living + (other - living) * mottle.sigmoid()
    dead = fluid + (wet - fluid) * rng.uniform(0.15, 1)
    rim = rng.uniform(2, 10) if rng.random() < 0.5 else 100
    core = (-outside - rim + rng.uniform(0, 4) * noise(3, outside.shape, rng)).sigmoid()
    return solid + (dead - solid) * core
