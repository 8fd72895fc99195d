"""Makes the review page, for the disk as index.html or for `voxwarp review` to serve."""

from __future__ import annotations

import base64
import html
import json
import os
import posixpath
import re
import string
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from typing import Any
from urllib.parse import quote

import msgspec

from ...results.colours import viewer_labels
from ...results.documents import utf8
from ..outliers import LEAST_SCANS, allows_for_head_size
from ..rows import ScanRow
from . import slices

MODULES = ("app", "dom", "measures", "ratings", "slices", "viewer")
_LINKED = ("labels", "record", "preview")
_LINKED_PARTS = {  # The server allows no script or style inside the page.
    "style": '<link rel="stylesheet" href="page/page.css">',
    "scripts": '<script type="module" src="page/app.js"></script>',
}


def page(
    name: str,
    cohort_id: str,
    rows: list[ScanRow],
    groups: Sequence[list[ScanRow]],
    *,
    served: bool = False,
) -> bytes:
    """Encode the page. Each of `groups` holds the rows of like scans."""
    group_of = {row: index for index, group in enumerate(groups) for row in group}
    cohort = {
        "id": cohort_id,
        "served": served,
        "groups": list(map(_group, groups)),
        "scans": [_scan(r, group_of.get(r), served) for r in sorted(rows, key=ScanRow.urgency)],
    }
    statuses = Counter(row.status for row in rows)
    text = string.Template(_source("page.html")).substitute(
        title=html.escape(f"{name}: {len(rows)} scan{'s' * (len(rows) != 1)}"),
        summary="{failed} failed, {check} to check, {edited} edited".format_map(statuses),
        files="files/" * served,
        cohort=msgspec.json.encode(cohort).decode().replace("<", "\\u003c"),
        **(_LINKED_PARTS if served else _embedded_parts()),
    )
    return utf8(text)


def linked_files(row: ScanRow) -> dict[str, str]:
    """Return the paths below the folder of the files that the page links to, by kind."""
    files, parent = row.about.files, posixpath.dirname(row.labels)
    paths = {k: posixpath.join(parent, posixpath.basename(files[k])) for k in _LINKED if k in files}
    return paths and paths | {"labels": row.labels}


def _source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _embedded_parts() -> dict[str, str]:
    """A page that is opened from disk may not import files as modules, but it may import data."""
    imports = {}
    for name in MODULES:
        code = re.sub(r'from "\./(\w+)\.js"', r'from "\1"', _source(f"{name}.js"))
        data = base64.b64encode(code.encode()).decode()
        imports[name] = f"data:text/javascript;charset=utf-8;base64,{data}"
    return {
        "style": f'<link rel="icon" href="data:,">\n<style>\n{_source("page.css")}</style>',
        "scripts": f'<script type="importmap">{json.dumps({"imports": imports})}</script>\n'
        '<script type="module">import "app";</script>',
    }


def _scan(row: ScanRow, group: int | None, served: bool) -> dict[str, Any]:
    links = {k: "files/" * served + quote(os.fsencode(p)) for k, p in linked_files(row).items()}
    entry: dict[str, Any] = {
        "id": slices.result_id(row.key),
        "name": _text(row.name),
        "model": _text(row.model),
        "labels": _text(row.labels),
        "status": row.status,
        "notes": list(map(_text, row.notes)),
        "stamp": row.stamp,
        "review": row.rating,
        "links": links,
    }
    if row.has_slices:
        links["slices"] = f"api/slices/{entry['id']}" if served else slices.slices_name(row.labels)
    if not row.failed:
        entry |= {
            "group": group,
            "ml": msgspec.Raw(b"[%b]" % row.cells),
            "unusual": list(row.unusual),
            "cut": [row.structures[at].name for at in row.cut],
            "quality": row.about.quality,
            "intracranial": row.about.intracranial_ml,
        }
    return {key: value for key, value in entry.items() if value is not None}


def _text(text: str) -> str:
    return utf8(text).decode()


def _group(rows: list[ScanRow]) -> dict[str, Any]:
    title = _text(", ".join(filter(None, (rows[0].model, rows[0].contrast))))
    judged = f"{len(rows)} like scan{'s' * (len(rows) > 1)} ({title})"
    if len(rows) < LEAST_SCANS:
        judged += f": too few to call any volume unusual, which takes {LEAST_SCANS}"
    elif allows_for_head_size(rows):
        judged += ". Unusual volumes are those that the head's size, where known, doesn't explain"
    return {"title": title, "judged": judged, "labels": viewer_labels(rows[0].structures)}
