"""Reads a `Scan` from a folder, a multi-frame file, a zip or a DICOMDIR."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....._common.errors import Unsuitable, VoxwarpError, naming
from .....ops.core.system import cpu_threads
from ..itk import LIBRARY_BYTES, LPS, MODALITIES
from ..scan import Limits, Scan, check_affine, make_scan
from . import pixels, volumes
from .sources import Reader
from .stack import Stack, stack
from .tags import Slice, Vector, grouped, slices_of


def read_series(path: Path, limits: Limits, series: str | None) -> Scan:
    name = str(path)
    with naming(name), Reader(path) as reader:
        slices, unread = _read_headers(reader)
        try:
            chosen, warnings = volumes.choose(_without_copies(reader, slices), series)
            stacked = stack(chosen)
        except Unsuitable as error:
            raise Unsuitable(f"{error} ({unread})" if unread else str(error)) from None
        check_affine(name, stacked.affine)
        array, scaling = _read_voxels(name, reader, stacked, limits)
    warnings = [f"{unread}; they are left out"] * bool(unread) + warnings + stacked.warnings()
    scan = make_scan(name, array, LPS @ stacked.affine, scaling, dicom=stacked, warnings=warnings)
    scan.nbytes += LIBRARY_BYTES
    scan.modality = MODALITIES.get(chosen[0].series.modality)
    return scan


def _read_headers(reader: Reader) -> tuple[list[Slice], str]:
    """Return the slices of all files, and a remark on the files that can't be read."""
    slices, causes = [], []
    for file in reader.files():
        try:
            slices += slices_of(file, reader.dataset(file, stop_before_pixels=True))
        except Exception as error:  # pydicom raises many kinds
            causes.append(f"{file.name}: {_cause(error)}")
    unread = f"{len(causes)} DICOM files can't be read, such as {causes[0]}" if causes else ""
    if not slices:
        raise Unsuitable("holds no readable DICOM images" + f" ({unread})" * bool(unread))
    return slices, unread


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)[:200] or type(error).__name__


def _without_copies(reader: Reader, slices: list[Slice]) -> list[Slice]:
    """Drop the copy of a file that was sent or unpacked twice, if its pixels are the same."""

    def tags(own: list[Slice]) -> Hashable:
        return tuple((s.series, s.order, s.contrast, s.repeat, s.scaling, *s.position) for s in own)

    kept = []
    for files in grouped(grouped(slices, lambda item: item.file), tags):
        if len(files) > 1 and not files[0][0].unusable:
            files = list({_digest(reader, own): own for own in reversed(files)}.values())
        kept += [item for own in files for item in own]
    return kept


def _digest(reader: Reader, slices: list[Slice]) -> bytes:
    digest = hashlib.sha256(slices[0].axes.tobytes())
    for _, plane in _planes(reader, slices):
        digest.update(plane.tobytes())
    return digest.digest()


def _planes(reader: Reader, slices: Sequence[Slice]) -> Iterator[tuple[Slice, NDArray[Any]]]:
    """Yield some slices of one file, each with its stored values."""
    file = slices[0].file
    by_frame = grouped(sorted(slices, key=lambda item: item.frame), lambda item: item.frame)
    try:
        frames = pixels.frames(reader, file, [parts[0].frame for parts in by_frame])
        for parts, frame in zip(by_frame, frames, strict=True):
            for item in parts:
                (row, column), (columns, rows) = item.tile or (0, 0), item.shape
                plane = frame[row : row + rows, column : column + columns]
                yield item, plane.reshape(rows, columns)
    except (VoxwarpError, MemoryError):
        raise
    except Exception as error:
        cause = "it is truncated" if "less than expected" in str(error) else _cause(error)
        raise Unsuitable(f"{file.name} can't be read: {cause}") from None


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
    index = {item: i for i, item in enumerate(slices)}

    def fill(own: list[Slice]) -> None:
        for item, plane in _planes(reader, own):
            slope, intercept = item.scaling
            array.T[index[item]] = plane if as_stored else plane * slope + intercept

    with ThreadPoolExecutor(cpu_threads()) as pool:
        list(pool.map(fill, grouped(slices, lambda item: item.file)))
    if stacked.samples is not None:
        array = _resampled(array, stacked.samples)
    return array, slices[0].scaling if as_stored else (1.0, 0.0)


def _resampled(array: NDArray[Any], samples: Vector) -> NDArray[np.float32]:
    even = np.empty((*array.shape[:2], len(samples)), np.float32, order="F")
    for plane, sample in zip(even.T, samples.round(4).tolist(), strict=True):
        below, above = array.T[int(np.floor(sample))], array.T[int(np.ceil(sample))]
        plane[:] = below + (above - below) * (sample % 1)
    return even
