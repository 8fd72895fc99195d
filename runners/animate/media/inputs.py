"""Tells what kind of input a caller has given, by content rather than by extension."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Generator, Iterable, Sized
from fractions import Fraction
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Pillow
from PIL import ImageColor

from ...._common.errors import InputError, UsageError
from ..images import Image, flatten
from .file import FileLike, InputFile, as_file, name_of
from .frame import Footage, Still, TimedFrame, TimeSpan, check_size
from .live import Camera, Pipe
from .picture import WRITTEN, footage_of, open_picture, pixels_of
from .video_file import VideoFile

Input = FileLike | InputFile | Pillow.Image | np.ndarray[Any, Any] | Iterable[Any]
"""A file, `-`, `camera:N`, a picture as an array or a PIL image, or any number of pictures."""


def open_input(given: Input, role: str) -> Any:
    """Return a file as an `InputFile`, so that it is read only once, and all else unchanged."""
    return given if is_live(given) else as_file(given, role) or given


def open_footage(given: Input, role: str, rate: Fraction, *, exact: bool) -> Footage:
    """Open any input. `role` names a nameless one in messages; `rate` is for loose pictures."""
    if live := _live_source(given):
        return live
    if file := as_file(given, role):
        return open_picture(file) or VideoFile(file, exact=exact)
    if isinstance(given, Pillow.Image):
        return footage_of(given, name_of(given) or role)
    if hasattr(given, "__array_interface__"):
        given = np.asarray(given)
        if given.ndim != 4:
            return Still(as_image(given, role), role)
    if not isinstance(given, Iterable):
        raise InputError(f"{role}: is a {type(given).__name__}, not a file, a picture or frames")
    return Arrays(given, rate, role)


class Arrays(Footage):
    """A caller's frames, at a steady rate."""

    def __init__(self, images: Iterable[Any], rate: Fraction, name: str) -> None:
        super().__init__(name, rate, len(images) if isinstance(images, Sized) else None)
        self._images, self.repeatable = images, isinstance(images, np.ndarray | list | tuple)

    def frames(self, span: TimeSpan) -> Generator[TimedFrame]:
        size, images = None, enumerate(self._images)
        for frame in span.cut(TimedFrame(given, n * self.tick, self.tick) for n, given in images):
            # A generator may reuse its array while earlier frames are still in flight.
            image = as_image(frame.image, name := f"{self.name}, frame {frame.time / self.tick}")
            if image.shape[:2] != (size := size or image.shape[:2]):
                raise InputError(f"{name}: has shape {image.shape}, unlike the frames before")
            yield TimedFrame(image, frame.time, self.tick)


def as_image(given: Any, name: str) -> Image:
    """Copy a grey, RGB or RGBA array, a PIL image or a picture file to RGB or RGBA."""
    if isinstance(given, Pillow.Image):
        return pixels_of(given, name)
    if file := as_file(given, name):
        if not isinstance(picture := open_picture(file), Still):
            raise InputError(f"{file.name}: is not a single picture")
        return picture.image
    image = np.asarray(given)
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(
            f"{name}: is {image.dtype} of shape {image.shape}; "
            "a picture is uint8 of shape (height, width), (height, width, 3) or (height, width, 4)"
        )
    check_size(image.shape[1], image.shape[0], name)
    image = np.atleast_3d(image)
    return np.repeat(image, 3, axis=2) if image.shape[2] == 1 else np.array(image, order="C")


def is_live(given: object) -> bool:
    """Whether this names a camera or a pipe."""
    return _live_source(given) is not None


def moves(name: str) -> bool:
    """Whether this names anything but a still. What Pillow can't read goes by its extension."""
    with contextlib.suppress(InputError):
        file = None if is_live(name) else as_file(name, name)
        if picture := file and open_picture(file):
            return not picture.still
    return Path(name).suffix.lower() not in WRITTEN


def _live_source(given: object) -> Footage | None:
    if not isinstance(given, str | os.PathLike):
        return None
    if (name := os.fspath(given)) == "-":
        return Pipe(None)
    try:
        mode = os.stat(name).st_mode  # noqa: PTH116
    except (OSError, ValueError):
        camera = re.fullmatch(r"camera(?::(\d{1,3}))?", name)
        return Camera(int(camera[1] or 0), name) if camera else None
    if stat.S_ISCHR(mode) and Path(name).resolve().name.startswith("video"):
        return Camera(name, name)
    return Pipe(Path(name)) if stat.S_ISFIFO(mode) else None


def open_background(given: Any) -> Image | None:
    """Return a picture, a colour as a picture of one pixel, or None for nothing or "none"."""
    if given is None or (isinstance(given, str) and given.lower() == "none"):
        return None
    if isinstance(given, str):
        with contextlib.suppress(ValueError):
            return np.array([[ImageColor.getrgb(given)[:3]]]).clip(0, 255).astype(np.uint8)
        if given.removeprefix("#").isalnum() and not os.path.exists(given):  # noqa: PTH110
            raise UsageError(
                f"--background is {given!r}; it must be none, a picture, "
                "or a colour such as green or '#00b140'"
            )
    if isinstance(given, tuple | list):
        if len(given) != 3 or not all(isinstance(v, Integral) and 0 <= int(v) < 256 for v in given):
            raise UsageError(f"--background is {given!r:.40}; a colour is 3 levels from 0 to 255")
        return np.array([[given]], np.uint8)
    return flatten(as_image(given, "background"))
