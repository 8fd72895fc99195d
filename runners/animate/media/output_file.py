"""Writes a file whole or not at all, on disk or into a caller's file object."""

from __future__ import annotations

import contextlib
import errno
import io
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import av

from ...._common.errors import OutputError, UsageError
from ...._common.files import atomic_path, scratch_folder
from .file import name_of

Writable = str | os.PathLike[str] | IO[bytes]


class OutputFile:
    """A file to write. `path` is None for a file object, and `role` names a nameless one."""

    def __init__(self, given: Writable, role: str) -> None:
        self.name = name_of(given) or role
        self.path: Path | None = None
        self.stream: Any = None
        if isinstance(given, str | os.PathLike):
            self.path = Path(given)
        elif isinstance(given, io.TextIOBase) or not hasattr(given, "write"):
            kind = type(given).__name__
            raise UsageError(
                f"{self.name}: is a {kind}, not a path or a binary file such as BytesIO"
            )
        elif isinstance(given, io.IOBase) and (given.closed or not given.writable()):
            raise OutputError(f"{self.name}: is not open for writing")
        else:
            self.stream = given

    def same_as(self, other: OutputFile) -> bool:
        if self.path and other.path:
            return self.path.resolve() == other.path.resolve()
        return self.stream is other.stream

    def check(self, inputs: Iterable[str], *, folder: bool = False) -> None:
        """Refuse a place that is one of the inputs, or where nothing can be written."""
        if (path := self.path) is None:
            return
        with self.writing():
            if path.exists():
                if any(Path(name).exists() and path.samefile(name) for name in inputs):
                    raise UsageError(f"{path}: is also an input; choose another name")
                if not (path.is_dir() if folder else path.is_file()):
                    raise OutputError(f"{path}: is not a {'folder' if folder else 'plain file'}")
            home = path.absolute() if folder else path.absolute().parent
            tempfile.TemporaryFile(dir=next(p for p in (home, *home.parents) if p.exists())).close()

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """Yield a path to write to. It is delivered if the block succeeds, and else removed."""
        if self.path:
            with atomic_path(self.path) as draft, self.writing():
                yield draft
            return
        with self.writing(), scratch_folder(Path(tempfile.gettempdir())) as folder:
            yield folder / "draft"
            with (folder / "draft").open("rb") as file:
                while block := file.read(1 << 20):
                    self.send(block)

    def send(self, data: bytes | memoryview) -> None:
        """Write to the file object at once."""
        left = memoryview(data).cast("B")
        while left:  # an unbuffered file may take only a part
            taken = self.stream.write(left)
            left = left[len(left) if taken is None else taken :]
        getattr(self.stream, "flush", lambda: None)()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Turn the system's errors within the block into one that names this file."""
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            cause = "its reader went away" if error.errno == errno.EPIPE else error.strerror
            raise OutputError(f"{self.name}: can't be written: {cause or error}") from error


def unused_name(stem: str, suffix: str) -> Path:
    """Return `stem` plus `suffix`, with a number between them if a file has that name."""
    names = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
    return next(Path(name + suffix) for name in names if not os.path.lexists(name + suffix))
