"""Naming outputs, writing that never leaves half a file, and reading a model's JSON."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from . import drafts
from .errors import ModelError, writing
from .system import change_time


def read_table(path: Path, parse: Callable[[bytes], Any] = json.loads) -> dict[str, Any]:
    """Read a model's file of keys and values, in JSON or whatever else `parse` takes."""
    try:
        document = parse(path.read_bytes())
    except OSError as error:
        raise ModelError(f"{path}: can't be read: {error.strerror}") from error
    except Exception as error:  # Each parser has its own kinds.
        raise ModelError(f"{path}: is not valid {path.suffix[1:].upper()}: {error}") from None
    if not isinstance(document, dict):
        raise ModelError(f"{path}: is not a table of keys and values")
    return document


def file_state(path: Path) -> tuple[int, int, int]:
    """Return a value that changes whenever the file does, without reading the file."""
    status = path.stat()
    # The last catches a file replaced by one of equal size with its old time stamp (cp -p, unzip).
    return status.st_size, status.st_mtime_ns, change_time(path, status)


def names_folder(output: object) -> bool:
    """Tell whether an output is a folder: one that exists, or a name that ends in a slash."""
    if not isinstance(output, str | os.PathLike):
        return False
    return os.fspath(output).endswith(("/", os.sep)) or os.path.isdir(output)  # noqa: PTH112


def unused_name(stem: str, suffix: str, is_taken: Callable[[Path], bool] = os.path.lexists) -> Path:
    """Return `stem` plus `suffix`, with a number between them if that name is taken."""
    stems = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
    return next(itertools.filterfalse(is_taken, (Path(name + suffix) for name in stems)))


def check_writable(folder: Path) -> None:
    """Raise `OSError` if no file can be made in a folder, which need not exist yet."""
    nearest = next(filter(os.path.exists, (folder.absolute(), *folder.absolute().parents)))
    tempfile.TemporaryFile(dir=nearest).close()


@contextlib.contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a hidden path of the same name as `target`, and rename it to `target` on success.

    Make a file or a folder there. It is removed if the block fails, or, if the process is killed,
    by a later write into the same folder. Other writers may use that folder at the same time.
    """
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        drafts.remove_abandoned(target.parent)
        with drafts.claimed(target) as draft:
            yield draft
            draft.replace(target)


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden, private folder in `parent`. It is removed like `atomic_path`'s drafts."""
    drafts.remove_abandoned(parent)
    with drafts.claimed(parent / "scratch") as folder:
        folder.mkdir(mode=0o700)
        yield folder
