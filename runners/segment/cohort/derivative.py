"""Writes the files that make a folder of results a BIDS derivative."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from ..results.documents import utf8, write_if_changed
from ..runner import voxwarp_version
from . import bids
from .rows import ScanRow

_BIDS_VERSION = "1.10.0"
_UNLINKED = "sourcedata/raw"  # where BIDS has a derivative keep its raw data
# BIDS has no names for a result's side files, or for the cohort's tables and page.
_NOT_BIDS = (
    "*_dseg_*", "/volumes.csv", "/measures.csv", "/methods.md", "/ratings*", "/index.html",
    "/cohort.json", "/review",
)  # fmt: skip


def describe(folder: Path, link: str | None, name: str) -> None:
    """Describe `folder` as derived from the data set at `link`. What the user has added stays."""
    description = bids.read_description(folder) or {
        "Name": f"voxwarp segmentations of {name}" if name else "voxwarp segmentations",
        "BIDSVersion": _BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "voxwarp", "Version": voxwarp_version()}],
        "SourceDatasets": [{"URL": "bids:raw:"}],
    }
    links = description.setdefault("DatasetLinks", {})
    old = links.get("raw", "file:") if isinstance(links, dict) else ""
    is_ours = old == _UNLINKED or str(old).startswith(("file:", ".."))
    if is_ours and old != (new := link or (_UNLINKED if old.startswith("file:") else old)):
        links["raw"] = new
        write_if_changed(folder / bids.DESCRIPTION, json.dumps(description, indent=2).encode())
    ignored = folder / ".bidsignore"
    lines = ignored.read_bytes().splitlines() if ignored.exists() else []
    write_if_changed(ignored, b"\n".join(dict.fromkeys([*lines, *map(str.encode, _NOT_BIDS), b""])))


def write_sidecars(folder: Path, rows: Sequence[ScanRow]) -> None:
    """dseg.tsv names the labels for the whole folder. A result with others gets its own table."""
    if not (done := [row for row in rows if row.is_bids and not row.failed]):
        return
    shared = _label_table(done[0])
    all_change = write_if_changed(folder / "dseg.tsv", shared)
    for row in (row for row in done if all_change or row.is_new):
        sidecar, table = bids.sidecars(folder / row.labels)
        sources = (PurePosixPath(row.name).with_name(Path(f).name) for f in row.about.input.files)
        content = bids.read_json(sidecar) | {
            "Description": f"Labels by the model {row.model}" + ", edited by hand" * row.edited,
            "Manual": row.edited,
            "Sources": [f"bids:raw:{quote(str(path), errors='replace')}" for path in sources],
        }
        write_if_changed(sidecar, json.dumps(content, indent=2).encode())
        if (own := _label_table(row)) != shared or table.exists():
            write_if_changed(table, own)


def _label_table(row: ScanRow) -> bytes:
    lines = ["index\tname\tcolor"]
    for item in row.structures:
        name = " ".join(item.name.replace('"', "'").split())
        lines.append(f"{item.label}\t{name}\t{item.colour}")
    return utf8("\n".join([*lines, ""]))
