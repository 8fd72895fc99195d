"""Writes and reads test media with PyAV and Pillow alone, none of our own code."""

from dataclasses import dataclass
from fractions import Fraction

import av
import av.filter
import cv2
import numpy as np
from av.video.reformatter import Interpolation
from PIL import Image

EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def picture(path):
    return np.array(Image.open(path).convert("RGB"))


def sample(path, numbers, side):
    with av.open(path) as container:
        frames = zip(range(max(numbers) + 1), container.decode(video=0), strict=False)
        images = [frame.to_ndarray(format="rgb24") for n, frame in frames if n in numbers]
    return [cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA) for image in images]


def write(
    path,
    images,
    rate=30,
    *,
    times=None,
    codec="libx264",
    pixels="yuv420p",
    sound=None,
    beep_at=0.2,
    prepare=None,
    convert=None,
    fields=None,
    **container,
):
    """`times` are in milliseconds. `sound` is (codec, rate, layout): silence, then a beep.

    `fields` is "tff" or "bff" for interlaced video.
    """
    options = {
        "libx264": {"crf": "12", "preset": "veryfast", "g": "5"},
        "libx265": {"crf": "12", "preset": "ultrafast", "x265-params": "log-level=none"},
        "libvpx-vp9": {"crf": "12", "b": "0", "deadline": "realtime", "cpu-used": "8"},
    }.get(codec, {})
    if fields:
        options |= {"flags": "+ildct+ilme", "b": "4M"}
    tick = Fraction(1, 1000) if times else 1 / Fraction(rate)
    stamps = times or range(len(images))
    with av.open(path, "w", **container) as output:
        video = output.add_stream(codec, rate, options)
        coder = video.codec_context
        coder.height, coder.width = images[0].shape[:2]
        coder.pix_fmt, coder.time_base = pixels, tick
        if prepare:
            prepare(video)
        audio = sound and output.add_stream(sound[0], rate=sound[1], layout=sound[2])
        for image, stamp in zip(images, stamps, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgba" if image.shape[2] == 4 else "rgb24")
            frame = frame.reformat(format=pixels, interpolation=EXACT, **convert or {})
            frame.pts, frame.time_base = stamp, tick
            output.mux(video.encode(as_fields(frame, fields) if fields else frame))
        output.mux(video.encode(None))
        if audio:
            length = stamps[-1] * tick + 1 / Fraction(rate)
            _beep(output, audio, length, beep_at)
    return path


def write_sound(path, length, beep_at):
    with av.open(path, "w") as output:
        codec = "pcm_s16le" if path.suffix == ".wav" else "mp3"
        _beep(output, output.add_stream(codec, rate=44100, layout="mono"), length, beep_at)


def _beep(output, audio, length, beep_at):
    rate, layout = audio.codec_context.sample_rate, audio.codec_context.layout
    seconds = np.arange(round(length * rate)) / rate
    wave = (np.sin(2 * np.pi * 880 * seconds) * (seconds >= beep_at) / 2).astype("f")
    run = av.AudioFrame.from_ndarray(np.tile(wave, (layout.nb_channels, 1)), "fltp", layout.name)
    run.rate, run.pts = rate, 0
    output.mux(audio.encode(run))
    output.mux(audio.encode(None))


def as_fields(frame, order):
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(
            width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
        ),
        graph.add("setfield", order),
        graph.add("buffersink"),
    ).configure()
    graph.push(frame)
    return graph.pull()


@dataclass
class Played:
    images: list
    times: list
    end: Fraction
    codec: str
    colour: tuple
    comment: str
    sound_codec: str | None = None
    sound_end: float | None = None
    beep_at: float | None = None


def read(path, layout="rgb24"):
    with av.open(path) as container:
        frames = list(container.decode(video=0))
        last, stream = frames[-1], container.streams.video[0]
        played = Played(
            [
                f.to_ndarray(format=layout, interpolation=EXACT, src_color_range=f.color_range)
                for f in frames
            ],
            [frame.pts * frame.time_base for frame in frames],
            (last.pts + last.duration) * last.time_base,
            stream.codec_context.codec.canonical_name,
            (last.colorspace, last.color_range, last.color_primaries, last.color_trc),
            {k.lower(): v for k, v in container.metadata.items()}.get("comment", ""),
        )
    with av.open(path) as container:
        if container.streams.audio:
            played.sound_codec = container.streams.audio[0].codec_context.codec.canonical_name
            to_float = av.AudioResampler("fltp")
            for run in (r for coded in container.decode(audio=0) for r in to_float.resample(coded)):
                loud = np.flatnonzero(np.abs(run.to_ndarray()[0]) > 0.1)
                if played.beep_at is None and len(loud):
                    played.beep_at = run.time + loud[0] / run.rate
                played.sound_end = run.time + run.samples / run.rate
    return played


def distance(first, second):
    """The mean difference in levels."""
    assert np.shape(first) == np.shape(second)
    return float(np.abs(np.asarray(first, np.float32) - second).mean())


def changed(first, second):
    """A mask of the pixels that differ at all."""
    return (np.asarray(first) != second).any(axis=-1)
