"""Reads a video file, from any point in time."""

from __future__ import annotations

import contextlib
import logging
import re
import struct
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import IO, Any

import av

from ...._common.errors import InputError
from .colour import CONVERTED_TRANSFERS
from .decode import Decoder, open_container
from .file import InputFile
from .filters import cropped
from .frame import Colour, Footage, TimedFrame, TimeSpan

log = logging.getLogger("voxwarp")

_SLACK = Fraction(1, 5)
"""A whole file may end this many seconds before its declared length."""
_SEEK_MARGINS = (1, 12)
"""Seconds to aim before the start. Files without an index often land past the aim."""
_YUV_MATRICES = (1, 2, 4, 5, 6, 7, 9)
_SAMPLE_DESCRIPTIONS = b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd"
_CLAP = re.compile(rb".{40}(.{4}).*?\0\0\0\x28clap(.{32})", re.DOTALL)
"""A sample description's picture size, and the four ratios of its `clap` box."""


class VideoFile(Footage):
    def __init__(self, file: InputFile, *, exact: bool) -> None:
        self._file, self.name, self._exact = file, file.name, exact
        self._warned = False
        with contextlib.ExitStack() as stack:
            decoder, _, (picture, self.origin) = self._open_at(Fraction(0), stack)
            container, stream = decoder.stream.container, decoder.stream
            self.rate, self.tick, self.colour = decoder.rate, decoder.tick, _colour_of(picture)
            self.sound = file if container.streams.audio else None
            self.length, self._declared_frames = _declared_length(container, stream), stream.frames
            self._apertures = clean_apertures(file) if "mov" in container.format.name else {}

    def count(self, span: TimeSpan) -> int | None:
        if span == TimeSpan() and self._declared_frames:
            return self._declared_frames
        return super().count(span)

    def frames(self, span: TimeSpan) -> Generator[TimedFrame]:
        with contextlib.ExitStack() as stack:
            decoder, pictures, first = self._open_at(span.start, stack)
            for frame in span.cut(self._timed(decoder, pictures, *first)):
                aperture = self._apertures.get((frame.image.width, frame.image.height))
                yield replace(frame, image=decoder.image(cropped(frame.image, aperture)))

    def _timed(
        self, decoder: Decoder, pictures: Iterator[Any], picture: Any, time: Fraction
    ) -> Iterator[TimedFrame]:
        """Each frame lasts until the next, so the decoder runs one ahead."""
        while picture is not None:
            following, end = next(pictures, None) or (None, time + decoder.duration(picture))
            yield TimedFrame(picture, time - self.origin, end - time)
            picture, time = following, end
        self._check_end(decoder, time - self.origin)

    def _open_at(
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


def _colour_of(picture: Any) -> Colour:
    """Return the coding under which a result looks as this picture does."""
    rgb = picture.format.is_rgb or picture.format.has_palette
    if rgb or picture.color_trc in CONVERTED_TRANSFERS or picture.colorspace not in _YUV_MATRICES:
        return Colour()
    return Colour(
        picture.colorspace, picture.color_range, picture.color_primaries, picture.color_trc
    )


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


def clean_apertures(file: InputFile) -> dict[tuple[int, int], str]:
    """Return the parts of a MOV's pictures that are to be shown, by each track's coded size.

    They are arguments of FFmpeg's crop filter. Its libraries leave that crop to the program.
    """
    apertures = {}
    with file.open() as stream:
        for found in filter(None, map(_CLAP.match, _boxes(stream, _SAMPLE_DESCRIPTIONS, 2**63))):
            size, terms = struct.unpack(">2H", found[1]), struct.unpack(">4IiIiI", found[2])
            width, height, right, down = (terms[n] / (terms[n + 1] or 1) for n in (0, 2, 4, 6))
            if 2 <= width <= size[0] and 2 <= height <= size[1]:
                left, top = (size[0] - width) / 2 + right, (size[1] - height) / 2 + down
                apertures[size] = f"{width}:{height}:{left}:{top}:exact=1"
    return apertures


def _boxes(stream: IO[bytes], path: Sequence[bytes], end: int) -> Iterator[bytes]:
    """Yield the start of each box that lies at this path of nested boxes."""
    while (start := stream.tell()) < end and len(header := stream.read(8)) == 8:
        size, kind = struct.unpack(">I4s", header)
        size = int.from_bytes(stream.read(8)) if size == 1 else size
        if not 8 <= size < 2**40:
            return
        if kind == path[0] and path[1:]:
            yield from _boxes(stream, path[1:], start + size)
        elif kind == path[0]:
            yield stream.read(min(size - 8, 1 << 16))
        stream.seek(start + size)
