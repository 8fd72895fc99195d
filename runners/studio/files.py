"""The files that the studio holds. Requests know them only by random ids."""

from __future__ import annotations

import itertools
import re
import secrets
from collections.abc import AsyncIterator
from pathlib import Path

from pydantic import Field
from starlette.exceptions import HTTPException

from ..._common.errors import OutputError
from .schemas import FileInfo

_NAME_BYTES = 120


class StoredFile(FileInfo, frozen=True):
    """A file's `name` is the one that the user knows, and is only ever shown."""

    path: Path = Field(exclude=True)

    @classmethod
    def at(cls, path: Path, name: str | None = None) -> StoredFile:
        return cls(id=new_id(), name=name or path.name, bytes=path.stat().st_size, path=path)


class FileStore:
    """Uploads lie in `folder`. A file is also known in each result that keeps it as an input."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._copies: dict[str, list[StoredFile]] = {}

    def __getitem__(self, id: str) -> StoredFile:
        for file in self._copies.get(id, ()):
            if file.path.exists():
                return file
        raise HTTPException(404, "the studio does not hold that file; add it again")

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


def new_id() -> str:
    return secrets.token_hex(12)


def plain_name(name: str) -> str:
    """Return the end of a name, without characters that are special to a file system or FFmpeg."""
    plain = re.sub(r"[^\w .+-]", "_", name).encode()[-_NAME_BYTES:].decode(errors="ignore")
    return plain.strip(" .") or "file"
