"""Checks, labels and saves the scans of a cohort in this process."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from ...._common.errors import Cancelled, InputError, OutputError, UsageError, VoxwarpError
from ...._common.progress import Monitor
from ..files import read_scan
from ..results.paths import ResultPaths
from ..results.planes import LEVELS, cut_planes
from ..results.record import Record
from ..results.result import Segmentation
from ..runner import LoadedScan, ScanRunner
from . import index
from .review import slices

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    paths: tuple[Path, ...]
    folder: Path  # the cohort's
    labels: str  # the result's path below it
    series: str | None

    @property
    def result(self) -> ResultPaths:
        return ResultPaths(self.folder / self.labels)

    @property
    def slices(self) -> Path:
        return slices.slices_path(self.folder, self.labels)


@dataclass(frozen=True)
class ScanOutcome:
    """The record of a finished scan, or why there is none."""

    record: Record | None = None
    error: str | None = None
    kept: bool = False  # an earlier run's result was up to date


def up_to_date(runner: ScanRunner, task: Task, monitor: Monitor) -> ScanOutcome | None:
    """Return the outcome of a scan that need not be labelled again, or None."""
    try:
        record = task.result.record()
        if not record or not _is_complete(task.result, record, runner.options.extras):
            return None
        if record.input.series != task.series or not record.input.matches(task.paths):
            return None
    except (OSError, InputError):  # Reading the scan reports these.
        return None
    except OutputError as error:
        return ScanOutcome(error=str(error))
    if not runner.would_repeat(record, monitor):
        return None
    if slices.are_current(task.slices, record):
        return ScanOutcome(record, kept=True)
    return _guarded(task, lambda: _redraw_slices(runner, task, record, monitor))


def _is_complete(paths: ResultPaths, record: Record, extras: Sequence[str]) -> bool:
    return record.file_bytes.keys() >= {"preview", *extras} and all(
        sum(file.stat().st_size for file in paths.files(kind, record)) == size
        for kind, size in record.file_bytes.items()
    )


def _redraw_slices(runner: ScanRunner, task: Task, record: Record, monitor: Monitor) -> ScanOutcome:
    scan = runner.read(task.paths, runner.channels(monitor), task.series).scan
    stored = read_scan(task.result.labels)
    labels = np.empty(stored.shape, np.uint16)
    for part, values in stored.channels[0].chunks():
        labels[part] = values
    model = runner.model(runner.choose(hounsfield=record.input.hounsfield), monitor)
    head = model.spec.region == "head"
    planes = cut_planes(scan, labels, stored.affine, record, head=head, levels=LEVELS)
    slices.write_slices(task.slices, planes, record)
    return ScanOutcome(record, kept=True)


def run_one(runner: ScanRunner, task: Task, monitor: Monitor) -> ScanOutcome:
    loaded = _read(runner, task, runner.channels(monitor))
    return _save(task, _label(runner, task, loaded, monitor))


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
            writing = task, writer.submit(_save, task, result)
            del loaded, result
        if writing is not None:
            yield writing[0], writing[1].result()


def _read(runner: ScanRunner, task: Task, channels: int) -> LoadedScan | ScanOutcome:
    try:
        return _guarded(task, lambda: runner.read(task.paths, channels, task.series))
    except UsageError as error:
        return ScanOutcome(error=f"{task.paths[0]}: {error}")


def _label(
    runner: ScanRunner, task: Task, loaded: LoadedScan | ScanOutcome, monitor: Monitor
) -> Segmentation | ScanOutcome:
    if isinstance(loaded, ScanOutcome):
        return loaded
    return _guarded(task, lambda: runner.label(loaded, monitor))


def _save(task: Task, result: Segmentation | ScanOutcome) -> ScanOutcome:
    if isinstance(result, ScanOutcome):
        return result

    def save() -> ScanOutcome:
        with index.saving(task.folder, task.labels):
            result.save(task.result.labels, preview=True)
            slices.write_slices(task.slices, result.planes(), result.record)
        return ScanOutcome(result.record)

    return _guarded(task, save)


def _guarded(task: Task, work: Callable[[], T]) -> T | ScanOutcome:
    """Turn one scan's failure into its outcome. A wrong call or a cancellation ends the run."""
    try:
        return work()
    except (UsageError, Cancelled):
        raise
    except VoxwarpError as error:
        named = str(error).startswith(tuple(map(str, task.paths)))
        return ScanOutcome(error=str(error) if named else f"{task.paths[0]}: {error}")
    except Exception as error:
        if os.environ.get("VOXWARP_DEBUG"):
            raise
        return ScanOutcome(error=f"{task.paths[0]}: {type(error).__name__}: {error}")
