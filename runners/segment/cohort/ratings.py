"""Reviewers' ratings and notes. The folder keeps them in `ratings.json`.

`voxwarp review` writes there at once. A page that was opened from disk can only export a CSV file,
whose rows are taken in, each one once, when it lies in the folder.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ...._common.errors import InputError, OutputError
from ....configs.model import is_inner_path
from ..results.documents import JsonFormat, short_hash
from ..results.paths import record_of
from ..results.spreadsheets import FORMULA_STARTS, plain_name, read_spreadsheet
from . import index
from .folder import CohortFolder
from .index import ScanEntry

Verdict = Literal["", "pass", "fail", "unsure"]
FAILED = "failed"
"""The stamp of a scan that has no labels."""

_FILE = "ratings.json"
_COLUMNS = ("rating", "note", "rated_at", "noted_at", "scan", "model", "labels")
_VERDICTS: dict[str, Verdict] = {"": "", "pass": "pass", "fail": "fail", "unsure": "unsure"}
_log = logging.getLogger("voxwarp")


class Rating(Struct, omit_defaults=True):
    """Times are in UTC, as JavaScript's `toISOString` gives them, so they compare as text."""

    rating: Verdict = ""
    of: str = ""  # the `Record.stamp` of the labels that were rated
    time: str = ""
    note: str = ""
    noted: str = ""  # when the note was last changed

    def rate(self, verdict: Verdict, stamp: str) -> None:
        self.rating, self.of, self.time = verdict, stamp, timestamp()

    def annotate(self, note: str, was: str | None) -> None:
        """Change the note that a page showed as `was`. What others wrote meanwhile stays."""
        if was and was in self.note:
            before, _, after = self.note.rpartition(was)
            note = before + note + after
        elif was is not None and note != self.note:
            note = "; ".join(filter(None, (self.note, note)))
        self.note, self.noted = note, timestamp()


class RatingBook(Struct):
    ratings: dict[str, Rating] = {}  # by the result's first path below the folder
    imported: list[str] = []  # a hash of each row that was taken from a CSV file


_FORMAT = JsonFormat("voxwarp-ratings", 1, RatingBook)


def timestamp(moment: datetime | None = None) -> str:
    utc = (moment or datetime.now(UTC)).astimezone(UTC)
    return utc.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[RatingBook]:
    """Yield the folder's ratings, which nobody else has meanwhile, and then save them."""
    with index.lock(folder, ".locks/ratings"):
        book = _FORMAT.read(folder / _FILE)
        if book is None and os.path.lexists(folder / _FILE):
            raise OutputError(f"{folder / _FILE}: is damaged, or is not voxwarp's; mend or move it")
        book = book or RatingBook()
        yield book
        if book.ratings:
            _FORMAT.write(folder / _FILE, book)


def import_exports(folder: CohortFolder) -> None:
    """Take in each ratings*.csv. This must come before any result is changed, since a row that
    does not say which labels it rated is taken to be of today's."""
    for path in sorted(folder.path.glob("[Rr]atings*.[Cc][Ss][Vv]")):
        try:
            rows = [
                {plain_name(k): _unguarded(v) for k, v in row.items()}
                for row in read_spreadsheet(path, "rating")
            ]
        except InputError as error:
            _log.warning("%s; its ratings are not read", error)
            continue
        with locked(folder.path) as book:
            _import(path, rows, book, folder)


def _unguarded(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell


def _import(path: Path, rows: list[dict[str, str]], book: RatingBook, folder: CohortFolder) -> None:
    scans, former_paths = folder.index.scans, folder.index.former_paths
    seen, exact = set(book.imported), {entry.name: [entry] for entry in scans}
    renamed = {old: new for new, old in former_paths.items()}
    for row in (dict.fromkeys(_COLUMNS, "") | row for row in rows):
        digest = short_hash(json.dumps([row[key] for key in _COLUMNS]))
        if digest in seen or not any(row[key] for key in _COLUMNS[:4]):
            continue
        labels = renamed.get(row["labels"], row["labels"])
        named = exact.get(row["scan"]) or [e for e in scans if row["scan"] in e.name.split("/")]
        found = _find(folder, labels, named[0] if len(named) == 1 else None, row["model"])
        scan = row["scan"] or labels
        if (verdict := _VERDICTS.get(row["rating"].lower())) is None:
            _log.warning("%s: %s is rated %r, not pass, fail or unsure", path, scan, row["rating"])
        elif len(found) != 1:
            _log.warning(
                f"{path}: no single result is of the scan {scan!r}, so its row is not read"
            )
        else:
            labels, stamp = found[0]
            stated = FAILED if row.get("status") == FAILED else row.get("rated_labels", "")[1:]
            rating = book.ratings.setdefault(former_paths.get(labels, labels), Rating())
            _merge(rating, row, verdict, stated or stamp)
            book.imported.append(digest)


def _find(
    folder: CohortFolder, labels: str, entry: ScanEntry | None, model: str
) -> list[tuple[str, str]]:
    """Return the path and the stamp of each result that a row may be about."""
    exists = is_inner_path(labels) and os.path.lexists(folder.path / labels)
    if exists and (record := record_of(folder.path / labels)):
        return [(labels, record.stamp)]
    if entry is None:
        return []
    found = [
        (result, record.stamp)
        for key, result, record in folder.records(entry)
        if model in ("", index.AUTO, key, record.model.name)
    ]
    return found or [(result, FAILED) for result in map(entry.failed_path, entry.failed) if result]


def _merge(rating: Rating, row: dict[str, str], verdict: Verdict, stamp: str) -> None:
    """The later of two ratings or notes wins. A row that was typed without a time is new."""
    rated, noted = _time(row["rated_at"]), _time(row["noted_at"])
    if (verdict or rated) and (rated or timestamp()) >= rating.time:
        rating.rating, rating.of, rating.time = verdict, stamp, rated or timestamp()
    note, written = row["note"], noted or rated or timestamp()
    if (note or noted) and written >= rating.noted:
        rating.note, rating.noted = note, written


def _time(text: str) -> str:
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return timestamp(datetime.fromisoformat(text))
    return ""
