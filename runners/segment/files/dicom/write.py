"""Writes labels as DICOM, in the scan's study and frame of reference."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ....._common.errors import UsageError
from ..scan import library
from .derived import DicomContent, SourceImages
from .sources import Reader
from .stack import Stack
from .tags import Vector


def write_dicom(
    path: Path, kind: str, labels: NDArray[Any], affine: Vector, stack: Stack, content: DicomContent
) -> list[str]:
    """Write a "seg" or an "rtstruct", and return warnings of what the scan's tags lack."""
    with Reader(stack.slices[0].file.path) as reader:
        sources = SourceImages(reader, stack)
        if kind == "rtstruct":
            from .rtstruct import write_rtstruct

            write_rtstruct(path, labels, sources, content)
        else:
            library("highdicom", f"{path.name}: a DICOM SEG", UsageError)
            from .seg import write_seg

            write_seg(path, labels, affine, sources, content)
    return sources.warnings
