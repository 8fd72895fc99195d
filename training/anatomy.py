"""A label map made ready for painting: finer tissues, distance from the brain, and its pose."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .conventions import redraw
from .tissues import CLASS_OF, CLASSES, PAIRED, T

Mask = NDArray[np.bool_]

# Standard deviation of a typical brain's voxel positions along right, front and up, in mm.
BRAIN_SPREAD_MM = (31.0, 38.0, 27.0)
FAR = 14  # distances from the brain are counted up to this many voxels

# These structures hardly show against white matter, so their border is a convention. The maps
# draw it tighter than FreeSurfer 6 and later do; this share of their volume is added.
GROWTH = {T.PALLIDUM: 0.16, T.THALAMUS: 0.04}

_SIDED = dict(enumerate(PAIRED, 1)) | {
    T.LESION: (25, 57), T.VESSEL: (30, 62), T.PLEXUS: (136, 163), T.HORN_PLEXUS: (137, 164),
}  # fmt: skip
_UNSIDED = {
    14: T.THIRD, 15: T.FOURTH, 16: T.STEM, 24: T.CSF, 72: T.CSF, 85: T.NERVE, 502: T.ARTERY,
    506: T.EYE, 507: T.SOFT, 508: T.MUSCLE, 509: T.MUCOSA, 511: T.SKIN, 512: T.CORD, 514: T.VEIN,
    515: T.BONE, 516: T.MARROW, 530: T.NERVE,
}  # fmt: skip


@dataclass(frozen=True)
class Anatomy:
    """One head on its 1 mm RAS grid."""

    tissue: NDArray[np.uint8]  # values of T: what is painted
    classes: NDArray[np.uint8]  # what the network should answer
    right: Mask
    distance: NDArray[np.uint8]  # voxels from the brain with its sulci closed, up to FAR
    from_ventricle: NDArray[np.uint8]  # voxels from the lateral ventricles, up to FAR
    to_atlas: NDArray[np.float64]  # 4x4, voxel index to mm in a frame common to all brains
    squeeze: NDArray[np.float32]  # (3, X/4, Y/4, Z/4): a displacement that narrows the ventricles
    sites: NDArray[np.int16]  # (CLASSES, n, 3): voxels of each class, to centre patches on


def prepare(labels: NDArray[np.integer]) -> Anatomy:
    """`labels` is a SynthSeg training map on a 1 mm RAS grid."""
    lookup, is_right = np.zeros(600, np.uint8), np.zeros(600, bool)
    lookup[list(_UNSIDED)] = list(_UNSIDED.values())
    for kind, (left_number, right_number) in _SIDED.items():
        lookup[[left_number, right_number]] = kind
        is_right[right_number] = True
    tissue, right = lookup[labels], is_right[labels]
    for kind, gain in GROWTH.items():
        _widen(tissue, kind, gain)
    classes = CLASS_OF[tissue]

    points = np.argwhere(classes)
    kinds = classes[tuple(points.T)]
    to_atlas = _pose(points, kinds, right[tuple(points.T)])
    rng = np.random.default_rng(0)
    sites = [rng.choice(points[kinds == k] if k in kinds else points, 256) for k in range(CLASSES)]

    hull = ~_grow(~_grow(classes > 0, 3), 3) | (classes > 0)
    distance = _distance(hull, FAR)
    _split_brain(tissue, to_atlas)
    _split_surroundings(tissue, classes, distance)
    # A sulcus may be painted as cortex and then needs a side. The gap between the sides is none.
    near_right = _grow(right, 2)
    tissue[(tissue == T.SULCUS) & near_right & _grow((classes > 0) & ~right, 2)] = T.CSF
    right |= (tissue == T.SULCUS) & near_right

    fluid = np.isin(classes[::2, ::2, ::2], (T.VENTRICLE, T.HORN, T.THIRD)).astype(np.float32)
    squeeze = -np.stack(np.gradient(ndimage.gaussian_filter(fluid, 3.0)[::2, ::2, ::2]))
    from_ventricle = _distance(classes == T.VENTRICLE, FAR)

    answers = redraw(classes, to_atlas)
    moved = np.argwhere(answers != classes)
    right[tuple(moved.T)] = _lie_right(moved, right, classes)
    return Anatomy(
        tissue,
        answers,
        right,
        distance,
        from_ventricle,
        to_atlas,
        squeeze,
        np.array(sites, np.int16),
    )


def _lie_right(voxels: NDArray[np.intp], right: Mask, classes: NDArray[np.uint8]) -> Mask:
    """The side of the paired structures at these voxels, or else of those around them."""
    paired = (classes > 0) & (classes <= len(PAIRED))
    votes = np.where(right, np.float32(1), -1) * paired
    at = tuple(voxels.T)
    return votes[at] + ndimage.uniform_filter(votes, 5)[at] > 0


def _widen(tissue: NDArray[np.uint8], kind: int, gain: float) -> None:
    """Gives a structure the white matter that it most nearly surrounds."""
    (box,) = ndimage.find_objects(_grow(tissue == kind, 2).astype(np.uint8))
    part = tissue[box]
    nearness = ndimage.gaussian_filter((part == kind).astype(np.float32), 1.5) * (part == T.WHITE)
    count = round(gain * np.count_nonzero(part == kind))
    part[nearness > np.sort(nearness, None)[-count - 1]] = kind


def _pose(points: NDArray[np.intp], kinds: NDArray[np.uint8], right: Mask) -> NDArray[np.float64]:
    """Origin between the thalami, axes close to AC-PC, each scaled to the typical brain."""

    def centre(kind: int, where: Mask | bool = True) -> NDArray[np.float64]:
        return points[(kinds == kind) & where].mean(0)

    pairs = (T.WHITE, T.CEREBELLAR_CORTEX, T.PUTAMEN, T.HIPPOCAMPUS)
    x = np.sum([centre(kind, right) - centre(kind, ~right) for kind in pairs], axis=0)
    x /= np.linalg.norm(x)
    rising = centre(T.PUTAMEN) - centre(T.CEREBELLAR_CORTEX)
    rising -= x * (rising @ x)
    rising /= np.linalg.norm(rising)
    slope = np.radians(28)  # of that line against the AC-PC plane
    y = np.cos(slope) * rising - np.sin(slope) * np.cross(x, rising)
    axes = np.stack([x, y, np.cross(x, y)])
    axes *= (BRAIN_SPREAD_MM / (points @ axes.T).std(0))[:, None]
    origin = (centre(T.THALAMUS, right) + centre(T.THALAMUS, ~right)) / 2
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = axes, -axes @ origin
    return pose


def _split_brain(tissue: NDArray[np.uint8], to_atlas: NDArray[np.float64]) -> None:
    """Marks what a real T1 shows inside one FreeSurfer label."""
    white, putamen = tissue == T.WHITE, tissue == T.PUTAMEN
    from_white = _distance(white, 6)
    thalamus = tissue == T.THALAMUS
    inner = ~_grow(np.isin(tissue, (T.VENTRICLE, T.THIRD, T.CSF, T.PLEXUS)), 2)
    for shell, reach in ((T.THALAMUS_3, 5), (T.THALAMUS_2, 3), (T.THALAMUS_1, 1)):
        tissue[thalamus & inner & (from_white <= reach)] = shell
    # FreeSurfer's grey structures end where they begin to fade, so the fading is white matter.
    tissue[white & _grow(np.isin(tissue, (T.CAUDATE, T.PUTAMEN, T.ACCUMBENS)), 1)] = T.BY_STRIATUM
    for nucleus, rim in ((T.CAUDATE, T.CAUDATE_RIM), (T.PUTAMEN, T.PUTAMEN_RIM)):
        tissue[(tissue == nucleus) & (from_white <= 1)] = rim
    tissue[white & _grow(np.isin(tissue, (T.HIPPOCAMPUS, T.AMYGDALA)), 1)] = T.BY_HIPPOCAMPUS
    tissue[(tissue == T.CEREBELLAR_CORTEX) & _grow(tissue == T.CEREBELLAR_WHITE, 2)] = T.FOLIA_RIM
    # The deep cerebellar nuclei lie about where the white matter is thickest.
    tissue[(tissue == T.CEREBELLAR_WHITE) & ~_grow(tissue == T.FOLIA_RIM, 3)] = T.DENTATE

    subcortical = white & _grow(tissue == T.CORTEX, 1)
    tissue[subcortical] = T.SUBCORTICAL
    sheet = np.argwhere(white & ~subcortical & np.isin(_distance(putamen, 5), (3, 4)))
    lateral = np.abs(sheet @ to_atlas[0, :3] + to_atlas[0, 3]) > 28
    tissue[tuple(sheet[lateral].T)] = T.CLAUSTRUM


def _split_surroundings(
    tissue: NDArray[np.uint8], classes: NDArray[np.uint8], distance: NDArray[np.uint8]
) -> None:
    """The maps call everything between brain and bone fluid, and most of the rest soft tissue."""
    fluid, cortex = tissue == T.CSF, classes == T.CORTEX
    tissue[fluid & (distance == 0) & ~_grow(~_grow(cortex, 1), 1)] = T.SULCUS
    tissue[fluid & (distance == 2)] = T.CSF_2
    tissue[fluid & (distance > 2)] = T.CSF_3
    tissue[fluid & (distance > 0) & _grow(np.isin(tissue, (T.BONE, T.MARROW)), 2)] = T.DURA
    tissue[fluid & _grow(cortex, 2) & _grow(classes == T.CEREBELLAR_CORTEX, 2)] = T.TENTORIUM
    tissue[(tissue == T.SOFT) & _grow(np.isin(tissue, (T.SKIN, T.EYE, T.NERVE)), 4)] = T.FAT


def _grow(mask: Mask, steps: int) -> Mask:
    return _distance(mask, steps + 1) <= steps


def _distance(mask: Mask, limit: int) -> NDArray[np.uint8]:
    """Chamfer distance up to `limit`: far quicker than an exact transform, and round enough."""
    distance = (~mask).astype(np.uint8)
    for step in range(1, limit):
        grown = mask.copy()
        for axis in range(3):
            source = np.moveaxis(grown.copy() if step % 3 == 2 else mask, axis, 0)
            target = np.moveaxis(grown, axis, 0)
            target[1:] |= source[:-1]
            target[:-1] |= source[1:]
        mask = grown
        distance += ~mask
    return distance
