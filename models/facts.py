"""Small facts about large files, kept in the cache until the file changes."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._common.errors import ModelError, OutputError
from .._common.files import atomic_path, cache_dir, file_state


def remembered(kind: str, path: Path, find: Callable[[], Any]) -> Any:
    """What `find` returns, which JSON must be able to hold."""
    try:
        key = (kind, str(path.resolve()), *file_state(path))
    except OSError as error:
        raise ModelError(f"{path}: can't be read: {error.strerror}") from error
    note = cache_dir() / "facts" / hashlib.sha256(os.fsencode(repr(key))).hexdigest()[:24]
    with contextlib.suppress(OSError, ValueError):
        return json.loads(note.read_bytes())
    found = find()
    with contextlib.suppress(OutputError), atomic_path(note) as draft:
        draft.write_text(json.dumps(found))
    return found


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_sha256(path: Path) -> str:
    """`sha256_of`, remembered."""
    try:
        return remembered("sha256", path, lambda: sha256_of(path))
    except OSError as error:
        raise ModelError(f"{path}: can't be read: {error.strerror}") from error
