"""Checks, labels and saves the scans of a cohort in this process."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ...._common.errors import Cancelled, InputError, OutputError, UsageError, VoxwarpError
from ...._common.progress import Monitor
from ..options import StudyOptions
from ..results.loading import LoadedScan, load_again
from ..results.paths import ResultPaths
from ..results.record import Record
from ..results.result import Segmentation
from ..results.updating import update_result
from ..runner import ScanRunner
from .discovery import FoundScan
from .index import saving
from .review import slices

_MAY_BE_EDITED = "may have been edited; move it, or replace it with --overwrite"
_log = logging.getLogger("voxwarp")


@dataclass(eq=False)
class Task:
    """One scan of a run. It is finished once it has a record or an error."""

    scan: FoundScan
    folder: Path  # the cohort's
    results: dict[str, str]  # each model that may run, and its result below the folder
    study: StudyOptions
    error: str = ""
    labels: str = ""  # its result; with an error, the earlier one whose files are at fault
    record: Record | None = None
    kept: bool = False  # an earlier run's result was up to date, or was edited

    def check_earlier(self, runner: ScanRunner, monitor: Monitor) -> None:
        """Finish the task if the folder has a result of its scan that must not be replaced."""
        overwrite = self.study.overwrite
        for labels in dict.fromkeys(self.results.values()):
            paths = ResultPaths(self.folder / labels)
            if self.error or not paths.any_exists():
                continue
            with saving(self.folder, labels):
                try:
                    record = paths.record()
                    if record and self.results[runner.choose(record.input)] != labels:
                        continue
                    edited = paths.edited(record) if record else {}
                    if record and edited and not overwrite:
                        self._keep(runner, labels, record, edited)
                        _log.info("%s: was edited, so it is kept and measured", paths.labels)
                except (InputError, OutputError) as error:
                    self.labels, self.error = ("", "") if overwrite else (labels, str(error))
                    return
                if record is None:
                    if not overwrite and paths.labels.is_file() and paths.labels.stat().st_size:
                        self.error = f"{paths.labels}: has lost its record, and {_MAY_BE_EDITED}"
                elif not (edited or record.edited_sha256):
                    with self._guarded():
                        same_series = record.input.series == self.study.series
                        if same_series and runner.would_repeat(record, monitor):
                            self._keep(runner, labels, record, {})
                return

    def _keep(
        self, runner: ScanRunner, labels: str, record: Record, edited: dict[str, str]
    ) -> None:
        """Keep a result that is edited or whole. Measure and draw it again if it needs that."""
        paths, scan = ResultPaths(self.folder / labels), record.input
        extras = ["preview", *runner.options.extras]
        extras = [kind for kind in extras if not (edited and kind == "probabilities")]
        is_whole = False
        with contextlib.suppress(OSError, KeyError, InputError):
            sizes = {kind: paths.size(kind, record) for kind in {*record.file_bytes, *extras}}
            is_whole = sizes == record.file_bytes and scan.matches(self.scan.paths)
        if not (edited or is_whole):
            return
        is_measured = is_whole and edited == record.edited_sha256
        if not (is_measured and slices.are_current(self.folder, labels, record)):
            source = None if edited else runner.read(self.scan.paths, scan.channels, scan.series)
            source = source or load_again(scan, self.scan.paths)  # Edits need no scan.
            record, result = update_result(paths, record, edited, source, extras)
            slices.write_slices(self.folder, labels, record, result)
        self.labels, self.record, self.kept = labels, record, True

    def run(self, runner: ScanRunner, monitor: Monitor) -> Task:
        loaded = self.read(runner, runner.channels(monitor))
        return self.save(runner, self.label(runner, loaded, monitor))

    def read(self, runner: ScanRunner, channels: int) -> LoadedScan | None:
        with self._guarded(fatal=(Cancelled,)):  # An option may be wrong for this scan alone.
            return runner.read(self.scan.paths, channels, self.study.series)
        return None

    def label(
        self, runner: ScanRunner, loaded: LoadedScan | None, monitor: Monitor
    ) -> Segmentation | None:
        with self._guarded():
            return runner.label(loaded, monitor) if loaded else None
        return None

    def save(self, runner: ScanRunner, result: Segmentation | None) -> Task:
        if result is None:
            return self
        with self._guarded():
            labels = self.results[runner.choose(result.record.input)]
            with saving(self.folder, labels):
                result.save(self.folder / labels, preview=True, overwrite=self.study.overwrite)
                slices.write_slices(self.folder, labels, result.record, result)
            self.labels, self.record = labels, result.record
        return self

    @contextlib.contextmanager
    def _guarded(
        self, fatal: tuple[type[Exception], ...] = (UsageError, Cancelled)
    ) -> Iterator[None]:
        """Note a failure as this scan's. A wrong call or a cancellation ends the run."""
        try:
            yield
        except fatal:
            raise
        except VoxwarpError as error:
            named = str(error).startswith(tuple(map(str, self.scan.paths)))
            self.error = str(error) if named else f"{self.scan.paths[0]}: {error}"
        except Exception as error:
            if os.environ.get("VOXWARP_DEBUG"):
                raise
            self.error = f"{self.scan.paths[0]}: {type(error).__name__}: {error}"


def run_here(runner: ScanRunner, tasks: Sequence[Task], monitor: Monitor) -> Iterator[Task]:
    """Yield each task as it ends. While one is labelled, the next is read and the last written."""
    if runner.options.max_memory:  # the limit is for one scan at a time
        yield from (task.run(runner, monitor) for task in tasks)
        return
    channels = runner.channels(monitor)
    writing: list[Future[Task]] = []
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        reading = reader.submit(tasks[0].read, runner, channels)
        for task, following in zip(tasks, [*tasks[1:], None], strict=True):
            loaded = reading.result()
            if following is not None:
                reading = reader.submit(following.read, runner, channels)
            result = task.label(runner, loaded, monitor)
            yield from (last.result() for last in writing)
            writing = [writer.submit(task.save, runner, result)]
            del loaded, result
        yield from (last.result() for last in writing)
