"""Draws synthetic scans from label maps: paint, warp, then degrade as a scanner would."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor

from voxwarp.runners.segment.pipelines.brain import parcels
from voxwarp.runners.segment.pipelines.brain.labels import NUMBERS

from .anatomy import Anatomy
from .contrast import draw_palette
from .fields import blur, lattice, noise, resize, sample, smooth_field
from .masses import draw_blob, pushed_aside
from .painting import Box, paint
from .scanner import acquire, draw_voxel
from .tissues import CLASS_OF, CLASSES, INSIDE_SKULL, T

ATLAS_UNIT_MM = 50.0  # the networks read and write atlas positions in this unit
LOCATOR_MM, PARCELLER_MM = 3, 2
_BLOB_SHARE = 0.18  # of the scans, which have a cavity or a mass

# How often a patch is centred on each class. Cortex and white matter come with every patch.
_FOCUS = np.ones(CLASSES)
_FOCUS[[T.AIR, T.WHITE, T.CORTEX, T.CEREBELLAR_CORTEX]] = 0, 1, 9, 2
_FOCUS[[T.CAVITY, T.MASS]] = 0
_FOCUS /= _FOCUS.sum()

# The shares of scans with large voxels and with thick slices.
_COARSE = {"t1": (0.12, 0.1), "t2": (0.1, 0.6), "flair": (0.12, 0.66)}

# Each warp's spacing of knots and its greatest strength, in mm. Folds vary more than nuclei do.
_WARPS, _FOLD_WARPS = ((32, 2.5), (11, 1.0)), ((48, 5.0), (22, 2.5), (11, 1.0))
_FOLDS = parcels.FOLDS[NUMBERS[0]].astype(np.float32)


@dataclass(frozen=True)
class Sample:
    """A synthetic volume and the right answers for it. In a batch, each has one more axis."""

    image: Tensor  # (X, Y, Z)
    classes: Tensor  # (X, Y, Z)
    marked: Tensor  # (X, Y, Z): a patch's right side, an overview's skull, or the folds' cortex
    position: Tensor  # (3, X/2, Y/2, Z/2), in the atlas


@torch.autocast("cpu", enabled=False)
def draw_patch(head: Anatomy, family: str, size: int, rng: Generator) -> Sample:
    """A 1 mm cube as the labeller meets it: roughly upright, and scaled to the palette's unit."""
    site = rng.choice(head.sites[rng.choice(CLASSES, p=_FOCUS)]) + rng.normal(0, 7, 3)
    linear, mirrored = _draw_pose(head, rng, degrees=(12 if family == "t1" else 17, 6, 6))
    grid = _draw_grid(head, site, linear, size, 1, rng)
    blob = draw_blob(head, site, rng) if rng.random() < _BLOB_SHARE else None
    grid = pushed_aside(grid, blob, rng) if blob else grid
    palette = draw_palette(family, rng)
    cortex = float(palette.mean[T.CORTEX])
    if rng.random() < 0.2:  # sinuses and meninges as bright as cortex, and thin bone
        palette.mean[[T.VEIN, T.DURA, T.CSF_3, T.SOFT]] = cortex * rng.uniform(0.7, 1.15, 4)
        palette.mean[T.BONE] = cortex * rng.uniform(0.1, 0.7)
    box, grid = _box_around(head, grid, 1)
    picture, painted = paint(head, box, family, palette, rng, blob=blob)
    image = acquire(sample(picture[None], grid)[0], draw_voxel(rng, *_COARSE[family]), rng)
    if family == "t1" and not blob and rng.random() < 0.08:  # white matter and nuclei saturate
        ceiling = cortex + (1 - cortex) * rng.uniform(-0.1, 1)
        if rng.random() < 0.6:
            image = blur(image, rng.uniform(0.5, 0.8, 3))
        image = (image / ceiling).clamp(max=1)
    else:
        image = image / palette.unit * np.exp(rng.normal(0.02, 0.07 if family == "t1" else 0.13))
        if rng.random() < 0.3:  # stored in eight bits
            image = image.clamp(max=float(palette.mean[: T.STEM].max()) * rng.uniform(1.1, 1.5))
    classes, right = _nearest(grid, painted, head.right[box])
    if rng.random() < 0.08:
        beyond = _beyond_the_edge(size, rng)
        image, classes = image.masked_fill(beyond, 0), classes.masked_fill(beyond, 0)
    position = _fitted_position(head, site, 2 * linear, mirrored, size // 2, rng)
    return Sample(image, classes, right ^ mirrored, position)


@torch.autocast("cpu", enabled=False)
def draw_folds(head: Anatomy, regions: NDArray[np.uint8], size: int, rng: Generator) -> Sample:
    """Draw white matter and cortex at 2 mm, as roughly as a labeller may find them.

    The sample's classes are the `regions` of the map, and its mark is on the cortex.
    """
    middle = np.linalg.inv(head.to_atlas)[:3, 3]
    site = 0.6 * rng.choice(head.sites[T.CORTEX]) + 0.4 * middle + rng.normal(0, 6, 3)
    linear, mirrored = _draw_pose(head, rng, degrees=(12, 6, 6))
    grid = _draw_grid(head, site, linear, size, PARCELLER_MM, rng, _FOLD_WARPS)
    box, grid = _box_around(head, grid, 1)
    depths = _FOLDS[CLASS_OF]
    depths[T.SULCUS] = rng.uniform(-1, 0)
    fine = blur(torch.from_numpy(depths.take(head.tissue[box])), rng.uniform(0.2, 0.65, 3))
    image = sample(fine[None], grid)[0]
    unsure = 1 - image.square()  # Borders move, but deep tissue stays what it is.
    image = image + unsure * (rng.normal(0, 0.1) + 0.2 * rng.random() * noise(2, image.shape, rng))
    classes, cortex = _nearest(grid, regions[box], head.classes[box] == T.CORTEX)
    position = _fitted_position(head, site, 2 * PARCELLER_MM * linear, mirrored, size // 2, rng)
    return Sample(image, classes, cortex, position)


def _fitted_position(
    head: Anatomy,
    site: NDArray[np.float64],
    cell_steps: NDArray[np.float64],
    mirrored: bool,
    cells: int,
    rng: Generator,
) -> Tensor:
    """Return a patch's atlas positions as the locator gives them: affine, and a little wrong."""
    error = np.eye(3) + rng.normal(0, 0.025, (3, 3))
    origin = error @ (head.to_atlas @ [*site, 1])[:3] + rng.normal(0, 1.2, 3)
    position = lattice(error @ head.to_atlas[:3, :3] @ cell_steps, origin, cells)
    position[0] *= -1 if mirrored else 1
    return position / ATLAS_UNIT_MM


@torch.autocast("cpu", enabled=False)
def draw_overview(head: Anatomy, family: str, size: int, rng: Generator) -> Sample:
    """A coarse whole head as the locator meets it: tilted, off centre, cropped, with clutter."""
    wild = rng.random() < 0.4
    linear, mirrored = _draw_pose(head, rng, degrees=(28, 18, 18) if wild else (8, 4, 4))
    site = np.linalg.inv(head.to_atlas)[:3, 3] + rng.normal(0, 22 if wild else 6, 3)
    grid = _draw_grid(head, site, linear, size, LOCATOR_MM, rng)
    box, within = _box_around(head, grid, 2)
    blob = draw_blob(head, site + rng.normal(0, 60, 3), rng) if rng.random() < _BLOB_SHARE else None
    picture, painted = paint(head, box, family, draw_palette(family, rng), rng, blob=blob)
    image = sample(picture[None], within)[0]
    classes, inside_skull = _nearest(within, painted, INSIDE_SKULL[head.tissue[box]])
    if rng.random() < 0.3:  # shoulders, hands, a neck coil's ghosts
        clear = F.max_pool3d((classes[None, ::4, ::4, ::4] > 0).float(), 5, 1, 2)
        room = (smooth_field(size, 4, rng) > 0.3) & (resize(clear, image.shape)[0] == 0)
        clutter = 0.7 + 0.4 * smooth_field(size, int(rng.integers(10, 40)), rng)
        image = torch.where(room, clutter.abs(), image)
    sigmas = rng.uniform(0, 0.55) * rng.uniform(0.7, 1.3, 3)
    if rng.random() < 0.4:
        sigmas[rng.choice(3, p=(0.1, 0.1, 0.8))] = rng.uniform(0.5, 0.85)
    image = blur(image, sigmas) * (rng.uniform(0, 0.3) * smooth_field(size, 3, rng)).exp()
    image = (image + rng.uniform(0, 0.06) * noise(0, image.shape, rng)).abs()
    for axis in range(3):
        most = size // 3 if axis == 2 else size // 5
        for edge in (slice(rng.integers(most)), slice(size - rng.integers(most), None)):
            if rng.random() < 0.4:
                for volume in (image, classes, inside_skull):
                    volume.movedim(axis, 0)[edge] = 0
    image = image.pow(rng.uniform(0.8, 1.2))
    level = float(image[::3, ::3, ::3].quantile(0.99)) * rng.uniform(0.7, 1.5)
    image = (image / max(level, 1e-3)).clamp(max=rng.uniform(0.9, 1.8))

    to_atlas = torch.from_numpy(head.to_atlas).float()
    position = torch.einsum("ab,bxyz->axyz", to_atlas[:3, :3], resize(grid, [size // 2] * 3))
    position += to_atlas[:3, 3, None, None, None]
    position[0] *= -1 if mirrored else 1
    return Sample(image, classes, inside_skull, position / ATLAS_UNIT_MM)


def draw_scan(head: Anatomy, family: str, voxel: Sequence[float], rng: Generator) -> Tensor:
    """The whole head on the map's own grid, blurred as much as warping blurs a patch."""
    box = (slice(None),) * 3
    picture, _ = paint(head, box, family, draw_palette(family, rng), rng, variants=False)
    return acquire(blur(picture, (0.41, 0.41, 0.41)), np.array(voxel), rng)


def _draw_pose(
    head: Anatomy, rng: Generator, degrees: Sequence[float]
) -> tuple[NDArray[np.float64], bool]:
    """The matrix from mm in the sample to voxels of the map, and whether it mirrors."""
    mirrored = bool(rng.random() < 0.5)
    turn = Rotation.from_rotvec(rng.normal(0, degrees), degrees=True).as_matrix()
    stretch = np.diag(np.exp(rng.normal(0, 0.06) + rng.normal(0, 0.04, 3)))
    stretch += rng.normal(0, 0.02, (3, 3))
    stretch[0] *= -1 if mirrored else 1
    return np.linalg.inv(head.to_atlas[:3, :3]) @ stretch @ turn, mirrored


def _draw_grid(
    head: Anatomy,
    centre: NDArray[np.float64],
    linear: NDArray[np.float64],
    size: int,
    voxel_mm: int,
    rng: Generator,
    warps: Sequence[tuple[int, float]] = _WARPS,
) -> Tensor:
    """(3, size, size, size): where in the map each voxel of the sample comes from."""
    knots, span = size // 4 + 1, (size - 1) * voxel_mm
    grid = lattice(linear * span / (knots - 1), centre, knots)
    for spacing_mm, strength_mm in warps:
        shift = rng.normal(0, strength_mm * rng.uniform(0.2, 1), (3, *[span // spacing_mm + 2] * 3))
        grid += resize(torch.from_numpy(shift).float(), grid.shape[1:], corners=True)
    if rng.random() < 0.6:  # most of the maps are of old brains
        grid += rng.uniform(0, 30) * sample(torch.from_numpy(head.squeeze), grid / 4)
    return resize(grid, (size, size, size), corners=True)


def _box_around(head: Anatomy, grid: Tensor, stride: int) -> tuple[Box, Tensor]:
    """The part of the map that `grid` reads, and the grid as indices into that part."""
    last = np.array(head.tissue.shape) - 1
    low = np.clip(grid.flatten(1).amin(1).numpy().astype(int), 0, last - 2 * stride)
    high = np.clip(grid.flatten(1).amax(1).numpy().astype(int) + 1, low + 2 * stride, last)
    box = tuple(slice(a, b + 1, stride) for a, b in zip(low, high, strict=True))
    return box, (grid - torch.from_numpy(low).view(3, 1, 1, 1)) / stride


def _nearest(grid: Tensor, *volumes: NDArray[np.uint8 | np.bool_]) -> list[Tensor]:
    """Return the values of each volume at the voxels that are nearest to `grid`."""
    index = torch.zeros(grid.shape[1:], dtype=torch.int32)
    for along, extent in zip(grid, volumes[0].shape, strict=True):
        index = index * extent + along.round().clamp_(0, extent - 1).int()
    return [torch.from_numpy(volume.ravel().take(index.numpy())) for volume in volumes]


def _beyond_the_edge(size: int, rng: Generator) -> Tensor:
    """The part of a cube that lies outside a scan which ends within it."""
    normal = rng.normal(0, 0.1, 3) * (rng.random() < 0.4)
    normal[rng.choice(3, p=(0.1, 0.1, 0.8))] = rng.choice((-1, 1))
    return lattice(np.tile(normal, (3, 1)), np.zeros(3), size)[0] > rng.uniform(0, 0.4) * size
