"""One scan of a cohort, and running many in this process."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ...._common.errors import Cancelled, InputError, OutputError, UsageError, VoxwarpError
from ...._common.progress import Monitor
from .. import records
from ..engine import Engine, Loaded
from ..result import Segmentation

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    paths: tuple[Path, ...]
    result: records.ResultPaths
    series: str | None


@dataclass(frozen=True)
class Outcome:
    """The record of a finished scan, or why there is none."""

    record: dict[str, Any] | None = None
    error: str | None = None
    kept: bool = False  # an earlier run's result was up to date


def up_to_date(engine: Engine, task: Task, monitor: Monitor) -> Outcome | None:
    """Whether the scan, the model, the settings and the result's files are as the record says."""
    try:
        record = records.read_versioned(task.result["record"], "voxwarp-segment") or {}
        source, sizes = record["input"], record["file_bytes"]
        if source["stamp"] != records.source_stamp(task.paths):
            same = source["sha256"] == records.source_sha256(task.paths)
        else:
            same = True
        if not same or source["series"] != task.series or "preview" not in sizes:
            return None
        if any(task.result[kind].stat().st_size != size for kind, size in sizes.items()):
            return None
        now = engine.provenance(
            engine.model(engine.choose(hounsfield=source["hounsfield"]), monitor)
        )
        if any(record[key] != now[key] for key in ("voxwarp", "model", "settings")):
            return None
    except (KeyError, TypeError, AttributeError, OSError, InputError):
        return None
    except OutputError as error:
        return Outcome(error=str(error))
    return Outcome(record, kept=True)


def run_one(engine: Engine, task: Task, monitor: Monitor) -> Outcome:
    loaded = _read(engine, task, engine.channels(monitor))
    return _save(task, _label(engine, task, loaded, monitor))


def run_here(
    engine: Engine, tasks: Sequence[Task], monitor: Monitor
) -> Iterator[tuple[Task, Outcome]]:
    """While one scan is labelled, the next is read and the last is written."""
    if engine.options.max_memory:  # the limit is for one scan at a time
        yield from ((task, run_one(engine, task, monitor)) for task in tasks)
        return
    channels = engine.channels(monitor)
    writing: tuple[Task, Future[Outcome]] | None = None
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        reading = reader.submit(_read, engine, tasks[0], channels)
        for task, following in zip(tasks, [*tasks[1:], None], strict=True):
            loaded = reading.result()
            if following is not None:
                reading = reader.submit(_read, engine, following, channels)
            result = _label(engine, task, loaded, monitor)
            if writing is not None:
                yield writing[0], writing[1].result()
            writing = task, writer.submit(_save, task, result)
            del loaded, result
        if writing is not None:
            yield writing[0], writing[1].result()


def _read(engine: Engine, task: Task, channels: int) -> Loaded | Outcome:
    try:
        return _guarded(task, lambda: engine.read(task.paths, channels, task.series))
    except UsageError as error:
        return Outcome(error=f"{task.paths[0]}: {error}")


def _label(
    engine: Engine, task: Task, loaded: Loaded | Outcome, monitor: Monitor
) -> Segmentation | Outcome:
    if isinstance(loaded, Outcome):
        return loaded
    return _guarded(task, lambda: engine.label(loaded, monitor))


def _save(task: Task, result: Segmentation | Outcome) -> Outcome:
    if isinstance(result, Outcome):
        return result

    def save() -> Outcome:
        result.save(task.result.labels, preview=True)
        return Outcome(records.read_versioned(task.result["record"], "voxwarp-segment"))

    return _guarded(task, save)


def _guarded(task: Task, work: Callable[[], T]) -> T | Outcome:
    """One scan's failure must not end the others. A wrong call or a cancellation does."""
    try:
        return work()
    except (UsageError, Cancelled):
        raise
    except VoxwarpError as error:
        named = str(error).startswith(tuple(map(str, task.paths)))
        return Outcome(error=str(error) if named else f"{task.paths[0]}: {error}")
    except Exception as error:
        if os.environ.get("VOXWARP_DEBUG"):
            raise
        return Outcome(error=f"{task.paths[0]}: {type(error).__name__}: {error}")
