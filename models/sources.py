"""Brings one download onto the disk: from a URL, a Hugging Face repository or a package index."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from .._common.progress import Monitor
from ..configs import FileSpec

if TYPE_CHECKING:
    import requests

_TIMEOUT_S = 30
_ATTEMPTS = 3
_CHUNK_BYTES = 1 << 16


class Unavailable(Exception):
    """A download failed. The message is the cause, without the file's name."""


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(spec: FileSpec, name: str, target: Path, monitor: Monitor) -> None:
    """Put the source of `spec` at `target`, going on from an earlier attempt's bytes if any."""
    if spec.wheel:
        _from_index(spec.wheel, target, monitor)
    elif spec.hub:
        _from_hub(spec.hub, spec.revision, spec.member or name, target, monitor)
    else:
        assert spec.url is not None
        _from_url(spec.url, {}, f"downloading {Path(name).name}", target, monitor)


def discard(target: Path) -> None:
    """Forget a download, whole or partial."""
    target.unlink(missing_ok=True)
    target.with_suffix(".etag").unlink(missing_ok=True)


def _from_url(
    url: str, headers: Mapping[str, str], stage: str, target: Path, monitor: Monitor
) -> requests.Response:
    import requests

    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            return _transfer(url, headers, stage, target, monitor)
        except requests.RequestException as error:
            if not attempts_left or not target.exists():  # only a broken transfer is tried again
                raise Unavailable(_cause(error)) from error
    raise AssertionError


def _transfer(
    url: str, headers: Mapping[str, str], stage: str, target: Path, monitor: Monitor
) -> requests.Response:
    import requests

    tag = target.with_suffix(".etag")
    done = target.stat().st_size if target.exists() and tag.exists() else 0
    request = {**headers, "Accept-Encoding": "identity"}
    if done:  # If-Range makes the server start over if its file has changed since.
        request |= {"Range": f"bytes={done}-", "If-Range": tag.read_text("latin1")}
    with requests.get(url, headers=request, stream=True, timeout=_TIMEOUT_S) as response:
        if done and response.status_code == 416:
            discard(target)
            return _transfer(url, headers, stage, target, monitor)
        if not response.ok:
            raise Unavailable(f"the server answered {response.status_code} {response.reason}")
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise Unavailable("the server sent a web page instead")
        if response.status_code != 206:
            done = 0
            discard(target)
            if version := response.headers.get("ETag") or response.headers.get("Last-Modified"):
                tag.write_text(version, "latin1")
        length = response.headers.get("Content-Length", "")
        total = done + int(length) if length.isdecimal() else None
        with target.open("ab") as file:
            for chunk in response.iter_content(_CHUNK_BYTES):
                file.write(chunk)
                done += len(chunk)
                monitor.step(stage, done, total)
        return response


def _cause(error: BaseException) -> str:
    """The innermost reason: "Connection refused", not three layers of wrappers around it."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _from_hub(repo: str, revision: str | None, member: str, target: Path, monitor: Monitor) -> None:
    from huggingface_hub import constants, hf_hub_url
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    if constants.HF_HUB_OFFLINE:
        raise Unavailable("HF_HUB_OFFLINE is set")
    try:
        url = hf_hub_url(repo, member, revision=revision, endpoint=os.environ.get("HF_ENDPOINT"))
    except ValueError as error:
        raise Unavailable(str(error)) from error
    stage = f"downloading {Path(member).name}"
    response = _from_url(url, build_hf_headers(library_name="voxwarp"), stage, target, monitor)
    # The hub states the SHA-256 of each large file, which guards those that we can't pin.
    stated = [*response.history, response][0].headers.get("X-Linked-ETag", "").strip('"')
    if re.fullmatch("[0-9a-f]{64}", stated) and sha256_of(target) != stated:
        discard(target)
        raise Unavailable("the download differs from the hash that the hub states")


def _from_index(requirement: str, target: Path, monitor: Monitor) -> None:
    """Only wheels are taken, because pip runs a source archive's code to read its metadata."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".pip-") as folder:
        command = [
            sys.executable, "-P", "-m", "pip", "download", "--quiet", "--no-input", "--no-deps",
            "--disable-pip-version-check", "--retries=2", "--only-binary=:all:",
            # Only data is read, so every machine takes the same wheel.
            "--python-version=3.11", "--implementation=cp", "--platform=manylinux_2_28_x86_64",
            "--platform=manylinux2014_x86_64", "--dest", folder, requirement,
        ]  # fmt: skip
        log = Path(folder, "log")
        with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as pip:
            try:
                while pip.poll() is None:
                    monitor.step(f"downloading {requirement}", 0, None)
                    time.sleep(0.1)
            finally:
                pip.kill()
        wheels = list(Path(folder).glob("*.whl"))
        if pip.returncode or not wheels:
            text = log.read_text(errors="replace")
            if "Retrying" in text:
                raise Unavailable("pip can't reach its package index")
            lines = text.strip().splitlines() or ["no wheel came"]
            raise Unavailable(f"pip says: {lines[-1].removeprefix('ERROR: ')}")
        wheels[0].replace(target)
    monitor.step(f"downloading {requirement}", target.stat().st_size, target.stat().st_size)
