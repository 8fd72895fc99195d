"""Reads two label files onto one grid, with the same meaning of each number."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import InputError, VoxwarpError
from ....ops.arrays import volume
from ..files import names
from ..files.dicom.read_seg import grid_around, read_seg
from ..geometry.affines import Grid
from ..results.loading import grid_difference, read_labels
from ..results.paths import ResultPaths
from ..results.record import Record

Labels = NDArray[np.uint16]

# FreeSurfer's cortex of each side, and the parcels that aparc+aseg and aparc.a2009s have for it.
_PARCELS = {3: np.r_[1000:1036, 11100:11176], 42: np.r_[2000:2036, 12100:12176]}
_WHITE_MATTER = [2, 41]


@dataclass(frozen=True)
class LabelPair:
    predicted: Labels
    reference: Labels
    grid: Grid
    names: dict[int, str]  # of the labels that the model can give, where that is known


def read_pair(predicted: Path, reference: Path) -> LabelPair:
    segs = {path: read_seg(path) for path in (reference, predicted) if names.is_dicom(path)}
    grid, arrays = None, {}
    for path in (path for path in (reference, predicted) if path not in segs):
        arrays[path], own = read_labels(path, grid.affine if grid else None)
        if grid and (cause := grid_difference(own, grid)):
            raise InputError(f"{predicted}: is not on the grid of {reference}: {cause}")
        grid = grid or own
    grid = grid or grid_around(list(segs.values()))
    arrays |= {path: seg.on(grid) for path, seg in segs.items()}
    record = record_of(predicted)
    known = {item.label: item.name for item in record.volumes} if record else {}
    known = known or (segs[predicted].names if predicted in segs else {})
    ours, truth = arrays[predicted], arrays[reference]
    if _wants_cortex(truth, ours):
        ours = _with_cortex(ours)
        known = {n: name for n, name in known.items() if not any(n in p for p in _PARCELS.values())}
        known |= {3: "left_cerebral_cortex", 42: "right_cerebral_cortex"}
    elif _wants_cortex(ours, truth):
        truth = _with_cortex(truth)
    return LabelPair(ours, truth, grid, known)


def _wants_cortex(whole: Labels, parcelled: Labels) -> bool:
    """Whether two maps have FreeSurfer's numbers, and only the second divides the cortex."""
    parcels = np.concatenate(list(_PARCELS.values()))
    plain, divided = (volume.count_labels(labels) for labels in (whole, parcelled))
    has_cortex = plain[list(_PARCELS)].any() and not plain[parcels].any()
    return bool(has_cortex and divided[parcels].any() and divided[_WHITE_MATTER].any())


def _with_cortex(labels: Labels) -> Labels:
    table = np.arange(65536, dtype=np.uint16)
    for cortex, parcels in _PARCELS.items():
        table[parcels] = cortex
    return table[labels]


def record_of(labels: Path) -> Record | None:
    """Return the record of a label file that voxwarp wrote."""
    with contextlib.suppress(VoxwarpError):
        record = ResultPaths(labels).record()
        if record and record.files.get("labels") == labels.name:
            return record
    return None
