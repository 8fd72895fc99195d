"""Treats input files alike, whether they are on disk or in memory."""

from __future__ import annotations

import io
import os
import stat
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from ...._common.errors import InputError

FileLike = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]


@dataclass(frozen=True, eq=False)
class InputFile:
    """A file that can be opened many times at once. `name` is for messages."""

    name: str
    content: Path | bytes

    def open(self) -> IO[bytes]:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        try:
            return self.content.open("rb")
        except OSError as error:
            raise InputError(f"{self.name}: can't be read: {error.strerror}") from error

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
    elif isinstance(given, bytes | bytearray) or (
        isinstance(given, memoryview) and given.ndim == 1
    ):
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
