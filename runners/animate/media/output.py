"""Where a result goes. It appears whole or not at all."""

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
from typing import Protocol

from ...._common.errors import OutputError, UsageError
from ...._common.files import scratch_folder
from ..images import flatten
from .frame import TimedFrame
from .gif import GifWriter
from .output_file import OutputFile, Writable, unused_name
from .picture import WRITTEN, is_ours, write_picture
from .video import CONTAINERS, Track, VideoWriter
from .y4m import Y4mWriter

log = logging.getLogger("voxwarp")

_FOLDER, _Y4M = "/", ".y4m"
_SUFFIXES = (*CONTAINERS, ".gif", _Y4M, *WRITTEN)
_WITH_ALPHA = (_FOLDER, ".png", ".webp", ".webm", ".gif")
_FRAME_NAME = re.compile(r"\d{6,}\.png")


class Writer(Protocol):
    def write(self, frame: TimedFrame) -> None: ...

    def finish(self) -> None: ...

    def close(self) -> None:
        """Let go of everything, whether finished or not."""
        ...


class Destination:
    """A destination that has been checked, before any time is spent on rendering."""

    def __init__(
        self, given: Writable, format: str | None, *, still: bool, inputs: Iterable[str]
    ) -> None:
        """`format` is a file extension without its dot, for where the name has none."""
        self._piped = isinstance(given, str | os.PathLike) and os.fspath(given) == "-"
        self.file = OutputFile(sys.stdout.buffer if self._piped else given, "output")
        self.name = self.file.name = "-" if self._piped else self.file.name
        named = Path(self.name).suffix.lower()
        if self.file.path is None and named not in _SUFFIXES:
            named = "" if format else ".mkv" if self._piped else ".png" if still else ".mp4"
        self._kind = f".{format}" if format else named
        if is_folder(given):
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
    def holds_sound(self) -> bool:
        return self._kind in CONTAINERS

    @contextlib.contextmanager
    def sparing(self, interrupted: Callable[[], bool]) -> Iterator[None]:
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
        with contextlib.ExitStack() as stack:
            writer = None
            for frame in frames:
                if frame.image.shape[2] == 4 and self._kind not in _WITH_ALPHA:
                    if writer is None:
                        log.warning(
                            "%s can't hold transparency, so the background is white; "
                            "WebM, GIF and PNG keep it",
                            self.name,
                        )
                    frame = replace(frame, image=flatten(frame.image))
                with self.file.writing():
                    writer = writer or self._open(frame, track, stack)
                    writer.write(frame)
            if writer:
                with self.file.writing():
                    writer.finish()

    def _open(self, first: TimedFrame, track: Track, stack: contextlib.ExitStack) -> Writer:
        writer: Writer
        if self._kind == _FOLDER:
            writer = _PictureWriter(stack.enter_context(self._folder()), None)
        elif self._kind == _Y4M and self.file.path is None:
            writer = Y4mWriter(self.file.send, first, track)
        elif self._kind == ".mkv" and self._piped:
            writer = VideoWriter(None, self._kind, first, track)
        else:
            draft = stack.enter_context(self.file.draft())
            if self._kind in WRITTEN:
                writer = _PictureWriter(draft, self._kind)
            elif self._kind == _Y4M:
                writer = Y4mWriter(stack.enter_context(draft.open("wb")).write, first, track)
            elif self._kind == ".gif":
                writer = GifWriter(draft, first, track)
            else:
                writer = VideoWriter(draft, self._kind, first, track)
        stack.callback(writer.close)
        return writer

    @contextlib.contextmanager
    def _folder(self) -> Iterator[Path]:
        folder = Path(self.name)
        if not folder.is_dir():
            with self.file.draft() as draft:
                draft.mkdir()
                yield draft
            return
        with scratch_folder(folder) as scratch:
            yield scratch
            with self.file.writing():
                for earlier in self._frames_there(ours=True):
                    earlier.unlink()
                for frame in sorted(scratch.iterdir()):
                    frame.replace(folder / frame.name)

    def _frames_there(self, *, ours: bool) -> list[Path]:
        frames = (
            path for path in Path(self.name).glob("*.png") if _FRAME_NAME.fullmatch(path.name)
        )
        return sorted(path for path in frames if is_ours(path) == ours)


def is_folder(given: object) -> bool:
    if not isinstance(given, str | os.PathLike):
        return False
    return os.fspath(given).endswith(("/", os.sep)) or os.path.isdir(given)  # noqa: PTH112


class _PictureWriter:
    """Writes one picture, or without a `suffix` numbered PNG frames into a folder."""

    def __init__(self, path: Path, suffix: str | None) -> None:
        self._path, self._suffix, self._numbers = path, suffix, itertools.count()

    def write(self, frame: TimedFrame) -> None:
        path = self._path if self._suffix else self._path / f"{next(self._numbers):06d}.png"
        write_picture(frame.image, path, self._suffix or ".png", fast=not self._suffix)

    def finish(self) -> None:
        pass

    def close(self) -> None:
        pass
