"""Long work, which runs in threads of its own while requests ask how far it is."""

from __future__ import annotations

import logging
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..._common.progress import Monitor, Pace
from .files import FileStore, StoredFile, UnknownId, new_id
from .messages import collecting
from .schemas import JobInfo, JobProgress, StrictRequest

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
    """The board holds every job since the studio started, until it is removed."""

    def __init__(self, files: FileStore) -> None:
        self._files = files
        self.jobs: dict[str, JobInfo] = {}
        self._cancels: dict[str, threading.Event] = {}  # of the jobs that have not ended
        self._pools = {kind: ThreadPoolExecutor(count) for kind, count in _AT_ONCE.items()}

    def __getitem__(self, id: str) -> JobInfo:
        if (job := self.jobs.get(id)) is None:
            raise UnknownId("the studio does not hold that job")
        return job

    def start(self, order: JobOrder) -> JobInfo:
        inputs = {role: file.info for role, file in order.inputs.items()}
        request = order.request.model_dump(exclude_unset=True)
        job = JobInfo(
            id=new_id(), kind=order.kind, request=request, command=order.command, inputs=inputs
        )
        self.jobs[job.id], self._cancels[job.id] = job, threading.Event()
        self._pools[order.kind].submit(self._run, job, order)
        return job

    def remove(self, id: str) -> None:
        """Cancel a job, and delete its outputs once it has stopped."""
        job = self[id]
        self.jobs.pop(id, None)
        if cancel := self._cancels.get(id):
            cancel.set()
        else:
            self._remove_files(job)

    def close(self) -> None:
        for id in list(self.jobs):
            self.remove(id)
        for pool in self._pools.values():
            pool.shutdown()

    def _run(self, job: JobInfo, order: JobOrder) -> None:
        def report(stage: str, done: int, total: int | None) -> None:
            left = pace.seconds_left(stage, done, total)
            job.progress = JobProgress(stage=stage, done=done, total=total, seconds_left=left)

        job.state, pace, folder = "running", Pace(), self._files.folder / job.id
        try:
            if job.id in self.jobs:
                folder.mkdir()
                with collecting(job.messages, self._files):
                    made = order.work(folder, Monitor(report, self._cancels[job.id]))
                job.files = {kind: self._files.add(path).info for kind, path in made.files.items()}
                job.summary, job.command = made.summary, made.command or job.command
        except Exception as error:
            logging.getLogger("voxwarp").debug("a job failed", exc_info=True)
            job.error = self._files.explain(error)
        del self._cancels[job.id]
        job.progress, job.state = None, "done" if job.error is None else "failed"
        if job.id not in self.jobs:
            self._remove_files(job)

    def _remove_files(self, job: JobInfo) -> None:
        for file in job.files.values():
            self._files.forget(file.id)
        shutil.rmtree(self._files.folder / job.id, ignore_errors=True)
