"""Where each scan's result goes, and what the tables call the scan and the model."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ...._common.errors import InputError, OutputError
from ....configs import config_names
from ..options import StudyOptions
from ..recipes import Recipe
from ..results.documents import short_hash
from ..results.paths import ResultPaths, record_of
from ..runner import AUTO_MODELS
from . import bids, discovery, upgrade
from .discovery import FoundScan
from .folder import CohortFolder
from .index import AUTO, ScanEntry

_log = logging.getLogger("voxwarp")


class Naming:
    """Gives scans their entries and results in a folder's index."""

    def __init__(self, folder: CohortFolder) -> None:
        self._folder, self._scans = folder, folder.index.scans
        self._names = {entry.name.casefold(): entry for entry in self._scans}
        self._taken = {path.casefold() for e in self._scans for path in e.results.values()}
        self.added: set[str] = set()

    def model(self, recipe: Recipe) -> str:
        """Return what a model is called in this folder, where no two models share a name.

        A model is the same one if it was changed where it lies, or was moved and not changed.
        """
        if recipe.config.built_in:
            return recipe.name
        folder, models = self._folder.path, self._folder.index.models
        weights = sorted(recipe.identity["weights_sha256"].values())
        digest = hashlib.sha256(repr([weights, recipe.config.tables]).encode()).hexdigest()
        source = recipe.networks[0].source if recipe.networks else recipe.config.path
        now = {"name": recipe.name, "place": short_hash(os.path.realpath(source)), "digest": digest}
        alike = {name: own for name, own in models.items() if own.get("name") == recipe.name}
        names = [n for key in ("place", "digest") for n in alike if alike[n].get(key) == now[key]]
        former = Path(recipe.name).stem  # release 0.1.0 cut a folder's name at its last dot
        if not names and former not in models:
            paths = (folder / e.results[former] for e in self._scans if former in e.results)
            first = next(filter(None, map(record_of, paths)), None)
            if first and sorted(first.model.weights_sha256.values()) == weights:
                names.append(former)
        numbered = (recipe.name if n == 1 else f"{recipe.name}_{n}" for n in itertools.count(1))
        taken = {*models, *config_names("segment"), AUTO}
        name = names[0] if names else next(n for n in numbered if n not in taken)
        models[name] = now
        return name

    def entries(
        self, scans: Sequence[FoundScan], root: Path | None, study: StudyOptions
    ) -> list[ScanEntry]:
        if study.bids and root:
            self._move_dataset(root, study.overwrite)
        found = self._folder.entries([scan.paths[0] for scan in scans])
        entries = [
            entry or self._add(scan, name, root)
            for entry, scan, name in zip(found, scans, scan_names(scans, root), strict=True)
        ]
        for entry, scan in zip(entries, scans, strict=True):
            entry.removed = False
            if study.bids and root and not entry.bids:
                entry.root, entry.bids = self._folder.register(root), True
                entry.path = scan.paths[0].relative_to(root).as_posix()
                entry.name = discovery.relative_stem(scan, root)
                upgrade.settle(self._folder, entry, list(entry.results.items()))
        return entries

    def _move_dataset(self, root: Path, overwrite: bool) -> None:
        """A derivative is of one data set, wherever that lies."""
        entries = [entry for entry in self._scans if entry.bids]
        for place in {entry.root for entry in entries}:
            if not overwrite and self._folder.is_another_study(place, root):
                raise OutputError(
                    f"{self._folder.path}: holds the results of another data set, whose scans have "
                    "the same names; choose another output folder, or replace them with --overwrite"
                )
        place = self._folder.register(root)
        for entry in entries:
            entry.root = place

    def _add(self, scan: FoundScan, name: str, root: Path | None) -> ScanEntry:
        source = scan.paths[0]
        root = Path(source.anchor) if root is None else root.parent if root == source else root
        entry = ScanEntry(self._folder.register(root), source.relative_to(root).as_posix(), name)
        if (other := self._names.get(name.casefold())) and other.root == entry.root:
            entry.name = entry.path  # Only their suffixes or capitals differ.
        elif other:
            entry.name = f"{root.name or 'scans'}/{name}"
            _log.warning(
                f"{source}: another scan is called {name}, so this one's result is put in "
                f"{root.name}/; give every run the same --root to keep scans apart"
            )
        self._names.setdefault(entry.name.casefold(), entry)
        self._scans.append(entry)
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
            for key, result, record in self._folder.records(entry):
                if (key, record.model.name) == (AUTO, model):
                    return {model: result}
        return {model: self._reserve(entry, scan, model)}

    def _reserve(self, entry: ScanEntry, scan: FoundScan, model: str) -> str:
        if model not in entry.results:
            stem = str(PurePosixPath(entry.stem).with_name(scan.stem.name))
            name = bids.result_name if entry.bids else _plain_name
            choices = (name(stem, model, attempt) for attempt in itertools.count(1))
            entry.results[model] = next(path for path in choices if self._is_free(path, scan))
            self._taken.add(entry.results[model].casefold())
        return entry.results[model]

    def _is_free(self, result: str, scan: FoundScan) -> bool:
        """A result of this scan that the index does not list is taken over."""
        if result.casefold() in self._taken:
            return False
        record = record_of(labels := self._folder.path / result)
        with contextlib.suppress(InputError):
            if record and record.input.matches(scan.paths):
                return True
        return not ResultPaths(labels).any_exists()


def _plain_name(stem: str, model: str, attempt: int) -> str:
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
