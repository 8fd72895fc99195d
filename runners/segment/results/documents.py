"""Reads and writes the JSON and CSV files of results and cohorts."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from ...._common.errors import OutputError
from ...._common.files import atomic_path

T = TypeVar("T")

_FOLDERS = re.compile(r"""(?<![^\s'"(])(?:/|[A-Za-z]:\\|\\\\)(?:[^/\\\s:'"]+[/\\])+""")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
FORMULA_STARTS = tuple("=+-@\t\r")


@dataclass(frozen=True)
class JsonFormat(Generic[T]):
    """A kind of JSON file that states its name and version, and the type that it is read into."""

    name: str
    version: int
    kind: type[T]
    migrate: Callable[[dict[str, Any]], dict[str, Any]] = dict  # from earlier versions to this one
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
            return msgspec.convert(self.migrate(document), self.kind)
        except (msgspec.ValidationError, LookupError, TypeError, AttributeError) as error:
            raise OutputError(f"{path}: is damaged: {error}") from None

    def encode(self, value: T) -> bytes:
        heading = {"format": self.name, "version": self.version}
        return json.dumps(heading | msgspec.to_builtins(value), indent=self.indent).encode()


def write_bytes(path: Path, data: bytes) -> None:
    with atomic_path(path) as draft:
        draft.write_bytes(data)


def write_if_changed(path: Path, data: bytes) -> bool:
    if changed := not path.is_file() or path.read_bytes() != data:
        write_bytes(path, data)
    return changed


def shareable(text: str, *folders: Path) -> str:
    """Remove absolute paths from a message. Paths inside `folders` keep their part below those."""
    for folder in sorted(map(str, folders), key=len, reverse=True):
        if len(Path(folder).parts) > 1:
            text = text.replace(folder + os.sep, "")
    return _FOLDERS.sub("", text)


def csv_cell(value: object) -> str:
    """Encode one cell. Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = "" if value is None else str(value)
    if text.startswith(FORMULA_STARTS) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def csv_line(cells: Iterable[object]) -> str:
    return ",".join(map(csv_cell, cells))


def write_csv(path: Path, parts: Iterable[bytes], is_ascii: bool | None = None) -> None:
    """Write UTF-8 text. Excel reads letters beyond ASCII only after a byte order mark.

    If the caller knows whether all `parts` are ASCII, they are never in memory at once.
    """
    if is_ascii is None:
        is_ascii = all(map(bytes.isascii, parts := list(parts)))
    with atomic_path(path) as draft, draft.open("wb") as file:
        file.write(b"" if is_ascii else codecs.BOM_UTF8)
        file.writelines(parts)


def utf8(text: str) -> bytes:
    """Encode text, and spell out what a file name holds that is no Unicode."""
    return text.encode(errors="backslashreplace")
