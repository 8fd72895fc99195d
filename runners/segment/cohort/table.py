"""Writes volumes.csv, with a row for each result, and measures.csv, with one for each structure."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ..results.documents import csv_line, utf8, write_csv
from .index import MEASURES, TABLE
from .rows import ScanRow
from .summaries import MEASURE_COLUMNS

Columns = dict[str, Callable[[ScanRow], object]]

_VISIT: Columns = {
    "participant_id": lambda row: row.subject and f"sub-{row.subject}",
    "subject": lambda row: row.subject,
    "session": lambda row: row.session,
}
_WHAT: Columns = {
    "status": lambda row: row.status,
    "rating": lambda row: row.verdict,
    "model": lambda row: row.model,
    "weights": lambda row: row.weights,
    "contrast": lambda row: row.contrast,
}
_FINDINGS: Columns = {
    "quality": lambda row: None if row.quality is None else f"{row.quality:.3f}",
    "intracranial_ml": lambda row: row.intracranial_ml and f"{row.intracranial_ml:.1f}",
    "intracranial_absent": lambda row: row.about and row.about.intracranial_absent,
}


def write_tables(
    folder: Path, rows: Sequence[ScanRow], participants: Mapping[str, Mapping[str, str]]
) -> None:
    who: Columns = _VISIT if any(row.is_bids for row in rows) else {}
    who = who | {"scan": lambda row: row.name}
    write_csv(folder / TABLE, _volumes(rows, who, participants))
    cells = (who | _WHAT).values()
    blocks = [
        (utf8(f"\n{csv_line(cell(row) for cell in cells)},"), row.summary.measures)
        for row in rows
        if row.summary
    ]
    header = utf8(csv_line([*who, *_WHAT, *MEASURE_COLUMNS]))
    lines = (measures.replace(b"\n", start) for start, measures in blocks)
    is_ascii = all(part.isascii() for block in blocks for part in block)
    write_csv(folder / MEASURES, itertools.chain([header], lines, [b"\n"]), is_ascii)


def _volumes(
    rows: Sequence[ScanRow], who: Columns, participants: Mapping[str, Mapping[str, str]]
) -> list[bytes]:
    found = {name: cell for name, cell in _FINDINGS.items() if any(map(cell, rows))}
    what: Columns = _WHAT | found | {"note": lambda row: row.rating.note, "notes": _notes}
    what |= {"input": _input, "labels": lambda row: row.labels if row.summary else ""}
    legends = {row.summary.legend: row.summary.structures for row in rows if row.summary}
    named = {legend: [item.name for item in items] for legend, items in legends.items()}
    structures = list(dict.fromkeys(name for names in named.values() for name in names))
    joined = list(dict.fromkeys(name for cells in participants.values() for name in cells))
    taken = {name.casefold() for name in (*_VISIT, *who, *what, *_FINDINGS)}
    header = [*who, *_apart(joined, "participant_{}", taken), *what]
    lines = [utf8(csv_line([*header, *_apart(structures, "{}_ml", taken)]) + "\n")]
    for row in rows:
        person = participants.get(row.subject, {})
        cells = [cell(row) for cell in who.values()]
        cells += [*map(person.get, joined), *(cell(row) for cell in what.values())]
        names, ml = (named[row.summary.legend], row.summary.cells) if row.summary else ([], b"")
        if names != structures:
            own = dict(zip(names, ml.split(b","), strict=False))
            ml = b",".join(own.get(name, b"") for name in structures)
        lines.append(utf8(csv_line(cells)) + b"," * bool(structures) + ml + b"\n")
    return lines


def _apart(names: Iterable[str], form: str, taken: set[str]) -> list[str]:
    """Put each name that another column has into `form`, and add them all to `taken`."""
    columns = []
    for name in names:
        while name.casefold() in taken:
            name = form.format(name)
        taken.add(name.casefold())
        columns.append(name)
    return columns


def _notes(row: ScanRow) -> str:
    outdated = row.rating.rating and not row.verdict
    earlier = [f"was rated {row.rating.rating} before its labels changed"] if outdated else []
    return "; ".join([*row.notes, *earlier])


def _input(row: ScanRow) -> str:
    files = row.about.input.files if row.about else []
    return row.entry.path if row.entry else next(iter(files), "")
