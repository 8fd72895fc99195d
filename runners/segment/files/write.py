"""Writing labels and probabilities on a scan's grid."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import UsageError
from ..geometry.affines import Matrix
from .names import ITK, MGH, NIFTI, is_seg, suffix_of
from .streams import write_gzip

_GEOMETRY = (
    "dim_info", "xyzt_units", "qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d",
    "qoffset_x", "qoffset_y", "qoffset_z", "srow_x", "srow_y", "srow_z",
)  # fmt: skip


def _is_sheared(affine: Matrix) -> bool:
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return not np.allclose(directions.T @ directions, np.eye(3), atol=1e-4)


def check_format(path: Path, *, from_dicom: bool) -> None:
    """Refuse labels of this name if they can't be written, which is known before any work."""
    if is_seg(path):
        from .dicom.seg import require_highdicom

        if not from_dicom:
            raise UsageError(f"{path}: a DICOM SEG refers to a series, and the scan is not DICOM")
        require_highdicom(path)


def format_warnings(path: Path, affine: Matrix, like: Any) -> list[str]:
    """What other programs will make of labels in this format. A NIfTI scan's own header is kept."""
    if suffix_of(path) not in NIFTI or like is not None or not _is_sheared(affine):
        return []
    return [
        "its slices are sheared, as by a tilted gantry, and ITK-based programs such as 3D Slicer "
        "refuse a NIfTI file of that; for them, end the output's name in .seg.nrrd"
    ]


def nifti_header(array: NDArray[Any], affine: Matrix, like: Any) -> Any:
    """With both matrices and their codes exactly as in the header `like`, if there is one."""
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
    """`data` are the Fortran-ordered pieces of the array."""
    header = header.copy()
    header.set_data_offset(len(header.binaryblock) + 4)
    voxels = (piece.ravel(order="F").view(np.uint8).data for piece in data)
    parts = itertools.chain([header.binaryblock + bytes(4)], voxels)
    with path.open("wb") as file:
        if suffix_of(path).endswith("gz"):
            write_gzip(file, parts)
        else:
            file.writelines(parts)


def write_labels(
    path: Path, labels: NDArray[Any], affine: Matrix, like: Any, nrrd_fields: dict[str, str]
) -> None:
    if suffix_of(path) in ITK:
        from .itk import write_file

        write_file(path, labels, affine, nrrd_fields if suffix_of(path) == ".seg.nrrd" else {})
    elif suffix_of(path) in MGH:
        import nibabel

        stored = labels if labels.dtype == np.uint8 else labels.astype(np.int32)
        nibabel.MGHImage(stored, affine).to_filename(path)
    else:
        write_nifti(path, nifti_header(labels, affine, like), [labels])
