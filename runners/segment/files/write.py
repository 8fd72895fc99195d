"""Writes labels and probabilities on a scan's grid."""

from __future__ import annotations

import io
import itertools
import struct
import zlib
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import UsageError
from ....ops.core.system import cpu_threads
from ..geometry.affines import Matrix
from ..options import DICOM_FORMATS
from . import itk
from .names import ITK, MGH, NIFTI, is_seg, suffix_of
from .scan import library

_PIECE = 1 << 20
_GEOMETRY = (
    "dim_info", "xyzt_units", "qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d",
    "qoffset_x", "qoffset_y", "qoffset_z", "srow_x", "srow_y", "srow_z",
)  # fmt: skip


def _is_sheared(affine: Matrix) -> bool:
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return not np.allclose(directions.T @ directions, np.eye(3), atol=1e-4)


def check_format(path: Path, *, from_dicom: bool, extras: Collection[str] = ()) -> None:
    """Refuse labels of this name if they can't be written, which is known before any work."""
    implied = ["seg"] if is_seg(path) and "rtstruct" not in extras else []
    check_extras(str(path), [*implied, *extras], from_dicom=from_dicom)


def check_extras(name: str, kinds: Collection[str], *, from_dicom: bool) -> None:
    """Refuse kinds of file that this scan or this installation can't give."""
    if not from_dicom and set(kinds) & set(DICOM_FORMATS):
        raise UsageError(f"{name}: DICOM labels refer to a series, and the scan is not DICOM")
    if "seg" in kinds:
        library("highdicom", f"{name}: a DICOM SEG", UsageError)
    if "meshes" in kinds:
        library("skimage.measure", f"{name}: a mesh", UsageError)


def format_warnings(path: Path, affine: Matrix, like: Any) -> list[str]:
    """Warn if other programs will refuse the labels. `like` is a NIfTI scan's own header."""
    if suffix_of(path) not in NIFTI or like is not None or not _is_sheared(affine):
        return []
    return [
        "its slices are sheared, as by a tilted gantry, and ITK-based programs such as 3D Slicer "
        "refuse a NIfTI file of that; for them, end the output's name in .seg.nrrd"
    ]


def nifti_header(array: NDArray[Any], affine: Matrix, like: Any) -> Any:
    """Make a header. Its matrices and their codes are exactly those of `like`, if that is given."""
    import nibabel

    wide = isinstance(like, nibabel.Nifti2Header) or max(array.shape) > 32767
    header = nibabel.Nifti2Header() if wide else nibabel.Nifti1Header()
    header.set_data_shape(array.shape)
    header.set_data_dtype(array.dtype)
    if like is None:
        header.set_sform(affine, code=1)
        header.set_qform(affine, code=int(not _is_sheared(affine)))
        header.set_xyzt_units("mm")
    else:
        for key in _GEOMETRY:
            header[key] = like[key]
        header["pixdim"][:4] = like["pixdim"][:4]
    if array.dtype.kind == "u":
        header.set_intent("label")
    return header


def nifti_image(array: NDArray[Any], header: Any) -> Any:
    import nibabel

    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    return kind(array, header.get_best_affine(), header)


def write_nifti(path: Path, header: Any, data: Iterable[NDArray[Any]]) -> None:
    """Write an array that comes as Fortran-ordered pieces, so that it never has to exist whole."""
    start = io.BytesIO()
    header.copy().write_to(start)
    voxels = (piece.ravel(order="F").view(np.uint8).data for piece in data)
    parts = itertools.chain([start.getbuffer()], voxels)
    with path.open("wb") as file:
        if suffix_of(path).endswith("gz"):
            _write_gzip(file, parts)
        else:
            file.writelines(parts)


def _write_gzip(file: BinaryIO, parts: Iterable[memoryview]) -> None:
    """Write one gzip member from pieces that threads compress apart, as pigz does.

    The `gzip` module takes the same processor time, but on one core.
    """

    def deflate(piece: memoryview) -> bytes:
        stream = zlib.compressobj(1, zlib.DEFLATED, -15, 9, zlib.Z_RLE)  # labels come in runs
        return stream.compress(piece) + stream.flush(zlib.Z_SYNC_FLUSH)

    file.write(b"\x1f\x8b\x08\0\0\0\0\0\0\xff")
    checksum = size = 0
    with ThreadPoolExecutor(cpu_threads()) as pool:
        for view in parts:
            pieces = pool.map(deflate, [view[i : i + _PIECE] for i in range(0, len(view), _PIECE)])
            checksum, size = zlib.crc32(view, checksum), size + len(view)
            file.writelines(pieces)
    file.write(b"\x03\0" + struct.pack("<II", checksum, size & 0xFFFFFFFF))


def write_labels(
    path: Path, labels: NDArray[Any], affine: Matrix, like: Any, nrrd_fields: dict[str, str]
) -> None:
    if suffix_of(path) in ITK:
        itk.write_file(path, labels, affine, nrrd_fields if suffix_of(path) == ".seg.nrrd" else {})
    elif suffix_of(path) in MGH:
        import nibabel

        stored = labels if labels.dtype == np.uint8 else labels.astype(np.int32)
        nibabel.MGHImage(stored, affine).to_filename(path)
    else:
        write_nifti(path, nifti_header(labels, affine, like), [labels])
