"""Tells the hidden drafts of a killed writer from those of a live one, and removes the former.

A draft is called `.TOKEN.NAME`. Beside it, its writer keeps the empty file
`.TOKEN.MACHINE.voxwarp-lock` locked, and the system frees that lock when the writer dies.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from . import system

_LOCK_NAME = re.compile(r"(\.[0-9a-f]{8}\.)([0-9a-f]{8})\.voxwarp-lock")
# Some network file systems keep locks within one machine, so a free lock of another machine
# proves nothing by itself: its draft must also have been untouched for this long.
_ABANDONED_AFTER_S = 7 * 24 * 3600
# Listing a cohort's folder before each of its files would take quadratic time.
_LARGE_FOLDER = 1000
_LARGE_FOLDER_INTERVAL_S = 60
_next_listing: dict[Path, float] = {}


@contextlib.contextmanager
def claimed(target: Path) -> Iterator[Path]:
    """An unused hidden path beside `target`. Whatever is there at the end is removed."""
    prefix = f".{os.urandom(4).hex()}."
    draft = target.with_name(prefix + _end_of(target.name))
    lock = target.with_name(f"{prefix}{_machine()}.voxwarp-lock")
    try:
        with lock.open("xb") as file:
            try:
                system.lock_file(file.fileno())
            except OSError:  # No locks here. Without its lock file, a draft is left alone.
                file.close()
                _remove(lock)
            try:
                yield draft
            finally:
                _remove(draft)
    finally:
        _remove(lock)


def remove_abandoned(folder: Path) -> None:
    """Remove the drafts in `folder` whose writers have died."""
    if time.monotonic() < _next_listing.get(folder, 0):
        return
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except OSError:
        return
    if len(names) > _LARGE_FOLDER:
        _next_listing[folder] = time.monotonic() + _LARGE_FOLDER_INTERVAL_S
    for found in filter(None, map(_LOCK_NAME.fullmatch, names)):
        lock, prefix, machine = folder / found[0], found[1], found[2]
        drafts = [folder / name for name in names if name.startswith(prefix) and name != lock.name]
        with contextlib.suppress(OSError):  # such as from a lock that is held
            with lock.open("r+b") as file:
                system.lock_file(file.fileno())
            if machine == _machine() or _idle_seconds([lock, *drafts]) > _ABANDONED_AFTER_S:
                for path in (*drafts, lock):
                    _remove(path)


def _end_of(name: str) -> str:
    """As much of a name's end as leaves room for the prefix within a file system's 255 bytes."""
    name = name[-100:]
    while len(os.fsencode(name)) > 240:
        name = name[1:]
    return name


def _machine() -> str:
    return f"{zlib.crc32(os.fsencode(system.machine_name())):08x}"


def _idle_seconds(paths: list[Path]) -> float:
    return time.time() - max(path.lstat().st_mtime for path in paths)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
