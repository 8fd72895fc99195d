"""A folder of DICOM slices. GDCM, through SimpleITK, decodes them; their places make the grid."""

from __future__ import annotations

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...._common.errors import InputError
from ....ops.core.system import cpu_threads
from ..geometry.affines import Matrix
from .itk import LIBRARY_BYTES, LPS, open_header, reporting, simple_itk, voxel_type
from .names import is_dicom
from .scan import Limits, Scan, check_affine, make_scan

_SERIES, _NUMBER, _DESCRIPTION, _MODALITY = "0020|000e", "0020|0011", "0008|103e", "0008|0060"
_ORIENTATION = "0020|0037"
_GAP_TOLERANCE = 0.1  # of the slice distance


@dataclass(frozen=True)
class _Slice:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    affine: Matrix  # in LPS
    tags: dict[str, str]


def read_series(path: Path, limits: Limits, series: str | None) -> Scan:
    """`path` is a folder of slices, or one file that holds all the frames."""
    name, itk = str(path), simple_itk(path)
    files = sorted(filter(is_dicom, path.iterdir())) if path.is_dir() else [path]
    slices, unread = [], []
    for file in files:
        try:
            slices.append(_read_header(file))
        except RuntimeError:
            unread.append(file.name)
    if not slices:
        raise InputError(f"{name}: holds no readable DICOM images")
    note = f"{len(unread)} DICOM files can't be read, such as {unread[0]}" if unread else ""
    try:
        slices, affine = _stack(name, _choose(name, slices, series))
    except InputError as error:
        raise InputError(f"{error} ({note})" if unread else str(error)) from None
    shape = (*slices[0].shape[:2], sum(item.shape[2] for item in slices), *slices[0].shape[3:])
    dtype = np.result_type(*{item.dtype for item in slices})
    dtype = np.dtype(np.float32) if dtype.kind == "f" else dtype
    Limits(1, limits.max_bytes).check(name, shape, dtype)
    check_affine(name, affine)
    array = np.empty(shape[:3], dtype, order="F")

    def decode(index: int) -> None:
        with reporting(slices[index].path):
            image = itk.ReadImage(str(slices[index].path), imageIO="GDCMImageIO")
        frames = itk.GetArrayViewFromImage(image)
        array.T[index : index + len(frames)] = frames

    with ThreadPoolExecutor(cpu_threads()) as pool:
        list(pool.map(decode, range(len(slices))))
    scan = make_scan(name, array, LPS @ affine)
    scan.nbytes += LIBRARY_BYTES
    scan.modality = {"CT": "ct", "MR": "mr"}.get(slices[0].tags[_MODALITY])
    if unread:
        scan.warnings.append(f"{note}; they are left out")
    if not slices[0].tags[_ORIENTATION] and len(slices) > 1:
        scan.warnings.append("its slices have no orientation; axial LPS is assumed")
    return scan


def _read_header(path: Path) -> _Slice:
    reader = open_header(path, "GDCMImageIO")
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(reader.GetDirection(), (3, 3)) * reader.GetSpacing()
    affine[:3, 3] = reader.GetOrigin()
    tags = {
        key: reader.GetMetaData(key).strip(" \0") if reader.HasMetaDataKey(key) else ""
        for key in (_SERIES, _NUMBER, _DESCRIPTION, _MODALITY, _ORIENTATION)
    }
    colours = [reader.GetNumberOfComponents()] if reader.GetNumberOfComponents() > 1 else []
    return _Slice(path, (*reader.GetSize(), *colours), voxel_type(reader), affine, tags)


def _choose(name: str, slices: list[_Slice], wanted: str | None) -> list[_Slice]:
    by_series = defaultdict(list)
    for item in slices:
        by_series[item.tags[_SERIES]].append(item)
    groups = list(by_series.values())
    keys = (_SERIES, _NUMBER, _DESCRIPTION)
    chosen = [g for g in groups if wanted is None or wanted in (g[0].tags[key] for key in keys)]
    if len(chosen) == 1:
        return chosen[0]
    listing = "; ".join(
        f"{g[0].tags[_NUMBER] or '?'} {g[0].tags[_DESCRIPTION]!r} "
        f"({len(g)} files, {g[0].tags[_SERIES]})"
        for g in chosen or groups
    )
    problem = f"holds {len(chosen)} series" if chosen else f"has no series {wanted!r}"
    raise InputError(f"{name}: {problem}; choose one with --series: {listing}")


def _stack(name: str, slices: list[_Slice]) -> tuple[list[_Slice], Matrix]:
    """The slices in order, and their affine. A tilted gantry makes it sheared."""
    first = slices[0]
    if len(slices) == 1:
        if first.shape[2] == 1:
            raise InputError(f"{name}: is a single DICOM slice; give the folder of its series")
        return slices, first.affine
    for item in slices:
        same_plane = np.allclose(item.affine[:3, :2], first.affine[:3, :2], atol=1e-3)
        if item.shape != first.shape or item.shape[2] > 1 or not same_plane:
            raise InputError(
                f"{name}: {first.path.name} and {item.path.name} differ in size or direction"
            )
    normal = np.cross(first.affine[:3, 0], first.affine[:3, 1])
    slices = sorted(slices, key=lambda item: item.affine[:3, 3] @ normal)
    positions = np.array([item.affine[:3, 3] for item in slices])
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps.min() < 1e-4:
        raise InputError(f"{name}: has several images at one position, so it is not one 3D volume")
    if gaps.max() - gaps.min() > _GAP_TOLERANCE * np.median(gaps):
        raise InputError(
            f"{name}: its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart; "
            f"is one missing after {slices[gaps.argmax()].path.name}?"
        )
    affine = slices[0].affine.copy()
    affine[:3, 2] = (positions[-1] - positions[0]) / (len(slices) - 1)
    return slices, affine
