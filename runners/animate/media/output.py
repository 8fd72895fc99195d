"""Checks where a result is to go, and writes it there, whole or not at all."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import av

from ...._common.errors import InputError, OutputError, UsageError
from ...._common.files import names_folder, scratch_folder, unused_name
from ..images import flatten
from .file import OutputFile, Writable
from .frame import TimedFrame
from .gif import write_gif
from .picture import WRITTEN, is_ours, write_picture
from .video import CONTAINERS, Track, write_video, write_y4m

log = logging.getLogger("voxwarp")

_FOLDER, _Y4M = "/", ".y4m"
_SUFFIXES = (*CONTAINERS, ".gif", _Y4M, *WRITTEN)
_WITH_ALPHA = (_FOLDER, ".png", ".webp", ".webm", ".mov", ".gif")
_NO_ALPHA = "%s can't hold transparency, so the background is white; WebM, MOV, GIF and PNG keep it"
_FRAME_NAME = re.compile(r"\d{6,}\.png")


class Destination:
    """A destination that has been checked, before any time is spent on rendering."""

    def __init__(self, given: Writable, format: str | None, still: bool, inputs: list[Any]) -> None:
        """`format` is an extension, for where the name has none. No input may be overwritten."""
        self._piped = isinstance(given, str | os.PathLike) and os.fspath(given) == "-"
        self.file = OutputFile(sys.stdout.buffer if self._piped else given, "output")
        self.name = self.file.name = "-" if self._piped else self.file.name
        named = Path(self.name).suffix.lower()
        if self.file.path is None and named not in _SUFFIXES:
            named = "" if format else ".mkv" if self._piped else ".png" if still else ".mp4"
        self._kind = f".{format}" if format else named
        if names_folder(given):
            self._kind = _FOLDER
        elif self._kind in WRITTEN and not still:
            raise UsageError(
                f"{self.name}: a picture can't hold a video; "
                "name a .mp4, .webm or .gif file, or a folder ending in / for PNG frames"
            )
        elif self._kind not in _SUFFIXES:
            known = ", ".join(_SUFFIXES)
            raise UsageError(f"{self.name}: the output must end in {known}, or in / for PNG frames")
        elif named in _SUFFIXES and named.replace(".jpeg", ".jpg") != self._kind and format:
            raise UsageError(f"{self.name}: does not go with --format {format}")
        self.file.check(inputs, folder=self._kind == _FOLDER)
        if self._kind == _FOLDER and (other := self._frames_there(ours=False)):
            raise OutputError(f"{other[0]}: would be replaced; choose another folder")

    @property
    def path(self) -> Path | None:
        return Path("-") if self._piped else self.file.path

    @property
    def live(self) -> bool:
        """Whether each frame goes straight on to a reader, rather than into a file."""
        streamed = self._kind == _Y4M or (self._piped and self._kind == ".mkv")
        return streamed and not (self.file.path or getattr(self.file.stream, "seekable", bool)())

    def check_holds_sound(self) -> None:
        if self._kind not in CONTAINERS:
            raise UsageError(f"{self.name}: can't hold the sound of --audio; name a .mp4 file")

    @contextlib.contextmanager
    def keeping_existing_if(self, interrupted: Callable[[], bool]) -> Iterator[None]:
        """Write beside an existing file, and replace that only if there was no interruption."""
        named = self.file.path
        if named is None or self._kind == _FOLDER or not named.exists():
            yield
            return
        self.file.path = beside = unused_name(str(named.with_suffix("")), named.suffix)
        yield
        if interrupted():
            log.warning("%s was left as it is; the recording is in %s", named, beside)
        else:
            with self.file.writing():
                self.file.path = beside.replace(named)

    def write(self, frames: Iterable[TimedFrame], track: Track) -> None:
        frames = self._prepared(frames)
        first, kind = next(frames), self._kind
        frames = itertools.chain([first], frames)
        with self.file.writing():
            if kind == _FOLDER:
                self._write_folder(frames)
            elif kind == _Y4M and self.file.path is None:
                write_y4m(frames, first, track, self.file.send)
            elif kind == ".mkv" and self._piped:
                write_video(frames, first, track, None, kind)
            else:
                with self.file.draft() as draft:
                    _write_file(frames, first, track, draft, kind)

    def _prepared(self, frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
        """Yield the frames, without transparency if the format has none."""
        try:
            for number, frame in enumerate(frames):
                if frame.image.shape[2] == 4 and self._kind not in _WITH_ALPHA:
                    if number == 0:
                        log.warning(_NO_ALPHA, self.name)
                    frame = replace(frame, image=flatten(frame.image))
                yield frame
        except (OSError, av.FFmpegError) as error:  # It must not pass for a failure to write.
            raise InputError(f"a frame could not be read: {error}") from error

    def _write_folder(self, frames: Iterable[TimedFrame]) -> None:
        folder = Path(self.name)
        exists = folder.is_dir()
        with scratch_folder(folder) if exists else self.file.draft() as draft:
            draft.mkdir(exist_ok=True)
            for number, frame in enumerate(frames):
                write_picture(frame.image, draft / f"{number:06d}.png", ".png", fast=True)
            if exists:
                for earlier in self._frames_there(ours=True):
                    earlier.unlink()
                for path in sorted(draft.iterdir()):
                    path.replace(folder / path.name)

    def _frames_there(self, *, ours: bool) -> list[Path]:
        paths = sorted(Path(self.name).glob("*.png"))
        return [p for p in paths if _FRAME_NAME.fullmatch(p.name) and is_ours(p) == ours]


def _write_file(
    frames: Iterable[TimedFrame], first: TimedFrame, track: Track, path: Path, suffix: str
) -> None:
    if suffix == _Y4M:
        with path.open("wb") as file:
            write_y4m(frames, first, track, file.write)
    elif suffix == ".gif":
        write_gif(frames, first, track, path)
    elif suffix in WRITTEN:
        for frame in frames:
            write_picture(frame.image, path, suffix)
    else:
        write_video(frames, first, track, path, suffix)
