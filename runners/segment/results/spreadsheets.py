"""Writes CSV files that spreadsheets open safely, and reads the tables that people bring."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from ...._common.errors import InputError, reading
from ...._common.files import atomic_path

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_MOST_BYTES = 50_000_000  # of a table
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_TITLE_ROWS = 10  # may stand above its header
FORMULA_STARTS = tuple("=+-@\t\r")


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


def read_spreadsheet(path: Path, key: str) -> list[dict[str, str]]:
    """Return the rows of a table, without spaces around their cells.

    The header is the first row that has the column `key`, however it is spelt. Tabs, semicolons or
    commas may lie between the cells.
    """
    import charset_normalizer

    with reading(path):
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path}: is larger than {_MOST_BYTES // 10**6} MB")
        data = path.read_bytes()
    decoded = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    text = str(decoded or "").removeprefix("\ufeff")
    try:
        for delimiter in "\t;,":
            lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
            rows = ([cell.strip() for cell in line] for line in lines)
            for header in itertools.islice(rows, _TITLE_ROWS):
                if key in map(plain_name, header):
                    names = [key if plain_name(name) == key else name for name in header]
                    return [_row(path, names, row) for row in rows if any(row)]
    except csv.Error as error:
        raise InputError(f"{path}: is not a table: {error}") from error
    raise InputError(f"{path}: has no column {key}")


def plain_name(column: str) -> str:
    """Turn a header such as "Rated At" into "rated_at"."""
    return "_".join(column.lower().split())


def _row(path: Path, names: list[str], cells: list[str]) -> dict[str, str]:
    if any(cells[len(names) :]):
        raise InputError(f"{path}: the row of {cells[0]!r} has more cells than the header")
    return dict(zip(names, cells, strict=False))
