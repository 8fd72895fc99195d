"""Reads scans and writes labels as NIfTI, Analyze, MGZ, NRRD, MHA and DICOM."""

from .read import Source, read_scan, source_files
from .scan import Scan

__all__ = ["Scan", "Source", "read_scan", "source_files"]
