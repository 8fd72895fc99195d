"""A cohort's folder, which knows its scans again after they were moved, and sees them removed.

A scan is known by its path within the study and by its content. The folder of results says where
a study is only if that lies around or beside it. Other places are remembered in this computer's
cache, so that a folder which is shared gives none away.
"""

from __future__ import annotations

import functools
import itertools
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ...._common.cache import cache_dir, read_record, write_record
from ...._common.errors import InputError, abridged
from ..results.documents import short_hash
from ..results.paths import record_of
from ..results.record import Record, source_sha256
from .discovery import absolute
from .index import CohortIndex, ScanEntry

_WITNESSES = 5  # scans that are read to tell a moved study from another one with the same names
_MOST_MISSING = 2  # for each scan that is left; with more, this is a partial copy of the study
_GONE = "no longer in the study, so left out of the tables"
_STAY = (
    "most of the study's scans are missing, so their rows stay; to drop a row, delete its labels"
)
_log = logging.getLogger("voxwarp")


class CohortFolder:
    """A folder of results with its index, while no other run has that."""

    def __init__(self, path: Path, index: CohortIndex) -> None:
        self.path, self.index = path, index
        self._seen: dict[str, Path] = {}
        self._sha256 = functools.cache(source_sha256)
        self._has_moved = functools.cache(self._study_has_moved)
        self.linked, self.root = functools.cache(self._linked), functools.cache(self._root)

    def register(self, root: Path) -> str:
        """Note that a study lies at `root`, and return what stands for that in the index."""
        place = short_hash(root)
        if place not in self._seen:
            self._seen[place] = root
            self.index.links.pop(place, None)
            if self.path.is_relative_to(root.parent) or root.is_relative_to(self.path):
                self.index.links[place] = Path(os.path.relpath(root, self.path)).as_posix()
            write_record(cache_dir() / "studies" / place, str(root))
        return place

    def _linked(self, place: str) -> Path | None:
        link = self.index.links.get(place)
        root = absolute(self.path / link) if link else None
        return root if root and os.path.isdir(root) else None  # noqa: PTH112 (it never raises)

    def _root(self, place: str) -> Path | None:
        if root := self._seen.get(place) or self.linked(place):
            return root
        remembered = read_record(cache_dir() / "studies" / place) if place.isalnum() else None
        return Path(remembered) if remembered else None

    def records(self, entry: ScanEntry) -> Iterator[tuple[str, str, Record]]:
        """Yield the model, path and record of each of a scan's results that has a sound record."""
        for model, result in entry.results.items():
            if record := record_of(self.path / result):
                yield model, result, record

    def files(self, entry: ScanEntry, record: Record, root: Path | None = None) -> list[Path]:
        """Return the files of a result's scan, or none if they are not all to be found."""
        root = root or self.root(entry.root)
        paths = [(root / entry.path).parent / name for name in record.input.files] if root else []
        return paths if all(map(os.path.exists, paths)) else []

    def entries(self, scans: Sequence[Path]) -> list[ScanEntry | None]:
        """Return the entry of each scan that the folder knows, and note where it lies now."""
        by_path = defaultdict(list)
        for entry in self.index.scans:
            by_path[entry.path].append(entry)
        candidates = [
            [
                (entry, root)
                for root in reversed(scan.parents)
                for entry in by_path.get(scan.relative_to(root).as_posix(), ())
            ]
            for scan in scans
        ]
        found = [
            next((e for e, root in own if e.root == short_hash(root)), None) for own in candidates
        ]
        taken = set(found)
        for at, own in enumerate(candidates):
            if found[at] is None:
                moved = (e for e, root in own if e not in taken and self._follow(e, root))
                found[at] = next(moved, None)
                taken.add(found[at])
        return found

    def _follow(self, entry: ScanEntry, root: Path) -> bool:
        """If the entry's scan is the one at its path below `root`, move the entry there."""
        former = entry.root
        if former == short_hash(root):
            return True
        together = [other for other in self.index.scans if other.root == former]
        if len(together) == 1 and self._is_neighbour(former, root):
            return False
        if self._has_moved(former, root):
            moving = together
        else:
            same = self._is_same(entry, root)
            moving = [entry] if same or (same is None and entry.failed) else []
        for other in moving:
            other.root = self.register(root)
        return bool(moving)

    def _is_neighbour(self, place: str, root: Path) -> bool:
        """Two subjects' folders that were each given as the input may hold equal files."""
        old = self.root(place)
        return bool(old and not self.linked(place) and old.parent == root.parent and old.exists())

    def _study_has_moved(self, place: str, root: Path) -> bool:
        if self.linked(place) == root:
            return True
        share, same = self._compare(place, root)
        return share >= 0.5 and any(same) and 2 * sum(same) >= len(same)

    def is_another_study(self, place: str, root: Path) -> bool:
        """Whether the scans at `root` only have the names of those that were last at `place`."""
        if place == short_hash(root) or self.linked(place) == root:
            return False
        same, old = self._compare(place, root)[1], self.root(place)
        return not any(same) and len(same) >= (1 if old and old.exists() else 2)

    def _compare(self, place: str, root: Path) -> tuple[float, list[bool]]:
        """Return the share of a study's scans that `root` has, and whether the first are equal."""
        entries = [e for e in self.index.scans if e.root == place and not e.removed]
        present = [entry for entry in entries if os.path.lexists(root / entry.path)]
        verdicts = (self._is_same(entry, root) for entry in present)
        same = list(itertools.islice((v for v in verdicts if v is not None), _WITNESSES))
        return len(present) / max(len(entries), 1), same

    def _is_same(self, entry: ScanEntry, root: Path) -> bool | None:
        """Compare a scan's content with its record. Without a record, return None."""
        for _, _, record in self.records(entry):
            try:
                paths = self.files(entry, record, root)
                return bool(paths) and self._sha256(tuple(paths)) == record.input.sha256
            except InputError:
                return False
        return None

    def mark_removed(
        self,
        contents: Mapping[ScanEntry, str | None],
        searched: Collection[Path] | None,
        added: Collection[str],
    ) -> None:
        """Look for the scans of a study that lies beside the results, or in the `searched` folders.

        A job may see only its own subject, and a study may be offline. So a missing scan counts as
        removed only if enough earlier ones are still there, or if it is there under another name.
        `contents` has the hash of each scan with a result, and `added` names those that this run
        saw first. Without `searched`, every study that this computer remembers is looked at.
        """
        studies: dict[str, dict[ScanEntry, bool]] = defaultdict(dict)
        folders, sought = tuple(f"{folder}{os.sep}" for folder in searched or ()), set()
        for entry in self.index.scans:
            if (root := self.root(entry.root)) is None:
                continue
            path = os.path.normpath(f"{root}/{entry.path}")
            whole_study = searched is None or self.linked(entry.root)
            if path.startswith(folders):
                sought.add(entry)
            if whole_study or entry in sought:
                studies[entry.root if whole_study else ""][entry] = os.path.lexists(path)
            if entry.failed and not os.path.lexists(path) and os.path.lexists(root):
                entry.failed = {}
        for study in studies.values():
            present = [entry for entry, exists in study.items() if exists]
            missing = [e for e in study if not (study[e] or e.removed) and e in contents]
            is_whole = len(missing) <= _MOST_MISSING * sum(e.name not in added for e in present)
            renamed = set(map(contents.get, present))
            for entry in present:
                entry.removed = False
            for entry in missing:
                entry.removed = is_whole or contents[entry] in renamed
            _warn_of([entry for entry in missing if entry.removed], _GONE)
            _warn_of([entry for entry in missing if not entry.removed and entry in sought], _STAY)


def _warn_of(entries: Sequence[ScanEntry], text: str) -> None:
    if entries:
        _log.warning("%s: %s", text, abridged([entry.name for entry in entries]))
