"""Standard output and standard error that may be closed, full or read by nobody."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from ..._common.errors import OutputError, VoxwarpError


class ReaderGone(Exception):
    """The program that read standard output has ended, as `head` does. That needs no message."""


class _Watched(io.FileIO):
    """Remembers its first failure, and drops what is written after it."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        if self.failure:
            return memoryview(data).nbytes
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Turn a failure of standard output into our own error, wherever in the block it happens."""
    original: Any = sys.stdout
    is_real = original is sys.__stdout__
    if original is None:  # Opened for reading, so that a result printed there is not just lost.
        original = sys.stdout = _stand_in(1, os.O_RDONLY)
    if sys.stderr is None:
        sys.stderr = _stand_in(2, os.O_WRONLY)
    if not is_real or original.isatty():
        yield
        return
    original.flush()
    raw = _Watched(original.fileno(), "w", closefd=False)
    sys.stdout = stream = io.TextIOWrapper(
        io.BufferedWriter(raw), original.encoding, "backslashreplace", line_buffering=True
    )
    try:
        yield
    except VoxwarpError:
        raise
    except Exception:
        if raw.failure is None:
            raise
    finally:
        sys.stdout = original
        with contextlib.suppress(OSError):
            stream.flush()
    if raw.failure is None:
        return
    if raw.failure.errno in (errno.EPIPE, errno.EINVAL):  # Windows gives the latter
        raise ReaderGone
    cause = "it is closed" if raw.failure.errno == errno.EBADF else raw.failure.strerror
    raise OutputError(f"standard output: can't be written: {cause}") from raw.failure


def _stand_in(descriptor: int, flags: int) -> TextIO:
    """Occupy a closed stream's number, which the next file that we open would otherwise get."""
    opened = os.open(os.devnull, flags)
    if opened < descriptor:  # standard input is closed too
        opened = os.dup(opened)
    return os.fdopen(opened, "w", errors="backslashreplace", closefd=False)
