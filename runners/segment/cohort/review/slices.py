"""A result's slices, stored as a script that slices.js loads."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...results.documents import short_hash, write_if_changed
from ...results.planes import SliceStack
from ...results.record import Record
from ...results.result import Segmentation

FOLDER = "review"
_VERSION = 1
_JPEG_QUALITY = 85
result_id = short_hash  # A result's short name is made from its path below the cohort's folder.


def slices_name(labels: str) -> str:
    return f"{FOLDER}/{result_id(labels)}.js"


def _first_line(record: Record) -> bytes:
    return f"// voxwarp slices {_VERSION} {record.stamp}\n".encode()


def are_current(folder: Path, labels: str, record: Record) -> bool:
    try:
        with (folder / slices_name(labels)).open("rb") as file:
            return file.readline(99) == _first_line(record)
    except OSError:
        return False


def write_slices(folder: Path, labels: str, record: Record, result: Segmentation | None) -> None:
    """Store a result's slices. Without the result on its scan, remove the stale ones."""
    if result is None:
        (folder / slices_name(labels)).unlink(missing_ok=True)
    else:
        call = f"voxwarpSlices({json.dumps(packed(result.planes()))});\n"
        write_if_changed(folder / slices_name(labels), _first_line(record) + call.encode())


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
