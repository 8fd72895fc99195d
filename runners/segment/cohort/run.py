"""Runs a cohort from start to end."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

from ...._common import drafts
from ...._common.errors import InputError, UsageError
from ...._common.progress import Monitor
from ..options import StudyOptions
from ..results.documents import write_bytes
from ..runner import ScanRunner
from . import bids, discovery, index, naming, outliers
from .discovery import FoundScan, absolute
from .review.page import page
from .rows import ScanRow, by_urgency, read_rows
from .table import table
from .tasks import ScanOutcome, Task, run_here, up_to_date

_log = logging.getLogger("voxwarp")


@dataclass(frozen=True)
class Cohort:
    """What one call of `Segmenter.segment_many` did.

    Scans are named by their paths below their common folder. The table and the page also cover
    what other calls put in the same folder.
    """

    results: dict[str, Path]  # the label files
    volumes: dict[str, dict[str, float]]  # millilitres by label name
    failed: dict[str, str]  # the cause
    kept: tuple[str, ...]  # those whose results were up to date
    outliers: dict[str, list[str]]  # why each deserves a look
    table: Path
    page: Path


def run_cohort(
    runner: ScanRunner, inputs: list[Path], folder: Path, study: StudyOptions, monitor: Monitor
) -> Cohort:
    options, folder, cluster = runner.options, absolute(folder), study.cluster
    if cluster is not None:  # the GPUs are the workers'
        runner = ScanRunner(replace(options, device="cpu"))
    scans, root = _find(list(map(absolute, inputs)), study, runner.channels(monitor), folder)
    model = None if options.model == "auto" else runner.model(options.model, monitor)
    results = naming.assign_results(scans, root, folder, model, study.bids)
    tasks = [Task(s.paths, folder, r, study.series) for s, r in zip(scans, results, strict=True)]
    outcomes: dict[Task, ScanOutcome] = {}
    for checked, task in enumerate(tasks):
        monitor.step("checking earlier results", checked + 1, len(tasks))
        if (outcome := up_to_date(runner, task, monitor)) is not None:
            _note(outcomes, task, outcome)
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


def _find(
    inputs: list[Path], study: StudyOptions, channels: int, folder: Path
) -> tuple[list[FoundScan], Path | None]:
    """Return the scans, and the study's root."""
    root: Path | None
    if study.bids:
        if len(inputs) != 1 or study.root:
            raise UsageError("--bids takes one data set, which is its own root")
        scans, root = bids.find_scans(inputs[0], study), bids.dataset_of(inputs[0])
        bids.check_output(folder)
    else:
        for given in filter(bids.is_dataset, inputs):
            hint = "add --bids to label only its anatomical scans, and to write derivatives"
            _log.warning("%s: is a BIDS data set; %s", given, hint)
        scans = discovery.find_scans(inputs, study, channels, folder)
        root = discovery.study_root(inputs, study.root, scans, folder)
    if not scans:
        which = " that the patterns let through" * bool(study.include or study.exclude)
        listed = ", ".join(map(str, inputs)) or "the input"
        raise InputError(f"{listed}: holds no {'anatomical ' * study.bids}scans{which}")
    return scans, root


def _note(outcomes: dict[Task, ScanOutcome], task: Task, outcome: ScanOutcome) -> None:
    outcomes[task] = outcome
    if outcome.error:
        _log.error("%s", outcome.error)


def _report(folder: Path, outcomes: dict[Task, ScanOutcome]) -> list[ScanRow]:
    """Write the table and the page. Runs take turns, so the last to end covers all results."""
    with index.locked(folder) as known:
        for own in known.results.values():  # a failed scan that was since removed is forgotten
            for source, result in own.items():
                if result in known.failed and not os.path.lexists(source):
                    del known.failed[result]
        for task, outcome in outcomes.items():
            known.failed.pop(task.labels, None)
            if outcome.error:
                known.failed[task.labels] = outcome.error
        rows = read_rows(folder, known)
        groups = outliers.like_scans(rows)
        for group in groups:
            outliers.mark_outliers(group)
        bids.write_sidecars(folder, rows)
        write_bytes(folder / index.TABLE, table(rows))
        write_bytes(folder / index.PAGE, page(folder, known.id, rows, groups))
    return rows


def _summary(
    folder: Path, names: dict[Task, str], outcomes: dict[Task, ScanOutcome], rows: list[ScanRow]
) -> Cohort:
    own = [(name, task, outcomes[task]) for task, name in names.items()]
    done = {task.labels: name for name, task, outcome in own if outcome.record}
    return Cohort(
        results={name: folder / labels for labels, name in done.items()},
        volumes={name: outcome.record.millilitres for name, _, outcome in own if outcome.record},
        failed={name: outcome.error for name, _, outcome in own if outcome.error},
        kept=tuple(name for name, _, outcome in own if outcome.kept),
        outliers={
            done[r.labels]: r.notes for r in by_urgency(rows) if r.labels in done and r.notes
        },
        table=folder / index.TABLE,
        page=folder / index.PAGE,
    )
