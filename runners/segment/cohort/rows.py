"""Every result in a folder, whichever run and model made it, and the scans that have none."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...._common.errors import UsageError, VoxwarpError
from ...._common.progress import Monitor
from ..results.documents import shareable
from ..results.edits import edited_images
from ..results.paths import ENDINGS, ResultPaths
from ..results.record import RECORD, ModelRecord, Record
from ..runner import AUTO_MODELS
from . import index
from .index import AUTO, CohortIndex, ScanEntry
from .places import StudyPlaces
from .ratings import FAILED, Rating
from .refresh import refresh, scan_of
from .review import slices
from .summaries import ResultSummary, read_cache, summarise, write_cache

_log = logging.getLogger("voxwarp")


@dataclass(eq=False)
class ScanRow:
    name: str
    labels: str  # the result's path below the folder
    model: str
    summary: ResultSummary | None = None  # None if the scan failed
    error: str = ""
    entry: ScanEntry | None = None  # None for a result that was put into the folder by hand
    is_new: bool = False  # whether its files have changed since the tables were last written
    key: str = ""  # what its rating is kept under
    rating: Rating = field(default_factory=Rating)
    unusual: dict[str, str] = field(default_factory=dict)  # why, by structure
    strangeness: float = 0.0  # of its least usual volume; 1 is the limit

    @property
    def about(self) -> Record | None:
        return self.summary.about if self.summary else None

    @property
    def stamp(self) -> str:
        return self.summary.stamp if self.summary else FAILED

    @property
    def is_bids(self) -> bool:
        return bool(self.entry and self.entry.bids)

    @functools.cached_property
    def subject(self) -> str:
        return self._entity("sub")

    @functools.cached_property
    def session(self) -> str:
        return self._entity("ses")

    def _entity(self, key: str) -> str:
        found = re.search(rf"(?:^|/){key}-([^/]+)/", self.name) if self.is_bids else None
        return found[1] if found else ""

    @functools.cached_property
    def contrast(self) -> str:
        """What the model saw, or else the BIDS suffixes, or CT."""
        if (about := self.about) is None:
            return ""
        files = about.input.files if self.is_bids else ()
        suffixes = "+".join(file.rpartition("_")[2].partition(".")[0] for file in files)
        return about.contrast or suffixes or ("CT" if about.input.hounsfield else "unknown")

    @functools.cached_property
    def weights(self) -> str:
        return weights_id(self.about.model) if self.about else ""

    @property
    def quality(self) -> float | None:
        return self.about.quality if self.about else None

    @property
    def intracranial_ml(self) -> float | None:
        return self.about.intracranial_ml if self.about else None

    @property
    def notes(self) -> list[str]:
        if (about := self.about) is None:
            return [self.error]
        return [*about.edit_notes, *about.warnings, *self.unusual.values()]

    @property
    def status(self) -> str:
        if self.summary is None:
            return "failed"
        return "edited" if self.summary.edited else "check" if self.notes else "ok"

    @property
    def verdict(self) -> str:
        """The rating, unless the labels have changed since it was given."""
        return self.rating.rating if self.rating.of == self.stamp else ""


def weights_id(model: ModelRecord) -> str:
    """Return the start of the weights' SHA-256; for several files, of the hash of their hashes."""
    hashes = sorted(model.weights_sha256.values())
    digest = hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()
    return f"sha256:{digest[:12]}"


def by_urgency(rows: list[ScanRow]) -> list[ScanRow]:
    """Put failed and doubtful scans first, and within each status the lowest scores."""
    ranks = {"failed": 0, "check": 1, "edited": 2, "ok": 3}
    return sorted(
        rows, key=lambda r: (ranks[r.status], 1 if r.quality is None else r.quality, -r.strangeness)
    )


def read_results(
    folder: Path, known: CohortIndex, places: StudyPlaces, monitor: Monitor, *, thorough: bool
) -> list[ScanRow]:
    """Return a row for each result, after measuring again those that someone has edited.

    A result whose labels, record and slices are untouched comes from the cache. Only if `thorough`
    is set are all masks looked at, and old pictures drawn again.
    """
    owners = {path: (e, model) for e in known.scans for model, path in e.results.items()}
    cached, summaries, rows = {} if thorough else read_cache(folder), {}, []
    stems = list(_record_stems(folder))
    for done, stem in enumerate(stems):
        key = index.place_of(stem)
        summary, error = cached.get(key), ""
        labels = stem + (_suffix(summary.about, stem) if summary else ".nii.gz")
        is_new = summary is None or summary.state != _state(folder, stem, labels)
        if is_new:
            monitor.step("reading results", done, len(stems))
            try:
                labels, summary = _read(folder, stem, owners, places, thorough)
            except VoxwarpError as failure:
                summary, error = None, shareable(str(failure), folder)
                _log.warning("%s", failure)
        entry, model = owners.get(labels, (None, AUTO))
        if summary:
            summaries[key] = summary
            model = summary.about.model.name if model == AUTO else model
        if summary or error:
            name = entry.name if entry else stem
            rows.append(ScanRow(name, labels, model, summary, error, entry, is_new))
    if any(row.is_new for row in rows) or len(summaries) != len(cached):
        write_cache(folder, summaries)
    return rows


def with_failures(results: list[ScanRow], known: CohortIndex) -> list[ScanRow]:
    """Return the tables' rows. A scan that another run is still at has none yet."""
    rows = {row.labels: row for row in results if not (row.entry and row.entry.removed)}
    for entry in (entry for entry in known.scans if entry.failed and not entry.removed):
        for model, error in entry.failed.items():
            earlier = map(entry.results.get, AUTO_MODELS if model == AUTO else ())
            labels = next((p for p in earlier if p and p in rows), entry.failed_path(model))
            if labels and (labels not in rows or rows[labels].status != "edited"):
                rows[labels] = ScanRow(entry.name, labels, model, error=error, entry=entry)
    for row in rows.values():
        row.key = known.former_paths.get(row.labels, row.labels)
    return sorted(rows.values(), key=lambda row: (row.name.split("/"), row.labels))


def _record_stems(folder: Path) -> Iterator[str]:
    """Yield the path below `folder` of each file that is named like a record, less that ending."""
    ending, start = ENDINGS["record"], len(str(folder).rstrip(os.sep)) + 1
    for parent, folders, files in os.walk(folder):
        stems = {file.removesuffix(ending) for file in files if file.endswith(ending)}
        masks = {stem + ENDINGS["masks"] for stem in stems}
        folders[:] = [name for name in folders if not name.startswith(".") and name not in masks]
        for stem in (stem for stem in stems if not stem.startswith(".")):
            yield f"{parent}/{stem}"[start:].replace(os.sep, "/")


def _suffix(record: Record, stem: str) -> str:
    return record.files.get("labels", "")[len(stem.rpartition("/")[2]) :]


def _state(folder: Path, stem: str, labels: str) -> str:
    """Return the sizes and times of a result's files. Paths would take longer than the look."""
    states = []
    for path in (stem + ENDINGS["record"], labels, slices.slices_name(labels)):
        with contextlib.suppress(OSError):
            status = os.stat(f"{folder}/{path}")  # noqa: PTH116
            states.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return str(states)


def _read(
    folder: Path,
    stem: str,
    owners: dict[str, tuple[ScanEntry, str]],
    places: StudyPlaces,
    thorough: bool,
) -> tuple[str, ResultSummary | None]:
    """Return a result's path and summary, which is None unless it is whole."""
    labels = stem + ".nii.gz"  # as in every result that a cohort locks
    with index.saving(folder, labels):
        if not (record := RECORD.read(folder / (stem + ENDINGS["record"]))):
            return labels, None
        labels = stem + _suffix(record, stem)
        try:
            paths = ResultPaths(folder / labels)
        except UsageError:
            return labels, None
        is_whole = record.file_bytes or record.edited_sha256
        is_own = paths.labels.name == record.files.get("labels")
        if not (is_whole and is_own and os.path.isfile(paths.labels)):  # noqa: PTH113
            return labels, None
        state, stored = _state(folder, stem, labels), slices.slices_path(folder, labels)
        edited = edited_images(paths, record)
        changed = edited != record.edited_sha256 or not record.file_bytes
        if changed or (
            thorough and not (record.face_hidden and slices.are_current(stored, record))
        ):
            files = places.files(owners[labels][0], record) if labels in owners else []
            source = scan_of(record, files)
            source = source if source and source.record.sha256 == record.input.sha256 else None
            if changed or source:
                record = refresh(folder, labels, record, edited, source)
        summary = summarise(record)
        summary.state, summary.has_slices = state, slices.are_current(stored, record)
    return labels, summary
