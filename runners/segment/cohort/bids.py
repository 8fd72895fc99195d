"""A BIDS data set's anatomical scans, and their results as a BIDS derivative."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from ...._common.errors import InputError, OutputError
from ..options import StudyOptions
from ..results.documents import write_bytes
from ..runner import voxwarp_version
from .discovery import FoundScan, is_wanted
from .rows import ScanRow

DESCRIPTION = "dataset_description.json"

_BIDS_VERSION = "1.10.0"
# Images of anatomy. anat/ also holds masks, parameter maps and the parts of multi-echo series.
_CONTRASTS = "T1w|T2w|FLAIR|PDw|T2starw|UNIT1|PDT2|inplaneT1|inplaneT2"
_ANATOMY = re.compile(rf"(sub-[^_]+(?:_[^_]+)*)_({_CONTRASTS})\.nii(?:\.gz)?")
_NOT_MAGNITUDE = re.compile(r"_part-(phase|real|imag)_")
# BIDS has no names for a result's side files, or for the cohort's table and page.
_NOT_BIDS = ("*_dseg_*", "/volumes.csv", "/ratings.csv", "/index.html", "/cohort.json", "/review")
_log = logging.getLogger("voxwarp")


def dataset_of(given: Path) -> Path:
    """A subject's folder stands for its data set, with only that subject."""
    is_subject = given.name.startswith("sub-") and not (given / DESCRIPTION).exists()
    return given.parent if is_subject else given


def is_dataset(folder: Path) -> bool:
    return os.path.isfile(folder / DESCRIPTION) and any(folder.glob("sub-*"))  # noqa: PTH113


def find_scans(given: Path, study: StudyOptions) -> list[FoundScan]:
    """Find each visit's T1w scans, or if it has none, its other anatomical ones."""
    root, scans = dataset_of(given), []
    for subject in _subjects(given, study.participant_label):
        visits = [path for path in sorted(subject.glob("ses-*")) if path.is_dir()]
        for visit in [subject] * (not visits or (subject / "anat").is_dir()) + visits:
            named = filter(None, (_ANATOMY.fullmatch(p.name) for p in sorted(visit.glob("anat/*"))))
            found = [match for match in named if not _NOT_MAGNITUDE.search(match[0])]
            if not found:
                _log.warning("%s: has no anatomical scan", visit)
            folder = visit / "anat"
            found = [match for match in found if is_wanted(folder / match[0], root, study)]
            for match in [match for match in found if match[2] == "T1w"] or found:
                scans.append(FoundScan((folder / match[0],), folder / f"{match[1]}_{match[2]}"))
    return scans


def _subjects(given: Path, labels: Sequence[str] | None) -> list[Path]:
    folders = [given] if given != dataset_of(given) else sorted(given.glob("sub-*"))
    subjects = {path.name.removeprefix("sub-"): path for path in folders if path.is_dir()}
    if not subjects:
        raise InputError(f"{given}: is not a BIDS data set: it has no sub-* folders")
    wanted = dict.fromkeys(label.removeprefix("sub-") for label in labels or subjects)
    if missing := [label for label in wanted if label not in subjects]:
        known = ", ".join(list(subjects)[:8]) + ", ..." * (len(subjects) > 8)
        raise InputError(f"{given}: has no participant {', '.join(missing)}; it has {known}")
    return [subjects[label] for label in wanted]


def result_name(stem: str, model: str, attempt: int) -> str:
    """Name a result, such as sub-01/anat/sub-01_run-2_desc-brain_dseg.nii.gz.

    Its desc tells models apart, and a visit's contrasts other than T1w.
    """
    *entities, contrast = PurePosixPath(stem).name.split("_")
    earlier = entities.pop()[5:] if entities[-1].startswith("desc-") else ""
    words = (earlier, model, contrast * (contrast != "T1w"), str(attempt) * (attempt > 1))
    desc = re.sub(r"[^A-Za-z0-9]", "", "".join(words)) or "labels"
    return str(PurePosixPath(stem).with_name("_".join([*entities, f"desc-{desc}", "dseg.nii.gz"])))


def check_output(folder: Path) -> None:
    """Refuse a folder that holds another program's data set, or the raw one."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if json.loads((folder / DESCRIPTION).read_bytes())["GeneratedBy"][0]["Name"] == "voxwarp":
            return
    for name in (DESCRIPTION, "dseg.tsv"):
        if os.path.lexists(folder / name):
            raise OutputError(
                f"{folder / name}: is not voxwarp's; give the derivatives a folder of their own"
            )


def describe(folder: Path, root: Path) -> None:
    """Make `folder` a derivative of `root`. What the user has added to these two files stays."""
    if not (folder / DESCRIPTION).exists():
        raw = root.as_uri()
        if root in folder.parents:  # they move together
            raw = "/".join([".."] * len(folder.relative_to(root).parts))
        description = {
            "Name": f"voxwarp segmentations of {root.name}",
            "BIDSVersion": _BIDS_VERSION,
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "voxwarp", "Version": voxwarp_version()}],
            "DatasetLinks": {"raw": raw},
            "SourceDatasets": [{"URL": "bids:raw:"}],
        }
        write_bytes(folder / DESCRIPTION, json.dumps(description, indent=2).encode())
    ignored = folder / ".bidsignore"
    lines = ignored.read_bytes().splitlines() if ignored.exists() else []
    _write_if_changed(
        ignored, b"\n".join(dict.fromkeys([*lines, *map(str.encode, _NOT_BIDS), b""]))
    )


def write_sidecars(folder: Path, rows: Sequence[ScanRow]) -> None:
    """dseg.tsv names the labels for the whole folder. A result with others gets its own table."""
    done = [row for row in rows if row.subject and row.record]
    if not done:
        return
    _write_if_changed(folder / "dseg.tsv", shared := _label_table(done[0]))
    for row in done:
        stem = str(folder / row.labels).removesuffix(".nii.gz")
        source = PurePosixPath(row.labels).with_name(Path(row.source).name)
        sidecar = {
            "Description": f"Labels by the model {row.model}",
            "Manual": False,
            "Sources": [f"bids:raw:{quote(str(source), errors='replace')}"],
        }
        _write_if_changed(Path(f"{stem}.json"), json.dumps(sidecar, indent=2).encode())
        if (own := _label_table(row)) != shared or Path(f"{stem}.tsv").exists():
            _write_if_changed(Path(f"{stem}.tsv"), own)


def _label_table(row: ScanRow) -> bytes:
    lines = ["index\tname\tcolor"]
    for item in row.structures:
        name = " ".join(item.name.replace('"', "'").split())
        lines.append(f"{item.label}\t{name}\t{item.colour}")
    return "\n".join([*lines, ""]).encode(errors="backslashreplace")


def _write_if_changed(path: Path, data: bytes) -> None:
    if not path.is_file() or path.read_bytes() != data:
        write_bytes(path, data)
