"""What a label map gives of its structures: intensities, masks, and the masked scan."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ...._common import drafts
from ..files import Scan
from ..files.write import write_nifti
from ..geometry.affines import Matrix
from ..geometry.fields import CHUNK_VOXELS, Mapped
from ..geometry.taps import AxisTaps
from .record import Structure

_AIR_HU = -1000
_DEVICES = r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?"  # names that Windows keeps for itself


def with_intensities(
    structures: Sequence[Structure], labels: NDArray[Any], affine: Matrix, scan: Scan
) -> list[Structure]:
    """Add each structure's intensity in the scan's first channel, and whether an edge cuts it.

    The labels' axes must be the scan's, but their voxels may have another size.
    """
    to_scan = np.linalg.inv(scan.affine) @ affine
    places = (np.arange(n) * to_scan[a, a] + to_scan[a, 3] for a, n in enumerate(labels.shape))
    pairs = zip(places, scan.shape, strict=True)
    values = Mapped(scan.channels[0], [AxisTaps.interpolating(*pair, "nearest") for pair in pairs])
    size = np.iinfo(labels.dtype).max + 1
    count, total, squares = sums = np.zeros((3, size))
    for planes, chunk in values.transposed((2, 1, 0)).chunks():
        inside = labels.T[planes] != 0
        own, found = labels.T[planes][inside].astype(np.intp), chunk[inside].astype(np.float64)
        sums += [np.bincount(own, weights, size) for weights in (None, found, found * found)]
    mean = total / np.maximum(count, 1)
    deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
    at_edge = np.zeros(size, np.bool_)
    for axis in range(3):
        at_edge[np.moveaxis(labels, axis, 0)[[0, -1]]] = True
    measured = [replace(item, cut_off=bool(at_edge[item.label])) for item in structures]
    for item in measured:
        figures = (float(f"{x[item.label]:.7g}") for x in (mean, deviation))
        item.mean_intensity, item.sd_intensity = figures if count[item.label] else (None, None)
    return measured


def mask_files(names: Mapping[int, str], suffix: str = ".nii.gz") -> dict[int, str]:
    """Name a file after each label, as far as every system allows. Its number settles a clash."""
    files: dict[int, str] = {}
    for label, name in names.items():
        stem = re.sub(r"[^\w.+()-]+", "_", name.strip())[:50].strip("._") or "label"
        taken = {file.casefold() for file in files.values()}
        while f"{stem}{suffix}".casefold() in taken or re.fullmatch(_DEVICES, stem):
            stem = f"{label}_{stem}"
        files[label] = f"{stem}{suffix}"
    return files


@contextlib.contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder. On success its files move into `folder`, beside any that are there."""
    with drafts.claimed(folder) as draft:
        draft.mkdir()
        yield draft
        folder.mkdir(exist_ok=True)
        for file in draft.iterdir():
            file.replace(folder / file.name)


def write_masks(folder: Path, labels: NDArray[Any], header: Any, files: Mapping[int, str]) -> None:
    """Write the labels of `files` under their file names, piece by piece."""
    flat, size = labels.ravel(order="F"), 4 * CHUNK_VOXELS
    for label, name in files.items():
        pieces = (flat[at : at + size] == label for at in range(0, len(flat), size))
        write_nifti(folder / name, header, (piece.view(np.uint8) for piece in pieces))


def masked_layout(scan: Scan) -> NDArray[Any]:
    """Return an array that takes no memory, with the masked scan's shape and type."""
    stored = [channel.unchanged() for channel in scan.channels]
    kind = np.result_type(*(np.float32 if array is None else array.dtype for array in stored))
    channels = (len(stored),) if len(stored) > 1 else ()
    return np.broadcast_to(np.zeros((), kind), (*scan.shape, *channels))


def masked_pieces(scan: Scan, labels: NDArray[Any], *, is_ct: bool) -> Iterator[NDArray[Any]]:
    """Yield the masked scan a few slices at a time. A CT is blanked with air, since 0 is water."""
    kind = masked_layout(scan).dtype
    for index, channel in enumerate(scan.channels):
        stored, blank = channel.unchanged(), _AIR_HU if is_ct and not index else 0
        for planes, chunk in channel.transposed((2, 1, 0)).chunks():
            values = chunk if stored is None else stored.T[planes]
            yield np.where(labels.T[planes], values, np.array(blank).astype(kind)).T
