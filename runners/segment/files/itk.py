"""Reads and writes NRRD and MetaImage files through SimpleITK, and takes its images as scans."""

from __future__ import annotations

import contextlib
import math
import re
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import InputError
from ..geometry.affines import Matrix
from .names import suffix_of
from .scan import MAX_GZIP_RATIO, Limits, Scan, check_affine, library, make_scan, millimetres_per

LIBRARY_BYTES = 110 << 20
"""SimpleITK itself takes this much memory, which counts against a limit with the scan."""

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""This matrix converts between RAS and the LPS coordinates of ITK and DICOM."""

MODALITIES = {"CT": "ct", "MR": "mr"}  # by DICOM's names
_MODALITY = "0008|0060"
_NO_ORIENTATION = "its header has no orientation; LPS is assumed"
_NO_SPACING = "its header has no spacing; 1 mm is assumed, so volumes may be wrong"


def simple_itk(name: object) -> Any:
    itk = library("SimpleITK", f"{name}: this format")
    itk.ProcessObject.SetGlobalWarningDisplay(False)
    return itk


@contextlib.contextmanager
def _reporting(name: object) -> Iterator[None]:
    """Turn ITK's exception into one line. Of its many lines, the last says what is wrong."""
    try:
        yield
    except RuntimeError as error:
        last = str(error).strip().splitlines()[-1]
        cause = re.sub(r"^.*(ERROR: (\w+\(0x\w+\): )?|\[nrrd\] \w+: )", "", last)
        raise InputError(f"{name}: can't be read: {cause}") from None


def read_file(path: Path, limits: Limits) -> Scan:
    name, is_nrrd = str(path), suffix_of(path).endswith((".nrrd", ".nhdr"))
    header = _header_text(path)
    if not (header.startswith(b"NRRD") if is_nrrd else b"ElementDataFile" in header):
        kind = "an NRRD" if is_nrrd else "a MetaImage"
        raise InputError(f"{name}: is not {kind} file, or its header is cut short")
    with _reporting(name):
        reader = simple_itk(path).ImageFileReader()
        reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
        reader.SetFileName(name)
        reader.ReadImageInformation()
        size = _check_size(name, reader, reader.GetNumberOfComponents(), limits)
        _check_length(path, header, size)
        affine, warnings = _affine(name, reader), list[str]()
        affine = (_nrrd_placement if is_nrrd else _meta_placement)(header, affine, warnings)
        return _scan(name, reader.Execute(), affine, warnings=warnings)


def from_image(image: Any, limits: Limits) -> Scan:
    """Make a scan of a SimpleITK image, whose voxels are neither copied nor changed."""
    name = "the image"
    with _reporting(name):
        _check_size(name, image, image.GetNumberOfComponentsPerPixel(), limits)
        stated = image.GetMetaData(_MODALITY).strip() if image.HasMetaDataKey(_MODALITY) else ""
        # A second handle shares the voxels, and keeps them as they are if the caller changes them.
        handle = type(image)(image)
        return _scan(name, handle, _affine(name, image), modality=MODALITIES.get(stated))


def _check_size(name: str, source: Any, components: int, limits: Limits) -> int:
    """Check an image, or one that a reader is about to read, and return its size in bytes."""
    itk = simple_itk(name)
    dtype = itk.GetArrayViewFromImage(itk.Image([1, 1], source.GetPixelID())).dtype
    shape = (*source.GetSize(), *([components] if components > 1 else []))
    limits.check(name, shape[:2] if source.GetDimension() < 3 else shape, dtype)
    return math.prod(shape) * dtype.itemsize


def _affine(name: str, source: Any) -> Matrix:
    rank, affine = source.GetDimension(), np.eye(4)
    affine[:3, :3] = (np.reshape(source.GetDirection(), (rank, rank)) * source.GetSpacing())[:3, :3]
    affine[:3, 3] = source.GetOrigin()[:3]
    check_affine(name, affine)
    return affine


def _scan(name: str, image: Any, affine: Matrix, **about: Any) -> Scan:
    interface = simple_itk(name).GetArrayViewFromImage(image).__array_interface__
    # NumPy keeps this object alive with the array, and so the image that owns the voxels.
    array = np.asarray(types.SimpleNamespace(image=image, __array_interface__=interface))
    rank = image.GetDimension()
    array = array.transpose(*range(rank)[::-1], *range(rank, array.ndim))
    scan = make_scan(name, array, LPS @ affine, **about)
    scan.nbytes += LIBRARY_BYTES
    return scan


def _header_text(path: Path) -> bytes:
    """Read a file's header, up to where the voxels would start."""
    with path.open("rb") as file:
        start = re.sub(rb"\r(?!\n)", b"\n", file.read(1 << 20))
    ending = rb"\r?\n\r?\n" if start.startswith(b"NRRD") else rb"(?m)^ElementDataFile.*\n"
    return start[: end.end()] if (end := re.search(ending, start)) else start


def _field(header: bytes, key: bytes) -> bytes:
    """Return a header's entry. NRRD writes "key: value", and MetaImage "Key = value"."""
    found = re.search(rb"^(?:%s) *(?::(?!=)|=)(.*)$" % key, header, re.M | re.I)
    return found[1].strip() if found else b""


def _nrrd_placement(header: bytes, affine: Matrix, warnings: list[str]) -> Matrix:
    """Apply the header's units, which ITK ignores, and warn of what ITK had to make up."""
    directions = _field(header, b"space ?directions")
    if not directions or not re.match(rb"(?i)right|left|[RL][AP]S", _field(header, b"space")):
        warnings.append(_NO_ORIENTATION)
    if not directions and len(re.findall(rb"[.\d][^ ]*", _field(header, b"spacings"))) < 3:
        warnings.append(_NO_SPACING)
    units = re.findall(rb'"([^"]*)"', _field(header, b"space ?units" if directions else b"units"))
    if len(units) > 3:  # one is that of the channels
        units = units[1:] if re.match(rb"(?i)nan", _field(header, b"spacings")) else units[:3]
    scales = [millimetres_per(unit, warnings) for unit in units]
    warnings[:] = dict.fromkeys(warnings)
    return np.diag([*scales, *[1.0] * (4 - len(scales))]) @ affine


def _meta_placement(header: bytes, affine: Matrix, warnings: list[str]) -> Matrix:
    if not _field(header, b"TransformMatrix|Orientation|Rotation"):
        warnings.append(_NO_ORIENTATION)
    if not _field(header, b"ElementSpacing|ElementSize"):
        warnings.append(_NO_SPACING)
    return np.diag([*[millimetres_per(_field(header, b"DistanceUnits"), warnings)] * 3, 1]) @ affine


def data_files(path: Path) -> list[Path]:
    """List the file that a detached header names, if it is one file and is there."""
    data = path.parent / _data_name(_header_text(path)).decode(errors="replace")
    return [data] if data.is_file() else []


def _data_name(header: bytes) -> bytes:
    return _field(header, b"ElementDataFile|data ?file") or b"LOCAL"


def _check_length(path: Path, header: bytes, size: int) -> None:
    """Refuse a short file. ITK would allocate what it claims, and fill a MetaImage with zeros."""
    data_file, encoding = _data_name(header), _field(header, b"encoding")
    if header.startswith(b"NRRD") and not encoding.startswith((b"raw", b"gz")):
        return
    packed = encoding.startswith(b"gz")
    packed |= _field(header, b"CompressedData").startswith((b"T", b"t", b"1"))
    if (stated := _field(header, b"CompressedDataSize")).isdigit():
        size, packed = max(int(stated), size // MAX_GZIP_RATIO), False
    if data_file.upper() == b"LOCAL":
        length = path.stat().st_size - len(header)
    elif data_file.startswith(b"LIST") or b"%" in data_file:
        return
    elif (other := path.parent / data_file.decode(errors="replace")).is_file():
        length = other.stat().st_size
    else:
        raise InputError(f"{path}: its voxels should be in {other}, which is missing")
    if length * (MAX_GZIP_RATIO if packed else 1) < size:
        raise InputError(f"{path}: is truncated: it ends before its last voxel")


def write_file(path: Path, labels: NDArray[Any], affine: Matrix, fields: dict[str, str]) -> None:
    itk = simple_itk(path)
    image, placed = itk.GetImageFromArray(labels.T), LPS @ affine
    spacing = np.linalg.norm(placed[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(placed[:3, 3].tolist())
    image.SetDirection((placed[:3, :3] / spacing).ravel().tolist())
    extent = " ".join(f"0 {size - 1}" for size in labels.shape)
    for key, value in fields.items():
        image.SetMetaData(key, value)
        if segment := re.fullmatch(r"(Segment\d+)_ID", key):
            image.SetMetaData(f"{segment[1]}_Extent", extent)
    path.touch()  # for a plain error if the folder can't be written
    try:
        itk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise OSError(str(error).strip().splitlines()[-1]) from error
