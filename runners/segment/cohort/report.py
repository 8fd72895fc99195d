"""Writes a folder's tables, methods and review page from the results that lie in it."""

from __future__ import annotations

import logging
import os
import threading
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...._common.errors import InputError
from ...._common.progress import Monitor, Progress
from ..results.documents import write_bytes
from . import bids, derivative, index, outliers, ratings, upgrade
from .discovery import absolute
from .index import CohortIndex
from .methods import METHODS, write_methods
from .places import StudyPlaces
from .removal import mark_removed
from .review import slices
from .review.page import page
from .rows import ScanRow, read_results, with_failures
from .table import write_tables

_log = logging.getLogger("voxwarp")


@dataclass(frozen=True)
class FolderReport:
    id: str  # the cohort's
    rows: list[ScanRow]
    groups: list[list[ScanRow]]  # of like scans
    cautions: list[str]  # what a reader of the tables or a sender of the folder must know


def rebuild_tables(
    folder: str | os.PathLike[str],
    *,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> dict[str, Any]:
    """Write a cohort's tables, methods and page anew, with the edits and ratings that it holds.

    This needs neither the scans nor the model. Returns what `voxwarp table --json` prints.
    """
    path = Path(folder).expanduser()
    report = update_folder(path, Monitor(progress, cancel), thorough=True)
    for caution in report.cautions:
        _log.warning("%s", caution)
    files = {"table": index.TABLE, "measures": index.MEASURES, "methods": METHODS}
    return {
        **{kind: path / name for kind, name in (files | {"page": index.PAGE}).items()},
        "statuses": dict(Counter(row.status for row in report.rows)),
        "rated": sum(bool(row.verdict) for row in report.rows),
        "cautions": report.cautions,
    }


def update_folder(folder: Path, monitor: Monitor, *, thorough: bool) -> FolderReport:
    """Write the report of a folder that a cohort was labelled into."""
    if not os.path.isfile(folder / index.INDEX):  # noqa: PTH113 (it never raises)
        inner = folder / bids.DERIVATIVE
        hint = f"; try {inner}" if os.path.isfile(inner / index.INDEX) else ""  # noqa: PTH113
        raise InputError(f"{folder}: is not a folder of results: it has no {index.INDEX}{hint}")
    folder = absolute(folder)
    with upgrade.opened(folder) as known:
        ratings.import_exports(folder, known)
        return write_report(folder, known, StudyPlaces(known, folder), monitor, thorough=thorough)


def write_report(
    folder: Path,
    known: CohortIndex,
    places: StudyPlaces,
    monitor: Monitor,
    *,
    thorough: bool = False,
    searched: Collection[Path] = (),
    added: Collection[str] = (),
) -> FolderReport:
    """The caller holds the index, so the last of several runs to end covers all their results."""
    results = read_results(folder, known, places, monitor, thorough=thorough)
    mark_removed(known, places, results, searched, added, everywhere=thorough)
    if thorough:
        slices.remove_orphans(folder, (path for e in known.scans for path in e.results.values()))
    rows = with_failures(results, known)
    with ratings.locked(folder) as book:
        for row in rows:
            row.rating = book.ratings.get(row.key, row.rating)
    groups = outliers.like_scans(rows)
    for group in groups:
        outliers.mark_outliers(group)
    if entry := next((entry for entry in known.scans if entry.bids), None):
        root = places.root(entry.root)
        subjects = {row.subject for row in rows}
        if root and (people := bids.read_participants(root)) is not None:
            known.participants = {label: people[label] for label in people if label in subjects}
            if people and (unlisted := sorted(subjects - {"", *people})):
                listed = ", ".join(f"sub-{label}" for label in unlisted[:5])
                _log.warning(
                    "participants.tsv has no row for %s", listed + ", ..." * (len(unlisted) > 5)
                )
        derivative.describe(folder, known.links.get(entry.root))
        derivative.write_sidecars(folder, rows)
    write_tables(folder, rows, known.participants)
    write_methods(
        folder, rows, len({row.entry for row in results if row.entry and row.entry.removed})
    )
    report = FolderReport(known.id, rows, groups, [*_mixtures(rows), *_old_pictures(results)])
    write_bytes(folder / index.PAGE, page(folder.name, known.id, rows, groups))
    return report


def _mixtures(rows: Sequence[ScanRow]) -> list[str]:
    done, cautions = [row for row in rows if row.summary], []
    kinds = {"models": Counter(row.model for row in done)}
    for model in list(kinds["models"]):
        own = [row for row in done if row.model == model]
        kinds[f"weights of {model}"] = Counter(row.weights for row in own)
        kinds[f"contrasts for {model}"] = Counter(row.contrast for row in own)
    for kind, counts in kinds.items():
        if len(counts) > 1:
            listed = ", ".join(f"{name} ({count})" for name, count in counts.most_common())
            cautions.append(
                f"the tables mix {kind}: {listed}; their volumes are not comparable, so choose "
                "rows by that column"
            )
    return cautions


def _old_pictures(results: Sequence[ScanRow]) -> list[str]:
    records = [row.about for row in results if row.about and "preview" in row.about.files]
    if not (count := sum(not record.face_hidden for record in records)):
        return []
    return [
        f"the pictures of {count} results are from an earlier release, and may show faces; "
        "label their scans again, or delete those results, before you share the folder"
    ]
