"""The cache folder, with the names, checks and locks that weights, graphs and programs share."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .errors import ModelError, OutputError, reading
from .files import atomic_path, file_state
from .progress import Monitor


def cache_dir() -> Path:
    """Return `$VOXWARP_CACHE`, or the platform's cache folder. It may not exist yet."""
    if chosen := os.environ.get("VOXWARP_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("voxwarp", appauthor=False)


def entry_name(key: object) -> str:
    """Return a short file name that follows from the `repr` of plain data."""
    return hashlib.sha256(os.fsencode(repr(key))).hexdigest()[:16]


@functools.cache
def code_digest(package: Path) -> str:
    """Hash a package's Python files, so that what they made is not used once they have changed."""
    sources = (path.read_bytes() for path in sorted(package.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


def read_record(path: Path) -> Any:
    """Return what `write_record` stored, or None if the file is missing or damaged."""
    with contextlib.suppress(OSError, ValueError):
        checksum, text = path.read_bytes().split(b"\n", 1)
        if int(checksum) == zlib.crc32(text):
            return json.loads(text)
    return None


def write_record(path: Path, value: Any) -> None:
    """Store `value` as JSON with a checksum, if the cache can be written."""
    text = json.dumps(value).encode()
    with contextlib.suppress(OutputError), atomic_path(path) as draft:
        draft.write_bytes(b"%d\n%b" % (zlib.crc32(text), text))


def remembered(kind: str, path: Path, find: Callable[[], Any]) -> Any:
    """Return the fact that `find` gives about a large file, and keep it until the file changes."""
    with reading(path, ModelError):
        record = cache_dir() / "facts" / entry_name((kind, str(path.resolve()), file_state(path)))
        if (fact := read_record(record)) is None:
            write_record(record, fact := find())
    return fact


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_sha256(path: Path) -> str:
    """Return a file's SHA-256, reading the file only if it has changed since the last time."""
    return remembered("sha256", path, lambda: sha256_of(path))


@contextlib.contextmanager
def locked(path: Path, monitor: Monitor) -> Iterator[None]:
    """Keep other processes from making `path` at the same time. The wait can be cancelled."""
    import filelock

    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.5)
        except filelock.Timeout:
            monitor.step("waiting for another download", 0, None)
    try:
        yield
    finally:
        lock.release()
