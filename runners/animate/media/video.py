"""Encodes frames as H.264, VP9 or ProRes, or writes them uncompressed."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import av

from .decode import open_container
from .frame import SYNTHETIC, Colour, TimedFrame, Timeline
from .sound import SoundTrack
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
# A fixed quantiser spares the encoder its slow search for one.
_PRORES = {"profile": "4444", "flags": "+qscale", "global_quality": "472", "alpha_bits": "8"}
_PRORES_LAYOUT = "yuva444p10le"
_PLAYABLE_PIXELS = 4096 * 2304
_BT601 = Colour(matrix=6)
"""Y4M names no matrix, and its readers assume this one."""


@dataclass(frozen=True)
class Track:
    """What a writer needs to know besides the frames."""

    clock: Timeline
    """The input whose times the frames bear."""
    colour: Colour = field(default_factory=Colour)
    sound: Timeline | None = None
    steady_background: bool = False


@contextlib.contextmanager
def open_for_writing(target: Any, kind: str, **settings: str) -> Iterator[Any]:
    """Open a container. If the block fails, a further error in closing it hides nothing."""
    container = av.open(target, "w", format=kind, container_options=settings)
    try:
        yield container
        container.close()
    finally:
        with contextlib.suppress(av.FFmpegError, OSError):
            container.close()


def write_video(
    frames: Iterable[TimedFrame], first: TimedFrame, track: Track, path: Path | None, suffix: str
) -> None:
    """Write to `path`, or as a Matroska stream to standard output if that is None."""
    kind, tick = CONTAINERS[suffix], track.clock.tick
    settings = {"movflags": "+faststart"} if kind in ("mp4", "mov") else {}
    if path is None:
        settings = {"flush_packets": "1", "cluster_time_limit": "0", "live": "1"}
    target = f"file:{path.absolute()}" if path else f"pipe:{sys.stdout.fileno()}"
    with open_for_writing(target, kind, **settings) as container, contextlib.ExitStack() as stack:
        container.metadata["comment"] = SYNTHETIC
        stream = _add_video(container, first, track, live=track.clock.live or path is None)
        convert = _converter(stream.codec_context, track.colour)
        sound = None
        if track.sound and (file := track.sound.sound):
            source, start = stack.enter_context(open_container(file)), track.sound.origin
            encoder = "libopus" if kind == "webm" else "aac"
            sound = SoundTrack(file.name, source, start + first.time, container, encoder)
        durations: dict[int, int] = {}

        def encode(picture: Any) -> None:
            for packet in stream.encode(picture):
                # Without this, the last frame of a variable-rate clip has the wrong length.
                packet.duration = durations.pop(packet.pts, packet.duration)
                container.mux(packet)

        for frame in frames:
            picture, stamp = convert(frame.image), round((frame.time - first.time) / tick)
            picture.pts, picture.time_base = stamp, tick
            durations[stamp] = max(round(frame.duration / tick), 1)
            encode(picture)
            if sound:
                sound.advance(frame.time + frame.duration - first.time)
        encode(None)
        if sound:
            sound.finish()


def _converter(codec: Any, colour: Colour) -> Callable[[Any], Any]:
    """Return the function that makes an encoder's pictures from RGB or RGBA arrays."""
    if codec.pix_fmt != _PRORES_LAYOUT:
        return YuvConverter(codec.pix_fmt, (codec.height, codec.width), colour).convert

    def convert(image: Any) -> Any:
        picture = av.VideoFrame.from_ndarray(image, "rgba")
        picture.colorspace = colour.matrix
        return picture.reformat(format=_PRORES_LAYOUT, dst_color_range=1)

    return convert


def _add_video(container: Any, first: TimedFrame, track: Track, *, live: bool) -> Any:
    height, width, channels = first.image.shape
    if container.format.name == "webm":
        stream = container.add_stream("libvpx-vp9", track.clock.rate, dict(_VP9))
    elif container.format.name == "mov" and channels == 4:
        stream = container.add_stream("prores_ks", track.clock.rate, dict(_PRORES))
    else:
        tuning = _H264_LIVE if live else _H264_PORTRAIT if track.steady_background else _H264
        stream = container.add_stream("libx264", track.clock.rate, dict(tuning))
        if height * width > _PLAYABLE_PIXELS:
            log.warning("many players can't show %dx%d video; see --max-size", width, height)
        height, width = height + height % 2, width + width % 2  # 4:2:0 H.264 needs even sides
        if tuning is _H264_PORTRAIT:
            stream.codec_context.thread_count = 1 + height * width // _PIXELS_A_THREAD
    codec, colour = stream.codec_context, track.colour
    codec.width, codec.height = width, height
    transparent = _PRORES_LAYOUT if codec.name == "prores_ks" else "yuva420p"
    codec.pix_fmt = transparent if channels == 4 else "yuv420p"
    codec.time_base = stream.time_base = track.clock.tick
    codec.colorspace = colour.matrix
    codec.color_range = 1 if codec.name == "prores_ks" else colour.range  # ProRes has only one
    codec.color_primaries, codec.color_trc = colour.primaries, colour.transfer
    codec.thread_type = "SLICE" if live else "FRAME"
    return stream


def write_y4m(
    frames: Iterable[TimedFrame], first: TimedFrame, track: Track, send: Callable[[bytes], object]
) -> None:
    """Write uncompressed video. It has no time stamps, so frames are repeated or left out."""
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
