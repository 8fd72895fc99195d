"""Writes and reads test media with PyAV and Pillow alone, none of our own code."""

from dataclasses import dataclass
from fractions import Fraction

import av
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
    **container,
):
    """`times` are in milliseconds. `sound` is (codec, rate, layout): silence, then a beep."""
    options = {
        "libx264": {"crf": "12", "preset": "veryfast", "g": "5"},
        "libx265": {"crf": "12", "preset": "ultrafast", "x265-params": "log-level=none"},
        "libvpx-vp9": {"crf": "12", "b": "0", "deadline": "realtime", "cpu-used": "8"},
    }.get(codec, {})
    tick = Fraction(1, 1000) if times else 1 / Fraction(rate)
    stamps = times or range(len(images))
    with av.open(path, "w", **container) as output:
        video = output.add_stream(codec, rate, options)
        video.height, video.width = images[0].shape[:2]
        video.pix_fmt, video.codec_context.time_base = pixels, tick
        if prepare:
            prepare(video)
        audio = sound and output.add_stream(sound[0], rate=sound[1], layout=sound[2])
        for image, stamp in zip(images, stamps, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgba" if image.shape[2] == 4 else "rgb24")
            frame = frame.reformat(format=pixels, interpolation=EXACT, **convert or {})
            frame.pts, frame.time_base = stamp, tick
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
        if audio:
            seconds = (
                np.arange(round((stamps[-1] * tick + 1 / Fraction(rate)) * sound[1])) / sound[1]
            )
            wave = (np.sin(2 * np.pi * 880 * seconds) * (seconds >= beep_at) / 2).astype("f")
            planes = np.tile(wave, (audio.layout.nb_channels, 1))
            run = av.AudioFrame.from_ndarray(planes, "fltp", sound[2])
            run.rate, run.pts = sound[1], 0
            output.mux(audio.encode(run))
            output.mux(audio.encode(None))
    return path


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
