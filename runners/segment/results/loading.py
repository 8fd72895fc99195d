"""Reads a scan together with what a record says of it, and reads label files."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...._common.errors import InputError, UsageError
from ..files import Scan, Source, read_scan
from ..files.scan import Limits, check_affine
from ..geometry.affines import Grid, Matrix, corners, moved
from ..geometry.image import WorkingImage
from ..geometry.orientation import axis_codes, reorientation
from ..recipes.config import MAX_LABEL
from .record import ScanRecord, source_sha256, source_stamp
from .suitability import ScanTraits

_SAME_PLACE = 0.1  # of a voxel; editors round the affine
_log = logging.getLogger("voxwarp")


@dataclass(frozen=True)
class LoadedScan:
    scan: Scan
    paths: list[Path]  # none for a scan that was given in memory
    traits: ScanTraits
    record: ScanRecord


def load_scan(source: Source, limits: Limits, series: str | None = None) -> LoadedScan:
    parts = source if isinstance(source, list | tuple) else [source]
    if any(isinstance(part, np.ndarray) for part in parts):
        raise UsageError("an array needs an affine, from its voxels to RAS millimetres")
    paths = [Path(p).expanduser().absolute() for p in parts if isinstance(p, str | os.PathLike)]
    stamp = source_stamp(paths) if paths and all(map(os.path.exists, paths)) else None
    scan = read_scan(source, limits, series)
    traits = ScanTraits.of(scan)
    record = ScanRecord(
        files=[Path(os.path.normpath(path)).name for path in paths],
        series=series,
        sha256=source_sha256(paths) if paths else None,
        stamp=stamp,
        shape=list(scan.shape),
        spacing_mm=[round(size, 6) for size in scan.spacing],
        orientation=axis_codes(scan.affine),
        hounsfield=traits.hounsfield,
        channels=limits.channels,
        size=traits.size,
    )
    return LoadedScan(scan, paths, traits, record)


def load_again(record: ScanRecord, files: Sequence[Path]) -> LoadedScan | None:
    """Read a result's scan from `files`, if it can be read. No model is needed."""
    with contextlib.suppress(InputError, UsageError):
        return load_scan(list(files), Limits(record.channels), record.series) if files else None
    return None


def as_images(arrays: Any, affine: ArrayLike) -> list[Any]:
    """Turn an array, or a list with one for each channel, into nibabel images."""
    import nibabel

    matrix, images = np.asarray(affine), []
    if matrix.shape != (4, 4) or matrix.dtype.kind not in "iuf" or any(matrix[3] != (0, 0, 0, 1)):
        raise UsageError("an affine is a 4x4 matrix of numbers whose last row is 0, 0, 0, 1")
    check_affine("the array", matrix)
    for array in arrays if isinstance(arrays, list | tuple) else [arrays]:
        if not isinstance(array, np.ndarray):
            raise UsageError(f"an affine goes with a NumPy array, not a {type(array).__name__}")
        Limits(int(np.prod(array.shape[3:]))).check("the array", array.shape, array.dtype)
        values = array.astype(np.float32) if array.dtype in (np.bool_, np.float16) else array
        images.append(nibabel.Nifti1Image(values, matrix.astype(float), dtype=values.dtype))
    return images


def read_labels(path: Path, like: Matrix | None = None) -> tuple[NDArray[np.uint16], Grid]:
    """Read a label file, turned to the axis order and directions of the affine `like`."""
    scan = read_scan(path)
    for warning in scan.warnings:
        _log.warning("%s: %s", path, warning)
    image = WorkingImage.of(scan.channels, scan.affine, scan.spacing)
    if like is not None:
        image = image.reoriented(*reorientation(scan.affine, axis_codes(like)))
    labels = np.empty(image.shape, np.uint16, order="F")
    for planes, values in image.channels[0].transposed((2, 1, 0)).chunks():
        labels.T[planes] = np.clip(np.round(values), 0, MAX_LABEL)
        if (wrong := np.abs(labels.T[planes] - values) > 1e-3).any():
            raise InputError(
                f"{path}: holds the value {values[wrong][0]:g}; labels are whole numbers "
                f"from 0 to {MAX_LABEL}"
            )
    return labels, Grid(image.shape, image.affine)


def grid_difference(grid: Grid, other: Grid) -> str | None:
    """Say how two grids differ, or return None if they are the same."""
    if grid.shape != other.shape:
        return " against ".join("x".join(map(str, g.shape)) for g in (grid, other)) + " voxels"
    ends = corners(grid.shape)
    drift = np.linalg.norm(moved(grid.affine, ends) - moved(other.affine, ends), axis=1).max()
    if drift > _SAME_PLACE * other.spacing.min():
        return f"their voxels lie up to {drift:.3g} mm apart"
    return None
