"""Hands the library's log records to the request or job that caused them."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from .files import FileStore
from .schemas import JobMessage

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
        warns, text = record.levelno >= logging.WARNING, files.reworded(record.getMessage())
        messages.append(JobMessage(level="warning" if warns else "note", text=text))

    logging.getLogger("voxwarp").addFilter(_divert)  # a logger holds each filter once
    token = _listener.set(append)
    try:
        yield
    finally:
        _listener.reset(token)
