"""Where each scan's result goes, and what the tables call the scan."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ...._common.errors import OutputError, VoxwarpError
from ..options import StudyOptions
from ..results.paths import ResultPaths
from ..runner import AUTO_MODELS
from . import bids, discovery, upgrade
from .discovery import FoundScan
from .index import AUTO, CohortIndex, ScanEntry
from .places import StudyPlaces

_log = logging.getLogger("voxwarp")


class Naming:
    """Gives scans their entries and results in a folder's index."""

    def __init__(self, known: CohortIndex, folder: Path) -> None:
        self._known, self._folder, self.places = known, folder, StudyPlaces(known, folder)
        self._names = {entry.name.casefold(): entry for entry in known.scans}
        self._taken = {path.casefold() for e in known.scans for path in e.results.values()}
        self.added: set[str] = set()

    def entries(
        self, scans: Sequence[FoundScan], root: Path | None, study: StudyOptions
    ) -> list[ScanEntry]:
        if study.bids and root:
            self._move_dataset(root, study.overwrite)
        found = self.places.entries([scan.paths[0] for scan in scans])
        entries = [
            entry or self._add(scan, name, root)
            for entry, scan, name in zip(found, scans, scan_names(scans, root), strict=True)
        ]
        for entry, scan in zip(entries, scans, strict=True):
            entry.removed = False
            if study.bids and root and not entry.bids:
                entry.root, entry.bids = self.places.register(root), True
                entry.path = scan.paths[0].relative_to(root).as_posix()
                entry.name = discovery.relative_stem(scan, root)
                upgrade.settle(self._known, self._folder, entry, list(entry.results.items()))
        return entries

    def _move_dataset(self, root: Path, overwrite: bool) -> None:
        """A derivative is of one data set, wherever that lies."""
        entries = [entry for entry in self._known.scans if entry.bids]
        for place in {entry.root for entry in entries}:
            if not overwrite and self.places.is_another_study(place, root):
                raise OutputError(
                    f"{self._folder}: holds the results of another data set, whose scans have the "
                    "same names; choose another output folder, or replace them with --overwrite"
                )
        place = self.places.register(root)
        for entry in entries:
            entry.root = place

    def _add(self, scan: FoundScan, name: str, root: Path | None) -> ScanEntry:
        source = scan.paths[0]
        root = Path(source.anchor) if root is None else root.parent if root == source else root
        entry = ScanEntry(self.places.register(root), source.relative_to(root).as_posix(), name)
        if (other := self._names.get(name.casefold())) and other.root == entry.root:
            entry.name = entry.path  # Only their suffixes or capitals differ.
        elif other:
            entry.name = f"{root.name or 'scans'}/{name}"
            _log.warning(
                "%s: another scan is called %s, so this one's result is put in %s/; "
                "give every run the same --root to keep scans apart",
                source, name, root.name,
            )  # fmt: skip
        self._names.setdefault(entry.name.casefold(), entry)
        self._known.scans.append(entry)
        self.added.add(entry.name)
        return entry

    def results(self, entry: ScanEntry, scan: FoundScan, model: str) -> dict[str, str]:
        """Return the result's path for the model, or for each one that `auto` may choose.

        A scan keeps its result whether its model is chosen by `auto` or by name.
        """
        own = entry.results
        if model == AUTO:
            return {
                name: own.get(name) or self._reserve(entry, scan, name if entry.bids else AUTO)
                for name in AUTO_MODELS
            }
        if model in AUTO_MODELS and model not in own:
            for key, result, record in entry.records(self._folder):
                if (key, record.model.name) == (AUTO, model):
                    return {model: result}
        return {model: self._reserve(entry, scan, model)}

    def _reserve(self, entry: ScanEntry, scan: FoundScan, model: str) -> str:
        if model not in entry.results:
            stem = str(PurePosixPath(entry.stem).with_name(scan.stem.name))
            choices = (_result_name(stem, model, n, entry.bids) for n in itertools.count(1))
            entry.results[model] = next(path for path in choices if self._is_free(path, scan))
            self._taken.add(entry.results[model].casefold())
        return entry.results[model]

    def _is_free(self, result: str, scan: FoundScan) -> bool:
        """A result of this scan that the index does not list is taken over."""
        paths = ResultPaths(self._folder / result)
        if result.casefold() in self._taken:
            return False
        with contextlib.suppress(VoxwarpError):
            record = paths.record()
            if record and paths.recorded(record) == paths and record.input.matches(scan.paths):
                return True
        return not paths.any_exists()


def _result_name(stem: str, model: str, attempt: int, is_bids: bool) -> str:
    if is_bids:
        return bids.result_name(stem, model, attempt)
    number = f"-{attempt}" * (attempt > 1)
    return f"{stem}_{'seg' if model == AUTO else model}{number}.nii.gz"


def scan_names(scans: Sequence[FoundScan], root: Path | None) -> list[str]:
    """Name scans by their paths below `root`, with suffixes only where nothing else differs."""
    stems = [discovery.relative_stem(scan, root) for scan in scans]
    counts = Counter(stems)
    return [
        str(PurePosixPath(stem).with_name(scan.paths[0].name)) if counts[stem] > 1 else stem
        for stem, scan in zip(stems, scans, strict=True)
    ]
