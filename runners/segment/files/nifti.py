"""Reads NIfTI, Analyze and MGZ files, and takes nibabel's images as scans."""

from __future__ import annotations

import contextlib
import gzip
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import InputError, VoxwarpError
from ..geometry.affines import Matrix
from ..geometry.orientation import axis_codes
from .names import MGH, NIFTI, PAIR, pair_of, suffix_of
from .scan import MAX_GZIP_RATIO, Limits, Scan, check_affine, make_scan, millimetres_per

_MILLIMETRES = {1: 1e3, 3: 1e-3}  # per metre and per micron, by NIfTI's unit code
_HEADER_BYTES = 540  # of NIfTI-2, whose header is the longest
_PIECE = 1 << 20


def read_file(path: Path, limits: Limits) -> Scan:
    name, suffix = str(path), suffix_of(path)
    header_path, data_path = pair_of(path) if suffix in PAIR else (path, path)
    if not header_path.exists() or not data_path.exists():
        missing = data_path if header_path.exists() else header_path
        raise InputError(f"{name}: is half of a pair, and {missing.name} is missing")
    with _reporting(name):
        with _open(header_path) as stream:
            start = stream.read(_HEADER_BYTES)
        header = _mgh_header(name, start) if suffix in MGH else _nifti_header(name, start, suffix)
        limits.check(name, tuple(map(int, header.get_data_shape())), header.get_data_dtype())
        affine, warnings = _placement(name, header)
        array = _read_voxels(data_path, header)
        slope, intercept = header.get_slope_inter()
    return _scan(name, array, affine, header, (slope or 1.0, intercept or 0.0), warnings)


def _open(path: Path) -> Any:
    suffix = suffix_of(path)
    with path.open("rb") as file:
        packed = suffix != ".img" and file.read(2) == b"\x1f\x8b"  # voxels may start with anything
    if packed != suffix.endswith("gz"):
        state = "gzip-compressed" if packed else "not gzip-compressed"
        raise InputError(f"{path}: is {state}, which its name {suffix} does not fit")
    return gzip.open(path) if packed else path.open("rb")


def _read_voxels(path: Path, header: Any) -> NDArray[Any]:
    """Read the voxels in pieces, since nibabel's own reader holds a compressed scan's twice."""
    shape, dtype = tuple(map(int, header.get_data_shape())), header.get_data_dtype()
    size, offset = math.prod(shape) * dtype.itemsize, int(header.get_data_offset())
    if suffix_of(path) in NIFTI:
        offset = max(offset, header.single_vox_offset)  # some programs leave it at 0
    if offset + size > path.stat().st_size * (MAX_GZIP_RATIO if suffix_of(path)[-1] == "z" else 1):
        raise EOFError
    data = np.empty(size, np.uint8)
    with _open(path) as stream:
        stream.seek(offset)
        if sum(stream.readinto(data[at : at + _PIECE]) for at in range(0, size, _PIECE)) < size:
            raise EOFError
        try:
            while stream.read(_PIECE):  # gzip's checksum comes last
                pass
        except gzip.BadGzipFile as error:
            if not str(error).startswith("Not a gzipped file"):  # bytes after it do no harm
                raise
    array = data.view(dtype).reshape(shape, order="F")
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder("="))


def from_image(image: Any, limits: Limits) -> Scan:
    """Make a scan of a nibabel image of any kind, without changing it."""
    from nibabel.arrayproxy import ArrayProxy

    name, data = image.get_filename() or "the image", image.dataobj
    with _reporting(name):
        limits.check(name, image.shape, np.dtype(getattr(data, "dtype", np.float32)))
        header = image.header.copy()
        if image.affine is not None and not np.allclose(image.affine, header.get_best_affine()):
            check_affine(name, image.affine)
            affine, warnings = np.array(image.affine, np.float64), list[str]()
            affine[:3] *= _unit(header, warnings)
            header = None
        else:
            affine, warnings = _placement(name, header)
        if type(data) is ArrayProxy:
            array, scaling = np.asarray(data.get_unscaled()), (data.slope, data.inter)
        else:
            array, scaling = np.asarray(data), (1.0, 0.0)
    return _scan(name, array, affine, header, scaling, warnings)


def _scan(
    name: str, array: Any, affine: Matrix, header: Any, scaling: Any, warnings: list[str]
) -> Scan:
    scan = make_scan(name, array, affine, scaling, warnings=warnings)
    scan.header = header if _is_nifti(header) else None
    if header is not None and np.allclose(zooms := header.get_zooms()[:3], scan.spacing, 1e-3, 0):
        scan.spacing = tuple(map(float, zooms))  # as stated, without the affine's rounding
    return scan


@contextlib.contextmanager
def _reporting(name: str) -> Iterator[None]:
    from nibabel.spatialimages import HeaderDataError

    try:
        yield
    except VoxwarpError:
        raise
    except EOFError:
        raise InputError(f"{name}: is truncated: it ends before its last voxel") from None
    except (zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name}: its compressed data is damaged ({error})") from None
    except OSError as error:
        raise InputError(f"{name}: can't be read: {error.strerror or error}") from error
    except KeyError as error:
        raise InputError(f"{name}: its header has the unknown data type {error}") from None
    except (HeaderDataError, ValueError, OverflowError) as error:
        raise InputError(f"{name}: its header is damaged ({error})") from None


def _nifti_header(name: str, start: bytes, suffix: str) -> Any:
    from nibabel import Nifti1Header, Nifti2Header, Spm2AnalyzeHeader

    kind: Any
    for kind in (Nifti1Header, Nifti2Header, *([Spm2AnalyzeHeader] if suffix in PAIR else [])):
        if kind.may_contain_header(start):
            header = kind(start[: kind.sizeof_hdr], check=False)
            if not 0 <= header["dim"][0] <= 7:
                raise ValueError("it claims over 7 dimensions")
            pixdim = header["pixdim"]  # as nibabel mends them, but without a word on stderr
            pixdim[0], pixdim[1:4] = -1 if pixdim[0] < 0 else 1, np.abs(pixdim[1:4])
            return header
    raise InputError(f"{name}: is not a NIfTI file, or its header is cut short")


def _mgh_header(name: str, start: bytes) -> Any:
    from nibabel.freesurfer.mghformat import MGHHeader

    if not start.startswith(b"\0\0\0\1") or len(start) < 90:
        raise InputError(f"{name}: is not an MGH file, or its header is cut short")
    header = MGHHeader(start[:90], check=False)
    header["goodRASFlag"] = int.from_bytes(start[28:30], "big")  # nibabel sets it with its default
    return header


def _has(header: Any, field: str) -> bool:
    return field in getattr(header, "keys", list)()


def _is_nifti(header: Any) -> bool:
    return hasattr(header, "get_sform")


def _placement(name: str, header: Any) -> tuple[Matrix, list[str]]:
    """Return the affine in millimetres, and warnings of what is doubtful about it."""
    with np.errstate(all="ignore"):
        affine = np.array(header.get_best_affine(), np.float64)
        check_affine(name, affine)
        warnings = list(_doubts(header, affine))
    affine[:3] *= _unit(header, warnings)
    return affine, warnings


def _doubts(header: Any, affine: Matrix) -> Iterator[str]:
    guess = f"{axis_codes(affine)} is assumed, so left and right may be swapped"
    if _has(header, "vox_units"):
        yield f"an Analyze header has no orientation; {guess}"
    elif _has(header, "goodRASFlag") and not header["goodRASFlag"]:
        yield f"its header has no orientation; {axis_codes(affine)} is assumed, and voxels of 1 mm"
    elif _is_nifti(header) and not header["sform_code"] and not header["qform_code"]:
        yield f"its header has no orientation (qform and sform codes are 0); {guess}"
    elif _is_nifti(header) and not _qform_agrees(header, affine):
        yield "its qform and sform differ; the sform is used, and both are copied"


def _unit(header: Any, warnings: list[str]) -> float:
    """Return the header's unit in millimetres. Most programs that mean those leave it at 0."""
    if _is_nifti(header):
        return _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    if _has(header, "vox_units"):
        return millimetres_per(header["vox_units"].item().split(b"\0")[0], warnings)
    return 1.0


def _qform_agrees(header: Any, sform: Matrix) -> bool:
    from nibabel.spatialimages import HeaderDataError

    try:
        qform, code = header.get_qform(coded=True)
        return not code or bool(np.allclose(qform, sform, rtol=0, atol=0.01))
    except (HeaderDataError, ValueError):
        return False
