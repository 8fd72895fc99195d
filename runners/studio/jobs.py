"""Long work, which runs in threads of its own while requests ask how far it is."""

from __future__ import annotations

import contextlib
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException

from ..._common.errors import OutputError
from ..._common.progress import Monitor
from .failures import explained
from .files import FileStore, new_id
from .reports import collecting, reporter
from .results import ResultFolder
from .schemas import JobInfo, StrictRequest

# One tab's long render leaves room for another's. A scan fills every core, and takes gigabytes.
_AT_ONCE = {"animate": 2, "segment": 1}

Work = Callable[[Path, Monitor], dict[str, Path]]
"""A job's work gets an empty folder, and returns the files that it has written there, by kind."""


def new_job(kind: Any, request: StrictRequest, command: str, inputs: dict[str, Any]) -> JobInfo:
    return JobInfo(id=new_id(), kind=kind, request=request.given(), command=command, inputs=inputs)


class JobBoard:
    """The board runs jobs. It holds those that wait, run or have failed, and keeps the rest."""

    def __init__(self, files: FileStore, results: ResultFolder) -> None:
        self._files, self.results = files, results
        self._open: dict[str, tuple[JobInfo, threading.Event]] = {}  # with its cancel event
        self._lock = threading.Lock()  # A job is either open or kept, also while it changes over.
        self._pools = {kind: ThreadPoolExecutor(count) for kind, count in _AT_ONCE.items()}

    def listed(self) -> list[JobInfo]:
        with self._lock:
            jobs = [*self.results.jobs(), *(job for job, _ in self._open.values())]
        return sorted(jobs, key=lambda job: job.created)

    def __getitem__(self, id: str) -> JobInfo:
        for job in self.listed():
            if job.id == id:
                return job
        raise HTTPException(404, "the studio does not hold that job")

    def start(self, job: JobInfo, work: Work) -> JobInfo:
        with self._lock:
            self._open[job.id] = job, (cancel := threading.Event())
        self._pools[job.kind].submit(self._run, job, work, cancel)
        return job

    def remove(self, id: str) -> None:
        """Cancel a job that has not ended, or delete a result."""
        job = self[id]
        with self._lock:
            if entry := self._open.pop(job.id, None):
                entry[1].set()
            self.results.remove(job.id)

    def close(self) -> None:
        for _, cancel in list(self._open.values()):
            cancel.set()
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)

    def _run(self, job: JobInfo, work: Work, cancel: threading.Event) -> None:
        monitor = Monitor(reporter(lambda report: setattr(job, "progress", report)), cancel)
        try:
            if cancel.is_set():
                return
            job.state = "running"
            with self.work_folder(job) as folder:
                with collecting(job.messages, self._files):
                    outputs = work(folder, monitor)
                with self._lock:
                    if job.id in self._open:
                        self.results.keep(job, folder, outputs)
                        del self._open[job.id]
        except Exception as error:
            job.error = self._files.reworded(explained(error)[1])
            job.progress, job.state = None, "failed"

    @contextlib.contextmanager
    def work_folder(self, job: JobInfo) -> Iterator[Path]:
        folder = self._files.folder / job.id
        try:
            folder.mkdir(mode=0o700)
            yield folder
        except OSError as error:
            raise OutputError(f"the result can't be kept: {error.strerror or error}") from error
        finally:
            shutil.rmtree(folder, ignore_errors=True)
