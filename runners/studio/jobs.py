"""Long work, which runs in threads of its own while requests ask how far it is."""

from __future__ import annotations

import contextlib
import logging
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..._common.errors import OutputError
from ..._common.progress import Monitor
from .activity import reporter
from .files import FileStore, StoredFile, UnknownId, new_id
from .messages import collecting
from .results import ResultFolder
from .schemas import JobInfo, StrictRequest

# One tab's long render leaves room for another's. A scan fills every core, and takes gigabytes.
_AT_ONCE = {"animate": 2, "segment": 1}


@dataclass(frozen=True)
class JobOutputs:
    files: dict[str, Path]
    summary: dict[str, Any]
    command: str | None = None
    """This replaces the order's command, if the work has made it more exact."""


@dataclass(frozen=True)
class JobOrder:
    kind: Literal["animate", "segment"]
    request: StrictRequest
    command: str
    inputs: dict[str, StoredFile]
    work: Callable[[Path, Monitor], JobOutputs]
    """The work gets an empty folder to write in."""


class JobBoard:
    """The board runs jobs. It holds those that wait, run or have failed, and keeps the rest."""

    def __init__(self, files: FileStore, results: ResultFolder) -> None:
        self._files, self.results = files, results
        self._open: dict[str, tuple[JobInfo, threading.Event]] = {}  # with its cancel event
        self._lock = threading.Lock()  # A job is either open or kept, also while it changes over.
        self._pools = {kind: ThreadPoolExecutor(count) for kind, count in _AT_ONCE.items()}

    def listed(self) -> list[JobInfo]:
        with self._lock:
            jobs = [*self.results.jobs().values(), *(job for job, _ in self._open.values())]
        return sorted(jobs, key=lambda job: job.created)

    def __getitem__(self, id: str) -> JobInfo:
        for job in self.listed():
            if job.id == id:
                return job
        raise UnknownId("the studio does not hold that job")

    def start(self, order: JobOrder) -> JobInfo:
        inputs = {role: file.info for role, file in order.inputs.items()}
        request = order.request.model_dump(exclude_unset=True)
        job = JobInfo(
            id=new_id(), kind=order.kind, request=request, command=order.command, inputs=inputs
        )
        with self._lock:
            self._open[job.id] = job, (cancel := threading.Event())
        self._pools[order.kind].submit(self._run, job, order, cancel)
        return job

    def keep_take(self, write: Callable[[Path], Path]) -> JobInfo:
        """Keep, as a finished job, the recording that `write` puts in the folder that it gets."""
        job = JobInfo(id=new_id(), kind="take", request={}, command="", inputs={})
        with self._work_folder(job) as folder:
            return self._keep(job, folder, {}, JobOutputs({"take": write(folder)}, {}))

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

    def _run(self, job: JobInfo, order: JobOrder, cancel: threading.Event) -> None:
        monitor = Monitor(reporter(lambda report: setattr(job, "progress", report)), cancel)
        try:
            if cancel.is_set():
                return
            job.state = "running"
            with self._work_folder(job) as folder:
                with collecting(job.messages, self._files):
                    made = order.work(folder, monitor)
                with self._lock:
                    if job.id in self._open:
                        self._keep(job, folder, order.inputs, made)
                        del self._open[job.id]
        except Exception as error:
            logging.getLogger("voxwarp").debug("a job failed", exc_info=True)
            job.error, job.progress, job.state = self._files.explain(error), None, "failed"

    @contextlib.contextmanager
    def _work_folder(self, job: JobInfo) -> Iterator[Path]:
        folder = self._files.folder / job.id
        try:
            folder.mkdir(mode=0o700)
            yield folder
        except OSError as error:
            raise OutputError(f"the result can't be kept: {error.strerror or error}") from error
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _keep(
        self, job: JobInfo, folder: Path, inputs: dict[str, StoredFile], made: JobOutputs
    ) -> JobInfo:
        done = job.model_copy()
        done.state, done.progress, done.summary = "done", None, made.summary
        done.files = {kind: StoredFile.at(path).info for kind, path in made.files.items()}
        done.command = made.command or job.command
        self.results.keep(done, folder, inputs, made.files)
        return done
