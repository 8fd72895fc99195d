"""Long work, which runs in threads of its own while requests ask how far it is."""

from __future__ import annotations

import logging
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..._common.progress import Monitor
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
    """If it can be said more exactly than before the work."""


@dataclass(frozen=True)
class JobOrder:
    kind: Literal["animate", "segment"]
    request: StrictRequest
    command: str
    inputs: dict[str, StoredFile]
    work: Callable[[Path, Monitor], JobOutputs]
    """Gets an empty folder to write in."""


class StudioJob:
    def __init__(self, order: JobOrder, files: FileStore) -> None:
        inputs = {role: file.info for role, file in order.inputs.items()}
        request = order.request.model_dump(exclude_unset=True)
        self.info = JobInfo(
            id=new_id(), kind=order.kind, request=request, command=order.command, inputs=inputs
        )
        self.cancel = threading.Event()
        self._work, self._files, self._folder = order.work, files, files.folder / self.info.id
        self._stage_began = (0.0, 0)

    def run(self) -> None:
        info = self.info
        info.state = "running"
        try:
            self._folder.mkdir()
            with collecting(info.messages, self._files):
                made = self._work(self._folder, Monitor(self._report, self.cancel))
            info.files = {kind: self._files.add(path).info for kind, path in made.files.items()}
            info.summary, info.command = made.summary, made.command or info.command
        except Exception as error:
            logging.getLogger("voxwarp").debug("a job failed", exc_info=True)
            info.error = self._files.explain(error)
        info.progress, info.state = None, "done" if info.error is None else "failed"

    def remove_files(self) -> None:
        for file in self.info.files.values():
            self._files.forget(file.id)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _report(self, stage: str, done: int, total: int | None) -> None:
        now, before = time.monotonic(), self.info.progress
        # The first step often includes getting ready, so the pace is counted from its end.
        if before is None or before.stage != stage or not 0 < before.done <= done:
            self._stage_began = now, done
        since, first = self._stage_began
        left = (now - since) / (done - first) * (total - done) if total and done > first else None
        self.info.progress = JobProgress(stage=stage, done=done, total=total, seconds_left=left)


class JobBoard:
    """Every job since the studio started, until it is removed."""

    def __init__(self, files: FileStore) -> None:
        self._files = files
        self._jobs: dict[str, tuple[StudioJob, Future[None]]] = {}
        self._pools = {kind: ThreadPoolExecutor(count) for kind, count in _AT_ONCE.items()}

    def start(self, order: JobOrder) -> JobInfo:
        job = StudioJob(order, self._files)
        self._jobs[job.info.id] = job, self._pools[order.kind].submit(job.run)
        return job.info

    def listed(self) -> list[JobInfo]:
        return [job.info for job, _ in list(self._jobs.values())]

    def __getitem__(self, id: str) -> JobInfo:
        return self._known(self._jobs.get(id))[0].info

    def remove(self, id: str) -> None:
        """Cancel it, and delete its outputs once it has stopped."""
        job, future = self._known(self._jobs.pop(id, None))
        job.cancel.set()
        future.cancel()
        future.add_done_callback(lambda _: job.remove_files())

    def close(self) -> None:
        for id in list(self._jobs):
            self.remove(id)
        for pool in self._pools.values():
            pool.shutdown()

    @staticmethod
    def _known(entry: tuple[StudioJob, Future[None]] | None) -> tuple[StudioJob, Future[None]]:
        if entry is None:
            raise UnknownId("the studio does not hold that job")
        return entry
