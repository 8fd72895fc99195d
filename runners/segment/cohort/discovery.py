"""Which scans some files and folders hold, and the folder whose layout their results mirror."""

from __future__ import annotations

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from ...._common.errors import UsageError
from ..files import names
from ..files.dicom.sources import zip_holds_dicom
from ..options import StudyOptions
from ..results.paths import is_result

_is_folder = os.path.isdir  # Unlike Path.is_dir, it never raises.


@dataclass(frozen=True)
class FoundScan:
    """One scan: a file or DICOM folder, or a file for each channel."""

    paths: tuple[Path, ...]
    stem: Path  # absolute, without suffix and channel number
    problem: str = ""  # why it can't be labelled, if that is known without reading it


def absolute(path: Path) -> Path:
    """Make a path absolute and remove its "..", but leave its links as they are."""
    return Path(os.path.normpath(path.absolute()))


def is_one_series(folder: Path, *, any_depth: bool = False) -> bool:
    """Whether a folder holds DICOM slices and no other scans. `any_depth` allows subfolders."""
    found = False
    for path in _walk(folder, None):
        if path == folder or (any_depth and _is_folder(path)):
            found = True
        elif names.suffix_of(path) not in (".zip", *names.PAIR):  # such as the series' own zip
            return False
    return found


def is_wanted(scan: PurePath, given: PurePath, study: StudyOptions) -> bool:
    """Whether the patterns let a scan through, by its path below the folder that was given."""
    below = scan.relative_to(given).as_posix() if scan != given else given.name

    def matches(pattern: str) -> bool:
        pattern = PurePath(pattern).as_posix().strip("/")
        path = f"{given.name}/{below}" if "/" in pattern else below
        return fnmatch.fnmatchcase(f"/{path}/", f"*/{pattern}/*")

    included = not study.include or any(map(matches, study.include))
    return included and not any(map(matches, study.exclude))


def find_scans(
    inputs: Sequence[Path], study: StudyOptions, channels: int, output: Path
) -> list[FoundScan]:
    """Folders are searched to any depth, but not `output`. A scan named twice counts once."""
    found: dict[Path, Path] = {}
    for given in inputs:
        for scan in _walk(given, output.resolve()) if _is_folder(given) else [given]:
            if names.suffix_of(scan).startswith(".img") and names.pair_of(scan)[0].exists():
                scan = names.pair_of(scan)[0]
            if is_wanted(scan, given if _is_folder(given) else given.parent.parent, study):
                found.setdefault(scan.parent.resolve() / scan.name, scan)
    groups = defaultdict(list)
    for scan in found.values():
        stem = names.stem_of(scan)
        numbered = re.fullmatch(r"(.+)_(\d{4})", stem) if channels > 1 else None
        key = (numbered[1], names.suffix_of(scan)) if numbered else (stem, scan.name)
        groups[scan.parent, *key].append(scan)
    scans = []
    for (folder, stem, _), paths in groups.items():
        missing = (f"{path}: does not exist" for path in paths if not os.path.lexists(path))
        scans.append(FoundScan(tuple(sorted(paths)), folder / stem, next(missing, "")))
    return scans


def study_root(
    inputs: Sequence[Path], chosen: str | None, scans: Sequence[FoundScan], output: Path
) -> Path | None:
    """Return the folder that the results mirror, or None if the inputs are on several drives."""
    if chosen is not None:
        root = absolute(Path(chosen))
        for scan in scans:
            if not scan.stem.is_relative_to(root):
                raise UsageError(f"{scan.paths[0]}: is not inside the root {chosen}")
        return root
    holders = {folder for scan in scans for folder in scan.stem.parents}
    folders = (given if given in holders else given.parent for given in inputs)
    return common_folder([_study_around(folder, output) for folder in folders])


def _study_around(folder: Path, output: Path) -> Path:
    """Return the study if `folder` is one subject's, and otherwise `folder` itself."""
    upward = [path for path in (folder, *folder.parents) if not output.is_relative_to(path)]
    if subjects := [path for path in upward if re.fullmatch(r"sub-\w+", path.name)]:
        return subjects[0].parent
    beside_output = upward and upward[-1].parent == output.parent
    if beside_output and any(re.search(r"\d", path.name) for path in upward[:-1]):
        return upward[-1]
    return folder


def common_folder(folders: Sequence[Path]) -> Path | None:
    try:
        return Path(os.path.commonpath(folders))
    except ValueError:  # on several drives
        return None


def relative_stem(scan: FoundScan, root: Path | None) -> str:
    if root is None:
        return scan.stem.as_posix().replace(":", "").lstrip("/")
    # The root itself is a scan if DICOM files lie in it.
    return root.name if scan.stem == root else scan.stem.relative_to(root).as_posix()


def _walk(folder: Path, skipped: Path | None, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        yield folder  # reading it will say why
        return
    if any(
        names.is_dicom(path) and not (names.is_seg(path) and is_result(path)) for path in entries
    ):
        yield folder
    above = (*above, folder.resolve())
    for path in entries:
        if not _is_folder(path):
            if _is_scan_file(path):
                yield path
        elif path.resolve() not in (skipped, *above):
            yield from _walk(path, skipped, above)


def _is_scan_file(path: Path) -> bool:
    suffix = names.suffix_of(path)
    if suffix == ".zip":  # unless it lies unpacked beside itself
        return not _is_folder(path.with_suffix("")) and zip_holds_dicom(path)
    if suffix in names.PAIR:
        return suffix.startswith(".hdr") and names.pair_of(path)[1].exists()
    return bool(suffix) and not is_result(path)
