"""Runs a cohort from start to end."""

from __future__ import annotations

import logging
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
from .discovery import FoundScan, absolute
from .index import AUTO, CohortIndex
from .places import StudyPlaces
from .report import write_report
from .review import slices
from .rows import ScanRow, by_urgency
from .tasks import ScanOutcome, Task, check_earlier, run_here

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
    recipe = None if options.model == AUTO else runner.model(options.model, monitor)
    scans, root = _find(inputs, study, recipe, folder)
    with upgrade.opened(folder) as known:
        ratings.import_exports(folder, known)
        model, names = (
            known.model_name(recipe, folder) if recipe else AUTO,
            naming.Naming(known, folder),
        )
        tasks = []
        for scan, entry in zip(scans, names.entries(scans, root, study), strict=True):
            results = names.results(entry, scan, model)
            choices = {options.model: results[model]} if recipe else results
            tasks.append(Task(scan, folder, tuple(choices.items()), study.series, study.overwrite))
        if study.bids and root:
            derivative.describe(folder, known.links.get(index.place_of(root)), root.name)
    outcomes: dict[Task, ScanOutcome] = {}
    for checked, task in enumerate(tasks):
        monitor.step("checking earlier results", checked + 1, len(tasks))
        if (outcome := check_earlier(runner, task, monitor)) is not None:
            _note(outcomes, task, outcome)
    if todo := [task for task in tasks if task not in outcomes]:
        if outcomes:
            _log.info("%d of %d scans are done already", len(outcomes), len(tasks))
        if study.cluster is None:
            finished = run_here(runner, todo, monitor)
        else:
            from .cluster import run_on_cluster

            finished = run_on_cluster(study.cluster, options, todo, monitor)
        monitor.step("scans", 0, len(todo))
        for count, (task, outcome) in enumerate(finished, 1):
            _note(outcomes, task, outcome)
            monitor.step("scans", count, len(todo))
    parents = {(folder / path).parent for task in tasks for _, path in task.results}
    for parent in (*parents, folder / slices.FOLDER):
        drafts.remove_abandoned(parent)
    with upgrade.opened(folder) as known:
        _note_failures(known, model, outcomes, [folder, *filter(None, [root])])
        places = StudyPlaces(known, folder)
        searched = (
            bids.subjects(inputs[0], study.participant_label) if study.participant_label else inputs
        )
        report = write_report(folder, known, places, monitor, searched=searched, added=names.added)
    for caution in report.cautions:
        _log.warning("%s", caution)
    common = discovery.common_folder([scan.stem.parent for scan in scans])
    own = dict(zip(naming.scan_names(scans, common), map(outcomes.__getitem__, tasks), strict=True))
    return _summary(folder, own, report.rows, report.cautions)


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
        for given in filter(bids.is_dataset, inputs):
            hint = "add --bids to label only its anatomical scans, and to write derivatives"
            _log.warning("%s: is a BIDS data set; %s", given, hint)
        scans = discovery.find_scans(inputs, study, recipe.channels if recipe else 1, folder)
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


def _note_failures(
    known: CohortIndex, model: str, outcomes: dict[Task, ScanOutcome], private: list[Path]
) -> None:
    """Put into the index why scans failed, without the `private` folders' paths."""
    owners = {path: entry for entry in known.scans for path in entry.results.values()}
    for task, outcome in outcomes.items():
        entry = owners[task.results[0][1]]
        solved = [key for key, path in entry.results.items() if path == outcome.labels]
        for key in (model, *solved, *[AUTO] * bool(outcome.record)):
            entry.failed.pop(key, None)
        if outcome.error and not outcome.labels:
            key = model if model in entry.results else AUTO
            entry.failed[key] = shareable(outcome.error, *private)


def _summary(
    folder: Path, outcomes: dict[str, ScanOutcome], rows: list[ScanRow], cautions: list[str]
) -> Cohort:
    records = {name: outcome.record for name, outcome in outcomes.items() if outcome.record}
    done = {outcomes[name].labels: name for name in records}
    return Cohort(
        results={name: folder / labels for labels, name in done.items()},
        volumes={name: record.millilitres for name, record in records.items()},
        failed={name: outcome.error for name, outcome in outcomes.items() if outcome.error},
        kept=tuple(name for name, outcome in outcomes.items() if outcome.kept),
        edited=tuple(name for name, record in records.items() if record.edited_sha256),
        outliers={
            done[r.labels]: r.notes for r in by_urgency(rows) if r.labels in done and r.notes
        },
        cautions=cautions,
        table=folder / index.TABLE,
        page=folder / index.PAGE,
    )
