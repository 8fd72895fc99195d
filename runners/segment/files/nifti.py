"""NIfTI, Analyze and MGZ. nibabel reads the headers; the voxels go straight into one array."""

from __future__ import annotations

import contextlib
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...._common.errors import InputError, VoxwarpError
from ..geometry.affines import Matrix
from ..geometry.orientation import axis_codes
from .names import MGH, PAIR, pair_of, suffix_of
from .scan import Limits, Scan, check_affine, make_scan
from .streams import GZIP_MAGIC, MAX_RATIO, Inflater
from .units import millimetres_per

_MILLIMETRES = {1: 1e3, 3: 1e-3}  # per metre and per micron, by NIfTI's unit code
_NIFTI1_BYTES, _NIFTI2_BYTES, _MGH_BYTES = 348, 540, 284


def read_file(path: Path, limits: Limits) -> Scan:
    name, suffix = str(path), suffix_of(path)
    header_path, data_path = pair_of(path) if suffix in PAIR else (path, path)
    if not header_path.exists() or not data_path.exists():
        missing = data_path if header_path.exists() else header_path
        raise InputError(f"{name}: is half of a pair, and {missing.name} is missing")
    with _reporting(name), contextlib.ExitStack() as files:
        stream, room = files.enter_context(_opened(header_path))
        if suffix in MGH:
            header, position = _mgh_header(name, stream)
        else:
            header, position = _nifti_header(name, stream, paired=suffix in PAIR)
        shape, dtype = tuple(map(int, header.get_data_shape())), header.get_data_dtype()
        limits.check(name, shape, dtype)
        affine, warnings = _placement(name, header)
        if suffix in PAIR:
            stream, room = files.enter_context(_opened(data_path))
            position, offset = 0, int(header.get_data_offset())
        else:
            offset = int(header.get_data_offset()) or position + 4
        size = math.prod(shape) * dtype.itemsize
        if offset + size > room or offset < position:
            raise EOFError
        for start in range(position, offset, 1 << 20):  # extensions
            _read(stream, min(1 << 20, offset - start))
        data = np.empty(size, np.uint8)
        if stream.readinto(data.data) < size:
            raise EOFError
        if isinstance(stream, Inflater):
            stream.verify()
        array = data.view(dtype).reshape(shape, order="F")
        if not dtype.isnative:
            array = array.byteswap(inplace=True).view(dtype.newbyteorder("="))
        slope, intercept = header.get_slope_inter()
    return _scan(name, array, affine, header, (slope or 1.0, intercept or 0.0), warnings)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, int]]:
    """The file's content, and the most bytes that it can hold."""
    suffix = suffix_of(path)
    with path.open("rb") as file:
        packed = suffix != ".img" and file.read(2) == GZIP_MAGIC  # voxels may start with anything
        if packed != suffix.endswith("gz"):
            state = "gzip-compressed" if packed else "not gzip-compressed"
            raise InputError(f"{path}: is {state}, which its name {suffix} does not fit")
        room = file.seek(0, 2) * (MAX_RATIO if packed else 1)
        file.seek(0)
        yield Inflater(file) if packed else file, room


def from_image(image: Any, limits: Limits) -> Scan:
    """From a nibabel image of any kind. It is not changed."""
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
    zooms = None if header is None else header.get_zooms()[:3]
    scan = make_scan(name, array, affine, zooms=zooms, scaling=tuple(map(float, scaling)))  # type: ignore[arg-type]
    scan.header, scan.warnings = header if _is_nifti(header) else None, warnings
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
    except zlib.error as error:
        raise InputError(f"{name}: its compressed data is damaged ({error})") from None
    except OSError as error:
        raise InputError(f"{name}: can't be read: {error.strerror or error}") from error
    except KeyError as error:
        raise InputError(f"{name}: its header has the unknown data type {error}") from None
    except (HeaderDataError, ValueError, OverflowError) as error:
        raise InputError(f"{name}: its header is damaged ({error})") from None


def _read(stream: Any, size: int) -> bytes:
    buffer = bytearray(size)
    return bytes(buffer[: stream.readinto(memoryview(buffer))])


def _nifti_header(name: str, stream: Any, *, paired: bool) -> tuple[Any, int]:
    import nibabel

    block = _read(stream, _NIFTI1_BYTES)
    sizes = {int.from_bytes(block[:4], "little"): "<", int.from_bytes(block[:4], "big"): ">"}
    for kind, size, magic_at, magic in (
        (nibabel.Nifti1Header, _NIFTI1_BYTES, 344, b"n+1"),
        (nibabel.Nifti2Header, _NIFTI2_BYTES, 4, b"n+2"),
    ):
        if size in sizes:
            block += _read(stream, size - len(block))
            if len(block) < size:
                raise EOFError
            marked = block.startswith(
                (magic, magic.replace(b"+", b"i" if paired else b"+")), magic_at
            )
            if marked or (paired and size == _NIFTI1_BYTES):
                header = (kind if marked else nibabel.Spm2AnalyzeHeader)(
                    block, sizes[size], check=False
                )
                if not 0 <= header["dim"][0] <= 7:
                    raise ValueError(f"it claims {header['dim'][0]} dimensions")
                pixdim = header["pixdim"]  # as nibabel mends them, but without a word on stderr
                pixdim[0], pixdim[1:4] = -1 if pixdim[0] < 0 else 1, np.abs(pixdim[1:4])
                return header, size
    raise InputError(f"{name}: is not a NIfTI file, whatever its name says")


def _mgh_header(name: str, stream: Any) -> tuple[Any, int]:
    from nibabel.freesurfer.mghformat import MGHHeader

    block = _read(stream, _MGH_BYTES)
    if not block.startswith(b"\0\0\0\1"):
        raise InputError(f"{name}: is not an MGH file, whatever its name says")
    if len(block) < _MGH_BYTES:
        raise EOFError
    header = MGHHeader(block[:90], check=False)
    header["goodRASFlag"] = int.from_bytes(block[28:30], "big")  # nibabel sets it with its default
    return header, _MGH_BYTES


def _has(header: Any, field: str) -> bool:
    return field in getattr(header, "keys", list)()


def _is_nifti(header: Any) -> bool:
    return hasattr(header, "get_sform")


def _placement(name: str, header: Any) -> tuple[Matrix, list[str]]:
    """The affine in millimetres, and what is doubtful about it."""
    warnings = []
    with np.errstate(all="ignore"):
        affine = np.array(header.get_best_affine(), np.float64)
        check_affine(name, affine)
        if not _is_nifti(header):
            codes = axis_codes(affine)
            if _has(header, "vox_units"):
                warnings.append(
                    f"an Analyze header has no orientation; {codes} is assumed, "
                    "so left and right may be swapped"
                )
            elif _has(header, "goodRASFlag") and not header["goodRASFlag"]:
                warnings.append(
                    f"its header has no orientation; {codes} is assumed, and voxels of 1 mm"
                )
        elif not header["sform_code"] and not header["qform_code"]:
            warnings.append(
                "its header has no orientation (qform and sform codes are 0); LAS is assumed, "
                "so left and right may be swapped"
            )
        elif header["sform_code"] and header["qform_code"] and not _qform_agrees(header, affine):
            warnings.append("its qform and sform differ; the sform is used, and both are copied")
    affine[:3] *= _unit(header, warnings)
    return affine, warnings


def _unit(header: Any, warnings: list[str]) -> float:
    """In millimetres. Most programs that mean millimetres leave NIfTI's code at 0."""
    if _is_nifti(header):
        return _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    if _has(header, "vox_units"):
        return millimetres_per(header["vox_units"].item().split(b"\0")[0], warnings)
    return 1.0


def _qform_agrees(header: Any, sform: Matrix) -> bool:
    from nibabel.spatialimages import HeaderDataError

    try:
        return bool(np.allclose(header.get_qform(), sform, rtol=0, atol=0.01))
    except (HeaderDataError, ValueError):
        return False
