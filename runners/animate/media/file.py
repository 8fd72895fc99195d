"""Treats the files that a call reads or writes alike, whether they are on disk or in memory."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import av

from ...._common.errors import InputError, OutputError, UsageError, reading
from ...._common.files import atomic_path, check_writable, scratch_folder

FileLike = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
Writable = str | os.PathLike[str] | IO[bytes]


@dataclass(frozen=True, eq=False)
class InputFile:
    """A file that can be opened many times at once. `name` is for messages."""

    name: str
    content: Path | bytes

    def open(self) -> IO[bytes]:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        with reading(self.name):
            return self.content.open("rb")

    @cached_property
    def head(self) -> bytes:
        """The file's first bytes, by which formats are told apart."""
        with self.open() as file:
            return file.read(1 << 16)


def as_file(given: Any, role: str) -> InputFile | None:
    """Return the file that a path, bytes or a file object stands for, or None for anything else.

    A file object is read from where it stands to its end, at once. `role` names one without a name.
    """
    if isinstance(given, InputFile):
        return given
    if isinstance(given, str | os.PathLike):
        file = _on_disk(os.fsdecode(given))
    elif isinstance(given, bytes | bytearray | memoryview) and memoryview(given).ndim == 1:
        file = InputFile(role, bytes(given))
    elif hasattr(given, "read"):
        file = _read_whole(given, name_of(given) or role)
    else:
        return None
    if not file.head:
        raise InputError(f"{file.name}: is empty")
    return file


def name_of(given: Any) -> str | None:
    """Return the path of a file, an open file or an opened PIL image, if it has one."""
    if not isinstance(given, str | os.PathLike):
        given = getattr(given, "name", None) or getattr(given, "filename", None)
    return os.fsdecode(given) if given and isinstance(given, str | os.PathLike) else None


def _on_disk(name: str) -> InputFile:
    path = Path(name)
    try:
        mode = path.stat().st_mode
    except (OSError, ValueError) as error:
        cause = "no such file" if isinstance(error, FileNotFoundError) else error
        cause = "addresses are not fetched; download the file first" if "://" in name else cause
        raise InputError(f"{name}: {getattr(cause, 'strerror', cause)}") from error
    if not stat.S_ISREG(mode):
        raise InputError(f"{name}: is a {'folder' if stat.S_ISDIR(mode) else 'device'}, not a file")
    return InputFile(str(path), path)


def _read_whole(file: Any, name: str) -> InputFile:
    if isinstance(file, io.TextIOBase):
        raise InputError(f"{name}: is open as text; open it with 'rb'")
    try:
        data = file.read()
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: can't be read: {error}") from error
    if not isinstance(data, bytes | bytearray):
        raise InputError(f"{name}: is a {type(file).__name__}, whose `read` gives no bytes")
    if not data:
        raise InputError(f"{name}: is empty, or stands at its end; try seek(0)")
    return InputFile(name, bytes(data))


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

    def check(self, inputs: Iterable[Any], *, folder: bool = False) -> None:
        """Refuse a place that is one of the inputs, or where nothing can be written."""
        if (path := self.path) is None:
            return
        with self.writing():
            if path.exists():
                names = filter(None, map(name_of, inputs))
                if any(Path(name).exists() and path.samefile(name) for name in names):
                    raise UsageError(f"{path}: is also an input; choose another name")
                if not (path.is_dir() if folder else path.is_file()):
                    raise OutputError(f"{path}: is not a {'folder' if folder else 'plain file'}")
            check_writable(path if folder else path.parent)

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
