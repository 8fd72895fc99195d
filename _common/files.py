"""Writing that never leaves half a file."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from . import drafts
from .errors import OutputError
from .system import change_time


def file_state(path: Path) -> tuple[int, int, int]:
    """Return a value that changes whenever the file does, without reading the file."""
    status = path.stat()
    # The last catches a file replaced by one of equal size with its old time stamp (cp -p, unzip).
    return status.st_size, status.st_mtime_ns, change_time(path, status)


@contextlib.contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a hidden path of the same name as `target`, and rename it to `target` on success.

    Make a file or a folder there. It is removed if the block fails, or, if the process is killed,
    by a later write into the same folder. Other writers may use that folder at the same time.
    """
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        drafts.remove_abandoned(target.parent)
        with drafts.claimed(target) as draft:
            yield draft
            draft.replace(target)
    except OSError as error:
        raise OutputError(f"{target}: can't be written: {error.strerror or error}") from error


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden, private folder in `parent`. It is removed like `atomic_path`'s drafts."""
    drafts.remove_abandoned(parent)
    with drafts.claimed(parent / "scratch") as folder:
        folder.mkdir(mode=0o700)
        yield folder
