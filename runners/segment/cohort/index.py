"""`cohort.json`: which result belongs to which scan, so that names last from run to run."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...._common.errors import OutputError
from ....configs.model import is_inner_path
from ..results import records
from .discovery import FoundScan

TABLE, PAGE, _INDEX = "volumes.csv", "index.html", "cohort.json"
_FORMAT = "voxwarp-cohort"


def assign_results(
    cases: Sequence[FoundScan], folder: Path, model: str
) -> list[records.ResultPaths]:
    """Results mirror the folders below the scans' common one. No other file's name is taken."""
    import filelock

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / f".{_INDEX}.lock"):
            index = _read(folder)
            own, taken = index.setdefault(model, {}), _taken(index)
            for case, stem in zip(cases, relative_stems(cases), strict=True):
                if not is_inner_path(own.get(str(case.paths[0]), "")):
                    own[str(case.paths[0])] = _free_name(folder, f"{stem}_{model}", taken)
            records.write_bytes(
                folder / _INDEX, records.versioned_json(_FORMAT, {"results": index})
            )
    except OSError as error:
        raise OutputError(f"{folder}: can't be written: {error.strerror}") from error
    return [records.ResultPaths(folder / own[str(case.paths[0])]) for case in cases]


def relative_stems(cases: Sequence[FoundScan]) -> list[str]:
    try:
        common = os.path.commonpath([case.stem.parent for case in cases])
    except ValueError:  # on several drives
        return [case.stem.as_posix().replace(":", "") for case in cases]
    return [case.stem.relative_to(common).as_posix() for case in cases]


def _read(folder: Path) -> dict[str, dict[str, str]]:
    document = records.read_versioned(folder / _INDEX, _FORMAT)
    if document is None:
        for name in (_INDEX, TABLE, PAGE):
            if os.path.lexists(folder / name):
                raise OutputError(
                    f"{folder / name}: is in the way, and is not from an earlier run; "
                    "move it, or choose another output folder"
                )
        return {}
    try:
        return {m: {k: str(v) for k, v in own.items()} for m, own in document["results"].items()}
    except (KeyError, AttributeError):
        raise OutputError(f"{folder / _INDEX}: is damaged; choose another output folder") from None


def _taken(index: dict[str, dict[str, str]]) -> set[str]:
    return {name.casefold() for own in index.values() for name in own.values()}


def _free_name(folder: Path, stem: str, taken: set[str]) -> str:
    name, count = f"{stem}.nii.gz", 1
    while name.casefold() in taken or records.ResultPaths(folder / name).existing():
        count += 1
        name = f"{stem}-{count}.nii.gz"
    taken.add(name.casefold())
    return name


def remove_drafts(results: Sequence[records.ResultPaths]) -> None:
    """Those that a killed run or worker left of these results."""
    kinds = records.result_kinds(preview=True, probabilities=True)
    names = {(r.labels.parent, r[kind].name[-100:]) for r in results for kind in kinds}
    for folder in {folder for folder, _ in names}:
        for path in folder.glob(".*"):
            if re.match(r"\.[0-9a-f]{8}\.", path.name) and (folder, path.name[10:]) in names:
                path.unlink(missing_ok=True)
