"""Keeps built graphs on disk, so that a warm start reads no checkpoint and imports no `onnx`."""

from __future__ import annotations

import atexit
import contextlib
import functools
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from .._common import cache
from .._common.errors import ModelError
from .._common.files import atomic_path, file_state
from .._common.progress import Monitor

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
    """Return the path of the graph that `build` makes from `source_paths`.

    It is built again when a source, the code in this package, or the `repr` of `options` changes,
    and when the file is damaged.
    """
    sources = [Path(path).resolve() for path in source_paths]
    slot = f"{name}-{cache.entry_name([__file__, *map(str, sources), options])}"
    states = [*map(_identity, sources), cache.code_digest(Path(__file__).parent)]
    file_name = f"{slot}-{cache.entry_name(states)}.onnx"
    if _is_whole(target := cache.cache_dir() / "graphs" / file_name):
        return target
    target = _writable_folder(target.parent) / file_name
    with cache.locked(target.with_name(slot), Monitor()):
        if not _is_whole(target):
            data = build().SerializeToString()
            with atomic_path(target) as draft:
                draft.write_bytes(data)
            cache.write_record(target.with_suffix(".sha256"), cache.file_sha256(target))
            for old in target.parent.iterdir():
                if old.name.startswith(f"{slot}-") and old.stem != target.stem:
                    with contextlib.suppress(OSError):
                        old.unlink()
    return target


def _is_whole(graph: Path) -> bool:
    stored = cache.read_record(graph.with_suffix(".sha256"))
    with contextlib.suppress(ModelError):
        return stored == cache.file_sha256(graph)
    return False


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
