"""Keeps a model's files as they were when it was opened.

A session reads its model again for each new set of shapes. It reads the originals while they are
unchanged, and after that writes out what it has kept: the bytes of a small file, or a large one's
copy in the cache, which it holds open. So a warm start neither reads nor copies a large model.
"""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, TypeVar

from ..._common.cache import cache_dir
from ..._common.errors import ModelError
from ..._common.files import file_state
from .cache import ProgramCache, checksum

_SMALL_BYTES = 1 << 22
Read = TypeVar("Read")


def _state(path: Path) -> list[Any]:
    return [str(path), path.stat().st_ino, *file_state(path)]


class ModelFiles:
    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        self.states = {path: _state(path)}
        self._kept: dict[Path, tuple[IO[bytes], Callable[[], bool]]] = {}
        self._restored: Path | None = None
        self._cleanup = contextlib.ExitStack()
        weakref.finalize(self, self._cleanup.close)

    def keep(self, external: Iterable[str], cache: ProgramCache | None) -> None:
        """Hold on to the model and its files of weights.

        Without a cache the model is for one use, and its files are only checked for changes.
        """
        self.states |= {(path := self._path.parent / name): _state(path) for name in external}
        if cache is not None:
            for path in self.states:
                self._kept[path] = file, _ = self._hold(path, cache)
                self._cleanup.enter_context(file)
        if not self._unchanged():
            raise ModelError(f"{self._name}: changed while it was being opened")

    def _hold(self, path: Path, cache: ProgramCache) -> tuple[IO[bytes], Callable[[], bool]]:
        """Return an open file with the same bytes, and a test of whether it still has them."""
        file: IO[bytes]
        if (status := path.stat()).st_size <= _SMALL_BYTES:
            return io.BytesIO(path.read_bytes()), lambda: True
        if path.is_relative_to(cache_dir().absolute()):  # Ours are removed, never overwritten.
            file = path.open("rb")
            return file, lambda: os.fstat(file.fileno()).st_mtime_ns == status.st_mtime_ns
        if copy := cache.copy(path, self.states[path]):
            return copy[0], lambda: checksum(copy[0]) == copy[1]
        with path.open("rb") as original:
            shutil.copyfileobj(original, file := tempfile.TemporaryFile())  # noqa: SIM115
        return file, lambda: True

    def read(self, reader: Callable[[Path], Read]) -> Read:
        """Call `reader` with a path at which the model lies as it was when it was opened."""
        if self._unchanged():
            try:
                result = reader(self._path)
                if self._unchanged():
                    return result
            except Exception:
                if self._unchanged():
                    raise
        self._restored = self._restored or self._restore()
        return reader(self._restored)

    def _unchanged(self) -> bool:
        try:
            return all(_state(path) == state for path, state in self.states.items())
        except OSError:
            return False

    def _restore(self) -> Path:
        problem = f"{self._name}: has changed since it was opened; open it again"
        if not self._kept or not all(is_sound() for _, is_sound in self._kept.values()):
            raise ModelError(problem)
        places = []
        try:
            temporary = tempfile.TemporaryDirectory(prefix="voxwarp-", ignore_cleanup_errors=True)
            folder = self._cleanup.enter_context(temporary)
            for path, (file, _) in self._kept.items():
                # Under their whole paths, so that they lie to each other as they did.
                places.append(place := Path(folder, *Path(os.path.normpath(path)).parts[1:]))
                place.parent.mkdir(parents=True, exist_ok=True)
                file.seek(0)
                with place.open("wb") as target:
                    shutil.copyfileobj(file, target)
        except OSError as error:
            raise ModelError(f"{problem} ({error.strerror})") from error
        return places[0]
