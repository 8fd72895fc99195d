"""The files that make up a result, and the JSON record that says whose they are."""

from __future__ import annotations

import contextlib
import csv
import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...._common.errors import InputError, OutputError, UsageError
from ...._common.files import atomic_path, file_state
from ..files import names, source_files

FORMAT_VERSION = 1
FINDINGS = ("contrast", "quality", "intracranial_ml", "intracranial_absent")
"""A record's entries on the scan as a whole, for models that can tell."""
_ENDINGS = {
    "record": "_volumes.json",
    "volumes": "_volumes.csv",
    "slicer": "_slicer.ctbl",
    "itksnap": "_itksnap.txt",
    "preview": "_preview.png",
    "probabilities": "_probabilities.nii.gz",
    "masks": "_masks",  # a folder, whose files the record lists as "mask_files"
    "masked": "_masked.nii.gz",
}
EXTRAS = ("preview", "probabilities", "masks", "masked")


@dataclass(frozen=True)
class ResultPaths:
    labels: Path

    def __post_init__(self) -> None:
        if names.suffix_of(self.labels) not in names.WRITABLE and not names.is_seg(self.labels):
            raise UsageError(
                f"{self.labels}: the output must end in {', '.join(names.WRITABLE)}, "
                "or in / for a folder"
            )

    def __getitem__(self, kind: str) -> Path:
        if kind == "labels":
            return self.labels
        stem = self.labels.stem if names.is_seg(self.labels) else names.stem_of(self.labels)
        return self.labels.with_name(stem + _ENDINGS[kind])

    def existing(self) -> list[str]:
        return [kind for kind in ("labels", *_ENDINGS) if os.path.lexists(self[kind])]

    def size(self, kind: str) -> int:
        """As the record's "file_bytes" count it. May raise `OSError`."""
        path = self[kind]
        files = [path / name for name in self.mask_files()] if kind == "masks" else [path]
        return sum(file.stat().st_size for file in files)

    def mask_files(self) -> list[str]:
        """Those that an earlier result made."""
        listed = (read_versioned(self["record"], "voxwarp-segment") or {}).get("mask_files", ())
        return [path.name for path in self["masks"].glob("*") if path.name in listed]

    def remove(self, kind: str) -> None:
        """An earlier result's side file. What others put among its masks stays."""
        if kind != "masks":
            self[kind].unlink(missing_ok=True)
            return
        for name in self.mask_files():
            (self[kind] / name).unlink()
        with contextlib.suppress(OSError):
            self[kind].rmdir()

    def check_free(self, wanted: Iterable[str], masks: Iterable[str] = ()) -> list[str]:
        """Refuse to replace a side file that no earlier result made. Returns those that one did."""
        if os.path.isdir(self.labels):  # noqa: PTH112 (unlike Path.is_dir, it never raises)
            raise OutputError(f"{self.labels}: is a folder")
        record = read_versioned(self["record"], "voxwarp-segment")
        ours = [kind for kind in _ENDINGS if record and kind in record.get("files", ())]
        others = [self[kind] for kind in wanted if kind != "labels" and kind not in ours]
        others += [self["masks"] / name for name in set(masks) - set(self.mask_files())]
        for path in others:
            if os.path.lexists(path):
                raise OutputError(
                    f"{path}: is in the way, and is not part of an earlier result; "
                    "move it, or choose another output name"
                )
        return ours


def result_kinds(*, preview: bool, extras: Iterable[str]) -> list[str]:
    return ["labels", "volumes", "slicer", "itksnap", *["preview"] * preview, *extras, "record"]


def unused_paths(folder: Path, stem: str) -> ResultPaths:
    """STEM.nii.gz, or STEM-2.nii.gz and so on if any file of that result exists."""
    paths, count = ResultPaths(folder / f"{stem}.nii.gz"), 1
    while paths.existing():
        count += 1
        paths = ResultPaths(folder / f"{stem}-{count}.nii.gz")
    return paths


def same_file(a: Path, b: Path | str) -> bool:
    with contextlib.suppress(OSError):
        return a.samefile(b)
    return False


def is_result(path: Path) -> bool:
    """Whether a scan file is a result's labels, probabilities, mask or masked scan."""
    own = path.parent if path.parent.name.endswith(_ENDINGS["masks"]) else path
    stem = own.stem if names.is_seg(own) else names.stem_of(own)
    for start in {stem, re.sub("_(probabilities|masks|masked)$", "", stem)}:
        try:
            record = read_versioned(own.with_name(start + _ENDINGS["record"]), "voxwarp-segment")
        except OutputError:  # a later voxwarp's
            return True
        if record and own.name in record.get("files", {}).values():
            return own is path or path.name in record.get("mask_files", ())
    return False


def read_versioned(path: Path, kind: str) -> dict[str, Any] | None:
    """None if the file is missing or of another kind."""
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(document, dict) or document.get("format") != kind:
        return None
    if document.get("version") != FORMAT_VERSION:
        raise OutputError(
            f"{path}: is in format {document.get('version')}, and this voxwarp reads "
            f"{FORMAT_VERSION}; upgrade voxwarp, or choose another output"
        )
    return document


def versioned_json(kind: str, content: dict[str, Any]) -> bytes:
    return json.dumps({"format": kind, "version": FORMAT_VERSION, **content}, indent=1).encode()


def write_bytes(path: Path, data: bytes) -> None:
    with atomic_path(path) as draft:
        draft.write_bytes(data)


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    lines = []
    for row in rows:
        text = io.StringIO()
        csv.writer(text).writerow(  # it quotes a carriage return only if its lines end in one
            f"'{c}" if isinstance(c, str) and c.startswith(tuple("=+-@\t\r")) else c for c in row
        )
        lines.append(text.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines).encode(errors="backslashreplace")


def _source_files(paths: Sequence[Path]) -> list[Path]:
    return [file for path in paths for file in source_files(path)]


def is_source(target: Path, scans: Iterable[Path | str]) -> bool:
    """Whether writing `target` would replace a scan, or one of its files."""
    if not os.path.exists(target):  # noqa: PTH110 (unlike Path.exists, it never raises)
        return False
    paths = [Path(scan) for scan in scans]
    with contextlib.suppress(OSError, InputError):  # reading the scan reports these
        paths += _source_files(paths)
    if names.is_seg(target):  # an earlier one may lie among the slices
        record = read_versioned(ResultPaths(target)["record"], "voxwarp-segment") or {}
        if record.get("files", {}).get("labels") == target.name:
            return False
    return any(same_file(target, path) for path in paths)


def source_stamp(paths: Sequence[Path]) -> str:
    """Changes whenever the files may have, and costs no reading."""
    try:
        states = list(map(file_state, _source_files(paths)))
    except OSError as error:
        raise InputError(f"{error.filename}: can't be read: {error.strerror}") from error
    return hashlib.sha256(repr(states).encode()).hexdigest()[:16]


def source_sha256(paths: Sequence[Path]) -> str:
    """Of the file; of several, of their bytes one after another."""
    digest = hashlib.sha256()
    try:
        for path in _source_files(paths):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except OSError as error:
        raise InputError(f"{error.filename}: can't be read: {error.strerror}") from error
    return digest.hexdigest()
