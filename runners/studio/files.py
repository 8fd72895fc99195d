"""The files that the studio holds. Requests know them only by random ids."""

from __future__ import annotations

import itertools
import re
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from ..._common.errors import OutputError, VoxwarpError, describe
from .schemas import FileInfo

_NAME_BYTES = 120


class UnknownId(VoxwarpError):
    """A request names a file or a job that the studio does not hold."""


@dataclass(frozen=True)
class StoredFile:
    id: str
    name: str
    """This is the name that the user knows. It is only ever shown."""
    path: Path
    size: int

    @classmethod
    def at(cls, path: Path, name: str | None = None) -> StoredFile:
        return cls(new_id(), name or path.name, path, path.stat().st_size)

    @property
    def info(self) -> FileInfo:
        return FileInfo(id=self.id, name=self.name, bytes=self.size)


class FileStore:
    """Uploads lie in `folder`. A file is also known in each result that keeps it as an input."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._copies: dict[str, list[StoredFile]] = {}

    def __getitem__(self, id: str) -> StoredFile:
        for file in self._copies.get(id, ()):
            if file.path.exists():
                return file
        raise UnknownId("the studio does not hold that file; add it again")

    def add(self, file: StoredFile) -> StoredFile:
        if file not in (copies := self._copies.setdefault(file.id, [])):
            copies.append(file)
        return file

    async def receive(self, name: str, pieces: AsyncIterator[bytes]) -> StoredFile:
        name = "".join(c if c.isprintable() else " " for c in re.split(r"[/\\]", name)[-1])
        name = name.strip() or "upload"
        path = self.folder / f"{new_id()}-{plain_name(name)}"  # scans are told by their suffix
        try:
            with path.open("xb") as file:
                async for piece in pieces:
                    file.write(piece)
        except BaseException as error:
            path.unlink(missing_ok=True)
            if isinstance(error, OSError):
                raise OutputError(f"{name}: can't be stored: {error.strerror}") from error
            raise
        return self.add(StoredFile.at(path, name))

    def reworded(self, message: str) -> str:
        """Put the user's file names in place of our paths, as the command would say it."""
        for file in itertools.chain(*self._copies.values()):
            message = message.replace(str(file.path), file.name)
        message = message.encode(errors="backslashreplace").decode()
        return re.sub(re.escape(str(self.folder)) + r"[/\\]\w+[/\\]", "", message)

    def explain(self, error: Exception) -> str:
        return self.reworded(describe(error))


def new_id() -> str:
    return secrets.token_hex(12)


def plain_name(name: str) -> str:
    """Return the end of a name, without characters that are special to a file system or FFmpeg."""
    plain = re.sub(r"[^\w .+-]", "_", name).encode()[-_NAME_BYTES:].decode(errors="ignore")
    return plain.strip(" .") or "file"
