"""Writes a folder's tables, methods and review page from the results that lie in it."""

from __future__ import annotations

import logging
import os
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...._common.errors import InputError, abridged
from ...._common.progress import Monitor, Progress
from ..results.documents import write_if_changed
from ..runner import AUTO_MODELS
from . import bids, derivative, index, outliers, ratings, upgrade
from .discovery import absolute
from .folder import CohortFolder
from .methods import METHODS, write_methods
from .review import slices
from .review.page import page
from .rows import ScanRow
from .summaries import read_results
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
    with upgrade.opened(absolute(folder)) as opened:
        ratings.import_exports(opened)
        return write_report(opened, monitor, None if thorough else ())


def write_report(
    folder: CohortFolder,
    monitor: Monitor,
    searched: Collection[Path] | None,
    added: Collection[str] = (),
) -> FolderReport:
    """Cover all results, and so those of every run that has ended before this one.

    A run passes the inputs that it `searched`, and the names of the scans that it `added`. Without
    `searched`, every result and every study is looked at thoroughly.
    """
    path, known = folder.path, folder.index
    results = read_results(folder, monitor, thorough=searched is None)
    contents = {
        row.entry: row.about.input.sha256 for row in results if row.entry and not row.failed
    }
    folder.mark_removed(contents, searched, added)
    for entry in known.scans if searched is None else ():
        for labels in (own for own in entry.results.values() if not os.path.lexists(path / own)):
            (path / slices.slices_name(labels)).unlink(missing_ok=True)
    rows = _with_failures(results, known.scans)
    with ratings.locked(path) as book:
        for row in rows:
            row.key = known.former_paths.get(row.labels, row.labels)
            row.rating = book.ratings.get(row.key, row.rating)
    groups = outliers.like_scans(rows)
    for group in groups:
        outliers.mark_outliers(group)
    if dataset := next((entry.root for entry in known.scans if entry.bids), None):
        root, subjects = folder.root(dataset), {row.entity("sub") for row in rows}
        if root and (people := bids.read_participants(root)) is not None:
            known.participants = {label: people[label] for label in people if label in subjects}
            if people and (unlisted := sorted(subjects - {"", *people})):
                listed = abridged([f"sub-{label}" for label in unlisted])
                _log.warning("participants.tsv has no row for %s", listed)
        derivative.describe(path, known.links.get(dataset), root.name if root else "")
        derivative.write_sidecars(path, rows)
    write_tables(path, rows, known.participants)
    write_methods(path, rows, len({r.entry for r in results if r.entry and r.entry.removed}))
    write_if_changed(path / index.PAGE, page(path.name, known.id, rows, groups))
    return FolderReport(known.id, rows, groups, list(_cautions(rows, results)))


def _with_failures(results: list[ScanRow], scans: Sequence[index.ScanEntry]) -> list[ScanRow]:
    """Return the tables' rows. A scan that another run is still at has none yet."""
    rows = {row.labels: row for row in results if not (row.entry and row.entry.removed)}
    for entry in (entry for entry in scans if entry.failed and not entry.removed):
        for model, error in entry.failed.items():
            earlier = map(entry.results.get, AUTO_MODELS if model == index.AUTO else ())
            labels = next((p for p in earlier if p and p in rows), entry.failed_path(model))
            if labels and not (labels in rows and rows[labels].edited):
                rows[labels] = ScanRow(
                    name=entry.name, labels=labels, model=model, error=error, entry=entry
                )
    return sorted(rows.values(), key=lambda row: (row.name.split("/"), row.labels))


def _cautions(rows: Sequence[ScanRow], results: Sequence[ScanRow]) -> Iterator[str]:
    done = [row for row in rows if not row.failed]
    kinds = {"models": Counter(row.model for row in done)}
    for model in list(kinds["models"]):
        own = [row for row in done if row.model == model]
        kinds[f"weights of {model}"] = Counter(row.weights for row in own)
        kinds[f"contrasts for {model}"] = Counter(row.contrast for row in own)
    for kind, counts in kinds.items():
        if len(counts) > 1:
            listed = ", ".join(f"{name} ({count})" for name, count in counts.most_common())
            yield (
                f"the tables mix {kind}: {listed}; their volumes are not comparable, so choose "
                "rows by that column"
            )
    if count := sum("preview" in r.about.files and not r.about.face_hidden for r in results):
        yield (
            f"the pictures of {count} results are from an earlier release, and may show faces; "
            "label their scans again, or delete those results, before you share the folder"
        )
