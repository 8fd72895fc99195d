"""Reading scans and writing labels: NIfTI, MGZ, NRRD, MHA and DICOM."""

from .read import Source, read_scan
from .scan import Scan

__all__ = ["Scan", "Source", "read_scan"]
