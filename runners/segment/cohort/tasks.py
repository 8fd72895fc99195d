"""Checks, labels and saves the scans of a cohort in this process."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...._common.errors import Cancelled, InputError, OutputError, UsageError, VoxwarpError
from ...._common.progress import Monitor
from ..results.edits import edited_images
from ..results.loading import LoadedScan
from ..results.paths import ResultPaths
from ..results.record import Record
from ..results.result import Segmentation
from ..runner import ScanRunner
from . import index
from .discovery import FoundScan
from .refresh import refresh, scan_of
from .review import slices

T = TypeVar("T")
_log = logging.getLogger("voxwarp")


@dataclass(frozen=True)
class Task:
    scan: FoundScan
    folder: Path  # the cohort's
    results: tuple[tuple[str, str], ...]  # each model that may run, and its result below the folder
    series: str | None
    overwrite: bool

    def labels(self, runner: ScanRunner, record: Record) -> str:
        """Return where the result goes for the kind of scan that a record describes."""
        return dict(self.results)[runner.choose(record.input)]


@dataclass(frozen=True)
class ScanOutcome:
    """The record of a finished scan, or why there is none."""

    labels: str = ""  # with an error, the earlier result whose files are at fault
    record: Record | None = None
    error: str | None = None
    kept: bool = False  # an earlier run's result was up to date, or was edited


def check_earlier(runner: ScanRunner, task: Task, monitor: Monitor) -> ScanOutcome | None:
    """Return the outcome of a scan that is not to be labelled, or None."""
    if task.scan.problem:
        return ScanOutcome(error=task.scan.problem)
    for labels in dict.fromkeys(path for _, path in task.results):
        paths = ResultPaths(task.folder / labels)
        if not paths.any_exists():
            continue
        with index.saving(task.folder, labels):
            try:
                record = paths.record()
                if record and task.labels(runner, record) != labels:
                    continue
                edited = edited_images(paths, record) if record else {}
                if record and edited and not task.overwrite:
                    return _keep_edited(runner, task, labels, record, edited)
            except (InputError, OutputError) as error:
                return None if task.overwrite else ScanOutcome(labels, error=str(error))
            if record is None:
                return None if task.overwrite else _refuse_unknown(paths.labels)
            if edited or record.edited_sha256:
                return None
            return _guarded(task, partial(_keep_if_current, runner, task, labels, record, monitor))
    return None


def _refuse_unknown(labels: Path) -> ScanOutcome | None:
    if not labels.is_file() or not labels.stat().st_size:
        return None
    cause = "has lost its record, and may have been edited; move it, or replace it with --overwrite"
    return ScanOutcome(error=f"{labels}: {cause}")


def _keep_edited(
    runner: ScanRunner, task: Task, labels: str, record: Record, edited: dict[str, str]
) -> ScanOutcome:
    extras = [kind for kind in runner.options.extras if kind != "probabilities"]
    has_pictures = slices.are_current(slices.slices_path(task.folder, labels), record)
    is_measured = edited == record.edited_sha256 and has_pictures
    if not (is_measured and _is_whole(task, labels, record, extras)):
        source = scan_of(record, task.scan.paths)
        record = refresh(task.folder, labels, record, edited, source, extras)
    _log.info("%s: was edited, so it is kept and measured", task.folder / labels)
    return ScanOutcome(labels, record, kept=True)


def _keep_if_current(
    runner: ScanRunner, task: Task, labels: str, record: Record, monitor: Monitor
) -> ScanOutcome | None:
    if record.input.series != task.series or not runner.would_repeat(record, monitor):
        return None
    if not _is_whole(task, labels, record, runner.options.extras):
        return None
    if not slices.are_current(slices.slices_path(task.folder, labels), record):
        source = runner.read(task.scan.paths, record.input.channels, task.series)
        record = refresh(task.folder, labels, record, {}, source)
    return ScanOutcome(labels, record, kept=True)


def _is_whole(task: Task, labels: str, record: Record, extras: Sequence[str]) -> bool:
    """Whether all of a result's files are there, and its scan is the one that the record names."""
    paths, sizes = ResultPaths(task.folder / labels), record.file_bytes
    try:
        return (
            sizes.keys() >= {"preview", *extras}
            and all(paths.size(kind, record) == size for kind, size in sizes.items())
            and record.input.matches(task.scan.paths)
        )
    except (OSError, KeyError, InputError):
        return False


def run_one(runner: ScanRunner, task: Task, monitor: Monitor) -> ScanOutcome:
    loaded = _read(runner, task, runner.channels(monitor))
    return _save(runner, task, _label(runner, task, loaded, monitor))


def run_here(
    runner: ScanRunner, tasks: Sequence[Task], monitor: Monitor
) -> Iterator[tuple[Task, ScanOutcome]]:
    """While one scan is labelled, the next is read and the last is written."""
    if runner.options.max_memory:  # the limit is for one scan at a time
        yield from ((task, run_one(runner, task, monitor)) for task in tasks)
        return
    channels = runner.channels(monitor)
    writing: tuple[Task, Future[ScanOutcome]] | None = None
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        reading = reader.submit(_read, runner, tasks[0], channels)
        for task, following in zip(tasks, [*tasks[1:], None], strict=True):
            loaded = reading.result()
            if following is not None:
                reading = reader.submit(_read, runner, following, channels)
            result = _label(runner, task, loaded, monitor)
            if writing is not None:
                yield writing[0], writing[1].result()
            writing = task, writer.submit(_save, runner, task, result)
            del loaded, result
        if writing is not None:
            yield writing[0], writing[1].result()


def _read(runner: ScanRunner, task: Task, channels: int) -> LoadedScan | ScanOutcome:
    try:
        return _guarded(task, lambda: runner.read(task.scan.paths, channels, task.series))
    except UsageError as error:
        return ScanOutcome(error=f"{task.scan.paths[0]}: {error}")


def _label(
    runner: ScanRunner, task: Task, loaded: LoadedScan | ScanOutcome, monitor: Monitor
) -> Segmentation | ScanOutcome:
    if isinstance(loaded, ScanOutcome):
        return loaded
    return _guarded(task, lambda: runner.label(loaded, monitor))


def _save(runner: ScanRunner, task: Task, result: Segmentation | ScanOutcome) -> ScanOutcome:
    if isinstance(result, ScanOutcome):
        return result

    def save() -> ScanOutcome:
        labels = task.labels(runner, result.record)
        with index.saving(task.folder, labels):
            result.save(task.folder / labels, preview=True, overwrite=task.overwrite)
            stored = slices.slices_path(task.folder, labels)
            slices.write_slices(stored, result.planes(), result.record)
        return ScanOutcome(labels, result.record)

    return _guarded(task, save)


def _guarded(task: Task, work: Callable[[], T]) -> T | ScanOutcome:
    """Turn one scan's failure into its outcome. A wrong call or a cancellation ends the run."""
    try:
        return work()
    except (UsageError, Cancelled):
        raise
    except VoxwarpError as error:
        named = str(error).startswith(tuple(map(str, task.scan.paths)))
        return ScanOutcome(error=str(error) if named else f"{task.scan.paths[0]}: {error}")
    except Exception as error:
        if os.environ.get("VOXWARP_DEBUG"):
            raise
        return ScanOutcome(error=f"{task.scan.paths[0]}: {type(error).__name__}: {error}")
