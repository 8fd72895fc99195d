"""Reads the tables that people bring, as spreadsheets and editors save them."""

from __future__ import annotations

import csv
import io
import itertools
from pathlib import Path

from ...._common.errors import InputError

_MOST_BYTES = 50_000_000
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_TITLE_ROWS = 10  # may stand above the header


def read_table(path: Path, key: str) -> list[dict[str, str]]:
    """Return the rows of a table, without spaces around their cells.

    The header is the first row that has the column `key`, however it is spelt. Tabs, semicolons or
    commas may lie between the cells.
    """
    import charset_normalizer

    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path}: is larger than {_MOST_BYTES // 10**6} MB")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror}") from error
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
