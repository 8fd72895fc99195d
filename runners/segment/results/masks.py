"""A mask for each structure, and the scan with all else blanked."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._common import drafts
from ..files import Scan
from ..geometry.fields import CHUNK_VOXELS

_AIR_HU = -1000
_DEVICES = r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?"  # names that Windows keeps for itself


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


def mask_pieces(labels: NDArray[Any], label: int) -> Iterator[NDArray[np.uint8]]:
    """Yield a label's mask piece by piece, in the order of a NIfTI file."""
    flat = labels.ravel(order="F")
    for start in range(0, len(flat), 4 * CHUNK_VOXELS):
        yield (flat[start : start + 4 * CHUNK_VOXELS] == label).view(np.uint8)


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
