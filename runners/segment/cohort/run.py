"""A cohort from start to end."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...._common.errors import InputError
from ...._common.progress import Monitor
from ..results import records
from ..runner import ScanRunner
from . import index, report
from .discovery import find_cases
from .tasks import ScanOutcome, Task, run_here, up_to_date

_log = logging.getLogger("voxwarp")


@dataclass(frozen=True)
class Cohort:
    """What `Segmenter.segment_many` did. Scans go by their paths below their common folder."""

    results: dict[str, Path]  # the label files
    volumes: dict[str, dict[str, float]]  # millilitres by label name
    failed: dict[str, str]  # the cause
    kept: tuple[str, ...]  # those whose results were up to date
    outliers: dict[str, list[str]]  # why each deserves a look
    table: Path
    page: Path


def run_cohort(
    runner: ScanRunner,
    inputs: Sequence[Path],
    folder: Path,
    series: str | None,
    cluster: str | None,
    monitor: Monitor,
) -> Cohort:
    options = runner.options
    if cluster is not None:  # the GPUs are the workers'
        runner = ScanRunner(replace(options, device="cpu"))
    folder, automatic = folder.absolute(), options.model == "auto"
    cases = find_cases(inputs, runner.channels(monitor), folder)
    if not cases:
        raise InputError(f"{', '.join(map(str, inputs)) or 'the input'}: holds no scans")
    suffix = "seg" if automatic else runner.model(options.model, monitor).name
    paths = index.assign_results(cases, folder, suffix)
    tasks = [Task(case.paths, result, series) for case, result in zip(cases, paths, strict=True)]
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
    index.remove_drafts(paths)
    stems = index.relative_stems(cases)
    twice = {stem for stem, count in Counter(stems).items() if count > 1}
    names = [
        Path(stem).with_name(task.paths[0].name).as_posix() if stem in twice else stem
        for stem, task in zip(stems, tasks, strict=True)
    ]
    rows = [report.ScanRow(n, t, outcomes[t]) for n, t in zip(names, tasks, strict=True)]
    return _report(rows, folder)


def _note(outcomes: dict[Task, ScanOutcome], task: Task, outcome: ScanOutcome) -> None:
    outcomes[task] = outcome
    if outcome.error:
        _log.error("%s", outcome.error)


def _report(rows: list[report.ScanRow], folder: Path) -> Cohort:
    report.mark_outliers(rows)
    records.write_bytes(folder / index.TABLE, report.table(rows, folder))
    records.write_bytes(folder / index.PAGE, report.page(rows, folder))
    done = [row for row in rows if row.outcome.record]
    return Cohort(
        results={row.name: row.task.result.labels for row in done},
        volumes={row.name: row.volumes for row in done},
        failed={row.name: row.outcome.error for row in rows if row.outcome.error},
        kept=tuple(row.name for row in done if row.outcome.kept),
        outliers={row.name: row.notes for row in report.by_urgency(done) if row.notes},
        table=folder / index.TABLE,
        page=folder / index.PAGE,
    )
