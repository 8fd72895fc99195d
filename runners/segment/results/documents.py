"""Reads and writes the JSON and CSV files of results and cohorts."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from ...._common.errors import OutputError
from ...._common.files import atomic_path

T = TypeVar("T")


@dataclass(frozen=True)
class JsonFormat(Generic[T]):
    """A kind of JSON file that states its name and version, and the type that it is read into."""

    name: str
    version: int
    kind: type[T]
    migrate: Callable[[dict[str, Any]], dict[str, Any]]  # from any earlier version to this one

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
            raise OutputError(f"{path}: is damaged: {error}; choose another output") from None

    def encode(self, value: T) -> bytes:
        heading = {"format": self.name, "version": self.version}
        return json.dumps(heading | msgspec.to_builtins(value), indent=1).encode()


def write_bytes(path: Path, data: bytes) -> None:
    with atomic_path(path) as draft:
        draft.write_bytes(data)


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """Encode rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    lines = []
    for row in rows:
        text = io.StringIO()
        csv.writer(text).writerow(  # it quotes a carriage return only if its lines end in one
            f"'{c}" if isinstance(c, str) and c.startswith(tuple("=+-@\t\r")) else c for c in row
        )
        lines.append(text.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines).encode(errors="backslashreplace")
