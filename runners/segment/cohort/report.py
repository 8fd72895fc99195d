"""A cohort's table of volumes, and a page of previews with the doubtful scans first."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ..results import records
from .tasks import ScanOutcome, Task

_OUTLIER_SCORE = 3.5  # in robust standard deviations (Iglewicz and Hoaglin's modified z-score)
_LEAST_SPREAD = 0.05  # of the median, so that near-equal scans don't make outliers of each other
_LEAST_SCANS = 3
_SHOWN_REASONS = 4

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 0 auto; max-width: 1232px; padding: 16px;
  background: #14161a; color: #e4e6ea; overflow-wrap: anywhere }
a { color: #8ab8ff } h1 { font-size: 22px; margin: 0 } h2 { font-size: 16px; margin: 0 }
section { margin: 16px 0; padding: 12px; background: #1e2128; border-left: 4px solid #3a404c }
.doubtful { border-color: #f0b03c } .failed { border-color: #f0605a }
.doubtful li { color: #f7ce82 } .failed li { color: #ffa8a3 } ul, p { margin: 4px 0 }
img { display: block; width: 100%; height: auto; margin: 8px 0; background: #000 }
td { padding: 0 16px 0 0 } td + td { text-align: right } summary { cursor: pointer }
i { display: inline-block; width: 10px; height: 10px; margin-right: 6px }
"""


class ScanRow:
    def __init__(self, name: str, task: Task, outcome: ScanOutcome) -> None:
        self.name, self.task, self.outcome = name, task, outcome
        record = outcome.record or {}
        self.model: str = record.get("model", {}).get("name", "")
        self.volumes: dict[str, float] = {v["name"]: v["ml"] for v in record.get("volumes", ())}
        self.notes: list[str] = list(record.get("warnings", ()))
        self.score = 0.0


def mark_outliers(rows: Sequence[ScanRow]) -> None:
    """Compare each volume with its median among the scans that the same model labelled."""
    by_model = defaultdict(list)
    for row in rows:
        if row.volumes:
            by_model[row.model].append(row)
    for group in (group for group in by_model.values() if len(group) >= _LEAST_SCANS):
        names = list(group[0].volumes)
        ml = np.array([[row.volumes.get(name, 0) for name in names] for row in group])
        median = np.median(ml, axis=0)
        spread = np.maximum(1.4826 * np.median(np.abs(ml - median), axis=0), _LEAST_SPREAD * median)
        # A structure that most scans lack only shows that this one has another field of view.
        scores = np.abs(ml - median) / np.where(median > 0, spread, np.inf)
        for row, own, values in zip(group, scores, ml, strict=True):
            row.score = float(own.max())
            far = [i for i in np.argsort(-own) if own[i] > _OUTLIER_SCORE]
            row.notes += [
                f"{names[i]} is {values[i]:.4g} ml; the cohort's median is {median[i]:.4g}"
                for i in far[:_SHOWN_REASONS]
            ]
            if len(far) > _SHOWN_REASONS:
                row.notes.append(f"{len(far) - _SHOWN_REASONS} more volumes are unusual")


def by_urgency(rows: Sequence[ScanRow]) -> list[ScanRow]:
    return sorted(rows, key=lambda row: (not row.outcome.error, not row.notes, -row.score))


def table(rows: Sequence[ScanRow], folder: Path) -> bytes:
    """A row per scan, and a column of millilitres per label."""
    names = list(dict.fromkeys(name for row in rows for name in row.volumes))
    lines: list[list[object]] = [["scan", "status", "model", *names, "notes", "input", "labels"]]
    for row in rows:
        status = "failed" if row.outcome.error else "check" if row.notes else "ok"
        labels = "" if row.outcome.error else row.task.result.labels.relative_to(folder).as_posix()
        volumes = (row.volumes.get(name, "") for name in names)
        notes = row.outcome.error or "; ".join(row.notes)
        lines.append([row.name, status, row.model, *volumes, notes, str(row.task.paths[0]), labels])
    return records.csv_bytes(lines)


def page(rows: Sequence[ScanRow], folder: Path) -> bytes:
    """Static, with no scripts; the pictures are the previews beside it."""
    failed = sum(bool(row.outcome.error) for row in rows)
    doubtful = sum(bool(row.notes) for row in rows)
    title = escape(f"{folder.name}: {len(rows)} scan{'s' * (len(rows) != 1)}")
    sections = "\n".join(_section(row, folder) for row in by_urgency(rows))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{_STYLE}</style>
<h1>{title}</h1>
<p>{failed} failed, {doubtful} to check. They come first, then the rest from the least typical
volumes to the most. <a href="volumes.csv">Table of volumes</a></p>
{sections}
</html>
""".encode(errors="backslashreplace")


def _section(row: ScanRow, folder: Path) -> str:
    def link(kind: str) -> str:
        return quote(os.fsencode(row.task.result[kind].relative_to(folder).as_posix()))

    notes = [row.outcome.error] if row.outcome.error else row.notes
    listed = "".join(f"<li>{escape(note)}</li>" for note in notes)
    head = f"<h2>{escape(row.name)}</h2>" + (f"<ul>{listed}</ul>" if notes else "")
    if row.outcome.record is None:
        return f'<section class="failed">{head}</section>'
    cells = "".join(
        f'<tr><td><i style="background:{escape(v["colour"])}"></i>{escape(v["name"])}'
        f"<td>{v['ml']:.2f} ml"
        for v in row.outcome.record["volumes"]
        if v["voxels"]
    )
    return (
        f'<section class="{"doubtful" if notes else "fine"}">{head}'
        f'<img src="{link("preview")}" width="1200" height="400" loading="lazy" '
        f'alt="Three planes of {escape(row.name)} with its labels">'
        f"<details><summary>{sum(row.volumes.values()):.1f} ml by {escape(row.model)}</summary>"
        f'<table>{cells}</table><a href="{link("labels")}">Labels</a> · '
        f'<a href="{link("record")}">Record</a></details></section>'
    )
