"""Tells whether a sound is whole. FFmpeg passes over most damage without a word."""

from __future__ import annotations

import io
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av

from .decode import moving_pictures
from .file import InputFile
from .frame import TimeSpan

_STATE_THEIR_LENGTH = {"aiff", "asf", "flac", "matroska", "mov", "ogg", "wav"}
"""For other formats FFmpeg guesses it from the bit rate, and may be seconds off."""
_HAVE_NO_GAPS = {"asf", "flac"}
_SLACK, _SLACK_OF_A_CLIP = Fraction(1, 5), 1
"""A whole file may end this many seconds before its stated length."""
_UNKNOWN_SIZE = 0x7FFF0000
"""A WAV that was written into a pipe states at least this size."""
_LONGEST_OGG_PAGE, _OGG_HEADER, _LAST_OGG_PAGE = 65_307, 27, 4


@dataclass
class Survey:
    """What a pass over a sound has found, in seconds from its origin."""

    stated: Fraction | None
    length: Fraction = Fraction(0)
    cut_short: bool = False
    damaged_at: Fraction | None = None
    """The first place where sound is missing, with more after it."""


def survey(file: InputFile, stream: Any, origin: Fraction, span: TimeSpan) -> Survey:
    """Decode the span of a sound stream. What lies after the span is not looked at."""
    container, kind = stream.container, stream.container.format.name.split(",")[0]
    found, reached, failed = Survey(_stated_length(file, stream, kind)), Fraction(0), False
    try:
        for packet in container.demux():
            if not packet.size or packet.pts is None or not packet.time_base:
                continue
            end = (packet.pts + (packet.duration or 0)) * packet.time_base
            reached = max(reached, end)
            if packet.stream.index != stream.index:
                continue
            time = packet.pts * packet.time_base - origin
            if span.end is not None and found.length >= span.end:
                return found
            if time < span.start - 1:
                found.length = end - origin
                continue
            try:
                frames = packet.decode()
            except av.FFmpegError:
                failed = True
                continue
            for frame in frames:
                time = time if frame.pts is None else frame.pts * packet.time_base - origin
                gap = kind in _HAVE_NO_GAPS and time - found.length > _SLACK
                if (failed or gap) and found.length > span.start and found.damaged_at is None:
                    found.damaged_at = found.length
                time += Fraction(frame.samples, frame.rate)
                found.length, failed = max(found.length, time), False
    except (av.FFmpegError, IndexError):  # PyAV's error for a stream that appears midway
        found.cut_short = True
    slack = _SLACK_OF_A_CLIP if moving_pictures(container) else _SLACK
    if found.stated is None or found.stated - reached <= slack:
        found.stated = None
    # A tag at the end of a whole MP3 fails to decode, too.
    ends_badly = (failed and kind != "mp3") or (kind == "ogg" and not _ends_with_a_page(file))
    found.cut_short |= ends_badly or found.stated is not None
    return found


def _stated_length(file: InputFile, stream: Any, kind: str) -> Fraction | None:
    # Only an MP3 with a header of its encoder's starts after zero, and that header has the length.
    if kind not in _STATE_THEIR_LENGTH and not (kind == "mp3" and stream.start_time):
        return None
    length = Fraction(stream.container.duration or 0, av.time_base)
    size = int.from_bytes(file.head[4:8], "little")
    if kind == "wav" and file.head[:4] == b"RIFF" and size < _UNKNOWN_SIZE:
        with file.open() as opened:  # FFmpeg gives a short WAV the length of what is there.
            missing = max(size + 8 - opened.seek(0, io.SEEK_END), 0)
        bit_rate = stream.codec_context.bit_rate or stream.container.bit_rate
        return length + Fraction(8 * missing, bit_rate or 1)
    return length


def _ends_with_a_page(file: InputFile) -> bool:
    """An Ogg file states no length, but each of its pages states its own."""
    with file.open() as opened:
        opened.seek(max(opened.seek(0, io.SEEK_END) - _LONGEST_OGG_PAGE, 0))
        tail = opened.read()
    if len(page := tail[tail.rfind(b"OggS") :]) < _OGG_HEADER:
        return False
    segments = page[_OGG_HEADER - 1]
    size = _OGG_HEADER + segments + sum(page[_OGG_HEADER:][:segments])
    return len(page) == size or (len(page) > size and bool(page[5] & _LAST_OGG_PAGE))
