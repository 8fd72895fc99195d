"""Reads and writes the JSON files of results and cohorts, and makes text fit to be stored."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Generic, TypeVar

import msgspec

from ...._common.errors import OutputError
from ...._common.files import atomic_path

T = TypeVar("T")

_FOLDERS = re.compile(r"""(?<![^\s'"(])(?:/|[A-Za-z]:\\|\\\\)(?:[^/\\\s:'"]+[/\\])+""")


@dataclass(frozen=True)
class JsonFormat(Generic[T]):
    """A kind of JSON file that states its name and version, and the type that it is read into."""

    name: str
    version: int
    kind: type[T]
    migrate: Callable[[dict[str, Any]], dict[str, Any]] = dict  # from an earlier version
    indent: int | None = 1  # None is several times as fast

    def read(self, path: Path) -> T | None:
        """Return None if the file is missing, or is not of this format."""
        try:
            document = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError):
            return None
        if not isinstance(document, dict) or document.get("format") != self.name:
            return None
        if document.get("version") not in range(1, self.version + 1):
            raise OutputError(
                f"{path}: is in format {document.get('version')}, and this voxwarp reads "
                f"{self.version}; upgrade voxwarp, or choose another output"
            )
        try:
            is_old = document["version"] < self.version
            return msgspec.convert(self.migrate(document) if is_old else document, self.kind)
        except (msgspec.ValidationError, LookupError, TypeError, AttributeError) as error:
            raise OutputError(f"{path}: is damaged: {error}") from None

    def write(self, path: Path, value: T) -> None:
        document = {"format": self.name, "version": self.version, **msgspec.to_builtins(value)}
        write_if_changed(path, json.dumps(document, indent=self.indent).encode())


def write_if_changed(path: Path, data: bytes) -> bool:
    if changed := not (os.access(path, os.R_OK) and path.is_file() and path.read_bytes() == data):
        with atomic_path(path) as draft:
            draft.write_bytes(data)
    return changed


def short_hash(content: str | bytes | PurePath) -> str:
    """Return 16 hex digits that stand for a text or a path. Stored files hold these."""
    return hashlib.sha256(os.fsencode(content)).hexdigest()[:16]


def shareable(text: str, *folders: Path) -> str:
    """Remove absolute paths from a message. Paths inside `folders` keep their part below those."""
    for folder in sorted(map(str, folders), key=len, reverse=True):
        if len(Path(folder).parts) > 1:
            text = text.replace(folder + os.sep, "")
    return _FOLDERS.sub("", text)


def utf8(text: str) -> bytes:
    """Encode text, and spell out what a file name holds that is no Unicode."""
    return text.encode(errors="backslashreplace")
