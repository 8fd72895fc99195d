"""Carries a clip's sound into the output, in step with the frames."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import av.filter

from ...._common.errors import InputError
from .decode import moving_pictures
from .file import InputFile
from .filters import drain
from .frame import Timeline
from .video_file import open_container

log = logging.getLogger("voxwarp")

_COPIED = {"aac": ("aac",), "libopus": ("opus", "vorbis")}
"""For each encoder, the codecs that its containers play everywhere as they are."""
_RATE = 48_000
_BITS_PER_CHANNEL = 96_000


class SoundFile(Timeline):
    """Sound that the user gives apart. A clip's counts from its first frame, as when it drives."""

    def __init__(self, file: InputFile) -> None:
        self.name, self.sound = file.name, file
        with open_container(file, "a sound file") as container:
            if (stream := _sound_stream(container)) is None:
                raise InputError(f"{file.name}: has no sound that can be decoded")
            first = next(iter(moving_pictures(container)), stream)
            self.origin = Fraction((first.start_time or 0) * first.time_base)


def _sound_stream(container: Any) -> Any:
    for stream in (container.streams.best("audio"), *container.streams.audio):
        codec = stream and stream.codec_context
        if codec and codec.sample_rate and codec.layout.nb_channels:
            return stream
    return None


class Sound:
    """The sound of `file` from `start` on its own clock: copied if it can be, else encoded."""

    def __init__(self, file: InputFile, start: Fraction, output: Any, encoder: str) -> None:
        self._start, self._output = start, output
        self._input = open_container(file)
        self._pending: Any = None
        self._items: Iterator[Any] = iter(())
        self._encodes = False
        if (source := _sound_stream(self._input)) is None:
            log.warning("%s: its sound can't be decoded, so the result is silent", file.name)
        # A cut through compressed packets would not be exact.
        elif not start and source.codec_context.codec.canonical_name in _COPIED[encoder]:
            self._stream = output.add_stream_from_template(source, opaque=True)
            self._items = self._packets(source)
        else:
            channels = min(source.codec_context.layout.nb_channels, 2)
            layout = "mono" if channels == 1 else "stereo"
            self._stream = output.add_stream(encoder, rate=_RATE, layout=layout)
            self._stream.codec_context.bit_rate = channels * _BITS_PER_CHANNEL
            self._items, self._encodes = self._samples(source, layout), True

    def advance(self, until: Fraction) -> None:
        """Write the sound that comes before this time of the output."""
        while (item := self._pending or next(self._items, None)) is not None:
            self._pending = item
            half = 0 if self._encodes else Fraction(item.duration or 0, 2)
            if (item.pts + half) * item.time_base >= until:
                return
            self._pending = None
            if self._encodes:
                self._output.mux(self._stream.encode(item))
            else:
                item.stream = self._stream
                self._output.mux(item)

    def finish(self) -> None:
        if self._encodes:
            self._output.mux(self._stream.encode(None))

    def close(self) -> None:
        self._items, self._pending = iter(()), None
        self._input.close()

    def _packets(self, source: Any) -> Iterator[Any]:
        last = None
        # A file that breaks off is reported by its video's reader.
        with contextlib.suppress(av.FFmpegError, IndexError):
            for packet in self._input.demux(source):
                if packet.size and packet.pts is not None and (last is None or packet.pts > last):
                    last = packet.dts = packet.pts
                    yield packet

    def _samples(self, source: Any, layout: str) -> Iterator[Any]:
        """Short runs of samples from time 0 on, with silence wherever the input has a gap."""
        graph, form, written = None, None, 0
        for frame in self._decoded(source):
            if form != (form := (frame.format.name, frame.layout.name, frame.rate)):
                graph = self._resampler(frame, layout, written)
            assert graph is not None
            graph.push(frame)
            for run in drain(graph):
                written = run.pts + run.samples
                yield run
        if graph is not None:
            graph.push(None)
            yield from drain(graph)

    def _decoded(self, source: Any) -> Iterator[Any]:
        """Frames whose time stamps count samples from the start."""
        for packet in self._packets(source):
            if packet.pts * packet.time_base < self._start - 1:
                continue
            try:
                frames = packet.decode()
            except av.FFmpegError:
                continue
            for frame in frames:
                time = (packet.pts if frame.pts is None else frame.pts) * packet.time_base
                frame.pts = round((time - self._start) * frame.rate)
                frame.time_base = Fraction(1, frame.rate)
                yield frame

    def _resampler(self, frame: Any, layout: str, written: int) -> Any:
        graph = av.filter.Graph()
        first = written * frame.rate // _RATE
        graph.link_nodes(
            graph.add_abuffer(
                sample_rate=frame.rate,
                format=frame.format,
                layout=frame.layout,
                time_base=frame.time_base,
            ),
            graph.add("aresample", f"{_RATE}:async=1:min_hard_comp=0.02:first_pts={first}"),
            graph.add(
                "aformat",
                sample_fmts=self._stream.codec_context.format.name,
                channel_layouts=layout,
            ),
            graph.add("asetnsamples", "n=256:p=0"),
            graph.add("abuffersink"),
        ).configure()
        return graph
