"""Where a result goes. It appears whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import itertools
import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import av

from ...._common.errors import OutputError, UsageError
from ...._common.files import atomic_path
from ..images import flatten
from .frame import TimedFrame
from .gif import GifWriter
from .picture import WRITTEN, is_ours, write_picture
from .video import CONTAINERS, Track, VideoWriter

log = logging.getLogger("voxwarp")

_FOLDER, _STREAM = "/", "-"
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

    def __init__(self, name: str | os.PathLike[str], *, still: bool, inputs: Iterable[str]) -> None:
        self.name = os.fspath(name)
        self.path = Path(name)
        self._kind = self.path.suffix.lower()
        if self.name == _STREAM:
            self._kind = _STREAM
            return
        if self.name.endswith(("/", os.sep)) or os.path.isdir(name):  # noqa: PTH112
            self._kind = _FOLDER
        elif self._kind in WRITTEN and not still:
            raise UsageError(
                f"{self.name}: a picture can't hold a video; "
                "name a .mp4, .webm or .gif file, or a folder ending in / for PNG frames"
            )
        elif self._kind not in (known := (*CONTAINERS, ".gif", *WRITTEN)):
            raise UsageError(
                f"{self.name}: the output must end in {', '.join(known)}, or in / for PNG frames"
            )
        check_writable(self.path, inputs, folder=self._kind == _FOLDER)
        if self._kind == _FOLDER and (other := self._frames_there(ours=False)):
            raise OutputError(f"{other[0]}: would be replaced; choose another folder")

    @contextlib.contextmanager
    def sparing(self, interrupted: Callable[[], bool]) -> Iterator[None]:
        """Write beside an existing file, and replace that only if there was no interruption."""
        named = self.path
        if self._kind not in (_FOLDER, _STREAM) and named.exists():
            self.path = unused_name(str(named.with_suffix("")), named.suffix)
        yield
        if self.path != named and interrupted():
            log.warning("%s was left as it is; the recording is in %s", named, self.path)
        elif self.path != named:
            with self._writing():
                self.path = self.path.replace(named)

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
                with self._writing():
                    writer = writer or self._open(frame, track, stack)
                    writer.write(frame)
            if writer:
                with self._writing():
                    writer.finish()

    def _open(self, first: TimedFrame, track: Track, stack: contextlib.ExitStack) -> Writer:
        writer: Writer
        if self._kind == _STREAM:
            writer = VideoWriter(None, first, track)
        elif self._kind == _FOLDER:
            writer = _PictureWriter(stack.enter_context(self._folder()), numbered=True)
        else:
            draft = stack.enter_context(atomic_path(self.path))
            if self._kind in WRITTEN:
                writer = _PictureWriter(draft, numbered=False)
            else:
                writer = (GifWriter if self._kind == ".gif" else VideoWriter)(draft, first, track)
        stack.callback(writer.close)
        return writer

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            cause = "its reader went away" if error.errno == errno.EPIPE else error.strerror
            raise OutputError(f"{self.name}: can't be written: {cause or error}") from error

    @contextlib.contextmanager
    def _folder(self) -> Iterator[Path]:
        if not self.path.is_dir():
            with atomic_path(self.path) as draft:
                draft.mkdir()
                yield draft
            return
        with tempfile.TemporaryDirectory(prefix=".frames-", dir=self.path) as scratch:
            yield Path(scratch)
            with self._writing():
                for earlier in self._frames_there(ours=True):
                    earlier.unlink()
                for frame in sorted(Path(scratch).iterdir()):
                    frame.replace(self.path / frame.name)

    def _frames_there(self, *, ours: bool) -> list[Path]:
        frames = (path for path in self.path.glob("*.png") if _FRAME_NAME.fullmatch(path.name))
        return sorted(path for path in frames if is_ours(path) == ours)


class _PictureWriter:
    def __init__(self, path: Path, *, numbered: bool) -> None:
        self._path, self._numbered, self._numbers = path, numbered, itertools.count()

    def write(self, frame: TimedFrame) -> None:
        path = self._path / f"{next(self._numbers):06d}.png" if self._numbered else self._path
        write_picture(frame.image, path, fast=self._numbered)

    def finish(self) -> None:
        pass

    def close(self) -> None:
        pass


def check_writable(path: Path, inputs: Iterable[str], *, folder: bool = False) -> None:
    """Refuse a destination that is one of the inputs, or where nothing can be written."""
    try:
        if path.exists():
            if any(Path(name).exists() and path.samefile(name) for name in inputs):
                raise UsageError(f"{path}: is also an input; choose another name")
            if not (path.is_dir() if folder else path.is_file()):
                raise OutputError(f"{path}: is not a {'folder' if folder else 'plain file'}")
        home = path.absolute() if folder else path.absolute().parent
        tempfile.TemporaryFile(dir=next(p for p in (home, *home.parents) if p.exists())).close()
    except OSError as error:
        raise OutputError(f"{path}: can't be written: {error.strerror}") from error


def unused_name(stem: str, suffix: str) -> Path:
    """`stem`, with a number if a file has that name."""
    names = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
    return next(Path(name + suffix) for name in names if not os.path.lexists(name + suffix))
