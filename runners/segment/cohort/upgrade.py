"""Opens a cohort's folder, and brings one of release 0.1.0 or 0.2.0 up to date.

Those releases wrote absolute paths, labelled a study again once it had moved, and named a BIDS
result `desc-auto` whichever model had run. No label file is changed or deleted.
"""

from __future__ import annotations

import contextlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...._common.errors import OutputError
from ..results.paths import ENDINGS, ResultPaths, record_of
from ..results.record import RECORD
from . import bids
from .folder import CohortFolder
from .index import AUTO, COHORT, INDEX, MEASURES, PAGE, TABLE, CohortIndex, ScanEntry, lock
from .review.slices import slices_name

_SUPERSEDED = ".superseded"
_log = logging.getLogger("voxwarp")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[CohortFolder]:
    """Yield a folder, whose index no other run has meanwhile, and then save that."""
    with lock(path, f".{INDEX}.lock"):
        known = COHORT.read(path / INDEX)
        is_old = known is not None and known.old_roots is not None
        not_ours = (INDEX, TABLE, MEASURES, PAGE) if known is None else (MEASURES,) * is_old
        for file in filter(os.path.lexists, (path / name for name in not_ours)):
            raise OutputError(
                f"{file}: is in the way, and is not from an earlier run; "
                "move it, or choose another output folder"
            )
        known = known or CohortIndex()
        if is_old:
            _upgrade(CohortFolder(path, known))
            COHORT.write(path / INDEX, known)
        yield CohortFolder(path, known)
        COHORT.write(path / INDEX, known)


def _upgrade(folder: CohortFolder) -> None:
    known = folder.index
    for root in filter(os.path.isdir, (known.old_roots or {}).values()):
        folder.register(Path(root))
    links = bids.read_json(folder.path / bids.DESCRIPTION).get("DatasetLinks")
    if isinstance(links, dict) and (link := str(links.get("raw"))).startswith(".."):
        known.links |= {entry.root: link for entry in known.scans if entry.bids}
    first: dict[tuple[str, str | None], ScanEntry] = {}
    results: dict[ScanEntry, list[tuple[str, str]]] = defaultdict(list)
    for entry in sorted(known.scans, key=lambda entry: entry.path.count("/")):
        content = None
        for _, result, record in folder.records(entry):
            RECORD.write(ResultPaths(folder.path / result)["record"], record)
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
    known.scans, known.old_roots = list(results), None
    for entry, listed in results.items():
        settle(folder, entry, listed)


def settle(folder: CohortFolder, entry: ScanEntry, listed: Sequence[tuple[str, str]]) -> None:
    """Leave a scan one result for each model, of those `listed` by model, under its right name."""
    by_model = defaultdict(list)
    entry.results = {}
    for key, result in listed:
        key, paths = key.removesuffix("/"), ResultPaths(folder.path / result)
        if (record := record_of(paths.labels)) and paths.labels.exists():
            is_edited = bool(paths.edited(record))
            # The newer one stays, unless that is only a copy in a deeper folder.
            depth = 0 if is_edited else result.count("/")
            rank = is_edited, -depth, paths.labels.stat().st_mtime_ns
            by_model[record.model.name if key == AUTO else key].append((rank, key, result))
        elif paths.any_exists() or key in entry.failed or not entry.bids:
            entry.results.setdefault(key, result)
    for model, rivals in by_model.items():
        *others, (_, key, result) = sorted(rivals)
        for (is_edited, *_), _, other in others:
            _move(folder.path, other, f"{_SUPERSEDED}/{other}")
            _log.warning(
                f"{folder.path / other}: {'was edited too, but ' * is_edited}is a second result "
                f"of the scan and model of {result}, and is moved into {_SUPERSEDED}/"
            )
        proper = bids.result_name(entry.stem, model, 1) if entry.bids else result
        if proper != result and not ResultPaths(folder.path / proper).any_exists():
            _move(folder.path, result, proper)
            folder.index.former_paths[proper], result = result, proper
        entry.results[model if entry.bids else key] = result


def _move(folder: Path, old: str, new: str) -> None:
    source, target = ResultPaths(folder / old), ResultPaths(folder / new)
    record = source.record()
    assert record is not None
    kinds = [kind for kind in (*ENDINGS, "labels") if kind in record.files]
    record.files = {kind: target[kind].name for kind in kinds}
    RECORD.write(target["record"], record)
    moves = [(source[kind], target[kind]) for kind in kinds if kind != "record"]
    moves += zip(bids.sidecars(source.labels), bids.sidecars(target.labels), strict=True)
    for before, after in moves:
        if os.path.lexists(before):
            before.replace(after)
    source["record"].unlink()
    slices = folder / slices_name(old)
    if new.startswith(_SUPERSEDED):  # Its pictures may show a face, and would never be drawn again.
        for picture in (slices, target["preview"]):
            picture.unlink(missing_ok=True)
    elif slices.exists():
        slices.replace(folder / slices_name(new))
