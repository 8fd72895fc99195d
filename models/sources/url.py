"""Downloads a URL, going on from the bytes that an earlier attempt or process left."""

from __future__ import annotations

import math
import re
import socket
import ssl
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._common.progress import Monitor
from .failure import Unavailable, cause_of, causes

if TYPE_CHECKING:
    import requests

_TIMEOUT_S = 30
_RETRIES = 5  # in a row without progress
_BACKOFF_S = 1.0  # doubles each time
_LONGEST_WAIT_S = 600
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
# A machine without a network, or a wrong certificate, should be told at once.
_LASTING = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError)
_CHUNK_BYTES = 1 << 16
# A resumed transfer fetches this much again and compares it, since not every server says which
# version of a file it sends.
_OVERLAP_BYTES = 1 << 12


def download(url: str, target: Path, stage: str, monitor: Monitor) -> None:
    """Retry by urllib3's rules, which count afresh whenever the transfer has made progress."""
    import requests
    from urllib3.exceptions import InvalidHeader, MaxRetryError
    from urllib3.util import Retry

    retry = fresh = Retry(_RETRIES, backoff_factor=_BACKOFF_S)
    furthest = _size(target)
    while True:
        try:
            if not _transfer(url, target, stage, monitor):
                discard(target)
                if not _transfer(url, target, stage, monitor):
                    raise Unavailable("the server sent only a part of the file")
            return
        except requests.RequestException as error:
            response: Any = error.response
            failure = Unavailable(cause_of(error))
            unreachable = any(isinstance(cause, _LASTING) for cause in causes(error))
            refused = response is not None and response.status_code not in _BUSY_STATUSES
            if refused or (unreachable and retry is fresh):
                raise failure from error
            if _size(target) > furthest:
                retry, furthest = fresh, _size(target)
            try:
                retry = retry.increment()
                asked = None if response is None else retry.get_retry_after(response)
            except MaxRetryError:
                raise failure from error
            except InvalidHeader:
                asked = None
            if asked and asked > _LONGEST_WAIT_S:
                raise Unavailable(f"{failure}, and asks to wait {asked / 60:.0f} min") from error
            for _ in range(math.ceil(4 * (asked or retry.get_backoff_time()))):
                monitor.step("waiting for the server", 0, None)
                time.sleep(0.25)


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
