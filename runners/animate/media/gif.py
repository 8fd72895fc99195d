"""Encodes frames as a looping GIF, one at a time."""

from __future__ import annotations

import functools
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from .filters import filtered, picture_input
from .frame import SYNTHETIC, TimedFrame
from .video import Track, open_for_writing

_TICK = Fraction(1, 100)
_SHORTEST = 2
"""Browsers slow down frames that last fewer ticks than this."""


def write_gif(frames: Iterable[TimedFrame], first: TimedFrame, track: Track, path: Path) -> None:
    end = 0

    def pictures() -> Iterator[av.VideoFrame]:
        nonlocal end
        last = -_SHORTEST
        for frame in frames:
            stamp = round((frame.time - first.time) / _TICK)
            end = round((frame.time + frame.duration - first.time) / _TICK)
            if stamp - last >= _SHORTEST:
                kind = "rgba" if frame.image.shape[2] == 4 else "rgb24"
                picture = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(frame.image), kind)
                picture = picture.reformat(format="bgra")
                picture.pts, picture.time_base, last = stamp, _TICK, stamp
                yield picture

    with tempfile.TemporaryFile(dir=path.parent) as scratch, path.open("wb") as file:
        with open_for_writing(scratch, "gif") as container:
            stream = container.add_stream("gif", track.clock.rate)
            codec = stream.codec_context
            (codec.height, codec.width), codec.pix_fmt = first.image.shape[:2], "pal8"
            stream.time_base = codec.time_base = _TICK
            for picture in filtered(pictures(), functools.partial(_quantise, track)):
                for packet in stream.encode(picture):
                    # The muxer takes each delay from the next time stamp, and only the last here.
                    packet.duration = max(end - packet.pts, _SHORTEST)
                    container.mux(packet)
        # FFmpeg writes no comment, so one is put in behind the header and its colour table.
        scratch.seek(0)
        header = scratch.read(13)
        header += scratch.read(6 << (header[10] & 7) if header[10] & 128 else 0)
        file.write(header + b"\x21\xfe%c%b\0" % (len(SYNTHETIC), SYNTHETIC.encode()))
        shutil.copyfileobj(scratch, file)


def _quantise(track: Track, graph: Any, first: Any) -> None:
    """One palette and an ordered dither keep a still background from shimmering."""
    one_palette, split = track.steady_background, graph.add("split")
    choose = graph.add("trim", "end_frame=1") if one_palette else graph.add("null")
    palette = graph.add("palettegen", f"stats_mode={'full' if one_palette else 'single'}")
    use = graph.add("paletteuse", f"dither=bayer:bayer_scale=4:new={int(not one_palette)}")
    graph.link_nodes(picture_input(graph, first, _TICK), split, use, graph.add("buffersink"))
    split.link_to(choose, 1, 0)
    choose.link_to(palette)
    palette.link_to(use, 0, 1)
