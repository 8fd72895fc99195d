"""Finds and opens DICOM files: a single one, or those of a folder, a zip or a DICOMDIR."""

from __future__ import annotations

import contextlib
import functools
import gzip
import io
import os
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ....._common.errors import InputError
from .. import names
from ..scan import library

MAX_ZIP_FILES = 100_000
MAX_ZIP_BYTES = 32_000_000_000
MAX_ZIP_RATIO = 100  # scans shrink to about a third
_ANY_RATIO_BYTES = 256_000_000  # a small zip may shrink by any ratio, as a phantom does


@dataclass(frozen=True)
class File:
    """A file on disk, or a member of the zip `path`."""

    path: Path
    member: str | None = None

    @property
    def name(self) -> str:
        return self.member or self.path.name


class Reader(contextlib.ExitStack):
    """Parses files. While it is open, so is a zip, and pydicom's warnings of odd tags are off."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._pydicom, self._path = library("pydicom", f"{path}: DICOM"), path
        self._zip = self.enter_context(_open_zip(path)) if names.is_zip(path) else None
        self.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"(pydicom|highdicom)\b")
        warnings.filterwarnings("ignore", "The DICOM readers are highly experimental")  # nibabel's

    def files(self) -> list[File]:
        if self._zip is not None:
            return [File(self._path, member) for member in _dicom_members(self._path, self._zip)]
        if not names.is_dicomdir(self._path):
            found = _in_folder(self._path) if self._path.is_dir() else [self._path]
        elif self._path.name.upper() == "DICOMDIR":
            found = self._listed(self._path)
        else:
            found = _in_folder(self._path.parent)
        return list(map(File, found))

    def dataset(self, file: File, **options: Any) -> Any:
        with self._open(file) as stream:
            dataset = self._pydicom.dcmread(stream, force=True, **options)
        if "TransferSyntaxUID" not in dataset.file_meta:  # it has no preamble
            implicit, _ = dataset.original_encoding
            uid = self._pydicom.uid
            syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
            dataset.file_meta.TransferSyntaxUID = syntax
        return dataset

    def _open(self, file: File) -> IO[bytes]:
        if self._zip is not None and file.member is not None:
            return io.BytesIO(self._zip.read(file.member))
        if file.name.lower().endswith(".gz"):
            return gzip.open(file.path)  # type: ignore[return-value]
        return file.path.open("rb")

    def _listed(self, index: Path) -> list[Path]:
        """List the images that a DICOMDIR names, present or not."""
        try:
            records = self.dataset(File(index)).DirectoryRecordSequence
            named = [r["ReferencedFileID"] for r in records if r.get("ReferencedFileID")]
        except OSError:
            raise
        except Exception as error:
            raise InputError(f"{index}: is not a DICOMDIR, or is damaged ({error})") from None
        entries = functools.cache(lambda at: {p.name.casefold(): p.name for p in at.glob("*")})
        files = []
        for element in named:
            path = index.parent
            for part in element.value if element.VM > 1 else [element.value]:
                # Discs are mounted in either case. A name that is no entry, such as "..", leads
                # to no file.
                path /= entries(path).get(part.casefold(), f"missing {Path(part).name}")
            # Philips lists an index for each study, and not the images.
            files += _in_folder(path.parent) if names.is_dicomdir(path) else [path]
        return list(dict.fromkeys(files))


def _in_folder(folder: Path) -> list[Path]:
    """List a folder's DICOM files or, if it has none, those of the folders in it."""
    if files := sorted(filter(names.is_dicom, folder.iterdir())):
        return files
    for parent, folders, found in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += filter(names.is_dicom, (Path(parent, name) for name in found))
    return sorted(files)


def files_on_disk(path: Path) -> list[Path]:
    """List the files that a folder or a DICOMDIR is read from."""
    if path.is_dir():
        return _in_folder(path)
    with Reader(path) as reader:
        return [path, *(file.path for file in reader.files() if file.path.is_file())]


def zip_holds_dicom(path: Path) -> bool:
    """Tell whether a zip may be a scan. A damaged one may, and reading it will name the cause."""
    try:
        with zipfile.ZipFile(path) as archive:
            return any(_dicom_members(path, archive))
    except (InputError, OSError, zipfile.BadZipFile):
        return True


def _open_zip(path: Path) -> zipfile.ZipFile:
    """Open a zip that is within the limits. Nothing is unpacked to disk, so paths don't matter."""
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
        raise InputError(f"{path}: is not a zip file, or is cut short") from None
    count, size = len(archive.infolist()), sum(item.file_size for item in archive.infolist())
    most = min(max(MAX_ZIP_RATIO * path.stat().st_size, _ANY_RATIO_BYTES), MAX_ZIP_BYTES)
    if count > MAX_ZIP_FILES or size > most:
        archive.close()
        raise InputError(
            f"{path}: unpacks to {size / 1e9:.2f} GB in {count:,} files, and the limit for a zip "
            f"of its size is {most / 1e9:.2f} GB in {MAX_ZIP_FILES:,}; unpack it first"
        )
    return archive


def _dicom_members(path: Path, archive: zipfile.ZipFile) -> Iterator[str]:
    for item in sorted(archive.infolist(), key=lambda item: item.filename):
        member = PurePosixPath(item.filename)
        if item.is_dir() or not names.may_be_dicom(member):
            continue
        if item.flag_bits & 1:
            raise InputError(f"{path}: needs a password; unpack it first")
        if item.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{path}: is not compressed with Deflate; unpack it first")
        try:
            with archive.open(item) as stream:
                start = stream.read(names.DICOM_START)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path}: is damaged at {item.filename} ({error})") from None
        if member.suffix.lower() in (".dcm", ".ima") or names.starts_as_dicom(start):
            yield item.filename
