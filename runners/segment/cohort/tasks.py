"""One scan of a cohort, and running many in this process."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ...._common.errors import Cancelled, InputError, OutputError, UsageError, VoxwarpError
from ...._common.progress import Monitor
from ..files import read_scan
from ..results import records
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
    def result(self) -> records.ResultPaths:
        return records.ResultPaths(self.folder / self.labels)

    @property
    def slices(self) -> Path:
        return slices.slices_path(self.folder, self.labels)


@dataclass(frozen=True)
class ScanOutcome:
    """The record of a finished scan, or why there is none."""

    record: dict[str, Any] | None = None
    error: str | None = None
    kept: bool = False  # an earlier run's result was up to date


def up_to_date(runner: ScanRunner, task: Task, monitor: Monitor) -> ScanOutcome | None:
    """Whether the scan, the model, the settings and the result's files are as the record says."""
    try:
        record = records.read_versioned(task.result["record"], "voxwarp-segment") or {}
        source, sizes = record["input"], record["file_bytes"]
        if source["stamp"] != records.source_stamp(task.paths):
            same = source["sha256"] == records.source_sha256(task.paths)
        else:
            same = True
        if not same or source["series"] != task.series:
            return None
        if not sizes.keys() >= {"preview", *runner.options.extras}:
            return None
        if any(task.result.size(kind) != size for kind, size in sizes.items()):
            return None
        recipe = runner.model(runner.choose(hounsfield=source["hounsfield"]), monitor)
        now = runner.provenance(recipe)
        same = all(record[key] == now[key] for key in ("voxwarp", "settings"))
        if not same or not recipe.has_identity(record["model"]):
            return None
    except (KeyError, TypeError, AttributeError, OSError, InputError):
        return None
    except OutputError as error:
        return ScanOutcome(error=str(error))
    return ScanOutcome(record, kept=True)


def add_slices(runner: ScanRunner, task: Task, kept: ScanOutcome, monitor: Monitor) -> ScanOutcome:
    """To a result that is up to date but has lost them, or has older ones."""
    if (record := kept.record) is None or slices.are_current(task.slices, record):
        return kept

    def add() -> ScanOutcome:
        scan = runner.read(task.paths, runner.channels(monitor), task.series).scan
        stored = read_scan(task.result.labels)
        labels = np.empty(stored.shape, np.uint16)
        for part, values in stored.channels[0].chunks():
            labels[part] = values
        head = _is_for_heads(runner, record)
        cut = slices.cut_slices(scan, labels, stored.affine, record, head=head)
        slices.write_slices(task.slices, cut, record)
        return kept

    return _guarded(task, add)


def _is_for_heads(runner: ScanRunner, record: dict[str, Any]) -> bool:
    name = runner.choose(hounsfield=record["input"]["hounsfield"])
    return runner.model(name, Monitor()).spec.region == "head"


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
        return _guarded(task, lambda: runner.read(task.paths, channels, task.series))
    except UsageError as error:
        return ScanOutcome(error=f"{task.paths[0]}: {error}")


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
        scan, head, record = result._scan, result._of_head, result.summary()
        with index.saving(task.folder, task.labels):
            result.save(task.result.labels, preview=True)
            cut = slices.cut_slices(scan, result.labels, result.affine, record, head=head)
            slices.write_slices(task.slices, cut, record)
        return ScanOutcome(record)

    return _guarded(task, save)


def _guarded(task: Task, work: Callable[[], T]) -> T | ScanOutcome:
    """One scan's failure must not end the others. A wrong call or a cancellation does."""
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
