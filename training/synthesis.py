"""Draws synthetic T1 scans from label maps: warp, paint, then degrade as a scanner would."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor

from .anatomy import CLASS_OF, CLASSES, FAR, Anatomy, T
from .contrast import draw_palette

ATLAS_UNIT_MM = 50.0  # the networks read and write atlas positions in this unit
LOCATOR_MM = 3
_NOISE_SIZE = 176

# How often a patch is centred on each class. Cortex and white matter come with every patch.
_FOCUS = np.ones(CLASSES)
_FOCUS[[T.AIR, T.WHITE, T.CORTEX, T.CEREBELLAR_CORTEX]] = 0, 1, 9, 2
_FOCUS /= _FOCUS.sum()


@dataclass(frozen=True)
class Sample:
    image: Tensor  # (X, Y, Z)
    classes: Tensor  # (X, Y, Z)
    right: Tensor  # (X, Y, Z)
    position: Tensor  # (3, X/2, Y/2, Z/2), in the atlas


@torch.autocast("cpu", enabled=False)
def draw_patch(head: Anatomy, size: int, rng: Generator, *, hard: bool = True) -> Sample:
    """A 1 mm cube as the labeller meets it: roughly upright, white matter near 1.

    `hard` adds cases where brightness says little, and makes the positions worth more trust.
    """
    site = rng.choice(head.sites[rng.choice(CLASSES, p=_FOCUS)]) + rng.normal(0, 7, 3)
    linear, mirrored = _draw_pose(head, rng, degrees=(12, 6, 6))
    grid = _draw_grid(head, site, linear, size, 1, rng)
    palette = draw_palette(rng)
    cortex = float(palette[0, T.CORTEX])
    if hard and rng.random() < 0.25:  # sinuses and meninges as bright as cortex, and thin bone
        palette[0, [T.VEIN, T.DURA, T.CSF_3, T.SOFT]] = cortex * rng.uniform(0.7, 1.15, 4)
        palette[0, T.BONE] = cortex * rng.uniform(0.1, 0.7)
    image, classes, right = _render(head, palette, grid, 1, rng)
    image = degrade(image, rng)
    if rng.random() < 0.15:
        image = _thicken(image, rng)
    if rng.random() < 0.12:  # normalised so hard that white matter and the nuclei saturate
        ceiling = cortex + (1 - cortex) * rng.uniform(*((-0.15, 0.6) if hard else (0.2, 0.9)))
        if hard and rng.random() < 0.6:
            image = blur(image, rng.uniform(0.5, 0.8, 3))
        image = (image / ceiling).clamp(max=1)
    else:
        image = image.clamp(max=rng.uniform(1.1, 2.2)) * rng.uniform(0.92, 1.15)

    # The locator's fit is affine and a little wrong, so the positions given here are too.
    error = np.eye(3) + rng.normal(0, 0.025, (3, 3))
    origin = error @ (head.to_atlas @ [*site, 1])[:3] + rng.normal(0, 1 if hard else 2, 3)
    position = _lattice(2 * error @ head.to_atlas[:3, :3] @ linear, origin, size // 2)
    position[0] *= -1 if mirrored else 1
    return Sample(image, classes, right ^ mirrored, position / ATLAS_UNIT_MM)


@torch.autocast("cpu", enabled=False)
def draw_overview(head: Anatomy, size: int, rng: Generator) -> Sample:
    """A coarse whole head as the locator meets it: tilted, off centre, cropped, with clutter."""
    wild = rng.random() < 0.5
    linear, mirrored = _draw_pose(head, rng, degrees=(28, 18, 18) if wild else (10, 5, 5))
    site = np.linalg.inv(head.to_atlas)[:3, 3] + rng.normal(0, 25 if wild else 6, 3)
    grid = _draw_grid(head, site, linear, size, LOCATOR_MM, rng)
    image, classes, right = _render(head, draw_palette(rng), grid, LOCATOR_MM, rng)
    if rng.random() < 0.3:  # shoulders, hands, a neck coil's ghosts
        clear = F.max_pool3d((classes[None, ::4, ::4, ::4] > 0).float(), 5, 1, 2)
        room = (_smooth_field(size, 4, rng) > 0.3) & (_resize(clear, image.shape)[0] == 0)
        clutter = 0.7 + 0.4 * _smooth_field(size, int(rng.integers(10, 40)), rng)
        image = torch.where(room, clutter.abs(), image)
    image = blur(image, rng.uniform(0.2, 0.7, 3)) * (0.25 * _smooth_field(size, 3, rng)).exp()
    image = (image + rng.uniform(0, 0.06) * _noise(0, image.shape, rng)).abs()
    for axis in range(3):
        for edge in (slice(rng.integers(size // 4)), slice(size - rng.integers(size // 4), None)):
            if rng.random() < 0.4:
                image.movedim(axis, 0)[edge] = 0
    image = image.pow(rng.uniform(0.7, 1.3))
    level = float(image[::3, ::3, ::3].quantile(0.99)) * rng.uniform(0.7, 1.4)
    image = (image / max(level, 1e-3)).clamp(max=rng.uniform(0.8, 2))

    to_atlas = torch.from_numpy(head.to_atlas).float()
    position = torch.einsum("ab,bxyz->axyz", to_atlas[:3, :3], F.avg_pool3d(grid, 2))
    position += to_atlas[:3, 3, None, None, None]
    position[0] *= -1 if mirrored else 1
    return Sample(image, classes, right ^ mirrored, position / ATLAS_UNIT_MM)


def draw_scan(head: Anatomy, rng: Generator) -> Tensor:
    """The whole head on the map's own grid, blurred as much as warping blurs a patch."""
    return degrade(blur(paint(head.tissue, draw_palette(rng), rng), (0.41, 0.41, 0.41)), rng)


def degrade(image: Tensor, rng: Generator) -> Tensor:
    """Sharpness, bias field and noise of a random acquisition, on a 1 mm cube."""
    size, chance = image.shape[0], rng.random()
    if chance < 0.25:
        image = image + rng.uniform(0.2, 1) * (image - blur(image, (0.7, 0.7, 0.7)))
    elif chance < 0.7:
        image = blur(image, rng.uniform(0.3, 0.7) * rng.uniform(0.8, 1.2, 3))
    image = image * (rng.uniform(0, 0.1) * _smooth_field(size, 2 + size // 64, rng)).exp()
    noise = 0.005 + 0.075 * rng.random() ** 2
    image = image + noise * _noise(int(rng.random() < 0.25), image.shape, rng)
    return (image.square() + (noise * rng.random()) ** 2).sqrt()


def _thicken(image: Tensor, rng: Generator) -> Tensor:
    """As if acquired with thick slices or large voxels, and resampled to 1 mm."""
    voxel = np.full(3, rng.uniform(1.2, 3))
    if rng.random() < 0.5:
        voxel[rng.permutation(3)[:2]] = 1
    shape = np.round(len(image) / voxel).astype(int)
    return _resize(_resize(blur(image, 0.35 * (voxel - 1))[None], shape), image.shape)[0]


def paint(tissue: NDArray[np.uint8], palette: NDArray[np.float32], rng: Generator) -> Tensor:
    index = torch.from_numpy(tissue).int().flatten()
    mean, fine, broad = (
        row.index_select(0, index).view(tissue.shape) for row in torch.from_numpy(palette)
    )
    mean.addcmul_(fine, _noise(int(rng.integers(1, 3)), tissue.shape, rng))
    return mean.addcmul_(broad, _noise(int(rng.integers(3, 5)), tissue.shape, rng)).abs_()


def blur(image: Tensor, sigmas: Sequence[float] | NDArray[np.floating]) -> Tensor:
    """Three taps an axis, with the variance asked for, up to that of a box."""
    for axis, sigma in enumerate(sigmas):
        side, n = min(float(sigma) ** 2 / 2, 1 / 3), image.shape[axis] - 1
        step = image.diff(dim=axis)
        image = image.clone()
        image.narrow(axis, 0, n).add_(step, alpha=side)
        image.narrow(axis, 1, n).sub_(step, alpha=side)
    return image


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
) -> Tensor:
    """(3, size, size, size): where in the map each voxel of the sample comes from."""
    knots, span = size // 4 + 1, (size - 1) * voxel_mm
    grid = _lattice(linear * span / (knots - 1), centre, knots)
    for spacing_mm, strength_mm in ((32, 2.5), (11, 1.0)):
        shift = rng.normal(0, strength_mm * rng.uniform(0.2, 1), (3, *[span // spacing_mm + 2] * 3))
        grid += _resize(torch.from_numpy(shift).float(), grid.shape[1:], corners=True)
    if rng.random() < 0.6:  # most of the maps are of old brains
        grid += rng.uniform(0, 30) * _sample(torch.from_numpy(head.squeeze), grid / 4)
    return _resize(grid, (size, size, size), corners=True)


def _render(
    head: Anatomy, palette: NDArray[np.float32], grid: Tensor, stride: int, rng: Generator
) -> tuple[Tensor, ...]:
    """Image, classes and sides. Painting before warping gives edges their partial volumes."""
    last = np.array(head.tissue.shape) - 1
    low = np.clip(grid.flatten(1).amin(1).numpy().astype(int), 0, last - 2 * stride)
    high = np.clip(grid.flatten(1).amax(1).numpy().astype(int) + 1, low + 2 * stride, last)
    box = tuple(slice(a, b + 1, stride) for a, b in zip(low, high, strict=True))
    grid = (grid - torch.from_numpy(low).view(3, 1, 1, 1)) / stride

    tissue, class_of = head.tissue[box].copy(), CLASS_OF.copy()
    if rng.random() < 0.3:  # a young brain: the banks of its sulci touch
        class_of[T.SULCUS] = T.CORTEX
        palette[0, T.SULCUS] = palette[0, T.CORTEX] * rng.uniform(0.75, 1)
    if rng.random() < 0.25:  # skull-stripped, tightly or loosely
        reach = min(int(rng.exponential(2.5)), FAR - 1)
        tissue *= head.distance[box] <= reach
    image = _sample(paint(tissue, palette, rng)[None], grid)[0]

    index = torch.zeros(grid.shape[1:], dtype=torch.int32)
    for along, extent in zip(grid, tissue.shape, strict=True):
        index = index * extent + along.round().clamp_(0, extent - 1).int()
    nearest = tissue.ravel().take(index.numpy())
    right = torch.from_numpy(head.right[box].ravel().take(index.numpy()))
    return image, torch.from_numpy(class_of.take(nearest)), right


def _lattice(linear: NDArray[np.float64], centre: NDArray[np.float64], size: int) -> Tensor:
    steps = torch.arange(size) - (size - 1) / 2
    x, y, z = torch.from_numpy(linear).float().T.reshape(3, 3, 1, 1, 1)
    origin = torch.from_numpy(centre).float().view(3, 1, 1, 1)
    return origin + x * steps[:, None, None] + y * steps[:, None] + z * steps


def _sample(volume: Tensor, grid: Tensor) -> Tensor:
    """Trilinear values of a (C, X, Y, Z) volume at (3, ...) voxel indices."""
    unit = [grid[axis] * (2 / (volume.shape[axis + 1] - 1)) - 1 for axis in (2, 1, 0)]
    return F.grid_sample(volume[None], torch.stack(unit, -1)[None], "bilinear", "border", True)[0]


def _resize(
    volume: Tensor, shape: Sequence[int] | NDArray[np.integer], corners: bool = False
) -> Tensor:
    """Trilinear, as a matrix product an axis, which is several times quicker than torch's own."""
    for size in shape:
        eye = torch.eye(volume.shape[1])[None]
        weights = F.interpolate(eye, int(size), mode="linear", align_corners=corners)[0]
        volume = volume.movedim(1, -1) @ weights
    return volume


def _smooth_field(size: int, knots: int, rng: Generator) -> Tensor:
    values = torch.from_numpy(rng.standard_normal((1, knots, knots, knots), np.float32))
    return _resize(values, (size, size, size), corners=True)[0]


def _noise(grain: int, shape: Sequence[int], rng: Generator) -> Tensor:
    """A random window on stored unit noise; grain 0 is white, 4 the broadest."""
    field = _noise_field(grain, _NOISE_SIZE if max(shape) <= _NOISE_SIZE else max(shape))
    starts = rng.integers(0, np.subtract(field.shape, shape) + 1)
    return field[tuple(slice(a, a + n) for a, n in zip(starts, shape, strict=True))]


@cache
def _noise_field(grain: int, size: int) -> Tensor:
    knots = round(size / (1, 1.5, 2.5, 5, 11)[grain])
    field = _smooth_field(size, knots, np.random.default_rng(grain))
    return field / field.std()
