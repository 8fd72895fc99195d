"""Reads a `Scan` from a path or from an image in memory."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ...._common.errors import InputError, UsageError, reading
from . import itk, names, nifti
from .scan import Limits, Scan, library

if TYPE_CHECKING:
    import SimpleITK
    from nibabel.spatialimages import SpatialImage

Single: TypeAlias = "str | os.PathLike[str] | SpatialImage | SimpleITK.Image"
Source: TypeAlias = "Single | Sequence[Single]"


def read_scan(source: Source, limits: Limits = Limits(), series: str | None = None) -> Scan:  # noqa: B008
    """Read a path, a nibabel or SimpleITK image, or a list with one of these for each channel."""
    parts = list(source) if isinstance(source, list | tuple) else [source]
    if len(parts) not in (1, limits.channels):
        raise UsageError(f"the model takes {limits.channels} channels, not {len(parts)}")
    each = limits if len(parts) == 1 else Limits(1, limits.max_bytes)
    scan, *others = (_read_one(part, each, series) for part in parts)
    for other in others:
        if other.shape != scan.shape or not np.allclose(other.affine, scan.affine, atol=0.01):
            raise InputError(f"{other.name}: is not on the same grid as {scan.name}")
        scan.channels += other.channels
        scan.nbytes += other.nbytes
        scan.warnings += [f"{other.name}: {w}" for w in other.warnings if w not in scan.warnings]
    if len(scan.channels) != limits.channels:
        raise InputError(
            f"{scan.name}: has 1 channel, and the model takes {limits.channels}; give a 4D file, "
            "or files that end in _0000, _0001 and so on"
        )
    return scan


def _read_one(source: object, limits: Limits, series: str | None) -> Scan:
    if hasattr(source, "dataobj") and hasattr(source, "affine"):
        return nifti.from_image(source, limits)
    if hasattr(source, "GetPixelID") and hasattr(source, "GetDirection"):
        return itk.from_image(source, limits)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            f"a scan is a path or a nibabel image or a SimpleITK one, not {type(source).__name__}"
        )
    with reading(source):
        return _read_path(Path(source).expanduser(), limits, series)


def _read_path(path: Path, limits: Limits, series: str | None) -> Scan:
    if not path.exists():
        raise InputError(f"{path}: does not exist")
    if not path.is_dir() and not path.stat().st_size:
        raise InputError(f"{path}: is empty")
    if names.is_read_as_dicom(path):
        library("pydicom", f"{path}: DICOM")
        from .dicom.read import read_series

        return read_series(path, limits, series)
    if (suffix := names.suffix_of(path)) in names.ITK:
        return itk.read_file(path, limits)
    if not suffix:
        raise InputError(
            f"{path}: is not a scan; give {', '.join(names.READABLE)} or a DICOM folder"
        )
    return nifti.read_file(path, limits)


def source_files(path: Path) -> list[Path]:
    """List every file that a scan is read from: DICOM slices, or a header and its voxels."""
    if path.is_dir() or names.is_dicomdir(path):
        from .dicom.sources import files_on_disk

        return files_on_disk(path)
    if names.suffix_of(path) in names.PAIR:
        return [file for file in names.pair_of(path) if file == path or file.exists()]
    if names.suffix_of(path) in (".nhdr", ".mhd"):
        return [path, *itk.data_files(path)]
    return [path]
