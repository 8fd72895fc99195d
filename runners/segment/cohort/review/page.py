"""Writes index.html. It holds every script and figure; only the slices are other files."""

from __future__ import annotations

import base64
import html
import json
import os
import string
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ...results.colours import viewer_labels
from ...results.paths import ResultPaths
from ..outliers import LEAST_SCANS, allows_for_head_size
from ..rows import ScanRow, by_urgency
from . import slices

_MODULES = ("app", "dom", "list", "measures", "ratings", "slices", "viewer")


def page(
    folder: Path, cohort_id: str, rows: list[ScanRow], groups: Sequence[list[ScanRow]]
) -> bytes:
    """Encode the page. Each of `groups` holds the rows of like scans."""
    group_of = {row: index for index, group in enumerate(groups) for row in group}
    cohort = {
        "id": cohort_id,
        "groups": list(map(_group, groups)),
        "scans": [_scan(folder, row, group_of.get(row)) for row in by_urgency(rows)],
    }
    statuses, files = Counter(row.status for row in rows), resources.files(__package__)
    # A page opened from disk may not import files as modules, but it may import data.
    modules = {
        name: "data:text/javascript;charset=utf-8;base64,"
        + base64.b64encode(files.joinpath(f"{name}.js").read_bytes()).decode()
        for name in _MODULES
    }
    text = string.Template(files.joinpath("page.html").read_text("utf-8")).substitute(
        title=html.escape(f"{folder.name}: {len(rows)} scan{'s' * (len(rows) != 1)}"),
        summary=f"{statuses['failed']} failed, {statuses['check']} to check",
        style=files.joinpath("page.css").read_text("utf-8"),
        cohort=json.dumps(cohort, separators=(",", ":")).replace("<", "\\u003c"),
        modules=json.dumps({"imports": modules}),
    )
    return text.encode(errors="backslashreplace")


def _scan(folder: Path, row: ScanRow, group: int | None) -> dict[str, Any]:
    about = {"id": slices.result_id(row.labels), "name": row.name, "model": row.model}
    entry: dict[str, Any] = about | {"status": row.status, "notes": row.notes, "links": {}}
    if not row.record:
        return entry
    result, stored = ResultPaths(folder / row.labels), slices.slices_path(folder, row.labels)
    links: dict[str, Path] = {
        kind: result[kind] for kind in ("labels", "record", "preview") if kind in row.record.files
    }
    if slices.are_current(stored, row.record):
        links["slices"] = stored
    entry |= {
        "links": {
            k: quote(os.fsencode(p.relative_to(folder).as_posix())) for k, p in links.items()
        },
        "labels": row.labels,
        "stamp": row.record.stamp,
        "group": group,
        "ml": [float(f"{ml:.5g}") for ml in row.volumes.values()],
        "unusual": list(row.unusual),
        "cut": [item.name for item in row.structures if item.cut_off],
        "quality": row.quality,
        "intracranial": row.intracranial_ml,
    }
    return {key: value for key, value in entry.items() if value is not None}


def _group(rows: list[ScanRow]) -> dict[str, Any]:
    title = ", ".join(filter(None, (rows[0].model, rows[0].contrast)))
    judged = f"{len(rows)} like scan{'s' * (len(rows) > 1)} ({title})"
    if len(rows) < LEAST_SCANS:
        judged += f": too few to call any volume unusual, which takes {LEAST_SCANS}"
    elif allows_for_head_size(rows):
        judged += ". Unusual volumes are those that the head's size, where known, doesn't explain"
    return {"title": title, "judged": judged, "labels": viewer_labels(rows[0].structures)}
