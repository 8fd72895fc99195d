"""Runs a cohort from start to end."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ...._common import drafts
from ...._common.errors import InputError, UsageError
from ...._common.progress import Monitor
from ..options import StudyOptions
from ..recipes import Recipe
from ..results.documents import shareable
from ..runner import ScanRunner
from . import bids, derivative, discovery, index, naming, ratings, upgrade
from .cluster import run_on_cluster
from .discovery import FoundScan, absolute
from .index import AUTO, CohortIndex
from .report import write_report
from .review import slices
from .rows import ScanRow
from .tasks import Task, run_here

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
    kept: tuple[str, ...]  # those that were not labelled again
    edited: tuple[str, ...]  # those of `kept` that someone has corrected
    outliers: dict[str, list[str]]  # why each deserves a look
    cautions: list[str]  # such as that the table mixes models
    table: Path
    page: Path


def run_cohort(
    runner: ScanRunner, inputs: list[Path], folder: Path, study: StudyOptions, monitor: Monitor
) -> Cohort:
    options, folder, inputs = runner.options, absolute(folder), list(map(absolute, inputs))
    if study.cluster is not None:  # the GPUs are the workers'
        runner = ScanRunner(replace(options, device="cpu"))
    runner.channels(monitor)
    recipe = None if options.model == AUTO else runner.pipeline(options.model, monitor).recipe
    scans, root = _find(inputs, study, recipe, folder)
    with upgrade.opened(folder) as opened:
        ratings.import_exports(opened)
        names, tasks = naming.Naming(opened), {}
        model = names.model(recipe) if recipe else AUTO
        for scan, entry in zip(scans, names.entries(scans, root, study), strict=True):
            results = names.results(entry, scan, model)
            choices = {options.model: results[model]} if recipe else results
            tasks[scan] = Task(scan, folder, choices, study, scan.problem)
        if study.bids and root:  # A run that is interrupted must leave a valid derivative too.
            derivative.describe(folder, opened.index.links.get(opened.register(root)), root.name)
    for checked, task in enumerate(tasks.values(), 1):
        monitor.step("checking earlier results", checked, len(tasks))
        task.check_earlier(runner, monitor)
        if task.error:
            _log.error("%s", task.error)
    if todo := [task for task in tasks.values() if not (task.record or task.error)]:
        if kept := sum(task.kept for task in tasks.values()):
            _log.info("%d of %d scans are done already", kept, len(tasks))
        if study.cluster is None:
            finished = run_here(runner, todo, monitor)
        else:
            finished = run_on_cluster(study.cluster, options, todo, monitor)
        monitor.step("scans", 0, len(todo))
        for count, task in enumerate(finished, 1):
            tasks[task.scan] = task
            if task.error:
                _log.error("%s", task.error)
            monitor.step("scans", count, len(todo))
    parents = {(folder / path).parent for task in tasks.values() for path in task.results.values()}
    for parent in (*parents, folder / slices.FOLDER):
        drafts.remove_abandoned(parent)
    with upgrade.opened(folder) as opened:
        _note_failures(opened.index, model, tasks.values(), [folder, *filter(None, [root])])
        chosen = study.participant_label and bids.subjects(inputs[0], study.participant_label)
        report = write_report(opened, monitor, chosen or inputs, names.added)
    for caution in report.cautions:
        _log.warning("%s", caution)
    common = discovery.common_folder([scan.stem.parent for scan in scans])
    named = dict(zip(naming.scan_names(scans, common), map(tasks.__getitem__, scans), strict=True))
    records = {name: task.record for name, task in named.items() if task.record}
    done = {named[name].labels: name for name in records}
    doubtful = (row for row in report.rows if row.labels in done and row.notes)
    return Cohort(
        results={name: folder / labels for labels, name in done.items()},
        volumes={name: record.millilitres for name, record in records.items()},
        failed={name: task.error for name, task in named.items() if task.error},
        kept=tuple(name for name, task in named.items() if task.kept),
        edited=tuple(name for name, record in records.items() if record.edited_sha256),
        outliers={done[row.labels]: row.notes for row in sorted(doubtful, key=ScanRow.urgency)},
        cautions=report.cautions,
        table=folder / index.TABLE,
        page=folder / index.PAGE,
    )


def _find(
    inputs: list[Path], study: StudyOptions, recipe: Recipe | None, folder: Path
) -> tuple[list[FoundScan], Path | None]:
    """Return the scans, and the study's root."""
    root: Path | None
    if study.bids:
        if len(inputs) != 1 or study.root:
            raise UsageError("--bids takes one data set, which is its own root")
        scans, root = bids.find_scans(inputs[0], study, recipe), bids.dataset_of(inputs[0])
        bids.read_description(folder)
    else:
        for given in inputs:
            if os.path.isfile(given / bids.DESCRIPTION) and any(given.glob("sub-*")):  # noqa: PTH113
                hint = "add --bids to label only its anatomical scans, and to write derivatives"
                _log.warning("%s: is a BIDS data set; %s", given, hint)
        scans = discovery.find_scans(inputs, study, recipe.channels if recipe else 1, folder)
        root = discovery.study_root(inputs, study.root, scans, folder)
    if not scans:
        which = " that the patterns let through" * bool(study.include or study.exclude)
        listed = ", ".join(map(str, inputs)) or "the input"
        raise InputError(f"{listed}: holds no {'anatomical ' * study.bids}scans{which}")
    return scans, root


def _note_failures(known: CohortIndex, model: str, tasks: Iterable[Task], hide: list[Path]) -> None:
    """Put into the index why scans failed, without the paths of the folders in `hide`."""
    owners = {path: entry for entry in known.scans for path in entry.results.values()}
    for task in tasks:
        entry = owners[next(iter(task.results.values()))]
        solved = [key for key, path in entry.results.items() if path == task.labels]
        for key in (model, *solved, *[AUTO] * bool(task.record)):
            entry.failed.pop(key, None)
        if task.error and not task.labels:
            entry.failed[model if model in entry.results else AUTO] = shareable(task.error, *hide)
