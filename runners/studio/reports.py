"""Hands the library's progress and log records to the request or job that caused them."""

from __future__ import annotations

import contextlib
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from ..._common.arguments import message_with_flags
from ..._common.progress import Pace, Progress
from .files import FileStore
from .schemas import JobMessage, JobProgress

_listener: ContextVar[Callable[[logging.LogRecord], None] | None] = ContextVar("_", default=None)


def _divert(record: logging.LogRecord) -> bool:
    listener = _listener.get()
    if listener is None or record.levelno < logging.INFO:
        return True
    listener(record)
    return False


@contextlib.contextmanager
def collecting(messages: list[JobMessage], files: FileStore) -> Iterator[None]:
    """Append to `messages` what this thread logs, and any thread that takes over its context."""

    def append(record: logging.LogRecord) -> None:
        warns, text = record.levelno >= logging.WARNING, files.reworded(message_with_flags(record))
        messages.append(JobMessage(level="warning" if warns else "note", text=text))

    logging.getLogger("voxwarp").addFilter(_divert)  # a logger holds each filter once
    token = _listener.set(append)
    try:
        yield
    finally:
        _listener.reset(token)


def reporter(show: Callable[[JobProgress], object]) -> Progress:
    """Return a progress callback that hands each report to `show`, with the time left."""
    pace = Pace()

    def report(stage: str, done: int, total: int | None) -> None:
        left = pace.seconds_left(stage, done, total)
        show(JobProgress(stage=stage, done=done, total=total, seconds_left=left))

    return report


class Activity:
    """This follows slow work that is no job, such as a download for the first preview."""

    def __init__(self) -> None:
        self._latest: dict[int, deque[JobProgress]] = {}

    def current(self) -> list[JobProgress]:
        return [latest[0] for latest in list(self._latest.values()) if latest]

    @contextlib.contextmanager
    def watched(self) -> Iterator[Progress]:
        """Yield a progress callback whose latest report is listed until the block ends."""
        latest = deque[JobProgress](maxlen=1)
        self._latest[id(latest)] = latest
        try:
            yield reporter(latest.append)
        finally:
            del self._latest[id(latest)]
