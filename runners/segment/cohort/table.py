"""volumes.csv: a row for each result, and a column of millilitres for each label."""

from __future__ import annotations

from collections.abc import Sequence

from ..results import records
from .rows import ScanRow

_OF_THE_LABEL = ("label", "name", "colour", "voxels", "ml")  # the rest of an entry are measures


def table(rows: Sequence[ScanRow]) -> bytes:
    """The columns of release 0.1.0 come first. Later ones are there if some row has a value."""
    names = list(dict.fromkeys(name for row in rows for name in row.volumes))
    later = list(map(_later_cells, rows))
    columns = list(dict.fromkeys(column for cells in later for column in cells))
    columns.sort(key=lambda column: len(column) > 1)  # those of the whole scan first
    header = ["scan", "status", "model", *names, "notes", "input", "labels"]
    lines: list[list[object]] = [[*header, *map(" ".join, columns)]]
    for row, cells in zip(rows, later, strict=True):
        volumes = (row.volumes.get(name, "") for name in names)
        files = row.source, "" if row.error else row.labels
        first = [row.name, row.status, row.model, *volumes, "; ".join(row.notes), *files]
        lines.append([*first, *(cells.get(column) for column in columns)])
    return records.csv_bytes(lines)


def _later_cells(row: ScanRow) -> dict[tuple[str, ...], object]:
    cells: dict[tuple[str, ...], object] = {}
    if row.subject:
        cells |= {("subject",): row.subject, ("session",): row.session}
    cells |= {(key,): value for key, value in row.findings.items()}
    for item in row.structures:
        cells |= {(item["name"], k): value for k, value in item.items() if k not in _OF_THE_LABEL}
    return cells
