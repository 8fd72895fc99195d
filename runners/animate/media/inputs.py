"""Tells what kind of input a caller has given, by content rather than by extension."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from ...._common.errors import InputError
from .frame import Arrays, Footage, Still, as_image
from .live import Camera, Pipe
from .picture import open_picture
from .video_file import VideoFile

Input = str | os.PathLike[str] | np.ndarray[Any, Any] | Iterable[np.ndarray[Any, Any]]
"""A file, `-`, `camera:N`, a picture as an array, or any number of them."""


def open_footage(given: Input, role: str, rate: Fraction, *, exact: bool) -> Footage:
    """`role` names arrays in messages, and `rate` times them."""
    if isinstance(given, str | os.PathLike):
        return _open_named(os.fspath(given), exact)
    if hasattr(given, "__array_interface__"):
        given = np.asarray(given)
        if given.ndim != 4:
            return Still(as_image(given, role), role)
    if isinstance(given, bytes) or not isinstance(given, Iterable):
        raise InputError(f"{role}: is a {type(given).__name__}, not a path, an array or frames")
    return Arrays(given, rate, role)


def is_live(name: str) -> bool:
    """Whether this names a camera or a pipe."""
    return _live_source(name) is not None


def first_bytes(given: Input) -> bytes:
    """The start of a regular file, and nothing for any other input."""
    if not isinstance(given, str | os.PathLike) or not os.path.isfile(given):  # noqa: PTH113
        return b""
    try:
        with Path(given).open("rb") as file:
            return file.read(64)
    except OSError as error:
        raise InputError(f"{given}: can't be read: {error.strerror}") from error


def _live_source(name: str) -> Footage | None:
    if name == "-":
        return Pipe(None)
    try:
        mode = os.stat(name).st_mode  # noqa: PTH116
    except (OSError, ValueError):
        camera = re.fullmatch(r"camera(?::(\d{1,3}))?", name)
        return Camera(int(camera[1] or 0), name) if camera else None
    if stat.S_ISCHR(mode) and Path(name).resolve().name.startswith("video"):
        return Camera(name, name)
    return Pipe(Path(name)) if stat.S_ISFIFO(mode) else None


def _open_named(name: str, exact: bool) -> Footage:
    if live := _live_source(name):
        return live
    path = Path(name)
    try:
        mode = path.stat().st_mode
    except (OSError, ValueError) as error:
        cause = "no such file" if isinstance(error, FileNotFoundError) else error
        cause = "addresses are not fetched; download the file first" if "://" in name else cause
        raise InputError(f"{name}: {getattr(cause, 'strerror', cause)}") from error
    if not stat.S_ISREG(mode):
        raise InputError(f"{name}: is a {'folder' if stat.S_ISDIR(mode) else 'device'}, not a file")
    if not (head := first_bytes(path)):
        raise InputError(f"{name}: is empty")
    return open_picture(path, head) or VideoFile(path, exact=exact)
