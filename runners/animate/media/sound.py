"""Reads sound, and carries it into an output in step with the frames."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections.abc import Generator, Iterator
from fractions import Fraction
from typing import Any

import av

from ...._common.errors import InputError
from .decode import moving_pictures, open_container
from .file import InputFile
from .filters import filtered
from .frame import Timeline

log = logging.getLogger("voxwarp")

_COPIED = {"aac": ("aac",), "libopus": ("opus", "vorbis")}
"""For each encoder, the codecs that its containers play everywhere as they are."""
_RATE = 48_000
_BITS_PER_CHANNEL = 96_000


class SoundFile(Timeline):
    """A sound file, or the sound of a clip, which then counts from the clip's first frame."""

    def __init__(self, file: InputFile) -> None:
        self.name, self.sound = file.name, file
        with open_container(file, "a sound file") as container:
            if (stream := _sound_stream(container)) is None:
                raise InputError(f"{file.name}: has no sound that can be decoded")
            first = next(iter(moving_pictures(container)), stream)
            self.origin = Fraction((first.start_time or 0) * first.time_base)


class SoundTrack:
    """Adds the sound of the container `source`, from `start` on its own clock, to `output`."""

    def __init__(self, name: str, source: Any, start: Fraction, output: Any, encoder: str) -> None:
        self._output, self._encodes = output, False
        self._items: Iterator[Any] = iter(())
        if (stream := _sound_stream(source)) is None:
            log.warning("%s: its sound can't be decoded, so the result is silent", name)
        # A cut through compressed packets would not be exact.
        elif not start and stream.codec_context.codec.canonical_name in _COPIED[encoder]:
            self._stream = output.add_stream_from_template(stream, opaque=True)
            self._items = _packets(stream)
        else:
            channels = min(stream.codec_context.layout.nb_channels, 2)
            layout = "mono" if channels == 1 else "stereo"
            self._stream, self._encodes = output.add_stream(encoder, _RATE, layout=layout), True
            self._stream.bit_rate = channels * _BITS_PER_CHANNEL
            self._items = _resampled(stream, start, _RATE, self._stream.format.name, layout)
        self._next = next(self._items, None)

    def advance(self, until: Fraction) -> None:
        """Write the sound that comes before this time of the output."""
        while (item := self._next) is not None:
            half = 0 if self._encodes else Fraction(item.duration or 0, 2)
            if (item.pts + half) * item.time_base >= until:
                return
            if not self._encodes:
                item.stream = self._stream
            self._output.mux(self._stream.encode(item) if self._encodes else item)
            self._next = next(self._items, None)

    def finish(self) -> None:
        if self._encodes:
            self._output.mux(self._stream.encode(None))


def _sound_stream(container: Any) -> Any:
    for stream in (container.streams.best("audio"), *container.streams.audio):
        codec = stream and stream.codec_context
        if codec and codec.sample_rate and codec.layout.nb_channels:
            return stream
    return None


def _packets(stream: Any) -> Iterator[Any]:
    last = None
    # A file that breaks off is reported by its video's reader.
    with contextlib.suppress(av.FFmpegError, IndexError):
        for packet in stream.container.demux(stream):
            if packet.size and packet.pts is not None and (last is None or packet.pts > last):
                last = packet.dts = packet.pts
                yield packet


def _decoded(stream: Any, start: Fraction) -> Iterator[Any]:
    """Yield frames whose time stamps count samples from `start`. Damaged packets are skipped."""
    for packet in _packets(stream):
        if packet.pts * packet.time_base >= start - 1:
            with contextlib.suppress(av.FFmpegError):
                for frame in packet.decode():
                    time = (packet.pts if frame.pts is None else frame.pts) * packet.time_base
                    frame.pts = round((time - start) * frame.rate)
                    frame.time_base = Fraction(1, frame.rate)
                    yield frame


def _resampled(stream: Any, start: Fraction, rate: int, form: str, layout: str) -> Generator[Any]:
    """Yield short runs of samples from `start` on, with silence wherever the input has a gap."""
    written = 0

    def connect(graph: Any, first: Any) -> None:
        given = {"format": first.format, "layout": first.layout, "time_base": first.time_base}
        padding = f"async=1:min_hard_comp=0.02:first_pts={written * first.rate // rate}"
        graph.link_nodes(
            graph.add_abuffer(sample_rate=first.rate, **given),
            graph.add("aresample", f"{rate}:{padding}"),
            graph.add("aformat", sample_fmts=form, channel_layouts=layout),
            graph.add("asetnsamples", "n=256:p=0"),
            graph.add("abuffersink"),
        )

    frames = _decoded(stream, start)
    for _, alike in itertools.groupby(frames, lambda f: (f.format.name, f.layout.name, f.rate)):
        for run in filtered(alike, connect):
            written = run.pts + run.samples
            yield run
