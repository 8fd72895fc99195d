"""Every result in a folder, whichever run and model made it, and the scans that have none."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ...._common.errors import OutputError, UsageError
from ..files import names
from ..results.paths import ENDINGS, ResultPaths
from ..results.record import RECORD, Record
from .index import CohortIndex

BIDS_PREFIX = "bids:"  # before a model's name in the index, for its results with BIDS names


@dataclass(eq=False)
class ScanRow:
    name: str
    labels: str  # the result's path below the folder
    source: str
    record: Record | None = None  # None if the scan failed
    error: str | None = None
    subject: str = ""
    session: str = ""
    unusual: dict[str, str] = field(default_factory=dict)  # why, by structure
    strangeness: float = 0.0  # of its least usual volume; 1 is the limit

    def __post_init__(self) -> None:
        record = self.record
        self.model = record.model.name if record else ""
        self.structures = record.volumes if record else []
        self.volumes = record.millilitres if record else {}
        self.contrast = (record.contrast or "CT" * record.input.hounsfield) if record else ""
        self.quality = record.quality if record else None
        self.intracranial_ml = record.intracranial_ml if record else None

    @property
    def notes(self) -> list[str]:
        return [*self.record.warnings, *self.unusual.values()] if self.record else [str(self.error)]

    @property
    def status(self) -> str:
        return "failed" if self.error else "check" if self.notes else "ok"


def by_urgency(rows: list[ScanRow]) -> list[ScanRow]:
    """Put failed and doubtful scans first, and within each status the lowest scores."""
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
        for path in (Path(parent, f) for f in files if f.endswith(ENDINGS["record"])):
            with contextlib.suppress(OutputError, UsageError, LookupError, ValueError):
                if path.name.startswith(".") or not (record := RECORD.read(path)):
                    continue
                labels = path.with_name(record.files["labels"])
                finished = record.file_bytes and os.path.lexists(labels)
                if finished and ResultPaths(labels)["record"] == path:
                    below = labels.relative_to(folder).as_posix()
                    name = str(PurePosixPath(below).with_name(names.stem_of(labels)))
                    yield ScanRow(name, below, next(iter(record.input.files), ""), record)
