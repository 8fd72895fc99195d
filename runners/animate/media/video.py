"""Encodes frames as H.264 or VP9."""

from __future__ import annotations

import contextlib
import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av

from .frame import SYNTHETIC, Colour, TimedFrame, Timeline
from .sound import Sound
from .yuv import YuvConverter

log = logging.getLogger("voxwarp")

CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}

_H264_ANY = {"preset": "superfast", "bf": "0"}
# With a short lookahead this is as small and as sharp as "veryfast", in a quarter less time.
_H264 = {**_H264_ANY, "crf": "18", "x264-params": "mbtree=1:rc-lookahead=10:weightp=0"}
# Before a still background a fixed quantiser gives that size and sharpness with no lookahead.
_H264_PORTRAIT = {**_H264_ANY, "qp": "20", "x264-params": "scenecut=0:weightp=0"}
_H264_LIVE = {**_H264_ANY, "crf": "18", "tune": "zerolatency"}
_PIXELS_A_THREAD = 2_200_000
"""One thread encodes a portrait of this size faster than it is drawn, and more only cost time."""
_VP9 = {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "7", "row-mt": "1"}
_PLAYABLE_PIXELS = 4096 * 2304


@dataclass(frozen=True)
class Track:
    """What a writer needs to know besides the frames."""

    clock: Timeline
    """The input whose times the frames bear."""
    colour: Colour
    sound: Timeline | None
    steady_background: bool


class VideoWriter:
    """Writes to `path`, or as a Matroska stream to standard output if that is None."""

    def __init__(self, path: Path | None, suffix: str, first: TimedFrame, track: Track) -> None:
        kind = CONTAINERS[suffix]
        settings = {"movflags": "+faststart"} if kind in ("mp4", "mov") else {}
        if path is None:
            settings = {"flush_packets": "1", "cluster_time_limit": "0", "live": "1"}
        target = f"file:{path.absolute()}" if path else f"pipe:{sys.stdout.fileno()}"
        self._container = av.open(target, "w", format=kind, container_options=settings)
        self._container.metadata["comment"] = SYNTHETIC
        colour, self._zero = track.colour, first.time
        self._durations: dict[int, int] = {}
        self._sound: Sound | None = None

        height, width, channels = first.image.shape
        live = track.clock.live or path is None
        self._stream: Any
        if kind == "webm":
            self._stream = self._container.add_stream("libvpx-vp9", track.clock.rate, dict(_VP9))
        else:
            tuning = _H264_LIVE if live else _H264_PORTRAIT if track.steady_background else _H264
            self._stream = self._container.add_stream("libx264", track.clock.rate, dict(tuning))
            if height * width > _PLAYABLE_PIXELS:
                log.warning("many players can't show %dx%d video; see --max-size", width, height)
            height, width = height + height % 2, width + width % 2  # 4:2:0 H.264 needs even sides
        codec = self._stream.codec_context
        codec.width, codec.height = width, height
        codec.pix_fmt = "yuva420p" if channels == 4 else "yuv420p"
        self._converter = YuvConverter(codec.pix_fmt, (height, width), track.colour)
        codec.time_base = self._stream.time_base = self._tick = track.clock.tick
        codec.colorspace, codec.color_range = colour.matrix, colour.range
        codec.color_primaries, codec.color_trc = colour.primaries, colour.transfer
        codec.thread_type = "SLICE" if live else "FRAME"
        if track.steady_background and not live and kind != "webm":
            codec.thread_count = 1 + height * width // _PIXELS_A_THREAD
        if track.sound and track.sound.sound:
            encoder = "libopus" if kind == "webm" else "aac"
            start = track.sound.origin + first.time
            self._sound = Sound(track.sound.sound, start, self._container, encoder)

    def write(self, frame: TimedFrame) -> None:
        picture = self._converter.convert(frame.image)
        picture.pts = stamp = round((frame.time - self._zero) / self._tick)
        picture.time_base = self._tick
        self._durations[stamp] = max(round(frame.duration / self._tick), 1)
        self._mux(picture)
        if self._sound:
            self._sound.advance(frame.time + frame.duration - self._zero)

    def finish(self) -> None:
        self._mux(None)
        if self._sound:
            self._sound.finish()
        self._container.close()

    def close(self) -> None:
        if self._sound:
            self._sound.close()
        with contextlib.suppress(av.FFmpegError):
            self._container.close()

    def _mux(self, picture: Any) -> None:
        for packet in self._stream.encode(picture):
            # Without this, the last frame of a variable-rate clip has the wrong length.
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self._container.mux(packet)
