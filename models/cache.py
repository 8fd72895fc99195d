"""Keeps built graphs on disk, so that a warm start reads no checkpoint and imports no `onnx`."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .._common.errors import ModelError
from .._common.files import atomic_path, cache_dir, file_state
from .._common.progress import Monitor
from .facts import file_sha256

if TYPE_CHECKING:
    import onnx

_log = logging.getLogger("voxwarp")


def cached_graph(
    name: str,
    source_paths: Iterable[Path],
    build: Callable[[], onnx.ModelProto],
    *,
    options: object = None,
) -> Path:
    """The path of the graph that `build` makes from `source_paths`.

    It is built again when a source, the code in this package, or the `repr` of `options` changes,
    and when the file is damaged.
    """
    sources = [Path(path).resolve() for path in source_paths]
    slot = f"{name}-{_digest([__file__, *map(str, sources), options])}"
    file_name = f"{slot}-{_digest([*map(_identity, sources), _code_digest()])}.onnx"
    if _is_whole(target := cache_dir() / "graphs" / file_name):
        return target
    target = _writable_folder(target.parent) / file_name
    with locked(target.with_name(slot), Monitor()):
        if not _is_whole(target):
            data = build().SerializeToString()
            with atomic_path(target) as draft:
                draft.write_bytes(data)
            with atomic_path(target.with_suffix(".sha256")) as draft:
                draft.write_text(file_sha256(target))
            for old in target.parent.iterdir():
                if old.name.startswith(f"{slot}-") and old.stem != target.stem:
                    with contextlib.suppress(OSError):
                        old.unlink()
    return target


def _is_whole(graph: Path) -> bool:
    """The hash is remembered while the file is not touched, so a warm start doesn't read it."""
    try:
        return graph.with_suffix(".sha256").read_bytes() == file_sha256(graph).encode()
    except (OSError, ModelError):
        return False


@contextlib.contextmanager
def locked(path: Path, monitor: Monitor) -> Iterator[None]:
    """Keep other processes from making `path` at the same time. A dead holder's lock is free."""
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


@functools.cache
def _writable_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        _log.warning(
            "%s can't be written (%s), so each start builds the model again; set VOXWARP_CACHE",
            folder,
            error.strerror,
        )
        folder = Path(tempfile.mkdtemp(prefix="voxwarp-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _identity(path: Path) -> object:
    try:
        if path.is_dir():
            return [(child.name, _identity(child)) for child in sorted(path.iterdir())]
        return file_state(path)
    except OSError as error:
        raise ModelError(f"{path}: can't be read: {error.strerror}") from error


@functools.cache
def _code_digest() -> str:
    return _digest([path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))])


def _digest(value: object) -> str:
    return hashlib.sha256(os.fsencode(repr(value))).hexdigest()[:12]
