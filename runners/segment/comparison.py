"""How well labels agree with reference labels."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import re
import statistics
import threading
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._common.errors import InputError, UsageError, VoxwarpError
from ..._common.progress import Monitor, Progress
from .files import names, read_scan
from .geometry.affines import Grid, corners, moved
from .geometry.image import WorkingImage
from .geometry.orientation import axis_codes, reorientation
from .recipes.config import MAX_LABEL
from .results.paths import ResultPaths, is_result
from .results.record import Record

FIGURES = ("dice", "predicted_ml", "reference_ml", "difference_ml", "difference_percent", "hd95_mm")
_ENDINGS = r"(_(d?seg|segmentation|labels?|mask|gt|pred|prediction))+$"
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
    return (_compare_folders if first.is_dir() else _compare_files)(first, second, monitor)


def _compare_files(predicted: Path, reference: Path, monitor: Monitor) -> dict[str, Any]:
    from scipy import ndimage

    truth, grid = _read_labels(reference, None)
    labels, own = _read_labels(predicted, grid)
    ends = corners(grid.shape)
    drift = np.linalg.norm(moved(own.affine, ends) - moved(grid.affine, ends), axis=1).max()
    if own.shape != grid.shape or drift > 0.1 * grid.spacing.min():
        cause = f"their voxels lie up to {drift:.3g} mm apart"
        if own.shape != grid.shape:
            cause = " against ".join("x".join(map(str, g.shape)) for g in (own, grid)) + " voxels"
        raise InputError(f"{predicted}: is not on the grid of {reference}: {cause}")
    record = _record(predicted)
    known = {item.label: item.name for item in record.volumes} if record else {}
    highest, rows = int(max(labels.max(), truth.max(), 1)), []
    boxes = zip(*(ndimage.find_objects(array, highest) for array in (labels, truth)), strict=True)
    present = {label: pair for label, pair in enumerate(boxes, 1) if any(pair)}
    for done, (label, pair) in enumerate(present.items()):
        monitor.step("comparing labels", done, len(present))
        sides = zip(*filter(None, pair), strict=True)
        box = tuple(slice(min(s.start for s in own), max(s.stop for s in own)) for own in sides)
        figures = _figures(labels[box] == label, truth[box] == label, grid)
        rows.append({"label": label, "name": known.get(label), **figures})
    mean = _mean([row["dice"] for row in rows])
    return {"predicted": predicted, "reference": reference, "mean_dice": mean, "labels": rows}


def _read_labels(path: Path, like: Grid | None) -> tuple[NDArray[np.uint16], Grid]:
    """Read a label file, turned to the axis order and directions of `like`."""
    scan = read_scan(path)
    for warning in scan.warnings:
        _log.warning("%s: %s", path, warning)
    image = WorkingImage.of(scan.channels, scan.affine, scan.spacing)
    if like is not None:
        image = image.reoriented(*reorientation(scan.affine, axis_codes(like.affine)))
    labels = np.empty(image.shape, np.uint16)
    for planes, values in image.channels[0].chunks():
        labels[planes] = np.clip(np.round(values), 0, MAX_LABEL)
        if (wrong := np.abs(labels[planes] - values) > 1e-3).any():
            raise InputError(
                f"{path}: holds the value {values[wrong][0]:g}; labels are whole numbers "
                f"from 0 to {MAX_LABEL}"
            )
    return labels, Grid(image.shape, image.affine)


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
    ours, truths = _label_files(predicted), _label_files(reference)
    pairs, scans, failed = _pairs(ours, truths), {}, {}
    if not pairs:
        raise InputError(f"{predicted}: none of its label files is named like one in {reference}")
    for done, truth in enumerate(truths):
        monitor.step("scans", done, len(truths))
        name = truth.relative_to(reference).as_posix()
        try:
            if truth not in pairs:
                raise InputError(f"{truth}: no single file in {predicted} is named like it")
            scans[name] = _compare_files(pairs[truth], truth, Monitor(cancel=monitor.cancel))
        except InputError as error:
            failed[name] = str(error)
            _log.error("%s", error)
    unmatched = sorted(ours.keys() - pairs.values())
    for path in unmatched:
        _log.warning("%s: has no reference, and is left out", path)
    every, rows = [row for scan in scans.values() for row in scan["labels"]], []
    for label in sorted({row["label"] for row in every}):
        own = [row for row in every if row["label"] == label]
        means = {key: _mean([row[key] for row in own]) for key in FIGURES}
        rows.append({"label": label, "name": own[0]["name"], **means, "scans": len(own)})
    return {
        "predicted": predicted,
        "reference": reference,
        "mean_dice": _mean([scan["mean_dice"] for scan in scans.values()]),
        "labels": rows,
        "scans": scans,
        "failed": failed,
        "unmatched": unmatched,
    }


def _label_files(folder: Path) -> dict[Path, str]:
    """Map each label file to its path below `folder`, without its suffix and endings like _seg."""
    found = {}
    for path in sorted(folder.rglob("*")):
        inner = path.relative_to(folder)
        if not names.suffix_of(path) or any(part.startswith(".") for part in inner.parts):
            continue
        record, stem = _record(path), names.stem_of(path)
        in_masks = path.parent == folder and folder.absolute().name.endswith("_masks")
        if not record and not in_masks and is_result(path):
            continue  # probabilities, masks or a masked scan
        if record:
            stem = stem.removesuffix(f"_{record.model.name}")
        found[path] = inner.with_name(re.sub(_ENDINGS, "", stem) or stem).as_posix()
    return found


def _pairs(ours: dict[Path, str], truths: dict[Path, str]) -> dict[Path, Path]:
    """Give each reference its predicted file, if exactly one fits and that fits no other.

    Equal paths are paired first, then those where one goes on with "_...", then, where one
    folder is flat, the same by bare names.
    """
    pairs: dict[Path, Path] = {}
    flat = any(not any("/" in key for key in side.values()) for side in (ours, truths))
    for bare, longer in itertools.product((False, flat), (False, True)):
        used = set(pairs.values())
        left = {p: k.rpartition("/")[2] if bare else k for p, k in ours.items() if p not in used}
        fits: dict[Path, list[Path]] = {}
        for truth in truths.keys() - pairs.keys():
            key = truths[truth].rpartition("/")[2] if bare else truths[truth]
            fits[truth] = [p for p, k in left.items() if k == key or (longer and _goes_on(k, key))]
        taken = Counter(path for paths in fits.values() for path in paths)
        pairs |= {t: paths[0] for t, paths in fits.items() if len(paths) == 1 == taken[paths[0]]}
    return pairs


def _goes_on(a: str, b: str) -> bool:
    return a.startswith(f"{b}_") or b.startswith(f"{a}_")


def _record(labels: Path) -> Record | None:
    """Return the record of a label file that voxwarp wrote."""
    with contextlib.suppress(VoxwarpError):
        record = ResultPaths(labels).record()
        if record and record.files.get("labels") == labels.name:
            return record
    return None


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(statistics.fmean(known), 6) if known else None
