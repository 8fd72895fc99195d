"""Which scans some files and folders hold."""

from __future__ import annotations

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..files import names
from ..results.records import is_result


@dataclass(frozen=True)
class FoundScan:
    """One scan: a file or DICOM folder, or a file for each channel."""

    paths: tuple[Path, ...]
    stem: Path  # absolute, without suffix and channel number


def is_one_series(folder: Path) -> bool:
    """Whether it holds DICOM slices and no other scans."""
    return list(itertools.islice(_walk(folder, None), 2)) == [folder]


def find_cases(
    inputs: Sequence[Path], channels: int, output: Path | None = None
) -> list[FoundScan]:
    """Folders are searched to any depth, but not `output`. A scan named twice counts once."""
    found: dict[Path, Path] = {}
    for given in inputs:
        path = Path(os.path.normpath(given.absolute()))
        for scan in _walk(path, output and output.resolve()) if _is_folder(path) else [path]:
            found.setdefault(scan.parent.resolve() / scan.name, scan)
    groups = defaultdict(list)
    for scan in found.values():
        stem = names.stem_of(scan)
        numbered = re.fullmatch(r"(.+)_(\d{4})", stem) if channels > 1 else None
        key = (numbered[1], names.suffix_of(scan)) if numbered else (stem, scan.name)
        groups[scan.parent, *key].append(scan)
    return [
        FoundScan(tuple(sorted(paths)), folder / stem)
        for (folder, stem, _), paths in groups.items()
    ]


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (unlike Path.is_dir, it never raises)


def _walk(folder: Path, skipped: Path | None, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        yield folder  # reading it will say why
        return
    if any(map(names.is_dicom, entries)):
        yield folder
    above = (*above, folder.resolve())
    for path in entries:
        if not _is_folder(path):
            if names.suffix_of(path) and not is_result(path):
                yield path
        elif path.resolve() not in (skipped, *above):
            yield from _walk(path, skipped, above)
