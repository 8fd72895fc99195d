"""Brings a folder of release 0.1.0 or 0.2.0 up to date. No label file is changed or deleted.

Those releases wrote absolute paths, labelled a study again once it had moved, and named a BIDS
result `desc-auto` whichever model had run.
"""

from __future__ import annotations

import contextlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..results.documents import write_bytes, write_if_changed
from ..results.edits import edited_images
from ..results.paths import ENDINGS, ResultPaths
from ..results.record import RECORD
from . import bids, index
from .index import AUTO, CohortIndex, ScanEntry
from .places import StudyPlaces
from .review.slices import slices_path

_SUPERSEDED = ".superseded"
_log = logging.getLogger("voxwarp")


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[CohortIndex]:
    """Yield a folder's index as `index.locked` does, after upgrading the folder if it is old."""
    with index.locked(folder) as known:
        if known.old_roots is not None:
            _upgrade(known, folder, known.old_roots)
            known.old_roots = None
            known.save(folder)
        yield known


def _upgrade(known: CohortIndex, folder: Path, old_roots: dict[str, str]) -> None:
    places = StudyPlaces(known, folder)
    for root in filter(os.path.isdir, map(Path, old_roots.values())):
        places.register(root)
    if any(entry.bids for entry in known.scans) and (link := bids.raw_link(folder)):
        known.links |= {entry.root: link for entry in known.scans if entry.bids}
    first: dict[tuple[str, str | None], ScanEntry] = {}
    results: dict[ScanEntry, list[tuple[str, str]]] = defaultdict(list)
    for entry in sorted(known.scans, key=lambda entry: entry.path.count("/")):
        content = None
        for _, result, record in entry.records(folder):
            write_if_changed(ResultPaths(folder / result)["record"], RECORD.encode(record))
            content = record.input.sha256
        # The results of a study's second place went into a folder of that place's name.
        shorter = first.get((entry.path.partition("/")[2], content))
        if entry.bids:
            same = first.setdefault((entry.path, None), entry)
        elif content and shorter and shorter.root != entry.root:
            same = shorter
        else:
            same = first.setdefault((entry.path, content), entry) if content else entry
        results[same] += entry.results.items()
    known.scans = list(results)
    for entry, listed in results.items():
        settle(known, folder, entry, listed)


def settle(
    known: CohortIndex, folder: Path, entry: ScanEntry, listed: Sequence[tuple[str, str]]
) -> None:
    """Leave a scan one result for each model, of those `listed` by model, under its right name."""
    by_model = defaultdict(list)
    entry.results = {}
    for key, result in listed:
        key, paths = key.removesuffix("/"), ResultPaths(folder / result)
        found = ScanEntry("", "", "", results={key: result}).records(folder)
        if (record := next((record for _, _, record in found), None)) and paths.labels.exists():
            is_edited = bool(edited_images(paths, record))
            # The newer one stays, unless that is only a copy in a deeper folder.
            depth = 0 if is_edited else result.count("/")
            rank = is_edited, -depth, paths.labels.stat().st_mtime_ns
            by_model[record.model.name if key == AUTO else key].append((rank, key, result))
        elif paths.any_exists() or key in entry.failed or not entry.bids:
            entry.results.setdefault(key, result)
    for model, rivals in by_model.items():
        *others, (_, key, result) = sorted(rivals)
        for (is_edited, *_), _, other in others:
            _move(folder, other, f"{_SUPERSEDED}/{other}")
            _log.warning(
                "%s: %s a second result of the scan and model of %s, and is moved into %s/",
                folder / other,
                "was edited too, but is" if is_edited else "is",
                result,
                _SUPERSEDED,
            )
        proper = bids.result_name(entry.stem, model, 1) if entry.bids else result
        if proper != result and not ResultPaths(folder / proper).any_exists():
            _move(folder, result, proper)
            known.former_paths[proper], result = result, proper
        entry.results[model if entry.bids else key] = result


def _move(folder: Path, old: str, new: str) -> None:
    source, target = ResultPaths(folder / old), ResultPaths(folder / new)
    record = source.record()
    assert record is not None
    kinds = [kind for kind in (*ENDINGS, "labels") if kind in record.files]
    record.files = {kind: target[kind].name for kind in kinds}
    write_bytes(target["record"], RECORD.encode(record))
    moves = [(source[kind], target[kind]) for kind in kinds if kind != "record"]
    moves += zip(bids.sidecars(source.labels), bids.sidecars(target.labels), strict=True)
    for before, after in moves:
        if os.path.lexists(before):
            before.replace(after)
    source["record"].unlink()
    slices = slices_path(folder, old)
    if new.startswith(_SUPERSEDED):  # Its pictures may show a face, and would never be drawn again.
        for picture in (slices, target["preview"]):
            picture.unlink(missing_ok=True)
    elif slices.exists():
        slices.replace(slices_path(folder, new))
