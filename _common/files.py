"""Where caches live, and writing that never leaves half a file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from . import drafts
from .errors import OutputError
from .system import change_time


def cache_dir() -> Path:
    """`$VOXWARP_CACHE`, or the platform's cache folder. It may not exist yet."""
    if chosen := os.environ.get("VOXWARP_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("voxwarp", appauthor=False)


def file_state(path: Path) -> tuple[int, int, int]:
    """Changes whenever the file may have, and costs no reading. May raise `OSError`."""
    status = path.stat()
    # The last catches a file replaced by one of equal size with its old time stamp (cp -p, unzip).
    return status.st_size, status.st_mtime_ns, change_time(path, status)


@contextlib.contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield an unused hidden path beside `target` and rename it to `target` on success.

    The path ends in the target's name, so writers can go by its extension. Make a file or a
    folder there. It is removed if the block fails, or, if the process is killed, by a later
    write into the same folder. Other writers may use that folder at the same time.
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
    """A hidden, private folder in `parent`. It is removed as `atomic_path`'s drafts are."""
    drafts.remove_abandoned(parent)
    with drafts.claimed(parent / "scratch") as folder:
        folder.mkdir(mode=0o700)
        yield folder
