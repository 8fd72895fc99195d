"""volumes.csv: a row for each result, and a column of millilitres for each label."""

from __future__ import annotations

from collections.abc import Sequence

from ..results.documents import csv_bytes
from .rows import ScanRow

_FINDINGS = ("contrast", "quality", "intracranial_ml", "intracranial_absent")
_MEASURES = ("mean_intensity", "sd_intensity", "cut_off")


def table(rows: Sequence[ScanRow]) -> bytes:
    """Encode the table. The columns after `labels` are there only if some row has a value."""
    names = list(dict.fromkeys(name for row in rows for name in row.volumes))
    details = list(map(_details, rows))
    columns = list(dict.fromkeys(column for cells in details for column in cells))
    lines: list[list[object]] = [
        ["scan", "status", "model", *names, "notes", "input", "labels", *columns]
    ]
    for row, cells in zip(rows, details, strict=True):
        files = row.source, "" if row.error else row.labels
        first = [row.name, row.status, row.model, *map(row.volumes.get, names)]
        lines.append([*first, "; ".join(row.notes), *files, *map(cells.get, columns)])
    return csv_bytes(lines)


def _details(row: ScanRow) -> dict[str, object]:
    visit = {"subject": row.subject, "session": row.session} if row.subject else {}
    found = {key: getattr(row.record, key, None) for key in _FINDINGS}
    measures = {f"{s.name} {key}": getattr(s, key) for s in row.structures for key in _MEASURES}
    return {
        **visit,
        **{key: value for key, value in found.items() if value is not None},
        **measures,
    }
