"""A video file."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from ...._common.errors import InputError
from .decode import Decoder, colour_of, open_for_reading
from .file import InputFile
from .frame import Footage, TimedFrame, TimeSpan

log = logging.getLogger("voxwarp")

_SLACK = Fraction(1, 5)
"""A whole file may end this many seconds before its declared length."""
_SEEK_MARGINS = (1, 12)
"""Seconds to aim before the start. Files without an index often land past the aim."""


class VideoFile(Footage):
    def __init__(self, file: InputFile, *, exact: bool) -> None:
        self._file, self.name, self._exact = file, file.name, exact
        self._warned = False
        with open_container(file) as container:
            decoder = Decoder(container, self.name, exact=exact)
            first = next(decoder.pictures(), None)
            if first is None:
                raise InputError(
                    f"{file.name}: is damaged or cut short: not one frame could be read"
                )
            picture, self.origin = first
            self.rate, self.tick, self.colour = decoder.rate, decoder.tick, colour_of(picture)
            self.sound = file if container.streams.audio else None
            self.length = _declared_length(container, decoder.stream)
            self._declared_frames = decoder.stream.frames

    def count(self, span: TimeSpan) -> int | None:
        if span == TimeSpan() and self._declared_frames:
            return self._declared_frames
        return super().count(span)

    def frames(self, span: TimeSpan) -> Generator[TimedFrame]:
        with contextlib.ExitStack() as stack:
            decoder, pictures, (picture, time) = self._begin(span.start, stack)
            # Each frame lasts until the next, so the decoder runs one ahead.
            while picture is not None:
                following, end = next(pictures, None) or (None, time + decoder.duration(picture))
                timing = time - self.origin, end - time
                if span.is_after(*timing):
                    return
                if not span.is_before(*timing):
                    yield TimedFrame(decoder.image(picture), *timing)
                picture, time = following, end
            self._check_end(decoder, time - self.origin)

    def _begin(
        self, start: Fraction, stack: contextlib.ExitStack
    ) -> tuple[Decoder, Iterator[tuple[Any, Fraction]], tuple[Any, Fraction]]:
        """Open the file at a picture no later than `start`."""
        for aim in [*(start - margin for margin in _SEEK_MARGINS if start > margin), None]:
            container = stack.enter_context(open_container(self._file))
            decoder = Decoder(container, self.name, exact=self._exact)
            if aim is not None:
                try:
                    container.seek(int((self.origin + aim) / self.tick), stream=decoder.stream)
                except av.FFmpegError:
                    continue
            pictures = decoder.pictures()
            first = next(pictures, None)
            if first and (
                aim is None or (first[0].pts is not None and first[1] <= self.origin + start)
            ):
                return decoder, pictures, first
        raise InputError(f"{self.name}: is damaged or cut short: not one frame could be read")

    def _check_end(self, decoder: Decoder, end: Fraction) -> None:
        # Where only the container states a length, the sound may be what lasts that long.
        reached = end if decoder.stream.duration else max(end, decoder.reached - self.origin)
        missing = self.length is not None and self.length - reached > max(3 / self.rate, _SLACK)
        if missing or decoder.broke_off:
            self.cut_short_at = end
        elif decoder.damaged and not self._warned:
            self._warned = True
            log.warning("%s: %d damaged frames were skipped", self.name, decoder.damaged)


def open_container(
    file: InputFile, wanted: str = "a picture or a video", *, alone: bool = False
) -> Any:
    """With `alone`, FFmpeg may open no other file, so a playlist fails."""
    on_disk = isinstance(file.content, Path) and f"file:{file.content.absolute()}"
    try:
        if alone:
            return open_for_reading(file.open(), protocol_whitelist="none")
        return open_for_reading(on_disk or file.open())
    except (av.FFmpegError, ValueError) as error:
        if file.head[4:8] == b"ftyp":
            cause = "is damaged or cut short before its index, so not one frame could be read"
        else:
            cause = f"is not {wanted} that can be read"
        raise InputError(f"{file.name}: {cause}") from error


def _declared_length(container: Any, stream: Any) -> Fraction | None:
    if container.format.name == "avi" and stream.frames:
        return Fraction(stream.frames * stream.time_base)  # FFmpeg scales a short AVI's duration
    if stream.duration:
        return Fraction(stream.duration * stream.time_base)
    if not container.duration:
        return None
    # Matroska states when it ends, whatever its first time stamp.
    start = max(container.start_time or 0, 0) if "matroska" in container.format.name else 0
    return Fraction(container.duration - start, av.time_base)
