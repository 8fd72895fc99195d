"""Measures how well labels agree with reference labels."""

from __future__ import annotations

import logging
import os
import statistics
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, spatial

from ..._common.errors import InputError, UsageError
from ..._common.progress import Monitor, Progress
from ...ops.arrays import volume
from .files import names
from .files.dicom.read_seg import grid_around, read_seg
from .geometry.affines import Grid, moved
from .geometry.orientation import axis_codes
from .pairing import label_files, pair_files
from .results.loading import grid_difference, read_labels
from .results.paths import record_of

Labels = NDArray[np.uint16]

FIGURES = ("dice", "predicted_ml", "reference_ml", "difference_ml", "difference_percent", "hd95_mm")
# FreeSurfer's cortex of each side, and the parcels that aparc+aseg and aparc.a2009s have for it.
_PARCELS = {3: np.r_[1000:1036, 11100:11176], 42: np.r_[2000:2036, 12100:12176]}
_WHITE_MATTER = [2, 41]
_log = logging.getLogger("voxwarp")


def compare(
    predicted: str | os.PathLike[str],
    reference: str | os.PathLike[str],
    *,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> dict[str, Any]:
    """Score each label by Dice, volume and surface distance, in two files or two folders.

    Returns what `voxwarp compare --json` prints; see docs/segment.md.
    """
    first, second = (Path(path).expanduser() for path in (predicted, reference))
    monitor = Monitor(progress, cancel)
    for path in (first, second):
        if not os.path.exists(path):  # noqa: PTH110 (unlike Path.exists, it never raises)
            raise InputError(f"{path}: does not exist")
    if first.is_dir() != second.is_dir():
        raise UsageError(f"{first} and {second}: give two files or two folders")
    if first.is_dir():
        return _compare_folders(first, second, monitor)
    rows = _score(first, second, monitor)
    return _summary(first, second, rows, _shared(rows))


def _read_pair(predicted: Path, reference: Path) -> tuple[Labels, Labels, Grid, dict[int, str]]:
    """Read both onto one grid, with the same numbers. Also name the labels that the model gives."""
    segs = {path: read_seg(path) for path in (reference, predicted) if names.is_dicom(path)}
    grid, arrays = None, {}
    for path in (path for path in (reference, predicted) if path not in segs):
        arrays[path], own = read_labels(path, grid.affine if grid else None)
        if grid and (cause := grid_difference(own, grid)):
            if len(set(grid.shape)) > 1 or axis_codes(grid.affine) != "LIA":
                raise InputError(f"{predicted}: is not on the grid of {reference}: {cause}")
            # FreeSurfer puts every scan on such a cube, and keeps its place in the scanner.
            _log.info("%s: is resampled to FreeSurfer's grid, that of %s", predicted, reference)
            to_own = np.linalg.inv(own.affine) @ grid.affine
            to_own[:3, 3] += 1e-3  # Voxels that lie halfway all go one way, whatever the rounding.
            arrays[path] = ndimage.affine_transform(
                arrays[path], to_own, output_shape=grid.shape, order=0, mode="grid-constant"
            )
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
    return ours, truth, grid, known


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


def _score(predicted: Path, reference: Path, monitor: Monitor) -> list[dict[str, Any]]:
    labels, truth, grid, known = _read_pair(predicted, reference)
    highest, rows = int(max(labels.max(), truth.max(), 1)), []
    boxes = zip(*(ndimage.find_objects(array, highest) for array in (labels, truth)), strict=True)
    present = {label: pair for label, pair in enumerate(boxes, 1) if any(pair)}
    for done, (label, pair) in enumerate(present.items()):
        monitor.step("comparing labels", done, len(present))
        sides = zip(*filter(None, pair), strict=True)
        box = tuple(slice(min(s.start for s in own), max(s.stop for s in own)) for own in sides)
        figures = _figures(labels[box] == label, truth[box] == label, grid)
        rows.append({"label": label, "name": known.get(label), **figures})
    return rows


def _shared(rows: Sequence[dict[str, Any]]) -> set[int]:
    """Return the labels that both sides use. One that the model could give, but missed, counts."""
    ours = {row["label"] for row in rows if row["predicted_ml"] or row["name"] is not None}
    return ours & {row["label"] for row in rows if row["reference_ml"]}


def _summary(
    predicted: Path, reference: Path, rows: list[dict[str, Any]], shared: set[int]
) -> dict[str, Any]:
    others = [row for row in rows if row["label"] not in shared]
    return {
        "predicted": predicted,
        "reference": reference,
        "mean_dice": _mean([row["dice"] for row in rows if row["label"] in shared]),
        "labels": [row | {"shared": row["label"] in shared} for row in rows],
        "only_predicted": [row["label"] for row in others if row["predicted_ml"]],
        "only_reference": [row["label"] for row in others if not row["predicted_ml"]],
    }


def _figures(ours: NDArray[np.bool_], truth: NDArray[np.bool_], grid: Grid) -> dict[str, Any]:
    own, true, both = map(np.count_nonzero, (ours, truth, ours & truth))
    ml = abs(np.linalg.det(grid.affine[:3, :3])) / 1000
    percent = 100 * (own - true) / true if true else None
    distance = _hd95(ours, truth, grid) if own and true else None
    values = (2 * both / (own + true), own * ml, true * ml, (own - true) * ml, percent, distance)
    rounded = (None if value is None else round(float(value), 6) for value in values)
    return dict(zip(FIGURES, rounded, strict=True))


def _hd95(first: NDArray[np.bool_], second: NDArray[np.bool_], grid: Grid) -> float:
    """Return the 95th percentile of the distances between two surfaces, in the worse direction.

    A surface is the centres of the voxels that have a face on the outside.
    """
    a, b = (moved(grid.affine, np.argwhere(m ^ ndimage.binary_erosion(m))) for m in (first, second))
    ways = (spatial.KDTree(to, balanced_tree=False).query(at)[0] for at, to in ((a, b), (b, a)))
    return max(float(np.percentile(distances, 95)) for distances in ways)


def _compare_folders(predicted: Path, reference: Path, monitor: Monitor) -> dict[str, Any]:
    ours, truths = label_files(predicted), label_files(reference)
    pairs, scored, failed = pair_files(ours, truths), {}, {}
    if not pairs:
        raise InputError(f"{predicted}: none of its label files is named like one in {reference}")
    for done, truth in enumerate(truths):
        monitor.step("scans", done, len(truths))
        try:
            if truth not in pairs:
                raise InputError(f"{truth}: no single file in {predicted} is named like it")
            scored[truth] = _score(pairs[truth], truth, Monitor(cancel=monitor.cancel))
        except InputError as error:
            failed[truth.relative_to(reference).as_posix()] = str(error)
            _log.error("%s", error)
    unmatched = sorted(ours.keys() - pairs.values())
    for path in unmatched:
        _log.warning("%s: has no reference, and is left out", path)
    every, rows = [row for own in scored.values() for row in own], []
    shared = _shared(every)
    scans = {
        truth.relative_to(reference).as_posix(): _summary(pairs[truth], truth, own, shared)
        for truth, own in scored.items()
    }
    for label in sorted({row["label"] for row in every}):
        own = [row for row in every if row["label"] == label]
        means = {key: _mean([row[key] for row in own]) for key in FIGURES}
        rows.append({"label": label, "name": own[0]["name"], **means, "scans": len(own)})
    return _summary(predicted, reference, rows, shared) | {
        "mean_dice": _mean([scan["mean_dice"] for scan in scans.values()]),
        "scans": scans,
        "failed": failed,
        "unmatched": unmatched,
    }


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(statistics.fmean(known), 6) if known else None
