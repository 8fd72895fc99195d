"""Hidden folders in which outputs are written, and the removal of those that a killed writer left.

The writer of the folder `.TOKEN.MACHINE.voxwarp-draft` holds a lock on a file beside it. The system
frees the lock when the writer dies.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from . import system

_DRAFT, _LOCK = ".voxwarp-draft", ".voxwarp-lock"
_NO_LOCK = (OSError, NotImplementedError)  # Another process holds it, or the file system has none.
_MACHINE = f".{zlib.crc32(os.fsencode(system.machine_name())):08x}"
# Some network file systems keep locks within one machine, so a free lock of another machine
# proves nothing by itself: its draft must also have been untouched for this long.
_ABANDONED_AFTER_S = 7 * 24 * 3600
_LOCKING_S = 1  # A writer locks its new lock file well within this time.
# Listing a cohort's folder before each of its files would take quadratic time.
_LARGE_FOLDER, _LARGE_FOLDER_INTERVAL_S = 1000, 60
_next_listing: dict[Path, float] = {}


@contextlib.contextmanager
def claimed(target: Path) -> Iterator[Path]:
    """Yield a path with `target`'s name in a new hidden folder beside it. The folder then goes."""
    import filelock

    # Not from `tempfile`: on Windows, a file moved out of its folders stays private to its owner.
    folder = target.with_name(f".{os.urandom(4).hex()}{_MACHINE}{_DRAFT}")
    with contextlib.ExitStack() as stack:
        stack.callback(_remove, folder)
        with contextlib.suppress(*_NO_LOCK):  # Where nobody can lock, nobody removes drafts either.
            stack.enter_context(filelock.FileLock(folder.with_suffix(_LOCK), timeout=0))
        folder.mkdir()
        yield folder / target.name


def remove_abandoned(parent: Path) -> None:
    """Remove the drafts in `parent` whose writers have died."""
    import filelock

    if time.monotonic() < _next_listing.get(parent, 0):
        return
    with contextlib.suppress(OSError):
        names = os.listdir(parent)  # noqa: PTH208
        if len(names) > _LARGE_FOLDER:
            _next_listing[parent] = time.monotonic() + _LARGE_FOLDER_INTERVAL_S
        drafts = (parent / name for name in names if name.endswith((_DRAFT, _LOCK)))
        for folder in {path.with_suffix(_DRAFT) for path in drafts}:
            with contextlib.suppress(*_NO_LOCK):
                if _may_be_abandoned(folder):
                    with filelock.FileLock(folder.with_suffix(_LOCK), timeout=0):
                        pass
                    _remove(folder)


def _may_be_abandoned(folder: Path) -> bool:
    """Tell whether a free lock would prove that the draft's writer has died."""
    is_ours = folder.stem.endswith(_MACHINE)
    if folder.exists():
        return is_ours or _idle_seconds(folder, *folder.iterdir()) > _ABANDONED_AFTER_S
    # Only the lock file is there. A new one may be about to be locked.
    return _idle_seconds(folder.with_suffix(_LOCK)) > (
        _LOCKING_S if is_ours else _ABANDONED_AFTER_S
    )


def _idle_seconds(*paths: Path) -> float:
    return time.time() - max(path.lstat().st_mtime for path in paths)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        folder.with_suffix(_LOCK).unlink()
