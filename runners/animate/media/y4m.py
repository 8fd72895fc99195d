"""Writes uncompressed video (YUV4MPEG2), which another program can show without delay."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from .frame import Colour, TimedFrame
from .video import Track
from .yuv import YuvConverter

_BT601 = Colour(matrix=6)
"""The format names no matrix, and its readers assume this one."""


def write_y4m(
    frames: Iterable[TimedFrame], first: TimedFrame, track: Track, send: Callable[[bytes], object]
) -> None:
    """The format has a steady rate and no time stamps, so frames are repeated or left out."""
    height, width = (side + side % 2 for side in first.image.shape[:2])
    converter, rate = YuvConverter("yuv420p", (height, width), _BT601), track.clock.rate
    ratio = f"{rate.numerator}:{rate.denominator}"
    send(f"YUV4MPEG2 W{width} H{height} F{ratio} Ip A1:1 C420jpeg XSYNTHETIC=voxwarp\n".encode())
    written, data = 0, b""
    for frame in frames:
        start = round((frame.time - first.time) * rate)
        end = max(round((frame.time + frame.duration - first.time) * rate), start + 1)
        previous, data = data, b"FRAME\n" + converter.convert(frame.image).to_ndarray().tobytes()
        for number in range(written, end):
            send(previous if number < start else data)
        written = max(written, end)
