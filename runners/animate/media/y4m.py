"""Uncompressed video (YUV4MPEG2), which another program can show without delay."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .frame import Colour, TimedFrame
from .video import Track
from .yuv import YuvConverter

_BT601 = Colour(matrix=6)
"""The format names no matrix, and its readers assume this one."""


class Y4mWriter:
    """The format has a steady rate and no time stamps, so frames are repeated or left out."""

    def __init__(self, send: Callable[[Any], object], first: TimedFrame, track: Track) -> None:
        self._send, self._zero, self._rate = send, first.time, track.clock.rate
        height, width = (side + side % 2 for side in first.image.shape[:2])
        self._converter = YuvConverter("yuv420p", (height, width), _BT601)
        self._written, self._last = 0, b""
        rate = f"{self._rate.numerator}:{self._rate.denominator}"
        send(f"YUV4MPEG2 W{width} H{height} F{rate} Ip A1:1 C420jpeg XSYNTHETIC=voxwarp\n".encode())

    def write(self, frame: TimedFrame) -> None:
        start = round((frame.time - self._zero) * self._rate)
        end = max(round((frame.time + frame.duration - self._zero) * self._rate), start + 1)
        self._repeat(until=start)
        self._last = b"FRAME\n" + self._converter.convert(frame.image).to_ndarray().tobytes()
        self._repeat(until=end)

    def finish(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _repeat(self, until: int) -> None:
        for _ in range(self._written, until):
            self._send(self._last)
        self._written = max(self._written, until)
