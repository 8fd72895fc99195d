"""Where each scan's result goes, and what the table calls the scan."""

from __future__ import annotations

import itertools
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ..recipes import Recipe
from ..results.paths import ResultPaths
from . import bids, discovery, index
from .discovery import FoundScan
from .rows import BIDS_PREFIX

_log = logging.getLogger("voxwarp")


def assign_results(
    scans: Sequence[FoundScan],
    root: Path | None,
    folder: Path,
    recipe: Recipe | None,
    is_bids: bool,
) -> list[str]:
    """Return each scan's result below `folder`. A scan that the folder knows keeps its path."""
    with index.locked(folder) as known:
        model = known.model_name(recipe, folder) if recipe else "auto" if is_bids else "seg"
        own = known.results.setdefault(BIDS_PREFIX * is_bids + model, {})
        taken = {result.casefold() for each in known.results.values() for result in each.values()}
        homes = {result.casefold(): Path(scan).parent for scan, result in own.items()}
        for scan, name in zip(scans, scan_names(scans, root), strict=True):
            stem, source = discovery.relative_stem(scan, root), scan.paths[0]
            if str(source) in own:
                continue
            if homes.get(f"{stem}_{model}.nii.gz".casefold(), source.parent) != source.parent:
                stem, name = _longer_stem(scan, stem, name)
            for attempt in itertools.count(1):
                number = f"-{attempt}" * (attempt > 1 and not is_bids)
                result = f"{stem}_{model}{number}.nii.gz"
                result = bids.result_name(stem, model, attempt) if is_bids else result
                if result.casefold() not in taken and not ResultPaths(folder / result).any_exists():
                    break
            own[str(source)], known.names[result] = result, name + number * (name == stem)
            taken.add(result.casefold())
        if is_bids and root:
            bids.describe(folder, root)
    return [own[str(scan.paths[0])] for scan in scans]


def _longer_stem(scan: FoundScan, stem: str, name: str) -> tuple[str, str]:
    """Put a result one folder deeper, since a scan from another folder has taken its place."""
    above = scan.stem.parents[len(PurePosixPath(stem).parts) - 1].name
    _log.warning(
        "%s: another scan's result is called %s, so this one's is put in %s/; "
        "give every run the same --root to keep scans apart",
        scan.paths[0], stem, above,
    )  # fmt: skip
    return str(PurePosixPath(above, stem)), str(PurePosixPath(above, name))


def scan_names(scans: Sequence[FoundScan], root: Path | None) -> list[str]:
    """Name scans by their paths below `root`, with suffixes only where nothing else differs."""
    stems = [discovery.relative_stem(scan, root) for scan in scans]
    counts = Counter(stems)
    return [
        str(PurePosixPath(stem).with_name(scan.paths[0].name)) if counts[stem] > 1 else stem
        for stem, scan in zip(stems, scans, strict=True)
    ]
