"""A cohort from start to end."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

from ...._common import drafts
from ...._common.errors import InputError
from ...._common.progress import Monitor
from ..results import records
from ..runner import ScanRunner
from . import bids, discovery, index, naming, outliers
from .discovery import FoundScan, Selection
from .review.page import page
from .rows import ScanRow, by_urgency, read_rows
from .table import table
from .tasks import ScanOutcome, Task, add_slices, run_here, up_to_date

_log = logging.getLogger("voxwarp")


@dataclass(frozen=True)
class Cohort:
    """What one call of `Segmenter.segment_many` did. Its scans go by their paths below their common
    folder. The table and the page also cover what other calls put in the same folder."""

    results: dict[str, Path]  # the label files
    volumes: dict[str, dict[str, float]]  # millilitres by label name
    failed: dict[str, str]  # the cause
    kept: tuple[str, ...]  # those whose results were up to date
    outliers: dict[str, list[str]]  # why each deserves a look
    table: Path
    page: Path


def run_cohort(
    runner: ScanRunner,
    selection: Selection,
    folder: Path,
    series: str | None,
    cluster: str | None,
    monitor: Monitor,
) -> Cohort:
    options, folder = runner.options, folder.absolute()
    if cluster is not None:  # the GPUs are the workers'
        runner = ScanRunner(replace(options, device="cpu"))
    scans = _find(selection, runner.channels(monitor), folder)
    model = None if options.model == "auto" else runner.model(options.model, monitor)
    results = naming.assign_results(selection, scans, folder, model)
    tasks = [Task(s.paths, folder, r, series) for s, r in zip(scans, results, strict=True)]
    outcomes: dict[Task, ScanOutcome] = {}
    for checked, task in enumerate(tasks):
        monitor.step("checking earlier results", checked + 1, len(tasks))
        if (outcome := up_to_date(runner, task, monitor)) is not None:
            _note(outcomes, task, add_slices(runner, task, outcome, monitor))
    if todo := [task for task in tasks if task not in outcomes]:
        if outcomes:
            _log.info("%d of %d scans are done already", len(outcomes), len(tasks))
        if cluster is None:
            finished = run_here(runner, todo, monitor)
        else:
            from .cluster import run_on_cluster

            finished = run_on_cluster(cluster, options, todo, monitor)
        monitor.step("scans", 0, len(todo))
        for count, (task, outcome) in enumerate(finished, 1):
            _note(outcomes, task, outcome)
            monitor.step("scans", count, len(todo))
    for parent in {path.parent for task in tasks for path in (task.result.labels, task.slices)}:
        drafts.remove_abandoned(parent)
    rows = _report(folder, outcomes)
    names = naming.scan_names(scans, discovery.common_folder([scan.stem.parent for scan in scans]))
    return _summary(folder, dict(zip(tasks, names, strict=True)), outcomes, rows)


def _find(selection: Selection, channels: int, folder: Path) -> list[FoundScan]:
    if selection.bids:
        scans = bids.find_scans(selection)
    else:
        bids.hint(selection)
        scans = discovery.find_scans(selection, channels, folder)
    if not scans:
        which = " that the patterns let through" * bool(selection.include or selection.exclude)
        given = ", ".join(map(str, selection.inputs)) or "the input"
        raise InputError(f"{given}: holds no {'anatomical ' * selection.bids}scans{which}")
    return scans


def _note(outcomes: dict[Task, ScanOutcome], task: Task, outcome: ScanOutcome) -> None:
    outcomes[task] = outcome
    if outcome.error:
        _log.error("%s", outcome.error)


def _report(folder: Path, outcomes: dict[Task, ScanOutcome]) -> list[ScanRow]:
    """Runs take turns at this, so the last to end sees all the others' results."""
    with index.locked(folder) as known:
        for own in known.results.values():  # a failed scan that was since removed is forgotten
            for source, result in own.items():
                if result in known.failed and not os.path.lexists(source):
                    del known.failed[result]
        for task, outcome in outcomes.items():
            known.failed.pop(task.labels, None)
            if outcome.error:
                known.failed[task.labels] = outcome.error
        known.save()
        rows = read_rows(folder, known)
        groups = outliers.like_scans(rows)
        for group in groups:
            outliers.mark_outliers(group)
        bids.write_sidecars(folder, rows)
        records.write_bytes(folder / index.TABLE, table(rows))
        records.write_bytes(folder / index.PAGE, page(folder, known.id, rows, groups))
    return rows


def _summary(
    folder: Path, names: dict[Task, str], outcomes: dict[Task, ScanOutcome], rows: list[ScanRow]
) -> Cohort:
    own = [(name, task, outcomes[task]) for task, name in names.items()]
    done = {task.labels: name for name, task, outcome in own if outcome.record}
    return Cohort(
        results={name: folder / labels for labels, name in done.items()},
        volumes={
            name: {item["name"]: item["ml"] for item in outcome.record["volumes"]}
            for name, _, outcome in own
            if outcome.record
        },
        failed={name: outcome.error for name, _, outcome in own if outcome.error},
        kept=tuple(name for name, _, outcome in own if outcome.kept),
        outliers={
            done[r.labels]: r.notes for r in by_urgency(rows) if r.labels in done and r.notes
        },
        table=folder / index.TABLE,
        page=folder / index.PAGE,
    )
