"""gzip in large pieces, which releases the GIL and lets several threads compress."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from ....ops.core.system import cpu_threads

GZIP_MAGIC = b"\x1f\x8b"
MAX_RATIO = 1040  # deflate can't shrink anything further
_PIECE = 1 << 20


class Inflater:
    """Reads a gzip file of one or more members. Raises EOFError or zlib.error if it is damaged."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._stream = zlib.decompressobj(31)
        self._pending = b""

    def readinto(self, buffer: memoryview) -> int:
        done = 0
        while done < len(buffer) and (piece := self._next(min(len(buffer) - done, 8 * _PIECE))):
            buffer[done : done + len(piece)] = piece
            done += len(piece)
        return done

    def verify(self) -> None:
        """Read to the end of this member, where its checksum is."""
        while not self._stream.eof:
            self._inflate(_PIECE)

    def _next(self, most: int) -> bytes:
        while True:
            if self._stream.eof:
                self._pending = self._stream.unused_data + self._file.read(_PIECE)
                if not self._pending.startswith(GZIP_MAGIC):
                    return b""
                self._stream = zlib.decompressobj(31)
            if piece := self._inflate(most):
                return piece

    def _inflate(self, most: int) -> bytes:
        data = self._pending or self._file.read(_PIECE)
        piece = self._stream.decompress(data, most)
        self._pending = self._stream.unconsumed_tail
        if not data and not piece and not self._stream.eof:
            raise EOFError
        return piece


def write_gzip(file: BinaryIO, parts: Iterable[bytes | memoryview]) -> None:
    """One ordinary gzip member, from pieces that threads compress apart, as pigz does."""
    file.write(GZIP_MAGIC + b"\x08\0\0\0\0\0\0\xff")
    checksum = size = 0
    with ThreadPoolExecutor(cpu_threads()) as pool:
        for part in parts:
            view = memoryview(part)
            pieces = pool.map(_deflate, [view[i : i + _PIECE] for i in range(0, len(view), _PIECE)])
            checksum, size = zlib.crc32(view, checksum), size + len(view)
            file.writelines(pieces)
    file.write(b"\x03\0" + struct.pack("<II", checksum, size & 0xFFFFFFFF))


def _deflate(piece: memoryview) -> bytes:
    stream = zlib.compressobj(1, zlib.DEFLATED, -15, 9, zlib.Z_RLE)  # labels come in runs
    return stream.compress(piece) + stream.flush(zlib.Z_SYNC_FLUSH)
