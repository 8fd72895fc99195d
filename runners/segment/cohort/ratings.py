"""Reviewers' ratings and notes. The folder keeps them in `ratings.json`.

`voxwarp review` writes there at once. A page that was opened from disk can only export a CSV file,
whose rows are taken in, each one once, when it lies in the folder.
"""

from __future__ import annotations

import contextlib
import hashlib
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
from ..results.documents import FORMULA_STARTS, JsonFormat, write_if_changed
from ..results.paths import ResultPaths
from . import index
from .index import CohortIndex, ScanEntry
from .spreadsheets import plain_name, read_table

Verdict = Literal["", "pass", "fail", "unsure"]
FAILED = "failed"
"""The stamp of a scan that has no labels."""

_FILE = "ratings.json"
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
            write_if_changed(folder / _FILE, _FORMAT.encode(book))


def import_exports(folder: Path, known: CohortIndex) -> None:
    """Take in each ratings*.csv. This must come before any result is changed, since a row that
    does not say which labels it rated is taken to be of today's."""
    for path in sorted(folder.glob("[Rr]atings*.[Cc][Ss][Vv]")):
        try:
            rows = [
                {plain_name(k): _unguarded(v) for k, v in row.items()}
                for row in read_table(path, "rating")
            ]
        except InputError as error:
            _log.warning("%s; its ratings are not read", error)
            continue
        with locked(folder) as book:
            _import(path, rows, book, known)


def _unguarded(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell


def _import(path: Path, rows: list[dict[str, str]], book: RatingBook, known: CohortIndex) -> None:
    seen, entries = set(book.imported), {entry.name: entry for entry in known.scans}
    renamed = {old: new for new, old in known.former_paths.items()}
    for row in rows:
        keys = ("rating", "note", "rated_at", "noted_at", "scan", "model", "labels")
        cells = [row.get(key, "") for key in keys]
        digest = hashlib.sha256(json.dumps(cells).encode()).hexdigest()[:16]
        if digest in seen or not any(cells[:4]):
            continue
        labels = renamed.get(row.get("labels", ""), row.get("labels", ""))
        found = _find(path.parent, labels, entries.get(row.get("scan", "")), row.get("model", ""))
        what = row.get("scan") or labels
        if (verdict := _VERDICTS.get(cells[0].lower())) is None:
            _log.warning("%s: %s is rated %r, not pass, fail or unsure", path, what, cells[0])
        elif found is None:
            _log.warning(
                "%s: no single result is of the scan %r, so its row is not read", path, what
            )
        else:
            labels, stamp = found
            stamp = (
                FAILED if row.get("status") == FAILED else row.get("rated_labels", "")[1:] or stamp
            )
            rating = book.ratings.setdefault(known.former_paths.get(labels, labels), Rating())
            _merge(rating, row, verdict, stamp)
            book.imported.append(digest)


def _find(folder: Path, labels: str, entry: ScanEntry | None, model: str) -> tuple[str, str] | None:
    """Return the path and the stamp of the result that a row is about."""
    if is_inner_path(labels) and os.path.lexists(folder / labels):
        with contextlib.suppress(ValueError, OutputError):
            if record := ResultPaths(folder / labels).record():
                return labels, record.stamp
    if entry is None:
        return None
    found = [
        (result, record.stamp)
        for key, result, record in entry.records(folder)
        if model in ("", index.AUTO, key, record.model.name)
    ]
    found = found or [(result, FAILED) for result in map(entry.failed_path, entry.failed) if result]
    return found[0] if len(found) == 1 else None


def _merge(rating: Rating, row: dict[str, str], verdict: Verdict, stamp: str) -> None:
    """The later of two ratings or notes wins. A row that was typed without a time is new."""
    rated, noted = _time(row.get("rated_at", "")), _time(row.get("noted_at", ""))
    if (verdict or rated) and (rated or timestamp()) >= rating.time:
        rating.rating, rating.of, rating.time = verdict, stamp, rated or timestamp()
    note, written = row.get("note", ""), noted or rated or timestamp()
    if (note or noted) and written >= rating.noted:
        rating.note, rating.noted = note, written


def _time(text: str) -> str:
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return timestamp(datetime.fromisoformat(text))
    return ""
