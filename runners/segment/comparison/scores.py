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

from ...._common.errors import InputError, UsageError
from ...._common.progress import Monitor, Progress
from ..geometry.affines import Grid, moved
from .inputs import read_pair
from .pairing import label_files, pair_files

FIGURES = ("dice", "predicted_ml", "reference_ml", "difference_ml", "difference_percent", "hd95_mm")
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


def _score(predicted: Path, reference: Path, monitor: Monitor) -> list[dict[str, Any]]:
    from scipy import ndimage

    read = read_pair(predicted, reference)
    labels, truth, grid, known = read.predicted, read.reference, read.grid, read.names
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
    from scipy import ndimage, spatial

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
        name = truth.relative_to(reference).as_posix()
        try:
            if truth not in pairs:
                raise InputError(f"{truth}: no single file in {predicted} is named like it")
            scored[truth] = _score(pairs[truth], truth, Monitor(cancel=monitor.cancel))
        except InputError as error:
            failed[name] = str(error)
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
