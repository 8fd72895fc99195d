"""Where each scan's result goes, and what the table calls the scan."""

from __future__ import annotations

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from ..recipes import Recipe
from . import bids, discovery, index
from .discovery import FoundScan, Selection
from .rows import BIDS_PREFIX

_log = logging.getLogger("voxwarp")


def assign_results(
    selection: Selection, scans: Sequence[FoundScan], folder: Path, recipe: Recipe | None
) -> list[str]:
    """A scan that the folder knows keeps its result's path."""
    root = (
        bids.root_of(selection)
        if selection.bids
        else discovery.study_root(selection, scans, folder)
    )
    if selection.bids:
        bids.check_output(folder)
    results = []
    with index.locked(folder) as known:
        model = known.model_name(recipe) if recipe else None
        key = BIDS_PREFIX + (model or "auto") if selection.bids else model or "seg"
        homes = {r.casefold(): Path(s).parent for s, r in known.results.get(key, {}).items()}
        for scan, name in zip(scans, scan_names(scans, root), strict=True):
            stem, source = discovery.relative_stem(scan, root), scan.paths[0]
            if result := known.result_of(key, source):
                results.append(result)
                continue
            if selection.bids:
                choices = (
                    (bids.result_name(stem, model or "auto", n), name) for n in itertools.count(1)
                )
                results.append(known.assign(key, source, choices))
                continue
            if homes.get(f"{stem}_{key}.nii.gz".casefold(), source.parent) != source.parent:
                stem, name = _longer_stem(scan, stem, name)
            results.append(known.assign(key, source, _numbered(stem, key, name)))
        if selection.bids and root:
            bids.describe(folder, root)
        known.save()
    return results


def _longer_stem(scan: FoundScan, stem: str, name: str) -> tuple[str, str]:
    """For a scan whose place went to one from another folder, in an earlier run."""
    above = scan.stem.parents[len(PurePosixPath(stem).parts) - 1].name
    _log.warning(
        "%s: another scan's result is called %s, so this one's is put in %s/; "
        "give every run the same --root to keep scans apart",
        scan.paths[0], stem, above,
    )  # fmt: skip
    return str(PurePosixPath(above, stem)), str(PurePosixPath(above, name))


def _numbered(stem: str, model: str, name: str) -> Iterator[tuple[str, str]]:
    yield f"{stem}_{model}.nii.gz", name
    for count in itertools.count(2):
        yield f"{stem}_{model}-{count}.nii.gz", f"{name}-{count}" if name == stem else name


def scan_names(scans: Sequence[FoundScan], root: Path | None) -> list[str]:
    """Paths below `root`, with their suffixes only where those alone tell two scans apart."""
    stems = [discovery.relative_stem(scan, root) for scan in scans]
    counts = Counter(stems)
    return [
        str(PurePosixPath(stem).with_name(scan.paths[0].name)) if counts[stem] > 1 else stem
        for stem, scan in zip(stems, scans, strict=True)
    ]
