"""Standard output and standard error that may be closed, full or read by nobody."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from ..._common.errors import OutputError


class _Watched(io.FileIO):
    """Raises our own error when it first fails, and drops what is written after that."""

    _failed = False

    def write(self, data: Any) -> int:
        try:
            return memoryview(data).nbytes if self._failed else super().write(data)
        except OSError as error:
            self._failed = True
            # A reader that has ended, as `head` does, needs no message, and typer prints none.
            if error.errno in (errno.EPIPE, errno.EINVAL):  # Windows gives the latter.
                raise OSError(errno.EPIPE, error.strerror) from error
            cause = "it is closed" if error.errno == errno.EBADF else error.strerror
            raise OutputError(f"standard output: can't be written: {cause}") from error


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Turn a failure of standard output into our own error, wherever in the block it happens."""
    original: Any = sys.stdout
    is_real = original is sys.__stdout__
    if original is None:  # Opened for reading, so that a result printed there is not just lost.
        original = sys.stdout = _stand_in(1, os.O_RDONLY)
    if sys.stderr is None:
        sys.stderr = _stand_in(2, os.O_WRONLY)
    stream = original
    if is_real and not original.isatty():
        original.flush()
        raw = io.BufferedWriter(_Watched(original.fileno(), "w", closefd=False))
        stream = io.TextIOWrapper(raw, original.encoding, "backslashreplace", line_buffering=True)
    with contextlib.redirect_stdout(stream):
        yield


def _stand_in(descriptor: int, flags: int) -> TextIO:
    """Occupy a closed stream's number, which the next file that we open would otherwise get."""
    opened = os.open(os.devnull, flags)
    if opened < descriptor:  # standard input is closed too
        opened = os.dup(opened)
    return os.fdopen(opened, "w", errors="backslashreplace", closefd=False)
