"""Makes a saved result's volumes, masks and pictures anew from the labels that are on disk."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ...._common.errors import InputError
from ....ops.arrays import volume
from ..files.scan import Limits
from ..geometry.affines import Grid
from ..options import DICOM_FORMATS
from ..pipelines.protocol import Labelled
from .colours import default_colour
from .loading import LoadedScan, grid_difference, load_scan, read_labels
from .paths import ALWAYS, ResultPaths
from .record import Record, Structure
from .result import Segmentation
from .structures import mask_files

_NEED_THE_SCAN = ("preview", "masked", *DICOM_FORMATS)
_NEED_ITS_GRID = ("masked", "rtstruct")
_MODEL_ONLY = ("probabilities",)  # Labels can't give these, so they stay as the model made them.
_log = logging.getLogger("voxwarp")


def update_result(
    paths: ResultPaths,
    record: Record,
    edited: dict[str, str],
    source: LoadedScan | None,
    extras: Sequence[str] = (),
) -> tuple[Record, Segmentation | None]:
    """Rewrite the side files, add `extras`, and leave the labels and the `edited` images alone.

    Returns the new record, and the result if it lies on the scan. Without the scan there are no
    intensities, and the files that show the scan are removed, since they would be stale.
    """
    if not paths.labels.exists():
        paths.refuse_edited(record)
    labels, grid = read_labels(paths.labels, source.scan.affine if source else None)
    notes = []
    for label, name in mask_files({item.label: item.name for item in record.volumes}).items():
        if f"masks/{name}" in edited:
            notes.append(_lay_mask_over(labels, grid, label, paths["masks"] / name))
    others = (key for key in edited if key in DICOM_FORMATS or key.startswith("meshes/"))
    for name in (paths.images(record)[key].name for key in others):
        notes.append(f"{name} was edited and is kept, but the label file is what is measured")
    scan_grid = Grid(source.scan.shape, source.scan.affine) if source else None
    on_scan = bool(scan_grid and not grid_difference(grid, scan_grid))
    if source and source.record.sha256 != record.input.sha256:
        notes.append("the scan has changed since these labels were made")
    elif record.settings["grid"] == "input" and not on_scan:
        notes += _check_grid(paths, grid, scan_grid, record)
    if scan_grid and on_scan:
        grid = scan_grid
    elif scan_grid and not _are_parallel(grid, scan_grid):
        source = None
    kept = [k for k in record.files if k in ("labels", *_MODEL_ONLY, *edited) and paths[k].exists()]
    about = replace(
        record,
        volumes=_with_new_labels(record.volumes, labels),
        input=replace(record.input, size=source.record.size) if source else record.input,
        written_sha256=dict.fromkeys(edited, "") | record.written_sha256,
        files={kind: paths[kind].name for kind in kept},
        edited_sha256=edited,
        edit_notes=notes if edited else [],
    )
    shown = source or load_scan(paths.labels, Limits())
    result = Segmentation(shown, Labelled(labels, grid), about, extras=())
    measured = result.record
    if source is None:
        for item in measured.volumes:
            item.mean_intensity = item.sd_intensity = None
    impossible = _NEED_THE_SCAN if source is None else () if on_scan else _NEED_ITS_GRID
    not_dicom = DICOM_FORMATS if shown.scan.dicom is None else ()
    skipped = ("record", *kept, *_MODEL_ONLY, *impossible, *not_dicom)
    kinds = [k for k in dict.fromkeys([*ALWAYS, *record.files, *extras]) if k not in skipped]
    paths.check_free(kinds, ())
    for note in measured.edit_notes:
        _log.warning("%s: %s", paths.labels, note)
    return result.write_files(paths, measured, kinds, record), result if source else None


def _lay_mask_over(labels: NDArray[np.uint16], grid: Grid, label: int, path: Path) -> str:
    """Let an edited mask say where its structure lies, and return a note on that."""
    mask, own = read_labels(path, grid.affine)
    if difference := grid_difference(own, grid):
        raise InputError(f"{path}: was edited, and is not on its labels' grid: {difference}")
    labels[labels == label] = 0
    labels[mask != 0] = label
    return f"the edited mask {path.name} is measured in place of its label in the label file"


def _check_grid(paths: ResultPaths, grid: Grid, scan: Grid | None, record: Record) -> list[str]:
    """An editor may crop or resample the labels. One that loses their header spoils each volume."""
    recorded = record.input
    if sorted(grid.shape) != sorted(recorded.shape):
        return ["the edited labels have another grid than the scan, and are measured on their own"]
    if scan or not np.allclose(sorted(grid.spacing), sorted(recorded.spacing_mm), rtol=1e-3):
        raise InputError(
            f"{paths.labels}: was edited, and its header no longer places it on the scan; "
            "save it with the scan's affine"
        )
    return []


def _are_parallel(grid: Grid, other: Grid) -> bool:
    first, second = (g.affine[:3, :3] / g.spacing for g in (grid, other))
    return np.allclose(first, second, atol=1e-3)


def _with_new_labels(known: list[Structure], labels: NDArray[np.uint16]) -> list[Structure]:
    """A number that the model never gives gets a row too, so that nothing drawn is lost."""
    found = set(np.flatnonzero(volume.count_labels(labels)).tolist())
    added = sorted(found - {0, *(item.label for item in known)})
    return [*known, *(Structure(n, f"label_{n}", default_colour(n)) for n in added)]
