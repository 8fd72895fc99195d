"""A result's slices, stored as a script that slices.js loads."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ...results.documents import write_bytes
from ...results.planes import SliceStack
from ...results.record import Record

FOLDER = "review"
_VERSION = 1
_JPEG_QUALITY = 85


def result_id(labels: str) -> str:
    """Return a short name for a result, from its path below the cohort's folder."""
    return hashlib.sha256(os.fsencode(labels)).hexdigest()[:16]


def slices_name(labels: str) -> str:
    return f"{FOLDER}/{result_id(labels)}.js"


def slices_path(folder: Path, labels: str) -> Path:
    return folder / slices_name(labels)


def _first_line(record: Record) -> bytes:
    return f"// voxwarp slices {_VERSION} {record.stamp}\n".encode()


def are_current(path: Path, record: Record) -> bool:
    try:
        with path.open("rb") as file:
            return file.readline(99) == _first_line(record)
    except OSError:
        return False


def write_slices(path: Path, planes: Sequence[SliceStack], record: Record) -> None:
    call = f"voxwarpSlices({json.dumps(packed(planes))});\n"
    write_bytes(path, _first_line(record) + call.encode())


def remove_orphans(folder: Path, results: Iterable[str]) -> None:
    """Delete the slices of those `results` whose labels someone has deleted."""
    for labels in results:
        if not os.path.lexists(folder / labels):
            slices_path(folder, labels).unlink(missing_ok=True)


def read_packed(path: Path) -> bytes:
    """Return the JSON in a file of slices, so that it can be used without running the file."""
    return path.read_bytes().partition(b"voxwarpSlices(")[2].rpartition(b")")[0]


def packed(planes: Sequence[SliceStack]) -> dict[str, Any]:
    """Return the slices as JSON values, which slices.js unpacks."""
    return {"version": _VERSION, "planes": list(map(_packed_plane, planes))}


def _packed_plane(plane: SliceStack) -> dict[str, Any]:
    import cv2

    count, height, width = plane.grid.shape
    quality = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
    jpegs = (cv2.imencode(".jpg", plane.grey(level), quality)[1] for level in range(count))
    labels = b"".join(plane.labels(level).tobytes() for level in range(count))
    return {
        "name": plane.name,
        "sides": plane.sides,
        "height": height,
        "width": width,
        "greys": [base64.b64encode(jpeg.tobytes()).decode() for jpeg in jpegs],
        "labels": base64.b64encode(zlib.compress(labels, 4)).decode(),
    }
