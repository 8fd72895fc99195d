"""Finds the images of a result that someone has changed. Such a file is theirs, and is kept."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from ...._common.cache import sha256_of
from ...._common.errors import InputError, OutputError
from ....ops.arrays import volume
from ..files import names
from .loading import read_labels
from .paths import ResultPaths
from .record import Record

# What stands before the checksum in every gzip file of releases 0.1.0 and 0.2.0. Editors and
# libraries end their compressed data in another way.
_OUR_GZIP_ENDING = b"\0\0\xff\xff\x03\0"


def edited_images(paths: ResultPaths, record: Record) -> dict[str, str]:
    """Return the hash of each image that is not as voxwarp wrote it, by its key in `images`.

    An empty file holds nobody's work, so it does not count.
    """
    edited = {}
    for key, path in paths.images(record).items():
        if not record.file_bytes and key not in record.edited_sha256:
            continue  # The save was interrupted, so the file may be the old or the new one.
        try:
            if path.stat().st_size and (digest := _hash_if_edited(path, key, record)):
                edited[key] = digest
        except FileNotFoundError:
            continue
        except OSError as error:
            raise OutputError(f"{path}: can't be read: {error.strerror}") from error
    return edited


def refuse_edited(paths: ResultPaths, record: Record) -> None:
    for key in edited_images(paths, record):
        raise OutputError(
            f"{paths.images(record)[key]}: was edited after voxwarp wrote it; choose another "
            "output name, or replace it with --overwrite"
        )


def _hash_if_edited(path: Path, key: str, record: Record) -> str | None:
    if key not in record.written_sha256:  # Releases 0.1.0 and 0.2.0 recorded no hashes.
        return None if _is_as_released(path, key, record) else sha256_of(path)
    digest = sha256_of(path)
    return None if digest == record.written_sha256[key] else digest


def _is_as_released(path: Path, key: str, record: Record) -> bool:
    size = path.stat().st_size
    if size != record.file_bytes.get(key, size):
        return False
    if path.name.lower().endswith(".gz"):
        with path.open("rb") as file:
            file.seek(-min(size, len(_OUR_GZIP_ENDING) + 8), os.SEEK_END)
            return file.read(len(_OUR_GZIP_ENDING)) == _OUR_GZIP_ENDING
    if names.is_seg(path):
        return True
    with contextlib.suppress(InputError):
        counts = volume.count_labels(read_labels(path)[0])
        recorded = {item.label: item.voxels for item in record.volumes if item.voxels}
        return recorded == {n: count for n, count in enumerate(counts.tolist()) if n and count}
    return False
