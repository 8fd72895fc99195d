"""Downloads a URL, going on from the bytes that an earlier attempt or process left."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..._common.progress import Monitor
from .failures import Unavailable, with_retries

if TYPE_CHECKING:
    import requests

_TIMEOUT_S = 30
_CHUNK_BYTES = 1 << 16
# A resumed transfer fetches this much again and compares it, since not every server says which
# version of a file it sends.
_OVERLAP_BYTES = 1 << 12


def download(url: str, target: Path, stage: str, monitor: Monitor) -> None:
    import requests

    def attempt() -> None:
        if not _transfer(url, target, stage, monitor):
            discard(target)
            if not _transfer(url, target, stage, monitor):
                raise Unavailable("the server sent only a part of the file")

    with_retries(attempt, (requests.RequestException,), monitor, lambda: _size(target))


def discard(target: Path) -> None:
    """Forget a download, whole or partial."""
    target.unlink(missing_ok=True)
    _version_note(target).unlink(missing_ok=True)


def _transfer(url: str, target: Path, stage: str, monitor: Monitor) -> bool:
    """Fetch what `target` lacks. False if what it holds is not the start of the server's file."""
    import requests

    start = max(0, _size(target) - _OVERLAP_BYTES)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_S) as response:
        if start and response.status_code == 416:
            return False
        response.raise_for_status()
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise Unavailable("the server sent a web page instead")
        total = _total_bytes(response)
        tag = response.headers.get("ETag") or response.headers.get("Last-Modified")
        version, note = ascii((tag, total)), _version_note(target)
        if response.status_code != 206:
            discard(target)
            note.write_text(version)
            start = 0
        elif not note.exists() or note.read_text() != version:
            return False
        with target.open("a+b") as file:
            file.seek(start)
            for chunk in response.iter_content(_CHUNK_BYTES):
                kept = file.read(len(chunk))
                if not chunk.startswith(kept):
                    return False
                file.write(chunk[len(kept) :])
                monitor.step(stage, file.tell(), total)
    if total is not None and _size(target) < total:
        raise requests.ConnectionError("the transfer ended early")
    return True


def _total_bytes(response: requests.Response) -> int | None:
    header = "Content-Range" if response.status_code == 206 else "Content-Length"
    found = re.search(r"(?:^|/)(\d+)$", response.headers.get(header, ""))
    return int(found[1]) if found else None


def _version_note(target: Path) -> Path:
    return target.with_suffix(".etag")


def _size(target: Path) -> int:
    return target.stat().st_size if target.exists() else 0
