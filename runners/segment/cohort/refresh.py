"""Measures and draws a cohort's result again, from the labels that lie in the folder."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from ...._common.errors import InputError, UsageError
from ..files.scan import Limits
from ..results.edits import refuse_edited
from ..results.loading import LoadedScan, load_scan
from ..results.paths import ResultPaths
from ..results.record import Record
from ..results.updating import update_result
from .review import slices


def refresh(
    folder: Path,
    labels: str,
    record: Record,
    edited: dict[str, str],
    source: LoadedScan | None,
    extras: Sequence[str] = (),
) -> Record:
    """Rewrite a result's side files and slices. The caller holds the result's lock."""
    paths, stored = ResultPaths(folder / labels), slices.slices_path(folder, labels)
    if not paths.labels.exists():
        refuse_edited(paths, record)
    record, result = update_result(paths, record, edited, source, ["preview", *extras])
    if result:
        slices.write_slices(stored, result.planes(), record)
    else:
        stored.unlink(missing_ok=True)
    return record


def scan_of(record: Record, files: Sequence[Path]) -> LoadedScan | None:
    """Read a result's scan from `files`, if it can be read. No model is needed."""
    with contextlib.suppress(InputError, UsageError):
        limits = Limits(record.input.channels)
        return load_scan(list(files), limits, record.input.series) if files else None
    return None
