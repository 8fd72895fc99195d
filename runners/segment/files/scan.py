"""A scan in memory, and the checks that every format's header goes through."""

from __future__ import annotations

import importlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import InputError, VoxwarpError
from ....ops.arrays.volume import SOURCE_TYPES
from ....ops.core.system import memory_bytes
from ..geometry.affines import Matrix
from ..geometry.fields import Field, Ramp, Ramped, Stored
from ..geometry.image import MAX_VOXELS
from ..memory import gigabytes

MAX_GZIP_RATIO = 1040  # deflate can't shrink anything further
_MILLIMETRES = {
    r"|\?+|mm|millimet(er|re)s?": 1.0,
    "[uμ]m|microns?|micromet(er|re)s?": 1e-3,
    "nm|nanomet(er|re)s?": 1e-6,
    "cm|centimet(er|re)s?": 10.0,
    "m|met(er|re)s?": 1e3,
    "in|inch(es)?": 25.4,
}


@dataclass
class Scan:
    """Channels in the file's own type and axis order, and their place in RAS millimetres."""

    name: str
    channels: list[Field]
    affine: Matrix
    spacing: tuple[float, ...]
    nbytes: int
    header: Any = None  # of a NIfTI file: the labels copy its geometry
    dicom: Any = None  # of a DICOM series, its `Stack`: a DICOM SEG refers to the slices
    modality: str | None = None  # "ct" or "mr", where the file says so
    warnings: list[str] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels[0].shape


@dataclass(frozen=True)
class Limits:
    """The number of channels that the model takes, and the memory that a scan may fill."""

    channels: int = 1
    max_bytes: int | None = None

    def check(self, name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
        """Refuse a header's claims before any memory is taken."""
        size = "x".join(map(str, shape))
        if not shape or min(shape) < 1:
            raise InputError(f"{name}: holds no voxels (its shape is {size or 'empty'})")
        if math.prod(shape) > MAX_VOXELS:
            raise InputError(
                f"{name}: its header claims {size} voxels; the limit is {MAX_VOXELS:,}"
            )
        if dtype.kind not in "iufb":
            kind = "RGB" if dtype.names else dtype.name
            raise InputError(f"{name}: has {size} {kind} voxels; give one real value per voxel")
        if len(shape) < 3:
            raise InputError(f"{name}: is a {len(shape)}D image ({size}), not a 3D scan")
        if math.prod(shape[3:]) not in (1, self.channels):
            wanted = "one 3D volume" if self.channels == 1 else f"{self.channels} 3D channels"
            raise InputError(f"{name}: has shape {size}, and the model takes {wanted}")
        needed, limit = math.prod(shape) * dtype.itemsize, self.max_bytes or memory_bytes()
        if needed > limit:
            raise InputError(
                f"{name}: its {size} voxels take {gigabytes(needed)}, "
                f"and {gigabytes(limit)} of memory may be used"
            )


def check_affine(name: str, affine: Matrix) -> None:
    if not np.isfinite(affine).all():
        raise InputError(f"{name}: its affine holds NaN or infinite values")
    lengths = np.linalg.norm(affine[:3, :3], axis=0)
    if lengths.min() < 1e-9 or abs(np.linalg.det(affine[:3, :3] / lengths)) < 1e-4:
        raise InputError(f"{name}: its affine is singular, so its voxels have no place in space")


def millimetres_per(unit: bytes, warnings: list[str]) -> float:
    """Return a unit's length. No unit means millimetres, as does an unknown one, with a warning."""
    name = unit.replace(b"\xc2\xb5", b"u").replace(b"\xb5", b"u").decode(errors="replace")
    for spellings, length in _MILLIMETRES.items():
        if re.fullmatch(spellings, name.strip(" .").lower()):
            return length
    warnings.append(f"its unit {name!r} is unknown; mm is assumed, so volumes may be wrong")
    return 1.0


def library(module: str, purpose: str, kind: type[VoxwarpError] = InputError) -> Any:
    """Import a library of the 'formats' extra, or else raise that `purpose` needs it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = "scikit-image" if module.startswith("skimage") else module
        advice = f"pip install {package} (or voxwarp's 'formats' extra)"
        raise kind(f"{purpose} needs {package}: {advice}") from None


def make_scan(
    name: str, array: NDArray[Any], affine: Matrix, scaling: Sequence[float] = (1, 0), **about: Any
) -> Scan:
    """Wrap an array, whose axes after the third are channels. `about` are fields of `Scan`."""
    if array.dtype not in SOURCE_TYPES or not array.flags.aligned:
        native = array.dtype.newbyteorder("=")
        array = array.astype(native if native in SOURCE_TYPES else np.float32, order="K")
    ramp, indices = Ramp(*map(float, scaling)), np.ndindex(array.shape[3:])
    channels: list[Field] = [Ramped(Stored(array[(..., *index)]), ramp) for index in indices]
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    return Scan(name, channels, affine, tuple(map(float, spacing)), array.nbytes, **about)
