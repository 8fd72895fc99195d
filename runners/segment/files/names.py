"""What a path's name, or a file's first bytes, say about its format."""

from __future__ import annotations

from pathlib import Path

NIFTI = (".nii.gz", ".nii")
MGH = (".mgz", ".mgh")
ITK = (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
READABLE = (*NIFTI, *MGH, *ITK)
WRITABLE = (*NIFTI, ".mgz", ".seg.nrrd", ".nrrd", ".mha")


def suffix_of(path: Path) -> str:
    """The scan format's suffix in lower case, or nothing."""
    return next((suffix for suffix in READABLE if path.name.lower().endswith(suffix)), "")


def stem_of(path: Path) -> str:
    name = path.name if path.name not in ("", "..") else path.resolve().name
    return name[: len(name) - len(suffix_of(path))] or "scan"


def is_dicom(path: Path) -> bool:
    if suffix_of(path) or path.name.startswith(".") or path.name.upper() == "DICOMDIR":
        return False
    if path.suffix.lower() in (".dcm", ".ima"):
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False
