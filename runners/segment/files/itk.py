"""NRRD and MetaImage files, through SimpleITK."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import InputError
from ..geometry.affines import Matrix
from .names import suffix_of
from .scan import Limits, Scan, check_affine, make_scan
from .streams import MAX_RATIO

LIBRARY_BYTES = 110 << 20
"""What SimpleITK itself takes. It counts against a memory limit with the scan."""

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""From ITK's and DICOM's world to RAS, and back."""


def simple_itk(name: object) -> Any:
    try:
        import SimpleITK
    except ImportError:
        raise InputError(
            f"{name}: DICOM, NRRD and MHA need SimpleITK: pip install SimpleITK "
            "(or voxwarp's 'formats' extra)"
        ) from None
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    return SimpleITK


@contextlib.contextmanager
def reporting(name: object) -> Iterator[None]:
    """ITK's exceptions run over many lines, of which the last says what is wrong."""
    try:
        yield
    except RuntimeError as error:
        last = str(error).strip().splitlines()[-1]
        cause = re.sub(r"^.*(ERROR: (\w+\(0x\w+\): )?|\[nrrd\] \w+: )", "", last)
        raise InputError(f"{name}: can't be read: {cause}") from None


def open_header(path: Path, reader_name: str) -> Any:
    reader = simple_itk(path).ImageFileReader()
    reader.SetImageIO(reader_name)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def voxel_type(reader: Any) -> np.dtype[Any]:
    import SimpleITK

    return SimpleITK.GetArrayViewFromImage(SimpleITK.Image([1, 1], reader.GetPixelID())).dtype


def read_file(path: Path, limits: Limits) -> Scan:
    name, is_nrrd = str(path), suffix_of(path).endswith((".nrrd", ".nhdr"))
    with path.open("rb") as file:
        start = file.read(1 << 16)
    if not (start.startswith(b"NRRD") if is_nrrd else b"ElementDataFile" in start):
        kind = "an NRRD" if is_nrrd else "a MetaImage"
        raise InputError(f"{name}: is not {kind} file, or its header is cut short")
    with reporting(name):
        reader = open_header(path, "NrrdImageIO" if is_nrrd else "MetaImageIO")
        components, dtype = reader.GetNumberOfComponents(), voxel_type(reader)
        shape = (*reader.GetSize(), *([components] if components > 1 else []))
        limits.check(name, shape[:2] if reader.GetDimension() < 3 else shape, dtype)
        _check_length(path, start, math.prod(shape) * dtype.itemsize)
        rank, affine = reader.GetDimension(), np.eye(4)
        affine[:3, :3] = (np.reshape(reader.GetDirection(), (rank, rank)) * reader.GetSpacing())[
            :3, :3
        ]
        affine[:3, 3] = reader.GetOrigin()[:3]
        check_affine(name, affine)
        array = np.asarray(_Borrowed(reader.Execute()))
    scan = make_scan(
        name, array.transpose(*range(rank)[::-1], *range(rank, array.ndim)), LPS @ affine
    )
    scan.nbytes += LIBRARY_BYTES
    if not re.search(rb"^(space directions|TransformMatrix|Orientation|Rotation)", start, re.M):
        scan.warnings.append("its header has no orientation; LPS is assumed")
    return scan


class _Borrowed:
    """Lends an ITK image's voxels to NumPy, and keeps the image alive for as long."""

    def __init__(self, image: Any) -> None:
        import SimpleITK

        self._image = image
        self.__array_interface__ = SimpleITK.GetArrayViewFromImage(image).__array_interface__


def _check_length(path: Path, start: bytes, size: int) -> None:
    """ITK allocates what a header claims, and fills a short MetaImage with zeros."""
    if meta := re.search(rb"^ElementDataFile *= *(.*?)\r?\n", start, re.M):
        header, data_file = start[: meta.end()], meta[1].strip()
        packed = bool(re.search(rb"^CompressedData *= *[Tt1]", header, re.M))
        if stated := re.search(rb"^CompressedDataSize *= *(\d+)", header, re.M):
            size, packed = max(int(stated[1]), size // MAX_RATIO), False
    else:
        header = re.split(rb"\r?\n\r?\n", start, maxsplit=1)[0]
        named = re.search(rb"^data ?file: *(.*?)\s*$", header, re.M)
        data_file = named[1] if named else b"LOCAL"
        if not re.search(rb"^encoding: *(raw|gz)", header, re.M):
            return
        packed = bool(re.search(rb"^encoding: *gz", header, re.M))
    if data_file.upper() == b"LOCAL":
        length = path.stat().st_size - len(header)
    elif data_file.startswith(b"LIST") or b"%" in data_file:
        return
    elif (other := path.parent / data_file.decode(errors="replace")).is_file():
        length = other.stat().st_size
    else:
        raise InputError(f"{path}: its voxels should be in {other}, which is missing")
    if length * (MAX_RATIO if packed else 1) < size:
        raise InputError(f"{path}: is truncated: it ends before its last voxel")


def write_file(path: Path, labels: NDArray[Any], affine: Matrix, fields: dict[str, str]) -> None:
    itk = simple_itk(path)
    image, placed = itk.GetImageFromArray(labels.T), LPS @ affine
    spacing = np.linalg.norm(placed[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(placed[:3, 3].tolist())
    image.SetDirection((placed[:3, :3] / spacing).ravel().tolist())
    for key, value in fields.items():
        image.SetMetaData(key, value)
    path.touch()  # for a plain error if the folder can't be written
    try:
        itk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise OSError(str(error).strip().splitlines()[-1]) from error
