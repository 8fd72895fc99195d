"""Writes volumes.csv, with a row for each result, and measures.csv, with one for each structure."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..results.documents import utf8
from ..results.record import Record
from ..results.spreadsheets import csv_cell, csv_line, write_csv
from ..results.totals import totals
from .index import MEASURES, TABLE
from .rows import ScanRow

_WHO = ("participant_id", "subject", "session", "scan")
_WHAT = ("status", "rating", "model", "weights", "contrast")
_FINDINGS = ("quality", "intracranial_ml", "intracranial_absent")
_LAST = ("note", "notes", "input", "labels")
_MEASURES = "kind,label,structure,ml,icv_share,asymmetry,mean_intensity,sd_intensity,cut_off"
_LEFT = re.compile(r"(?<![A-Za-z])(left|Left|LEFT|lh|L)(?![A-Za-z])")
_RIGHT = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "lh": "rh", "L": "R"}


def _cells(row: ScanRow) -> dict[str, str | None]:
    about, subject, earlier = row.about, row.entity("sub"), row.rating.rating
    outdated = [f"was rated {earlier} before its labels changed"] * (earlier != row.verdict)
    return {
        "participant_id": subject and f"sub-{subject}",
        "subject": subject,
        "session": row.entity("ses"),
        "scan": row.name,
        "status": row.status,
        "rating": row.verdict,
        "model": row.model,
        "weights": row.weights,
        "contrast": row.contrast,
        "quality": None if about.quality is None else f"{about.quality:.3f}",
        "intracranial_ml": f"{about.intracranial_ml:.1f}" if about.intracranial_ml else None,
        "intracranial_absent": about.intracranial_absent,
        "note": row.rating.note,
        "notes": "; ".join([*row.notes, *outdated]),
        "input": row.entry.path if row.entry else next(iter(about.input.files), ""),
        "labels": "" if row.failed else row.labels,
    }


def write_tables(
    folder: Path, rows: Sequence[ScanRow], participants: Mapping[str, Mapping[str, str]]
) -> None:
    cells = {row: _cells(row) for row in rows}
    who = _WHO if any(row.is_bids for row in rows) else ("scan",)
    found = [name for name in _FINDINGS if any(own[name] for own in cells.values())]
    what = (*_WHAT, *found, *_LAST)
    named = {row.legend: row.structures for row in rows}
    columns = {legend: [item.name for item in items] for legend, items in named.items()}
    structures = list(dict.fromkeys(name for names in columns.values() for name in names))
    joined = list(dict.fromkeys(name for person in participants.values() for name in person))
    taken = {*_WHO, *what, *_FINDINGS}
    header = [*who, *_apart(joined, "participant_{}", taken), *what]
    lines = [utf8(csv_line([*header, *_apart(structures, "{}_ml", taken)]) + "\n")]
    for row, own in cells.items():
        person, ml = participants.get(own["subject"] or "", {}), row.cells
        if columns[row.legend] != structures:
            volumes = dict(zip(columns[row.legend], ml.split(b","), strict=False))
            ml = b",".join(volumes.get(name, b"") for name in structures)
        line = csv_line([*map(own.get, who), *map(person.get, joined), *map(own.get, what)])
        lines.append(utf8(line) + b"," * bool(structures) + ml + b"\n")
    write_csv(folder / TABLE, lines)

    first = (*who, *_WHAT)
    starts = {r: utf8(f"\n{csv_line(map(cells[r].get, first))},") for r in rows if not r.failed}
    is_ascii = all(start.isascii() and row.measures.isascii() for row, start in starts.items())
    blocks = (row.measures.replace(b"\n", start) for row, start in starts.items())
    heading = f"{csv_line(first)},{_MEASURES}".encode()
    write_csv(folder / MEASURES, itertools.chain([heading], blocks, [b"\n"]), is_ascii)


def _apart(names: Iterable[str], form: str, taken: set[str]) -> list[str]:
    """Put each name that another column has into `form`, and add them all to `taken`."""
    columns = []
    for name in names:
        while name.casefold() in taken:
            name = form.format(name)
        taken.add(name.casefold())
        columns.append(name)
    return columns


def measure_lines(record: Record, form: str) -> bytes:
    """Return the end of each of a result's lines in measures.csv, after a line break."""
    items, head = [*record.volumes, *totals(record)], record.intracranial_ml
    names, pairs = _names_and_pairs(tuple(item.name for item in items))
    asymmetry = [""] * len(items)
    for left, right in pairs:
        if both := items[left].ml + items[right].ml:
            index = 2 * (items[left].ml - items[right].ml) / both
            asymmetry[left] = asymmetry[right] = f"{index:z.4f}"
    lines = []
    for item, name, index_text in zip(items, names, asymmetry, strict=True):
        what = f"structure,{item.label}" if item.label else "total,"
        share = f"{item.ml / head:.6f}" if head else ""
        intensities = (
            "," if item.mean_intensity is None else f"{item.mean_intensity},{item.sd_intensity}"
        )
        cut = "" if item.cut_off is None else item.cut_off
        lines.append(f"\n{what},{name},{item.ml:{form}},{share},{index_text},{intensities},{cut}")
    return utf8("".join(lines))


@functools.lru_cache(64)
def _names_and_pairs(names: tuple[str, ...]) -> tuple[list[str], list[tuple[int, int]]]:
    """Return the names as cells of one line, and the places of each left and right structure."""
    places = {name: at for at, name in enumerate(names)}
    twins = ((name, _LEFT.sub(lambda side: _RIGHT[side[0]], name)) for name in names)
    pairs = [(places[a], places[b]) for a, b in twins if a != b and b in places]
    return [csv_cell(" ".join(name.splitlines())) for name in names], pairs
