"""Reads the clean aperture of a MOV or MP4: the part of its pictures that is to be shown.

FFmpeg's libraries leave that crop to the program, and PyAV does not hand it on.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from typing import IO

from .file import InputFile

_SAMPLE_DESCRIPTIONS = b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd"
_CLAP = re.compile(rb".{40}(.{4}).*?\0\0\0\x28clap(.{32})", re.DOTALL)
"""A sample description's picture size, and the four ratios of its `clap` box."""


def clean_apertures(file: InputFile) -> dict[tuple[int, int], str]:
    """Return the arguments of FFmpeg's crop filter, by each video track's coded size."""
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
