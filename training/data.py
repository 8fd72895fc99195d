"""The 20 label maps of SynthSeg (Billot et al., Apache-2.0), pinned by commit and by content."""

import hashlib
import urllib.request
from collections.abc import Mapping
from pathlib import Path

import nibabel as nib
import numpy as np
from numpy.typing import NDArray

from voxwarp._common.files import atomic_path

from .anatomy import Anatomy
from .tissues import T

SOURCE = (
    "https://raw.githubusercontent.com/BBillot/SynthSeg/"
    "3168fdf38ad220bd1927be43b67c5e9409a78ee7/data/training_label_maps"
)
HELD_OUT = (10, 20)
ALL = range(1, 21)
TRAINING = tuple(number for number in ALL if number not in HELD_OUT)


def read_map(folder: Path, number: int) -> NDArray[np.int16]:
    """The map in RAS order, from `folder`'s `*seg_NN.nii.gz`, which is downloaded if absent."""
    name = f"training_seg_{number:02}.nii.gz"
    path = next(folder.glob(f"*seg_{number:02}.nii.gz"), folder / name)
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with urllib.request.urlopen(f"{SOURCE}/{name}", timeout=60) as reply:
                content = reply.read()
        except OSError as error:
            raise SystemExit(f"{path}: not there, and its download failed: {error}") from error
        with atomic_path(path) as partial:
            partial.write_bytes(content)
    image = nib.as_closest_canonical(nib.Nifti1Image.from_filename(path))
    labels = np.ascontiguousarray(image.dataobj, "<i2")
    # The voxels are hashed and not the file, so a copy stored with another type passes.
    pins = Path(__file__).with_name("label_maps.sha256").read_text().splitlines()
    if f"{hashlib.sha256(labels.data).hexdigest()}  {number:02}" not in pins:
        raise SystemExit(f"{path}: its labels are not those of SynthSeg's map {number}")
    return labels


def training_heads(heads: Mapping[int, Anatomy]) -> list[Anatomy]:
    """Return the heads that the labellers learn from, given all by their numbers.

    Brains with small ventricles are the minority here and not in use, so they count thrice.
    """
    kept = [heads[number] for number in TRAINING]
    return kept + 2 * [head for head in kept if (head.tissue == T.VENTRICLE).sum() < 20_000]
