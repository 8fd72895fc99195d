"""Tells a file's format from its name or its first bytes."""

from __future__ import annotations

import os
from pathlib import Path, PurePath

NIFTI = (".nii.gz", ".nii")
PAIR = (".hdr", ".img", ".hdr.gz", ".img.gz")
MGH = (".mgz", ".mgh")
ITK = (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
READABLE = (*NIFTI, *PAIR, *MGH, *ITK, ".zip")
WRITABLE = (*NIFTI, ".mgz", ".seg.nrrd", ".nrrd", ".mha", ".dcm")

DICOM_START = 132  # the bytes that `starts_as_dicom` needs
_DICOM = (".dcm", ".ima", ".dcm.gz")
_DICOM_INDEXES = ("DICOMDIR", "DIRFILE")  # the second is Philips' own
_is_folder = os.path.isdir  # Unlike Path.is_dir, it never raises.


def suffix_of(path: PurePath) -> str:
    """Return a scan format's suffix in lower case, or "". DICOM files go by their content."""
    return next((suffix for suffix in READABLE if path.name.lower().endswith(suffix)), "")


def stem_of(path: Path) -> str:
    if is_dicomdir(path):
        path = path.parent
    name = path.name if path.name not in ("", "..") else path.resolve().name
    dicom = (end for end in _DICOM if name.lower().endswith(end) and not _is_folder(path))
    return name[: len(name) - len(suffix_of(path) or next(dicom, ""))] or "scan"


def is_seg(output: Path) -> bool:
    """Tell whether labels of this name are written as DICOM."""
    return output.suffix.lower() == ".dcm"


def pair_of(path: Path) -> tuple[Path, Path]:
    """Return the header and the voxels, given either. Each may be compressed or upper case."""
    stem, found = stem_of(path), []
    for kind in (".hdr", ".img"):
        endings = (kind, kind.upper(), f"{kind}.gz", f"{kind.upper()}.GZ", f"{kind.upper()}.gz")
        paths = [path.with_name(stem + ending) for ending in endings]
        own = suffix_of(path).startswith(kind)
        found.append(path if own else next(filter(Path.exists, paths), paths[0]))
    return found[0], found[1]


def is_zip(path: Path) -> bool:
    return suffix_of(path) == ".zip" and path.is_file()


def is_dicomdir(path: Path) -> bool:
    return path.name.upper() in _DICOM_INDEXES and path.is_file()


def is_read_as_dicom(path: Path) -> bool:
    return path.is_dir() or is_dicom(path) or is_zip(path) or is_dicomdir(path)


def may_be_dicom(path: PurePath) -> bool:
    """Tell whether a name allows DICOM. Some scanners call their slices .img."""
    hidden = path.name.startswith(".") or path.name.upper() in _DICOM_INDEXES
    return not hidden and suffix_of(path) in ("", ".img")


def is_dicom(path: Path) -> bool:
    if not may_be_dicom(path):
        return False
    try:
        if not path.is_file():
            return path.suffix.lower() in (".dcm", ".ima") and not path.is_dir()
        if path.name.lower().endswith(_DICOM):
            return True
        if suffix_of(path) and pair_of(path)[0].exists():
            return False
        with path.open("rb") as file:
            return starts_as_dicom(file.read(DICOM_START))
    except OSError:
        return False


def starts_as_dicom(start: bytes) -> bool:
    """Recognise the standard's mark, or the two tags with which older systems start a file."""
    if start[128:] == b"DICM":
        return True
    explicit = start[4:6].isalpha() and start[4:6].isupper()
    length = int.from_bytes(start[6:8] if explicit else start[4:8], "little")
    first, second = start[:4], start[8 + length : 12 + length]
    groups = (b"\2\0", b"\x08\0")
    return len(start) == DICOM_START and first[:2] in groups and second[:2] in groups and length > 0
