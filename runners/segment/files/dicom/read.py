"""Reads a `Scan` from a folder, a multi-frame file, a zip or a DICOMDIR."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....._common.errors import InputError, VoxwarpError
from .....ops.core.system import cpu_threads
from ..itk import LIBRARY_BYTES, LPS
from ..scan import Limits, Scan, check_affine, make_scan
from . import pixels, volumes
from .sources import File, Reader
from .stack import Stack, stack
from .tags import Slice, Vector, slices_of


def read_series(path: Path, limits: Limits, series: str | None) -> Scan:
    name = str(path)
    with Reader(path) as reader:
        slices, unread = _read_headers(name, reader)
        try:
            chosen, warnings = volumes.choose(name, _without_copies(name, reader, slices), series)
            stacked = stack(name, chosen)
        except InputError as error:
            raise InputError(f"{error} ({unread})" if unread else str(error)) from None
        check_affine(name, stacked.affine)
        array, scaling = _read_voxels(name, reader, stacked, limits)
    scan = make_scan(name, array, LPS @ stacked.affine, scaling=scaling)
    scan.nbytes += LIBRARY_BYTES
    scan.modality = {"CT": "ct", "MR": "mr"}.get(chosen[0].series.modality)
    scan.warnings = [f"{unread}; they are left out"] * bool(unread) + warnings + stacked.warnings()
    scan.dicom = stacked
    return scan


def _read_headers(name: str, reader: Reader) -> tuple[list[Slice], str]:
    """Return the slices of all files, and a remark on the files that can't be read."""
    slices, causes = [], []
    for file in reader.files():
        try:
            slices += slices_of(file, reader.dataset(file, stop_before_pixels=True))
        except Exception as error:  # pydicom raises many kinds
            causes.append(f"{file.name}: {_cause(error)}")
    unread = f"{len(causes)} DICOM files can't be read, such as {causes[0]}" if causes else ""
    if not slices:
        raise InputError(f"{name}: holds no readable DICOM images" + f" ({unread})" * bool(unread))
    return slices, unread


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)[:200] or type(error).__name__


def _without_copies(name: str, reader: Reader, slices: list[Slice]) -> list[Slice]:
    """Drop the copy of a file that was sent or unpacked twice, if its pixels are the same."""
    by_file: dict[File, list[Slice]] = defaultdict(list)
    for item in slices:
        by_file[item.file].append(item)
    alike = defaultdict(list)
    for own in by_file.values():
        key = [(s.series, s.order, s.contrast, s.repeat, s.scaling, *s.position) for s in own]
        alike[tuple(key)].append(own)
    kept = []
    for group in alike.values():
        if len(group) > 1 and not group[0][0].unusable:
            group = list({_digest(name, reader, own): own for own in reversed(group)}.values())
        kept += [item for own in group for item in own]
    return kept


def _digest(name: str, reader: Reader, slices: list[Slice]) -> bytes:
    digest = hashlib.sha256(slices[0].axes.tobytes())
    for _, plane in _planes(name, reader, slices):
        digest.update(plane.tobytes())
    return digest.digest()


def _planes(
    name: str, reader: Reader, slices: Sequence[Slice]
) -> Iterator[tuple[Slice, NDArray[Any]]]:
    """Yield some slices of one file, each with its stored values."""
    file, by_frame = slices[0].file, defaultdict(list)
    for item in sorted(slices, key=lambda item: item.frame):
        by_frame[item.frame].append(item)
    try:
        frames = pixels.frames(name, reader.dataset(file, specific_tags=pixels.TAGS), [*by_frame])
        for parts, frame in zip(by_frame.values(), frames, strict=True):
            for item in parts:
                (row, column), (columns, rows) = item.tile or (0, 0), item.shape
                plane = frame[row : row + rows, column : column + columns]
                yield item, plane.reshape(rows, columns)
    except (VoxwarpError, MemoryError):
        raise
    except Exception as error:
        cause = "it is truncated" if "less than expected" in str(error) else _cause(error)
        raise InputError(f"{name}: {file.name} can't be read: {cause}") from None


def _read_voxels(
    name: str, reader: Reader, stacked: Stack, limits: Limits
) -> tuple[NDArray[Any], tuple[float, float]]:
    """Return the voxels, and the slope and intercept that are still to be applied.

    Where the slices share those, the voxels stay in their stored type, which takes half the memory.
    """
    slices = stacked.slices
    as_stored = stacked.samples is None and len({(s.scaling, s.dtype) for s in slices}) == 1
    dtype = slices[0].dtype if as_stored else np.dtype(np.float32)
    Limits(1, limits.max_bytes).check(name, stacked.shape, dtype)
    array = np.empty((*slices[0].shape, len(slices)), dtype, order="F")
    index, by_file = {item: i for i, item in enumerate(slices)}, defaultdict(list)
    for item in slices:
        by_file[item.file].append(item)

    def fill(own: list[Slice]) -> None:
        for item, plane in _planes(name, reader, own):
            slope, intercept = item.scaling
            array.T[index[item]] = plane if as_stored else plane * slope + intercept

    with ThreadPoolExecutor(cpu_threads()) as pool:
        list(pool.map(fill, by_file.values()))
    if stacked.samples is not None:
        array = _resampled(array, stacked.samples)
    return array, slices[0].scaling if as_stored else (1.0, 0.0)


def _resampled(array: NDArray[Any], samples: Vector) -> NDArray[np.float32]:
    even = np.empty((*array.shape[:2], len(samples)), np.float32, order="F")
    for plane, sample in zip(even.T, samples.round(4).tolist(), strict=True):
        below, above = array.T[int(np.floor(sample))], array.T[int(np.ceil(sample))]
        plane[:] = below + (above - below) * (sample % 1)
    return even
