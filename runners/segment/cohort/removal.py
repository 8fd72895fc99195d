"""Sees which scans were removed from their study. Their results stay, but leave the tables."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from .index import CohortIndex, ScanEntry
from .places import StudyPlaces
from .rows import ScanRow

_MOST_MISSING = 2  # for each scan that is left; with more, this is a partial copy of the study
_log = logging.getLogger("voxwarp")


def mark_removed(
    known: CohortIndex,
    places: StudyPlaces,
    rows: Sequence[ScanRow],
    searched: Collection[Path],
    added: Collection[str],
    *,
    everywhere: bool,
) -> None:
    """Look for the scans of a study that lies beside the results, or in the `searched` folders.

    A job may see only its own subject, and a study may be offline. So a missing scan counts as
    removed only if enough earlier ones are still there, or if it is there under another name.
    `added` names the scans that this run saw first. With `everywhere`, the studies that this
    computer remembers are looked at too.
    """
    studies: dict[str, dict[ScanEntry, bool]] = defaultdict(dict)
    folders = tuple(f"{folder}{os.sep}" for folder in searched)
    sought = set()
    for entry in known.scans:
        if (root := places.root(entry.root)) is None:
            continue
        path = os.path.normpath(f"{root}/{entry.path}")
        whole_study = everywhere or places.linked(entry.root)
        if path.startswith(folders):
            sought.add(entry)
        if whole_study or entry in sought:
            studies[entry.root if whole_study else ""][entry] = os.path.lexists(path)
        if entry.failed and not os.path.lexists(path) and os.path.lexists(root):
            entry.failed = {}
    content = {row.entry: row.about.input.sha256 for row in rows if row.entry and row.about}
    for study in studies.values():
        present = [entry for entry, exists in study.items() if exists]
        missing = [e for e, exists in study.items() if not (exists or e.removed) and e in content]
        earlier, renamed = (
            [e for e in present if e.name not in added],
            set(map(content.get, present)),
        )
        is_whole = len(missing) <= _MOST_MISSING * len(earlier)
        for entry in present:
            entry.removed = False
        for entry in missing:
            entry.removed = is_whole or content[entry] in renamed
        if gone := [entry for entry in missing if entry.removed]:
            _log.warning("no longer in the study, so left out of the tables: %s", _listed(gone))
        if stay := [entry for entry in missing if not entry.removed and entry in sought]:
            _log.warning(
                "most of the study's scans are missing, so their rows stay; to drop a row, delete "
                "its labels: %s",
                _listed(stay),
            )


def _listed(entries: Sequence[ScanEntry]) -> str:
    more = f", and {len(entries) - 5} more" * (len(entries) > 5)
    return ", ".join(entry.name for entry in entries[:5]) + more
