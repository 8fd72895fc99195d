"""Every result in a folder, whichever run and model made it, and the scans that have none."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from ...._common.errors import OutputError, UsageError
from ..files import names
from ..results import records
from .index import CohortIndex

BIDS_PREFIX = "bids:"  # before a model's name in the index, for its results with BIDS names
CUT_OFF = "cut_off"  # of a structure in the record: whether the scan's edge cuts it


@dataclass(eq=False)
class ScanRow:
    name: str
    labels: str  # the result's path below the folder
    source: str
    record: dict[str, Any] = field(default_factory=dict)  # empty if the scan failed
    error: str | None = None
    subject: str = ""
    session: str = ""
    unusual: dict[str, str] = field(default_factory=dict)  # why, by structure
    strangeness: float = 0.0  # of its least usual volume; 1 is the limit

    def __post_init__(self) -> None:
        record = self.record
        self.model: str = record.get("model", {}).get("name", "")
        self.structures: list[dict[str, Any]] = record["volumes"] if record else []
        self.volumes = {str(item["name"]): float(item["ml"]) for item in self.structures}
        self.warnings = list(map(str, record.get("warnings", ())))
        # What a model tells of the scan as a whole.
        self.findings = {key: record[key] for key in records.FINDINGS if key in record}
        is_ct = record.get("input", {}).get("hounsfield")
        self.contrast: str = self.findings.get("contrast", "CT" if is_ct else "")
        self.quality: float | None = self.findings.get("quality")
        self.intracranial_ml: float | None = self.findings.get("intracranial_ml")

    @property
    def notes(self) -> list[str]:
        return [self.error] if self.error else [*self.warnings, *self.unusual.values()]

    @property
    def status(self) -> str:
        return "failed" if self.error else "check" if self.notes else "ok"


def by_urgency(rows: list[ScanRow]) -> list[ScanRow]:
    """Failed, doubtful and the rest; each from the lowest score, or the least usual volumes."""
    ranks = {"failed": 0, "check": 1, "ok": 2}
    return sorted(
        rows, key=lambda r: (ranks[r.status], 1 if r.quality is None else r.quality, -r.strangeness)
    )


def read_rows(folder: Path, index: CohortIndex) -> list[ScanRow]:
    """A scan that another run is still at has no row yet: that run adds it when it ends."""
    rows = {row.labels: row for row in _results(folder)}
    for model, own in index.results.items():
        for source, labels in own.items():
            if labels in index.failed:
                rows[labels] = ScanRow("", labels, source, error=index.failed[labels])
            if row := rows.get(labels):
                row.name, row.source = index.names[labels], source
                if model.startswith(BIDS_PREFIX):
                    row.subject, row.session = (_entity(key, labels) for key in ("sub", "ses"))
                    row.contrast = row.contrast or row.name.rpartition("_")[2]
    return sorted(rows.values(), key=lambda row: (row.name.split("/"), row.labels))


def _entity(key: str, path: str) -> str:
    found = re.search(rf"(?:^|/){key}-([^/]+)/", path)
    return found[1] if found else ""


def _results(folder: Path) -> Iterator[ScanRow]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for file in files:
            if file.endswith("_volumes.json") and not file.startswith("."):
                # Such as from the record of a result that is being written.
                with contextlib.suppress(
                    LookupError, TypeError, AttributeError, ValueError, OutputError, UsageError
                ):
                    yield from _result(folder, Path(parent, file))


def _result(folder: Path, path: Path) -> Iterator[ScanRow]:
    record = records.read_versioned(path, "voxwarp-segment") or {}
    labels = path.with_name(record["files"]["labels"])
    if records.ResultPaths(labels)["record"] == path and os.path.lexists(labels):
        below = labels.relative_to(folder).as_posix()
        name = str(PurePosixPath(below).with_name(names.stem_of(labels)))
        yield ScanRow(name, below, str(next(iter(record["input"]["files"]), "")), record)
