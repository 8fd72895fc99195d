"""Real scans with reference labels, in FreeSurfer's numbers. They are for scoring only."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation

Array = NDArray[Any]

# The Neuromorphometrics protocol's numbers below 100; the rest are cortex, the even on the right.
_NEUROMORPHOMETRICS = {
    4: 14, 11: 15, 23: 58, 30: 26, 31: 54, 32: 18, 35: 16, 36: 50, 37: 11, 38: 47, 39: 8, 40: 46,
    41: 7, 44: 41, 45: 2, 47: 53, 48: 17, 49: 44, 50: 5, 51: 43, 52: 4, 55: 52, 56: 13, 57: 51,
    58: 12, 59: 49, 60: 10, 61: 60, 62: 28, 71: 8, 72: 8, 73: 8,
}  # fmt: skip
_VOXELMORPH_AXES = np.array([[-1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])


@dataclass(frozen=True)
class Volume:
    data: Array
    affine: Array

    @classmethod
    def load(cls, path: Path) -> "Volume":
        image: Any = nib.load(path)
        return cls(image.get_fdata(dtype=np.float32), image.affine)


def by_freesurfer(folders: list[Path]) -> Iterator[tuple[str, Volume, Array]]:
    """Each `NAME_t1*` beside a `NAME_aseg*` or `NAME_aparc+aseg*`, and VoxelMorph's test scan."""
    for path in _find(folders, "*_*aseg.*"):
        name = path.name.rpartition("_")[0]
        scan = Volume.load(next(path.parent.glob(f"{name}_t1*")))
        yield name, scan, from_freesurfer(Volume.load(path).data, regions=True)
    for path in _find(folders, "voxelmorph_test_scan.npz"):
        with np.load(path, allow_pickle=False) as arrays:
            scan = Volume(arrays["vol"].astype(np.float32), _VOXELMORPH_AXES)
            yield "voxelmorph", scan, from_freesurfer(arrays["seg"])


def by_hand(folders: list[Path]) -> Iterator[tuple[str, Volume, Array]]:
    """The scans of the MICCAI 2012 multi-atlas challenge."""
    table = np.zeros(256, np.uint8)
    table[100::2], table[101::2] = 42, 3
    table[list(_NEUROMORPHOMETRICS)] = list(_NEUROMORPHOMETRICS.values())
    for path in _find(folders, "miccai2012_*_labels.nii.gz"):
        name = path.name.rpartition("_")[0]
        scan = Volume.load(path.with_name(f"{name}_t1.nii.gz"))
        yield name, scan, table[Volume.load(path).data.astype(int)]


def pairs(folders: list[Path], kind: str) -> Iterator[tuple[str, Volume, Volume]]:
    """Each `NAME_KIND` with the same person's `NAME_t1`."""
    for path in _find(folders, f"*_{kind}.nii.gz"):
        name = path.name.rpartition("_")[0]
        if (t1 := path.with_name(f"{name}_t1.nii.gz")).exists():
            yield name, Volume.load(path), Volume.load(t1)


def align(scan: Volume, brain: Array, other: Volume, other_brain: Array) -> Array:
    """From voxels of `scan` to those of `other`: the rigid move with most mutual information.

    The brain masks give the start and the region. Only the two pictures decide the result.
    """
    voxels = np.argwhere(ndimage.binary_dilation(brain, iterations=2))
    voxels = np.random.default_rng(0).permutation(voxels)[:30_000]
    centres = [
        (volume.affine @ [*np.argwhere(mask).mean(0), 1])[:3]
        for volume, mask in ((scan, brain), (other, other_brain))
    ]
    values = scan.data[tuple(voxels.T)]
    top, other_top = np.quantile(values, 0.99), np.quantile(other.data[other_brain], 0.99)

    def matrix(move: Array) -> Array:
        rigid = np.eye(4)
        rigid[:3, :3] = Rotation.from_rotvec(move[:3], degrees=True).as_matrix()
        rigid[:3, 3] = centres[1] + move[3:] - rigid[:3, :3] @ centres[0]
        return np.linalg.inv(other.affine) @ rigid @ scan.affine

    def cost(move: Array, picture: Array) -> float:
        to_other = matrix(move)
        met = ndimage.map_coordinates(
            picture, to_other[:3, :3] @ voxels.T + to_other[:3, 3:], order=1
        )
        rows, columns = ((x * 31).clip(0, 31).astype(int) for x in (values / top, met / other_top))
        joint = np.bincount(rows * 32 + columns, minlength=1024).reshape(32, 32) / len(met)
        apart = joint.sum(0) * joint.sum(1)[:, None]
        return -float((joint * np.log((joint + 1e-9) / (apart + 1e-9))).sum())

    move = np.zeros(6)
    for blur_mm in (3, 0.7):
        picture = ndimage.gaussian_filter(other.data, blur_mm / np.linalg.norm(other.affine[:3, 0]))
        options = {"xtol": 0.02, "ftol": 1e-4}
        move = optimize.minimize(cost, move, (picture,), "Powell", options=options).x
    return matrix(move)


def _find(folders: list[Path], pattern: str) -> list[Path]:
    return [path for folder in folders for path in sorted(folder.glob(pattern))]


def from_freesurfer(labels: Array, *, regions: bool = False) -> Array:
    """Count the plexus as ventricle, and the corpus callosum and lesions as white matter.

    The regions of the cortex are joined, unless they are asked for.
    """
    table = np.arange(3000)
    if not regions:
        table[1000:2000], table[2000:] = 3, 42
    table[[31, 63]] = 4, 43
    table[[77, 251, 252, 253, 254, 255]] = 2
    return table[labels.astype(int)]
