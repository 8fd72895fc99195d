"""Encodes frames as a looping GIF, one at a time."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import av.filter
import numpy as np

from .filters import drain
from .frame import SYNTHETIC, TimedFrame
from .video import Track

_TICK = Fraction(1, 100)
_SHORTEST = 2
"""Browsers slow down frames that last fewer ticks than this."""


def _as_picture(image: np.ndarray[Any, Any]) -> av.VideoFrame:
    kind = "rgba" if image.shape[2] == 4 else "rgb24"
    return av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), kind)


class GifWriter:
    def __init__(self, path: Path, first: TimedFrame, track: Track) -> None:
        self._path, self._zero = path, first.time
        self._scratch = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        self._container = av.open(self._scratch, "w", format="gif")
        self._stream: Any = self._container.add_stream("gif", track.clock.rate)
        codec = self._stream.codec_context
        (codec.height, codec.width), codec.pix_fmt = first.image.shape[:2], "pal8"
        self._stream.time_base = codec.time_base = _TICK
        self._graph = _quantiser(_as_picture(first.image), one_palette=track.steady_background)
        self._last, self._end = -_SHORTEST, 0

    def write(self, frame: TimedFrame) -> None:
        stamp = round((frame.time - self._zero) / _TICK)
        self._end = round((frame.time + frame.duration - self._zero) / _TICK)
        if stamp - self._last >= _SHORTEST:
            picture = _as_picture(frame.image).reformat(format="bgra")
            picture.pts, picture.time_base, self._last = stamp, _TICK, stamp
            self._push(picture)

    def finish(self) -> None:
        self._push(None)
        self._mux(None)
        self._container.close()
        # FFmpeg writes no comment, so one is put in behind the header and its colour table.
        self._scratch.seek(0)
        header = self._scratch.read(13)
        header += self._scratch.read(6 << (header[10] & 7) if header[10] & 128 else 0)
        with self._path.open("wb") as file:
            file.write(header + b"\x21\xfe%c%b\0" % (len(SYNTHETIC), SYNTHETIC.encode()))
            shutil.copyfileobj(self._scratch, file)

    def close(self) -> None:
        with contextlib.suppress(av.FFmpegError, OSError):
            self._container.close()
        with contextlib.suppress(OSError):
            self._scratch.close()

    def _push(self, picture: Any) -> None:
        self._graph.push(picture)
        for indexed in drain(self._graph):
            self._mux(indexed)

    def _mux(self, picture: Any) -> None:
        for packet in self._stream.encode(picture):
            # The muxer takes each delay from the next time stamp, and only the last from here.
            packet.duration = max(self._end - packet.pts, _SHORTEST)
            self._container.mux(packet)


def _quantiser(first: Any, *, one_palette: bool) -> Any:
    """One palette and an ordered dither keep a still background from shimmering."""
    graph = av.filter.Graph()
    size = {"width": first.width, "height": first.height}
    split = graph.add("split")
    graph.add_buffer(**size, format=av.VideoFormat("bgra"), time_base=_TICK).link_to(split)
    choose = graph.add("trim", "end_frame=1") if one_palette else graph.add("null")
    palette = graph.add("palettegen", f"stats_mode={'full' if one_palette else 'single'}")
    use = graph.add("paletteuse", f"dither=bayer:bayer_scale=4:new={int(not one_palette)}")
    split.link_to(use, 0, 0)
    split.link_to(choose, 1, 0)
    choose.link_to(palette)
    palette.link_to(use, 0, 1)
    use.link_to(graph.add("buffersink"))
    graph.configure()
    return graph
