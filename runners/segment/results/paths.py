"""The files that make up a result, and which may be replaced: not those that someone edited."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...._common.cache import sha256_of
from ...._common.errors import InputError, OutputError, UsageError, VoxwarpError, reading
from ....ops.arrays import volume
from ..files import names, source_files
from ..options import DICOM_FORMATS
from .loading import read_labels
from .record import RECORD, Record

ENDINGS = {
    "record": "_volumes.json",
    "volumes": "_volumes.csv",
    "slicer": "_slicer.ctbl",
    "itksnap": "_itksnap.txt",
    "preview": "_preview.png",
    "probabilities": "_probabilities.nii.gz",
    "masks": "_masks",  # a folder, whose files the record lists
    "masked": "_masked.nii.gz",
    "meshes": "_meshes",  # a folder too
    "seg": "_seg.dcm",
    "rtstruct": "_rtstruct.dcm",
}
FOLDERS = ("masks", "meshes")
ALWAYS = ("labels", "volumes", "slicer", "itksnap")
"""The kinds of file that every result has besides its record."""
# What stands before the checksum in every gzip file of releases 0.1.0 and 0.2.0. Editors and
# libraries end their compressed data in another way.
_OUR_GZIP_ENDING = b"\0\0\xff\xff\x03\0"


@dataclass(frozen=True)
class ResultPaths:
    """The path of each kind of file, as in `paths["preview"]`."""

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
        return self.labels.with_name(names.stem_of(self.labels) + ENDINGS[kind])

    def record(self) -> Record | None:
        return RECORD.read(self["record"])

    def any_exists(self) -> bool:
        return any(os.path.lexists(self[kind]) for kind in ("labels", *ENDINGS))

    def files(self, kind: str, record: Record) -> list[Path]:
        """Return the one file of a kind, or those that the record lists and that still exist."""
        if kind not in FOLDERS:
            return [self[kind]]
        listed = set(record.mask_files if kind == "masks" else record.mesh_files)
        return [path for path in self[kind].glob("*") if path.name in listed] if listed else []

    def size(self, kind: str, record: Record) -> int:
        """Count the bytes of a kind, as the record does. May raise `OSError`."""
        return sum(file.stat().st_size for file in self.files(kind, record))

    def recorded(self, record: Record) -> ResultPaths:
        """Return the paths of a record's own result. OUT.nii and OUT.nii.gz share their record."""
        name = Path(record.files.get("labels", self.labels.name)).name
        return ResultPaths(self.labels.with_name(name))

    def images(self, record: Record) -> dict[str, Path]:
        """Return the files that people correct, by kind or as "masks/NAME"."""
        listed = {
            f"{kind}/{path.name}": path for kind in FOLDERS for path in self.files(kind, record)
        }
        kinds = ("labels", "masked", *DICOM_FORMATS)
        return {kind: self[kind] for kind in kinds if kind in record.files} | listed

    def edited(self, record: Record) -> dict[str, str]:
        """Return the hash of each of the `images` that is not as voxwarp wrote it, nor empty."""
        edited, written = {}, record.written_sha256
        for key, path in self.images(record).items():
            if not record.file_bytes and key not in record.edited_sha256:
                continue  # The save was interrupted, so the file may be the old or the new one.
            with reading(path, OutputError), contextlib.suppress(FileNotFoundError):
                if key not in written and _is_as_released(path, key, record):
                    continue
                if path.stat().st_size and (digest := sha256_of(path)) != written.get(key):
                    edited[key] = digest
        return edited

    def refuse_edited(self, record: Record) -> None:
        own = self.recorded(record)
        for key in own.edited(record):
            raise OutputError(
                f"{own.images(record)[key]}: was edited after voxwarp wrote it; choose another "
                "output name, or replace it with --overwrite"
            )

    def kinds(self, extras: Iterable[str]) -> list[str]:
        """List a result's files. A DICOM format gets none if the labels are written in it."""
        implied = DICOM_FORMATS if names.is_seg(self.labels) else ()
        return [*ALWAYS, *(kind for kind in extras if kind not in implied)]

    def all_files(self, record: Record) -> set[Path]:
        kinds = {"labels", *ENDINGS} & record.files.keys()
        return {file for kind in kinds for file in self.files(kind, record)}

    def check_free(
        self,
        extras: Sequence[str],
        scans: Iterable[Path],
        masks: Iterable[str] = (),
        *,
        overwrite: bool = False,
    ) -> Record | None:
        """Refuse to replace the scan or, unless `overwrite` is set, a side file that is not ours.

        Returns the earlier result's record, if there is one.
        """
        if os.path.isdir(self.labels):  # noqa: PTH112 (unlike Path.is_dir, it never raises)
            raise OutputError(f"{self.labels}: is a folder")
        record, kinds = None, [*self.kinds(extras), "record"]
        with contextlib.suppress(*[OutputError] * overwrite):
            record = self.record()
        ours, own_masks = (record.files, record.mask_files) if record else ({}, [])
        # An earlier DICOM SEG may lie among the scan's slices.
        own_seg = names.is_seg(self.labels) and ours.get("labels") == self.labels.name
        theirs = [kind for kind in kinds[own_seg:] if kind not in DICOM_FORMATS or kind not in ours]
        if _replaces_scan([self[kind] for kind in theirs], scans):
            raise UsageError(f"{self.labels}: would replace the scan itself")
        others = [self[kind] for kind in kinds[1:] if kind not in ours]
        others += [self["masks"] / name for name in masks if name not in own_masks]
        for path in filter(os.path.lexists, () if overwrite else others):
            raise OutputError(
                f"{path}: is in the way, and is not part of an earlier result; "
                "move it, choose another output name, or replace it with --overwrite"
            )
        return record


def _replaces_scan(targets: Iterable[Path], scans: Iterable[Path]) -> bool:
    existing = list(filter(os.path.exists, targets))
    with contextlib.suppress(OSError, InputError):  # reading the scan reports these
        files = (file for scan in scans for file in source_files(scan))
        return bool(existing) and any(file.samefile(path) for file in files for path in existing)
    return False


def _is_as_released(path: Path, key: str, record: Record) -> bool:
    """Judge a file of release 0.1.0 or 0.2.0, which recorded no hashes."""
    size = path.stat().st_size
    if size != record.file_bytes.get(key, size):
        return False
    if path.name.lower().endswith(".gz"):
        with path.open("rb") as file:
            file.seek(-min(size, len(_OUR_GZIP_ENDING) + 8), os.SEEK_END)
            return file.read(len(_OUR_GZIP_ENDING)) == _OUR_GZIP_ENDING
    if names.is_seg(path):
        return True
    with contextlib.suppress(InputError):
        counts = volume.count_labels(read_labels(path)[0])
        recorded = {item.label: item.voxels for item in record.volumes if item.voxels}
        return recorded == {n: count for n, count in enumerate(counts.tolist()) if n and count}
    return False


def record_of(labels: Path) -> Record | None:
    """Return the record of a label file that voxwarp wrote, if that record is sound."""
    with contextlib.suppress(VoxwarpError):
        record = ResultPaths(labels).record()
        if record and record.files.get("labels") == labels.name:
            return record
    return None


def is_result(path: Path) -> bool:
    """Whether a scan file is a result's labels, probabilities, mask or masked scan."""
    own = path.parent if path.parent.name.endswith(ENDINGS["masks"]) else path
    whole = names.stem_of(own)
    for stem in {whole, re.sub("_(probabilities|masks|masked|seg|rtstruct)$", "", whole)}:
        try:
            record = RECORD.read(own.with_name(stem + ENDINGS["record"]))
        except OutputError:  # The record is damaged, or from a later voxwarp.
            return True
        if record and own.name in record.files.values():
            return own is path or path.name in record.mask_files
    return False
